"""PyTorch: the adapter, autograd, the registered operators and the replay of launches."""
