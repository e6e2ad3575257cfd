"""Policies with discrete states and actions, whose rule is written for one block of agents.

A rule keeps its arrays in a named tuple, and implements the hooks below for that class. A block is
named by its first ``slot``: agents are counted through the worlds, each padded to whole blocks. Where a
world has few agents and one policy plays them all, the policy may instead let its blocks span worlds.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import (
    WIDE,
    Block,
    Width,
    alike,
    blank,
    load_block,
    places,
    read,
    read_indices,
    read_lanes,
    store_block,
    width,
    write,
    write_lanes,
)
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import aligned_zeros, as_int, implements, inline, unless_none
from rlmg_envs.compiled.lanes import LANES, bits, lowest_bit, padded, where
from rlmg_envs.compiled.memory import get, load
from rlmg_envs.compiled.program import Program
from rlmg_envs.compiled.references import Constant, Flag, LateFlag
from rlmg_envs.compiled.rng import (
    Key,
    Purpose,
    compute_offsets,
    derive,
    draw,
    draw_block,
    draw_nested,
)
from rlmg_envs.compiled.stages import Phase, Split, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.choices import Masks, create_masks
from rlmg_envs.core.encoders import ConstantEncoder, EncodedStates, ObservationEncoder
from rlmg_envs.core.kernel_policy import KernelPolicy
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy import Newborn
from rlmg_envs.core.rewards import RewardSource, get_reward_source, read_rewards

_NARROW_NANOSECONDS, _WIDE_NANOSECONDS_PER_ACTION = 8, 0.25


class Outcome(NamedTuple):
    """A block's transition."""

    states: Block
    actions: Block
    rewards: Block
    next_states: Block
    not_terminated: Block
    """0.0 where the episode terminated, else 1.0."""
    present: Block
    """0.0 where the slot was vacant, else 1.0."""
    next_masks: Masks | None


def compute_schedule(rule: Any, tick: int) -> float:
    """Hook: return the one value that depends on ``tick``, which the other hooks get as ``scheduled``."""
    raise NotImplementedError


def choose_actions(
    rule: Any, slot: int, states: Block, draws: Block, masks: Masks | None, scheduled: float
) -> Block:
    """Hook: a block's actions, as int64, given one random draw for each agent."""
    raise NotImplementedError


def update_rule(rule: Any, world: int, slot: int, outcome: Outcome, scheduled: float) -> None:
    """Hook, for a policy that is ``learning``: learn from a block's ``outcome``."""
    raise NotImplementedError


def omit_schedule(rule_class: type) -> None:
    """Declare that the choices of ``rule_class`` do not depend on the tick."""
    implements(compute_schedule, rule_class)(lambda rule, tick: 0.0)


class BlockState(NamedTuple):
    """A rule, and its policy's part of the step buffers."""

    rule: Any
    width: Width
    clock: Array
    spans_worlds: Flag
    has_full_block_loop: LateFlag
    """Whether full blocks have a copy of the code that needs no masks."""
    keys: Array
    """``[world]``; or ``[slot]`` if blocks span worlds."""
    key_offsets: Array
    """``[slot]``: `compute_offsets` of each agent's index, if blocks span worlds."""
    first_agent: int
    slots_per_world: int
    encoded: EncodedStates
    previous_states: Array
    """``[slot]``: the state in which each agent last acted."""
    stride: int
    actions: Array
    rewards: RewardSource
    has_absences: int
    terminated: Array
    active: Array
    present: Array
    masks: Array | None


@unless_none
def _get_masks(flags: Array, like: Block, row: int, count: int) -> Masks:
    starts = (row + where(places(like) < count, places(like), 0)) * flags.shape[1]
    return create_masks(starts, flags)  # type: ignore[no-any-return]


@inline
def _read_states(state: BlockState, like: Block, world: int, agent: int, count: int) -> Block:
    return read_indices(like, state.encoded.values, world * state.encoded.stride + agent, count)


