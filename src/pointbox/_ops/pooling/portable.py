"""RoI point pooling and its gradient in array code."""

from ..._core.operator import Array
from ..._geometry.portable.inside import is_inside, to_box_frame
from ..._primitives.portable.arrays import at_least, chunks, device_of, namespace
from ..._primitives.portable.scan import first_hits
from ..._primitives.portable.scatter import scatter_add


def pool_points(
    points: Array,
    features: Array,
    boxes: Array,
    lengths: Array | None,
    num_samples: int,
    margin: float,
    canonical: bool,
    pooled: Array,
    empty: Array,
    indices: Array,
) -> None:
    xp, device = namespace(points), device_of(points)
    batch, size, _ = points.shape
    if size == 0:
        pooled[...], empty[...], indices[...] = 0, True, -1
        return

    numbers = xp.arange(size, device=device)
    for clouds, rows in chunks(points, empty.shape, size + num_samples):
        inside = is_inside(xp, points[clouds, None], boxes[clouds, rows, None], margin)
        if lengths is not None:
            inside &= numbers < lengths[clouds, None, None]
        indices[clouds, rows] = first_hits(xp, inside, num_samples)
    empty[...] = indices[..., 0] < 0

    cloud_numbers = xp.arange(batch, device=device)[:, None, None]
    for chunk in chunks(points, indices.shape, pooled.shape[3]):
        clouds, rows, _ = chunk
        source = cloud_numbers[clouds], at_least(xp, indices[chunk], 0)
        xyz = points[..., :3][source]
        if canonical:
            xyz = xp.stack(to_box_frame(xp, xyz, boxes[clouds, rows, None]), axis=-1)
        unused = empty[clouds, rows, None, None]
        pooled[chunk][..., :3] = xp.where(unused, 0, xyz)
        pooled[chunk][..., 3:] = xp.where(unused, 0, features[source])


def pool_points_backward(
    upstream: Array,
    indices: Array,
    points: Array,
    features: Array,
    boxes: Array,
    canonical: bool,
    points_gradient: Array,
    features_gradient: Array,
) -> None:
    xp = namespace(points)
    xyz = upstream[..., :3]
    if canonical:  # turn it back from each box's frame
        xyz = xp.astype(xyz, points.dtype, copy=False)
        x, y, z = (xyz[..., axis] for axis in range(3))
        cos, sin = xp.cos(boxes[..., 6:7]), xp.sin(boxes[..., 6:7])
        xyz = xp.stack([x * cos - y * sin, x * sin + y * cos, z], axis=-1)
    scatter_add(xyz, indices, points_gradient[..., :3])
    points_gradient[..., 3:] = 0
    scatter_add(upstream[..., 3:], indices, features_gradient)
