"""Drop-ins for the compiled operators of other libraries.

`activate` puts them inside those libraries. Each submodule also offers one library's operators
directly, with its signatures, and works without that library.
"""

from ._activation.switch import activate

__all__ = ["activate"]
