"""The drop-in for the geometric functions of ``torch_cluster``."""
