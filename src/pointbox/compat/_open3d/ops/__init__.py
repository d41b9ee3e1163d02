"""Open3D's operators."""
