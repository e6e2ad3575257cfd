"""One agent of a game as a Gymnasium environment, single or natively vectorised."""

import dataclasses
import inspect
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rlmg_envs.adapters.display import METADATA, Display
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.rng import Seed
from rlmg_envs.core.game import FOREVER, GameWorlds
from rlmg_envs.core.policy_mapping import PolicyMapping
from rlmg_envs.core.registry import seated_task


def _get_make_time_limit() -> int | None:
    """Return the ``max_episode_steps`` of a calling ``gymnasium.make``, which it does not pass on.

    Registering a limit instead would cut short every longer ``max_cycles``.
    """
    frame: Any = inspect.currentframe()
    caller = frame.f_back.f_back
    if caller.f_code is not gymnasium.make.__code__:
        return None
    steps = caller.f_locals["max_episode_steps"] or caller.f_locals["env_spec"].max_episode_steps
    return FOREVER if steps == -1 else steps


def _with_time_limit(options: dict[str, Any], steps: int | None) -> dict[str, Any]:
    if steps is not None and options.get("max_cycles", steps) != steps:
        raise ConfigError(
            f"max_episode_steps={steps} and max_cycles={options['max_cycles']} disagree; give one"
        )
    return options if steps is None else options | {"max_cycles": steps}


class _SpecWithTimeLimit:
    """Reports ``max_cycles`` as ``spec.max_episode_steps``, where wrappers look for the time limit."""

    worlds: GameWorlds
    _spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec | None:
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        step_count = self.worlds.max_cycles if self.worlds.max_cycles < FOREVER else None
        self._spec = spec and dataclasses.replace(spec, max_episode_steps=step_count)


class SeatEnv(_SpecWithTimeLimit, gymnasium.Env[Any, Any]):
    """You play the first agent of a species. ``others`` play the rest, scripted by default."""

    metadata = METADATA
    _has_terminated = False

    def __init__(
        self,
        task: str,
        others: PolicyMapping | None = None,
        render_mode: str | None = None,
        focus: str | int | None = None,
        **options: Any,
    ) -> None:
        options = _with_time_limit(options, _get_make_time_limit())
        self.seated = seated_task(task, 1, 1, others, options)
        self.worlds, self._agent_index = self.seated.worlds, self.seated.seats.start
        self.display, self.render_mode = Display(self.worlds, render_mode, focus), render_mode
        self.observation_space = self.seated.observation_space
        self.action_space = space = self.seated.action_space
        is_scalar = not self.worlds.action_space.shape and isinstance(space, Discrete)
        cached_count = min(space.n, 1000) if is_scalar else 0
        self._cached_actions: list[Array] = list(np.arange(cached_count).reshape(-1, 1, 1))
        """Prevalidated actions, as validation takes longer than a small world's tick."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is None and not len(self.worlds.keys) and self.np_random_seed >= 0:
            seed = self.np_random_seed  # So that this attribute can repeat the episode.
        observations, self._has_terminated = self.seated.reset(seed, options), False
        super().reset(seed=None if seed is None else int(seed))
        self.display.refresh()
        return observations[0, 0], self.seated.create_infos()[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._has_terminated:  # The world may continue, with a newborn in this slot.
            raise ResetNeeded("this agent's episode has ended; call reset() to continue")
        self.worlds.require_running()
        observations, rewards = self.seated.play(self._validate_action(action))
        if self.render_mode:
            self.display.refresh()
        terminated, truncated = False, self.worlds.over
        if self.worlds.terminates:
            terminated, truncated = (flags.item() for flags in self.seated.flags())
            self._has_terminated = terminated
        observation = (
            self.seated.unpad(observations[0, self._agent_index].copy())
            if self.seated.others
            else observations[0, 0]
        )
        return (
            observation,
            rewards.item(self._agent_index),
            terminated,
            truncated,
            self.seated.create_infos()[0],
        )

    def action_masks(self) -> Array:
        """Return which actions are allowed, for sb3-contrib's ``MaskablePPO``."""
        masks = self.seated.masks()
        return (
            np.ones(self.worlds.n_actions(self._agent_index), bool)
            if masks is None
            else masks[0, 0] != 0
        )

    def _validate_action(self, action: Any) -> Array:
        if type(action) in (int, np.int64) and 0 <= action < len(self._cached_actions):
            return self._cached_actions[int(action)]
        if np.ndim(action) > len(self.action_space.shape or ()):
            raise ValueError(f"action {action!r:.60}: give a single one, in {self.action_space}")
        return self.worlds.checked([[action]], self.seated.seats)

    def render(self) -> Any:
        return self.display.render()

    def close(self) -> None:
        self.display.window.close()


class SeatVectorEnv(_SpecWithTimeLimit, VectorEnv):
    """The same agent in many worlds. The step after an episode's last one resets its world."""

    def __init__(
        self,
        task: str,
        num_envs: int = 1,
        others: PolicyMapping | None = None,
        render_mode: str | None = None,
        focus: str | int | None = None,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        options = _with_time_limit(options, max_episode_steps)
        self.seated = seated_task(task, num_envs, 1, others, options)
        self.worlds, self.num_envs = self.seated.worlds, num_envs
        self.display, self.render_mode = Display(self.worlds, render_mode, focus), render_mode
        self.metadata = {**METADATA, "autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space = self.seated.observation_space
        self.single_action_space = self.seated.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        if options and not np.all(options.get("reset_mask", True)):
            raise ConfigError("these worlds share one clock; reset them all, without a reset_mask")
        observations = self.seated.reset(seed, options)
        first = np.array(seed, object).flat[0]
        super().reset(seed=None if first is None else int(first))
        self._ended = np.zeros(self.num_envs, bool)
        self.display.refresh()
        return observations[:, 0], self._create_infos(self.seated.events.get_arrays())

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        self.worlds.require_reset("step")
        chosen, ended = np.asarray(actions), self._ended
        if chosen.shape != self.action_space.shape:
            raise ValueError(f"actions have shape {chosen.shape}; give {self.action_space.shape}")
        if ended.all():
            observations, infos = self.reset()
            return observations, np.zeros(self.num_envs), ~ended, ~ended, infos
        checked = self.worlds.checked(chosen[:, None], self.seated.seats)
        if ended.any():  # All worlds must step, so these take a step that is then undone.
            self.seated.restart(ended)
        observations, rewards = self.seated.advance(checked)
        terminated, truncated = (flags[:, 0] & ~ended for flags in self.seated.flags())
        events = self.seated.events.get_arrays()
        if ended.any():
            observations, rewards[ended] = self.seated.restart(ended, again=True), 0
            for counts in events.values():
                counts[ended] = 0
        self._ended = terminated | truncated
        self.display.refresh()
        return observations[:, 0], rewards[:, 0], terminated, truncated, self._create_infos(events)

    def _create_infos(self, events: dict[str, Array]) -> dict[str, Any]:
        """Gymnasium pairs each array with a flag of the worlds that have it."""
        masks = self.seated.masks()
        arrays = events if masks is None else events | {"action_mask": masks}
        flags = {f"_{name}": np.ones(self.num_envs, bool) for name in arrays}
        return {name: array[:, 0] for name, array in arrays.items()} | flags

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return self.display.render()
        return tuple(map(self.display.render, range(self.num_envs)))

    def close_extras(self, **kwargs: Any) -> None:
        self.display.window.close()
