"""Solves visual analogies by searching over learned primitives."""
