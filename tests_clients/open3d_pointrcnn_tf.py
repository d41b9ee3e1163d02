"""Open3D-ML's TensorFlow PointRCNN runs on a scan, then trains its first stage for a step.

This program knows nothing of pointbox. Its argument is the folder of scans.
"""

import sys
from pathlib import Path

import numpy as np
import open3d.ml.tf as ml3d
import tensorflow as tf
from open3d import _ml3d
from open3d.ml.utils import Config

config = Config.load_from_file(str(Path(_ml3d.__file__).parent / "configs/pointrcnn_kitti.yml"))
scans = Path(sys.argv[1])
calib = ml3d.datasets.KITTI.read_calib(scans / "kitti_000001.calib.txt")
scan = {
    "point": ml3d.datasets.KITTI.read_lidar(scans / "kitti_000001.bin"),
    "bounding_boxes": ml3d.datasets.KITTI.read_label(scans / "kitti_000001.label.txt", calib),
    "calib": calib,
}
tf.keras.utils.set_random_seed(0)
model = ml3d.models.PointRCNN(**config.model, seed=0)


def batch(mode):
    model.mode = mode
    split = {"split": "validation"}  # training would augment from a database of objects
    data = model.transform(model.preprocess(dict(scan), split), split)
    generate, types, _ = model.get_batch_gen([{"data": data}])
    return [*map(tf.cast, next(generate()), types)]


# The model's `inference_end` reshapes to a scalar shape, which TensorFlow 2.22 refuses.
results = model(batch("RCNN"), training=False)
assert results["rois"].shape == (1, 100, 7)
assert all(np.isfinite(result).all() and np.std(result) > 0 for result in results.values())

inputs = batch("RPN")
with tf.GradientTape() as tape:
    # Keras 3 hides the model's `loss` method behind an attribute of that name.
    loss = sum(type(model).loss(model, model(inputs, training=True), inputs).values())
weights = model.rpn.trainable_weights
gradients = tape.gradient(loss, weights)
# Only `three_interpolate` leads back to the deeper levels of the backbone.
assert all(np.isfinite(gradient).all() and np.any(gradient) for gradient in gradients)
before = weights[0].numpy()
tf.keras.optimizers.Adam().apply_gradients(zip(gradients, weights, strict=True))
assert (weights[0].numpy() != before).any()
