"""Reads images as people save them, and finds their labels and splits."""
