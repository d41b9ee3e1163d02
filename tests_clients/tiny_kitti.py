"""A data set of four frames in KITTI's layout, made from the real scans."""

import shutil

import numpy as np
from PIL import Image

import pointbox.io
from benchmarks import data

SPLITS = {"train": [0, 1, 2], "val": [3], "test": [0]}
ROAD = "# Plane\nWidth 4\nHeight 1\n0 -1 0 1.65\n"


def write(root, scans):
    """Frame 1 is KITTI's own. The others are one scan with six cars, turned by different angles."""
    calibration = scans / "kitti_000001.calib.txt"
    for part in ("calib", "image_2", "label_2", "planes", "velodyne"):
        (root / "training" / part).mkdir(parents=True)
    for frame, angle in enumerate([0, None, 0.1, -0.1]):
        calib, image, label, plane, scan = (
            root / "training" / name.format(f"{frame:06}")
            for name in (
                *("calib/{}.txt", "image_2/{}.png", "label_2/{}.txt"),
                *("planes/{}.txt", "velodyne/{}.bin"),
            )
        )
        shutil.copyfile(calibration, calib)
        Image.new("RGB", (1242, 375)).save(image)
        plane.write_text(ROAD)
        if angle is None:
            shutil.copyfile(scans / "kitti_000001.bin", scan)
            shutil.copyfile(scans / "kitti_000001.label.txt", label)
        else:
            data.turned(data.recorded("front"), angle).astype(np.float32).tofile(scan)
            cars = pointbox.io.Boxes(data.turned(data.cars(), angle), labels=np.array(["Car"] * 6))
            pointbox.io.write_boxes(label, cars, calibration=calibration)
    shutil.copytree(root / "training", root / "testing")
    (root / "ImageSets").mkdir()
    for split, frames in SPLITS.items():
        (root / "ImageSets" / f"{split}.txt").write_text("".join(f"{n:06}\n" for n in frames))
