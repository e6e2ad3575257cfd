"""Neighbour search on the torus. Large worlds sort their bodies by cell, so the cost stays linear.

The `Grid` holds a coordinate as an int32 count of steps and a float32 fraction of one. The
difference of two counts overflows exactly where the torus wraps, and with the fractions it has full
float32 precision in a world of any size.

Distances are tested in *tiles* of 16 pairs, with a row for each animal and a column for each body.
An unsorted grid has 4 x 4 tiles, which leave few lanes empty in a small world; a sorted one has 1 x
16.
"""

from typing import Any, TypeAlias

import numpy as np

from rlmg_envs.arena.types import (
    BODY,
    CHANNEL,
    KEPT,
    NEAR,
    SPANS,
    Grid,
    KindRules,
    Layout,
    Scratch,
    X,
    Y,
)
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import Block, cast
from rlmg_envs.compiled.jit import as_int, inline, subroutine
from rlmg_envs.compiled.lanes import (
    LANES,
    Lanes,
    absolute,
    bits,
    convert,
    count_bits,
    fused,
    lane,
    lane_numbers,
    lowest_bit,
    nearest_whole,
    smaller,
    where,
)
from rlmg_envs.compiled.memory import fill, gather, get, load, load_first, put, store, store_chosen
from rlmg_envs.compiled.tiles import TILE_SIDE, broadcast_columns, broadcast_rows

Circle: TypeAlias = tuple[float, float, float]
"""x, y and radius."""
Coordinate: TypeAlias = tuple[Any, Any]
"""A coordinate as the grid holds it."""

RADIUS_MARGIN = 1 + 1e-6
"""A factor on a radius that exceeds the rounding error of float32."""


@inline
def get_channel(layout: Layout, body: int) -> Any:
    """Return the index of ``body`` into ``layout.rules``. Returning the record would copy it."""
    return np.uint64(get(layout.channels, body))


@inline
def rotate_offset(dx: Block, dy: Block, cos: float, sin: float) -> tuple[Block, Block]:
    """Return ``(dx, dy)`` along the heading ``(cos, sin)``, and leftwards across it."""
    return fused(dx, cos, dy * sin), fused(dx, sin * -1.0, dy * cos)


@inline
def is_observer(rules: KindRules, grid: Grid, slot: int) -> bool:
    """Return whether ``slot`` of ``grid`` sees by ``rules``. An unsorted grid's caller ensures it."""
    if grid.is_sorted:
        return bool(rules.first <= get(grid.integers[BODY], slot) < rules.group_end)
    return True


@inline
def _wrap_offset(offset: float, size: float) -> float:
    """The shortest equivalent of the coordinate difference ``offset``, modulo ``size``."""
    return float(offset - size * nearest_whole(offset * (1 / size)))


@inline
def wrap_coordinate(coordinate: Block, size: float) -> Block:
    """Return ``coordinate`` modulo ``size``. It must be at most ``size`` outside [0, size)."""
    coordinate = where(coordinate < 0.0, coordinate + size, coordinate)
    return where(coordinate >= size, coordinate - size, coordinate)


@inline
def compute_offset(
    positions: Array, size: float, x: float, y: float, body: int
) -> tuple[float, float]:
    """Return the offset from ``(x, y)`` to ``body`` in ``positions``, on a torus of side ``size``."""
    dx, dy = get(positions, body) - x, get(positions, positions.shape[1] + body) - y
    return _wrap_offset(dx, size), _wrap_offset(dy, size)


@inline
def count_indexed(rules: KindRules, grid: Grid) -> int:
    """Return the number of leading slots of ``grid`` that cover all animals of ``rules``."""
    return as_int(grid.cell_starts[-1] if grid.is_sorted else rules.n_animals)


@inline
def mask_first_lanes(count: int) -> int:
    """Return a bit mask of the first ``count`` lanes."""
    return (1 << min(count, LANES)) - 1


@inline
def _encode_coordinate(rules: KindRules, coordinate: Block) -> Coordinate:
    steps = coordinate * rules.steps_per_length - 2.0**31
    integers = cast(where(steps < 2.0**31 - 1, steps, 2.0**31 - 1), np.int32)
    return integers, cast(steps - integers, np.float32)


