"""Explicit SIMD for the CPU kernels, and the few other instructions that Numba lacks.

A vector is `LANES` numbers. Arithmetic, comparisons and bit operators work on it lane by lane,
and a scalar operand is first converted to the vector's type. LLVM maps vectors to the registers
at hand (SSE, AVX2, AVX-512, NEON), and never fuses or reorders their arithmetic. So a loop written
with them is SIMD, and exact, whatever the auto-vectoriser would have made of it.

Each function here is called from kernels with the arguments after ``code``. Its body runs at
compile time and emits the instructions. Indices are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.typing import templates

# One AVX-512 register of float32, or two of AVX2. Fewer lanes waste less on short lists; more
# hide the latency of long chains and make the tree of tiles shallower.
LANES = 16

Vector: TypeAlias = Any

# Bits that `append_bits` lists without a branch. More waste stores; fewer are mispredicted more.
_BURST = 4
_I32 = ir.IntType(32)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@extending.register_model(_VectorType)
class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, LANES))


class _Value(NamedTuple):
    """An argument at compile time: its Numba type and its LLVM value."""

    kind: Any
    value: Any


class _Code(NamedTuple):
    """Where instructions go, and the type of the result that they must give."""

    context: Any
    builder: Any
    result: Any

    def scalar(self, number: _Value, dtype: Any) -> Any:
        return self.context.cast(self.builder, number.value, number.kind, dtype)

    def vector(self, operand: _Value, dtype: Any) -> Any:
        """A vector as it is, or a scalar in every lane."""
        if isinstance(operand.kind, _VectorType):
            if operand.kind.dtype != dtype:
                raise TypeError(f"Expected a vector of {dtype}, got {operand.kind}.")
            return operand.value
        return self.shuffle(self.pack([self.scalar(operand, dtype)]), [0] * LANES)

    def pack(self, scalars: list[Any]) -> Any:
        vector = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
        for lane, scalar in enumerate(scalars):
            vector = self.builder.insert_element(vector, scalar, _I32(lane))
        return vector

    def shuffle(self, vector: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_I32, len(lanes))(lanes))

    def join(self, vectors: list[Any]) -> Any:
        """A power of two of equal vectors, end to end."""
        while len(vectors) > 1:
            count = 2 * vectors[0].type.count
            every = ir.VectorType(_I32, count)(list(range(count)))
            halves = zip(vectors[0::2], vectors[1::2], strict=True)
            vectors = [self.builder.shuffle_vector(a, b, every) for a, b in halves]
        return vectors[0]

    def address(self, array: _Value, index: _Value) -> Any:
        """The address of the element at an integer or a tuple of them."""
        parts = [index]
        if isinstance(index.kind, types.BaseTuple):
            parts = list(map(_Value, index.kind, cgutils.unpack_tuple(self.builder, index.value)))
        view = self.context.make_array(array.kind)(self.context, self.builder, array.value)
        indices = [self.scalar(part, types.intp) for part in parts]
        return cgutils.get_item_pointer(self.context, self.builder, array.kind, view, indices)

    def compare(self, symbol: str, a: Any, b: Any) -> Any:
        if isinstance(a.type.element, ir.IntType):
            return self.builder.icmp_signed(symbol, a, b)
        return self.builder.fcmp_ordered(symbol, a, b)

    def choose(self, symbol: str, a: Any, b: Any) -> Any:
        return self.builder.select(self.compare(symbol, a, b), a, b)

    def reduce(self, symbol: str, vector: Any) -> Any:
        while (half := vector.type.count // 2) > 0:
            low, high = list(range(half)), list(range(half, 2 * half))
            vector = self.choose(symbol, self.shuffle(vector, low), self.shuffle(vector, high))
        return self.builder.extract_element(vector, _I32(0))

    def call(self, name: str, *vectors: Any, fastmath: tuple[str, ...] = ()) -> Any:
        """An LLVM intrinsic of vectors of one type."""
        name = f"llvm.{name}.v{LANES}{vectors[0].type.element.intrinsic_name}"
        kind = ir.FunctionType(vectors[0].type, [vector.type for vector in vectors])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, vectors, fastmath=fastmath)


def _define(name: Any, result: Callable[..., Any], emit: Any, *patterns: tuple[Any, ...]) -> None:
    """Teach Numba the function `name`. `result` maps its arguments' types to its own, or None."""

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        key = name

        def generic(self, arguments: Any, keywords: Any) -> Any:
            kind = result(*arguments)
            return None if kind is None else kind(*arguments)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code = _Code(context, builder, signature.return_type)
        value = emit(code, *map(_Value, signature.args, values))
        return context.get_dummy_value() if code.result == types.none else value

    templates.infer_global(name, types.Function(templates.infer(Template)))
    for pattern in patterns:
        extending.lower_builtin(name, *pattern)(lower)


