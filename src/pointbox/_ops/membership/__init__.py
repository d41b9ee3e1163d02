"""Which boxes hold which points."""
