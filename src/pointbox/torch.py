"""Import this to register the operators in ``torch.ops.pointbox`` before any call has done so.

``torch.export.load`` needs that for a program that uses them.
"""

from ._frameworks.torch import adapter as _adapter  # noqa: F401
