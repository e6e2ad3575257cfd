"""Moving `Lanes` to and from contiguous arrays, which are indexed flat whatever their shape.

With ``NUMBA_BOUNDSCHECK=1`` every access is checked, like Numba's own.
"""

from functools import partial
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rlmg_envs.compiled.lanes import (
    HAS_AVX512,
    LANES,
    LanesType,
    as_lanes,
    call_llvm,
    fence,
    intrinsic,
    repeat,
    shuffle,
    suffix,
)

COLUMNS = 8
"""The number of columns that `transpose` handles in one call."""

_INT, _INT32 = ir.IntType(64), ir.IntType(32)
_SIZE, _DATA = 2, 4  # Members of an array.
_BYTES = ir.VectorType(ir.IntType(8), 8)
_SET_BITS_FIRST = bytes(
    bit for byte in range(256) for bit in sorted(range(8), key=lambda bit: ~byte >> bit & 1)
)


def address(context: Any, builder: Any, kind: Any, array: Any, start: Any, count: Any) -> Any:
    """IR for a pointer to ``count`` elements from flat index ``start``."""
    if kind.layout != "C":
        raise TypeError(f"lanes need a contiguous array, not {kind}")
    if context.enable_boundscheck:
        with builder.if_then(builder.icmp_signed(">", count, _INT(0))):
            for index in (start, builder.add(start, builder.sub(count, _INT(1)))):
                cgutils.do_boundscheck(context, builder, index, builder.extract_value(array, _SIZE))
    return builder.gep(builder.extract_value(array, _DATA), [start])


def vector_at(builder: Any, pointer: Any, count: int = LANES) -> Any:
    """IR for the same address, as a pointer to a vector."""
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, count).as_pointer())


def _first(context: Any, builder: Any, kind: Any, arguments: Any, whole: Any, masked: Any) -> None:
    """IR for ``masked(pointer, mask)``, which covers at most ``count`` lanes, or ``whole(pointer)``."""
    array, start, count = arguments[:3]
    is_whole = builder.icmp_signed(">=", count, _INT(LANES))
    count = builder.select(is_whole, _INT(LANES), count)
    pointer = vector_at(builder, address(context, builder, kind, array, start, count))
    # Masks are free only with AVX-512.
    with builder.if_else(cgutils.false_bit if HAS_AVX512 else is_whole) as (if_whole, otherwise):
        with if_whole:
            whole(pointer)
        with otherwise:
            numbers = ir.Constant(ir.VectorType(_INT32, LANES), list(range(LANES)))
            limits = repeat(builder, builder.trunc(count, _INT32))
            masked(pointer, builder.icmp_signed("<", numbers, limits))


def _loaded(array: Any) -> LanesType:
    """Integers of any width load as int64, so that they mix freely."""
    return LanesType(array.dtype if isinstance(array.dtype, types.Float) else types.int64)


@intrinsic
def on_stack(typing: Any, count: Any) -> Any:
    """A float64 array that lasts until the calling function returns. A small one stays in registers."""
    kind = types.Array(types.float64, 1, "C")

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, data = (
            context.make_array(kind)(context, builder),
            builder.alloca(ir.DoubleType(), arguments[0]),
        )
        data.align = 64
        context.populate_array(
            array, data=data, shape=arguments, strides=[_INT(8)], itemsize=_INT(8), meminfo=None
        )
        return array._getvalue()

    return kind(types.int64), build


@intrinsic
def get(typing: Any, source: Any, index: Any) -> Any:
    """One element. Numba's own indexing would first test for a negative index."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address(context, builder, source, arguments[0], arguments[1], _INT(1)))

    return source.dtype(source, types.int64), build


@intrinsic
def put(typing: Any, target: Any, index: Any, value: Any) -> Any:
    """The reverse of `get`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(
            arguments[2], address(context, builder, target, arguments[0], arguments[1], _INT(1))
        )

    return types.none(target, types.int64, target.dtype), build


@intrinsic
def flatten(typing: Any, source: Any) -> Any:
    """A view with one axis. Numba's own reshape takes far longer to compile."""
    result = source.copy(ndim=1)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(source)(context, builder, arguments[0])
        view, size = context.make_array(result)(context, builder), array.itemsize
        context.populate_array(
            view, data=array.data, shape=[array.nitems], strides=[size], itemsize=size, meminfo=None
        )
        return view._getvalue()

    return result(source), build