def _instruction(result: Callable[..., Any]) -> Callable[[Any], Callable[..., Any]]:
    def define(emit: Any) -> Any:
        _define(emit, result, emit, (types.VarArg(types.Any),))
        return emit

    return define


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _VectorType)), None)


def _arithmetic(name: str, on_floats: str | None, on_integers: str | None) -> None:
    def emit(code: _Code, a: _Value, b: _Value) -> Any:
        dtype = code.result.dtype
        instruction = on_floats if isinstance(dtype, types.Float) else on_integers
        return getattr(code.builder, str(instruction))(code.vector(a, dtype), code.vector(b, dtype))

    for spelling in (f"__{name}__", f"__i{name}__"):
        _define(getattr(operator, spelling), _first_vector, emit, *_OPERANDS)


def _comparison(name: str, symbol: str) -> None:
    def emit(code: _Code, a: _Value, b: _Value) -> Any:
        dtype = _first_vector(a.kind, b.kind).dtype
        return code.compare(symbol, code.vector(a, dtype), code.vector(b, dtype))

    def result(*kinds: Any) -> Any:
        return None if _first_vector(*kinds) is None else _VectorType(types.boolean)

    _define(getattr(operator, name), result, emit, *_OPERANDS)


_OPERANDS = (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)
_arithmetic("add", "fadd", "add")
_arithmetic("sub", "fsub", "sub")
_arithmetic("mul", "fmul", "mul")
_arithmetic("truediv", "fdiv", None)
_arithmetic("and", None, "and_")
_arithmetic("or", None, "or_")
_arithmetic("xor", None, "xor")
_arithmetic("lshift", None, "shl")
_comparison("lt", "<")
_comparison("le", "<=")
_comparison("eq", "==")
_comparison("ge", ">=")
_comparison("gt", ">")
_define(operator.neg, _first_vector, lambda code, a: code.builder.fneg(a.value), (_VectorType,))
_define(abs, _first_vector, lambda code, a: code.call("fabs", a.value), (_VectorType,))


@_instruction(lambda array, index: _VectorType(array.dtype))
def load(code: _Code, array: _Value, index: _Value) -> Any:
    """The vector that starts at ``array[index]``."""
    kind = code.context.get_value_type(code.result)
    address = code.builder.bitcast(code.address(array, index), kind.as_pointer())
    return code.builder.load(address, align=1)


@_instruction(lambda array, index, vector: types.none)
def store(code: _Code, array: _Value, index: _Value, vector: _Value) -> None:
    """Write a vector, or a scalar `LANES` times, from ``array[index]`` on."""
    value = code.vector(vector, array.kind.dtype)
    address = code.builder.bitcast(code.address(array, index), value.type.as_pointer())
    code.builder.store(value, address, align=1)


