"""The points in an oriented cylinder around each query."""
