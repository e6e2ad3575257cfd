"""What an actor's outputs stand for: a softmax over each discrete component, or a Gaussian over a box.

An action is kept as a *choice*, a row of float32. A discrete one has, for each component, the action and
then a flag for each action that was forbidden. A continuous one is each component, on a scale that
puts its bounds at -1 and 1, and then for each whether it was clipped: -1, 0 or 1.
"""

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces
from numba.types import NoneType

from rlmg_agents.networks.exploration import (
    ChoiceState,
    choice_from,
    choose_discrete,
    get_action_scale,
    get_component_sizes,
    is_within_bounds,
)
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.functions import exp
from rlmg_envs.compiled.jit import as_int, either, inline
from rlmg_envs.compiled.lanes import LANES, Lanes, convert, lane, lane_numbers, logarithm, where
from rlmg_envs.compiled.memory import gather, get, load, put, store
from rlmg_envs.compiled.rng import Key, draw, unit
from rlmg_envs.compiled.stages import Phase, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.players import Seats

Scratch: TypeAlias = tuple[Array | None, Array]
"""`Distribution.offsets`, and a buffer for the gradients of `evaluate_choices`."""

LEAST_SPREAD = 1e-3
_LOG_ROOT_TAU = math.log(math.tau) / 2
_FORBIDDEN, _NEGLIGIBLE = -1e30, -40.0  # Logits. Slopes that small would be denormal, and slow.
_DEFAULT_OCTAVE_COUNT = 6  # A noise period of 32 ticks.
_FARTHEST = 30.0  # Standard deviations, short of where a tail's probability underflows.


class Scattered(NamedTuple):
    """Sixteen rows of numbers, which start at these flat indices."""

    values: Array
    starts: Lanes


@inline
def column(rows: Scattered, index: int) -> Lanes:
    return convert(gather(rows.values, rows.starts + index), np.float64)


@inline
def _evaluate_softmax(
    outputs: Scattered, choices: Scattered, bounds: tuple[int, int, int], gradients: Array
) -> tuple[Lanes, Lanes]:
    """One component. ``bounds`` are the start and stop of its outputs, and the count of all outputs."""
    start, stop, output_count = bounds
    taken, top = column(choices, start) + start, convert(-np.inf, np.float64)
    for action in range(start, stop):
        logit = where(column(choices, 1 + action) > 0.0, _FORBIDDEN, column(outputs, action))
        top = where(logit > top, logit, top)
        store(gradients, (output_count + action) * LANES, logit)
    total = weighted = chosen = convert(0, np.float64)
    for action in range(start, stop):
        logit = load(gradients, (output_count + action) * LANES) - top
        weight = where(logit > _NEGLIGIBLE, exp(logit), 0.0)
        total, weighted = total + weight, weighted + weight * logit
        chosen = where(taken == action, logit, chosen)
        store(gradients, action * LANES, weight)
    share, log_total = 1.0 / total, logarithm(convert(total, np.float32))
    for action in range(start, stop):
        probability = load(gradients, action * LANES) * share
        logit = load(gradients, (output_count + action) * LANES) - top
        gradient = where(taken == action, 1.0 - probability, 0.0 - probability)
        store(gradients, action * LANES, gradient)
        store(gradients, (output_count + action) * LANES, probability * (weighted * share - logit))
    return chosen - log_total, log_total - weighted * share


def _evaluate_categorical(
    offsets: Array, outputs: Scattered, choices: Scattered, output_count: int, gradients: Array
) -> tuple[Lanes, Lanes]:
    log_probabilities = entropies = convert(0, np.float64)
    for index in range(len(offsets) - 1):
        bounds = get(offsets, index), get(offsets, index + 1), output_count
        component = Scattered(choices.values, choices.starts + index)
        log_probability, entropy = _evaluate_softmax(outputs, component, bounds, gradients)
        log_probabilities, entropies = log_probabilities + log_probability, entropies + entropy
    return log_probabilities, entropies


@inline
def _logistic(output: float) -> float:
    return 1 / (1 + math.exp(-output))