@inline
def _get_ranges(state: BlockState, span: Span) -> tuple[int, int, int, int]:
    """Return the bounds of the worlds and agents. Blocks that span worlds treat all as one world."""
    if state.spans_worlds:
        return as_int(0), as_int(1), span.world_start * state.stride, span.world_stop * state.stride
    return span.world_start, span.world_stop, span.agent_start, span.agent_stop


@inline
def _act_in_block(
    state: BlockState, world: int, agent: int, count: int, tick: int, key: Key, scheduled: float
) -> None:
    like = blank(state.width)
    row, slot = world * state.stride + agent, world * state.slots_per_world + agent
    states = _read_states(state, like, world, agent, count)
    store_block(states, state.previous_states, slot)
    if state.has_absences and not bits(read(like, state.active, row, count) > 0):
        return
    if state.spans_worlds:
        draws = draw_nested(load(state.keys, slot), tick, load(state.key_offsets, slot))
    else:
        draws = draw_block(like, key, state.first_agent + agent)
    masks = _get_masks(state.masks, like, row, count)
    actions = choose_actions(state.rule, slot, states, draws, masks, scheduled)
    write(actions, state.actions, row, count)


@StageKernel
def _act(state: BlockState, span: Span) -> None:
    size, tick = width(blank(state.width)), get(state.clock, 0) + span.tick
    scheduled = compute_schedule(state.rule, tick)
    world_start, world_stop, agent_start, agent_stop = _get_ranges(state, span)
    for world in range(world_start, world_stop):
        key, agent = draw(get(state.keys, world), tick), agent_start
        while state.has_full_block_loop and agent + size <= agent_stop:
            _act_in_block(state, world, agent, size, tick, key, scheduled)
            agent += size
        while agent < agent_stop:
            _act_in_block(state, world, agent, agent_stop - agent, tick, key, scheduled)
            agent += size


@inline
def _learn_in_block(
    state: BlockState, world: int, agent: int, count: int, scheduled: float
) -> None:
    like = blank(state.width)
    row, slot = world * state.stride + agent, world * state.slots_per_world + agent
    not_terminated = present = alike(like, 1, np.float64)
    if state.has_absences:  # Without absences, no agent can terminate.
        is_present = read(like, state.present, row, count) > 0
        if not bits(is_present):
            return
        not_terminated = where(read(like, state.terminated, row, count) > 0, 0.0, 1.0)
        present = where(is_present, 1.0, 0.0)
    outcome = Outcome(
        load_block(like, state.previous_states, slot),
        read_indices(like, state.actions, row, count),
        read_rewards(state.rewards, like, world, row, count),
        _read_states(state, like, world, agent, count),
        not_terminated,
        present,
        _get_masks(state.masks, like, row, count),
    )
    update_rule(state.rule, world, slot, outcome, scheduled)


@StageKernel
def _learn(state: BlockState, span: Span) -> None:
    size = width(blank(state.width))
    scheduled = compute_schedule(state.rule, get(state.clock, 0) + span.tick)
    world_start, world_stop, agent_start, agent_stop = _get_ranges(state, span)
    for world in range(world_start, world_stop):
        agent = agent_start
        while state.has_full_block_loop and agent + size <= agent_stop:
            _learn_in_block(state, world, agent, size, scheduled)
            agent += size
        while agent < agent_stop:
            _learn_in_block(state, world, agent, agent_stop - agent, scheduled)
            agent += size


class _BirthState(NamedTuple):
    born: Array
    inherits_from: Array
    stride: int
    first_agent: int
    slots_per_world: int
    values: Array
    """``[block, entry, lane]``"""
    initial_values: Array


