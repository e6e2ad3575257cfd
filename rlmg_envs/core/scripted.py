"""The scripted players that suit any game."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import Config, ConfigError, Natural
from rlmg_envs.compiled.blocks import Block, alike
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import implements
from rlmg_envs.compiled.memory import put
from rlmg_envs.compiled.rng import Purpose, derive, draw
from rlmg_envs.compiled.stages import Phase, Stage, StageKernel
from rlmg_envs.core.block_policy import BlockPolicy, choose_actions, omit_schedule
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.choices import Masks, any_allowed
from rlmg_envs.core.kernel_policy import KernelPolicy
from rlmg_envs.core.players import Seats
from rlmg_envs.core.spaces import get_bounds, get_limits


class _RandomRule(NamedTuple):
    action_count: int


class _PinnedRule(NamedTuple):
    action: int


omit_schedule(_RandomRule)
omit_schedule(_PinnedRule)


@implements(choose_actions, _RandomRule)
def _choose_uniformly(
    rule: _RandomRule, slot: int, states: Block, draws: Block, masks: Masks | None, scheduled: float
) -> Block:
    return any_allowed(draws, rule.action_count, masks)


@implements(choose_actions, _PinnedRule)
def _choose_fixed(
    rule: _PinnedRule, slot: int, states: Block, draws: Block, masks: Masks | None, scheduled: float
) -> Block:
    return alike(draws, rule.action, np.int64)


class _BoxState(NamedTuple):
    clock: Array
    keys: Array
    first_agent: int
    low: Array
    extent: Array
    stride: int
    actions: Array


@StageKernel
def _sample_box(state: _BoxState, span: Span) -> None:
    axis_count = len(state.low)
    for world in range(span.world_start, span.world_stop):
        key = draw(state.keys[world], state.clock[0] + span.tick)
        for agent in range(span.agent_start, span.agent_stop):
            for axis in range(axis_count):
                drawn = draw(key, (state.first_agent + agent) * axis_count + axis)
                value = state.low[axis] + drawn / 2.0**64 * state.extent[axis]
                put(state.actions, (world * state.stride + agent) * axis_count + axis, value)


class _BoxSampler(KernelPolicy):
    def create_kernel_stages(self, part: BufferSlice) -> list[Stage]:
        space: Any = self.seats.action_space
        low, high = get_bounds(space) if space.dtype.kind == "f" else get_limits(space)
        is_integer = not isinstance(space, spaces.Box)  # A draw is then rounded down.
        # An unbounded component is drawn from [-1, 1], or within 2 of its only bound.
        low = np.where(np.isinf(low), np.where(np.isinf(high), -1, high - 2), low)
        box = low.astype(float), np.where(np.isinf(high), 2, high - low + is_integer).astype(float)
        keys, actions = derive(self.seats.keys, Purpose.CHOICE), part.flatten(part.buffers.actions)
        state = _BoxState(self.clock, keys, self.seats.agents.start, *box, part.stride, actions)
        return [part.create_stage(_sample_box, Phase.ACT, state, 5, clock=self.clock)]


class Random(Config):
    """Players who pick uniformly among the allowed actions, in any game."""

    def join(self, seats: Seats) -> KernelPolicy:
        """Return a population that acts at random for ``seats``."""
        if not isinstance(seats.action_space, spaces.Discrete):
            return _BoxSampler(self, seats)
        return BlockPolicy(self, seats, _RandomRule(seats.n_actions))


class Pinned(Config):
    """Players who always take one action: in the minority game, they never leave a resource."""

    resource: Natural = 0
    """The resource, or action, that they keep to."""

    def join(self, seats: Seats) -> KernelPolicy:
        """Return a population that takes the action ``resource`` for ``seats``."""
        if self.resource >= seats.n_actions:
            raise ConfigError(f"resource={self.resource}: give 0 to {seats.n_actions - 1}")
        return BlockPolicy(self, seats, _PinnedRule(self.resource))
