"""Where the drop-in enters."""

from .._importing import Hooks

HOOKS = Hooks()
