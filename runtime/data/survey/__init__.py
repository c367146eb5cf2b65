"""Looks at a table or at images, so that `init` can write a file for them."""
