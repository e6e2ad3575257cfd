"""The step buffers: the arrays that every game writes and every policy reads, compiled or in Python."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.jit import aligned_zeros
from rlmg_envs.compiled.stages import Phase, Split, Stage
from rlmg_envs.core.spaces import ActionSpace, as_finite, as_integers, blank_actions, shaped


class Transition(NamedTuple):
    """One step as a population saw it. Arrays are ``[world, agent, ...]``."""

    observations: Array
    actions: Array
    """What each agent did, given the `observations`."""
    rewards: Array
    next_observations: Array
    """The true ones, even at the end of an episode."""
    terminated: Array
    """Whether the agent's episode reached a terminal state, so that no further reward follows."""
    truncated: Array
    """Whether the agent's episode was ended by a time limit."""
    present: Array | None = None
    """Whether the agent has a step to learn from; None if all have. Ignore the other agents' values."""
    masks: Array | None = None
    """``[world, agent, action]``: the actions that were allowed; None for all."""
    next_masks: Array | None = None
    """The actions that are allowed next."""

    def part(self, index: Any) -> Transition:
        """Return the same step for the worlds and agents that ``index`` selects."""
        return Transition._make([None if array is None else array[index] for array in self])


def _get_storage_type(space: spaces.Space[Any]) -> Any:
    return np.float32 if space.dtype == np.float16 else space.dtype  # Numba has no float16.


@dataclass(eq=False)
class StepBuffers:
    """Contiguous arrays over ``[world, agent]``. One that a game does not need is empty."""

    observations: Array
    actions: Array
    rewards: Array
    terminated: Array
    truncated: Array
    active: Array
    """Whether the agent acts in the next step. Empty if all agents always do."""
    present: Array
    """Whether the agent has an outcome in the last step. Empty like `active`."""
    born: Array
    """Whether the agent was born in the last step. Empty in a game without births."""
    inherits_from: Array
    """For those `born`: the agent whose learnt values it starts with, or -1. Empty like `born`."""
    masks: Array | None
    """``[world, agent, action]``: what is allowed next. Every row allows some action."""
    metrics: Array
    """``[world, metric, agent]``: running totals in this episode."""
    world_metrics: Array
    """``[world, metric]``: the game's own measurements after the last step."""
    ended: Array
    """``[world]``: whose episode has ended."""
    action_range: Array | None = None
    """``[agent, action]``: which columns of `masks` are actions of each agent."""
    has_masks: bool = False
    """Whether the game has given any `masks`. Until then they allow everything."""
    is_validated: bool = False
    """Whether compiled rules write the observations, so that these lie in their space."""

    @classmethod
    def allocate(
        cls,
        shape: tuple[int, int],
        observation_space: spaces.Space[Any],
        action_space: ActionSpace,
        *,
        has_absences: bool,
        has_births: bool = False,
    ) -> StepBuffers:
        """Buffers for ``shape = (world_count, agent_count)``, with no masks or metrics."""
        observation_type = _get_storage_type(observation_space)
        blank = blank_actions(action_space, shape)
        actions = aligned_zeros(blank.shape, _get_storage_type(action_space))
        actions[...] = blank
        return cls(
            observations=aligned_zeros(shape + (observation_space.shape or ()), observation_type),
            actions=actions,
            rewards=aligned_zeros(shape, np.float64),
            terminated=np.zeros(shape, bool),
            truncated=np.zeros(shape, bool),
            active=np.ones(shape if has_absences else (0, 0), bool),
            present=np.ones(shape if has_absences else (0, 0), bool),
            born=np.zeros(shape if has_births else (0, 0), bool),
            inherits_from=np.full(shape if has_births else (0, 0), -1),
            masks=None,
            metrics=np.zeros((shape[0], 0, shape[1])),
            world_metrics=np.zeros((shape[0], 0)),
            ended=np.zeros(shape[0], bool),
        )

    def allocate_masks(self, action_counts: list[int]) -> None:
        """``action_counts`` has each agent's number of actions."""
        self.action_range = np.arange(max(action_counts)) < np.array(action_counts)[:, None]
        self.masks = np.tile(self.action_range, (len(self.ended), 1, 1))

    def write_observations(self, observations: Any) -> None:
        """Copy ``observations``. Raise for another shape, or for floats in a Discrete space."""
        array = shaped("observations", observations, self.observations.shape)
        is_discrete = self.observations.ndim == 2 and self.observations.dtype.kind == "i"
        self.observations[...] = as_integers("observations", array) if is_discrete else array

    def write_masks(self, masks: Array | None) -> None:
        """Copy ``masks``. An all-False row, such as an absent agent's, becomes all True."""
        if self.masks is None or self.action_range is None:
            return
        if masks is not None or self.has_masks:
            allowed = True if masks is None else shaped("masks", masks, self.masks.shape) != 0
            self.masks[...] = allowed & self.action_range
            self.masks |= ~self.masks.any(axis=2, keepdims=True) & self.action_range
            self.has_masks = masks is not None

    def write_outcome(self, transition: Transition) -> None:
        """Write everything in ``transition`` that follows from the actions."""
        shape = self.rewards.shape
        self.write_observations(transition.next_observations)
        self.rewards[...] = as_finite("rewards", shaped("rewards", transition.rewards, shape))
        self.terminated[...] = shaped("terminated flags", transition.terminated, shape)
        self.truncated[...] = shaped("truncated flags", transition.truncated, shape)
        if self.present.size:
            present = transition.present
            self.present[...] = True if present is None else shaped("present", present, shape)
        self.write_masks(transition.next_masks)


