"""CenterPoint's copy of OpenPCDet's overlaps and NMS."""

from ..importing import Hooks, copy_from

HOOKS = Hooks(
    extensions={"det3d.ops.iou3d_nms.iou3d_nms_cuda": copy_from("._shared.iou3d_nms")},
    needs=["spconv"],
)
