"""Import hooks, and one declaration for each library. Nothing here imports a framework."""