@dataclass(frozen=True)
class BufferSlice:
    """The part of the ``buffers`` that one policy plays."""

    buffers: StepBuffers
    worlds: range
    agents: range
    environment: Any = None
    """The `Worlds` that write them, if any."""
    action_rewards: Array | None = None
    """`Worlds.action_rewards`, if the `Phase.REWARD` stages run only in the last tick of a chunk."""

    @classmethod
    def create_whole(cls, buffers: StepBuffers) -> BufferSlice:
        """All worlds and agents of ``buffers``, which belong to no environment."""
        world_count, agent_count = buffers.rewards.shape
        return cls(buffers, range(world_count), range(agent_count))

    @property
    def owner(self) -> str:
        """Names a Python stage that checks what an uncompiled environment has written."""
        return type(self.environment).__name__

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.worlds), len(self.agents)

    @property
    def index(self) -> tuple[slice, slice]:
        """Selects this part of a buffer."""
        return np.s_[self.worlds.start : self.worlds.stop, self.agents.start : self.agents.stop]

    @property
    def stride(self) -> int:
        """In a `flatten`ed buffer, an agent's row is ``world * stride + agent``."""
        return int(self.buffers.rewards.shape[1])

    def flatten(self, buffer: Array) -> Array:
        """For kernels: a view of ``buffer`` with a row for each agent, from this part's first."""
        first_row = self.worlds.start * self.stride + self.agents.start
        rows = buffer.reshape(buffer.shape[0] * buffer.shape[1], *[-1] * (buffer.ndim > 2))
        return rows[first_row:]

    def with_buffers(self, **arrays: Array) -> BufferSlice:
        """The same part, with other ``arrays`` in place of some buffers."""
        return replace(self, buffers=_Overlay(self.buffers, arrays))  # type: ignore[arg-type]

    def create_stage(
        self,
        function: Any,
        phase: Phase,
        state: tuple[Any, ...],
        nanoseconds: float,
        split: Split = Split.AGENTS,
        clock: Array | None = None,
    ) -> Stage:
        """A compiled stage for this part. ``nanoseconds`` is a rough cost for each agent."""
        microseconds = nanoseconds * len(self.worlds) * len(self.agents) / 1000
        ranges = self.worlds, self.agents
        return Stage(function, phase, state, split, microseconds, *ranges, clock=clock)


class _Overlay:
    """Buffers of which some are replaced. The rest follow the original, flags included."""

    def __init__(self, buffers: StepBuffers, arrays: dict[str, Array]) -> None:
        vars(self).update(arrays, _buffers=buffers)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._buffers, name)
