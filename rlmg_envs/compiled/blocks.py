"""A *block* of players is sixteen in `Lanes`, or one as plain numbers. These functions take either.

So a rule is written once, and is compiled wide for many players and narrow for a few. Where a function
cannot tell which from its values, it takes any value of the block as ``like``.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba import types

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.jit import either, inline, specialises
from rlmg_envs.compiled.lanes import (
    LANES,
    LanesType,
    as_kind,
    convert,
    intrinsic,
    lane_numbers,
    shaped_like,
    split_halves,
)
from rlmg_envs.compiled.memory import (
    address,
    gather,
    get,
    load,
    load_first,
    put,
    scatter,
    store,
    store_first,
)

Block: TypeAlias = Any
Width: TypeAlias = tuple[int, ...]
WIDE: Width = ()
NARROW: Width = (0,)
"""They have different Numba types."""


def by_width(*, wide: Callable[..., Any], narrow: Callable[..., Any]) -> Callable[..., Any]:
    """Return a compiled function that runs ``wide`` if its first argument is lanes, else ``narrow``."""
    return either(LanesType, wide, narrow)


def blank(width: Width) -> Block:
    """Return a block of zeros of this ``width``."""
    raise NotImplementedError


@specialises(blank)
def _blank(width: Any) -> Any:
    return (lambda width: np.int64(0)) if len(width) else lambda width: convert(0, np.int64)


@intrinsic
def alike(typing: Any, like: Any, values: Any, dtype: Any) -> Any:
    """Return ``values`` as ``dtype``, with a scalar broadcast to the width of ``like``."""
    result = shaped_like(dtype.instance_type, like)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return as_kind(context, builder, arguments[1], values, result)

    return result(like, values, dtype), build


@intrinsic
def cast(typing: Any, values: Any, dtype: Any) -> Any:
    """Return ``values`` as ``dtype``."""
    result = shaped_like(dtype.instance_type, values)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return as_kind(context, builder, arguments[0], values, result)

    return result(values, dtype), build


@intrinsic
def _element(typing: Any, source: Any, index: Any) -> Any:
    """One element, as `load` would give it."""
    if not isinstance(source, types.Array):
        return source(source, types.int64), lambda _, __, ___, arguments: arguments[0]
    result = source.dtype if isinstance(source.dtype, types.Float) else types.int64

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, offset = arguments
        value = builder.load(address(context, builder, source, array, offset, offset.type(1)))
        return context.cast(builder, value, source.dtype, result)

    return result(source, types.int64), build


width = by_width(wide=lambda like: LANES, narrow=lambda like: 1)
"""How many players a block holds."""
places = by_width(wide=lambda like: lane_numbers(), narrow=lambda like: np.int64(0))
"""Each player's index in its block."""
load_block = by_width(
    wide=lambda like, source, start: load(source, start),
    narrow=lambda like, source, start: _element(source, start),
)
"""A whole block from an array. A scalar source stands for an array filled with it."""
store_block = by_width(
    wide=lambda values, target, start: store(target, start, values),
    narrow=lambda values, target, start: put(target, start, values),
)


@inline
def read_lanes(source: Array, start: int, count: int) -> Block:
    """`load_first`, for loops in which nearly every block is full, so that a branch beats a mask."""
    return load(source, start) if count >= LANES else load_first(source, start, count)


@inline
def write_lanes(target: Array, start: int, count: int, values: Block) -> None:
    """The reverse of `read_lanes`."""
    if count >= LANES:
        store(target, start, values)
    else:
        store_first(target, start, count, values)


read = by_width(
    wide=lambda like, source, start, count: read_lanes(source, start, count),
    narrow=lambda like, source, start, count: _element(source, start),
)
"""`load_block` from an array that is not padded: at most ``count`` values, and zeros after them."""
read_indices = by_width(
    wide=lambda like, source, start, count: convert(
        split_halves(read_lanes(source, start, count))[0], np.int64
    ),
    narrow=lambda like, source, start, count: _element(source, start),
)
"""`read` for integers from 0 to 2**32 - 1, with which the compiler can then work in half the registers."""
write = by_width(
    wide=lambda values, target, start, count: write_lanes(target, start, count, values),
    narrow=lambda values, target, start, count: put(target, start, values),
)
pick = by_width(
    wide=lambda indices, source: gather(source, indices),
    narrow=lambda indices, source: get(source, indices),
)
"""``source[indices]``."""
assign = by_width(
    wide=lambda indices, target, values: scatter(target, indices, values),
    narrow=lambda indices, target, values: put(target, indices, values),
)
"""``target[indices] = values``."""