@_instruction(lambda table, rows, start, column: types.UniTuple(_VectorType(table.dtype), 2))
def gather_two(code: _Code, table: _Value, rows: _Value, start: _Value, column: _Value) -> Any:
    """``table[rows[start : start + LANES], column]``, and the next column with the same loads."""
    builder, first = code.builder, code.address(rows, start)
    kind = types.UniTuple(types.intp, 2)
    pair = ir.VectorType(code.context.get_value_type(table.kind.dtype), 2).as_pointer()
    pairs = []
    for lane in range(LANES):
        row = _Value(rows.kind.dtype, builder.load(builder.gep(first, [_I32(lane)])))
        index = cgutils.pack_array(builder, [code.scalar(i, types.intp) for i in (row, column)])
        address = code.address(table, _Value(kind, index))
        pairs.append(builder.load(builder.bitcast(address, pair), align=1))
    # In this order, each step is one instruction for two halves of a register.
    even, odd = code.join(pairs[0::2]), code.join(pairs[1::2])
    lanes = [[at // 2 * 2 + at % 2 * LANES + half for at in range(LANES)] for half in (0, 1)]
    columns = [builder.shuffle_vector(even, odd, ir.VectorType(_I32, LANES)(at)) for at in lanes]
    return cgutils.pack_array(builder, columns)


@_instruction(lambda scalar: _VectorType(types.unliteral(scalar)))
def splat(code: _Code, scalar: _Value) -> Any:
    """A scalar in every lane."""
    return code.vector(scalar, code.result.dtype)


@_instruction(lambda vector, like: _VectorType(like.dtype))
def convert(code: _Code, vector: _Value, like: _Value) -> Any:
    """A vector in the element type of an array or of another vector. One of the two is float."""
    source, target = vector.kind.dtype, code.result.dtype
    kind = code.context.get_value_type(code.result)
    if source == target:
        return vector.value
    if isinstance(source, types.Integer):
        return code.builder.sitofp(vector.value, kind)
    if isinstance(target, types.Integer):
        return code.builder.fptosi(vector.value, kind)
    return (code.builder.fpext if source < target else code.builder.fptrunc)(vector.value, kind)


@_instruction(lambda mask, a, b: _first_vector(a, b))
def where(code: _Code, mask: _Value, a: _Value, b: _Value) -> Any:
    """`a` in the lanes where `mask` holds, and `b` in the others."""
    dtype = code.result.dtype
    return code.builder.select(mask.value, code.vector(a, dtype), code.vector(b, dtype))


@_instruction(_first_vector)
def minimum(code: _Code, a: _Value, b: _Value) -> Any:
    """The smaller in each lane, and `b` where either is NaN."""
    return code.choose("<", code.vector(a, code.result.dtype), code.vector(b, code.result.dtype))


@_instruction(_first_vector)
def lesser(code: _Code, a: _Value, b: _Value) -> Any:
    """The `minimum` of floats that are never NaN.

    LLVM turns a `minimum` that is stored over an operand into a masked store, which takes AMD's
    processors several times as long. It leaves this one alone.
    """
    return code.call("minnum", a.value, b.value, fastmath=("nnan", "nsz"))


@_instruction(_first_vector)
def maximum(code: _Code, a: _Value, b: _Value) -> Any:
    """The larger in each lane, and `b` where either is NaN."""
    return code.choose(">", code.vector(a, code.result.dtype), code.vector(b, code.result.dtype))


@_instruction(_first_vector)
def fma(code: _Code, a: _Value, b: _Value, c: _Value) -> Any:
    """``a * b + c``, rounded once where the processor can. So not for distances that are ranked."""
    return code.call("fmuladd", *(code.vector(each, code.result.dtype) for each in (a, b, c)))


@_instruction(_first_vector)
def sqrt(code: _Code, vector: _Value) -> Any:
    """The correctly rounded square roots."""
    return code.call("sqrt", vector.value)


@_instruction(lambda vector: vector.dtype)
def least(code: _Code, vector: _Value) -> Any:
    """The smallest lane."""
    return code.reduce("<", vector.value)


@_instruction(lambda vector: vector.dtype)
def greatest(code: _Code, vector: _Value) -> Any:
    """The largest lane."""
    return code.reduce(">", vector.value)


@_instruction(lambda mask: types.int64)
def bits(code: _Code, mask: _Value) -> Any:
    """A comparison's result as an integer, with bit i for lane i."""
    return code.builder.zext(code.builder.bitcast(mask.value, ir.IntType(LANES)), ir.IntType(64))


@_instruction(lambda integer: types.int64)
def lowest_bit(code: _Code, integer: _Value) -> Any:
    """The position of the lowest set bit of an integer, or 64."""
    return code.builder.cttz(code.scalar(integer, types.int64), cgutils.false_bit)


@_instruction(lambda integer: types.int64)
def count_bits(code: _Code, integer: _Value) -> Any:
    """The number of set bits in an integer."""
    return code.builder.ctpop(code.scalar(integer, types.int64))


@_instruction(lambda *_: types.int64)
def append_bits(code: _Code, array: _Value, end: _Value, mask: _Value, first: _Value) -> Any:
    """List ``first + i`` for each set bit i from ``array[end]`` on, and give the new end.

    It writes `_BURST` elements at a time, so the array needs that many to spare.
    """
    builder, dtype = code.builder, array.kind.dtype
    bits, base = code.scalar(mask, types.int64), code.scalar(first, types.int64)
    start, before = code.address(array, end), builder.block
    loop, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    left, address = builder.phi(bits.type), builder.phi(start.type)
    rest = left
    for i in range(_BURST):
        value = _Value(types.int64, builder.add(base, builder.cttz(rest, cgutils.false_bit)))
        builder.store(code.scalar(value, dtype), builder.gep(address, [_I32(i)]))
        rest = builder.and_(rest, builder.sub(rest, bits.type(1)))
    onward = builder.gep(address, [_I32(_BURST)])
    for phi, initial, later in (left, bits, rest), (address, start, onward):
        phi.add_incoming(initial, before)
        phi.add_incoming(later, loop)
    builder.cbranch(cgutils.is_not_null(builder, rest), loop, after)
    builder.position_at_end(after)
    return builder.add(code.scalar(end, types.int64), builder.ctpop(bits))


@_instruction(lambda counter: types.int64)
def next_job(code: _Code, counter: _Value) -> Any:
    """Draw a number from the counter that `threads.spread` shares between threads."""
    address = code.address(counter, _Value(types.int32, _I32(0)))
    return code.builder.atomic_rmw("add", address, ir.IntType(64)(1), "monotonic")


@_instruction(lambda *_: types.none)
def copy(
    code: _Code, target: _Value, to: _Value, source: _Value, at: _Value, count: _Value
) -> None:
    """Copy `count` adjacent elements from ``source[at]`` to ``target[to]``, with no overlap."""
    size = target.kind.dtype.bitwidth // 8
    addresses = code.address(target, to), code.address(source, at)
    cgutils.raw_memcpy(code.builder, *addresses, code.scalar(count, types.intp), size)


@_instruction(lambda *_: types.none)
def clear(code: _Code, array: _Value, index: _Value, count: _Value) -> None:
    """Zero `count` adjacent elements from ``array[index]`` on."""
    size = code.context.get_abi_sizeof(code.context.get_data_type(array.kind.dtype))
    length = code.scalar(count, types.intp)
    length = code.builder.mul(length, length.type(size))
    cgutils.memset(code.builder, code.address(array, index), length, 0)


@_instruction(lambda row: row.copy(layout="C"))
def adjacent(code: _Code, row: _Value) -> Any:
    """A strided row whose elements were found to be adjacent, so that loops over it vectorise."""
    return row.value


@_instruction(lambda array, index: types.none)
def prefetch(code: _Code, array: _Value, index: _Value) -> None:
    """Start to load the cache line of ``array[index]``."""
    address = code.builder.bitcast(code.address(array, index), cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(code.builder.module, kind, "llvm.prefetch.p0")
    code.builder.call(function, [address, _I32(0), _I32(3), _I32(1)])  # to read, keep, as data
