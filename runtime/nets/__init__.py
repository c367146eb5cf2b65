"""The built-in networks. They import nothing else of lossloom, so an export can carry their source."""
