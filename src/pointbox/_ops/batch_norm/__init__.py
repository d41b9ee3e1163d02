"""A batch norm in training, with the residual sum and the ReLU that follow it."""