@inline
def _normal(distance: float, side: float, spread: float) -> tuple[float, float, float]:
    """One component's log-probability, and its slopes in the mean and in the log of the spread."""
    if not side:
        density = -distance * distance / 2 - math.log(spread) - _LOG_ROOT_TAU
        return density, distance / spread, distance * distance - 1
    inside = max(-side * distance, -_FARTHEST)
    tail = math.erfc(-inside / math.sqrt(2)) / 2
    hazard = math.exp(-inside * inside / 2 - _LOG_ROOT_TAU) / tail
    return math.log(tail), side * hazard / spread, -inside * hazard


def _evaluate_gaussian(
    offsets: None, outputs: Scattered, choices: Scattered, output_count: int, gradients: Array
) -> tuple[Lanes, Lanes]:
    """The outputs are the means, and then what the logistic function makes standard deviations of.

    A clipped action counts with the whole tail beyond its bound (Fujita and Maeda, "Clipped action
    policy gradient", 2018).
    """
    axis_count, log_probabilities, entropies = (
        output_count // 2,
        convert(0, np.float64),
        convert(0, np.float64),
    )
    for step in range(LANES):
        output_start, choice = lane(outputs.starts, step), lane(choices.starts, step)
        for axis in range(axis_count):
            squashed = _logistic(get(outputs.values, output_start + axis_count + axis))
            spread, side = LEAST_SPREAD + squashed, get(choices.values, choice + axis_count + axis)
            offset = get(choices.values, choice + axis) - get(outputs.values, output_start + axis)
            log_probability, by_mean, by_log_spread = _normal(offset / spread, side, spread)
            is_this = lane_numbers() == step
            log_probabilities += where(is_this, log_probability, 0.0)
            entropies += where(is_this, math.log(spread) + _LOG_ROOT_TAU + 0.5, 0.0)
            widening = squashed * (1 - squashed) / spread
            for part, slope in enumerate((by_mean, by_log_spread * widening, 0.0, widening)):
                gradients[(part * axis_count + axis) * LANES + step] = slope
    return log_probabilities, entropies


evaluate_choices = either(NoneType, _evaluate_gaussian, _evaluate_categorical)
"""Return the log-probabilities and entropies of sixteen steps' choices.

Their gradients in the outputs are written to ``gradients[2, output, step]``.
"""


class _BoxState(NamedTuple):
    """The arrays after ``choice`` are ``[axis]``."""

    choice: ChoiceState
    low: Array
    high: Array
    centre: Array
    reach: Array


@inline
def _draw_noise(
    policy: Any, keys: tuple[Key, Key], tick: int, axes: tuple[int, int], deviation: float
) -> float:
    """Normal pink noise: the sum of draws that are held for 1, 2, 4, ... ticks (Voss and McCartney).

    ``keys`` are those of the agent's tick and of the agent. ``axes`` are an axis and their count.
    """
    (key, agent_key), (axis, axis_count), total = keys, axes, 0.0
    octave_count = policy.octave_count or (_DEFAULT_OCTAVE_COUNT if policy.is_standardizing else 1)
    for octave in range(1, octave_count + 1):
        radius = math.sqrt(-2 * math.log(1 - unit(draw(key, axis_count + axis))))
        total += deviation * radius * math.cos(math.tau * unit(draw(key, axis)))
        stream = draw(agent_key, octave)
        key = draw(stream, (tick + as_int(stream >> np.uint64(32))) >> octave)
    return total / math.sqrt(octave_count)


