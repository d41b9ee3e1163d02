"""3D Diffusion Policy, a robot policy. Only the sampling of its observations is geometry."""

import numpy as np

import pointbox

from ..models.repositories import model
from ..models.scenes import room

REPOSITORY, EMPTY = "3D-Diffusion-Policy", ["dm_env", "gym", "mujoco_py", "open3d"]
TRIMMED = "third_party/pytorch3d_simplified"


@model(REPOSITORY, "Sampling", needs="pytorch3d", paths=[REPOSITORY], empty=EMPTY)
@model(
    REPOSITORY,
    "Sampling, on its own copy of pytorch3d's Python files",
    needs="pytorch3d",
    paths=[REPOSITORY, TRIMMED],
    empty=EMPTY,
)
def sampling():
    from diffusion_policy_3d.gym_util.mjpc_wrapper import point_cloud_sampling

    points, _ = room(5000)
    wanted = points[pointbox.furthest_point_sample(points, 512)]
    np.testing.assert_array_equal(point_cloud_sampling(np.float64(points), 512), wanted)
