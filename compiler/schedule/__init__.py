"""From a task to a flat list of tensor operations, with its backward passes."""
