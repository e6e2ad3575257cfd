"""One agent's entries in the step buffers, converted to and from its own spaces."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.core.buffers import StepBuffers
from rlmg_envs.wrappers.encoding import find_action_mask, strip_action_mask


@dataclass(eq=False)
class AgentSlot:
    """It holds indices and not views, which a deep copy would detach from the ``buffers``."""

    name: str
    index: tuple[int, int]
    """``(world, agent)``"""
    buffers: StepBuffers
    actions: Array
    """The action buffer with the shape and dtype of ``action_space``."""
    action_space: Any
    flattened_space: spaces.Space[Any] | None
    """The agent's own observation space, if observations are flattened."""

    def __post_init__(self) -> None:
        space = self.action_space
        self._is_discrete = isinstance(space, spaces.Discrete)
        has_start = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        self.action_start = space.start.tolist() if has_start else 0

    def read_action(self) -> Any:
        """Return the action in ``action_space``. It is a copy, as wrappers may modify it."""
        if self._is_discrete:
            return self.actions.item(self.index) + self.action_start
        return np.asarray(self.actions[self.index] + self.action_start, self.action_space.dtype)

    def write_observation(self, observation: Any, info: Any) -> None:
        """Store ``observation``, and any action mask in it or in ``info``."""
        if info or isinstance(observation, dict):
            if (mask := find_action_mask(observation, info)) is not None:
                self._write_mask(mask)
            observation = strip_action_mask(observation)
        if self.flattened_space is None:
            self.buffers.observations[self.index] = observation
        else:
            values = np.asarray(spaces.flatten(self.flattened_space, observation))
            self.buffers.observations[self.index][: len(values)] = values

    def write_outcome(self, reward: Any, terminated: Any, truncated: Any) -> None:
        """Store the results of a step. Raises ``ValueError`` unless ``reward`` is finite."""
        buffers, index = self.buffers, self.index
        value = reward if type(reward) is float else np.asarray(reward, float).item()
        if value - value:  # NaN, unless the value is finite.
            raise ValueError(
                f"the environment returned reward={value} for {self.name} in world {index[0]}; "
                "rewards must be finite"
            )
        buffers.rewards[index] = value
        buffers.terminated[index] = terminated
        buffers.truncated[index] = truncated

    def _write_mask(self, mask: Any) -> None:
        if not self._is_discrete or self.buffers.masks is None:
            raise ConfigError(
                f"{self.name} has an action_mask and acts in {self.action_space}; masks need "
                "Discrete actions, so remove the mask with a wrapper"
            )
        # Kernels need an allowed action in every row, also for an agent that is done.
        self.buffers.masks[self.index][: self.action_space.n] = mask if np.any(mask) else True
        self.buffers.has_masks = True
