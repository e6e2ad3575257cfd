"""Array functions in SIMD lanes, for the compiled methods of a game, whose own loops are scalar.

A sparse matrix's diagonal on which most rows have one weight, as in a ring or a lattice, is summed
for a block of rows at once. Any other entry is added singly. A packed matrix is one int64 array: a
header, each such diagonal's offset and weight, a lane mask by block and diagonal, and the rest.
"""

from typing import Any

import numpy as np
from numba import types

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import Block, cast, load_block, read_lanes, write_lanes
from rlmg_envs.compiled.jit import either, inline, kernel, specialises, subroutine, unless_none
from rlmg_envs.compiled.lanes import LANES, convert, fused, lane_numbers, reinterpret, where
from rlmg_envs.compiled.memory import get, put

_HEADER_LENGTH = 3
"""The number of rows, of diagonals and of other entries."""


def pack_sparse(matrix: Any) -> Array:
    """Return the square SciPy sparse ``matrix`` in the form that `multiply_sparse` takes."""
    entries, size = matrix.tocsr().tocoo(), matrix.shape[0]
    if matrix.shape != (size, size):
        raise ValueError(f"matrix has the shape {matrix.shape}; give a square one")
    rows, columns = (np.asarray(indices, np.int64) for indices in entries.coords)
    weights, gaps = entries.data.astype(np.float64), columns - rows
    offsets = np.flatnonzero(2 * np.bincount(gaps + size, minlength=2 * size) > size) - size
    diagonals = np.zeros((len(offsets), 2), np.int64)
    masks = np.zeros((-(-size // LANES), len(offsets)), np.int64)
    load_starts = columns - rows % LANES
    is_other = np.ones(len(rows), bool)
    for index, offset in enumerate(offsets):
        members = np.flatnonzero(gaps == offset)
        weight = np.sort(weights[members])[len(members) // 2]
        is_in_bounds = (load_starts[members] >= 0) & (load_starts[members] + LANES <= size)
        members = members[is_in_bounds & (weights[members] == weight)]
        np.add.at(masks[:, index], rows[members] // LANES, 1 << rows[members] % LANES)
        diagonals[index], is_other[members] = (offset, weight.view(np.int64)), False
    rows, columns, weights = rows[is_other], columns[is_other], weights[is_other]
    # Consecutive entries go to different rows, so that no addition waits for the one before.
    order = np.argsort(np.arange(len(rows)) - np.searchsorted(rows, rows), kind="stable")
    others = np.column_stack([rows, columns, weights.view(np.int64)])[order]
    header = np.array([size, len(offsets), len(others)], np.int64)
    return np.concatenate([header, diagonals, masks, others], axis=None)


@inline
def _select_entries(table: Array, start: int, length: int, indices: Block) -> Block:
    """``table[start + indices]``, by selection, which beats a gather for a few entries."""
    result = where(indices == 0, np.float64(get(table, start)), get(table, start + length - 1))
    for index in range(1, length - 1):
        result = where(indices == index, get(table, start + index), result)
    return result


_convert_values = either(
    types.NoneType,
    lambda table, values: cast(values, np.float64),
    lambda table, values: _select_entries(table, 0, len(table), values),
)
_is_empty = unless_none(lambda table: len(table) == 0, False)


@subroutine
def _multiply(matrix: Array, values: Array, result: Array, table: Array | None) -> None:
    size, diagonal_count, other_count = matrix[0], matrix[1], matrix[2]
    if len(values) != size or len(result) != size or _is_empty(table):
        raise ValueError(
            "multiply_sparse needs matrix[n, n], values[n], result[n] and no empty table"
        )
    lane_bits = convert(1, np.int32) << convert(lane_numbers(), np.int32)
    position = _HEADER_LENGTH + 2 * diagonal_count
    for row in range(0, size, LANES):
        totals = convert(0, np.float64)
        for diagonal in range(_HEADER_LENGTH, _HEADER_LENGTH + 2 * diagonal_count, 2):
            mask = get(matrix, position)
            if mask:
                block = load_block(totals, values, row + get(matrix, diagonal))
                weights = where((lane_bits & mask) > 0, reinterpret(get(matrix, diagonal + 1)), 0.0)
                totals = fused(_convert_values(table, block), weights, totals)
            position += 1
        write_lanes(result, row, size - row, totals)
    for entry in range(position, position + 3 * other_count, 3):
        row, value = get(matrix, entry), get(values, get(matrix, entry + 1))
        term = _convert_values(table, value) * reinterpret(get(matrix, entry + 2))
        put(result, row, get(result, row) + term)


@kernel
def _multiply_from_python(matrix: Array, values: Array, result: Array, table: Array | None) -> None:
    _multiply(matrix, values, result, table)


def multiply_sparse(
    matrix: Array, values: Array, result: Array, table: Array | None = None
) -> None:
    """Set ``result`` to ``matrix @ values``, in a compiled method or in Python.

    Args:
        matrix: a result of `pack_sparse`.
        values: a contiguous vector.
        result: another contiguous vector, which is overwritten.
        table: if given, ``values`` are indices of it, and the product is with ``table[values]``.
            Here and in `combine_rows`, an index that is out of range gives the last entry.
    """
    _multiply_from_python(matrix, values, result, table)


@specialises(multiply_sparse)
def _select_multiply(matrix: Any, values: Any, result: Any, table: Any = None) -> Any:
    return lambda matrix, values, result, table=None: _multiply(matrix, values, result, table)


@subroutine
def _combine(table: Array, indices: Array, rows: Array, result: Array) -> None:
    size = len(result)
    if len(table) != len(rows) or len(indices) != size or rows.shape[1] != size or not table.size:
        raise ValueError("combine_rows needs table[k, index], indices[n], rows[k, n] and result[n]")
    for start in range(0, size, LANES):
        block, totals = read_lanes(indices, start, size - start), convert(0, np.float64)
        for row in range(len(rows)):
            factors = _select_entries(table, row * table.shape[1], table.shape[1], block)
            totals += factors * read_lanes(rows, row * size + start, size - start)
        write_lanes(result, start, size - start, totals)


@kernel
def _combine_from_python(table: Array, indices: Array, rows: Array, result: Array) -> None:
    _combine(table, indices, rows, result)


def combine_rows(table: Array, indices: Array, rows: Array, result: Array) -> None:
    """Set ``result`` to ``(table[:, indices] * rows).sum(axis=0)``, in a compiled method or in Python.

    All four arrays are contiguous: ``table[k, index]``, ``indices[n]``, ``rows[k, n]``, ``result[n]``.
    """
    _combine_from_python(table, indices, rows, result)


@specialises(combine_rows)
def _select_combine(*argument_types: Any) -> Any:
    return lambda *arguments: _combine(*arguments)


def copy_vector(source: Array, target: Array) -> None:
    """Like ``target[:] = source`` for contiguous vectors, and as fast if their dtypes differ."""
    target[:] = source


@specialises(copy_vector)
def _select_copy(*argument_types: Any) -> Any:
    def copy_blocks(source: Array, target: Array) -> None:
        if len(source) != len(target):
            raise ValueError("copy_vector needs a source and a target of one length")
        for start in range(0, len(source), LANES):
            count = len(source) - start
            write_lanes(target, start, count, read_lanes(source, start, count))

    return copy_blocks
