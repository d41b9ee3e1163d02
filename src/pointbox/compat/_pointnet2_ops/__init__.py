"""The drop-in for ``pointnet2_ops``, and for the copies of its compiled module."""
