"""Captures of prey by hunters."""

import math

import numpy as np

from rlmg_envs.arena.moving import ORDER, STRIKE, TIES
from rlmg_envs.arena.space import (
    compute_offset,
    get_channel,
    list_near,
    may_reach_prey,
    rotate_offset,
)
from rlmg_envs.arena.types import ATTACKERS, CAUGHT, NEAR, KindRules, Layout, Scratch, X, Y
from rlmg_envs.arena.vision import compute_cone
from rlmg_envs.arena.walls import touches_wall
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.jit import as_int, inline, subroutine
from rlmg_envs.compiled.memory import get
from rlmg_envs.compiled.rng import Key, below, draw, unit
from rlmg_envs.compiled.tiles import TILE_SIDE


@inline
def _list_prey(
    rules: KindRules, positions: Array, scratch: Scratch, hunter: int, radius: float
) -> int:
    circle = get(positions, hunter), get(positions, rules.n_bodies + hunter), radius
    return list_near(rules, positions, scratch, circle, (rules.first_prey, rules.end_prey, hunter))


@subroutine
def _list_free_prey(
    layout: Layout, positions: Array, scratch: Scratch, hunter: int, radius: float
) -> int:
    """List in ``NEAR`` what a hunter eats, if it is not yet caught or behind a wall; count them."""
    rules, near, count = layout.rules[get_channel(layout, hunter)], scratch.lists[NEAR], 0
    x, y = positions[X, hunter], positions[Y, hunter]
    for prey in near[: _list_prey(rules, positions, scratch, hunter, radius)]:
        dx, dy = compute_offset(positions, rules.size, x, y, as_int(prey))
        is_free = rules.diet[layout.channels[prey]] and not scratch.lists[CAUGHT, prey]
        if is_free and not touches_wall(layout, x, y, dx, dy):
            near[count] = prey
            count += 1
    return count


@inline
def _compute_body_offset(
    rules: KindRules, positions: Array, body: int, other: int
) -> tuple[float, float]:
    return compute_offset(positions, rules.size, positions[X, body], positions[Y, body], other)


@inline
def _find_nearest(rules: KindRules, positions: Array, near: Array, key: Key, hunter: int) -> int:
    """The nearest of some prey, or -1. Equal distances are decided at random."""
    best, nearest, best_tie_draw = as_int(-1), np.inf, 0.0
    for prey in near:
        dx, dy = _compute_body_offset(rules, positions, hunter, as_int(prey))
        distance, tie_draw = dx * dx + dy * dy, unit(draw(key, prey))
        if distance < nearest or (distance == nearest and tie_draw > best_tie_draw):
            best, nearest, best_tie_draw = as_int(prey), distance, tie_draw
    return best


@inline
def _attack(
    layout: Layout, positions: Array, headings: Array, scratch: Scratch, key: Key, hunter: int
) -> int:
    """Attack the nearest prey in range. Returns 1 for a capture, 0 for a miss, and -1 for no prey."""
    rules, near = layout.rules[get_channel(layout, hunter)], scratch.lists[NEAR]
    n_near = _list_free_prey(layout, positions, scratch, hunter, rules.capture_radius)
    target = _find_nearest(rules, positions, near[:n_near], draw(key, TIES), hunter)
    if target < 0:
        return -1
    if layout.has_confusion and rules.confusion_radius:
        neighbour_count = 1
        for other in near[
            : _list_free_prey(layout, positions, scratch, hunter, rules.vision_radius)
        ]:
            dx, dy = _compute_body_offset(rules, positions, target, as_int(other))
            if other != target and dx * dx + dy * dy <= rules.confusion_radius**2:
                dx, dy = _compute_body_offset(rules, positions, hunter, as_int(other))
                along, across = rotate_offset(dx, dy, headings[X, hunter], headings[Y, hunter])
                cone = compute_cone(along, across, rules.cones_per_radian, rules.heading_cone)
                neighbour_count += cone < rules.fan_end
        if unit(draw(draw(key, STRIKE), hunter)) * neighbour_count >= 1:
            return 0
    scratch.lists[CAUGHT, target] = hunter + 1
    return 1


@inline
def capture_prey(
    layout: Layout, positions: Array, headings: Array, waits: Array, scratch: Scratch, key: Key
) -> bool:
    """Let the hunters with prey in range attack in random order; return whether any succeeded.

    ``positions``, ``headings`` and ``waits`` are one world's of ``layout``, and ``key`` is the
    tick's. In ``scratch``, ``CAUGHT[prey]`` becomes its hunter's index plus one, which the caller
    must clear.
    """
    attackers, attacker_count, any_caught = scratch.lists[ATTACKERS], 0, False
    for channel in range(len(layout.rules)):
        rules = layout.rules[channel]
        for first in range(rules.first, rules.end if rules.max_captures else 0, TILE_SIDE):
            hunters = range(first, min(first + TILE_SIDE, rules.end))
            if not (rules.handling_ticks or may_reach_prey(rules, scratch.grid, hunters)):
                continue
            for hunter in hunters:
                if math.isnan(get(positions, hunter)):
                    continue
                if rules.handling_ticks and waits[hunter]:
                    waits[hunter] -= 1
                elif _list_prey(rules, positions, scratch, hunter, rules.capture_radius):
                    random_bits = draw(draw(key, ORDER), hunter)
                    order_index = as_int(below(random_bits, np.uint64(attacker_count + 1)))
                    attackers[attacker_count] = attackers[order_index]
                    attackers[order_index] = hunter
                    attacker_count += 1
    for order_index in range(attacker_count):
        hunter = as_int(attackers[order_index])
        rules = layout.rules[get_channel(layout, hunter)]
        for _ in range(0 if scratch.lists[CAUGHT, hunter] else rules.max_captures):
            outcome = _attack(layout, positions, headings, scratch, key, hunter)
            if outcome >= 0 and rules.handling_ticks:
                waits[hunter] = rules.handling_ticks
            if outcome <= 0:
                break
            any_caught = True
    return any_caught
