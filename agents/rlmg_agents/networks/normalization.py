"""Running statistics that make a policy independent of the units of observations and rewards.

Each policy has a float64 array ``statistics[field, column]``. The columns are its inputs, any state
that its critic sees, and two for rewards: of the steps that do not terminate, and of those that do.

Replay memories and rollouts store float32 differences from a fixed `ORIGIN`, so a large offset costs
no precision. They are standardized when they are used, with the statistics of that time.

Subtracting the mean reward would change the optimal policy wherever episodes terminate. Instead,
values are measured from ``value_offset``: the constant value function whose temporal-difference (TD)
errors have mean 0. A standardized reward is that TD error in units of its standard deviation,
``value_scale``. This is reward shaping by a constant potential, which preserves the optimal policy::

    standardized reward = (reward + gamma * not_terminated * value_offset - value_offset) / value_scale
    value = value_offset + value_scale * standardized value
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import inline, kernel, subroutine
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.stages import StageKernel

COUNT, ORIGIN, MEAN, VARIANCE, SCALE = range(5)
FIELD_COUNT, REWARD_COLUMN_COUNT = 5, 2
INPUT_VARIANCE, CLIP = 1 / 3, 6.0
"""A standardized input has the variance of a uniform one in [-1, 1], and this maximum magnitude."""
WARMUP_SAMPLE_COUNT, SCALE_TOLERANCE = 4096, 4.0
"""After the warm-up an input's mean is fixed, and its scale changes only as far as is needed to stay
within this factor of its deviation about that mean.

Statistics that follow the policy's own drift shift its set point and undo the feedback that it learns.
"""

IDENTITY = {
    "is_standardizing": 0,
    "value_offset": 0.0,
    "value_scale": 1.0,
    "reward_factor": 1.0,
    "continuing_shift": 0.0,
    "terminal_shift": 0.0,
}
"""The fields of a policy record that derive from its statistics, for a policy that has none."""
FIELDS = [
    *((name, type(value)) for name, value in IDENTITY.items()),
    ("first_column", "i8"),  # A one-hot observation is not standardized.
    ("outputs_values", "i8"),  # Whether the acting network's outputs are values, not logits.
]


@inline
def _add_sample(statistics: Array, column: int, value: float, origin: float) -> None:
    """Welford's algorithm, which gives a constant column a variance of exactly 0."""
    count, deviation = statistics[COUNT, column] + 1, value - statistics[MEAN, column]
    if count == 1:
        statistics[ORIGIN, column] = origin
    statistics[COUNT, column] = count
    if count <= WARMUP_SAMPLE_COUNT or column >= statistics.shape[1] - REWARD_COLUMN_COUNT:
        statistics[MEAN, column] += deviation / count
    square = deviation * (value - statistics[MEAN, column])
    statistics[VARIANCE, column] += (square - statistics[VARIANCE, column]) / count


@inline
def _invert(value: float) -> float:
    return 1 / value if value else 0.0


@subroutine
def _update_scales(policy: Any, statistics: Array) -> None:
    """Recompute what derives from the counts, means and variances of one policy."""
    for column in range(policy.first_column, statistics.shape[1]):
        scale = _invert(math.sqrt(statistics[VARIANCE, column] / INPUT_VARIANCE))
        if statistics[COUNT, column] > WARMUP_SAMPLE_COUNT:
            previous = statistics[SCALE, column] or scale
            scale = min(max(previous, scale / SCALE_TOLERANCE), scale * SCALE_TOLERANCE)
        statistics[SCALE, column] = scale
    terminal = statistics[COUNT, -1] / max(statistics[COUNT, -2] + statistics[COUNT, -1], 1.0)
    continuing = 1 - terminal
    mean_reward = continuing * statistics[MEAN, -2] + terminal * statistics[MEAN, -1]
    offset = mean_reward * _invert(1 - policy.gamma * continuing)
    gap = statistics[MEAN, -2] + policy.gamma * offset - statistics[MEAN, -1]
    variance = continuing * statistics[VARIANCE, -2] + terminal * statistics[VARIANCE, -1]
    policy.value_offset = offset
    policy.value_scale = math.sqrt(variance + continuing * terminal * gap * gap)
    policy.reward_factor = _invert(policy.value_scale)
    policy.continuing_shift = statistics[ORIGIN, -2] - (1 - policy.gamma) * offset
    policy.terminal_shift = statistics[ORIGIN, -1] - offset
    if policy.outputs_values and not (policy.value_scale or terminal):
        # While all rewards are equal, they would standardize to 0, and exploration would stall.
        # With -1, an untried one-hot state looks best; with 1, an input far from the mean does.
        policy.reward_factor, policy.continuing_shift = 1.0, -1.0 if policy.first_column else 1.0


@kernel
def update_scales(policy: Any, statistics: Array) -> None:
    _update_scales(policy, statistics)


class _StepState(NamedTuple):
    """The observations and states are ``[world, agent, :]``."""

    policies: Array
    statistics: Array
    observations: Array
    next_observations: Array
    states: Array
    rewards: Array
    stored: Any
    """The `StoredStep` to fill."""


