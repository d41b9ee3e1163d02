"""Simulated lidar scans of a street, with which to try a model before you have data."""

from ._scene import CLASSES, Scene, scatter_proposals, street_scene

__all__ = ["CLASSES", "Scene", "scatter_proposals", "street_scene"]
