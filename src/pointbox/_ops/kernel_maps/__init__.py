"""Which cells a sparse layer writes, and which rows each of them reads."""
