"""The mmcv drop-in, without mmcv: its conventions, against the oracles."""

from functools import partial

import neighbour_oracles
import numpy as np
import oracles
import pytest
import scenes
from backends import require

torch = require("torch")

from pointbox.compat import mmcv as ops  # noqa: E402
from pointbox.compat._mmcv.extension import native  # noqa: E402


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def put(request):
    torch.manual_seed(0)
    return partial(torch.tensor, device=request.param)


def same(tensor, values, dtype=torch.int32, atol=0):
    assert tensor.dtype == dtype
    assert tensor.is_contiguous()
    assert tensor.shape == np.shape(values)
    np.testing.assert_allclose(tensor.double().numpy(force=True), values, rtol=0, atol=atol)


def random(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def test_sampling_repeats_point_0_past_the_distinct_positions(put):
    cloud = put([[[1.0, 0, 0], [5, 0, 0], [1, 0, 0], [2, 0, 0], [5, 0, 0]]])
    matrix = (cloud - cloud.transpose(0, 1)).square().sum(2)[None]
    for count in (0, 2, 5, 7):
        expected = [[0, 1, 3, 0, 0, 0, 0][:count]]
        same(ops.furthest_point_sample(cloud, count), expected)
        same(ops.furthest_point_sample_with_dist(matrix, count), expected)
    same(ops.furthest_point_sample(cloud[:, :0], 2), [[0, 0]])


def test_the_sampler_takes_each_slice_in_its_own_way(put):
    points, features = random(1, 60, 3), random(1, 4, 60)
    joined = np.concatenate([points[0], features[0].T], 1)
    expected = [
        *neighbour_oracles.sample_features(joined[:20], 5),
        *oracles.sample(points[0, :20], 5)[0],
        *oracles.sample(points[0, 20:], 7)[0] + 20,
    ]
    same(
        ops.PointsSampler([5, 7], ["FS", "D-FPS"], [20, -1])(put(points), put(features)), [expected]
    )


def test_missing_neighbours_are_0(put):
    points, centres = put([[[9.0, 0, 0], [1, 0, 0]]]), put([[[0.0, 0, 0], [5, 5, 5]]])
    same(ops.ball_query(0, 2, 3, points, centres), [[[1, 1, 1], [0, 0, 0]]])
    same(ops.ball_query(2, 8.5, 2, points, centres), [[[0, 0], [0, 1]]])
    distances, indices = ops.three_nn(centres[:, :1].half(), points.half())
    same(distances, [[[1, 9, np.inf]]], torch.float16)
    same(indices, [[[1, 0, 0]]])
    batched = put([[[0.0, 0, 0, 9], [1, 0, 0, 0], [0, 0, 0, 0]]])
    same(ops.three_nn(batched[:, 2:], batched)[1], [[[2, 1, 0]]])
    same(ops.knn(3, points), [[[0, 1], [1, 0], [0, 0]]])
    same(ops.knn(1, points.mT, centres.mT, True), [[[1, 0]]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_features_are_channels_first(put, dtype):
    features = put(random(2, 5, 9), dtype=dtype, requires_grad=True)
    indices, weights = put(random(2, 7, 3) * 9).int(), put(random(2, 7, 3), requires_grad=True)
    groups = torch.stack([f[:, i.long()] for f, i in zip(features, indices, strict=True)])
    blend = (groups * weights[:, None]).sum(3).to(dtype)
    for result, expected in [
        (ops.grouping_operation(features, indices), groups),
        (ops.gather_points(features, indices[..., 0]), groups[..., 0]),
        (ops.three_interpolate(features, indices, weights), blend),
    ]:
        assert result.is_contiguous()
        torch.testing.assert_close(result, expected)
        upstream = torch.rand_like(result)
        gradient, of_weights = torch.autograd.grad(
            result, [features, weights], upstream, allow_unused=True
        )
        (wanted,) = torch.autograd.grad(expected, features, upstream, retain_graph=True)
        torch.testing.assert_close(gradient, wanted, rtol=0.03, atol=1e-5)
        assert of_weights is None


def test_stacked_clouds_have_local_indices(put):
    points, sizes = put([[0.0, 0, 0], [5, 0, 0], [0, 0, 0], [0.5, 0, 0]]), put([1, 0, 3]).int()
    centres, centre_sizes = put([[0.0, 0, 0], [5, 0, 0], [0, 0, 0]]), put([2, 0, 1]).int()
    indices = ops.ball_query(0, 1, 3, points, centres, sizes, centre_sizes)
    same(indices, [[0, 0, 0], [-1, 0, 0], [1, 2, 1]])
    features, indices = put([[1.0], [2], [3], [4]]), put([[0, 1], [-1, 0], [2, 3]]).int()
    groups = ops.grouping_operation(features, indices, sizes, centre_sizes)
    same(groups, [[[1, 0]], [[0, 1]], [[4, 0]]], torch.float32)


@pytest.mark.parametrize("moving", [False, True])
def test_groups_hold_offsets_then_features(put, moving):
    points, centres = random(1, 80, 3), random(1, 6, 3)
    indices = put(neighbour_oracles.ball(points[0], centres[0], 0.4, 5)[0].clip(0))
    points, centres = put(points, requires_grad=moving), put(centres, requires_grad=moving)
    features = put(random(1, 2, 80), requires_grad=True)
    offsets = (points[:, indices] - centres[:, :, None]).permute(0, 3, 1, 2) / 0.4
    expected = torch.cat([offsets, features[:, :, indices]], 1)
    groups = ops.QueryAndGroup(0.4, 5, normalize_xyz=True)(points, centres, features)
    inputs = [features, points, centres] if moving else [features]
    torch.testing.assert_close(
        *[(g, torch.autograd.grad(g.square().sum(), inputs)) for g in (groups, expected)]
    )


def test_uniform_groups_draw_their_spare_slots_from_the_ball(put):
    points = put([[[9.0, 0, 0], [0, 0, 0], [0.1, 0, 0], [0.2, 0, 0]]])
    flags = {"uniform_sample": True, "return_unique_cnt": True, "return_grouped_idx": True}
    _, counts, indices = ops.QueryAndGroup(1, 300, **flags)(points, points[:, :2])
    assert counts.tolist() == [[1, 3]]
    assert indices[0, :, :3].tolist() == [[0, 0, 0], [1, 2, 3]]
    assert (abs(indices[0, 1].bincount() - put([0, 100, 100, 100])) < 35).all()


def test_boxes_stand_on_their_z(put):
    points, boxes = scenes.street(500, 12)
    features, standing = random(500, 2), boxes.copy()
    standing[:, 2] -= boxes[:, 5] / 2
    arrays = put(points[None, :, :3]), put(standing[None])
    same(ops.points_in_boxes_part(*arrays), [oracles.first_box(points, boxes)])
    same(ops.points_in_boxes_all(*arrays), [oracles.inside(points, boxes)])
    rows, empty, _ = oracles.pool(points, features, boxes, 8)
    pooled, flags = ops.RoIPointPool3d(8)(arrays[0], put(features[None]), arrays[1])
    same(pooled, [rows], torch.float32)
    same(flags, [empty])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_top_and_bottom_faces_are_inside_however_the_centre_rounds(put, dtype):
    boxes = put(random(300, 1, 7), dtype=torch.float64).div(3).add(0.5).to(dtype)
    boxes[..., 2] = boxes[..., 2] * 9 - 7
    wide = boxes if dtype == torch.float64 else boxes.float()
    points = wide[..., :3].repeat(1, 4, 1)
    points[..., 2] += wide[..., 5] * put([0, 1, -1e-4, 1.0001])
    same(ops.points_in_boxes_part(points, boxes), [[0, 0, -1, -1]] * 300)
    for height in (0, -1):
        boxes[..., 5] = height
        assert not ops.points_in_boxes_all(points, boxes).any()


FLAT = [0, 1, 3, 4, 6]


def corners(boxes):
    centres, half = boxes[:, :2], boxes[:, 3:5] / 2
    return np.hstack([centres - half, centres + half, boxes[:, 6:]])


def test_overlap_in_each_layout(put):
    boxes, _ = scenes.proposals(30)
    a, b = boxes[:20], boxes[10:]
    area, bev, volume = (oracles.overlap(kind, a, b) for kind in ("area", "bev", "3d"))
    flat_a, flat_b, mirror = put(a[:, FLAT]), put(b[:, FLAT]), put([1, 1, 1, 1, -1])
    for result, expected in [
        (ops.boxes_overlap_bev(put(a), put(b)), area),
        (ops.boxes_iou3d(put(a), put(b)), volume),
        (ops.box_iou_rotated(flat_a, flat_b), bev),
        (ops.box_iou_rotated(flat_a * mirror, flat_b * mirror, clockwise=False), bev),
        (ops.box_iou_rotated(flat_a, flat_b, "iof"), area / a[:, 3:4] / a[:, 4:5]),
        (ops.box_iou_rotated(flat_a, flat_b, "iof", True), area.diagonal() / a[:, 3] / a[:, 4]),
        (ops.box_iou_rotated(flat_a * 0, flat_b, "iof"), area * 0),
        (ops.box_iou_rotated(flat_a[:0], flat_b), bev[:0]),
        (ops.boxes_iou_bev(put(corners(a)), put(corners(b))), bev),
        (ops.diff_iou_rotated_2d(flat_a[None], flat_b[None]), [bev.diagonal()]),
        (ops.diff_iou_rotated_3d(put(a[None]), put(b[None])), [volume.diagonal()]),
    ]:
        same(result, expected, torch.float32, 1e-4)


def test_differentiable_iou_has_its_true_gradient(put):
    pair = [put(random(1, 4, 5) + shift, dtype=torch.float64) + 1 for shift in (0, 0.1)]
    pair[1][..., 4] += 0.3
    assert torch.autograd.gradcheck(ops.diff_iou_rotated_2d, [b.requires_grad_() for b in pair])


def test_suppression_in_each_layout(put):
    boxes, scores = scenes.proposals(80)
    turned, upright = (oracles.suppress(boxes, scores, 0.3, iou) for iou in ("bev", "normal"))
    flat, cornered, ranks = put(boxes[:, FLAT]), put(corners(boxes)), put(scores)
    dets, keep = ops.nms_rotated(flat, ranks, 0.3, labels=put(range(80)))
    same(dets, np.c_[boxes[:, FLAT], scores][turned], torch.float32)
    best = np.argsort(-scores, kind="stable")[:40]
    for result, expected in [
        (keep, turned),
        (ops.nms_rotated(flat * put([1, 1, 1, 1, -1]), ranks, 0.3, clockwise=False)[1], turned),
        (ops.nms3d(put(boxes), ranks, 0.3), turned),
        (ops.nms3d(put(boxes), ranks, 1.5)[:40], best),
        (ops.nms_bev(cornered, ranks, 0.3, 40), [i for i in turned if i in best]),
        (ops.nms_bev(cornered, ranks, 0.3, None, 3), turned[:3]),
        (ops.nms3d_normal(put(boxes), ranks, 0.3), upright),
        (ops.nms_normal_bev(cornered, ranks, 0.3), upright),
        (ops.nms(cornered[:, :4], ranks, iou_thr=0.3, max_num=4)[1], upright[:4]),
        (ops.nms(cornered[:, :4], ranks, 0.3, 0, 0.5)[1], [i for i in upright if scores[i] > 0.5]),
        (ops.nms(cornered[:0, :4], ranks[:0], 0.3)[1], []),
    ]:
        same(result, expected, torch.int64)
    assert ops.nms_rotated(flat[:0], ranks[:0], 0.3)[1] is None


def test_pixel_boxes_may_include_their_last_row_and_column():
    boxes, scores = np.float32([[0, 0, 3, 1], [0, 0, 1, 1]]), np.float32([0.5, 0.75])
    assert ops.nms(boxes, scores, 0.4)[1].tolist() == [1, 0]  # IoU 1/3
    assert ops.nms(boxes, scores, 0.5, offset=1)[1].tolist() == [1, 0]  # exactly 1/2
    dets, keep = ops.nms(boxes, scores, 0.4, offset=1)
    assert (type(keep), dets.tolist()) == (np.ndarray, [[0, 0, 1, 1, 0.75]])


@pytest.mark.parametrize("gamma", [0.5, 2])
def test_focal_loss(put, gamma):
    logits, target, weight = random(4, 3) * 8 - 4, [0, 2, 3, 1], np.float32([1, 2, 3])
    chance = 1 / (1 + np.exp(-logits.astype(float)))
    expected = np.where(
        np.eye(4)[target, :3],
        -0.25 * (1 - chance) ** gamma * np.log(chance),
        -0.75 * chance**gamma * np.log(1 - chance),
    )
    for options, values in [
        ((None, "none"), expected),
        ((None, "mean"), expected.sum() / 4),
        ((put(weight), "sum"), expected.sum(1) @ [1, 3, 0, 2]),
    ]:
        loss = ops.SigmoidFocalLoss(gamma, 0.25, *options)(put(logits), put(target))
        same(loss, values, torch.float32, 1e-5)
    certain = put([[200.0, 200, -200]], requires_grad=True)
    ops.sigmoid_focal_loss(certain, put([0]), gamma).backward()
    same(certain.grad, [[0, 0.75, 0]], torch.float32, 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z: ops.furthest_point_sample(z(2, 3, 9), 2), r"`points_xyz`.*\(B, N, 3\).*3, 9"),
        (lambda z: ops.points_in_boxes_all(z(1, 4, 3), z(4, 7)), r"`boxes`.*\(B, M, 7\)"),
        (lambda z: ops.gather_points(z(3, 4), z(1, 4).int()), r"`features`.*\(B, C, N\)"),
        (lambda z: ops.box_iou_rotated(z(1, 5), z(1, 5), "giou"), "`mode`.*giou"),
        (lambda z: ops.sigmoid_focal_loss(z(1, 3), z(1).long() + 4), "`target`.*3.*got 4"),
        (lambda z: ops.PointsSampler([2], ["FS"])(z(1, 4, 3), None), "FS needs `features`"),
    ],
)
def test_a_wrong_argument_is_named(put, call, message):
    with pytest.raises(ValueError, match=message):
        call(lambda *shape: put(np.zeros(shape, np.float32)))


def test_native_functions_fill_the_callers_tensors(put):
    def filled(function, like, *arguments, **options):
        outs = [torch.full_like(tensor, 7) for tensor in like]
        assert function(*arguments, *outs, **options) is None
        torch.testing.assert_close(outs, list(like))

    xyz, centres, features = put(random(2, 40, 3)), put(random(2, 6, 3)), put(random(2, 40, 4))
    boxes, matrix, sizes = put(random(2, 5, 7)), put(random(2, 40, 40)), {"b": 2, "n": 40, "m": 6}
    picks, picks_by_matrix = (
        ops.furthest_point_sample(xyz, 6),
        ops.furthest_point_sample_with_dist(matrix, 6),
    )
    filled(native.furthest_point_sampling_forward, [picks], xyz, None, **sizes)
    filled(
        native.furthest_point_sampling_with_dist_forward, [picks_by_matrix], matrix, None, **sizes
    )
    ball, radii = ops.ball_query(0.1, 0.4, 3, xyz, centres), {"min_radius": 0.1, "max_radius": 0.4}
    filled(native.ball_query_forward, [ball], centres, xyz, nsample=3, **radii, **sizes)
    distances, near = ops.three_nn(centres, xyz)
    filled(native.three_nn_forward, [distances**2, near], centres, xyz, **sizes)
    filled(native.knn_forward, [near, distances**2], xyz, centres, nsample=3, **sizes)
    blend = ops.three_interpolate(features.mT, near, distances)
    filled(native.three_interpolate_forward, [blend], features.mT, near, distances, c=4, **sizes)
    pooled = ops.RoIPointPool3d(4)(xyz, features, boxes)
    filled(native.roipoint_pool3d_forward, pooled, xyz, boxes, features)
    inside = ops.points_in_boxes_all(xyz, boxes)
    filled(native.points_in_boxes_all_forward, [inside], boxes, xyz)
    filled(native.points_in_boxes_cpu_forward, [inside[0].T], boxes[0], xyz[0])
    filled(native.points_in_boxes_part_forward, [ops.points_in_boxes_part(xyz, boxes)], boxes, xyz)
    filled(native.iou3d_boxes_overlap_bev_forward, [ops.boxes_overlap_bev(*boxes)], *boxes)
    iof = ops.box_iou_rotated(*boxes[..., :5], "iof").flatten()
    filled(native.box_iou_rotated, [iof], *boxes[..., :5], mode_flag=1, aligned=False)

    logits, target, options = put(random(4, 3), requires_grad=True), put([0, 3, 1, 2]), (2, 0.25)
    loss = ops.sigmoid_focal_loss(logits, target, *options, None, "none")
    arguments, named = (logits, target, put([])), {"gamma": 2, "alpha": 0.25}
    filled(native.sigmoid_focal_loss_forward, [loss], *arguments, **named)
    slopes = torch.autograd.grad(loss.sum(), logits)
    filled(native.sigmoid_focal_loss_backward, slopes, *arguments, **named)

    keep, count = put([7] * 3), put(7)
    twins = put([[0.0, 0, 0, 2, 1, 1, 0], [0, 0, 0, 2, 1, 1, 1.5], [0, 0, 0, 2, 1, 1, 0]])
    native.iou3d_nms3d_forward(twins, keep, count, nms_overlap_thresh=0.5)
    assert keep[:count].tolist() == [0, 1]
    native.iou3d_nms3d_normal_forward(twins, keep, count, nms_overlap_thresh=0.5)
    assert keep[:count].tolist() == [0]
    scores = put([1.0, 2, 3])
    assert native.nms_rotated(twins[:, FLAT], scores, None, None, None, 0.5, False).tolist() == [
        2,
        1,
    ]
    assert native.nms(twins[:, 1:5], scores, iou_threshold=0.5, offset=0).tolist() == [2]


def test_neighbours_are_found_in_all_columns(put):
    """DGCNN passes its features as points."""
    rows = random(2, 30, 64)
    order = ((rows[:, :, None] - rows[:, None]) ** 2).sum(3).argsort(2)[..., :4]
    same(ops.knn(4, put(rows)), order.swapaxes(1, 2))
    offsets = rows[np.arange(2)[:, None, None], order] - rows[:, :, None]
    groups = ops.QueryAndGroup(None, 4)(put(rows), put(rows))
    same(groups.contiguous(), offsets.transpose(0, 3, 1, 2), torch.float32)
