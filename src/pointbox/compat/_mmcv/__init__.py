"""The drop-in for mmcv."""