@StageKernel
def add_step(state: _StepState, span: Span) -> None:
    """Add one step of every present agent to the statistics, and store it relative to their origins."""
    step, (world_count, _, input_count) = state.stored, state.observations.shape
    for index in range(len(state.policies)):
        policy, statistics = state.policies[index], state.statistics[index]
        for world in range(world_count):
            for agent in range(policy.first_seat, policy.first_seat + policy.n_seats):
                row, observation = world * step.stride + agent, state.observations[world, agent]
                if step.present.size and not get(step.present, row):
                    continue
                reward, reward_column = get(state.rewards, row), statistics.shape[1] - 2
                reward_column += get(step.terminated, row)
                if policy.is_standardizing:
                    for column in range(policy.first_column, input_count):
                        _add_sample(statistics, column, observation[column], observation[column])
                    # All policies store the same next state, so its origin is 0.
                    for offset in range(state.states.shape[2]):
                        value = np.float64(state.states[world, agent, offset])
                        _add_sample(statistics, input_count + offset, value, 0.0)
                    _add_sample(statistics, reward_column, reward, reward)
                put(step.rewards, row, reward - statistics[ORIGIN, reward_column])
                _subtract_origin(statistics, observation, step.observations[world, agent])
                after = state.next_observations[world, agent]
                _subtract_origin(statistics, after, step.next_observations[world, agent])
        if policy.is_standardizing:
            _update_scales(policy, statistics)


@inline
def _subtract_origin(statistics: Array, source: Array, target: Array) -> None:
    origins = statistics[ORIGIN]
    for column in range(len(source)):
        put(target, column, get(source, column) - get(origins, column))


@inline
def standardize_reward(policy: Any, reward: float, not_terminated: float) -> float:
    """Convert a stored reward. A policy without statistics gets it unchanged."""
    shift = policy.continuing_shift if not_terminated else policy.terminal_shift
    return float((reward + shift) * policy.reward_factor)


@inline
def _standardize_row(policy: Any, statistics: Array, row: Array, column_count: int) -> None:
    for offset in range(policy.first_column, column_count):
        column = np.uint64(offset)  # An unsigned index lets the loop vectorize.
        centered = row[column] + (statistics[ORIGIN, column] - statistics[MEAN, column])
        row[column] = min(max(centered * statistics[SCALE, column], -CLIP), CLIP)


@subroutine
def standardize_rows(policy: Any, statistics: Array, rows: Array) -> None:
    """Standardize in place the stored inputs at the start of each of one policy's ``rows``."""
    for index in range(len(rows) if policy.is_standardizing else 0):
        _standardize_row(policy, statistics, rows[index], statistics.shape[1] - REWARD_COLUMN_COUNT)


class _InputState(NamedTuple):
    policies: Array
    statistics: Array
    owners: Array
    """``[agent]``: its policy."""
    observations: Array
    inputs: Array


@StageKernel
def standardize_inputs(state: _InputState, span: Span) -> None:
    """Fill ``inputs[world, agent]``, each with its own policy's statistics."""
    for world in range(span.world_start, span.world_stop):
        for agent in range(span.agent_start, span.agent_stop):
            index, row = state.owners[agent], state.inputs[world, agent]
            policy, statistics = state.policies[index], state.statistics[index]
            _subtract_origin(statistics, state.observations[world, agent], row)
            if policy.is_standardizing:
                _standardize_row(policy, statistics, row, len(row))


class Normalizer:
    """The statistics of a population, and the `FIELDS` of its policy records."""

    def __init__(self, policies: Array, column_count: int, is_enabled: bool) -> None:
        """``column_count`` counts inputs and state. New policies standardize if ``is_enabled``."""
        self._policies, self._is_enabled = policies, is_enabled
        self.statistics = np.zeros((len(policies), FIELD_COUNT, column_count + REWARD_COLUMN_COUNT))
        self.is_active = False
        """False if no policy has ever had statistics, so that callers can skip all of this."""
        for index in range(len(policies)):
            self.reset_policy(index)

    def create_input_state(self, observations: Array, inputs: Array) -> _InputState:
        """For `standardize_inputs`."""
        owners = np.repeat(np.arange(len(self._policies)), self._policies["n_seats"])
        return _InputState(self._policies, self.statistics, owners, observations, inputs)

    def create_step_state(self, *arrays: Any) -> _StepState:
        """For `add_step`, from the fields that follow the statistics."""
        return _StepState(self._policies, self.statistics, *arrays)

    def reset_policy(self, index: int) -> None:
        """Give a policy the statistics of a new one."""
        self.set_statistics(index, np.zeros_like(self.statistics[0]) if self._is_enabled else None)

    def has_samples(self, index: int) -> bool:
        return bool(self.statistics[index, COUNT].any())

    def get_statistics(self, index: int) -> Array | None:
        """Return a copy of a policy's statistics, or None if it takes its inputs unchanged."""
        return self.statistics[index].copy() if self._policies[index]["is_standardizing"] else None

    def set_statistics(self, index: int, statistics: Array | None) -> None:
        """The reverse of `get_statistics`."""
        policy = self._policies[index]
        self.statistics[index] = 0 if statistics is None else statistics
        for name, value in IDENTITY.items():
            policy[name] = value
        if statistics is not None:
            policy["is_standardizing"] = self.is_active = True
            update_scales(policy, self.statistics[index])

    def adopt_statistics(self, index: int, statistics: Array | None) -> None:
        """`set_statistics` for another policy's, keeping the origins that stored steps depend on."""
        if statistics is not None:
            statistics, current = np.array(statistics, np.float64), self.statistics[index]
            np.copyto(statistics[ORIGIN], current[ORIGIN], where=current[COUNT] > 0)
        self.set_statistics(index, statistics)
