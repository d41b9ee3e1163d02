"""The drop-ins for Pointcept's ``pointops`` and the two libraries named ``pointops_cuda``."""
