"""SIMD versions of ``sum``, ``mean`` and ``count_nonzero`` for the integer arrays of a user's code.

Metrics call these on whole grids in every tick. Floats keep Numba's order of summation.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core.imputils import impl_ret_borrowed
from numba.extending import overload

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.lanes import LANES, bits, convert, count_bits, intrinsic, lane, lane_sum
from rlmg_envs.compiled.memory import get, load
from rlmg_envs.compiled.plain_rng import JIT_OPTIONS


@intrinsic
def _view_integers(typing: Any, array: Any) -> Any:
    dtype = types.uint8 if array.dtype == types.boolean else array.dtype

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return impl_ret_borrowed(context, builder, signature.return_type, arguments[0])

    return array.copy(dtype=dtype)(array), build


def _sum_integers(array: Array) -> int:
    values, stop, total = _view_integers(array), array.size & -LANES, 0
    if stop:
        totals = convert(0, np.int64)
        for start in range(0, stop, LANES):
            totals += load(values, start)
        for index in range(LANES):
            total += lane(totals, index)
    for index in range(stop, array.size):
        total += get(values, index)
    return total


def _average_integers(array: Array) -> float:
    if not array.size:
        raise ZeroDivisionError
    values, stop, total = _view_integers(array), array.size & -LANES, 0.0
    if stop:
        totals = convert(0, np.float64)
        for start in range(0, stop, LANES):
            totals += load(values, start)
        total = lane_sum(totals)
    for index in range(stop, array.size):
        total += get(values, index)
    return total / array.size


def _count_nonzero_integers(array: Array) -> int:
    values, stop, count = _view_integers(array), array.size & -LANES, 0
    for start in range(0, stop, LANES):
        count += LANES - count_bits(bits(load(values, start) == 0))
    for index in range(stop, array.size):
        count += get(values, index) != 0
    return count


def _create_reduction(general: Callable[..., Any], for_integers: Any) -> Callable[..., Any]:
    def reduce_array(array: Array) -> Any:
        return general(array)

    def select(array: Any) -> Any:
        dtype = array.dtype if isinstance(array, types.Array) and array.layout == "C" else None
        is_signed = isinstance(dtype, types.Integer) and dtype.signed
        return for_integers if is_signed or dtype == types.boolean else reduce_array

    reduce_array.__name__ = general.__name__  # For error messages.
    overload(reduce_array, jit_options=JIT_OPTIONS, strict=False)(select)
    return reduce_array


REDUCTIONS = {
    "sum": _create_reduction(np.sum, _sum_integers),
    "mean": _create_reduction(np.mean, _average_integers),
    "count_nonzero": _create_reduction(np.count_nonzero, _count_nonzero_integers),
}
"""By the name of the NumPy function or method that each replaces, when it has no other argument."""
