"""Box corners and layouts."""
