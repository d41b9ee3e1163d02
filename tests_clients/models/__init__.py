"""Builds each lidar config of the toolboxes, predicts with it, and takes a training step."""
