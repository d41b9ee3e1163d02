"""Where the drop-in enters OpenPCDet: its seven compiled modules, all of which it imports."""

from types import ModuleType

from .._importing import Hooks, copy_from


def _version(module: ModuleType) -> None:
    """The build writes this module too, so a checkout that was never built lacks it."""
    vars(module)["__version__"] = getattr(module._compiled, "__version__", "0+unknown")


def _unserved(module: ModuleType) -> None:
    """pointbox has none of this module's functions."""


HOOKS = Hooks(
    stand_ins={
        "pcdet.ops.bev_pool.bev_pool_ext": _unserved,
        "pcdet.ops.ingroup_inds.ingroup_inds_cuda": _unserved,
        "pcdet.ops.iou3d_nms.iou3d_nms_cuda": copy_from("._openpcdet.iou3d_nms"),
        "pcdet.ops.pointnet2.pointnet2_batch.pointnet2_batch_cuda": copy_from("._openpcdet.batch"),
        "pcdet.ops.pointnet2.pointnet2_stack.pointnet2_stack_cuda": copy_from("._openpcdet.stack"),
        "pcdet.ops.roiaware_pool3d.roiaware_pool3d_cuda": copy_from("._openpcdet.roiaware"),
        "pcdet.ops.roipoint_pool3d.roipoint_pool3d_cuda": copy_from(
            "._openpcdet.membership", "forward"
        ),
        "pcdet.version": _version,
    },
    replacements={
        "pcdet.datasets.kitti.kitti_object_eval_python.rotate_iou": copy_from("._rotate_iou"),
        "pcdet.datasets.once.once_eval.iou_utils": copy_from("._rotate_iou"),
    },
    needs=["spconv", "torch_scatter"],
)