@inline
def get_coordinate(grid: Grid, axis: int, slot: int) -> Coordinate:
    """Return the coordinate on ``axis`` of the body in ``slot`` of ``grid``."""
    offset = axis * grid.integers.shape[1] + slot
    return get(grid.integers, offset), get(grid.fractions, offset)


@inline
def decode_coordinate(rules: KindRules, coordinate: Coordinate) -> float:
    """Return a grid's ``coordinate`` in world units, for the world size in ``rules``."""
    return float((coordinate[0] + 2.0**31 + coordinate[1]) * rules.size * 2.0**-32)


@inline
def load_row(grid: Grid, row: int, start: int) -> Lanes:
    """Return the 16 values of ``grid.integers[row]`` from slot ``start``."""
    return cast(load(grid.integers, row * grid.integers.shape[1] + start), np.int32)


@inline
def count_tile_rows(grid: Grid) -> int:
    """Return the number of animals in a tile of ``grid``."""
    return TILE_SIDE if grid.is_tiled else 1


@inline
def as_tile_rows(grid: Grid, values: Lanes) -> Block:
    """Return the leading ``values`` in a tile of ``grid``, one for each row."""
    if grid.is_tiled:
        return broadcast_rows(values)
    return lane(values, 0)


@inline
def as_tile_columns(grid: Grid, values: Lanes) -> Lanes:
    """Return the leading ``values`` in a tile of ``grid``, one for each column."""
    if grid.is_tiled:
        return broadcast_columns(values)
    return values


@inline
def load_tile_origins(grid: Grid, axis: int, slot: int) -> Coordinate:
    """Return the coordinates on ``axis`` of a tile's animals, which start at ``slot`` of ``grid``."""
    fractions = load(grid.fractions, axis * grid.integers.shape[1] + slot)
    return as_tile_rows(grid, load_row(grid, axis, slot)), as_tile_rows(grid, fractions)


@inline
def compute_steps(
    rules: KindRules, grid: Grid, axis: int, start: int, origins: Coordinate
) -> Lanes:
    """Return a tile of offsets on ``axis`` of ``grid``, in steps.

    They lead from ``origins``, of animals with ``rules``, to the bodies from slot ``start``.
    """
    steps = cast(as_tile_columns(grid, load_row(grid, axis, start)) - origins[0], np.float32)
    if grid.needs_fractions and rules.needs_fractions:
        fractions = load(grid.fractions, axis * grid.integers.shape[1] + start)
        steps += as_tile_columns(grid, fractions) - origins[1]
    return steps


@inline
def _compute_search_limit(rules: KindRules, radius: float) -> float:
    """``radius`` squared, in steps, with a margin for rounding and for omitted fractions."""
    reach = radius * RADIUS_MARGIN * rules.steps_per_length + 3
    return float(reach * reach)


@inline
def may_reach_prey(rules: KindRules, grid: Grid, hunters: range) -> bool:
    """Return False only if ``grid`` has no prey within the capture radius of any of ``hunters``.

    These are at most `TILE_SIDE` animals with the same ``rules``.
    """
    if grid.is_tiled:
        x, y = load_tile_origins(grid, X, hunters.start), load_tile_origins(grid, Y, hunters.start)
        minimum, start = convert(np.inf, np.float32), rules.first_prey
        while start < rules.end_prey:
            dx = compute_steps(rules, grid, X, start, x)
            dy = compute_steps(rules, grid, Y, start, y)
            minimum, start = smaller(minimum, fused(dx, dx, dy * dy)), start + TILE_SIDE
        hits = bits(minimum <= _compute_search_limit(rules, rules.capture_radius))
        return bool(hits & mask_first_lanes(TILE_SIDE * (hunters.stop - hunters.start)))
    return True


@inline
def _compute_cells(rules: KindRules, coordinates: Lanes) -> Lanes:
    cells = cast(coordinates * rules.cells_per_length, np.int32)
    return where(cells < rules.n_cells, cells, rules.n_cells - 1)


