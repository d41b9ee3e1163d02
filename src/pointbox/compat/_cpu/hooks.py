"""Where the redirection enters PyTorch."""

from .._importing import Hooks, call_from

HOOKS = Hooks(patches={"torch": call_from("._cpu.redirect", "redirect")})
