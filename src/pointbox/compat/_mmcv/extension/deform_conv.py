"""``mmcv._ext``'s deformable convolution: sample each tap, then multiply by the weights."""

from typing import Any

import torch
from torch import Tensor

import pointbox

from ..._shared.buffers import add_gradients, fill

__all__ = ["deform_conv_backward_input", "deform_conv_backward_parameters", "deform_conv_forward"]

T = Tensor


def deform_conv_forward(image: T, weight: T, offset: T, out: T, *scratch: T, **layer: int) -> None:
    fill(out, _convolve(image, offset, weight, layer))


def deform_conv_backward_input(
    image: T, offset: T, upstream: T, for_image: T, for_offset: T, weight: T, _: T, **layer: int
) -> None:
    outs, inputs = [for_image, for_offset], [image, offset]
    add_gradients(outs, upstream, lambda x, shifts: _convolve(x, shifts, weight, layer), inputs)


def deform_conv_backward_parameters(
    image: T, offset: T, upstream: T, out: T, *scratch: T, scale: float, **layer: Any
) -> None:
    image, offset = image.detach(), offset.detach()
    add_gradients([out], scale * upstream, lambda w: _convolve(image, offset, w, layer), [out])


def _convolve(image: T, offset: T, weight: T, layer: dict[str, int]) -> T:
    batch, _, height, width = image.shape
    fields, groups, taps = layer["deformable_group"], layer["group"], layer["kH"] * layer["kW"]
    size = offset.shape[2:]
    if offset.shape[:2] != (batch, 2 * fields * taps):
        wanted = f"({batch}, {2 * fields * taps}, H, W)"
        raise ValueError(f"`offset` must have shape {wanted}, got {tuple(offset.shape)}.")
    shifts = offset.reshape(batch * fields, layer["kH"], layer["kW"], 2, *size)
    shifts = shifts.permute(3, 0, 4, 5, 1, 2).to(torch.promote_types(offset.dtype, torch.float32))
    rows, row_weights = _ends(shifts[0] + _taps(shifts, "H", layer)[:, None, :, None], height)
    columns, column_weights = _ends(shifts[1] + _taps(shifts, "W", layer)[:, None], width)
    samples = pointbox.interpolate_points(
        image.reshape(batch * fields, -1, height * width).mT.contiguous(),
        (rows[..., None] * width + columns[..., None, :]).flatten(-2),
        (row_weights[..., None] * column_weights[..., None, :]).flatten(-2),
    )
    samples = samples.view(batch, fields, *size, taps, -1).movedim(1, -2).flatten(-2)
    kernels = torch.unflatten(weight.flatten(2), 0, (groups, -1))
    samples = torch.unflatten(samples, -1, (groups, -1)).to(weight.dtype)
    return torch.einsum("bhwtgc,goct->bgohw", samples, kernels).flatten(1, 2)


def _taps(shifts: T, axis: str, layer: dict[str, int]) -> T:
    """``(outputs, taps)``: where an ordinary convolution reads, along one axis."""
    outputs = torch.arange(shifts.shape[2 if axis == "H" else 3], device=shifts.device)
    taps = torch.arange(layer[f"k{axis}"], device=shifts.device) * layer[f"dilation{axis}"]
    return outputs[:, None] * layer[f"d{axis}"] - layer[f"pad{axis}"] + taps


def _ends(places: T, size: int) -> tuple[T, T]:
    """The pixels on both sides of each place, and their weights, which are 0 off the image."""
    places = places.flatten(1)
    low = places.detach().floor()
    pixels = torch.stack([low, low + 1], -1)
    inside = (pixels >= 0) & (pixels < size) & (places > -1)[..., None]
    weights = torch.stack([low + 1 - places, places - low], -1)
    return pixels.where(inside, 0).long(), weights.where(inside, 0)