@StageKernel
def _choose_continuous(state: _BoxState, span: Span) -> None:
    """Without a temperature an action is the mean, or with probability epsilon uniform."""
    choice, axis_count = state.choice, len(state.low)
    tick = get(choice.clock, 0) + span.tick
    for index in range(len(choice.policies)):
        policy = choice.policies[index]
        for world in range(len(choice.outputs)):
            for seat in range(policy.first_seat, policy.first_seat + policy.n_seats):
                row, first = (
                    choice.outputs[world, seat],
                    (world * choice.stride + seat) * axis_count,
                )
                key = draw(draw(choice.keys[world], tick), choice.first_agent + seat)
                keys = key, draw(draw(choice.keys[world], -1), choice.first_agent + seat)
                for output in range(len(row)):
                    policy.diverged |= not is_within_bounds(policy, row[output])
                for axis in range(axis_count):
                    value, uniform = np.float64(row[axis]), unit(draw(key, axis))
                    if policy.diverged or (not policy.temperature and unit(key) < policy.epsilon):
                        value = 2 * uniform - 1
                    elif policy.temperature:
                        spread = LEAST_SPREAD + _logistic(row[axis_count + axis])
                        value += _draw_noise(policy, keys, tick, (axis, axis_count), spread)
                    action = state.centre[axis] + state.reach[axis] * value
                    put(
                        choice.actions,
                        first + axis,
                        min(max(action, state.low[axis]), state.high[axis]),
                    )


class _EncodingState(NamedTuple):
    stride: int
    actions: Array
    choices: Array
    """``[world, seat, :]``"""
    details: Any
    """The masks, the components' offsets, or a box's low, high, centre and reach."""


@StageKernel
def _encode_discrete(state: _EncodingState, span: Span) -> None:
    """With no actions, before the step, it notes the forbidden ones. After it, the one taken."""
    masks, width = state.details, state.choices.shape[2]
    for world in range(span.world_start, span.world_stop):
        for seat in range(span.agent_start, span.agent_stop):
            row, first = (
                world * state.stride + seat,
                (world * state.choices.shape[1] + seat) * width,
            )
            if state.actions.size:
                put(state.choices, first, get(state.actions, row))
                put(state.choices, first + 1 + get(state.actions, row), 0)
            else:
                for action in range(width - 1):
                    put(state.choices, first + 1 + action, not masks[row, action])


@StageKernel
def _encode_continuous(state: _EncodingState, span: Span) -> None:
    (low, high, centre, reach), axis_count = state.details, state.choices.shape[2] // 2
    for world in range(span.world_start, span.world_stop):
        for seat in range(span.agent_start, span.agent_stop):
            for axis in range(axis_count):
                action = np.float64(
                    get(state.actions, (world * state.stride + seat) * axis_count + axis)
                )
                side = 1.0 if action >= high[axis] else -1.0 * (action <= low[axis])
                state.choices[world, seat, axis] = (action - centre[axis]) / reach[axis]
                state.choices[world, seat, axis_count + axis] = side


class _MultiDiscreteState(NamedTuple):
    choice: ChoiceState
    offsets: Array


@StageKernel
def _choose_multi_discrete(state: _MultiDiscreteState, span: Span) -> None:
    choice, offsets, component_count = state.choice, state.offsets, len(state.offsets) - 1
    tick = get(choice.clock, 0) + span.tick
    for index in range(len(choice.policies)):
        policy = choice.policies[index]
        for world in range(len(choice.outputs)):
            for seat in range(policy.first_seat, policy.first_seat + policy.n_seats):
                key = draw(draw(choice.keys[world], tick), choice.first_agent + seat)
                first = (world * choice.stride + seat) * component_count
                for component in range(component_count):
                    start, stop = offsets[component], offsets[component + 1]
                    logits, drawn = choice.outputs[world, seat][start:stop], draw(key, component)
                    weights = choice.weights[start:stop]
                    action = choice_from(policy, logits, None, drawn, policy.epsilon, weights)
                    put(choice.actions, first + component, action)


@StageKernel
def _encode_multi_discrete(state: _EncodingState, span: Span) -> None:
    offsets, component_count = state.details, len(state.details) - 1
    for world in range(span.world_start, span.world_stop):
        for seat in range(span.agent_start, span.agent_stop):
            first = (world * state.stride + seat) * component_count
            for component in range(component_count):
                action = get(state.actions, first + component)
                state.choices[world, seat, offsets[component] + component] = action


