"""Box corners and layouts. They are arithmetic in the caller's framework, so need no kernel."""

import math

from ..._core import checks
from ..._core.call import Call
from ..._core.typing import ArrayT, Input

# The columns in which each layout has a box's length, width and height.
_SIZE_COLUMNS = {
    "pointbox": (3, 4, 5),
    "bottom_center": (3, 4, 5),
    "nuscenes": (4, 3, 5),
    "open3d_iou": (3, 5, 4),
    "open3d_roi": (5, 4, 3),
}
_CENTRED_LAYOUTS = ("pointbox", "nuscenes")
_CAMERA_LAYOUTS = ("open3d_iou", "open3d_roi")


def box_corners(boxes: Input[ArrayT]) -> ArrayT:
    """Find the eight corners of each box. Gradients reach ``boxes``.

    Args:
        boxes: ``(B, M, 7)`` or ``(M, 7)`` as x, y, z, dx, dy, dz, yaw, with z at the centre.
            Further columns are ignored.

    Returns:
        ``(B, M, 8, 3)`` in float32, or in float64 if ``boxes`` is. The bottom face comes first,
        counter-clockwise from above: front left, rear left, rear right, front right. The top face
        follows in the same order.

    Examples:
        >>> box_corners([[0, 0, 1, 4, 2, 2, 0]])[0, :4].tolist()
        [[2.0, 1.0, 0.0], [-2.0, 1.0, 0.0], [-2.0, -1.0, 0.0], [2.0, -1.0, 0.0]]
    """
    call = Call()
    (boxes,) = call.geometry(call.exact(call.boxes("boxes", boxes)))
    xp = call.framework.xp
    x, y, z, yaw = (boxes[..., column : column + 1] for column in (0, 1, 2, 6))
    front, left, top = (boxes[..., column] * 0.5 for column in (3, 4, 5))
    along = xp.stack([front, -front, -front, front] * 2, axis=-1)
    across = xp.stack([left, left, -left, -left] * 2, axis=-1)
    up = xp.stack([-top] * 4 + [top] * 4, axis=-1)
    cos, sin = xp.cos(yaw), xp.sin(yaw)
    corners = xp.stack(
        [x + (along * cos - across * sin), y + (along * sin + across * cos), z + up], axis=-1
    )
    return corners if call.batched else corners[0]


def convert_boxes(boxes: Input[ArrayT], source: str, target: str) -> ArrayT:
    """Rewrite boxes from one layout in another. Gradients reach ``boxes``.

    The layouts are:

    - ``"pointbox"``: x, y, z, dx, dy, dz, yaw, with z at the centre. OpenPCDet uses it too.
    - ``"bottom_center"``: the same with z at the bottom face, as in mmcv's point operators and
      mmdetection3d's lidar boxes.
    - ``"nuscenes"``: x, y, z, width, length, height, yaw, with z at the centre. They are the
      translation, the size and the rotation about z in nuScenes' files.
    - ``"open3d_iou"``: x, y, z, length, height, width, angle in a camera frame, with x right,
      y down, z forward, and y at the bottom face.
    - ``"open3d_roi"``: x, y, z, height, width, length, angle in that camera frame.

    The first three have x forward, y left and z up, so a camera's point ``(x, y, z)`` is at
    ``(z, -x, -y)`` in them. Only the axes change: no calibration is applied. Angles are not
    wrapped.

    Args:
        boxes: ``(B, M, 7)`` or ``(M, 7)``. Further columns are copied unchanged, so a velocity
            stays in its old axes.
        source: The layout of ``boxes``.
        target: The layout wanted.

    Returns:
        A new array shaped like ``boxes``, in float32, or in float64 if ``boxes`` is.

    Examples:
        >>> convert_boxes([[5, 1, 0, 4, 2, 3, 0]], "bottom_center", "pointbox").tolist()
        [[5.0, 1.0, 1.5, 4.0, 2.0, 3.0, 0.0]]
    """
    call = Call()
    (boxes,) = call.geometry(call.exact(call.boxes("boxes", boxes)))
    source = checks.choice("source", source, tuple(_SIZE_COLUMNS))
    target = checks.choice("target", target, tuple(_SIZE_COLUMNS))
    if boxes.shape[2] is None:
        raise ValueError(f"`boxes` must have a known number of columns, got {call.shape(boxes)}.")
    columns = [boxes[..., column] for column in range(boxes.shape[2])]
    x, y, z, angle = (columns[column] for column in (0, 1, 2, 6))
    sizes = [columns[column] for column in _SIZE_COLUMNS[source]]

    # Take only the steps in which the layouts differ, since each one rounds.
    if source in _CAMERA_LAYOUTS and target not in _CAMERA_LAYOUTS:
        x, y, z, angle = z, -x, -y, -angle - math.pi / 2
    if source not in _CENTRED_LAYOUTS and target in _CENTRED_LAYOUTS:
        z = z + sizes[2] * 0.5
    if source in _CENTRED_LAYOUTS and target not in _CENTRED_LAYOUTS:
        z = z - sizes[2] * 0.5
    if source not in _CAMERA_LAYOUTS and target in _CAMERA_LAYOUTS:
        x, y, z, angle = -y, -z, x, -angle - math.pi / 2

    columns[0], columns[1], columns[2], columns[6] = x, y, z, angle
    for column, size in zip(_SIZE_COLUMNS[target], sizes, strict=True):
        columns[column] = size
    converted = call.framework.xp.stack(columns, axis=-1)
    return converted if call.batched else converted[0]
