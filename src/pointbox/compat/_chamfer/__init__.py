"""The drop-ins for ``chamfer`` and ``chamfer_3D``."""
