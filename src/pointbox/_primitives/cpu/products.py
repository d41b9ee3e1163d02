"""The inner tile of a matrix product whose rows are anywhere in memory.

A tile is `ROWS` rows of one, two or four cache lines. Its sums stay in registers while it steps
through the shared axis, and each step is a fused multiply-add for every register.
"""

from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

from ..._core.operator import Array
from ..._runtime.cpu.jit import inline

ROWS = 6
_LINE = 64  # bytes
# Six rows of four lines take 24 of AVX-512's 32 registers. One line takes 12 of AVX2's 16, and 24
# of NEON's 32.
_MOST_LINES = 4 if "+avx512f" in llvmlite.binding.get_host_cpu_features().flatten() else 1


def tile_width(columns: int, itemsize: int) -> int:
    """The widest tile that pads so many columns no further than to a whole line."""
    lines = -(-columns * itemsize // _LINE)
    return max(min(lines & -lines, _MOST_LINES), 1) * _LINE // itemsize


@inline
def add_products(
    sums: Array,
    targets: Array,
    a: Array,
    rows: Array,
    steps: Array,
    b: Array,
    starts: Array,
    width: int,
) -> None:
    """``sums[targets[r]:][:width] += a[rows[r] + steps[k]] * b[starts[k]:][:width]``.

    That is for each r below `ROWS`, and each k of `steps`. Arrays count as flat.
    """
    size = width * sums.itemsize
    if size == 4 * _LINE:
        _four_lines(sums, targets, a, rows, steps, b, starts)
    elif size == 2 * _LINE:
        _two_lines(sums, targets, a, rows, steps, b, starts)
    else:
        _one_line(sums, targets, a, rows, steps, b, starts)


def _tile(lines: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        ]
        sums, targets, a, rows, steps, b, starts = (array.data for array in arrays)
        real = signature.args[0].dtype
        lanes, i32 = lines * _LINE * 8 // real.bitwidth, ir.IntType(32)
        vector = ir.VectorType(context.get_value_type(real), lanes)
        name = f"llvm.fmuladd.v{lanes}{vector.element.intrinsic_name}"
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), name
        )

        def at(array: Any, offsets: Any, index: Any) -> Any:
            return builder.gep(array, [builder.load(builder.gep(offsets, [index]))])

        def whole(address: Any) -> Any:
            return builder.bitcast(address, vector.as_pointer())

        firsts = [at(a, rows, i32(row)) for row in range(ROWS)]
        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(ROWS)]
        with cgutils.for_range(builder, arrays[4].nitems) as loop:
            line = builder.load(whole(at(b, starts, loop.index)), align=1)
            for first, total in zip(firsts, totals, strict=True):
                scalar = builder.load(at(first, steps, loop.index))
                one = builder.insert_element(vector(ir.Undefined), scalar, i32(0))
                spread = builder.shuffle_vector(one, one, ir.VectorType(i32, lanes)(None))
                builder.store(builder.call(fused, [spread, line, builder.load(total)]), total)
        for row, total in enumerate(totals):
            target = whole(at(sums, targets, i32(row)))
            added = builder.fadd(builder.load(target, align=1), builder.load(total))
            builder.store(added, target, align=1)
        return context.get_dummy_value()

    def typed(
        context: Any, sums: Any, targets: Any, a: Any, rows: Any, steps: Any, b: Any, starts: Any
    ) -> Any:
        return types.none(sums, targets, a, rows, steps, b, starts), emit

    return extending.intrinsic(typed)


_one_line, _two_lines, _four_lines = _tile(1), _tile(2), _tile(4)
