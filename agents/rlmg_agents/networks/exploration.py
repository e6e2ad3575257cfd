"""How a network's outputs stand for actions, and choosing among discrete ones."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import as_int, inline, unless_none
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.rng import Key, draw, unit
from rlmg_envs.compiled.stages import StageKernel
from rlmg_envs.core.choices import Masks, allowed, any_allowed
from rlmg_envs.core.spaces import get_bounds

SETTINGS = [(name, "f8") for name in ("temperature", "epsilon", "epsilon_decay", "epsilon_min")]
COUNTERS = [("n_updates", "i8"), ("diverged", "i8"), ("largest_reward", "f8")]
PLACE = [("key", "u8"), ("first_seat", "i8"), ("n_seats", "i8")]
"""Every learner's record of one policy has these three groups of fields."""

DIVERGENCE = 1e6
"""An output this many times the largest reward (or 1) counts as diverged, as does NaN.

A policy that standardizes its rewards always uses 1.
"""


def get_action_scale(box: spaces.Box) -> tuple[Array, Array]:
    """Return each component's centre and half-width, which convert an output to an action.

    A component without two bounds is left on its own scale, from any bound that it has.
    """
    low, high = get_bounds(box)
    minimum = np.where(np.isinf(low), np.where(np.isinf(high), -1.0, high - 2.0), low).astype(float)
    reach = np.where(np.isinf(high) | (high == low), 1, (high - minimum) / 2)
    return minimum + reach, reach


def get_component_sizes(space: Any) -> list[int]:
    """Return the number of values of each component of a Discrete, MultiDiscrete or MultiBinary space."""
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    return list(map(int, np.ravel(space.nvec if space.shape else space.n)))


@inline
def is_within_bounds(policy: Any, value: float) -> bool:
    unit_size = 1.0 if policy.is_standardizing else max(1.0, policy.largest_reward)
    return bool(abs(value) < DIVERGENCE * unit_size)


_get_masks = unless_none(lambda flags, row: Masks(flags, row * flags.shape[1]))


@inline
def _soft_choice(weights: Array, luck: float) -> int:
    """An index, with a chance in proportion to its weight."""
    total, choice = 0.0, 0
    for weight in weights:
        total += weight
    left = luck * total
    for action, weight in enumerate(weights):
        choice = action if (left >= 0) & (weight > 0) else choice
        left -= weight
    return choice


@inline
def choice_from(
    policy: Any, row: Array, masks: Any, drawn: Key, epsilon: float, weights: Array
) -> int:
    """One seat's action, given its network's outputs. ``weights`` is spare, and as long as they are."""
    choice, top, is_bounded = 0, np.float32(-np.inf), True
    for action in range(len(row)):
        is_bounded &= is_within_bounds(policy, row[action])
        is_best = allowed(masks, action) and row[action] > top
        choice, top = action if is_best else choice, row[action] if is_best else top
    policy.diverged |= not is_bounded
    if policy.diverged or (not policy.temperature and unit(drawn) < epsilon):
        return as_int(any_allowed(drawn, len(row), masks))
    if policy.temperature:
        scale = policy.value_scale if policy.outputs_values else 1.0
        for action in range(len(row)):
            weight = math.exp((row[action] - top) * scale / policy.temperature)
            weights[action] = weight if allowed(masks, action) else 0
        return _soft_choice(weights, unit(drawn))
    return choice


@inline
def epsilon_at(policy: Any, tick: float) -> float:
    decayed = policy.epsilon * math.pow(policy.epsilon_decay, tick)
    return float(max(decayed, min(policy.epsilon, policy.epsilon_min)))


class ChoiceState(NamedTuple):
    """What a stage needs to turn the networks' outputs into actions."""

    policies: Array
    clock: Array
    keys: Array
    first_agent: int
    outputs: Array
    """``[world, agent, output]``"""
    stride: int
    actions: Array
    masks: Array | None
    weights: Array
    """``[output]``: a scratch buffer."""


@StageKernel
def choose_discrete(state: ChoiceState, span: Span) -> None:
    tick = get(state.clock, 0) + span.tick
    for index in range(len(state.policies)):
        policy = state.policies[index]
        epsilon = 0.0 if policy.temperature else epsilon_at(policy, float(tick))
        for world in range(len(state.outputs)):
            key = draw(get(state.keys, world), tick)
            for agent in range(policy.first_seat, policy.first_seat + policy.n_seats):
                row, drawn = world * state.stride + agent, draw(key, state.first_agent + agent)
                values, masks = state.outputs[world, agent], _get_masks(state.masks, row)
                put(
                    state.actions,
                    row,
                    choice_from(policy, values, masks, drawn, epsilon, state.weights),
                )
