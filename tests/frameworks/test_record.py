"""What an Operator declares reaches every framework, shown on one that no adapter knows."""

import textwrap

from backends import require
from frameworks import python

SPEC = """
    from pointbox._core.call import Call
    from pointbox._core.operator import Array, Int32, Operator, Result

    wanted = []

    def grow(x, unused, steps, *shift):
        call = Call(flat=True)
        arrays = call.array("x", x, "N"), call.array("unused", unused, "N")
        steps = call.integers("steps", steps, "N", "int32")
        return call.run(exponential, *arrays, steps, (2.0, 1.0), *map(call.array, "s", shift, "N"))

    @Operator.having(flat=True, saves=(0,))
    def exponential(
        x: Array, unused: Array, steps: Int32, line: tuple[float, ...] = (2.0, 1.0),
        shift: Array | None = None, name: str = "e", sizes: tuple[int, ...] = (),
    ) -> tuple[Result, Result]:
        return (tuple(x.shape), x.dtype), (tuple(x.shape), "int32")

    @Operator.having(flat=True)
    def product(a: Array, b: Array, factor: float = 2.0) -> tuple[Result]:
        return ((tuple(a.shape), a.dtype),)

    @exponential.differentiate
    def gradient(backward):
        wanted.append([*backward.wanted[:2]])
        slope, _ = backward.arguments[3]
        factors = backward.upstream[0], backward.results[0]
        of_shift = backward.run(product, *factors, 1.0)[0] if backward.wanted[4] else None
        return *backward.run(product, *factors, slope), None, None, None, of_shift
"""
KERNELS = """
    import numpy as np

    def exponential(x, unused, steps, line, shift, name, sizes, out, sums):
        assert (name, sizes) == ("e", ())
        assert (x.ndim, type(line), steps.dtype, sums.dtype) == (1, tuple, np.int32, np.int32)
        shift = 0 if shift is None else shift
        out[...], sums[...] = np.exp(line[0] * x + line[1] + shift), steps.cumsum()

    def product(a, b, factor, out):
        out[...] = a * b * factor
"""


def test_flat_int32_tuples_defaults_saved_results_and_skipped_gradients(tmp_path):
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

        row = jax.numpy.array(values[0])
        shifted = jax.grad(lambda shift: grow(row, unused, steps, shift)[0].sum())
        assert_allclose(jax.jit(shifted)(unused), slopes[0] / 2, 1e-6)
        shift = torch.zeros(3, requires_grad=True)
        given = x[0], x[1], torch.tensor([1, 2, 3], dtype=torch.int32)
        for out, _ in grow(*given, shift), torch.ops.pointbox.exponential(*given, shift=shift):
            assert_allclose(torch.autograd.grad(out.sum(), shift)[0], slopes[0] / 2, 1e-6)
        out, _ = torch.ops.pointbox.exponential(*given)
        assert_allclose(torch.autograd.grad(out.sum(), x)[0][0], slopes[0], 1e-6)

        with tf.GradientTape() as tape:
            out, sums = grow(x := tf.Variable(values[0]), tf.zeros(3), [1, 2, 3])
        assert sums.dtype == tf.int32
        assert_allclose(tape.gradient(out, x), slopes[0], 1e-6)
    """)
