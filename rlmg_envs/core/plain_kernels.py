"""The kernel that calls the methods of a `PlainGame`, and those that check what they wrote."""

from typing import NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.aliasing import restrict
from rlmg_envs.compiled.blocks import read_lanes
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import inline, kernel, subroutine
from rlmg_envs.compiled.lanes import LANES, assume, bits
from rlmg_envs.compiled.memory import fill, get, put
from rlmg_envs.compiled.plain import Returns, has_result, method
from rlmg_envs.compiled.plain_records import assume_bytes, view_as_bool
from rlmg_envs.compiled.plain_rng import stream
from rlmg_envs.compiled.references import KnownBytes
from rlmg_envs.compiled.rng import draw
from rlmg_envs.compiled.stages import StageKernel

METHODS = {
    "start": Returns.NOTHING,
    "step": Returns.FLAG,
    "observe": Returns.NOTHING,
    "compute_metrics": Returns.NOTHING,
    "compute_action_masks": Returns.NOTHING,
}
START, STEP, OBSERVE, MEASURE = 1, 2, 4, 8
"""Flags for the methods that one call of `run_game` runs."""

_ALL_LANES = 2**LANES - 1
_MAX_REWARD = float(np.finfo(np.float64).max)
_start, _step, _observe, _compute_metrics, _compute_masks = map(method, METHODS)
_check_start, _check_step, _check_observe, _check_metrics, _check_masks = map(has_result, METHODS)


class GameState(NamedTuple):
    """The arrays are ``[world, ...]``. One that the game does not use has empty rows."""

    game: Array
    """Records: ``self`` for the game's methods."""
    states: Array
    """``state`` for the game's methods."""
    state_bytes: Array
    alive: Array
    observations: Array
    actions: Array
    rewards: Array
    terminated: Array
    masks: Array
    metrics: Array
    episode_keys: Array
    ages: Array
    work: int
    game_bytes: KnownBytes
    state_fields: KnownBytes
    agent_count: int
    metric_count: int
    mask_count: int
    slot_count: int
    state_length: int
    """These five are lengths of the arrays, which may be constants."""
    action_count: int
    """Every action is below it. 0 unless there are a few agents with a few discrete actions."""


@kernel
def validate_methods(
    game: Array, states: Array, actions: Array, rewards: Array, observations: Array, masks: Array
) -> bool:
    """Compile the methods without running them, and return whether ``step`` can terminate."""
    _check_start(game[0], (states[0], stream(0)))
    _check_observe(game[0], (states[0], observations[0]))
    _check_metrics(game[0], (states[0], rewards[0]))
    _check_masks(game[0], (states[0], masks[0]))
    return _check_step(game[0], (states[0], actions[0], rewards[0], stream(0)))


@subroutine
def _run_worlds(state: GameState, span: Span, buffers: tuple[Array, ...]) -> None:
    """``buffers`` are arrays of ``state``, which as parameters can be declared disjoint."""
    states, actions, rewards, observations = restrict(buffers)
    assume(actions.shape[1] == state.agent_count)
    assume(observations.shape[1] == state.agent_count)
    assume(rewards.shape[1] == state.agent_count)
    assume(states.ndim == 1 or states.shape[-1] == state.state_length)
    assume(state.metrics.shape[1] == state.metric_count)
    assume(state.masks.shape[1] == state.mask_count)
    assume(state.alive.shape[1] == state.slot_count)
    for index in range(span.world_start, span.world_stop):
        world = np.uint64(index)  # An unsigned index needs no test for a negative one.
        game, key, values = state.game[world], state.episode_keys[world], states[world]
        assume_bytes(game, state.game_bytes)
        assume_bytes(values, state.state_fields)
        if state.work & STEP:
            # This test lets LLVM remove the bounds and overflow checks that depend on an action.
            for agent in range(state.agent_count if state.action_count else 0):
                if np.uint64(get(actions[world], agent)) >= np.uint64(state.action_count):
                    raise ValueError("an action is outside the game's action_space")
            rng = stream(draw(key, state.ages[world] + 1))
            fill(rewards[world], 0)
            has_terminated = bool(_step(game, (values, actions[world], rewards[world], rng)))
            if has_terminated or state.alive.size:
                fill(state.terminated[world], has_terminated)
        elif state.work & START:
            _start(game, (values, stream(draw(key, 0))))
        if state.work & MEASURE:
            fill(state.metrics[world], 0)
            _compute_metrics(game, (values, state.metrics[world]))
        if state.work & OBSERVE:
            fill(observations[world], 0)
            _observe(game, (values, observations[world]))
            if state.masks.size:
                fill(state.masks[world], 1)
                _compute_masks(game, (values, view_as_bool(state.masks[world])))


@StageKernel
def run_game(state: GameState, span: Span) -> None:
    """One kernel for all methods, so that each is compiled once."""
    if state.work & START:
        for world in range(span.world_start, span.world_stop):
            fill(state.state_bytes[world], 0)
            fill(state.alive[world], 1)
    _run_worlds(state, span, (state.states, state.actions, state.rewards, state.observations))


class OutputState(NamedTuple):
    """The arrays are ``[world, ...]``, and the numbers are the bounds of an observation."""

    rewards: Array
    observations: Array
    minimum: float
    maximum: float


@inline
def _is_within(values: Array, span: Span, minimum: float, maximum: float) -> bool:
    stop, valid = span.world_stop * values.shape[1], _ALL_LANES
    for start in range(span.world_start * values.shape[1], stop, LANES):
        block = read_lanes(values, start, stop - start)
        valid &= bits((block >= minimum) & (block <= maximum))
    return bool(valid == _ALL_LANES)


@StageKernel
def check_outputs(state: OutputState, span: Span) -> None:
    if not _is_within(state.rewards, span, -_MAX_REWARD, _MAX_REWARD):
        raise ValueError("the game's step() gave a reward that is NaN or infinite")
    if not _is_within(state.observations, span, state.minimum, state.maximum):
        raise ValueError("the game's observe() left its observation_space; see check_game")


class IndexState(NamedTuple):
    observations: Array
    """``[world, element]``"""
    counts: Array
    """``[element]``: the number of values of a discrete element, or 0 for any other."""


@StageKernel
def check_indices(state: IndexState, span: Span) -> None:
    """For observations that policies use as indices, where their limits differ."""
    size = len(state.counts)
    for world in range(span.world_start, span.world_stop):
        for start in range(0, size, LANES):
            counts = read_lanes(state.counts, start, size - start)
            values = read_lanes(state.observations, world * size + start, size - start)
            if bits((counts > 0) & ((values < 0) | (values >= counts))):
                raise ValueError("the game's observe() left its observation_space; see check_game")


class MaskState(NamedTuple):
    masks: Array
    action_counts: Array
    """``[agent]``"""
    column_count: int


@StageKernel
def complete_masks(state: MaskState, span: Span) -> None:
    """Forbid the columns beyond an agent's actions. If that leaves none, allow all of its actions."""
    masks, agent_count = state.masks, len(state.action_counts)
    for world in range(span.world_start, span.world_stop):
        for agent in range(agent_count):
            start, allows_any = (world * agent_count + agent) * state.column_count, 0
            action_count = get(state.action_counts, agent)
            for action in range(state.column_count):
                allows_any |= get(masks, start + action) & (action < action_count)
            for action in range(state.column_count):
                is_allowed = get(masks, start + action) | (allows_any ^ 1)
                put(masks, start + action, is_allowed & (action < action_count))
