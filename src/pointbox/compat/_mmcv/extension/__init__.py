"""The functions of mmcv's compiled module, ``mmcv._ext``."""
