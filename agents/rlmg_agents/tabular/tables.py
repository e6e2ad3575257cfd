"""The storage of Q-tables, and the access of a block of players to their rows.

The fastest layout depends on how the players' states differ:

=======  ===================================  ==================================
layout   stored as                            a block's rows are selected by
=======  ===================================  ==================================
SHARED   ``[block, state, action, lane]``     nothing: all are in the same state
FEW      ``[block, state, action, lane]``     reading every state, and selecting
MANY     ``[block, lane, state, action]``     transposing one row of each player
=======  ===================================  ==================================

A few players would leave most lanes empty. So a block spans several worlds where it can, and
otherwise they play one at a time, in the layout MANY.
"""

from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.blocks import (
    NARROW,
    WIDE,
    Block,
    Width,
    assign,
    by_width,
    cast,
    pick,
    places,
)
from rlmg_envs.compiled.jit import aligned_zeros, inline
from rlmg_envs.compiled.lanes import LANES, Lanes, lane, padded, where
from rlmg_envs.compiled.memory import COLUMNS, load, store, store_where, transpose
from rlmg_envs.compiled.references import as_constant
from rlmg_envs.compiled.rng import Purpose
from rlmg_envs.core.choices import Row
from rlmg_envs.core.encoders import ObservationEncoder
from rlmg_envs.core.generators import create_generators
from rlmg_envs.core.players import Seats

SHARED, FEW, MANY = range(3)
MAX_ACTION_COUNT = 2048  # Sixteen rows must fit on the stack.
_FEW_ENTRIES, _FEW_PLAYERS, _MAX_SPANNING_PLAYERS = 16, 6, 8


class Tables(NamedTuple):
    values: Array
    """Flat, with padding at the end for `transpose`."""
    layout: int
    n_states: int
    n_actions: int


def allocate(seats: Seats, encoder: ObservationEncoder) -> tuple[Tables, Width, bool]:
    """Return tables for ``seats`` and ``encoder``, the block width, and whether blocks span worlds."""
    (world_count, agent_count), n_states, n_actions = seats.shape, encoder.n_states, seats.n_actions
    spans_worlds = agent_count == seats.worlds.n_agents <= _MAX_SPANNING_PLAYERS
    spans_worlds &= world_count > 1 and world_count * agent_count > _FEW_PLAYERS
    width = NARROW if agent_count <= _FEW_PLAYERS and not spans_worlds else WIDE
    layout = FEW if width == WIDE and n_states * n_actions <= _FEW_ENTRIES else MANY
    slot_count = padded(world_count * agent_count)
    if width == WIDE and not spans_worlds:
        layout = SHARED if encoder.is_shared else layout
        slot_count = world_count * padded(agent_count)
    elif width == NARROW:
        slot_count = world_count * agent_count
    require_memory(
        8 * slot_count * (n_states * n_actions + 3),
        f"{world_count * agent_count:,} tables of {n_states:,} states",
        "use fewer players, a shorter memory or fewer bins",
    )
    values = aligned_zeros(slot_count * n_states * n_actions + COLUMNS, np.float64)
    states = as_constant(n_states) if layout == FEW else n_states
    actions = as_constant(n_actions, LANES) if layout == MANY else as_constant(n_actions)
    return Tables(values, as_constant(layout), states, actions), width, spans_worlds


def get_entries(tables: Tables) -> Array:
    """Return a view ``[block, entry, lane]`` of ``tables``. In the layout `MANY` a block is one player."""
    lane_count = 1 if tables.layout == MANY else LANES
    return tables.values[:-COLUMNS].reshape(-1, tables.n_states * tables.n_actions, lane_count)


