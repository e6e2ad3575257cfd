"""Walls in cone vision: their own channel, and the bodies that they occlude. Units are as in `vision`."""

from typing import NamedTuple

import numpy as np

from rlmg_envs.arena.space import (
    RADIUS_MARGIN,
    count_tile_rows,
    decode_coordinate,
    get_coordinate,
    is_observer,
    rotate_offset,
)
from rlmg_envs.arena.types import (
    ACROSS,
    ALONG,
    BODY,
    ENTRIES,
    RAYS,
    SIDES,
    SIGHTING_ENDS,
    STEPS_X,
    STEPS_Y,
    TARGETS,
    WALL_ENDS,
    Grid,
    KindRules,
    Layout,
    Scratch,
    X,
    Y,
)
from rlmg_envs.arena.walls import (
    FAR,
    Sides,
    compute_clearance,
    compute_sides,
    find_wall_list,
    get_gap,
    intersect_rays,
    invert_direction,
)
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import cast
from rlmg_envs.compiled.jit import as_int, inline
from rlmg_envs.compiled.lanes import LANES, convert, larger, smaller, where
from rlmg_envs.compiled.memory import get, load, put, store, store_first

_HORIZON = 0.5 * RADIUS_MARGIN
_OCCLUDED_DISTANCE = 2.0  # A distance whose value is negative, so that it never replaces a zero.


class _Observer(NamedTuple):
    x: float
    y: float
    cos: float
    sin: float
    target: int
    """The flat index at which its observation starts."""


@inline
def _create_observer(
    rules: KindRules, grid: Grid, headings: Array, observations: Array, slot: int
) -> _Observer:
    animal = as_int(get(grid.integers[BODY], slot))
    return _Observer(
        decode_coordinate(rules, get_coordinate(grid, X, slot)),
        decode_coordinate(rules, get_coordinate(grid, Y, slot)),
        get(headings, animal),
        get(headings, headings.shape[1] + animal),
        animal * observations.shape[1],
    )


@inline
def _get_wall_sides(scratch: Scratch, wall: int) -> Sides:
    sides, offset = scratch.sightings[SIDES], 4 * wall
    return (
        get(sides, offset),
        get(sides, offset + 1),
        get(sides, offset + 2),
        get(sides, offset + 3),
    )


@inline
def _list_walls(
    rules: KindRules, layout: Layout, scratch: Scratch, observer: _Observer, entry: int, wall: int
) -> int:
    """Append the walls in range from ``entry`` on to ``SIDES``, from index ``wall``; return the end.

    Each one's nearest point becomes a sighting.
    """
    rows, radius = scratch.sightings, rules.vision_radius
    far, steps = 2 * radius, rules.steps_per_length
    while get_gap(layout, entry) <= radius:
        left, bottom, right, top = compute_sides(layout, entry, observer.x, observer.y)
        dx, dy = smaller(larger(left, 0.0), right), smaller(larger(bottom, 0.0), top)
        # Clip the sides far beyond the vision radius, which would lose precision in float32.
        put(rows[SIDES], 4 * wall, larger(left, -far) * steps)
        put(rows[SIDES], 4 * wall + 1, larger(bottom, -far) * steps)
        put(rows[SIDES], 4 * wall + 2, smaller(right, far) * steps)
        put(rows[SIDES], 4 * wall + 3, smaller(top, far) * steps)
        along, across = rotate_offset(
            dx * rules.inverse_diameter, dy * rules.inverse_diameter, observer.cos, observer.sin
        )
        put(rows[ALONG], wall, along)
        put(rows[ACROSS], wall, across)
        put(scratch.vision_indices[TARGETS], wall, observer.target)
        wall, entry = wall + (dx * dx + dy * dy <= radius * radius), entry + 1
    return wall