@inline
def _find_cell_range(rules: KindRules, centre: float, radius: float) -> tuple[int, int]:
    """The first cell that a circle touches on one axis, and the number of cells, which may wrap."""
    first = int(np.floor((centre - radius * RADIUS_MARGIN) * rules.cells_per_length))
    count = int((centre + radius * RADIUS_MARGIN) * rules.cells_per_length) + 1 - first
    if count >= rules.n_cells:
        return 0, rules.n_cells
    return first + rules.n_cells * ((first < 0) - (first >= rules.n_cells)), count


@inline
def list_spans(
    rules: KindRules, grid: Grid, spans: Array, circle: Circle, first: int, end: int
) -> int:
    """Write (start, stop) pairs of slots of ``grid`` to ``spans``, and return the number of integers.

    They cover the bodies from ``first`` to ``end`` that lie in ``circle``. ``rules`` is any kind's.
    """
    if not grid.is_sorted:
        spans[0], spans[1] = first, end
        return 2
    n_cells, starts, length = rules.n_cells, grid.cell_starts, 0
    left, n_columns = _find_cell_range(rules, circle[X], circle[2])
    row, n_rows = _find_cell_range(rules, circle[Y], circle[2])
    for _ in range(n_rows):
        put(spans, length, get(starts, row * n_cells + left))
        put(spans, length + 1, get(starts, row * n_cells + min(left + n_columns, n_cells)))
        length += 2
        if left + n_columns > n_cells:  # The range wraps, so it takes two spans.
            put(spans, length, get(starts, row * n_cells))
            put(spans, length + 1, get(starts, row * n_cells + left + n_columns - n_cells))
            length += 2
        row = row + 1 if row + 1 < n_cells else 0
    return length


@inline
def list_near(
    rules: KindRules,
    positions: Array,
    scratch: Scratch,
    circle: Circle,
    candidates: tuple[int, int, int],
) -> int:
    """List in ``NEAR`` of ``scratch`` exactly the bodies in ``circle``, and return their number.

    ``candidates`` is the start and stop of the bodies to search, and one to exclude. The grid in
    ``scratch`` must hold their ``positions``. ``rules`` is any kind's.
    """
    (x, y, radius), (first, end, excluded), count = circle, candidates, 0
    grid, spans = scratch.grid, scratch.lists[SPANS]
    center_x, center_y = _encode_coordinate(rules, x)[0], _encode_coordinate(rules, y)[0]
    limit = _compute_search_limit(rules, radius)
    for span in range(0, list_spans(rules, grid, spans, circle, first, end), 2):
        start, stop = as_int(get(spans, span)), as_int(get(spans, span + 1))
        while True:  # Searching even an empty span costs less than a mispredicted branch.
            dx = cast(load_row(grid, X, start) - center_x, np.float32)
            dy = cast(load_row(grid, Y, start) - center_y, np.float32)
            hits = bits(fused(dx, dx, dy * dy) <= limit) & mask_first_lanes(stop - start)
            if grid.is_sorted:
                bodies = load_row(grid, BODY, start)
                hits &= bits(smaller(bodies - first, end - 1 - bodies) >= 0)
            while hits:
                body = as_int(grid.integers[BODY, start + lowest_bit(hits)])
                to_x, to_y = compute_offset(positions, rules.size, x, y, body)
                scratch.lists[NEAR, count] = body
                count += (to_x * to_x + to_y * to_y <= radius * radius) & (body != excluded)
                hits &= hits - 1
            start += LANES
            if start >= stop:
                break
    return count


@subroutine
def list_living(positions: Array, count: int, living: Array) -> int:
    """List in ``living`` those of the first ``count`` ``positions`` that are not NaN; count them."""
    n_living = 0
    for start in range(0, count, LANES):
        hits = bits(load_first(positions, start, count - start) >= 0.0) & mask_first_lanes(
            count - start
        )
        while hits:
            put(living, n_living, start + lowest_bit(hits))
            n_living, hits = n_living + 1, hits & (hits - 1)
    return n_living


