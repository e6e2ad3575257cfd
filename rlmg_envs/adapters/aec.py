"""PettingZoo's turn-based (AEC) interface."""

from collections import deque
from typing import Any

import pettingzoo

from rlmg_envs.adapters.one_world import OneWorld


class AECEnv(OneWorld, pettingzoo.AECEnv):  # type: ignore[misc]
    """Agents give their actions in turn, and the world steps after the last one.

    Each turn takes constant time, whereas PettingZoo's converter is linear in the number of agents.
    """

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._observations = self._reset_world(seed, options)
        self.agent_selection = self.agents[0]
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = self.rewards.copy()
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = self.terminations.copy()
        self.infos = self._create_infos()
        self._pending_actions, self._turn = self._default_actions.copy(), 0
        self._done_agents: deque[str] = deque()
        self._has_new_rewards = False
        self.display.refresh()

    def observe(self, agent: str) -> Any:
        self.worlds.require_reset("observe")
        return self._unpad(agent, self._observations[self._index_by_name[agent]].copy())

    def last(self, observe: bool = True) -> Any:
        self.worlds.require_reset("last")
        return super().last(observe)

    def agent_iter(self, max_iter: int = 2**63) -> Any:
        self.worlds.require_reset("agent_iter")
        return super().agent_iter(max_iter)

    def step(self, action: Any) -> None:
        if not self.agents:
            self._refuse_step()
        agent = self.agent_selection
        if self._done_agents:
            self._remove_done_agent(action)
        else:
            self._pending_actions[0, self._index_by_name[agent]] = self._validate_action(
                agent, action
            )
            if self._turn + 1 == len(self.agents):
                self._step_world()
            else:
                self._turn += 1
                self._cumulative_rewards[agent] = 0.0
                self._clear_rewards()
        if self.agents:
            self.agent_selection = (
                self._done_agents[0] if self._done_agents else self.agents[self._turn]
            )

    def _step_world(self) -> None:
        observations, rewards = self.seated.advance(self._pending_actions.copy())
        self._observations, self._turn, self._has_new_rewards = observations[0], 0, True
        if self.worlds.refills:
            self._add_newborn()
        self.rewards, self.infos = self._by_agent(rewards[0].tolist()), self._create_infos()
        self._cumulative_rewards = self.rewards.copy()
        if self.worlds.over or self.worlds.terminates:
            self.terminations, self.truncations = flags = self._get_flags()
            self._done_agents.extend(
                name for name in self.agents if flags[0][name] or flags[1][name]
            )
        self.display.refresh()

    def _clear_rewards(self) -> None:
        if self._has_new_rewards:
            self.rewards, self._has_new_rewards = dict.fromkeys(self.agents, 0.0), False

    def _remove_done_agent(self, action: Any) -> None:
        if action is not None:
            raise ValueError(f"{self.agent_selection} is done; step it with None, not {action!r}")
        self._clear_rewards()
        agent = self._done_agents.popleft()
        self.agents.remove(agent)
        per_agent_dicts = (
            self.rewards,
            self._cumulative_rewards,
            self.terminations,
            self.truncations,
            self.infos,
        )
        for values in per_agent_dicts:
            del values[agent]
        if self.worlds.refills:
            del self._index_by_name[agent]
