"""The drop-in for Open3D."""
