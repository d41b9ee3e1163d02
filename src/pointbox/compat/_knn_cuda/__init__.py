"""The drop-ins for ``knn_cuda`` and GraspNet's ``knn_pytorch``."""
