"""What a task means, in formulas and tables."""
