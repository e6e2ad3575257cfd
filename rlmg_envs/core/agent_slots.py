"""Which agents of a `PlainGame` are alive, and the kernel that applies a step's births and deaths."""

from typing import NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import read_lanes, write_lanes
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import inline
from rlmg_envs.compiled.lanes import LANES, bits, lowest_bit, where
from rlmg_envs.compiled.memory import fill, get, put
from rlmg_envs.compiled.stages import Phase, Stage, StageKernel
from rlmg_envs.core.buffers import StepBuffers

BORN_AFRESH, BORN_INHERITING = 1, 2


class AgentSlots(NamedTuple):
    """Arrays over ``[world, agent]``, and then over ``[world, species]``."""

    alive: Array
    births: Array
    """0, or how the slot has been reserved in this step."""
    parents: Array
    """The slot that the agent's parent had at its birth, or -1."""
    numbers: Array
    """The agent's serial number within its species, or -1 in a vacant slot."""
    upkeep: Array
    """What its learner costs in each tick, under natural selection."""
    next_numbers: Array
    next_slots: Array
    """Where the search for a vacant slot continues in this step."""

    @classmethod
    def allocate(cls, world_count: int, agent_count: int, species_count: int) -> "AgentSlots":
        """Return zeros for these sizes."""
        dtypes = np.bool_, np.uint8, np.int64, np.int64, np.float64
        by_agent = (np.zeros((world_count, agent_count), dtype) for dtype in dtypes)
        return cls(*by_agent, *np.zeros((2, world_count, species_count), np.int64))

    def get_state_fields(self, buffers: StepBuffers) -> dict[str, Array]:
        """Return what a game's ``state`` has besides its own fields."""
        private = {"_births": self.births, "_parents": self.parents, "_active": buffers.active}
        return {
            "alive": self.alive,
            "upkeep": self.upkeep,
            "_next_slots": self.next_slots,
        } | private

    def create_stage(self, buffers: StepBuffers, counts: list[int], phase: Phase) -> Stage:
        """Return the stage that follows ``start`` or ``step``. ``counts`` has each species' slots."""
        flags = buffers.active, buffers.terminated, buffers.born, buffers.inherits_from
        state = _SlotState(self, np.cumsum([0, *counts]), *flags, buffers.rewards)
        function = _register_founders if phase is Phase.RESET else _apply_changes
        return Stage(function, phase, state, microseconds=self.alive.size / 500)


class _SlotState(NamedTuple):
    slots: AgentSlots
    species_offsets: Array
    active: Array
    terminated: Array
    born: Array
    inherits_from: Array
    rewards: Array


@StageKernel
def _register_founders(state: _SlotState, span: Span) -> None:
    slots, offsets = state.slots, state.species_offsets
    for world in range(span.world_start, span.world_stop):
        first_row, founder_count = world * slots.alive.shape[1], 0
        for species in range(len(offsets) - 1):
            serial_number = 0
            for row in range(first_row + offsets[species], first_row + offsets[species + 1]):
                is_alive = get(slots.alive, row)
                put(state.active, row, is_alive)
                put(slots.numbers, row, serial_number if is_alive else -1)
                put(slots.parents, row, -1)
                put(slots.births, row, 0)
                put(slots.upkeep, row, 0.0)
                serial_number += is_alive
            slots.next_numbers[world, species] = serial_number
            slots.next_slots[world, species] = offsets[species]
            founder_count += serial_number
        if not founder_count:
            raise ValueError("the game's start() removed every agent; leave at least one")
        if founder_count < slots.alive.shape[1] and not state.born.size:
            raise ValueError(
                "the game's start() removed an agent, but the game never calls add_agent(); "
                "lower the count in species instead"
            )


@inline
def _register_birth(state: _SlotState, world: int, species: int, row: int) -> None:
    slots = state.slots
    birth, parent = get(slots.births, row), get(slots.parents, row)
    has_parent = birth and get(state.active, world * slots.alive.shape[1] + parent)
    put(state.born, row, 1)
    put(state.inherits_from, row, parent if has_parent and birth == BORN_INHERITING else -1)
    put(slots.alive, row, 1)
    put(slots.births, row, 0)
    put(slots.parents, row, parent if has_parent else -1)
    put(slots.upkeep, row, 0.0)
    put(slots.numbers, row, slots.next_numbers[world, species])
    slots.next_numbers[world, species] += 1


@StageKernel
def _apply_changes(state: _SlotState, span: Span) -> None:
    slots, offsets = state.slots, state.species_offsets
    for world in range(span.world_start, span.world_stop):
        first_row = world * slots.alive.shape[1]
        has_terminated = get(state.terminated, first_row) > 0  # All hold the result of step().
        if state.born.size:
            fill(state.born[world], 0)
        for species in range(len(offsets) - 1):
            slots.next_slots[world, species] = offsets[species]
            stop = first_row + offsets[species + 1]
            for start in range(first_row + offsets[species], stop, LANES):
                count = stop - start
                was_alive = read_lanes(state.active, start, count) > 0
                alive = read_lanes(slots.alive, start, count)
                rewards = where(was_alive, read_lanes(state.rewards, start, count), 0.0)
                write_lanes(state.rewards, start, count, rewards)
                deaths = bits(was_alive & (alive == 0))
                births = bits(alive + read_lanes(slots.births, start, count) > 0) & ~bits(was_alive)
                if births and not state.born.size:
                    raise ValueError("the game's step() set state.alive; call add_agent() instead")
                while deaths:
                    put(state.terminated, start + lowest_bit(deaths), 1)
                    put(slots.numbers, start + lowest_bit(deaths), -1)
                    deaths &= deaths - 1
                while births and not has_terminated:
                    _register_birth(state, world, species, start + lowest_bit(births))
                    births &= births - 1
