"""``mmcv._ext``'s RoI align. Regions with the same number of samples a bin are pooled together."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import pointbox

from ..._shared import checks
from ..._shared.buffers import add_gradient, fill

__all__ = ["roi_align_backward", "roi_align_forward"]

T = Tensor
_AVERAGE = 1


def roi_align_forward(image: T, rois: T, out: T, best_y: T, best_x: T, **options: Any) -> None:
    if options["pool_mode"] == _AVERAGE:
        fill(out, _average(image, rois, options))
        return
    best_y.fill_(-1), best_x.fill_(-1)
    pixels = _pixels(image)
    for chosen, y, x in _samples(rois, options):
        indices, weights = _corners(rois[chosen], y, x, image.shape)
        values = pointbox.interpolate_points(pixels, indices.flatten(0, 3), weights.flatten(0, 3))
        values, best = torch.unflatten(values, 0, y.shape).max(3)
        for result, found in (
            (out, values),
            (best_y, y.gather(3, best)),
            (best_x, x.gather(3, best)),
        ):
            result[chosen] = found.movedim(-1, 1).to(result.dtype)


def roi_align_backward(upstream: T, rois: T, best_y: T, best_x: T, out: T, **options: Any) -> None:
    if options["pool_mode"] == _AVERAGE:
        add_gradient(out, upstream, lambda image: _average(image, rois, options))
        return
    indices, weights = _corners(rois, best_y.movedim(1, -1), best_x.movedim(1, -1), out.shape)
    shares = weights * upstream.where(best_y != -1, 0).movedim(1, -1)[..., None]
    indices, shares = (each.mT.flatten(0, 3) for each in (indices, shares.to(out.dtype)))
    add_gradient(out, shares, lambda image: _pixels(image).gather(0, indices))


def _pixels(image: T) -> T:
    return image.movedim(1, -1).flatten(0, 2).contiguous()


def _average(image: T, rois: T, options: dict[str, Any]) -> T:
    pixels, bins = _pixels(image), (options["aligned_height"], options["aligned_width"])
    out = pixels[:1].expand(len(rois), *bins, -1).clone().zero_()  # has a gradient even if empty
    for chosen, y, x in _samples(rois, options):
        corners = _corners(rois[chosen], y, x, image.shape)
        indices, weights = (each.flatten(3).flatten(0, 2) for each in corners)
        means = pointbox.interpolate_points(pixels, indices, weights / y.shape[3])
        out[chosen] = torch.unflatten(means, 0, y.shape[:3]).to(out.dtype)
    return out.movedim(-1, 1)


def _samples(rois: T, options: dict[str, Any]) -> Iterator[tuple[T, T, T]]:
    """Some regions' indices, and the ``(R, height, width, samples)`` y and x that they read."""
    boxes = rois[:, 1:].detach().to(torch.promote_types(rois.dtype, torch.float32))
    boxes = boxes * options["spatial_scale"] - 0.5 * options["aligned"]
    starts, sizes = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    width, height = bins = options["aligned_width"], options["aligned_height"]
    sides = (sizes if options["aligned"] else sizes.clamp_min(1)) / sizes.new_tensor(bins)
    ratio = options["sampling_ratio"]
    counts = (torch.full_like(sides, ratio) if ratio > 0 else sides.ceil()).long()
    for count in counts[(counts > 0).all(1)].unique(dim=0):
        (chosen,) = torch.where((counts == count).all(1))
        across, down = checks.on_host("the number of samples in a bin", count)
        x, y = (
            starts[chosen, axis, None]
            + sides[chosen, axis, None] * (torch.arange(n * k).to(sides) + 0.5) / k
            for axis, (n, k) in enumerate([(width, across), (height, down)])
        )
        shape = (-1, height, width, down, across)
        y, x = y.view(-1, height, 1, down, 1), x.view(-1, 1, width, 1, across)
        yield chosen, y.expand(shape).flatten(3), x.expand(shape).flatten(3)


def _corners(rois: T, y: T, x: T, shape: torch.Size) -> tuple[T, T]:
    """The four rows of `_pixels` around each place, and their weights."""
    (rows, above), (columns, beside) = _ends(y, shape[2]), _ends(x, shape[3])
    rows = rows + rois[:, 0].long().view(-1, 1, 1, 1, 1) * shape[2]
    indices = rows[..., None] * shape[3] + columns[..., None, :]
    return indices.flatten(-2), (above[..., None] * beside[..., None, :]).flatten(-2)


def _ends(places: T, size: int) -> tuple[T, T]:
    """Up to one pixel off the image a place reads the edge, and beyond that nothing."""
    within = places.clamp(0, size - 1)
    low, rest = within.long(), within.frac()
    weights = torch.stack([1 - rest, rest], -1) * ((places >= -1) & (places <= size))[..., None]
    return torch.stack([low, low + 1], -1).clamp_(0, size - 1), weights
