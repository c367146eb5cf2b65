"""Run folders: writing them, and opening them again."""
