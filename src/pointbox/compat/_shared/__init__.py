"""What several drop-ins have in common, and their only way to pointbox's private layers."""

from ..._core import checks
from ..._core.call import Call
from ..._core.dispatch import framework_of, planned
from ..._core.operator import Array

__all__ = ["Array", "Call", "checks", "framework_of", "planned"]
