"""From syntax trees to a type-checked program."""
