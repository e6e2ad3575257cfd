"""PettingZoo's parallel interface."""

import array
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import pettingzoo

from rlmg_envs.adapters.one_world import OneWorld
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import unknown
from rlmg_envs.core.spaces import as_actions

_NOT_ACTIONS = frozenset([bool])


class ParallelEnv(OneWorld, pettingzoo.ParallelEnv):  # type: ignore[misc]
    """All agents act at once."""

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        observations = self._reset_world(seed, options)
        self.display.refresh()
        return self._split_observations(observations), self._create_infos()

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        if not self.agents:
            self._refuse_step()
        batch_observations, rewards = self.seated.advance(self._pack_actions(actions))
        if self.render_mode:
            self.display.refresh()
        if self.worlds.refills:
            self.agents = self.agents.copy()  # The caller may be holding the last step's list.
            self._add_newborn()
        observations, infos = self._split_observations(batch_observations[0]), self._create_infos()
        reward_list = rewards.tolist()[0]
        if self.worlds.over or self.worlds.terminates:
            agent_rewards, (terminated, truncated) = self._by_agent(reward_list), self._get_flags()
            self.agents = [
                name for name in self.agents if not (terminated[name] or truncated[name])
            ]
            if self.worlds.refills:
                self._index_by_name = {agent: self._index_by_name[agent] for agent in self.agents}
            return observations, agent_rewards, terminated, truncated, infos
        # Copying a dict is several times faster than building one.
        agent_rewards = self._by_agent(reward_list) if any(reward_list) else self._all_zero.copy()
        return observations, agent_rewards, self._all_false.copy(), self._all_false.copy(), infos

    @cached_property
    def _all_zero(self) -> dict[str, float]:
        return dict.fromkeys(self.possible_agents, 0.0)

    @cached_property
    def _all_false(self) -> dict[str, bool]:
        return dict.fromkeys(self.possible_agents, False)

    @cached_property
    def _get_ordered_actions(self) -> Callable[[Any], tuple[Any, ...]]:
        # One name is repeated, so that even a lone agent's action comes in a tuple.
        return itemgetter(*self._slot_names, self._slot_names[0])

    def _pack_actions(self, actions: Mapping[str, Any]) -> Array:
        """Return ``actions`` as a validated array ``[1, agent]``."""
        agents = self.agents
        try:
            chosen = self._get_ordered_actions(actions)[:-1]
            packed = array.array("Q", chosen)  # Takes only integers, and none below 0.
            fits = len(actions) == len(agents) == len(packed) and self._valid_actions.issuperset(
                packed
            )
            if fits and _NOT_ACTIONS.isdisjoint(map(type, chosen)) and not self.worlds.refills:
                return np.ndarray((1, len(agents)), np.int64, packed)
        except (LookupError, OverflowError, TypeError):
            pass
        # Agents have left or been born, the actions are continuous, or something is wrong.
        if not isinstance(actions, Mapping):
            raise TypeError(f"actions={actions!r:.60}: give a dict with an action for each agent")
        for unknown_agent in actions.keys() - agents:
            raise ValueError(unknown("agent", unknown_agent, agents))
        if missing := [agent for agent in agents if agent not in actions]:
            raise ValueError(f"no action for {', '.join(missing[:5])}; give one for each agent")
        packed_actions, space = self._default_actions.copy(), self.worlds.action_space
        slots, supplied = (
            [self._index_by_name[agent] for agent in agents],
            [actions[agent] for agent in agents],
        )
        if space.shape and not self._has_roles:
            with suppress(TypeError, ValueError):  # The slow path below names the agent.
                packed_actions[0, slots] = as_actions(space, supplied, (len(supplied),), str)
                return packed_actions
        packed_actions[0, slots] = list(map(self._validate_action, agents, supplied))
        return packed_actions
