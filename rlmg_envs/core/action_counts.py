"""Counting how many agents of each group took each action, once for the game and any recorder."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import read_lanes
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import aligned_zeros
from rlmg_envs.compiled.lanes import LANES, bits, count_bits, padded, split_halves
from rlmg_envs.compiled.memory import get, load, load_first, put
from rlmg_envs.compiled.references import as_constant
from rlmg_envs.compiled.stages import Phase, Stage, StageKernel
from rlmg_envs.compiled.threads import MAX_THREADS
from rlmg_envs.core.buffers import BufferSlice, StepBuffers

FEW_ACTIONS = 8
"""Up to this many, a vector comparison for each action beats a memory access for each agent."""


class CountHistory(NamedTuple):
    """Where the counts are recorded."""

    counts: Array
    """``[world, tick, group, action]``"""
    clock: Array
    first_tick: int
    """The value of ``clock[0]`` for the first row."""


_NO_HISTORY = CountHistory(np.zeros((0, 0, 0, 0), np.int64), np.zeros(1, np.int64), 0)


class _CountState(NamedTuple):
    actions: Array
    active: Array
    stride: int
    action_count: int
    partial_counts: Array
    """``[row, group * action_count + action]``. A row is a world, or one thread's part of a single world."""
    first_column: int
    rows_per_part: int


class _SumState(NamedTuple):
    partial_counts: Array
    group_count: int
    action_count: int
    totals: Array
    history: CountHistory


@StageKernel
def _count_actions(state: _CountState, span: Span) -> None:
    actions, counts = state.actions, state.partial_counts
    for world in range(span.world_start, span.world_stop):
        start, stop = (
            world * state.stride + span.agent_start,
            world * state.stride + span.agent_stop,
        )
        first = (world + span.part * state.rows_per_part) * counts.shape[1] + state.first_column
        if state.action_count > FEW_ACTIONS:
            for row in range(start, stop):
                index = first + get(actions, row)
                is_active = get(state.active, row) if state.active.size else 1
                put(counts, index, get(counts, index) + is_active)
            continue
        if state.active.size:
            for action in range(state.action_count):
                count = 0
                for row in range(start, stop, LANES):
                    is_active = read_lanes(state.active, row, stop - row) > 0
                    count += count_bits(
                        bits(is_active & (read_lanes(actions, row, stop - row) == action))
                    )
                put(counts, first + action, get(counts, first + action) + count)
            continue
        remainder, tail = stop - start, stop - (stop - start) % LANES
        for action in range(1, state.action_count):
            count = count_bits(bits(load_first(actions, tail, stop - tail) == action))
            for row in range(start, tail, LANES):
                count += count_bits(bits(split_halves(load(actions, row))[0] == action))
            put(counts, first + action, get(counts, first + action) + count)
            remainder -= count
        put(counts, first, get(counts, first) + remainder)


@StageKernel
def _sum_counts(state: _SumState, span: Span) -> None:
    counts, action_count = state.partial_counts, state.action_count
    part_count = span.part_count if len(state.totals) == 1 else 1
    history, tick = state.history.counts, get(state.history.clock, 0) + span.tick
    for world in range(span.world_start, span.world_stop):
        history_row = world * history.shape[1] + tick - state.history.first_tick
        for action in range(action_count):
            total = 0
            for group in range(state.group_count):
                column, count = group * action_count + action, 0
                for row in range(world, world + part_count):
                    count += get(counts, row * counts.shape[1] + column)
                    put(counts, row * counts.shape[1] + column, 0)
                if history.size:
                    put(history, history_row * state.group_count * action_count + column, count)
                total += count
            put(state.totals, world * action_count + action, total)


def create_count_stages(
    buffers: StepBuffers,
    groups: Sequence[range],
    totals: Array,
    history: CountHistory | None = None,
) -> list[Stage]:
    """Return stages that count ``buffers.actions`` into ``totals[world, action]``.

    ``groups`` are ranges of agents that cover all. Any ``history`` is filled too.
    """
    world_count, action_count = totals.shape
    row_count = world_count if world_count > 1 else MAX_THREADS
    counts = aligned_zeros((row_count, padded(len(groups) * action_count)), np.int64)
    stages = []
    for index, agents in enumerate(groups):
        part = BufferSlice(buffers, range(world_count), agents)
        inputs = part.flatten(buffers.actions), part.flatten(buffers.active), part.stride
        outputs = counts, index * action_count, world_count == 1
        state = _CountState(*inputs, as_constant(action_count), *outputs)
        stages.append(part.create_stage(_count_actions, Phase.SUBMIT, state, 0.1))
    sums = _SumState(counts, len(groups), as_constant(action_count), totals, history or _NO_HISTORY)
    return [*stages, Stage(_sum_counts, Phase.SUBMIT, sums)]
