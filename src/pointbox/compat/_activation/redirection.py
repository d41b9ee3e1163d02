"""Where the redirection enters PyTorch."""

from .importing import Hooks, call_from

HOOKS = Hooks(patches={"torch": call_from("._cpu.patches", "redirect")})