@intrinsic
def view_as(typing: Any, source: Any, dtype: Any) -> Any:
    """The same bits in a ``dtype`` of the same size. Numba's own view takes far longer to compile."""
    result = source.copy(dtype=dtype.instance_type)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view_type = context.get_value_type(result)
        view = view_type(None)
        for index, member_type in enumerate(view_type.elements):
            member = builder.bitcast(builder.extract_value(arguments[0], index), member_type)
            view = builder.insert_value(view, member, index)
        return view

    return result(source, dtype), build


@intrinsic
def fill(typing: Any, target: Any, value: Any) -> Any:
    """Set every element. Numba's own slice assignment takes far longer to compile."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(target)(context, builder, arguments[0])
        with cgutils.for_range(builder, array.nitems) as loop:
            builder.store(arguments[1], builder.gep(array.data, [loop.index]))

    return types.none(target, target.dtype), build


@intrinsic
def load(typing: Any, source: Any, start: Any) -> Any:
    """Sixteen elements from ``start``. A scalar source stands for an array filled with it."""
    if not isinstance(source, types.Array):
        return source(source, types.int64), lambda _, __, ___, arguments: arguments[0]

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = address(context, builder, source, arguments[0], arguments[1], _INT(LANES))
        values = builder.load(vector_at(builder, pointer), align=1)
        return as_lanes(context, builder, values, LanesType(source.dtype), _loaded(source).dtype)

    return _loaded(source)(source, types.int64), build


@intrinsic
def load_first(typing: Any, source: Any, start: Any, count: Any) -> Any:
    """Like `load`, but reads at most ``count`` elements and leaves zeros after them."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(LanesType(source.dtype))
        name, loaded = f"masked.load.{suffix(vector)}.p0", cgutils.alloca_once(builder, vector)

        def whole(pointer: Any) -> None:
            builder.store(builder.load(pointer, align=1), loaded)

        def masked(pointer: Any, mask: Any) -> None:
            operands = [pointer, _INT32(1), mask, vector(None)]
            builder.store(call_llvm(builder, name, vector, operands), loaded)

        _first(context, builder, source, arguments, whole, masked)
        values = builder.load(loaded)
        return as_lanes(context, builder, values, LanesType(source.dtype), _loaded(source).dtype)

    return _loaded(source)(source, types.int64, types.int64), build


@intrinsic
def store(typing: Any, target: Any, start: Any, values: Any) -> Any:
    """Write sixteen elements from ``start``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = address(context, builder, target, arguments[0], arguments[1], _INT(LANES))
        lanes = as_lanes(context, builder, arguments[2], values, target.dtype)
        builder.store(lanes, vector_at(builder, pointer), align=1)

    return types.none(target, types.int64, values), build


@intrinsic
def store_first(typing: Any, target: Any, start: Any, count: Any, values: Any) -> Any:
    """Like `store`, but writes at most ``count`` elements."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = as_lanes(context, builder, arguments[3], values, target.dtype)
        name = f"masked.store.{suffix(lanes.type)}.p0"

        def masked(pointer: Any, mask: Any) -> None:
            call_llvm(builder, name, ir.VoidType(), [lanes, pointer, _INT32(1), mask])

        _first(context, builder, target, arguments, partial(builder.store, lanes, align=1), masked)

    return types.none(target, types.int64, types.int64, values), build


