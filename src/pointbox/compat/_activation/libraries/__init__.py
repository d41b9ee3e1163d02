"""What each drop-in changes or supplies, as `Hooks` named ``HOOKS``."""
