"""The work of `lossloom train`: setting up, the checks before the first step, the loop, and what it records."""
