"""Stable-Baselines3: a native VecEnv, and a trained model as a population. Needs rlmg[train]."""

import copy
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from rlmg_envs.adapters.display import METADATA, Display
from rlmg_envs.adapters.torch_random import seed_torch
from rlmg_envs.base.array_options import make_comparable
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.base.extras import needs
from rlmg_envs.compiled.rng import Purpose, derive
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy_mapping import PolicyMapping
from rlmg_envs.core.registry import seated_task

with needs("train"):
    import torch
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import VecEnv
    from stable_baselines3.dqn.policies import DQNPolicy


class SB3VecEnv(VecEnv):
    """A Gymnasium id such as ``"rlmg/Hawk-v0"`` in many worlds.

    With ``shared``, the policy plays the whole species, and each animal counts as one environment.
    An episode's last step resets at once, and reports the episode as SB3's Monitor would.
    """

    def __init__(
        self,
        task: str,
        n_worlds: int = 8,
        *,
        shared: bool = False,
        others: PolicyMapping | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.seated = seated_task(task, n_worlds, None if shared else 1, others, options)
        self.worlds = worlds = self.seated.worlds
        if shared and worlds.refills:
            raise ConfigError("agents join and leave this game one by one; give shared=False")
        self.display, self.render_mode = Display(worlds, render_mode), render_mode
        self._shape = worlds.n_worlds, len(self.seated.seats)
        agent_spaces = self.seated.observation_space, self.seated.action_space
        super().__init__(n_worlds * self._shape[1], *agent_spaces)
        self.metadata = dict(METADATA)
        self._returns = np.zeros(self.num_envs)
        self._started = time.monotonic()

    def reset(self) -> Array:
        options = self._options[0]
        if any(make_comparable(other) != make_comparable(options) for other in self._options):
            raise ConfigError("these worlds play one game; give set_options() one dict for all")
        observations = self.seated.reset(self._seeds[0], options)  # One seed keys every world.
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = self.seated.create_infos()
        self._returns = np.zeros(self.num_envs)
        self.display.refresh()
        return self._flatten(observations)

    def step_async(self, actions: Array) -> None:
        """Store ``actions[env, ...]`` for `step_wait`."""
        action_shape = self.action_space.shape or ()
        if np.shape(actions) != (self.num_envs, *action_shape):
            raise ValueError(
                f"actions have shape {np.shape(actions)}; give {(self.num_envs, *action_shape)}"
            )
        self._actions = np.reshape(actions, self._shape + action_shape)

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        observations, rewards = map(self._flatten, self.seated.step(self._actions))
        terminated, truncated = self.seated.flags()
        done = terminated | truncated
        self._returns += rewards
        self.display.refresh()
        infos = self.seated.create_infos()
        if done.any():
            ended = np.asarray(done.all(axis=1))
            if np.any(done != ended[:, None]):
                raise ConfigError("agents leave this game one by one; give shared=False")
            seconds = round(time.monotonic() - self._started, 6)
            lengths = np.repeat(self.worlds.ages, self._shape[1])
            for env in np.flatnonzero(done).tolist():
                infos[env] |= {
                    "terminal_observation": observations[env],
                    "TimeLimit.truncated": truncated.item(env),
                    "episode": {"r": self._returns.item(env), "l": lengths.item(env), "t": seconds},
                }
            observations, self._returns[done.ravel()] = self._flatten(self.seated.restart(ended)), 0
            self.reset_infos = self.seated.create_infos()
        return observations, rewards.astype(np.float32), done.ravel(), infos

    def action_masks(self) -> Array:
        """Return ``[env, action]``: which actions are allowed, for sb3-contrib's ``MaskablePPO``."""
        masks = self.seated.masks()
        if masks is None:
            return np.ones((self.num_envs, self.worlds.n_actions(self.seated.seats.start)), bool)
        return self._flatten(masks).astype(bool)

    def get_images(self) -> Sequence[Array | None]:
        return [self.display.render(world) for world in range(self.worlds.n_worlds)]

    def close(self) -> None:
        self.display.window.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._find_owner(attr_name), attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """Set ``attr_name`` to ``value``. The environments are one object, so ``indices`` is
        ignored.
        """
        setattr(self._find_owner(attr_name), attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        """Call ``method_name`` once with ``args`` and ``kwargs``, and return a result for each of
        ``indices``.
        """
        result = getattr(self._find_owner(method_name), method_name)(*args, **kwargs)
        is_per_env = method_name == "action_masks"
        return [result[env] if is_per_env else result for env in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        """Return, for each of ``indices``, whether ``wrapper_class`` is Monitor, which this
        emulates.
        """
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _find_owner(self, name: str) -> Any:
        return self.worlds if hasattr(self.worlds, name) else self

    def _flatten(self, values: Array) -> Array:
        return values.reshape(self.num_envs, *values.shape[2:])


@contextmanager
def seed_global_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Return a context that seeds SB3's global generators, and restores them on exit.

    ``seed`` has 32 bits, and ``device`` is that of the model.
    """
    with seed_torch(seed, device):  # Its lock covers the other two.
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            np.random.seed(seed)  # noqa: NPY002
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002


class SB3Policy:
    """A trained SB3 model as players, for ``others=``, ``evaluate`` or ``watch``.

    Its samples follow the run's seed, and it never takes a masked action.
    """

    def __init__(self, model: Any, deterministic: bool = False) -> None:
        self.model, self.deterministic = model, deterministic
        self._key, self._tick = np.zeros(1, np.uint64), np.zeros(1, np.int64)

    def join(self, seats: Seats) -> "SB3Policy":
        """Return a copy that controls ``seats``, with its own random key."""
        policy = copy.copy(self)
        policy._key = derive(seats.keys[:1], Purpose.CHOICE, seats.agents.start)
        policy._tick = np.zeros(1, np.int64)
        return policy

    def act(self, observations: Array, masks: Array | None = None) -> Array:
        """Return the model's actions for ``observations[world, agent, ...]``, as ``masks`` allow."""
        flat = observations.reshape(-1, *observations.shape[2:])
        seed = derive(self._key, self._tick).item() >> 32
        with seed_global_generators(seed, self.model.device):
            self.model.action_space.seed(seed)  # A DQN explores by sampling it.
            actions, _ = self.model.predict(flat, deterministic=self.deterministic)
            if masks is not None:
                allowed = np.asarray(masks, bool).reshape(len(flat), -1)
                is_masked = ~allowed[np.arange(len(flat)), actions] & allowed.any(axis=1)
                if is_masked.any():
                    actions[is_masked] = self._choose_allowed(flat[is_masked], allowed[is_masked])
        self._tick += 1
        return np.reshape(actions, observations.shape[:2] + actions.shape[1:])

    def state(self) -> dict[str, Array]:
        """Return its tick, which determines its next random draws."""
        return {"tick": self._tick}

    def restore(self, state: dict[str, Array]) -> None:
        """Continue from ``state``, a result of `state`."""
        self._tick[:] = state["tick"]

    def _choose_allowed(self, observations: Array, allowed: Array) -> Array:
        """Choose again among the ``allowed`` actions, which renormalizes the policy over them."""
        policy = self.model.policy
        inputs, is_greedy = policy.obs_to_tensor(observations)[0], self.deterministic
        with torch.no_grad():
            if isinstance(policy, DQNPolicy):
                scores, is_greedy = policy.q_net(inputs), True
            else:
                scores = policy.get_distribution(inputs).distribution.logits
        scores = scores.masked_fill(torch.tensor(~allowed, device=scores.device), -torch.inf)
        actions = scores.argmax(1) if is_greedy else scores.softmax(1).multinomial(1)[:, 0]
        return np.asarray(actions.cpu())
