"""The drop-in for mmcv."""

import sys

from .ops import focal_loss, membership, voxels

# A model that was saved whole names its layers' modules as they were in that release.
for _module in (focal_loss, membership, voxels):
    sys.modules[_module.__name__.replace(".ops.", ".")] = _module