class Distribution(ABC):
    """The distribution of the actions of some ``seats``, with ``output_count`` parameters."""

    offsets: Array | None = None
    """``[component + 1]``: where each discrete component's outputs start, and where the last ends."""

    def __init__(self, seats: Seats, output_count: int, choice_size: int) -> None:
        self.output_count = output_count
        self.choices = np.zeros((*seats.shape, choice_size), np.float32)
        """``[world, seat, :]``: the last choice of each."""

    def create_scratch(self) -> Scratch:
        """Return what one thread needs to call `evaluate_choices`."""
        return self.offsets, np.zeros(2 * self.output_count * LANES)

    @abstractmethod
    def bind_choice(self, state: ChoiceState) -> tuple[StageKernel, tuple[Any, ...]]:
        """Return the kernel that chooses the actions, and its state."""

    @abstractmethod
    def create_encoding_stages(self, part: BufferSlice, masks: Array) -> list[Stage]:
        """Return the stages that fill `choices`."""


class Categorical(Distribution):
    def __init__(self, seats: Seats) -> None:
        super().__init__(seats, seats.n_actions, 1 + seats.n_actions)
        self.offsets = np.array([0, seats.n_actions])

    def bind_choice(self, state: ChoiceState) -> tuple[StageKernel, tuple[Any, ...]]:
        return choose_discrete, state

    def create_encoding_stages(self, part: BufferSlice, masks: Array) -> list[Stage]:
        state = _EncodingState(part.stride, part.flatten(part.buffers.actions), self.choices, masks)
        stages = [part.create_stage(_encode_discrete, Phase.LEARN, state, 1)]
        if not masks.size:
            return [Stage(partial(self.choices.fill, 0), Phase.RECALL), *stages]
        noting = state._replace(actions=state.actions[:0])
        phases = Phase.ACT, Phase.RECALL
        return stages + [part.create_stage(_encode_discrete, phase, noting, 2) for phase in phases]


class MultiCategorical(Distribution):
    """Independent components, with ``sizes[component]`` actions each."""

    offsets: Array

    def __init__(self, seats: Seats, sizes: list[int]) -> None:
        self.offsets = np.cumsum([0, *sizes])
        super().__init__(seats, int(self.offsets[-1]), int(self.offsets[-1]) + len(sizes))

    def bind_choice(self, state: ChoiceState) -> tuple[StageKernel, tuple[Any, ...]]:
        return _choose_multi_discrete, _MultiDiscreteState(state, self.offsets)

    def create_encoding_stages(self, part: BufferSlice, masks: Array) -> list[Stage]:
        actions = part.flatten(part.buffers.actions)
        state = _EncodingState(part.stride, actions, self.choices, self.offsets)
        return [part.create_stage(_encode_multi_discrete, Phase.LEARN, state, 2)]


class Gaussian(Distribution):
    def __init__(self, seats: Seats, box: spaces.Box) -> None:
        super().__init__(seats, 2 * box.low.size, 2 * box.low.size)
        bounds = box.low.ravel(), box.high.ravel(), *get_action_scale(box)
        self._bounds = tuple(array.astype(float) for array in bounds)

    def bind_choice(self, state: ChoiceState) -> tuple[StageKernel, tuple[Any, ...]]:
        return _choose_continuous, _BoxState(state, *self._bounds)

    def create_encoding_stages(self, part: BufferSlice, masks: Array) -> list[Stage]:
        actions = part.flatten(part.buffers.actions)
        state = _EncodingState(part.stride, actions, self.choices, self._bounds)
        return [part.create_stage(_encode_continuous, Phase.LEARN, state, 5)]


def create_distribution(seats: Seats) -> Distribution:
    """Return the distribution that fits the action space of ``seats``."""
    space: spaces.Space[Any] = seats.action_space
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return MultiCategorical(seats, get_component_sizes(space))
    if not isinstance(space, spaces.Box):
        return Categorical(seats)
    if space.dtype.kind != "f":
        raise ConfigError(f"actions in {space}: give a Box of floats, or Discrete ones")
    return Gaussian(seats, space)
