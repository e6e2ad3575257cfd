"""Converts an arena's settings to the arrays that its kernels read."""

import math
from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from rlmg_envs.arena.settings import Arena
from rlmg_envs.arena.space import RADIUS_MARGIN
from rlmg_envs.arena.table import Kind
from rlmg_envs.arena.types import (
    BODY,
    CHANNEL,
    GAP,
    KEPT,
    MAX_CHANNELS,
    N_INDEX_ROWS,
    N_LISTS,
    N_SIGHTING_ROWS,
    RULES,
    SIGHTINGS_PER_PASS,
    SLOTS_PER_PASS,
    Grid,
    Layout,
    Scratch,
    X,
    Y,
)
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.jit import aligned_zeros
from rlmg_envs.compiled.lanes import HAS_AVX512, LANES, padded
from rlmg_envs.compiled.references import Flag
from rlmg_envs.compiled.tiles import TILE_SIDE

# The cost of sorting by cell for each body and animal, in units of one pair's distance test.
_GRID_COST_PER_BODY, _GRID_COST_PER_ANIMAL = 8, 70
# Of the distance tests, in 4 x 4 tiles of an unsorted grid. Compacting lanes is slower with AVX2.
_TILE_SPEEDUP = 2 if HAS_AVX512 else 1
_BODIES_PER_CELL = 4
_WALL_CELLS_PER_RADIUS = 4


