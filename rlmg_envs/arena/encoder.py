"""The arena as a tabular learner observes it."""

from typing import NamedTuple

import numpy as np

from rlmg_envs.arena.settings import Arena
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.stages import Phase, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.encoders import EncodedStates, ObservationEncoder


class _EncoderState(NamedTuple):
    channels: Array
    """The encoded channels, from the most significant digit to the least."""
    cone_count: int
    channel_count: int
    stride: int
    observations: Array
    encoded: EncodedStates


@StageKernel
def _encode_nearest(state: _EncoderState, span: Span) -> None:
    for world in range(span.world_start, span.world_stop):
        for agent in range(span.agent_start, span.agent_stop):
            first, code = (world * state.stride + agent) * state.observations.shape[1], 0
            for index in range(len(state.channels)):
                digit, nearest, start = 0, np.float32(0), first + get(state.channels, index)
                for cone in range(state.cone_count):
                    value = get(state.observations, start + cone * state.channel_count)
                    digit, nearest = cone + 1 if value > nearest else digit, max(nearest, value)
                code = code * (state.cone_count + 1) + digit
            put(state.encoded.values, world * state.encoded.stride + agent, code)


class NearestConeEncoder(ObservationEncoder):
    """Encodes, for each channel of ``game``, which cone holds the nearest body, or that none does."""

    def __init__(self, game: Arena) -> None:
        channels = np.flatnonzero([name != "wall" or bool(game.walls) for name in game.channels])
        self._layout = channels[::-1].copy(), game.n_cones, len(game.channels)
        self.n_states = (game.n_cones + 1) ** len(channels)

    def bind(self, part: BufferSlice, first_world: int) -> tuple[EncodedStates, list[Stage]]:
        states, observations = EncodedStates.allocate(part), part.flatten(part.buffers.observations)
        state = _EncoderState(*self._layout, part.stride, observations, states)
        return states, [part.create_stage(_encode_nearest, Phase.OBSERVE, state, 20)]
