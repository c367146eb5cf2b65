"""Trains and evaluates objectives."""