@inline
def _cast_rays(
    rules: KindRules,
    edges: Array,
    scratch: Scratch,
    observer: _Observer,
    walls: range,
    observations: Array,
) -> None:
    """A wall's nearest point in a cone is its nearest point overall, or lies on the cone's edge."""
    rays, n_channels = scratch.sightings[RAYS], rules.n_channels
    for start in range(0, rules.n_cones + 1, LANES):
        offset = rules.edges_offset + start
        dx, dy = rotate_offset(
            load(edges, offset), load(edges, offset + edges.shape[2]), observer.cos, -observer.sin
        )
        inverse_x, inverse_y = invert_direction(dx), invert_direction(dy)
        nearest = convert(FAR, np.float32)
        for wall in walls:
            nearest = smaller(
                nearest, intersect_rays(_get_wall_sides(scratch, wall), inverse_x, inverse_y)
            )
        nearest *= rules.diameters_per_step
        store(rays, start, where(nearest <= _HORIZON, 1.0 - nearest, 0.0))
    for cone in range(rules.n_cones):
        closeness = larger(get(rays, cone), get(rays, cone + 1))
        put(observations, observer.target + cone * n_channels, closeness)


@inline
def _hide_occluded(scratch: Scratch, observation_size: int, sightings: range, walls: range) -> None:
    """Cancel those ``sightings`` that one of their own observer's ``walls`` occludes."""
    rows, targets = scratch.sightings, scratch.vision_indices[TARGETS]
    for start in range(sightings.start, sightings.stop, LANES):
        dx, dy = load(rows[STEPS_X], start), load(rows[STEPS_Y], start)
        own_targets, along = cast(load(targets, start), np.int32), load(rows[ALONG], start)
        for wall in walls:
            offsets = own_targets - get(targets, wall)
            is_own = (offsets >= 0) & (offsets < observation_size)
            is_hit = compute_clearance(_get_wall_sides(scratch, wall), dx, dy) <= 0.0
            along = where(is_own & is_hit, _OCCLUDED_DISTANCE, along)
        store_first(rows[ALONG], start, sightings.stop - start, along)


@inline
def list_visible_walls(
    rules: KindRules,
    layout: Layout,
    grid: Grid,
    headings: Array,
    scratch: Scratch,
    observations: Array,
    slots: range,
) -> int:
    """Start a pass with a sighting of each wall in range of each observer; return their number.

    The observers are those ``slots`` of ``grid`` that see by ``rules``. ``layout``, ``headings``,
    ``scratch`` and ``observations`` are as in `vision.observe_slots`.
    """
    entries, count = scratch.vision_indices[ENTRIES], as_int(0)
    for offset, slot in enumerate(slots):
        x = decode_coordinate(rules, get_coordinate(grid, X, slot))
        y = decode_coordinate(rules, get_coordinate(grid, Y, slot))
        put(entries, offset, find_wall_list(layout, x, y))
    for offset, slot in enumerate(slots):
        if is_observer(rules, grid, slot):
            observer = _create_observer(rules, grid, headings, observations, slot)
            entry = as_int(get(entries, offset))
            count = _list_walls(rules, layout, scratch, observer, entry, count)
        put(scratch.vision_indices[WALL_ENDS], offset + 1, count)
    put(scratch.vision_indices[SIGHTING_ENDS], 0, count)
    return count


@inline
def _get_range(ends: Array, start: int, stop: int) -> range:
    return range(as_int(get(ends, start)), as_int(get(ends, stop)))


@inline
def apply_walls(
    rules: KindRules,
    layout: Layout,
    grid: Grid,
    headings: Array,
    scratch: Scratch,
    observations: Array,
    slots: range,
) -> None:
    """Write the walls on cone edges to ``observations``, and cancel the occluded sightings.

    ``slots`` must have been scanned. ``rules``, ``layout``, ``grid``, ``headings`` and ``scratch``
    are as in `list_visible_walls`.
    """
    wall_ends, slot_count = scratch.vision_indices[WALL_ENDS], slots.stop - slots.start
    for offset, slot in enumerate(slots):
        walls = _get_range(wall_ends, offset, offset + 1)
        if walls.stop > walls.start:
            observer = _create_observer(rules, grid, headings, observations, slot)
            _cast_rays(rules, layout.edges, scratch, observer, walls, observations)
    for start in range(0, slot_count, count_tile_rows(grid)):
        stop = min(start + count_tile_rows(grid), slot_count)
        sightings = _get_range(scratch.vision_indices[SIGHTING_ENDS], start, stop)
        _hide_occluded(
            scratch, observations.shape[1], sightings, _get_range(wall_ends, start, stop)
        )
