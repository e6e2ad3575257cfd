"""Scripted players of social dilemmas. Among several co-players, they respond to a random one."""

from typing import NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import Config, ConfigError, Probability
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.rng import draw, unit
from rlmg_envs.compiled.stages import Phase, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.kernel_policy import KernelPolicy
from rlmg_envs.core.neighbor_policy import NeighborPolicy, NeighborState, sample_neighbors
from rlmg_envs.core.players import Seats
from rlmg_envs.core.scripted import Pinned


class _ResponseState(NamedTuple):
    players: NeighborState
    probabilities: Array


@StageKernel
def _respond(state: _ResponseState, span: Span) -> None:
    players = state.players
    for index in range(span.world_start, span.world_stop):
        world = players.first_world + index
        key = draw(get(players.keys, index), get(players.clock, 0) + span.tick)
        first, has_history = world * players.last_actions.shape[1], get(players.ages, world) > 0
        for member in range(span.agent_start, span.agent_stop):
            agent, drawn = players.first_agent + member, draw(key, member)
            own_action = get(players.last_actions, first + agent) * has_history
            other_action = get(
                players.last_actions, first + sample_neighbors(players, agent, drawn)
            )
            other_action *= has_history
            probability = get(state.probabilities, 2 * min(own_action, 1) + min(other_action, 1))
            action = 0 if unit(drawn << np.uint64(32)) < probability else max(other_action, 1)
            put(players.actions, index * players.stride + member, action)


class _MemoryOnePolicy(NeighborPolicy):
    def __init__(self, config: Config, seats: Seats, probabilities: tuple[float, ...]) -> None:
        super().__init__(config, seats)
        if seats.n_actions < 2:
            raise ConfigError(f"{self.display_name} needs two actions; choose other players")
        self._probabilities = np.array(probabilities, np.float64)

    def create_act_stage(self, part: BufferSlice, state: NeighborState) -> Stage:
        response = _ResponseState(state, self._probabilities)
        return part.create_stage(_respond, Phase.ACT, response, 5, clock=self.clock)


class MemoryOne(Config):
    """Players who cooperate with a probability that depends on the last joint action."""

    probabilities: tuple[Probability, Probability, Probability, Probability] = (1, 1 / 3, 1, 1 / 3)
    """After CC, CD, DC and DD, own action first. By default, generous tit-for-tat."""

    def join(self, seats: Seats) -> KernelPolicy:
        """Return a policy that plays the agents in ``seats``."""
        return _MemoryOnePolicy(self, seats, self.probabilities)


class TitForTat(Config):
    """Players who cooperate first, and then repeat their co-player's last action."""

    def join(self, seats: Seats) -> KernelPolicy:
        """Return a policy that plays the agents in ``seats``."""
        return _MemoryOnePolicy(self, seats, (1, 0, 1, 0))


class WinStayLoseShift(Config):
    """Players who cooperate first, and then change their action whenever their co-player defected."""

    def join(self, seats: Seats) -> KernelPolicy:
        """Return a policy that plays the agents in ``seats``."""
        return _MemoryOnePolicy(self, seats, (1, 0, 0, 1))


class AlwaysCooperate(Config):
    """Players who always take action 0."""

    def join(self, seats: Seats) -> KernelPolicy:
        """Return a policy that plays the agents in ``seats``."""
        return Pinned(resource=0).join(seats)


class AlwaysDefect(Config):
    """Players who always take action 1."""

    def join(self, seats: Seats) -> KernelPolicy:
        """Return a policy that plays the agents in ``seats``."""
        return Pinned(resource=1).join(seats)