def randomize(tables: Tables, seats: Seats, is_shared: bool, slots_per_world: int) -> None:
    """Fill the tables with uniform numbers, in an order that the number of worlds does not change."""
    entries, agent_count = get_entries(tables), seats.shape[1]
    _, entry_count, lane_count = entries.shape
    generators = create_generators(seats.keys, Purpose.BIRTH, seats.agents.start)
    if slots_per_world % LANES == 0:
        for values, rng in zip(entries.reshape(len(seats.keys), -1), generators, strict=True):
            rng.random(out=values)
        return
    is_interleaved = is_shared or entry_count <= _FEW_ENTRIES
    slots = entries[..., 0] if lane_count == 1 else np.zeros((len(entries) * LANES, entry_count))
    for world, rng in enumerate(generators):
        if is_interleaved:
            values = rng.random((entry_count, LANES)).T[:agent_count]
        else:
            values = rng.random((agent_count, entry_count))
        slots[world * slots_per_world : world * slots_per_world + agent_count] = values
    if lane_count > 1:
        entries[...] = slots.reshape(-1, LANES, entry_count).swapaxes(1, 2)


@inline
def _get_block_offset(tables: Tables, slot: int) -> int:
    return slot * tables.n_states * tables.n_actions


@inline
def get_scratch_length(tables: Tables) -> int:
    """Return the length of the scratch buffer that `read_rows` needs."""
    return (tables.n_actions + COLUMNS) * LANES


@inline
def _get_row_offsets(tables: Tables, slot: int, states: Block) -> Block:
    rows = places(states) * tables.n_states + states
    return _get_block_offset(tables, slot) + rows * tables.n_actions


@inline
def _get_shared_row_offset(tables: Tables, slot: int, states: Lanes) -> int:
    return int(_get_block_offset(tables, slot) + lane(states, 0) * tables.n_actions * LANES)


def _copy_rows(states: Lanes, tables: Tables, slot: int, row: Array, masks: Any) -> Row:
    values, block, n_actions = tables.values, _get_block_offset(tables, slot), tables.n_actions
    if tables.layout == SHARED:
        return Row(states, values, _get_shared_row_offset(tables, slot, states), n_actions, masks)
    if tables.layout == FEW:
        for action in range(n_actions):
            selected = load(values, block + action * LANES)
            for state in range(1, tables.n_states):
                entry = load(values, block + (state * n_actions + action) * LANES)
                selected = where(states == state, entry, selected)
            store(row, action * LANES, selected)
    else:
        starts = _get_row_offsets(tables, slot, states)
        for action in range(0, n_actions, COLUMNS):
            transpose(values, starts + action, row, action * LANES, LANES)
    return Row(states, row, 0, tables.n_actions, masks)


def _view_row(states: int, tables: Tables, slot: int, row: Array, masks: Any) -> Row:
    return Row(
        states, tables.values, _get_row_offsets(tables, slot, states), tables.n_actions, masks
    )


read_rows = by_width(wide=_copy_rows, narrow=_view_row)
"""Return the rows of a block's ``states``. ``row`` is a scratch buffer of `get_scratch_length`."""


def _update_by_index(
    states: Block, actions: Block, tables: Tables, slot: int, factor: Block, addend: Block
) -> None:
    entries = _get_row_offsets(tables, slot, states) + actions
    assign(entries, tables.values, factor * pick(entries, tables.values) + addend)


_compiled_update_by_index = inline(_update_by_index)


def _update_in_lanes(
    states: Lanes, actions: Lanes, tables: Tables, slot: int, factor: Lanes, addend: Lanes
) -> None:
    values, n_actions = tables.values, tables.n_actions
    if tables.layout == MANY:
        _compiled_update_by_index(states, actions, tables, slot, factor, addend)
        return
    if tables.layout == SHARED:
        start, count, entries = _get_shared_row_offset(tables, slot, states), n_actions, actions
    else:
        start, count = _get_block_offset(tables, slot), tables.n_states * n_actions
        entries = states * n_actions + actions
    entries, old = cast(entries, np.int32), load(values, start)
    for entry in range(1, count):
        old = where(entries == entry, load(values, start + entry * LANES), old)
    new = factor * old + addend
    for entry in range(count):
        store_where(values, start + entry * LANES, entries == entry, new)


update_entries = by_width(wide=_update_in_lanes, narrow=_update_by_index)
"""Set each player's entry for its state and action to ``factor * entry + addend``."""
