"""RoI point pooling."""
