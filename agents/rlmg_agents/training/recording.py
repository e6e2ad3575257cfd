"""The recorders of a simulation: what each player chose and earned, and samples at chosen rounds."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from rlmg_agents.training.results import Samples
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.blocks import read_lanes, write_lanes
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import aligned_zeros
from rlmg_envs.compiled.lanes import LANES, convert, where
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.stages import Phase, Split, Stage, StageKernel
from rlmg_envs.core.action_counts import CountHistory
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.game import GameWorlds
from rlmg_envs.core.rewards import RewardSource, get_reward_source, read_rewards

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class _RecordState(NamedTuple):
    """An empty array records nothing."""

    clock: Array
    first_tick: int
    actions: Array
    rewards: RewardSource
    present: Array
    choices: Array
    wealth: Array
    last_actions: Array
    change_counts: Array
    mean_actions: Array


@StageKernel
def _record_discrete(state: _RecordState, span: Span) -> None:
    first = (get(state.clock, 0) + span.tick - state.first_tick) * state.choices.shape[1]
    for world in range(span.world_start, span.world_stop):
        for agent in range(span.agent_start, span.agent_stop, LANES):
            row, count = world * state.actions.shape[1] + agent, span.agent_stop - agent
            actions = convert(read_lanes(state.actions, row, count), np.int32)
            if state.present.size:
                actions = where(read_lanes(state.present, row, count) > 0, actions, -1)
            if state.choices.size:
                write_lanes(state.choices, first + agent, count, actions)
            if state.wealth.size:
                rewards = read_rewards(state.rewards, actions, world, row, count)
                write_lanes(
                    state.wealth, row, count, read_lanes(state.wealth, row, count) + rewards
                )
                previous = convert(read_lanes(state.last_actions, row, count), np.int32)
                latest = where(actions < 0, previous, actions)
                changes = convert(read_lanes(state.change_counts, row, count), np.int32)
                changes = where(latest == previous, changes, changes + 1)
                write_lanes(state.change_counts, row, count, changes)
                write_lanes(state.last_actions, row, count, latest)


@StageKernel
def _record_continuous(state: _RecordState, span: Span) -> None:
    tick = get(state.clock, 0) + span.tick - state.first_tick
    axis_count = state.mean_actions.shape[2]
    for world in range(span.world_start, span.world_stop):
        means, present_count = state.mean_actions[world, tick], 0
        for agent in range(span.agent_stop):
            row = world * span.agent_stop + agent
            if state.wealth.size:
                state.wealth[world, agent] += get(state.rewards.rewards, row)
            if not state.present.size or get(state.present, row):
                present_count += 1
                for axis in range(axis_count):
                    action = get(state.actions, row * axis_count + axis)
                    means[axis] += action
                    if state.choices.size:
                        put(
                            state.choices,
                            (tick * span.agent_stop + agent) * axis_count + axis,
                            action,
                        )
        for axis in range(axis_count):
            means[axis] /= present_count


class _EndState(NamedTuple):
    clock: Array
    first_tick: int
    is_episode_end: Array


@StageKernel
def _mark_episode_end(state: _EndState, span: Span) -> None:
    state.is_episode_end[span.world_start, get(state.clock, 0) + span.tick - state.first_tick] = 1


class ChoiceRecorder:
    """Records the next ``round_count`` ticks of ``clock``, with any ``wealth`` and ``choices``."""

    kernel_revision = 0
    reads_action_rewards = True

    def __init__(
        self,
        worlds: GameWorlds,
        clock: Array,
        round_count: int,
        group_count: int,
        *,
        wealth: bool = False,
        choices: bool = False,
    ) -> None:
        space, world_count, agent_count = worlds.action_space, worlds.n_worlds, worlds.n_agents
        self.is_continuous = not isinstance(space, spaces.Discrete)
        self._clock, self._first_tick = clock, clock.item()
        action_count = 0 if self.is_continuous else worlds.n_actions()
        axis_count = math.prod(space.shape or ())
        row_bytes = 8 * (group_count + 1) * action_count + 8 * axis_count * (
            1 + agent_count * choices
        )
        require_memory(
            world_count * round_count * row_bytes, f"{round_count:,} rounds", "run it in parts"
        )
        self.counts = np.zeros((world_count, round_count, group_count, action_count), np.int64)
        """``[world, round, group, action]``"""
        self.mean_actions = np.zeros((world_count, round_count, axis_count * self.is_continuous))
        """``[world, round, axis]``"""
        shape = round_count, agent_count * choices, *(space.shape or ())
        is_float = np.issubdtype(space.dtype, np.floating)
        self.choices = np.full(shape, *((np.nan, space.dtype) if is_float else (-1, np.int32)))
        """``[round, agent, ...]``, of a single world."""
        self.wealth = aligned_zeros((world_count, agent_count * wealth), np.float64)
        self._last_actions = np.full(self.wealth.shape, -1, np.int32)
        self._change_counts = aligned_zeros(self.wealth.shape, np.int32)
        self._is_episode_end = np.zeros((world_count, round_count * worlds.episodic), bool)

    @property
    def history(self) -> CountHistory | None:
        """Where the rollout is to count the actions."""
        return (
            None if self.is_continuous else CountHistory(self.counts, self._clock, self._first_tick)
        )

    @property
    def switches(self) -> Array:
        """``[world, agent]``: how often its action differed from its last."""
        return (self._change_counts - 1).clip(0)

    def get_episode_ends(self, world: int) -> Array:
        """Return the rounds recorded by the end of each episode of ``world``."""
        return np.flatnonzero(self._is_episode_end[world]) + 1

    def begin_chunk(self, tick_count: int) -> int:
        return tick_count

    def end_chunk(self) -> None:
        """Nothing is due between chunks."""

    def get_stages(self, part: BufferSlice) -> list[Stage]:
        buffers, clock, stages = part.buffers, (self._clock, self._first_tick), []
        state = _RecordState(
            *clock,
            actions=buffers.actions,
            rewards=get_reward_source(part),
            present=buffers.present,
            choices=self.choices,
            wealth=self.wealth,
            last_actions=self._last_actions,
            change_counts=self._change_counts,
            mean_actions=self.mean_actions,
        )
        if self.is_continuous:
            stages.append(
                part.create_stage(_record_continuous, Phase.LEARN, state, 3, Split.WORLDS)
            )
        elif self.choices.size or self.wealth.size:
            stages.append(part.create_stage(_record_discrete, Phase.LEARN, state, 0.3))
        if self._is_episode_end.size:
            ends = _EndState(*clock, self._is_episode_end)
            stages.append(Stage(_mark_episode_end, Phase.LEARN, ends, only_ended=True))
        return stages


def _compact(array: Array) -> Array:
    """Return a copy of ``array`` as float32, or in the smallest integer type that holds it."""
    dtype = array.dtype
    if dtype.kind == "f" and np.abs(array[np.isfinite(array)]).max(initial=0) < _FLOAT32_MAX:
        dtype = np.dtype(np.float32)
    elif dtype.kind == "i":
        dtype = np.min_scalar_type(min(array.min(initial=0), ~array.max(initial=0)))
    return array.astype(dtype if dtype.itemsize < array.itemsize else array.dtype)


class Sampler:
    """Keeps what ``read`` returns after each of ``rounds``, in compact types."""

    def __init__(self, rounds: set[int], read: Callable[[], Mapping[str, Array]]) -> None:
        self._rounds, self._read = rounds, read
        self._samples: dict[int, dict[str, Array]] = {}
        if rounds:
            size = sum(array.size * min(array.itemsize, 4) for array in read().values())
            require_memory(2 * size * len(rounds), f"{len(rounds):,} samples", "give fewer rounds")

    def take_sample(self, played_count: int, is_forced: bool) -> None:
        """Take a sample if ``played_count`` is among the rounds, or ``is_forced`` and there are any."""
        if played_count in self._rounds or (is_forced and self._rounds):
            arrays = self._read().items()
            self._samples[played_count] = {name: _compact(array) for name, array in arrays}

    def get_samples(self) -> Samples:
        """Return all samples so far, of which there must be one."""
        rows = list(self._samples.values())
        samples = Samples({name: np.stack([row[name] for row in rows]) for name in rows[0]})
        samples.rounds = np.array(list(self._samples))
        return samples
