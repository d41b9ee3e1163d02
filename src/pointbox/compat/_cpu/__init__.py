"""``pointbox run --device cpu``."""
