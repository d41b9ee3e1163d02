"""One config of each family predicts and takes a training step. `make models` runs them all."""

from functools import partial

import pytest

from tests_clients.models import report, toolboxes

ON_BOTH_SPARSE_LAYERS = [
    "centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d.py",
    "parta2/parta2_hv_secfpn_8xb2-cyclic-80e_kitti-3d-3class.py",
    "second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py",
]
MMDETECTION3D = [
    *ON_BOTH_SPARSE_LAYERS,
    "3dssd/3dssd_4xb4_kitti-3d-car.py",
    "centerpoint/centerpoint_pillar02_second_secfpn_head-dcn_8xb4-cyclic-20e_nus-3d.py",
    "cylinder3d/cylinder3d_4xb4-3x_semantickitti.py",
    "dgcnn/dgcnn_4xb32-cosine-100e_s3dis-seg_test-area5.py",
    "dynamic_voxelization/pointpillars_dv_secfpn_8xb6-160e_kitti-3d-car.py",
    "fcaf3d/fcaf3d_2xb8_sunrgbd-3d-10class.py",
    "free_anchor/pointpillars_hv_regnet-400mf_fpn_head-free-anchor_sbn-all_8xb4-2x_nus-3d.py",
    "groupfree3d/groupfree3d_head-L6-O256_4xb8_scannet-seg.py",
    "h3dnet/h3dnet_8xb3_scannet-seg.py",
    "imvotenet/imvotenet_stage2_8xb16_sunrgbd-3d.py",
    "minkunet/minkunet18_w16_torchsparse_8xb2-amp-15e_semantickitti.py",
    "minkunet/minkunet34_w32_minkowski_8xb2-laser-polar-mix-3x_semantickitti.py",
    "minkunet/minkunet34_w32_spconv_8xb2-laser-polar-mix-3x_semantickitti.py",
    "mvxnet/mvxnet_fpn_dv_second_secfpn_8xb2-80e_kitti-3d-3class.py",
    "paconv/paconv_ssg-cuda_8xb8-cosine-200e_s3dis-seg.py",
    "point_rcnn/point-rcnn_8xb2_kitti-3d-3class.py",
    "pointnet2/pointnet2_ssg_2xb16-cosine-50e_s3dis-seg.py",
    "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py",
    "pv_rcnn/pv_rcnn_8xb2-80e_kitti-3d-3class.py",
    "sassd/sassd_8xb6-80e_kitti-3d-3class.py",
    "spvcnn/spvcnn_w16_8xb2-amp-15e_semantickitti.py",
    "ssn/ssn_hv_secfpn_sbn-all_16xb2-2x_nus-3d.py",
    "votenet/votenet_8xb8_scannet-3d.py",
]
OPENPCDET = [
    "kitti_models/PartA2.yaml",
    "kitti_models/pointpillar.yaml",
    "kitti_models/pointrcnn.yaml",
    "kitti_models/pv_rcnn.yaml",
    "kitti_models/second_iou.yaml",
    "nuscenes_models/bevfusion.yaml",  # with TransFusion's head
    "nuscenes_models/cbgs_voxel0075_voxelnext.yaml",
    "waymo_models/centerpoint.yaml",
    "waymo_models/dsvt_pillar.yaml",
    "waymo_models/mppnet_4frames.yaml",
    "waymo_models/pillarnet.yaml",
    "waymo_models/pv_rcnn_plusplus.yaml",
    "waymo_models/voxel_rcnn_with_centerhead_dyn_voxel.yaml",
]


@pytest.mark.usefixtures("scans")
@pytest.mark.parametrize(
    ("make", "configs"),
    [
        (toolboxes.mmdetection3d, MMDETECTION3D),
        (partial(toolboxes.mmdetection3d, spconv=False), ON_BOTH_SPARSE_LAYERS),
        (toolboxes.openpcdet, OPENPCDET),
    ],
    ids=["mmdetection3d", "mmdetection3d without spconv", "OpenPCDet"],
)
def test_each_family_runs_as_the_table_says(tmp_path, make, configs):
    toolbox, recorded = make(tmp_path), report.load()
    results = list(toolbox.check(configs))
    assert [result for result in results if not result.runs] == []
    assert results == [recorded[toolbox.name, config] for config in configs]


@pytest.mark.usefixtures("scans")
def test_the_table_is_that_of_the_results(tmp_path):
    both = toolboxes.mmdetection3d(tmp_path), toolboxes.openpcdet(tmp_path)
    assert [len(toolbox.configs()) for toolbox in both] == [106, 57]
    assert report.PAGE.read_text("utf-8") == report.page(both)
