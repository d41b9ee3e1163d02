"""RoI-aware pooling."""
