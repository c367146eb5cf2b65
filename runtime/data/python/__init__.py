"""Data from the user's own Python: data sets, loaders and iterables."""
