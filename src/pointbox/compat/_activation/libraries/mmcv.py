"""Where the drop-in enters mmcv.

mmcv's wrappers are replaced along with its compiled module. Some of them work only on CUDA, and
each would have to copy a result into the tensor that it allocated.
"""

from types import ModuleType

from ..importing import Hooks, call_from, copy_from

_WRAPPERS = {
    "ball_query": ["ball_query"],
    "box_iou_rotated": ["box_iou_rotated"],
    "diff_iou_rotated": ["diff_iou_rotated_2d", "diff_iou_rotated_3d"],
    "focal_loss": ["sigmoid_focal_loss", "SigmoidFocalLoss"],
    "furthest_point_sample": ["furthest_point_sample", "furthest_point_sample_with_dist"],
    "gather_points": ["gather_points"],
    "group_points": ["grouping_operation", "GroupAll", "QueryAndGroup"],
    "iou3d": [
        *("boxes_iou3d", "boxes_iou_bev", "boxes_overlap_bev"),
        *("nms3d", "nms3d_normal", "nms_bev", "nms_normal_bev"),
    ],
    "knn": ["knn"],
    "nms": ["nms", "nms_rotated"],
    "points_in_boxes": ["points_in_boxes_all", "points_in_boxes_cpu", "points_in_boxes_part"],
    "points_sampler": ["PointsSampler"],
    "roiaware_pool3d": ["RoIAwarePool3d"],
    "roipoint_pool3d": ["RoIPointPool3d"],
    "scatter_points": ["dynamic_scatter", "DynamicScatter"],
    "three_interpolate": ["three_interpolate"],
    "three_nn": ["three_nn"],
    "voxelize": ["voxelization", "Voxelization"],
}


def _extension(module: ModuleType) -> None:
    copy_from("._mmcv.extension.native")(module)
    copy_from("._mmcv.sparse")(module)
    if module._compiled is None:
        for file in ("assign_score", "deform_conv", "roi_align"):  # compiled ones are left in use
            copy_from(f"._mmcv.extension.{file}")(module)
        # mmcv's report on the environment asks for these.
        for name in ("get_compiler_version", "get_compiling_cuda_version"):
            setattr(module, name, lambda: "none (pointbox)")


HOOKS = Hooks(
    patches={
        **{f"mmcv.ops.{file}": copy_from(".mmcv", *names) for file, names in _WRAPPERS.items()},
        # Not mmengine's own module, which a program may import before it activates.
        "mmdet3d.structures": call_from("._shared.checkpoints", "allow_mmengine"),
        "mmdet3d.models.layers.spconv": call_from("._shared.weight_layouts", "load_either_layout"),
        "mmdet3d.models.dense_heads.fcaf3d_head": call_from(
            "._mmcv.patches", "number_the_background"
        ),
        "mmdet3d.models.roi_heads.bbox_heads.h3d_bbox_head": call_from(
            "._mmcv.patches", "copy_before_adding"
        ),
    },
    stand_ins={"mmcv._ext": _extension},
    replacements={
        "mmdet3d.evaluation.functional.kitti_utils.rotate_iou": copy_from("._shared.rotate_iou")
    },
    remedy='install the full mmcv in place of mmcv-lite: `mim install "mmcv<2.2"`',
)
