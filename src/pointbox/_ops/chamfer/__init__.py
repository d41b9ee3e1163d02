"""The Chamfer distance between clouds."""
