"""Drivers for Gymnasium's environments, which have one agent."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from rlmg_envs.wrappers.encoding import MASK
from rlmg_envs.wrappers.slots import AgentSlot
from rlmg_envs.wrappers.worlds import EnvDriver

_AGENT = "agent"


class SingleDriver(EnvDriver):
    _deferred_mode: str | None = None

    def __init__(self, env: Any) -> None:
        super().__init__(env, {_AGENT: (env.observation_space, env.action_space)})

    def bind(self, slots: list[dict[Hashable, AgentSlot]]) -> None:
        self._slot = slots[0][_AGENT]

    def reset(self, seed: Any) -> None:
        self._slot.write_observation(*self.env.reset(seed=seed))

    def step(self) -> Sequence[AgentSlot]:
        slot = self._slot
        observation, reward, terminated, truncated, info = self.env.step(slot.read_action())
        slot.write_observation(observation, info)
        slot.write_outcome(reward, terminated, truncated)
        return (slot,) if terminated or truncated else ()

    def defer_rendering(self) -> None:
        """LunarLander, for one, simulates exhaust particles whenever it has a render mode."""
        self._deferred_mode, self.env.unwrapped.render_mode = self.env.render_mode, None

    def render(self, world: int) -> Any:
        if self._deferred_mode:
            self.env.unwrapped.render_mode = self._deferred_mode
        return super().render(world)


class VectorDriver(EnvDriver):
    """Each sub-environment is a world, in any of the three autoreset modes."""

    def __init__(self, env: Any) -> None:
        agent_spaces = env.single_observation_space, env.single_action_space
        super().__init__(env, {_AGENT: agent_spaces}, env.num_envs)
        # Before Gymnasium 1.4, vector environments of one class share their metadata.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))

    def bind(self, slots: list[dict[Hashable, AgentSlot]]) -> None:
        self._slots = [by_agent[_AGENT] for by_agent in slots]
        first_world, agent = self._slots[0].index
        self._index = slice(first_world, first_world + len(slots)), agent

    def reset(self, seed: Any) -> None:
        self._slots[0].buffers.active[self._index] = True
        self._write_observations(*self.env.reset(seed=seed))

    def step(self) -> Sequence[AgentSlot]:
        first, index, buffers = self._slots[0], self._index, self._slots[0].buffers
        actions = np.asarray(first.actions[index] + first.action_start, first.action_space.dtype)
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self._ended, self._last_step = np.logical_or(terminated, truncated), (observations, infos)
        ended_worlds = self._ended.nonzero()[0].tolist()
        self._write_observations(observations, infos)
        for world in ended_worlds if self._mode is AutoresetMode.SAME_STEP else ():
            info = _get_info(infos, world)
            self._slots[world].write_observation(info["final_obs"], info["final_info"])
        rewards = np.asarray(rewards, float).reshape(-1)
        for world in (~np.isfinite(rewards)).nonzero()[0].tolist():
            self._slots[world].write_outcome(rewards[world], False, False)  # This raises.
        buffers.rewards[index], buffers.present[index] = rewards, buffers.active[index]
        buffers.terminated[index], buffers.truncated[index] = terminated, truncated
        buffers.active[index] = True
        return [self._slots[world] for world in ended_worlds]

    def restart(self) -> None:
        if self._mode is AutoresetMode.NEXT_STEP:  # The next step of these worlds is their reset.
            self._slots[0].buffers.active[self._index] = ~self._ended
        elif self._mode is AutoresetMode.SAME_STEP:
            self._write_observations(*self._last_step)
        else:
            self._write_observations(*self.env.reset(options={"reset_mask": self._ended}))

    def render(self, world: int) -> Any:
        return super().render(world)[world]

    def _write_observations(self, observations: Any, infos: Any) -> None:
        first = self._slots[0]
        has_masks = any(MASK in info for info in (infos if isinstance(infos, list) else [infos]))
        if isinstance(observations, np.ndarray) and first.flattened_space is None and not has_masks:
            first.buffers.observations[self._index] = observations
            return
        for world, observation in enumerate(iterate(self.env.observation_space, observations)):
            self._slots[world].write_observation(observation, _get_info(infos, world))


def _get_info(infos: Any, world: int) -> dict[str, Any]:
    """Return one world's mask and final step, from batched ``infos`` or ``DictInfoToList``'s list."""
    if isinstance(infos, list):
        return dict(infos[world])
    return {
        key: _get_info(infos[key], world) if key == "final_info" else infos[key][world]
        for key in (MASK, "final_obs", "final_info")
        if key in infos and (f"_{key}" not in infos or infos[f"_{key}"][world])
    }
