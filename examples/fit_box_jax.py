"""Fit a box to a target by gradient descent on 1 - IoU, in JAX."""

import jax
import jax.numpy as jnp

import pointbox

STEPS = 200


def loss(box, target):
    return 1 - pointbox.boxes_iou3d(box, target, aligned=True).mean()


@jax.jit
def step(box, target, rate):
    value, gradient = jax.value_and_grad(loss)(box, target)
    return box - rate * gradient, 1 - value


def main():
    target = jnp.array([[10.0, 5.0, 0.8, 4.2, 1.8, 1.6, 0.5]])  # x, y, z, dx, dy, dz, yaw
    box = jnp.array([[10.8, 4.5, 1.1, 3.5, 2.2, 1.4, 0.1]])
    for number in range(STEPS + 1):
        box, iou = step(box, target, 0.5 * (1 - number / STEPS) ** 2)
        if number % 40 == 0:
            print(f"step {number:3}  IoU {iou:.3f}")
    return float(iou)


if __name__ == "__main__":
    main()
