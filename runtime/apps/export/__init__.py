"""Writes a task as a Python file that needs no lossloom."""
