"""What a model must do to count as running."""

from contextlib import contextmanager

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def check_boxes(boxes, scores, labels):
    assert len(boxes) == len(scores) == len(labels) > 0, "It predicts no boxes"
    assert boxes.isfinite().all(), "Its boxes are not finite"
    assert scores.isfinite().all(), "Its scores are not finite"


def check_losses(*losses):
    assert all(loss.isfinite().all() for loss in losses), "Its losses are not finite"


@contextmanager
def checked_step(model, optimiser, parts):
    """The step inside must have finite gradients, which move the first layer of each part."""
    trained = ([p for p in part.parameters() if p.requires_grad] for part in parts)
    firsts = [weights[0] for weights in trained if weights]
    before = [first.detach().clone() for first in firsts]

    def check_gradients(*_):
        gradients = [p.grad for p in model.parameters() if p.grad is not None]
        assert all(each.isfinite().all() for each in gradients), "Its gradients are not finite"
        assert all(first.grad.any() for first in firsts), "A first layer gets no gradient"

    optimiser.register_step_pre_hook(check_gradients)
    yield
    assert all(p.isfinite().all() for p in model.parameters()), "Its weights are not finite"
    assert firsts
    assert not any(map(torch.equal, firsts, before)), "A first layer does not move"


def train(model, loss, first=None):
    """A checked step of SGD on ``loss()``. It must move the first layer of `first` or `model`."""
    optimiser = torch.optim.SGD(model.train().parameters(), lr=0.01)
    with checked_step(model, optimiser, [model if first is None else first]):
        value = loss()
        check_losses(value)
        value.backward()
        optimiser.step()


def entries(config):
    """Each dictionary in a nested config, beside each of its keys."""
    if isinstance(config, dict):
        for key in list(config):
            yield config, key
            yield from entries(config.get(key))
    elif isinstance(config, list | tuple):
        for value in config:
            yield from entries(value)
