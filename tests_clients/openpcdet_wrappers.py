"""Calls each wrapper in `pcdet.ops` on CPU tensors, under `activate` alone."""

import torch

import pointbox.compat

pointbox.compat.activate("openpcdet")

from pcdet.ops.bev_pool import bev_pool  # noqa: E402
from pcdet.ops.ingroup_inds.ingroup_inds_op import ingroup_inds  # noqa: E402
from pcdet.ops.iou3d_nms import iou3d_nms_utils as iou  # noqa: E402
from pcdet.ops.pointnet2.pointnet2_batch import pointnet2_utils as batch  # noqa: E402
from pcdet.ops.pointnet2.pointnet2_stack import pointnet2_utils as stack  # noqa: E402
from pcdet.ops.pointnet2.pointnet2_stack.voxel_query_utils import voxel_query  # noqa: E402
from pcdet.ops.roiaware_pool3d import roiaware_pool3d_utils as aware  # noqa: E402
from pcdet.ops.roipoint_pool3d.roipoint_pool3d_utils import RoIPointPool3d  # noqa: E402

xyz = torch.tensor([[x, 0.0, 0] for x in (0, 1, 2, 5)])
features = torch.tensor([[1.0], [2], [3], [4]], requires_grad=True)
boxes = torch.tensor([[x, 0.0, 0, 3, 1, 1, 0] for x in (0, 1, 9)])
four, one, query = torch.IntTensor([4]), torch.IntTensor([1]), xyz[1:2]
rows, weights = torch.IntTensor([[1, 0, 2]]), torch.tensor([[1.0, 2, 3]])


def gives(result, values, gradient=None):
    torch.testing.assert_close(result.flatten().float(), torch.tensor(values).float())
    if gradient:
        gives(torch.autograd.grad(result.sum(), features)[0], gradient)


for pairwise in (iou.boxes_bev_iou_cpu, iou.boxes_iou_bev, iou.boxes_iou3d_gpu):
    gives(pairwise(boxes[:1], boxes), [1, 0.5, 0])
for aligned in (iou.boxes_aligned_iou3d_gpu, iou.paired_boxes_iou3d_gpu):
    gives(aligned(boxes[:2], boxes[1:]), [0.5, 0])
scores = torch.tensor([0.2, 0.3, 0.1])
for suppress in (iou.nms_gpu, iou.nms_normal_gpu):
    gives(suppress(boxes, scores, 0.4)[0], [1, 2])
gives(iou.nms_gpu(boxes, scores, 0.6, pre_maxsize=2)[0], [1, 0])

gives(aware.points_in_boxes_cpu(xyz, boxes[:1]), [1, 1, 0, 0])
gives(aware.points_in_boxes_gpu(xyz[None], boxes[None]), [0, 0, 1, -1])
gives(aware.RoIAwarePool3d(1)(boxes, xyz, features, "max"), [2, 3, 0], [0, 1, 1, 0])
gives(RoIPointPool3d(2, [0] * 3)(xyz[None], features[None], boxes[None])[1], [0, 0, 1])

channels = features.T[None].contiguous()
gives(batch.farthest_point_sample(xyz[None], 3), [0, 3, 2])
gives(batch.ball_query(1.5, 4, xyz[None], query[None]), [0, 1, 2, 0])
gives(batch.gather_operation(channels, rows), [2, 1, 3], [1, 1, 1, 0])
gives(batch.grouping_operation(channels, rows[None]), [2, 1, 3], [1, 1, 1, 0])
gives(batch.three_nn(query[None], xyz[None])[1], [1, 0, 2])
gives(batch.three_interpolate(channels, rows[None], weights[None]), [13], [2, 1, 3, 0])

gives(stack.farthest_point_sample(xyz[None], 3), [0, 3, 2])
gives(stack.stack_farthest_point_sample(xyz, four, [3]), [0, 3, 2])
gives(stack.ball_query(1.5, 4, xyz, four, query, one)[0], [0, 1, 2, 0])
gives(stack.grouping_operation(features, four, rows, one), [2, 1, 3], [1, 1, 1, 0])
gives(stack.three_nn(query, one, xyz, four)[1], [1, 0, 2])
gives(stack.three_interpolate(features, rows, weights), [13], [2, 1, 3, 0])
search = (xyz, four, query, query[None], one, 0.5, -1, 0, 1, 1, 2)
gives(stack.three_nn_for_vector_pool_by_two_step(*search)[1], [1, 0, 2])
pooling = (xyz, four, features, query, one, 2, 1, 1, 1.5, 1, True, 1)
gives(stack.vector_pool_with_voxel_query_op(*pooling)[0], [1, 2.5], [1, 0.5, 0.5, 0])
cell, table = torch.IntTensor([[0, 0, 0, 1]]), torch.IntTensor([[[[0, 1, 2, -1, -1, 3]]]])
gives(voxel_query([0, 0, 4], 1, 4, xyz, query, cell, table)[0], [0, 1, 2, 0])

gives(ingroup_inds(torch.tensor([4, 0, 4])), [0, 0, 1])
cells = torch.tensor([[0, w, 0, 0] for w in (2, 0, 2, 0)])
gives(bev_pool(features, cells, 1, 1, 1, 3), [6, 0, 4], [1, 1, 1, 1])