@intrinsic
def store_where(typing: Any, target: Any, start: Any, mask: Any, values: Any) -> Any:
    """Like `store` for floats, but the elements where ``mask`` is false keep their values."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = address(context, builder, target, arguments[0], arguments[1], _INT(LANES))
        pointer = vector_at(builder, pointer)
        lanes = as_lanes(context, builder, arguments[3], values, target.dtype)
        lanes = builder.select(arguments[2], lanes, builder.load(pointer, align=1))
        if not HAS_AVX512:  # Else LLVM makes a masked store of it, which is slow on AMD's AVX2.
            lanes = fence(builder, lanes)
        builder.store(lanes, pointer, align=1)

    return types.none(target, types.int64, mask, values), build


@intrinsic
def store_chosen(typing: Any, target: Any, start: Any, chosen: Any, values: Any) -> Any:
    """Write the lanes whose `bits` are set in ``chosen`` side by side. It may overwrite all 16 elements."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = address(context, builder, target, arguments[0], arguments[1], _INT(LANES))
        lanes = as_lanes(context, builder, arguments[3], values, target.dtype)
        if HAS_AVX512:
            mask_type = ir.VectorType(ir.IntType(1), LANES)
            mask = builder.bitcast(builder.trunc(arguments[2], ir.IntType(LANES)), mask_type)
            name = f"experimental.vector.compress.{suffix(lanes.type)}"
            packed = call_llvm(builder, name, lanes.type, [lanes, mask, lanes])
            builder.store(packed, vector_at(builder, pointer), align=1)
            return
        table = context.insert_unique_const(
            builder.module, "set_bits_first", cgutils.make_bytearray(_SET_BITS_FIRST)
        )
        table = builder.bitcast(table, _BYTES.as_pointer())
        for first in range(0, LANES, 8):
            byte = builder.and_(builder.lshr(arguments[2], _INT(first)), _INT(255))
            order = builder.load(builder.gep(table, [byte]), align=1)
            order = builder.zext(order, ir.VectorType(_INT32, 8))
            half = shuffle(builder, lanes, lanes, list(range(first, first + 8)))
            moved = half.type(ir.Undefined)
            for index in map(_INT32, range(8)):  # LLVM makes one permutation of these.
                value = builder.extract_element(half, builder.extract_element(order, index))
                moved = builder.insert_element(moved, value, index)
            builder.store(moved, vector_at(builder, pointer, 8), align=1)
            pointer = builder.gep(pointer, [builder.ctpop(byte)])

    return types.none(target, types.int64, types.int64, values), build


def _addresses(context: Any, builder: Any, kind: Any, arguments: Any, count: int) -> Any:
    array, starts = arguments[:2]
    indices = (builder.extract_element(starts, _INT32(lane)) for lane in range(LANES))
    return [address(context, builder, kind, array, index, _INT(count)) for index in indices]


@intrinsic
def gather(typing: Any, source: Any, indices: Any) -> Any:
    """``source[indices]``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = context.get_value_type(signature.return_type)(ir.Undefined)
        for lane, pointer in enumerate(_addresses(context, builder, source, arguments, 1)):
            values = builder.insert_element(values, builder.load(pointer), _INT32(lane))
        return values

    return LanesType(source.dtype)(source, indices), build


@intrinsic
def scatter(typing: Any, target: Any, indices: Any, values: Any) -> Any:
    """``target[indices] = values``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for lane, pointer in enumerate(_addresses(context, builder, target, arguments, 1)):
            builder.store(builder.extract_element(arguments[2], _INT32(lane)), pointer)

    return types.none(target, indices, LanesType(target.dtype)), build


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """IR for a square's transpose. Each round swaps one bit of the row number with the column's."""
    side = len(rows)
    for bit in (1 << power for power in range(side.bit_length() - 1)):
        rows = [
            shuffle(
                builder,
                rows[row & ~bit],
                rows[row | bit],
                [side * bool(column & bit) + (column & ~bit | row & bit) for column in range(side)],
            )
            for row in range(side)
        ]
    return rows


@intrinsic
def transpose(typing: Any, source: Any, rows: Any, target: Any, start: Any, stride: Any) -> Any:
    """Read `COLUMNS` elements at each of sixteen ``rows``, and write each column as lanes.

    Column ``c`` lands at ``start + c * stride``.
    """

    # Transpose square tiles that are one register wide. Larger ones would spill.
    side = min(COLUMNS, (512 if HAS_AVX512 else 256) // source.dtype.bitwidth)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = _addresses(context, builder, source, arguments, COLUMNS)
        for top, left in product(range(0, LANES, side), range(0, COLUMNS, side)):
            starts = (builder.gep(row, [_INT(left)]) for row in pointers[top : top + side])
            square = [
                builder.load(vector_at(builder, row_start, side), align=1) for row_start in starts
            ]
            for column, values in enumerate(_transposed(builder, square), left):
                index = builder.add(arguments[3], builder.mul(arguments[4], _INT(column)))
                pointer = address(context, builder, target, arguments[2], index, _INT(LANES))
                pointer = vector_at(builder, builder.gep(pointer, [_INT(top)]), side)
                builder.store(values, pointer, align=1)

    return types.none(source, rows, target, types.int64, types.int64), build


@intrinsic
def prefetch(typing: Any, source: Any, index: Any) -> Any:
    """Ask for an element's cache line now, to be read soon."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = address(context, builder, source, arguments[0], arguments[1], _INT(0))
        byte = builder.bitcast(pointer, cgutils.voidptr_t)
        call_llvm(builder, "prefetch.p0", ir.VoidType(), [byte, _INT32(0), _INT32(3), _INT32(1)])

    return types.none(source, types.int64), build