@inline
def _replace_values(state: _BirthState, first_slot: int, agent: int, parent: int) -> None:
    """``parent`` is negative for an agent that starts from its initial values."""
    _, entry_count, lane_count = state.values.shape
    size, values = entry_count * lane_count, state.initial_values
    block, lane = divmod(first_slot + agent, lane_count)
    target = source = block * size + lane
    if parent >= 0:
        block, lane = divmod(first_slot + parent, lane_count)
        values, source = state.values, block * size + lane
    for offset in range(0, size, LANES if lane_count == 1 else lane_count):
        count = size - offset if lane_count == 1 else 1
        write_lanes(
            state.values, target + offset, count, read_lanes(values, source + offset, count)
        )


@StageKernel
def _replace_agents(state: _BirthState, span: Span) -> None:
    """It covers whole worlds, as a parent's update for this step must be complete."""
    for world in range(span.world_start, span.world_stop):
        first_row, first_slot = world * state.stride, world * state.slots_per_world
        for start in range(0, span.agent_stop, LANES):
            births = bits(read_lanes(state.born, first_row + start, span.agent_stop - start) > 0)
            while births:
                agent, births = start + lowest_bit(births), births & (births - 1)
                parent = get(state.inherits_from, first_row + agent) - state.first_agent
                _replace_values(
                    state, first_slot, agent, parent if parent < span.agent_stop else -1
                )


