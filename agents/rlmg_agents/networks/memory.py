"""What each agent remembers of its episode: its last observations, and a GRU's hidden state.

A memory advances when its agent has an outcome, so an agent that waits for its turn keeps it. It is
cleared when the agent terminates or is truncated, which precedes any birth in its slot. It is also
cleared when an observation is not the one that the last step led to, as after a manual reset.
"""

import math
from typing import NamedTuple

import numpy as np

from rlmg_agents.networks.gru import Recurrence
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import aligned_zeros, inline
from rlmg_envs.compiled.lanes import LANES, padded
from rlmg_envs.compiled.memory import fill, get, load, put, store
from rlmg_envs.compiled.stages import Phase, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice

_EMPTY, _RUNNING, _AWAITING_OUTCOME = range(3)


class _MemoryState(NamedTuple):
    """The arrays before `stride` are ``[world, agent, ...]``, and the rest flattened step buffers."""

    observations: Array
    inputs: Array
    frames: Array
    hidden: Array
    next_hidden: Array
    statuses: Array
    stride: int
    present: Array
    terminated: Array
    truncated: Array
    status_after_acting: int


@inline
def _advance(state: _MemoryState, world: int, agent: int) -> None:
    frames, observation = state.frames[world, agent], state.observations[world, agent]
    kept_count = len(frames) - len(observation)
    for index in range(kept_count):
        put(frames, index, get(frames, index + len(observation)))
    for index in range(len(observation)):
        put(frames, kept_count + index, get(observation, index))
    for unit in range(0, state.hidden.shape[2], LANES):
        store(state.hidden[world, agent], unit, load(state.next_hidden[world, agent], unit))


@inline
def _write_inputs(state: _MemoryState, world: int, agent: int) -> None:
    frames, inputs = state.frames[world, agent], state.inputs[world, agent]
    for index in range(len(frames)):
        put(inputs, index, get(frames, index))


@StageKernel
def _recall_frames(state: _MemoryState, span: Span) -> None:
    for world in range(span.world_start, span.world_stop):
        for agent in range(span.agent_start, span.agent_stop):
            frames, observation = state.frames[world, agent], state.observations[world, agent]
            if state.statuses[world, agent] == _AWAITING_OUTCOME:
                _advance(state, world, agent)
            last_start = len(frames) - len(observation)
            is_running = state.statuses[world, agent] != _EMPTY
            for index in range(len(observation)):
                is_running &= get(frames, last_start + index) == get(observation, index)
            if not is_running:
                fill(state.hidden[world, agent], 0)
                for index in range(len(frames)):
                    put(frames, index, get(observation, index % len(observation)))
            state.statuses[world, agent] = state.status_after_acting
            _write_inputs(state, world, agent)


@StageKernel
def _store_frames(state: _MemoryState, span: Span) -> None:
    for world in range(span.world_start, span.world_stop):
        for agent in range(span.agent_start, span.agent_stop):
            row = world * state.stride + agent
            if not state.present.size or get(state.present, row):
                _advance(state, world, agent)
                _write_inputs(state, world, agent)
                if get(state.terminated, row) | get(state.truncated, row):
                    state.statuses[world, agent] = _EMPTY


class EpisodeMemory:
    """For each ``[world, agent]`` in ``shape``, ``frame_count`` observations and ``unit_count`` units."""

    def __init__(
        self, shape: tuple[int, int], observation_size: int, frame_count: int, unit_count: int
    ) -> None:
        require_memory(
            math.prod(shape) * (40 * frame_count * observation_size + 8 * unit_count),
            f"stacks of {frame_count:,} observations",
            "lower frame_stack, or play fewer worlds",
        )
        self.observations = np.zeros((*shape, observation_size))
        """The input of its stages."""
        self._frames = np.zeros((*shape, frame_count * observation_size))
        self._hidden = aligned_zeros((2, *shape, padded(unit_count)), np.float32)
        self._statuses = np.zeros(shape, np.int64)

    def create_stage(
        self, part: BufferSlice, phase: Phase, inputs: Array, has_outcomes: bool
    ) -> Stage:
        """Return the stage of ``phase`` that fills ``inputs`` with the frames, oldest first.

        Without ``has_outcomes`` no `Phase.LEARN` stage runs, so each observation advances the memory.
        """
        flags = part.buffers.present, part.buffers.terminated, part.buffers.truncated
        arrays = self.observations, inputs, self._frames, *self._hidden, self._statuses
        status = _RUNNING if has_outcomes else _AWAITING_OUTCOME
        state = _MemoryState._make([*arrays, part.stride, *map(part.flatten, flags), status])
        kernel = _store_frames if phase is Phase.LEARN else _recall_frames
        return part.create_stage(kernel, phase, state, inputs.shape[2])

    def get_recurrence(self) -> Recurrence:
        """Return the hidden states for inputs with a row for each world and agent."""
        row_count = self._statuses.size
        hidden = self._hidden.reshape(1, 2 * row_count, -1)
        return Recurrence(hidden, np.arange(row_count, 2 * row_count))

    def clear(self, selected: Array | slice = slice(None)) -> None:
        """Start a new episode for the ``selected`` ``[world, agent]``."""
        self._statuses[selected] = _EMPTY

    def get_arrays(self) -> dict[str, Array]:
        """Return the live arrays that a checkpoint needs."""
        arrays = {"frames": self._frames, "hidden": self._hidden, "statuses": self._statuses}
        return {f"episode/{name}": array for name, array in arrays.items()}
