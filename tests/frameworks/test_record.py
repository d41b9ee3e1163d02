"""What an Operator declares reaches every framework, shown on one that no adapter knows."""

import textwrap

from backends import require
from frameworks import python

SPEC = """
    from pointbox._core.call import Call
    from pointbox._core.operator import Array, Int32, Operator, Result

    wanted = []

    def grow(x, unused, steps):
        call = Call(flat=True)
        arrays = call.array("x", x, "N"), call.array("unused", unused, "N")
        steps = call.integers("steps", steps, "N", "int32")
        return call.run(exponential, *arrays, steps, (2.0, 1.0))

    @Operator.having(flat=True, saves=(0,))
    def exponential(
        x: Array, unused: Array, steps: Int32, line: tuple[float, ...]
    ) -> tuple[Result, Result]:
        return (tuple(x.shape), x.dtype), (tuple(x.shape), "int32")

    @Operator.having(flat=True)
    def product(a: Array, b: Array, factor: float) -> tuple[Result]:
        return ((tuple(a.shape), a.dtype),)

    @exponential.differentiate
    def gradient(backward):
        wanted.append([*backward.wanted[:2]])
        slope, _ = backward.arguments[3]
        return backward.run(product, backward.upstream[0], backward.results[0], slope)
"""
KERNELS = """
    import numpy as np

    def exponential(x, unused, steps, line, out, sums):
        assert (x.ndim, type(line), steps.dtype, sums.dtype) == (1, tuple, np.int32, np.int32)
        out[...], sums[...] = np.exp(line[0] * x + line[1]), steps.cumsum()

    def product(a, b, factor, out):
        out[...] = a * b * factor
"""


def test_flat_int32_tuples_saved_results_and_skipped_gradients(tmp_path):
    for module in ("torch", "jax", "tensorflow"):
        require(module)
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/spec.py").write_text(textwrap.dedent(SPEC))
    (tmp_path / "toy/cpu.py").write_text(textwrap.dedent(KERNELS))
    python(f"""
        import sys
        sys.path.append({str(tmp_path)!r})
        import jax, numpy as np, tensorflow as tf, torch
        from numpy.testing import assert_allclose
        from toy.spec import grow, wanted

        values, steps = np.float32([[0, 1, -1], [2, 0, 1]]), [1, 2, 3]
        slopes = 2 * np.exp(2 * values + 1)

        x, unused = torch.tensor(values, requires_grad=True), torch.zeros(3)
        out, sums = grow(x[0], unused, steps)
        assert (sums.tolist(), sums.dtype) == ([1, 3, 6], torch.int32)
        assert_allclose(torch.autograd.grad(out.sum(), x)[0][0], slopes[0], 1e-6)
        mapped = torch.vmap(lambda row: grow(row, unused, torch.tensor(steps))[0])(x)
        assert_allclose(torch.autograd.grad(mapped.sum(), x)[0], slopes, 1e-6)

        unused, steps = jax.numpy.zeros(3), jax.numpy.array(steps)
        each = jax.grad(lambda row: grow(row, unused, steps)[0].sum())
        assert_allclose(jax.vmap(each)(values), slopes, 1e-6)
        assert wanted == [[True, False]] * 3

        with tf.GradientTape() as tape:
            out, sums = grow(x := tf.Variable(values[0]), tf.zeros(3), [1, 2, 3])
        assert sums.dtype == tf.int32
        assert_allclose(tape.gradient(out, x), slopes[0], 1e-6)
    """)
