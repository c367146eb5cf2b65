"""The checked program: types, diagrams, tasks and stages, all immutable."""
