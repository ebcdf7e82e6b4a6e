"""Working vectors and matrices of abstract numbers, and the traffic between them and NumPy arrays.

A size is a tuple, whose length is then a compile-time constant, or an integer. Buffers with
constant sizes live on the stack; the others are cut from the arena of a `Space`. All start at zero.
Rows are padded with zeros to whole strips, so loops along a row need no remainder.
"""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from .lanes import DOUBLE, INT32, INT64, F, Lanes, Number, Strip, declare, primitive

Buffer = Any
Size = Any

ONE = (0,)
TWO = (0, 0)
MAX_FIXED = 8  # up to this many states a kernel is compiled for the size at hand
_MAX_UNROLLED = 4
TILE = 4


class Space(NamedTuple):
    """What a kernel is compiled for, and its scratch memory."""

    arena: np.ndarray  # entry 0 counts what is taken
    lanes: tuple[int, ...]
    n: Size
    m: Size


def new_space(n: int, m: int, width: int = 1, fixed: bool = True, extra: int = 0) -> Space:
    """Room for a filter with n states and m sensors, and for `extra` more numbers. It serves one call at a time."""
    fixed = fixed and n <= MAX_FIXED
    p, q = n + 16, m + 16
    arena = np.empty(width * (24 * p * p + 8 * p * q + 2 * q * q + extra))
    return Space(arena, (0,) * width, (0,) * n if fixed else n, (0,) * m if fixed and m <= 2 else m)


class BufferType(types.Type):
    """`shape` holds the length, the padded size of a block and the padded row length, where they are constant."""

    def __init__(self, number: Any, span: int, shape: Any, large: bool, view: str = "") -> None:
        self.number, self.span, self.shape, self.large, self.view = number, span, shape, large, view
        self.element = Strip(span) if view == "strips" and span > 1 else number
        super().__init__(f"Buffer({number}, {span}, {shape}, {large}, {view})")


_FIELDS = ("length", "block", "columns", "stride")


@register_model(BufferType)
class _BufferModel(models.StructModel):
    def __init__(self, manager: Any, kind: BufferType) -> None:
        sizes = [] if kind.shape else [(name, types.int64) for name in _FIELDS]
        super().__init__(manager, kind, [("data", types.CPointer(types.float64)), *sizes])


def _field(builder: Any, kind: BufferType, value: Any, name: str) -> Any:
    index = _FIELDS.index(name)
    return INT64(kind.shape[min(index, 2)]) if kind.shape else builder.extract_value(value, 1 + index)


def _width(number: Any) -> int:
    return int(getattr(number, "width", 1))


def _number(space: Any) -> Any:
    width = len(space[1])
    return Lanes(width) if width > 1 else types.float64


def _span_and_unit(space: Any) -> tuple[int, int]:
    """The entries in a strip, and the multiple to which sizes are padded."""
    fixed = isinstance(space[2], types.BaseTuple)
    if len(space[1]) > 1:
        return 1, 1 if fixed else TILE
    span = 8 if not fixed else len(space[2]) if len(space[2]) <= 2 else 4
    return span, span


