"""Runs a schedule on modules and batches."""
