"""Cone vision. An observation is ``[cone, channel]``, flattened.

Each value is ``1 - distance / (2 * radius)`` for the nearest body of that kind, or 0 for none.
Lengths here are float32, in units of ``2 * radius``.

A pass scans tiles of pairs, and compacts the sightings of many animals into one list. Only those
get a cone and a distance, in a separate loop whose lanes are all in use.
"""

import math

import numpy as np

from rlmg_envs.arena.space import (
    as_tile_columns,
    as_tile_rows,
    compute_steps,
    count_indexed,
    count_tile_rows,
    decode_coordinate,
    get_channel,
    get_coordinate,
    is_observer,
    list_spans,
    load_row,
    load_tile_origins,
    rotate_offset,
)
from rlmg_envs.arena.types import (
    ACROSS,
    ALONG,
    BODY,
    CHANNEL,
    SIGHTING_ENDS,
    SIGHTINGS_PER_PASS,
    SLOTS_PER_PASS,
    SPANS,
    STEPS_X,
    STEPS_Y,
    TARGETS,
    Grid,
    KindRules,
    Layout,
    Scratch,
    X,
    Y,
)
from rlmg_envs.arena.wall_vision import apply_walls, list_visible_walls
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import Block, cast
from rlmg_envs.compiled.functions import bearing
from rlmg_envs.compiled.jit import as_int, inline
from rlmg_envs.compiled.lanes import (
    LANES,
    bits,
    count_bits,
    fused,
    lane_numbers,
    smaller,
    sqrt,
    where,
)
from rlmg_envs.compiled.memory import (
    get,
    load,
    load_first,
    prefetch,
    put,
    store,
    store_chosen,
    store_first,
    view_as,
)
from rlmg_envs.compiled.threads import claim

_SLOTS_PER_CLAIM = 128
_PREFETCH_DISTANCE = 12  # In slots.


@inline
def compute_cone(
    along: Block, across: Block, cones_per_radian: float, heading_cone: float
) -> Block:
    """Return the bearing of ``(along, across)``, in cones from the right edge of cone 0.

    ``cones_per_radian`` and ``heading_cone`` are fields of `RULES`. A result of ``fan_end`` or more
    is in no cone.
    """
    cones = fused(bearing(along, across), cones_per_radian, heading_cone)
    return where(cones < 0.0, cones + 2 * math.pi * cones_per_radian, cones)


@inline
def _write_sightings(rules: KindRules, scratch: Scratch, count: int, observations: Array) -> None:
    """Raise the observation of each of ``count`` sightings to at least its value."""
    alongs, acrosses = scratch.sightings[ALONG], scratch.sightings[ACROSS]
    targets = scratch.vision_indices[TARGETS]
    # LLVM cannot hoist these loads, as the stores could alias them.
    cones_per_radian, heading_cone, fan_end = (
        rules.cones_per_radian,
        rules.heading_cone,
        rules.fan_end,
    )
    last_cone, channel_count = rules.n_cones - 1, rules.n_channels
    for start in range(0, count, LANES):
        along, across = load(alongs, start), load(acrosses, start)
        cones = compute_cone(along, across, cones_per_radian, heading_cone)
        distance = sqrt(fused(along, along, across * across))
        store(alongs, start, where(cones < fan_end, 1.0 - distance, 0.0))
        shift = cast(smaller(cones, last_cone), np.int32) * channel_count
        store(targets, start, cast(load(targets, start), np.int32) + shift)
    store(alongs, count, 0.0)
    store(targets, count, get(targets, 0))
    # Positive floats are ordered like their bits, and integers have faster store forwarding.
    values, observation_bits = view_as(alongs, np.int32), view_as(observations, np.int32)
    for offset in range(0, count, 4):
        target_group = (
            get(targets, offset),
            get(targets, offset + 1),
            get(targets, offset + 2),
            get(targets, offset + 3),
        )
        for lane_index, target in enumerate(target_group):
            put(
                observation_bits,
                target,
                max(get(observation_bits, target), get(values, offset + lane_index)),
            )


@inline
def clear_range(array: Array, start: int, stop: int, prefetch_start: int) -> None:
    """Zero flat ``array[start:stop]``, and prefetch as many elements from ``prefetch_start``."""
    distance = prefetch_start - start
    if stop - start < LANES:
        store_first(array, start, stop - start, 0.0)
    else:
        while start < stop - LANES:
            store(array, start, 0.0)
            prefetch(array, start + distance)
            start += LANES
        store(array, stop - LANES, 0.0)
    prefetch(array, start + distance)