def _matrix_type(space: Any, rows: Any, columns: Any, row_blocks: Any, column_blocks: Any) -> BufferType:
    span, unit = _span_and_unit(space)
    if not (isinstance(rows, types.BaseTuple) and isinstance(columns, types.BaseTuple)):
        return BufferType(_number(space), span, None, not isinstance(space[2], types.BaseTuple))
    block = -(-len(columns) // unit) * unit
    return BufferType(_number(space), span, (len(rows), block, block * len(column_blocks)), False)


def _vector_type(space: Any, size: Any, blocks: Any) -> BufferType:
    return _matrix_type(space, size, size, None, blocks)


def _allocate(context: Any, builder: Any, sig: Any, space: Any, sizes: Any, blocks: Any, flat: bool) -> Any:
    kind, unit = sig.return_type, _span_and_unit(sig.args[0])[1]
    width = _width(kind.number)
    result = cgutils.create_struct_proxy(kind)(context, builder)
    if kind.shape:
        count = width * kind.shape[2] * (1 if flat else len(blocks[0][0]) * -(-kind.shape[0] // unit) * unit)
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(DOUBLE, count))
        memory.align = 64
        result.data, count = builder.bitcast(memory, DOUBLE.as_pointer()), INT64(count)
    else:
        rows, columns, *blocks = (INT64(len(k)) if isinstance(k, types.BaseTuple) else v for k, v in sizes + blocks)
        height, block = (builder.and_(builder.add(v, INT64(unit - 1)), INT64(-unit)) for v in (rows, columns))
        result.length, result.block, result.columns = rows, block, builder.mul(block, blocks[1])
        # An odd number of cache lines to a row keeps the rows of a column in different cache sets.
        result.stride = builder.or_(result.columns, INT64(kind.span))
        height = INT64(1) if flat else builder.mul(height, blocks[0])
        count = builder.mul(builder.mul(height, result.stride), INT64(width))
        result.data = _take(context, builder, sig.args[0][0], builder.extract_value(space, 0), count)
    cgutils.memset(builder, result.data, builder.mul(count, INT64(8)), 0)
    return result._getvalue()


def _take(context: Any, builder: Any, kind: Any, value: Any, count: Any) -> Any:
    arena = context.make_array(kind)(context, builder, value)
    taken = builder.fptosi(builder.load(arena.data), INT64)
    after = builder.add(taken, builder.add(count, INT64(8)))
    with cgutils.if_unlikely(builder, builder.icmp_signed(">=", after, arena.nitems)):
        context.call_conv.return_user_exc(builder, MemoryError, ("the kernel's arena is too small",))
    builder.store(builder.sitofp(after, DOUBLE), arena.data)
    address = builder.ptrtoint(builder.gep(arena.data, [builder.add(taken, INT64(8))]), INT64)
    return builder.inttoptr(builder.and_(address, INT64(-64)), DOUBLE.as_pointer())


def _emit_matrix(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    sizes = list(zip(sig.args[1:3], args[1:3], strict=True))
    return _allocate(context, builder, sig, args[0], sizes, list(zip(sig.args[3:], args[3:], strict=True)), False)


def _emit_vector(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return _allocate(
        context,
        builder,
        sig,
        args[0],
        [(sig.args[1], args[1])] * 2,
        [(typeof(ONE), None), (sig.args[2], args[2])],
        True,
    )


def _count(size: Size) -> int:
    return len(size) if isinstance(size, tuple) else int(size)


class _Plain(np.ndarray):
    """A buffer in steps that run uncompiled, as they do in Numba's CUDA simulator."""

    length: int
    block: int

    def __len__(self) -> int:
        return self.length


def _plain(shape: Any, rows: Size, columns: Size) -> _Plain:
    buffer = np.zeros(shape).view(_Plain)
    buffer.length, buffer.block = _count(rows), _count(columns)
    return buffer


@primitive(_matrix_type, _emit_matrix)
def matrix(space: Space, rows: Size, columns: Size, row_blocks: Size, column_blocks: Size) -> Buffer:
    """A grid of blocks of rows x columns each. Set `space.arena[0] = 0` before a kernel's first buffer."""
    if isinstance(space, _Tracer):
        return space.call(_matrix_type, _emit_matrix, rows, columns, row_blocks, column_blocks)
    return _plain((_count(rows) * _count(row_blocks), _count(columns) * _count(column_blocks)), rows, columns)


@primitive(_vector_type, _emit_vector)
def vector(space: Space, size: Size, blocks: Size) -> Buffer:
    """Blocks of `size` numbers end to end. Its `len` is `size`."""
    if isinstance(space, _Tracer):
        return space.call(_vector_type, _emit_vector, size, blocks)
    return _plain(_count(size) * _count(blocks), size, size)


class _Traced(NamedTuple):
    kind: Any
    value: Any  # None while only types are wanted


class _Tracer:
    """Stands for the space while a constructor runs at compile time."""

    def __init__(self, space: _Traced, context: Any, builder: Any) -> None:
        self.space, self.context, self.builder = space, context, builder
        self.n, self.m = (_Traced(space.kind[i], builder and builder.extract_value(space.value, i)) for i in (2, 3))

    def call(self, returns: Any, emit: Any, *sizes: Any) -> _Traced:
        args = [self.space, *(s if isinstance(s, _Traced) else _Traced(typeof(s), None) for s in sizes)]
        kinds, values = zip(*args, strict=True)
        sig = signature(returns(*kinds), *kinds)
        return _Traced(sig.return_type, self.builder and emit(self.context, self.builder, sig, values))

    def pack(self, result: Any) -> _Traced:
        if isinstance(result, _Traced):
            return result
        kinds, values = zip(*map(self.pack, result), strict=True)
        kind = types.BaseTuple.from_types(kinds, type(result))
        return _Traced(kind, self.builder and self.context.make_tuple(self.builder, kind, values))


def constructor(function: F) -> F:
    """Mark a function of a space and sizes that only gathers new buffers into a named tuple.

    It runs at compile time, so that the buffers lie on its caller's stack. (Numba's own inlining
    would do that too, but then drops writes to buffers as dead code.)
    """

    def trace(context: Any, builder: Any, kinds: Any, values: Any) -> _Traced:
        space, *sizes = map(_Traced, kinds, values)
        tracer = _Tracer(space, context, builder)
        return tracer.pack(function(tracer, *sizes))

    def returns(*kinds: Any) -> Any:
        return trace(None, None, kinds, [None] * len(kinds)).kind

    return primitive(returns, lambda context, builder, sig, args: trace(context, builder, sig.args, args).value)(
        function
    )


def _emit_constant(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return context.cast(builder, args[1], sig.args[1], sig.return_type)


@primitive(lambda buffer, value: buffer.element, _emit_constant)
def like(buffer: Buffer, value: float) -> Number:
    """A float as the kind of number that a buffer holds."""
    return value


def _size(name: str) -> Any:
    return primitive(
        lambda buffer: types.int64, lambda c, builder, sig, args: _field(builder, sig.args[0], args[0], name)
    )


@_size("block")
def block(buffer: Buffer) -> int:
    """Where the second block of a row starts."""
    return int(buffer.block)


@_size("columns")
def columns(buffer: Buffer) -> int:
    """The padded length of a row."""
    return int(buffer.shape[-1])


@primitive(lambda buffer: types.int64, lambda c, b, sig, args: INT64(sig.args[0].span))
def span(buffer: Buffer) -> int:
    """The number of entries in a strip."""
    return 1


@primitive(lambda buffer: types.int64, lambda c, b, sig, args: INT64(_width(sig.args[0].number)))
def width(buffer: Buffer) -> int:
    """The number of lanes."""
    return 1


@primitive(lambda buffer, i: types.int64, lambda c, b, sig, args: b.and_(args[1], INT64(-sig.args[0].span)))
def strip_of(buffer: Buffer, i: int) -> int:
    """The start of the strip that holds entry i."""
    return i


class _Walk(types.SimpleIteratorType):
    def __init__(self, stride: int) -> None:
        self.stride = stride
        super().__init__(f"Walk({stride})", types.int64)


@register_model(_Walk)
class _WalkModel(models.StructModel):
    def __init__(self, manager: Any, kind: _Walk) -> None:
        super().__init__(manager, kind, [("at", types.EphemeralPointer(types.int64)), ("stop", types.int64)])


def _emit_along(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    walk = cgutils.create_struct_proxy(sig.return_type)(context, builder)
    walk.at, walk.stop = cgutils.alloca_once_value(builder, builder.and_(args[1], INT64(-sig.args[0].span))), args[2]
    return walk._getvalue()


lower_builtin("getiter", _Walk)(lambda context, builder, sig, args: args[0])


@lower_builtin("iternext", _Walk)
def _next_strip(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """Not under `iternext_impl`: numba-cuda would take its wrapper for part of Numba, and leave it out."""
    at, stop = (builder.extract_value(args[0], i) for i in (0, 1))
    index = builder.load(at)
    result = context.make_helper(builder, sig.return_type)
    result.first, result.second = index, builder.icmp_signed("<", index, stop)
    builder.store(builder.add(index, INT64(sig.args[0].stride), flags=["nsw"]), at)
    return result._getvalue()


@primitive(lambda buffer, start, stop: _Walk(buffer.span), _emit_along)
def along(buffer: Buffer, start: int, stop: int) -> Iterable[int]:
    """The starts of the strips that hold entries start to stop of a row. It is cheaper to set up than a `range`."""
    return range(start, stop)


def _view(name: str) -> Any:
    return primitive(lambda b: BufferType(b.number, b.span, b.shape, b.large, name), lambda c, b, sig, args: args[0])


@_view("strips")
def strips(buffer: Buffer) -> Buffer:
    """A view whose entry i is the whole strip that starts at i."""
    return buffer


@_view("transposed")
def transposed(buffer: Buffer) -> Buffer:
    return buffer.T


def _marker(test: Any) -> Any:
    return primitive(
        lambda b: types.boolean if test(b) else types.none, lambda c, b, sig, args: c.get_constant_null(sig.return_type)
    )


@_marker(lambda buffer: not buffer.shape)
def if_large(buffer: Buffer) -> Any:
    """None where the size is a constant. Passed as an argument, it lets Numba drop a branch unread."""
    return None


class _Latch(ir.Block):
    """The end of a loop's body, which asks LLVM to unroll the loop when Numba closes it."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "terminator" and value is not None:
            module = self.module
            wish = module.add_metadata(["llvm.loop.unroll.full"])
            loop = ir.MDValue(module, [], str(len(module.metadata)))
            loop.operands = (loop, wish)
            value.set_metadata("llvm.loop", loop)
        super().__setattr__(name, value)


def _emit_unroll(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    kind = sig.args[0]
    if kind.shape and 1 < kind.shape[0] <= (_MAX_UNROLLED if kind.number is types.float64 else 2):
        latch = _Latch(builder.function)
        builder.function.blocks.append(latch)
        builder.branch(latch)
        builder.position_at_end(latch)
    return context.get_dummy_value()


@primitive(lambda buffer: types.none, _emit_unroll)
def unroll(buffer: Buffer) -> None:
    """As the last line of a loop over a small buffer of constant size: unroll it, so that it runs in registers."""


declare(len, lambda buffer: types.int64 if isinstance(buffer, BufferType) else None)
lower_builtin(len, BufferType)(lambda c, builder, sig, args: _field(builder, sig.args[0], args[0], "length"))


def _index_type(index: Any) -> Any:
    return types.UniTuple(types.int64, 2) if isinstance(index, types.BaseTuple) else types.int64


@infer_global(operator.getitem)
class _Get(AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        return signature(args[0].element, args[0], _index_type(args[1])) if isinstance(args[0], BufferType) else None


@infer_global(operator.setitem)
class _Set(AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        kind = args[0]
        return signature(types.none, kind, _index_type(args[1]), kind.element) if isinstance(kind, BufferType) else None


def _pointer(context: Any, builder: Any, data: Any, offset: Any, number: Any, element: Any) -> Any:
    address = builder.gep(data, [builder.mul(offset, INT64(_width(number)))], inbounds=True)
    return builder.bitcast(address, context.get_value_type(element).as_pointer())


def _emit_compact(context: Any, builder: Any, *_: Any) -> Any:
    builder.function.attributes.add("optsize")
    return context.get_dummy_value()


@primitive(lambda: types.none, _emit_compact)
def compact() -> None:
    """Keep LLVM from unrolling and vectorising this function's loops, where that would only slow its compiling."""


def _entry(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    kind, index = sig.args[0], args[1]
    if kind.large:
        _emit_compact(context, builder)
    if isinstance(sig.args[1], types.BaseTuple):
        row, column = cgutils.unpack_tuple(builder, index)[:: -1 if kind.view == "transposed" else 1]
        index = builder.add(builder.mul(row, _field(builder, kind, args[0], "stride")), column)
    return _pointer(context, builder, builder.extract_value(args[0], 0), index, kind.number, kind.element)


@lower_builtin(operator.getitem, BufferType, types.int64)
@lower_builtin(operator.getitem, BufferType, types.UniTuple)
def _get(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return builder.load(_entry(context, builder, sig, args), align=8)


@lower_builtin(operator.setitem, BufferType, types.int64, types.Any)
@lower_builtin(operator.setitem, BufferType, types.UniTuple, types.Any)
def _set(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    builder.store(args[2], _entry(context, builder, sig, args), align=8)
    return context.get_dummy_value()


def _emit_copy(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    to, origin = (_entry(context, builder, signature(None, *sig.args[i : i + 2]), args[i : i + 2]) for i in (0, 2))
    cgutils.raw_memcpy(builder, to, origin, args[4], 8 * _width(sig.args[0].number))
    return context.get_dummy_value()


@primitive(lambda *kinds: types.none, _emit_copy)
def copy_run(target: Buffer, at: Any, source: Buffer, start: Any, count: int) -> None:
    """Copy `count` neighbouring numbers, from index `start` of one buffer to index `at` of another."""
    to, origin = (
        np.ravel_multi_index(np.atleast_1d(at), target.shape),
        np.ravel_multi_index(np.atleast_1d(start), source.shape),
    )
    target.flat[to : to + count] = source.flat[origin : origin + count]


def _emit_cursor(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return cgutils.alloca_once(builder, INT64, size=len(sig.args[0][1]))


@primitive(lambda space: types.CPointer(types.int64), _emit_cursor)
def cursor(space: Space) -> Any:
    """One integer for each lane: the row of an array that the lane reads or writes."""
    return np.zeros(len(space.lanes), np.int64)


def _addresses(context: Any, builder: Any, sig: Any, args: Any, first: int, width: int) -> list[Any]:
    """Each lane's address in a C-ordered array, from the arguments (array, rows, offset) at `first`."""
    array = context.make_array(sig.args[first])(context, builder, args[first])
    step = INT64(1)
    for size in cgutils.unpack_tuple(builder, array.shape)[1:]:
        step = builder.mul(step, size)
    rows = [builder.load(builder.gep(args[first + 1], [INT64(lane)])) for lane in range(width)]
    return [builder.gep(array.data, [builder.add(builder.mul(row, step), args[first + 2])]) for row in rows]


def _emit_gather(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    values = [builder.load(a) for a in _addresses(context, builder, sig, args, 1, _width(sig.return_type))]
    values = [context.cast(builder, value, sig.args[1].dtype, types.float64) for value in values]
    if len(values) == 1:
        return values[0]
    result = context.get_constant_null(sig.return_type)
    for lane, value in enumerate(values):
        result = builder.insert_element(result, value, INT32(lane))
    return result


@primitive(lambda buffer, array, rows, offset: buffer.number, _emit_gather)
def gather(buffer: Buffer, array: np.ndarray, rows: Any, offset: int) -> Number:
    """Read `array[row].flat[offset]` for each lane's row, as the kind of number that `buffer` holds."""
    return array[rows[0]].flat[offset]


def _emit_scatter(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    width = _width(sig.args[3])
    for lane, address in enumerate(_addresses(context, builder, sig, args, 0, width)):
        builder.store(builder.extract_element(args[3], INT32(lane)) if width > 1 else args[3], address)
    return context.get_dummy_value()


@primitive(lambda array, rows, offset, value: types.none, _emit_scatter)
def scatter(array: np.ndarray, rows: Any, offset: int, value: Number) -> None:
    """Write `array[row].flat[offset]` for each lane's row."""
    array.reshape(len(array), -1)[rows[0], offset] = value


def _emit_record(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    result = cgutils.create_struct_proxy(sig.return_type)(context, builder)
    data = context.make_array(sig.args[1])(context, builder, args[1]).data
    result.data = _pointer(context, builder, data, args[2], sig.return_type.number, types.float64)
    return result._getvalue()


@primitive(lambda buffer, array, start: BufferType(buffer.number, 1, (0, 0, 0), False), _emit_record)
def numbers_at(buffer: Buffer, array: np.ndarray, start: int) -> Buffer:
    """View an array, from number `start` on, as a vector of the kind of number that `buffer` holds."""
    return array.reshape(-1)[start:]
