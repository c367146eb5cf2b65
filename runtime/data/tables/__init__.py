"""Reads tables as people save them, and turns their rows into wires."""
