"""mmcv's deformable convolution, RoI align and PAConv's blend, beside `grid_sample` and loops."""

import math

import numpy as np
import pytest
from backends import require

torch = require("torch")

from pointbox.compat._mmcv.extension import assign_score, deform_conv, roi_align  # noqa: E402

close = torch.testing.assert_close


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def random(request):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, dtype=torch.float64).to(request.param).requires_grad_()


def sample(image, y, x, padding):
    grid = torch.stack([x / (image.shape[3] - 1), y / (image.shape[2] - 1)], -1) * 2 - 1
    return torch.nn.functional.grid_sample(image, grid, padding_mode=padding, align_corners=True)


LAYER = {"kH": 3, "kW": 2, "dH": 2, "dW": 1, "padH": 1, "padW": 2, "dilationH": 1, "dilationW": 3}


@pytest.mark.parametrize(("groups", "fields"), [(1, 1), (2, 3), (3, 1)])
def test_deformable_convolution(random, groups, fields):
    image, weight = random(2, 6, 7, 8), random(12, 6 // groups, 3, 2)
    offset, upstream = random(2, fields * 12, 4, 9), random(2, 12, 4, 9).detach()
    layer = LAYER | {"group": groups, "deformable_group": fields, "im2col_step": 2}
    rows, columns = torch.arange(4).to(image)[:, None] * 2 - 1, torch.arange(9).to(image) - 2
    expected = 0
    for i, j in np.ndindex(3, 2):
        shifts = offset.view(2, fields, 3, 2, 2, 4, 9)[:, :, i, j].unbind(1)
        parts = [
            sample(part, rows + i + shift[:, 0], columns + 3 * j + shift[:, 1], "zeros")
            for part, shift in zip(image.chunk(fields, 1), shifts, strict=True)
        ]
        expected += torch.conv2d(torch.cat(parts, 1), weight[..., i, j, None, None], groups=groups)
    gradients = torch.autograd.grad(expected, (image, offset, weight), upstream)

    out, *got = map(torch.zeros_like, (expected, *gradients))
    with torch.no_grad():
        deform_conv.deform_conv_forward(image, weight, offset, out, None, None, **layer)
        given = image, offset, upstream
        deform_conv.deform_conv_backward_input(*given, *got[:2], weight, None, **layer)
        deform_conv.deform_conv_backward_parameters(*given, got[2], None, None, scale=1, **layer)
        close((out, *got), (expected, *gradients))

        deform_conv.deform_conv_forward(image, weight, offset * 0, out, None, None, **layer)
        close(out, torch.conv2d(image, weight, None, (2, 1), (1, 2), (1, 3), groups))
        with pytest.raises(ValueError, match=r"`offset` must have shape \(2, \d+, H, W\)"):
            deform_conv.deform_conv_forward(image, weight, offset[:, 2:], out, None, None, **layer)


def pool_bin(image, roi, row, column, ratio, average, aligned):
    x, y, right, bottom = (roi[1:] * 0.5 - 0.5 * aligned).tolist()
    places = []
    for start, end, bins, which in (y, bottom, 2, row), (x, right, 3, column):
        side = (end - start if aligned else max(end - start, 1)) / bins
        count = ratio or math.ceil(side)
        places.append([start + side * (which + (i + 0.5) / count) for i in range(count)])
    y, x = torch.meshgrid(*map(image.new_tensor, places), indexing="ij")
    values = sample(image[int(roi[0]), None], y[None], x[None], "border")[0]
    values = (values * ((y >= -1) & (y <= 9) & (x >= -1) & (x <= 11))).flatten(1)
    return values.mean(1) if average else values.max(1).values


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("average", [0, 1])
@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align(random, ratio, average, aligned):
    image, upstream = random(2, 3, 9, 11), random(5, 3, 2, 3).detach()
    boxes = [[1, 2, 15, 13], [-7, -5, 6.3, 4], [14, 11, 29, 24.5], [5, 5, 5.5, 6], [3, 1, 17, 12.2]]
    rois = image.new_tensor([[i % 2, *box] for i, box in enumerate(boxes)])
    bins = [
        pool_bin(image, r, *at, ratio, average, aligned) for r in rois for at in np.ndindex(2, 3)
    ]
    expected = torch.stack(bins).view(5, 2, 3, 3).movedim(-1, 1)
    (gradient,) = torch.autograd.grad(expected, image, upstream)

    options = {"aligned_height": 2, "aligned_width": 3, "spatial_scale": 0.5, "aligned": aligned}
    options |= {"sampling_ratio": ratio, "pool_mode": average}
    for count in (5, 0):
        out, y, x, got = map(torch.zeros_like, [*[expected[:count]] * 3, image])
        with torch.no_grad():
            roi_align.roi_align_forward(image, rois[:count], out, y, x, **options)
            roi_align.roi_align_backward(upstream[:count], rois[:count], y, x, got, **options)
        close((out, got), (expected[:count], gradient * bool(count)))


def test_assigning_scores(random):
    inputs = points, centres, scores = random(2, 7, 3, 5), random(2, 7, 3, 5), random(2, 4, 6, 3)
    indices, upstream = torch.randint(7, (2, 4, 6)).to(points.device), random(2, 5, 4, 6).detach()
    indices[0, 1, 2], indices[1, 3, 4] = -1, 7
    expected = torch.zeros_like(upstream)
    for b, n, k in np.ndindex(2, 4, 6):
        if 0 <= (row := indices[b, n, k]) < 7:
            expected[b, :, n, k] = scores[b, n, k] @ (points[b, row] - centres[b, indices[b, n, 0]])
    gradients = torch.autograd.grad(expected, inputs, upstream)

    out, *got = map(torch.zeros_like, (expected, *gradients))
    with torch.no_grad():
        assign_score.assign_score_withk_forward(*inputs, indices, out, aggregate=0)
        assign_score.assign_score_withk_backward(upstream, *inputs, indices, *got, aggregate=0)
    close((out, *got), (expected, *gradients))
