"""The drop-in for the point operators of ``pytorch3d``."""
