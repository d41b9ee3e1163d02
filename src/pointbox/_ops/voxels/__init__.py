"""Voxelisation."""