@inline
def _scan_bodies(
    rules: KindRules,
    layout: Layout,
    grid: Grid,
    headings: Array,
    scratch: Scratch,
    observations: Array,
    slots: range,
    count: int,
) -> int:
    """Clear the observations of one tile's ``slots``, and append their sightings from ``count``.

    Returns the new count.
    """
    slot, row_count, observation_size = slots.start, slots.stop - slots.start, observations.shape[1]
    animal, prefetched_animal = slot, slot + _PREFETCH_DISTANCE
    if grid.is_sorted:
        bodies = grid.integers[BODY]
        animal, prefetched_animal = (
            as_int(get(bodies, animal)),
            as_int(get(bodies, prefetched_animal)),
        )
        prefetch(headings, prefetched_animal)
        prefetch(headings, headings.shape[1] + prefetched_animal)
    offset = animal * observation_size
    end = offset + row_count * observation_size
    clear_range(observations, offset, end, prefetched_animal * observation_size)
    x, y = load_tile_origins(grid, X, slot), load_tile_origins(grid, Y, slot)
    cos = load_first(headings, animal, row_count) * rules.diameters_per_step
    sin = load_first(headings, headings.shape[1] + animal, row_count) * rules.diameters_per_step
    cos, sin = as_tile_rows(grid, cast(cos, np.float32)), as_tile_rows(grid, cast(sin, np.float32))
    indices = cast(lane_numbers(), np.int32)
    observers, columns = as_tile_rows(grid, indices + slot), as_tile_columns(grid, indices)
    targets = as_tile_rows(grid, indices * observation_size + offset)
    # Rows beyond `slots` get a limit that no distance meets.
    limits = where(observers < slots.stop, rules.squared_step_limit, np.float32(-1))
    circle = (
        decode_coordinate(rules, get_coordinate(grid, X, slot)),
        decode_coordinate(rules, get_coordinate(grid, Y, slot)),
        rules.vision_radius,
    )
    spans, rows = scratch.lists[SPANS], scratch.sightings
    column_count = LANES // count_tile_rows(grid)
    for span in range(0, list_spans(rules, grid, spans, circle, as_int(0), rules.n_bodies), 2):
        start, stop = as_int(get(spans, span)), as_int(get(spans, span + 1))
        others = columns + start
        while True:
            dx = compute_steps(rules, grid, X, start, x)
            dy = compute_steps(rules, grid, Y, start, y)
            is_other = (others < stop) & ((others == observers) ^ True)
            hits = bits(is_other & (fused(dx, dx, dy * dy) <= limits))
            along, across = rotate_offset(dx, dy, cos, sin)
            channels = as_tile_columns(grid, load_row(grid, CHANNEL, start))
            store_chosen(rows[ALONG], count, hits, along)
            store_chosen(rows[ACROSS], count, hits, across)
            store_chosen(scratch.vision_indices[TARGETS], count, hits, targets + channels)
            if layout.has_walls:
                store_chosen(rows[STEPS_X], count, hits, dx)
                store_chosen(rows[STEPS_Y], count, hits, dy)
            count += count_bits(hits)
            start, others = start + column_count, others + column_count
            if start >= stop:
                break
    return count


@inline
def _observe_pass(
    rules: KindRules,
    layout: Layout,
    grid: Grid,
    headings: Array,
    scratch: Scratch,
    observations: Array,
    slots: range,
) -> int:
    """Observe for the leading ``slots`` whose animals see by ``rules``. Returns the next slot."""
    count = as_int(0)
    if layout.has_walls:
        count = list_visible_walls(rules, layout, grid, headings, scratch, observations, slots)
    stop, limit = slots.start, count + SIGHTINGS_PER_PASS
    while stop < slots.stop and count < limit:
        slot, stop = stop, min(stop + count_tile_rows(grid), slots.stop)
        if is_observer(rules, grid, slot):
            tile = range(slot, stop if grid.is_tiled else slot + 1)
            count = _scan_bodies(rules, layout, grid, headings, scratch, observations, tile, count)
        if layout.has_walls:
            put(scratch.vision_indices[SIGHTING_ENDS], stop - slots.start, count)
    if layout.has_walls:
        apply_walls(rules, layout, grid, headings, scratch, observations, range(slots.start, stop))
    _write_sightings(rules, scratch, count, observations)
    return stop


@inline
def observe_slots(
    layout: Layout,
    grid: Grid,
    headings: Array,
    scratch: Scratch,
    observations: Array,
    start: int,
    stop: int,
) -> None:
    """Fill ``observations[animal]`` for the slots from ``start`` to ``stop`` of ``grid``.

    ``grid`` must be up to date, and ``headings`` of the same world of ``layout``. ``scratch`` is
    the calling thread's.
    """
    first = as_int(0)
    while first < len(observations):
        rules, slot, end = layout.rules[get_channel(layout, first)], start, stop
        if not grid.is_sorted:
            slot, end = max(start, first), min(stop, rules.group_end)
        while slot < end:
            slots = range(slot, min(slot + SLOTS_PER_PASS, end))
            slot = _observe_pass(rules, layout, grid, headings, scratch, observations, slots)
        first = rules.group_end


@inline
def claim_slots(queue: Array, thread: int, layout: Layout, grid: Grid) -> tuple[int, int]:
    """Return the start and stop of the next slots of ``grid`` for ``thread``; equal when none is left.

    The threads that observe one world of ``layout`` share the task counters ``queue``.
    """
    count = count_indexed(layout.rules[0], grid)
    start = claim(queue, thread, -(-count // _SLOTS_PER_CLAIM)) * _SLOTS_PER_CLAIM
    return start, min(start + _SLOTS_PER_CLAIM, count) if start >= 0 else start