def _count_cells(n_animals: int, n_bodies: int, relative_radius: float, has_gaps: bool) -> int:
    """The cells along each side of the grid, or 0 if it is faster to leave the bodies unsorted."""
    # Sorting, even into one cell, omits vacant indices and the items that no animal is near.
    is_sparse = has_gaps or (
        n_bodies > n_animals and n_animals * math.pi * relative_radius**2 < 0.5
    )
    grid_cost = _GRID_COST_PER_BODY * n_bodies + _GRID_COST_PER_ANIMAL * n_animals
    if grid_cost * (1 if is_sparse else _TILE_SPEEDUP) < n_animals * n_bodies:
        return math.isqrt(n_bodies // _BODIES_PER_CELL)
    return int(is_sparse)


def create_layout(game: Arena, has_gaps: bool) -> Layout:
    """Return the constant arrays of ``game``. ``has_gaps`` says whether bodies can be absent."""
    table, channels = game.table, game.channels
    animals, counts = [kind for kind in table if kind.stride], [kind.capacity for kind in table]
    n_animals, n_bodies = sum(kind.capacity for kind in animals), sum(counts)
    capture_radius, radius, stride = np.max(
        [(kind.capture_radius, kind.vision_radius, kind.stride) for kind in animals], axis=0
    )
    max_range = max(radius, capture_radius + 2 * stride)
    n_cells = _count_cells(n_animals, n_bodies, radius / game.world_size, has_gaps)
    walls = _copy_walls(game, max_range)
    n_wall_cells = max(
        1,
        int(min(_WALL_CELLS_PER_RADIUS * game.world_size / max_range, 8 * len(game.walls) ** 0.5)),
    )
    common = {
        "size": game.world_size,
        "max_capture_radius": capture_radius,
        "max_range": max_range,
        "max_stride": stride,
        "steps_per_length": 2**32 / game.world_size,
        "cells_per_length": n_cells / game.world_size,
        "wall_cells_per_length": n_wall_cells / game.world_size,
        "n_wall_cells": n_wall_cells,
        "n_animals": n_animals,
        "n_bodies": n_bodies,
        "n_cones": game.n_cones,
        "n_channels": len(channels),
        "n_cells": n_cells,
    }
    rules = np.zeros(len(channels), RULES)
    edges = np.zeros((len(channels), 2, padded(game.n_cones + 1)), np.float32)
    for name, value in common.items():
        rules[name] = value
    rules["edges_offset"] = np.arange(len(channels)) * edges[0].size
    for kind in table:
        channel = channels.index(kind.name)
        for name, value in _create_kind_rules(kind, table, channels).items():
            rules[name][channel] = value
        if kind.stride:
            edges[channel] = _compute_cone_edges(kind)
    rules["diameters_per_step"] = rules["inverse_diameter"] / rules["steps_per_length"]
    horizons = rules["vision_radius"] * RADIUS_MARGIN * rules["steps_per_length"]
    rules["squared_step_limit"] = np.minimum(horizons, 2**32) ** 2  # No offset is longer.
    rules["needs_fractions"] = rules["diameters_per_step"] > np.finfo(np.float32).eps / 2
    body_channels = np.repeat([channels.index(kind.name) for kind in table], counts)
    wall_lists = _sort_walls_by_cell(walls, game.world_size, max_range, n_wall_cells)
    return Layout(
        rules,
        body_channels.astype(np.int32),
        edges,
        *wall_lists,
        has_walls=Flag(len(walls) > 0),
        has_confusion=Flag(rules["confusion_radius"].any()),
    )


def _create_kind_rules(
    kind: Kind, table: tuple[Kind, ...], channels: tuple[str, ...]
) -> dict[str, Any]:
    starts = np.cumsum([0, *(other.capacity for other in table)])

    def get_body_range(kinds: Iterable[Kind]) -> tuple[int, int]:
        rows = [table.index(other) for other in kinds if other.capacity]
        return (starts[min(rows)], starts[max(rows) + 1]) if rows else (0, 0)

    def get_traits(other: Kind) -> tuple[float, ...]:
        return other.stride, other.turn, other.vision_radius, other.cone_degrees

    row, prey = table.index(kind), [other for other in table if other.name in kind.eats]
    differing = (n for n in range(row, len(table)) if get_traits(table[n]) != get_traits(kind))
    first_prey, end_prey = get_body_range(prey)
    first_adversary, end_adversary = get_body_range(
        [*prey, *(other for other in table if kind.name in other.eats)]
    )
    turn = math.radians(kind.turn)
    diet = [kind.eats.get(name, 0) for name in channels]
    return {
        "stride": kind.stride,
        "capture_radius": kind.capture_radius,
        "vision_radius": kind.vision_radius,
        "inverse_diameter": 0.5 / kind.vision_radius,
        "turn": turn,
        "turn_cos": math.cos(turn),
        "turn_sin": math.sin(turn),
        "cones_per_radian": 1 / math.radians(kind.cone_degrees),
        "heading_cone": -kind.first_edge / kind.cone_degrees,
        "fan_end": np.inf if kind.has_full_view else kind.n_cones,
        "confusion_radius": kind.confusion_radius or 0,
        "handling_ticks": kind.handling_ticks,
        "max_captures": kind.max_captures if end_prey else 0,
        "first": starts[row],
        "end": starts[row + 1],
        "n_start": kind.n_start,
        "group_end": starts[next(differing, len(table))],
        "first_prey": first_prey,
        "end_prey": end_prey,
        "first_adversary": first_adversary,
        "end_adversary": end_adversary,
        "diet": np.pad(diet, (0, MAX_CHANNELS - len(diet))),
    }


def create_scratch(layout: Layout, has_gaps: bool) -> Scratch:
    """Return one thread's buffers for ``layout``. ``has_gaps`` says whether bodies can be absent."""
    names = ["n_animals", "n_bodies", "n_cells", "n_cones"]
    n_animals, n_bodies, n_cells, n_cones = layout.rules[names].item(0)
    # Empty rows cost little in a small world, and a further kernel variant would cost compile time.
    is_tiled = not n_cells and (2 * n_animals > TILE_SIDE or n_bodies <= LANES)
    n_walls = SLOTS_PER_PASS * (np.diff(layout.wall_starts).max() - 1)
    slot_count = padded(max(n_bodies, MAX_CHANNELS)) + LANES  # Vector loads and stores overrun.
    # The last tile of a pass can exceed its limit by one sighting of each body for each observer.
    n_sightings = 4 * n_walls + SIGHTINGS_PER_PASS + slot_count * (TILE_SIDE if is_tiled else 1)
    n_sightings = padded(max(n_sightings, n_cones + 1))
    grid = Grid(
        integers=aligned_zeros((4, slot_count), np.int32),
        fractions=aligned_zeros((2, slot_count), np.float32),
        cell_starts=np.zeros(n_cells**2 + 1, np.int32),
        has_gaps=Flag(has_gaps),
        is_sorted=Flag(n_cells > 0),
        is_tiled=Flag(is_tiled),
        needs_fractions=Flag(layout.rules["needs_fractions"][layout.rules["stride"] > 0].any()),
    )
    lists = aligned_zeros((N_LISTS, slot_count), np.int32)
    grid.integers[BODY, :n_bodies] = lists[KEPT, :n_bodies] = np.arange(n_bodies)
    grid.integers[CHANNEL, :n_bodies] = layout.channels
    sightings = aligned_zeros((N_SIGHTING_ROWS, n_sightings), np.float32)
    return Scratch(grid, lists, sightings, aligned_zeros((N_INDEX_ROWS, n_sightings), np.int32))


def _compute_cone_edges(kind: Kind) -> Array:
    angles = np.radians(kind.first_edge + kind.cone_degrees * np.arange(padded(kind.n_cones + 1)))
    return np.array([np.cos(angles), np.sin(angles)])


def _copy_walls(game: Arena, max_range: float) -> Array:
    """Each wall and its periodic copies, so that kernels need not wrap them."""
    size = game.world_size
    wrap_count = math.ceil(max_range / size) if game.walls else 0
    shifts = size * np.array(list(product(range(-wrap_count, wrap_count + 1), repeat=2)))
    return np.asarray(np.reshape(game.walls, (-1, 1, 4)) + np.tile(shifts, 2)).reshape(-1, 4)


def _sort_walls_by_cell(
    walls: Array, size: float, max_range: float, side: int
) -> tuple[Array, Array]:
    """`Layout.walls` and `Layout.wall_starts`, so that an animal tests only nearby walls."""
    if not len(walls):
        return np.zeros((0, 5)), np.arange(2)
    width = size / side
    firsts = np.clip((walls[:, :2] - max_range) // width, 0, side).astype(np.int64)
    extents = np.clip((walls[:, 2:] + max_range) // width + 1, 0, side).astype(np.int64) - firsts
    counts = extents.prod(axis=1)
    wall_indices = np.repeat(np.arange(len(walls)), counts)
    position = np.arange(len(wall_indices)) - np.repeat(np.cumsum(counts) - counts, counts)
    corners = firsts[wall_indices] + np.column_stack(np.divmod(position, extents[wall_indices, Y]))
    separations = np.maximum(
        walls[wall_indices, :2] - (corners + 1) * width, corners * width - walls[wall_indices, 2:]
    )
    gaps = np.hypot(*np.maximum(separations, 0).T) - 1e-9 * size  # A lower bound, despite rounding.
    cells = np.r_[corners[:, Y] * side + corners[:, X], np.arange(side**2)]
    entries = np.r_[np.c_[walls[wall_indices], gaps], np.full((side**2, 5), np.inf)]
    order = np.lexsort([entries[:, GAP], cells])
    starts = np.searchsorted(cells[order], np.arange(side**2 + 1))
    return entries[order], starts
