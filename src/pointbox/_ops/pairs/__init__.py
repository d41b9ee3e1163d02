"""Every pair of a query and a point within a radius."""
