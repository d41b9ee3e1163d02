"""The commonest label among the rows of each index."""
