"""Reads pictures and tables as people save them."""
