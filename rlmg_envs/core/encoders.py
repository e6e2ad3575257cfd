"""Observation encoders: maps from observations to state indices, for policies that keep a table."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import aligned_zeros
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.stages import Phase, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.spaces import as_indices, get_limits, shaped


class EncodedStates(NamedTuple):
    """An agent's state is ``values[world * stride + agent]``, counting within its policy."""

    values: Array
    stride: int

    @classmethod
    def allocate(cls, part: BufferSlice) -> "EncodedStates":
        return cls(aligned_zeros(part.shape[0] * part.shape[1], np.int64), part.shape[1])

    def to_array(self, shape: tuple[int, int]) -> Array:
        """A copy as ``[world, agent]``."""
        return self.values[np.add.outer(np.arange(shape[0]) * self.stride, np.arange(shape[1]))]


class ObservationEncoder:
    """Turns observations into states. A subclass has `__call__`, or else compiled stages."""

    n_states: int
    """Every state is below this."""
    is_shared = False
    """Whether all agents of a world are always in the same state."""
    reads_game = False
    """Whether it reads the game itself, and ignores the observations that it is given."""
    meaning: str | None = None
    """What the states stand for, if not the game's own observation."""

    def __call__(self, observations: Array) -> Array:
        """States ``[world, agent]`` for ``observations[world, agent, ...]``."""
        raise NotImplementedError

    def bind(self, part: BufferSlice, first_world: int) -> tuple[EncodedStates, list[Stage]]:
        """Return the states of ``part``, and the stages that keep them up to date.

        ``first_world`` is the index in the game of the part's first world.
        """
        states = EncodedStates.allocate(part)

        def encode() -> None:
            values = shaped("states", self(part.buffers.observations[part.index]), part.shape)
            states.values[:] = as_indices("states", values, self.n_states).ravel()

        return states, [Stage(encode, Phase.OBSERVE, owner=type(self).__name__)]

    def get_state_counts(self, agent_count: int) -> Array:
        """``[agent]``: how many of the states each one can be in."""
        return np.full(agent_count, self.n_states)


class DiscreteEncoder(ObservationEncoder):
    """For observations that are integers already."""

    def __init__(self, space: "spaces.Discrete[Any]") -> None:
        self.n_states, self._start = int(space.n), int(space.start)

    def __call__(self, observations: Array) -> Array:
        return observations - self._start if self._start else observations

    def bind(self, part: BufferSlice, first_world: int) -> tuple[EncodedStates, list[Stage]]:
        if not part.buffers.is_validated:
            return super().bind(part, first_world)
        return EncodedStates(part.flatten(part.buffers.observations), part.stride), []


class _ProductState(NamedTuple):
    observations: Array
    stride: int
    counts: Array
    encoded: EncodedStates


@StageKernel
def _encode_product(state: _ProductState, span: Span) -> None:
    size, encoded = len(state.counts), state.encoded
    for world in range(span.world_start, span.world_stop):
        for agent in range(span.agent_start, span.agent_stop):
            first, state_index = (world * state.stride + agent) * size, 0
            for index in range(size):
                state_index = state_index * get(state.counts, index) + get(
                    state.observations, first + index
                )
            put(encoded.values, world * encoded.stride + agent, state_index)


class ProductEncoder(ObservationEncoder):
    """For a MultiDiscrete or MultiBinary ``space``: one state for each combination, in C order."""

    def __init__(self, space: spaces.MultiDiscrete | spaces.MultiBinary) -> None:
        self._low, high = get_limits(space)
        self._counts = (high - self._low + 1).astype(np.int64)
        self.n_states = math.prod(self._counts.tolist())

    def __call__(self, observations: Array) -> Array:
        digits = observations.reshape(*observations.shape[:2], -1) - self._low
        return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(digits, 2, 0)), self._counts))

    def bind(self, part: BufferSlice, first_world: int) -> tuple[EncodedStates, list[Stage]]:
        if not part.buffers.is_validated:
            return super().bind(part, first_world)
        observations, encoded = (
            part.flatten(part.buffers.observations),
            EncodedStates.allocate(part),
        )
        state = _ProductState(observations, part.stride, self._counts, encoded)
        return encoded, [
            part.create_stage(_encode_product, Phase.OBSERVE, state, len(self._counts))
        ]


class ConstantEncoder(ObservationEncoder):
    """For policies that ignore their observations."""

    n_states, is_shared = 1, True

    def bind(self, part: BufferSlice, first_world: int) -> tuple[EncodedStates, list[Stage]]:
        return EncodedStates.allocate(part), []
