"""Distances from queries to given neighbours, with gradients."""
