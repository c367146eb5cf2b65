"""Loads the user's own Python, from the disk or from a run's copy."""
