"""Fit a box to a target by gradient descent on 1 - IoU, in TensorFlow."""

import tensorflow as tf

import pointbox

STEPS = 200


@tf.function
def step(box, target, rate):
    with tf.GradientTape() as tape:
        iou = tf.reduce_mean(pointbox.boxes_iou3d(box, target, aligned=True))
        loss = 1 - iou
    box.assign_sub(rate * tape.gradient(loss, box))
    return iou


def main():
    target = tf.constant([[10.0, 5.0, 0.8, 4.2, 1.8, 1.6, 0.5]])  # x, y, z, dx, dy, dz, yaw
    box = tf.Variable([[10.8, 4.5, 1.1, 3.5, 2.2, 1.4, 0.1]])
    for number in range(STEPS + 1):
        iou = step(box, target, tf.constant(0.5 * (1 - number / STEPS) ** 2))
        if number % 40 == 0:
            print(f"step {number:3}  IoU {iou:.3f}")
    return float(iou)


if __name__ == "__main__":
    main()
