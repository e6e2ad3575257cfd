"""A tick of an arena with fixed populations: move, capture, respawn the captured, observe."""

from typing import NamedTuple

import numpy as np

from rlmg_envs.arena.hunting import capture_prey
from rlmg_envs.arena.moving import ORDER, draw_heading, move_animals, spawn_body
from rlmg_envs.arena.space import count_indexed, get_channel, update_grid
from rlmg_envs.arena.types import CAUGHT, Layout, Scratch, State
from rlmg_envs.arena.vision import claim_slots, clear_range, observe_slots
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.atomics import LINE
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import as_int, inline
from rlmg_envs.compiled.lanes import LANES, bits, lowest_bit
from rlmg_envs.compiled.memory import fill, get, load, put
from rlmg_envs.compiled.rng import Key, draw
from rlmg_envs.compiled.stages import StageKernel
from rlmg_envs.compiled.threads import ScratchPool


class ArenaState(NamedTuple):
    """The kernel state that all arenas' stages share."""

    layout: Layout
    bodies: State
    scratch: ScratchPool
    """A pool of `Scratch`."""
    ages: Array
    is_full: Array
    """``[world]``: whether a body has found no free position."""
    actions: Array
    rewards: Array
    observations: Array
    queue: Array
    """For threads that share the vision of a lone world. Empty if each world is one thread's."""
    is_stepping: bool
    """If not, the animals only observe."""


@inline
def _resolve_captures(
    layout: Layout, positions: Array, tallies: Array, scratch: Scratch, key: Key, rewards: Array
) -> bool:
    """Reward each capture, respawn the prey, and clear ``CAUGHT``. False if the world is full."""
    rules, caught, has_spawned = layout.rules[0], scratch.lists[CAUGHT], True
    for block in range(0, rules.n_bodies, LANES):
        captured = bits(load(caught, block) > 0)
        while captured:
            prey = block + lowest_bit(captured)
            hunter = as_int(caught[prey]) - 1
            caught[prey], captured = 0, captured & (captured - 1)
            meal_value = layout.rules[get_channel(layout, hunter)].diet[layout.channels[prey]]
            rewards[hunter] += meal_value
            tallies[int(meal_value < 0), hunter] += 1
            if prey < rules.n_animals:
                rewards[prey] -= 1
                tallies[1, prey] += 1
            has_spawned = has_spawned and spawn_body(
                layout, positions, scratch, key, prey, as_int(0)
            )
    return has_spawned


@StageKernel
def reset_bodies(state: ArenaState, span: Span) -> None:
    """Position the bodies of ``state`` in the worlds of ``span``, so that no first step captures."""
    layout, bodies, scratch = state.layout, state.bodies, state.scratch[span.thread]
    for world in range(span.world_start, span.world_stop):
        positions, key = bodies.positions[world], draw(bodies.keys[world], 0)
        fill(positions, np.nan)
        fill(bodies.headings[world], 0.0)
        fill(bodies.tallies[world], 0)
        fill(bodies.waits[world], 0)
        for channel in range(len(layout.rules)):
            rules = layout.rules[channel]
            if rules.first_adversary < min(rules.end_adversary, rules.first):
                update_grid(
                    rules,
                    layout.channels,
                    positions,
                    min(rules.end_adversary, rules.first),
                    scratch,
                )
            for body in range(rules.first, rules.first + rules.n_start):
                if not spawn_body(layout, positions, scratch, key, body, as_int(1)):
                    state.is_full[world] = True
                    return
                if body < rules.n_animals:
                    draw_heading(bodies.headings[world], body, draw(draw(key, ORDER), body))


@StageKernel
def step_arena(state: ArenaState, span: Span) -> None:
    """Step the worlds of ``span`` if ``state.is_stepping``, and write their observations."""
    layout, bodies, scratch = state.layout, state.bodies, state.scratch[span.thread]
    rules = layout.rules[0]
    # A separate loop, so that the cache misses of successive worlds overlap.
    for world in range(span.world_start, span.world_stop if state.is_stepping else 0):
        move_animals(layout, bodies.positions[world], bodies.headings[world], state.actions[world])
    for world in range(span.world_start, span.world_stop):
        if state.is_full[world]:  # Its reset has failed, and left bodies without positions.
            return
        positions, headings = bodies.positions[world], bodies.headings[world]
        # The grid is built before the captures, and again if they have moved anything.
        may_capture = state.is_stepping
        while True:
            update_grid(rules, layout.channels, positions, rules.n_bodies, scratch)
            if not may_capture:
                break
            key, rewards = draw(bodies.keys[world], state.ages[world] + 1), state.rewards[world]
            clear_range(rewards, as_int(0), len(rewards), len(rewards))
            if not capture_prey(layout, positions, headings, bodies.waits[world], scratch, key):
                break
            if not _resolve_captures(
                layout, positions, bodies.tallies[world], scratch, key, rewards
            ):
                state.is_full[world] = True
            may_capture = False
        if state.queue.size:
            fill(state.queue, 0)
        else:
            grid, observations = scratch.grid, state.observations[world]
            observe_slots(
                layout, grid, headings, scratch, observations, as_int(0), count_indexed(rules, grid)
            )


@StageKernel
def observe_in_parallel(state: ArenaState, span: Span) -> None:
    """Observe as ``span.part`` in the only world of ``state``, from thread 0's grid."""
    layout, grid, scratch = state.layout, state.scratch[0].grid, state.scratch[span.thread]
    while True:
        start, stop = claim_slots(state.queue[: span.part_count * LINE], span.part, layout, grid)
        if start == stop:
            return
        observe_slots(
            layout, grid, state.bodies.headings[0], scratch, state.observations[0], start, stop
        )


class TeamState(NamedTuple):
    share: float
    stride: int
    rewards: Array
    active: Array


@StageKernel
def share_rewards(team: TeamState, span: Span) -> None:
    """Pool ``team.share`` of one species' rewards among its active animals, in the worlds of ``span``."""
    for world in range(span.world_start, span.world_stop):
        rows = range(world * team.stride, world * team.stride + span.agent_stop)
        total, count = 0.0, 0
        for row in rows:
            total += get(team.rewards, row)
            count += get(team.active, row) if team.active.size else 1
        for row in rows:
            mean = total / max(count, 1) * (get(team.active, row) if team.active.size else 1)
            reward = get(team.rewards, row)
            put(team.rewards, row, reward + team.share * (mean - reward))
