"""The protocols through which policies join a game, and `Seats`, their argument."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.core.spaces import ActionSpace, as_finite, as_indices, shaped
from rlmg_envs.core.worlds import Worlds


@dataclass(frozen=True)
class Seats:
    """The agents that a population is to control, in each of some worlds."""

    worlds: Worlds
    """The batch environment."""
    agents: range
    """Their indices in it."""
    keys: Array
    """One random key for each world that it plays in."""
    among: range | None = None
    """Those worlds, if not all."""

    def __post_init__(self) -> None:
        n_agents, agents = self.worlds.n_agents, self.agents
        if agents.step != 1 or not 0 <= agents.start < agents.stop <= n_agents:
            raise ValueError(f"agents={agents}: give a range of indices within range({n_agents})")
        if np.shape(self.keys) != self.shape[:1] or self.keys.dtype != np.uint64:
            raise ValueError(
                f"keys={self.keys!r:.60}: give one uint64 key for each world, such as worlds.keys "
                "after a reset"
            )

    @cached_property
    def shape(self) -> tuple[int, int]:
        """``[world, agent]``"""
        return len(self.among or range(self.worlds.n_worlds)), len(self.agents)

    @cached_property
    def index(self) -> tuple[slice, slice]:
        """Selects these agents from an array that covers all worlds and agents."""
        worlds = self.among or range(self.worlds.n_worlds)
        return slice(worlds.start, worlds.stop), slice(self.agents.start, self.agents.stop)

    @property
    def observation_space(self) -> Any:
        """That of one agent."""
        return self.worlds.get_observation_space(self.agents.start)

    @property
    def action_space(self) -> ActionSpace:
        """That of one agent."""
        return self.worlds.actions_of(self.agents.start)

    @cached_property
    def n_actions(self) -> int:
        """The number of actions. Raises `ConfigError` unless they are Discrete."""
        return self.worlds.n_actions(self.agents.start)

    def in_worlds(self, part: slice) -> "Seats":
        """Return the same agents in the consecutive worlds that ``part`` selects."""
        among = (self.among or range(self.worlds.n_worlds))[part]
        return replace(self, keys=self.keys[part], among=among)

    def checked(self, name: str, values: Any, trailing: tuple[int, ...] = ()) -> Array:
        """Return ``values`` as an array, which must have the shape ``[world, agent, *trailing]``.

        ``name`` identifies the array in error messages.
        """
        return shaped(name, values, self.shape + trailing)

    def numbered(self, name: str, values: Any, limit: int) -> Array:
        """Return `checked` ``values``, which must be integer indices below ``limit``.

        ``name`` identifies the array in error messages.
        """
        return as_indices(name, self.checked(name, values), limit)

    def finite(
        self, name: str, values: Any, trailing: tuple[int, ...] = (), dtype: type = np.float64
    ) -> Array:
        """Return `checked` ``values`` as ``dtype``, which must be finite.

        ``name`` and ``trailing`` are as in `checked`.
        """
        return as_finite(name, self.checked(name, values, trailing), dtype)

    def presence(self, present: Array | None) -> Array:
        """Return a transition's ``present`` as an array ``[world, agent]``; None means all True."""
        return np.ones(self.shape, bool) if present is None else self.checked("present", present)

    def allowed(self, masks: Array) -> Array:
        """Return `checked` ``masks`` as contiguous bools. An all-False row becomes all True."""
        allowed = self.checked("masks", masks, (self.n_actions,)).astype(bool, order="C")
        allowed[~allowed.any(axis=2)] = True
        return allowed


@runtime_checkable
class Population(Protocol):
    """The policy of a range of agents. Only `act` is required. They may also have:

    - a second parameter of ``act``, ``masks``, which is given where a game forbids some actions;
    - ``learn(transition)``, which is called after each step unless ``learning`` is false;
    - ``state()`` and ``restore(state)``, a dict of arrays, without which a checkpoint is refused;
    - ``frozen()``, a config whose population acts like them in `evaluate`;
    - ``metrics()``, a dict of numbers for the history;
    - ``counting_policy_changes()``, a context that fills ``[world, agent]`` with how often each one's
      greedy choices have changed within it.
    """

    def act(self, observations: Array) -> Array:
        """Return actions ``[world, agent, ...]`` for ``observations[world, agent, ...]``."""


@runtime_checkable
class Players(Protocol):
    """A config that creates a population, such as ``Chaser()`` or ``DQN(gamma=0.9)``."""

    def join(self, seats: Seats) -> Population:
        """Return a new population that controls the agents in ``seats``."""