@inline
def _filter_items_by_distance(
    rules: KindRules, positions: Array, count: int, scratch: Scratch
) -> int:
    """List in ``KEPT`` the animals, and the items near one of them; count them."""
    n_kept, limit = as_int(rules.n_animals), rules.max_range * rules.max_range * RADIUS_MARGIN
    kept, size = scratch.lists[KEPT], rules.size
    for start in range(rules.n_animals, count, LANES):
        x = load_first(positions, start, count - start)
        y, hits = load_first(positions, rules.n_bodies + start, count - start), 0
        for animal in range(rules.n_animals):
            dx = absolute(x - get(positions, animal))
            dy = absolute(y - get(positions, rules.n_bodies + animal))
            dx, dy = smaller(dx, size - dx), smaller(dy, size - dy)
            hits |= bits(fused(dx, dx, dy * dy) <= limit)
        hits &= mask_first_lanes(count - start)
        store_chosen(kept, n_kept, hits, cast(lane_numbers(), np.int32) + start)
        n_kept += count_bits(hits)
    return n_kept


@inline
def _filter_items_by_cell(rules: KindRules, positions: Array, count: int, scratch: Scratch) -> int:
    """`_filter_items_by_distance` for many animals: keeps the items in cells that one can see."""
    is_covered, cells, n_cells = scratch.grid.cell_starts, scratch.lists[NEAR], rules.n_cells
    fill(is_covered, 0)
    for animal in range(rules.n_animals):
        left, n_columns = _find_cell_range(rules, positions[X, animal], rules.max_range)
        bottom, n_rows = _find_cell_range(rules, positions[Y, animal], rules.max_range)
        for row in range(bottom, bottom + n_rows):
            row_start = (row - n_cells * (row >= n_cells)) * n_cells
            for column in range(left, left + n_columns):
                put(is_covered, row_start + column - n_cells * (column >= n_cells), 1)
    n_kept = as_int(rules.n_animals)
    for item in range(rules.n_animals, count):
        put(scratch.lists[KEPT], n_kept, item)
        n_kept += get(is_covered, get(cells, item))
    return n_kept


@inline
def _sort_by_cell(rules: KindRules, positions: Array, count: int, scratch: Scratch) -> int:
    """A counting sort into the grid's BODY row. Returns the number of slots filled."""
    starts, cells, kept = scratch.grid.cell_starts, scratch.lists[NEAR], scratch.lists[KEPT]
    order, has_cells = scratch.grid.integers[BODY], rules.n_cells > 1
    for first in range(0, count * has_cells, LANES):
        x = load_first(positions, first, count - first)
        y = load_first(positions, rules.n_bodies + first, count - first)
        store(cells, first, _compute_cells(rules, y) * rules.n_cells + _compute_cells(rules, x))
    if scratch.grid.has_gaps:
        count = list_living(positions, count, kept)
    elif count > rules.n_animals and has_cells:
        count = _filter_items_by_cell(rules, positions, count, scratch)
    elif count > rules.n_animals:
        count = _filter_items_by_distance(rules, positions, count, scratch)
    if not has_cells:
        for slot in range(count):
            put(order, slot, get(kept, slot))
        starts[1] = count
        return count
    fill(starts, 0)
    total = 0
    for body in kept[:count]:
        put(starts, get(cells, body), get(starts, get(cells, body)) + 1)
    for cell in range(len(starts)):
        total += get(starts, cell)
        put(starts, cell, total)
    for body in kept[:count]:
        slot = get(starts, get(cells, body)) - 1
        put(starts, get(cells, body), slot)
        put(order, slot, body)
    return count


@subroutine
def update_grid(
    rules: KindRules, channels: Array, positions: Array, count: int, scratch: Scratch
) -> None:
    """Enter the first ``count`` bodies, with their ``channels`` and ``positions``, in ``scratch.grid``.

    It may omit items beyond ``rules.max_range`` of every animal.
    """
    grid, row = scratch.grid, scratch.grid.integers.shape[1]
    if grid.is_sorted:
        count = _sort_by_cell(rules, positions, count, scratch)
    for start in range(0, count, LANES):
        bodies = load(grid.integers, BODY * row + start)
        if grid.is_sorted:
            store(grid.integers, CHANNEL * row + start, gather(channels, bodies))
        for axis in range(2):
            if grid.is_sorted:
                coordinates = gather(positions[axis], bodies)
            else:
                coordinates = load_first(positions[axis], start, count - start)
            integers, fractions = _encode_coordinate(rules, coordinates)
            store(grid.integers, axis * row + start, integers)
            store(grid.fractions, axis * row + start, fractions)