class BlockPolicy(KernelPolicy):
    """Plays ``rule``, on the states of ``encoder``, in blocks of some ``width``."""

    has_independent_worlds = True
    spans_worlds = False
    """Whether a block holds agents of several worlds. Its hooks are then given world 0."""
    _initial_values: Array | None = None

    def __init__(
        self,
        config: Any,
        seats: Seats,
        rule: Any,
        encoder: ObservationEncoder | None = None,
        width: Width = WIDE,
    ) -> None:
        KernelPolicy.__init__(self, config, seats)
        self.rule, self.width = rule, width
        self.observation_encoder: ObservationEncoder = encoder or ConstantEncoder()

    @property
    def rule(self) -> Any:
        """The named tuple that the hooks are given. Assigning another takes effect in the next tick."""
        return self._rule

    @rule.setter
    def rule(self, rule: Any) -> None:
        self._rule = rule
        self.kernel_revision += 1

    @property
    def slots_per_world(self) -> int:
        is_padded = self.width == WIDE and not self.spans_worlds
        return padded(self.seats.shape[1]) if is_padded else self.seats.shape[1]

    @property
    def reads_action_rewards(self) -> bool:
        return not self.spans_worlds

    def to_slots(self, values: Array) -> Array:
        """Return a new array ``[slot, ...]``, of ``values`` that broadcast to ``[world, agent, ...]``."""
        slot_count = padded(self.seats.shape[0] * self.slots_per_world)
        slots = aligned_zeros((slot_count, *values.shape[2:]), values.dtype)
        self.from_slots(slots)[...] = values
        return slots

    def from_slots(self, slots: Array) -> Array:
        """Return a view ``[world, agent, ...]`` of contiguous ``slots``."""
        shape = self.seats.shape[0], self.slots_per_world, *slots.shape[1:]
        return slots[: shape[0] * shape[1]].reshape(shape)[:, : self.seats.shape[1]]

    def create_kernel_stages(self, part: BufferSlice) -> list[Stage]:
        encoded, stages = self.observation_encoder.bind(part, self.seats.index[0].start)
        state, nanoseconds = self._create_state(part, encoded), _NARROW_NANOSECONDS * 1.0
        if self.width == WIDE:
            nanoseconds = _WIDE_NANOSECONDS_PER_ACTION * self.seats.n_actions

        def recall_states() -> None:
            if not self.observation_encoder.reads_game:
                self.from_slots(self._previous_states)[:] = encoded.to_array(part.shape)

        split = Split.AGENTS
        if self.spans_worlds:
            split = Split.NONE if part.worlds.start % LANES else Split.WORLD_BLOCKS
        stages.append(Stage(recall_states, Phase.RECALL))
        stages.append(part.create_stage(_act, Phase.ACT, state, nanoseconds, split, self.clock))
        if self.learning:
            stages.append(part.create_stage(_learn, Phase.LEARN, state, nanoseconds, split))
        if self.learning and self._initial_values is not None and part.buffers.born.size:
            flags = part.flatten(part.buffers.born), part.flatten(part.buffers.inherits_from)
            layout = part.stride, part.agents.start, self.slots_per_world
            births = _BirthState(*flags, *layout, self._get_learnt_values(), self._initial_values)
            stages.append(part.create_stage(_replace_agents, Phase.LEARN, births, 1, Split.WORLDS))
        return stages

    def states(self, observations: Array) -> Array:
        """Return the state of each agent, ``[world, agent]``, for ``observations``."""
        part = self._get_direct_part(has_masks=False)
        part.buffers.write_observations(observations)
        encoded, stages = self.observation_encoder.bind(part, self.seats.index[0].start)
        Program(stages, part.buffers.ended, part.shape[1]).run()
        return encoded.to_array(part.shape)

    def track_births(self) -> None:
        if self.learning and self._initial_values is None:
            self._initial_values = self._get_learnt_values().copy()

    def replace_agent(self, newborn: Newborn) -> None:
        if self._initial_values is None:
            return
        values, first_slot = self._get_learnt_values(), newborn.world * self.slots_per_world
        block, lane = divmod(first_slot + newborn.agent, values.shape[2])
        values[block, :, lane] = self._initial_values[block, :, lane]
        if newborn.parent is not None:
            parent_block, parent_lane = divmod(first_slot + newborn.parent, values.shape[2])
            values[block, :, lane] = values[parent_block, :, parent_lane]

    def arrays(self) -> dict[str, Array]:
        """Return the mutable arrays of the policy, by name and without copying."""
        return {}

    def state(self) -> dict[str, Array]:
        return self.arrays() | {"tick": self.clock}

    def restore(self, state: dict[str, Array]) -> None:
        self.load_arrays(state)
        self.clock[:] = state["tick"]

    def load_arrays(self, saved: dict[str, Array]) -> None:
        for name, array in self.arrays().items():
            array[...] = saved[name]

    def update_config(self, **changes: Any) -> None:
        config = self.config.with_changes(**changes)
        self.config, self.rule = config, self._create_rule(config)

    def _create_rule(self, config: Any) -> Any:
        return config.join(self.seats).rule

    def _get_learnt_values(self) -> Array:
        """Return a view ``[block, entry, lane]`` of what each agent has learnt, for a game with births."""
        raise NotImplementedError

    @cached_property
    def _previous_states(self) -> Array:
        return self.to_slots(np.zeros((), np.int32))

    def _create_state(self, part: BufferSlice, encoded: EncodedStates) -> BlockState:
        buffers, keys = part.buffers, derive(self.seats.keys, Purpose.CHOICE)
        offsets = np.zeros(0, np.uint64)
        if self.spans_worlds:
            keys = self.to_slots(keys[:, None])
            offsets = self.to_slots(compute_offsets(self.seats.agents))
        return BlockState(
            rule=self.rule,
            width=self.width,
            clock=self.clock,
            spans_worlds=Flag(self.spans_worlds),
            has_full_block_loop=LateFlag(self.width == WIDE),
            keys=keys,
            key_offsets=offsets,
            first_agent=self.seats.agents.start,
            slots_per_world=self.slots_per_world,
            encoded=encoded,
            previous_states=self._previous_states,
            stride=part.stride,
            actions=part.flatten(buffers.actions),
            rewards=get_reward_source(part),
            has_absences=Constant(buffers.active.size > 0),
            terminated=part.flatten(buffers.terminated),
            active=part.flatten(buffers.active),
            present=part.flatten(buffers.present),
            masks=None if buffers.masks is None else part.flatten(buffers.masks),
        )
