"""Counting Q-learners' belief modes, and the moves between them, in the rollout loop."""

from typing import NamedTuple

import numpy as np

from rlmg_agents.tabular.rule import find_greedy
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.blocks import blank, load_block, read, store_block, width
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import aligned_zeros
from rlmg_envs.compiled.lanes import where
from rlmg_envs.compiled.memory import fill, get, put
from rlmg_envs.compiled.stages import Phase, Split, Stage, StageKernel
from rlmg_envs.core.block_policy import BlockState
from rlmg_envs.core.buffers import BufferSlice


class _BeliefCounts(NamedTuple):
    first_tick: int
    clock: Array
    modes: Array
    """``[slot]``: each player's mode as this round began."""
    sources: Array
    """``[slot]``: ``explored * mode_count + mode`` in this round; ``2 * mode_count`` before the first."""
    moves: Array
    """``[slot]``: ``source * mode_count + mode``, from the last round to this one."""
    counts: Array
    """``[round, mode]``"""
    partial_counts: Array
    """``[copy, mode]``. Most players share a few modes, and so one copy would serialize the increments."""
    flows: Array
    """``[copy, source, mode]``"""


class _ModeState(NamedTuple):
    policy: BlockState
    beliefs: _BeliefCounts


@StageKernel
def _find_modes(state: _ModeState, span: Span) -> None:
    policy, beliefs, tables = state.policy, state.beliefs, state.policy.rule.tables
    like, mode_count = blank(policy.width), tables.n_states * tables.n_actions
    for slot in range(span.agent_start, span.agent_stop, width(like)):
        states, count = load_block(like, policy.previous_states, slot), span.agent_stop - slot
        greedy = find_greedy(tables, slot, states)
        modes = states * tables.n_actions + greedy
        offsets = where(read(like, policy.actions, slot, count) == greedy, 0, mode_count)
        if policy.active.size:
            offsets = offsets * read(like, policy.active, slot, count)
        store_block(
            load_block(like, beliefs.sources, slot) * mode_count + modes, beliefs.moves, slot
        )
        store_block(modes + offsets, beliefs.sources, slot)
        store_block(modes, beliefs.modes, slot)


@StageKernel
def _count_modes(beliefs: _BeliefCounts, span: Span) -> None:
    counts, flows, (copy_count, mode_count) = (
        beliefs.partial_counts,
        beliefs.flows,
        beliefs.partial_counts.shape,
    )
    fill(counts, 0)
    for player in range(span.agent_stop):
        copy = player & (copy_count - 1)
        mode = copy * mode_count + get(beliefs.modes, player)
        move = copy * flows.shape[1] * mode_count + get(beliefs.moves, player)
        put(counts, mode, get(counts, mode) + 1)
        put(flows, move, get(flows, move) + 1)
    first = (get(beliefs.clock, 0) + span.tick - beliefs.first_tick) * mode_count
    for copy in range(copy_count):
        for mode in range(mode_count):
            total = get(beliefs.counts, first + mode) + get(counts, copy * mode_count + mode)
            put(beliefs.counts, first + mode, total)


class BeliefRecorder:
    """Records ``round_count`` rounds of one world, by the ``clock`` of a policy of ``slot_count`` tables."""

    def __init__(
        self, table_shape: tuple[int, int], round_count: int, slot_count: int, clock: Array
    ) -> None:
        mode_count = table_shape[0] * table_shape[1]
        byte_count = 8 * mode_count * (round_count + 4 * mode_count)
        require_memory(byte_count, "belief modes", "use fewer states")
        copy_count = 8 if mode_count <= 16 else 1
        modes, sources, moves = aligned_zeros((3, slot_count), np.int64)
        sources[:] = 2 * mode_count
        self.counts = np.zeros((round_count, *table_shape), np.int64)
        """``[round, state, action]``: the players in each mode as the round began."""
        self._state = _BeliefCounts(
            *(int(clock[0]), clock, modes, sources, moves, self.counts.reshape(round_count, -1)),
            partial_counts=np.zeros((copy_count, mode_count), np.int64),
            flows=np.zeros((copy_count, 2 * mode_count + 1, mode_count), np.int64),
        )

    def create_stages(self, part: BufferSlice, policy: BlockState) -> list[Stage]:
        """Return the stages of ``part`` that follow the `Phase.ACT` stage with the state ``policy``."""
        return [
            part.create_stage(_find_modes, Phase.ACT, _ModeState(policy, self._state), 0.5),
            part.create_stage(_count_modes, Phase.SUBMIT, self._state, 2, Split.WORLDS),
        ]

    def compute_flows(self, final_modes: Array) -> Array:
        """Return ``[explored, from, to]``, given the ``final_modes[player]`` after the last round."""
        flows = self._state.flows.sum(axis=0)
        np.add.at(flows, (self._state.sources[: len(final_modes)], final_modes), 1)
        return np.asarray(flows[:-1].reshape(2, -1, flows.shape[1]))
