"""mmcv's sigmoid focal loss, which PointRCNN trains with. It needs no kernel."""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from ..._shared import checks
from ..._shared.pointnet import cast, constant, expect


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The focal loss of ``(N, C)`` logits, for ``(N,)`` classes of which C is the background.

    `weight`, ``(C,)``, scales each row by its class, and the background's by 0. `reduction` is
    ``"none"``, ``"sum"``, or ``"mean"``, which divides the sum by N.
    """
    expect("input", input, "N", "C")
    rows, classes = input.shape
    expect("target", target, rows)
    checks.choice("reduction", reduction, ("none", "sum", "mean"))
    if rows and (highest := int(target.max())) > classes:
        raise ValueError(f"`target` must be at most {classes}, the background, got {highest}.")

    logits = cast(input, torch.promote_types(input.dtype, torch.float32))
    present = target.unsqueeze(1) == torch.arange(classes, device=target.device)
    margin = logits.where(present, -logits)  # its sigmoid is the chance given to the truth
    loss = (logsigmoid(-margin) * gamma).exp() * logsigmoid(margin)
    loss = torch.where(present, loss * -alpha, loss * (alpha - 1))
    if weight is not None:
        expect("weight", weight, classes)
        loss = loss * pad(constant(weight), (0, 1))[target, None]
    if reduction != "none":
        loss = loss.sum() / (rows if reduction == "mean" else 1)
    return cast(loss, input.dtype)


class SigmoidFocalLoss(nn.Module):
    """`sigmoid_focal_loss` as a layer."""

    weight: Tensor | None

    def __init__(
        self, gamma: float, alpha: float, weight: Tensor | None = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.gamma, self.alpha, self.reduction = gamma, alpha, reduction
        self.register_buffer("weight", weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The loss of ``(N, C)`` logits for ``(N,)`` classes."""
        options = self.gamma, self.alpha, self.weight, self.reduction
        return sigmoid_focal_loss(input, target, *options)
