"""Moves, and the initial positions of bodies."""

import math

import numpy as np

from rlmg_envs.arena.space import get_channel, list_near, mask_first_lanes, wrap_coordinate
from rlmg_envs.arena.types import FORWARD, LEFT, KindRules, Layout, Scratch, X, Y
from rlmg_envs.arena.walls import touches_wall
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.jit import as_int, inline, subroutine
from rlmg_envs.compiled.lanes import (
    LANES,
    Lanes,
    bits,
    convert,
    lane,
    lane_numbers,
    lowest_bit,
    where,
)
from rlmg_envs.compiled.memory import get, load_first, store_first
from rlmg_envs.compiled.rng import Key, draw, unit

MAX_SPAWN_ATTEMPTS = 10_000
"""Random positions tried for one body before the world counts as full."""
_ATTEMPTS_WITH_MARGIN = 32
POSITION, ORDER, TIES, STRIKE, BIRTH, GRASS = range(6)
"""The random streams of a tick."""


@inline
def _decode_actions(
    rules: KindRules, actions: Array, first: int, count: int
) -> tuple[Lanes, Lanes, Lanes]:
    """For up to sixteen animals: the cosine and sine of each one's turn, and its stride."""
    if actions.ndim == 1:
        chosen = load_first(actions, first, count)
        sideways = where(chosen == LEFT, rules.turn_sin, -rules.turn_sin)
        is_moving = chosen == FORWARD
        return (
            where(is_moving, 1.0, rules.turn_cos),
            where(is_moving, 0.0, sideways),
            where(is_moving, rules.stride, 0.0),
        )
    cos = sin = strides = convert(0, np.float64)
    for lane_index in range(min(count, LANES)):
        radians = rules.turn * actions[first + lane_index, 0]
        stride = rules.stride * (actions[first + lane_index, 1] + 1.0) / 2
        is_current = lane_numbers() == lane_index
        cos = where(is_current, math.cos(radians), cos)
        sin = where(is_current, math.sin(radians), sin)
        strides = where(is_current, stride, strides)
    return cos, sin, strides


@inline
def move_animals(layout: Layout, positions: Array, headings: Array, actions: Array) -> None:
    """Update one world's ``positions`` and ``headings`` by the rules in ``layout``.

    ``actions`` is ``[animal]``, or ``[animal, 2]`` for a turn and a speed.
    """
    first, n_animals, n_bodies = as_int(0), len(actions), positions.shape[1]
    while first < n_animals:
        rules = layout.rules[get_channel(layout, first)]
        count = min(rules.group_end - first, LANES)
        turn_cos, turn_sin, strides = _decode_actions(rules, actions, first, count)
        cos = load_first(headings, first, count)
        sin = load_first(headings, n_animals + first, count)
        cos, sin = cos * turn_cos - sin * turn_sin, sin * turn_cos + cos * turn_sin
        store_first(headings, first, count, cos)
        store_first(headings, n_animals + first, count, sin)
        x, y = load_first(positions, first, count), load_first(positions, n_bodies + first, count)
        dx, dy = strides * cos, strides * sin
        if layout.has_walls:
            movers, stopped = bits(strides > 0.0) & bits(x >= 0.0) & mask_first_lanes(count), 0
            while movers:
                lane_index, movers = lowest_bit(movers), movers & (movers - 1)
                start = (
                    get(positions, first + lane_index),
                    get(positions, n_bodies + first + lane_index),
                )
                step = lane(dx, lane_index), lane(dy, lane_index)
                stopped |= touches_wall(layout, *start, *step) << lane_index
            if stopped:
                is_free = (stopped >> lane_numbers()) & 1 == 0
                dx, dy = where(is_free, dx, 0.0), where(is_free, dy, 0.0)
        store_first(positions, first, count, wrap_coordinate(x + dx, rules.size))
        store_first(positions, n_bodies + first, count, wrap_coordinate(y + dy, rules.size))
        first += count


@inline
def draw_heading(headings: Array, animal: int, random_bits: Key) -> None:
    """Set the direction of ``animal`` in ``headings`` to a uniform draw from ``random_bits``."""
    angle = 2 * np.pi * unit(random_bits)
    headings[X, animal], headings[Y, animal] = np.cos(angle), np.sin(angle)


@subroutine
def spawn_body(
    layout: Layout, positions: Array, scratch: Scratch, key: Key, body: int, is_reset: int
) -> bool:
    """Draw a position for ``body`` from ``key``, and return whether a free one was found.

    It is written to ``positions``, outside the walls of ``layout`` and beyond the capture radius of
    the body's prey and predators in ``scratch.grid``. If ``is_reset`` is 1, only the preceding
    kinds count, and the first attempts add a margin of two strides.
    """
    rules, key = layout.rules[get_channel(layout, body)], draw(draw(key, POSITION), body)
    end = min(rules.end_adversary, rules.first) if is_reset else rules.end_adversary
    margin = 2 * rules.max_stride * is_reset
    for attempt in range(MAX_SPAWN_ATTEMPTS):
        x = unit(draw(key, 2 * attempt)) * rules.size
        y = unit(draw(key, 2 * attempt + 1)) * rules.size
        radius = rules.max_capture_radius + (margin if attempt < _ATTEMPTS_WITH_MARGIN else 0.0)
        circle = x, y, radius
        if touches_wall(layout, x, y, 0.0, 0.0):
            continue
        adversaries = rules.first_adversary, end, body
        if not (
            rules.first_adversary < end
            and list_near(rules, positions, scratch, circle, adversaries)
        ):
            positions[X, body], positions[Y, body] = x, y
            return True
    return False
