"""Drivers for PettingZoo's environments, whether agents move at once or in turn."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.wrappers.slots import AgentSlot
from rlmg_envs.wrappers.worlds import EnvDriver


class _MultiAgentDriver(EnvDriver):
    def __init__(self, env: Any) -> None:
        if not hasattr(env, "possible_agents"):  # It is optional, so use the agents of a reset.
            env.reset()
        agents = getattr(env, "possible_agents", None) or env.agents
        super().__init__(env, {a: (env.observation_space(a), env.action_space(a)) for a in agents})

    def bind(self, slots: list[dict[Hashable, AgentSlot]]) -> None:
        self._slots = slots[0]

    def get_state(self) -> Array | None:
        return np.asarray(self.env.state()) if hasattr(self.env, "state_space") else None

    def _get_slot(self, agent: Hashable) -> AgentSlot:
        if agent not in self._slots:
            raise ConfigError(f"{agent} has joined unannounced; list it in possible_agents")
        return self._slots[agent]


class ParallelDriver(_MultiAgentDriver):
    """An agent that is flagged as done is absent, even if it stays in ``env.agents``."""

    def reset(self, seed: Any) -> None:
        self._done: set[Hashable] = set()
        self._write_observations(*self.env.reset(seed=seed))

    def step(self) -> Sequence[AgentSlot]:
        actions = {agent: self._get_slot(agent).read_action() for agent in self.env.agents}
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        for agent, slot in self._slots.items():
            slot.buffers.present[slot.index] = slot.buffers.active[slot.index]
            flags = terminated.get(agent, False), truncated.get(agent, False)
            slot.write_outcome(rewards.get(agent, 0.0), *flags)
        self._done = {
            agent
            for agent in self.env.agents
            if terminated.get(agent, agent in self._done and agent not in truncated)
            or truncated.get(agent)
        }
        return () if self._write_observations(observations, infos) else list(self._slots.values())

    def _write_observations(self, observations: dict[Any, Any], infos: dict[Any, Any]) -> bool:
        """Also mark the agents that act next, and return whether there are any."""
        active_agents = set(self.env.agents) - self._done
        for agent, slot in self._slots.items():
            slot.buffers.active[slot.index] = agent in active_agents
            if agent in observations:
                slot.write_observation(observations[agent], infos.get(agent))
        return bool(active_agents)


class TurnBasedDriver(_MultiAgentDriver):
    """A tick is one agent's turn.

    A slot keeps the observation of its agent's last turn. The outcome of a move is written when that
    agent is to move again, or is done: all rewards since the move, and the observation then.
    """

    def reset(self, seed: Any) -> None:
        self.env.reset(seed=seed)
        self._pending_moves: dict[Hashable, Array] = {}
        self._advance_to_next_turn()

    def step(self) -> Sequence[AgentSlot]:
        agent = self.env.agent_selection
        mover = self._get_slot(agent)
        self.env.step(mover.read_action())
        self._pending_moves[agent] = mover.actions[mover.index].copy()
        outcomes = self._advance_to_next_turn()
        for agent, slot in self._slots.items():
            slot.write_outcome(*outcomes.get(agent, (0.0, False, False)))
            is_present = agent in outcomes and agent in self._pending_moves
            slot.buffers.present[slot.index] = is_present
            if is_present:
                slot.actions[slot.index] = self._pending_moves.pop(agent)
        return () if self.env.agents else list(self._slots.values())

    def _advance_to_next_turn(self) -> dict[Hashable, list[Any]]:
        """Return the reward and flags of the agents that are done, and of the one that moves next."""
        outcomes = {}
        while self.env.agents:
            agent = self.env.agent_selection
            observation, *outcomes[agent], info = self.env.last()
            self._get_slot(agent).write_observation(observation, info)
            if not any(outcomes[agent][1:]):
                break
            self.env.step(None)
        for agent, slot in self._slots.items():
            slot.buffers.active[slot.index] = agent == self.env.agent_selection
        return outcomes
