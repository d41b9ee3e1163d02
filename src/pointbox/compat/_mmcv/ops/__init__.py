"""The functions of ``mmcv.ops``."""
