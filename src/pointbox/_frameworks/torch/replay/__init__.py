"""Records the launches of a call that keeps coming, and replays them."""
