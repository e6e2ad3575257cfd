"""The float32 matrix product behind the compiled MLP.

Our matrices are so small that BLAS spends as long packing them as multiplying. This is a
register-tiled product, on operands that are already padded, which skips the zeros of its left
operand: most of an observation, of a ReLU layer, and of a gradient that has come through one.
Terms are added in order, so skipping changes no bit of the result.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.jit import as_int, inline, subroutine
from rlmg_envs.compiled.lanes import (
    HAS_AVX512,
    LANES,
    Lanes,
    bits,
    call_llvm,
    convert,
    intrinsic,
    lane_numbers,
    repeat,
    suffix,
    where,
)
from rlmg_envs.compiled.memory import address, load, vector_at

PLAIN, ADDED, BIASED, BIASED_RELU = range(4)
"""What becomes of the product. ADDED adds it to ``out``. The bias is the row of ``right`` after the last."""

# The rows of a tile that is 1, 2, ... vectors wide. Its sums must fit in registers, and be enough to
# hide their latency. Beyond that shorter is better, as a term is skipped only if all rows lack it.
_HEIGHTS = (8, 4, 2, 2, 2, 2, 2, 2) if HAS_AVX512 else (4, 2, 1, 1, 1, 1)
_TERMS = 64  # Taken at a time: a bit for each fits one word, and their rows fit the nearest cache.

_INT, _FLOAT = ir.IntType(64), ir.FloatType()
_FLOATS = ir.VectorType(_FLOAT, LANES)


def _define_tiles(module: Any, n_rows: int, n_vectors: int) -> Any:
    """IR for `add_terms` at one width. As a function of its own, it keeps its sums in registers."""
    kinds = [_FLOAT.as_pointer()] * 4 + [_INT.as_pointer(), _FLOAT] + [_INT] * 6
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), f"tiles_{n_vectors}")
    function.linkage = "internal"
    function.attributes.add("noinline")
    left, right, out, seeds, masks, floor, *numbers = function.args
    count, row_step, depth_step, width, seed_step, seeded = numbers
    builder = ir.IRBuilder(function.append_basic_block())

    def ahead(start: Any, index: Any, step: Any) -> Any:
        return builder.gep(start, [builder.mul(index, step)])

    def vector(start: Any, row: Any, step: Any, column: int) -> Any:
        return builder.gep(vector_at(builder, ahead(start, row, step)), [_INT(column)])

    with cgutils.for_range_slice(builder, _INT(0), count, _INT(n_rows)) as (top, _):
        rows, columns = [builder.add(top, _INT(row)) for row in range(n_rows)], range(n_vectors)
        sums = {
            (row, column): cgutils.alloca_once_value(builder, _FLOATS(None))
            for row in rows
            for column in columns
        }
        with builder.if_then(cgutils.is_true(builder, seeded)):
            for (row, column), total in sums.items():
                builder.store(builder.load(vector(seeds, row, seed_step, column), align=1), total)

        mask = reduce(builder.or_, [builder.load(builder.gep(masks, [row])) for row in rows])
        pending = cgutils.alloca_once_value(builder, mask)
        with cgutils.for_range(builder, builder.ctpop(mask)):
            rest = builder.load(pending)
            term = builder.cttz(rest, cgutils.true_bit)
            builder.store(builder.and_(rest, builder.sub(rest, _INT(1))), pending)
            factors = [
                builder.load(vector(right, term, width, column_index), align=1)
                for column_index in columns
            ]
            for row in rows:
                entry = builder.load(ahead(ahead(left, row, row_step), term, depth_step))
                scale = repeat(builder, entry)
                for column, factor in enumerate(factors):
                    operands = [scale, factor, builder.load(sums[row, column])]
                    fused = call_llvm(builder, f"fmuladd.{suffix(_FLOATS)}", _FLOATS, operands)
                    builder.store(fused, sums[row, column])

        floors = repeat(builder, floor)
        for (row, column), total in sums.items():
            value = builder.load(total)
            value = builder.select(builder.fcmp_ordered("<", value, floors), floors, value)
            builder.store(value, vector(out, row, width, column), align=1)
    builder.ret_void()
    return function


def _create_tile_call(heights: tuple[int, ...]) -> Any:
    @intrinsic
    def add_terms(typing: Any, operands: Any, masks: Any, floor: Any, numbers: Any) -> Any:
        """``out = max(floor, seeds + left @ right)`` for up to sixteen rows, and the terms in ``masks``.

        ``operands`` are left, right, out and seeds, each as an array, a start and an extent.
        """

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            pointers = [
                address(context, builder, kind[0], *cgutils.unpack_tuple(builder, operand))
                for kind, operand in zip(
                    operands, cgutils.unpack_tuple(builder, arguments[0]), strict=True
                )
            ]
            words = builder.bitcast(
                cgutils.alloca_once_value(builder, arguments[1]), _INT.as_pointer()
            )
            n_vectors, *rest = cgutils.unpack_tuple(builder, arguments[3])
            for wide, tall in enumerate(heights, 1):
                with builder.if_then(builder.icmp_signed("==", n_vectors, _INT(wide))):
                    tiles = _define_tiles(builder.module, tall, wide)
                    builder.call(tiles, [*pointers, words, arguments[2], *rest])

        return types.none(operands, masks, types.float32, types.UniTuple(types.int64, 7)), build

    return add_terms


@inline
def _nonzeros(left: Array, start: int, steps: tuple[int, int], n_rows: int, n_terms: int) -> Lanes:
    """For each of sixteen rows, a bit for each term that is not zero."""
    (row_step, depth_step), masks = steps, convert(0, np.int64)
    if depth_step == 1:
        for row in range(n_rows):
            zeros = 0
            for term in range(0, n_terms, LANES):
                zeros |= bits(load(left, start + row * row_step + term) == 0.0) << term
            masks = where(lane_numbers() == row, ~zeros, masks)
    else:
        for term in range(n_terms):
            masks = where(load(left, start + term * depth_step) == 0.0, masks, masks | (1 << term))
    return masks


def _create_product(heights: tuple[int, ...], skips_zeros: bool) -> Callable[..., None]:
    add_terms, widest = _create_tile_call(heights), len(heights)

    @subroutine
    def multiply(
        left: Array,
        row_step: int,
        depth_step: int,
        right: Array,
        out: Array,
        shape: tuple[int, int, int],
        ending: int,
    ) -> None:
        n_rows, depth, width = shape
        column = 0
        while column < width:
            n_left = (width - column) // LANES
            n_vectors = n_left if n_left <= widest else min(widest, (n_left + 1) // 2)
            span = n_vectors * LANES
            for first in range(0, depth, _TERMS):
                n_terms = min(_TERMS, depth - first)
                floor = 0.0 if ending == BIASED_RELU and first + n_terms == depth else -np.inf
                for row in range(0, n_rows, LANES):
                    count, start = min(LANES, n_rows - row), row * row_step + first * depth_step
                    masks = convert((2 << (n_terms - 1)) - 1, np.int64)
                    if (
                        skips_zeros and n_vectors > 1
                    ):  # One vector's terms cost less than finding which are zero.
                        masks &= _nonzeros(left, start, (row_step, depth_step), count, n_terms)
                    targets = out, row * width + column, (LANES - 1) * width + span
                    is_unfinished = first > 0 or ending == ADDED
                    seeded = as_int(is_unfinished or ending != PLAIN)
                    operands = (
                        (left, start, (LANES - 1) * row_step + (n_terms - 1) * depth_step + 1),
                        (right, first * width + column, (n_terms - 1) * width + span),
                        targets,
                        targets
                        if is_unfinished
                        else (right, depth * width + column, span * seeded),
                    )
                    seed_step = width if is_unfinished else 0
                    numbers = n_vectors, count, row_step, depth_step, width, seed_step, seeded
                    add_terms(operands, masks, floor, numbers)
            column += span

    return multiply


multiply = _create_product(_HEIGHTS, skips_zeros=True)
"""``out[i, j] = sum over k of left[i * row_step + k * depth_step] * right[k, j]``.

``shape`` is (rows, depth, width), and one of the steps is 1. The width is whole lanes, and is
the row length of ``right`` and ``out``. The rows of ``left`` and ``out``, and the axis of
``left`` whose step is 1, need room up to whole lanes.
"""

multiply_dense = _create_product((8, 4, 4, 4, 4, 4) if HAS_AVX512 else _HEIGHTS, skips_zeros=False)
"""`multiply` for a left operand without zeros, in the tallest tiles that fit in registers."""
