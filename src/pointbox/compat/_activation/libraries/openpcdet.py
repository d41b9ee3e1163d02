"""Where the drop-in enters OpenPCDet: its seven compiled modules, and one that DSVT adds."""

from types import ModuleType

from ..importing import Hooks, call_from, copy_from


def _version(module: ModuleType) -> None:
    """The build writes this module too, so a checkout that was never built lacks it."""
    vars(module)["__version__"] = getattr(module._compiled, "__version__", "0+unknown")


def _stack(module: ModuleType) -> None:
    for file in ("stack", "vector_pool", "voxel_query"):
        copy_from(f"._openpcdet.extension.{file}")(module)


_FOLLOW_INPUTS = call_from("._openpcdet.patches", "follow_inputs")

HOOKS = Hooks(
    patches={
        "pcdet.models": call_from("._shared.checkpoints", "allow_openpcdet"),
        "pcdet.ops.iou3d_nms.iou3d_nms_utils": call_from("._openpcdet.patches", "follow_boxes"),
        "pcdet.ops.pointnet2.pointnet2_batch.pointnet2_utils": _FOLLOW_INPUTS,
        "pcdet.ops.pointnet2.pointnet2_stack.pointnet2_utils": _FOLLOW_INPUTS,
        "pcdet.ops.pointnet2.pointnet2_stack.voxel_query_utils": _FOLLOW_INPUTS,
    },
    stand_ins={
        "pcdet.ops.bev_pool.bev_pool_ext": copy_from(
            "._openpcdet.extension.groups", "bev_pool_forward", "bev_pool_backward"
        ),
        "pcdet.ops.ingroup_inds.ingroup_inds_cuda": copy_from(
            "._openpcdet.extension.groups", "forward"
        ),
        "pcdet.ops.iou3d_nms.iou3d_nms_cuda": copy_from("._shared.iou3d_nms"),
        "pcdet.ops.pointnet2.pointnet2_batch.pointnet2_batch_cuda": copy_from(
            "._shared.pointnet_buffers"
        ),
        "pcdet.ops.pointnet2.pointnet2_stack.pointnet2_stack_cuda": _stack,
        "pcdet.ops.roiaware_pool3d.roiaware_pool3d_cuda": copy_from(
            "._openpcdet.extension.roiaware"
        ),
        "pcdet.ops.roipoint_pool3d.roipoint_pool3d_cuda": copy_from(
            "._openpcdet.extension.membership", "forward"
        ),
        "pcdet.version": _version,
    },
    extensions={
        "pcdet.ops.ioubev_nms.ioubev_nms_cuda": copy_from("._openpcdet.extension.ioubev_nms")
    },
    replacements={
        "pcdet.datasets.kitti.kitti_object_eval_python.rotate_iou": copy_from(
            "._shared.rotate_iou"
        ),
        "pcdet.datasets.once.once_eval.iou_utils": copy_from("._shared.rotate_iou"),
        "pcdet.datasets.waymo.waymo_eval": copy_from("._openpcdet.waymo"),
    },
    needs=["spconv", "torch_scatter"],
    remedy="build OpenPCDet: `python setup.py develop` in its folder",
)
