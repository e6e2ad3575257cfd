"""A population of single agents."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.core.buffers import Transition
from rlmg_envs.core.policy import accept_masks


class Individuals:
    """A population of your own ``agents``, each of which plays one slot in every world.

    An agent has ``act(observation)``, or ``act(observation, mask)`` to receive its action mask. One
    that learns also has ``learn(observation, action, reward, next_observation, terminated, truncated)``.
    """

    def __init__(self, agents: Sequence[Any]) -> None:
        self.agents = list(agents)
        self._act_methods = [accept_masks(agent.act, "mask") for agent in self.agents]
        self._learn_methods = [getattr(agent, "learn", None) for agent in self.agents]

    def __len__(self) -> int:
        return len(self.agents)

    def act(self, observations: Array, masks: Array | None = None) -> Array:
        """Return each individual's action for its entry of ``observations`` and ``masks``."""
        if observations.shape[1] != len(self):
            raise ValueError(
                f"Individuals has {len(self)} agents, but must control {observations.shape[1]}; "
                "give one for each"
            )
        return np.array(
            [
                [
                    act(observations[world, agent], None if masks is None else masks[world, agent])
                    for agent, act in enumerate(self._act_methods)
                ]
                for world in range(len(observations))
            ]
        )

    def learn(self, transition: Transition) -> None:
        """Pass each active individual its own entry of ``transition``."""
        fields, present = transition[:6], transition.present
        for world, agent in np.ndindex(transition.rewards.shape):
            learn = self._learn_methods[agent]
            if learn and (present is None or present[world, agent]):
                learn(*(np.asarray(field)[world, agent] for field in fields))
