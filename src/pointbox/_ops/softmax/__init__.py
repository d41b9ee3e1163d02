"""The softmax over the rows that share an index."""
