"""Proves claims by rewriting, and refutes them with finite countermodels."""
