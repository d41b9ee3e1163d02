"""spconv 2.3 on the sparse operators of pointbox."""
