"""The recorder of a training's rewards and metrics, by window of ticks and by episode."""

from typing import NamedTuple

import numpy as np

from rlmg_agents.training.metrics import MetricRecorder
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, unknown, validate_integer
from rlmg_envs.base.limits import memory_left, require_memory
from rlmg_envs.compiled.blocks import Block, load_block, store_block, width
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import inline
from rlmg_envs.compiled.lanes import LANES, lane_numbers
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.stages import Phase, Split, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.rewards import RewardSource, get_reward_source, read_rewards
from rlmg_envs.core.worlds import Worlds

_STAGED_VALUE_COUNT = 2**22  # Untouched pages cost no memory.
_SMALL_LOG_BYTES = 2**26


class _Windows(NamedTuple):
    clock: Array
    length: int


class _RewardState(NamedTuple):
    windows: _Windows
    rewards: RewardSource
    totals: Array
    """``[window, world, agent]``"""
    returns: Array
    """``[world, agent]``, in the running episodes. Empty if no episode can end."""


@inline
def _add_block(state: _RewardState, block_type: Block, world: int, row: int, offset: int) -> None:
    rewards = read_rewards(state.rewards, block_type, world, row, width(block_type))
    store_block(
        load_block(block_type, state.totals, offset + row) + rewards, state.totals, offset + row
    )
    if state.returns.size:
        store_block(load_block(block_type, state.returns, row) + rewards, state.returns, row)


@StageKernel
def _add_rewards(state: _RewardState, span: Span) -> None:
    _, world_count, agent_count = state.totals.shape
    window = np.uint64(get(state.windows.clock, 0) + span.tick) // np.uint64(state.windows.length)
    offset = np.int64(window) * world_count * agent_count
    is_whole = span.agent_stop - span.agent_start == agent_count and not state.rewards.action_count
    stride = span.world_stop - span.world_start if is_whole else 1  # Worlds in one pass.
    for world in range(span.world_start, span.world_stop, stride):
        row = world * agent_count + span.agent_start
        stop = (world + stride - 1) * agent_count + span.agent_stop
        while row + LANES <= stop:
            _add_block(state, lane_numbers(), world, row, offset)
            row += LANES
        while row < stop:  # For a few agents, a masked vector is slower.
            _add_block(state, row, world, row, offset)
            row += 1


class _MetricState(NamedTuple):
    windows: _Windows
    metrics: Array
    """``[world, metric, agent]``"""
    previous_values: Array
    """Their values when they were last added."""
    measures: Array
    """``[metric]``: its index in `totals`."""
    totals: Array
    """``[measure, window, world, agent]``. If it is empty, only `previous_values` is set."""


@StageKernel
def _add_metrics(state: _MetricState, span: Span) -> None:
    metrics, previous_values, totals = state.metrics, state.previous_values, state.totals
    world_count, metric_count, agent_count = metrics.shape
    window = (get(state.windows.clock, 0) + span.tick) // state.windows.length
    for world in range(span.world_start, span.world_stop):
        for metric in range(metric_count):
            source = (world * metric_count + metric) * agent_count
            row = (get(state.measures, metric) * totals.shape[1] + window) * world_count + world
            for index in range(source, source + agent_count):
                change, target = (
                    get(metrics, index) - get(previous_values, index),
                    row * agent_count + index - source,
                )
                if change:
                    put(previous_values, index, get(metrics, index))
                    if totals.size:
                        put(totals, target, get(totals, target) + change)


class _EpisodeState(NamedTuple):
    windows: _Windows
    returns: Array
    ended_agents: Array
    episode_counts: Array
    """``[window, world]``"""
    return_sums: Array
    """``[window, world, agent]``"""
    staged_counts: Array
    """``[world]``: episodes that have yet to be moved to the log."""
    staged_ticks: Array
    """``[world, episode]``"""
    staged_returns: Array
    """``[world, episode, agent]``"""


@StageKernel
def _log_episode(state: _EpisodeState, span: Span) -> None:
    tick, (world_count, agent_count) = get(state.windows.clock, 0) + span.tick, state.returns.shape
    for world in range(span.world_start, span.world_stop):
        row = tick // state.windows.length * world_count + world
        episode = world * state.staged_ticks.shape[1] + get(state.staged_counts, world)
        put(state.episode_counts, row, get(state.episode_counts, row) + 1)
        put(state.staged_counts, world, get(state.staged_counts, world) + 1)
        put(state.staged_ticks, episode, tick + 1)
        for agent in range(agent_count):
            source, target, value = world * agent_count + agent, row * agent_count + agent, np.nan
            if not state.ended_agents.size or get(state.ended_agents, source):
                value = get(state.returns, source)
                put(state.returns, source, 0)
            put(state.return_sums, target, get(state.return_sums, target) + value)
            put(state.staged_returns, episode * agent_count + agent, value)


class ScoreRecorder:
    """Sums the rewards and metrics of ``worlds`` over each ``window`` ticks of ``clock``."""

    reads_action_rewards = True

    def __init__(self, worlds: Worlds, window: int, clock: Array) -> None:
        self.worlds, self.window, self._revision = worlds, validate_integer("window", window), 0
        self._clock, self._metric_names = clock, worlds.metric_names
        self.measures = list(dict.fromkeys(("reward", *self._metric_names)))
        shape = worlds.n_worlds, worlds.n_agents
        self.returns = np.zeros(shape)
        """``[world, agent]``: the rewards so far in the running episodes."""
        self.world_metrics = MetricRecorder(worlds, clock, self.window)
        self._allocate_windows(0)
        capacity = max(1, _STAGED_VALUE_COUNT // self.returns.size) * worlds.episodic
        self._staged_counts = np.zeros(shape[0], np.int64)
        self._staged_ticks = np.zeros((shape[0], capacity), np.int64)
        self._staged_returns = np.zeros((shape[0], capacity, shape[1]))
        self._staging_deadline = 0
        self._clear_log()

    @property
    def kernel_revision(self) -> int:
        return self._revision + self.world_metrics.kernel_revision

    def reserve_ticks(self, tick_count: int) -> None:
        """Allocate the windows for ``tick_count`` more ticks, or refuse."""
        self.world_metrics.reserve_ticks(tick_count)
        window_count, capacity = self._count_windows(tick_count), self._totals.shape[1]
        if window_count > capacity:
            totals, counts, sums = self._totals, self._episode_counts, self._return_sums
            self._allocate_windows(max(window_count, capacity * 5 // 4))
            self._totals[:, :capacity] = totals
            self._episode_counts[: len(counts)], self._return_sums[: len(sums)] = counts, sums

    def begin_chunk(self, tick_count: int) -> int:
        if not self._staged_ticks.size:
            return tick_count
        tick = self._clock.item()
        if tick + tick_count > self._staging_deadline:
            self._flush_staged()
            self._staging_deadline = tick + self._staged_ticks.shape[1]
        return int(min(tick_count, self._staging_deadline - tick))

    def end_chunk(self) -> None:
        """Nothing is due between chunks."""

    def get_stages(self, part: BufferSlice) -> list[Stage]:
        buffers, windows = part.buffers, _Windows(self._clock, self.window)
        returns = self.returns if self.worlds.episodic else self.returns[:0]
        rewards = _RewardState(windows, get_reward_source(part), self._totals[0], returns)
        stages = [part.create_stage(_add_rewards, Phase.LEARN, rewards, 0.2)]
        stages += self.world_metrics.get_stages(part)
        if self._metric_names:
            indices = np.array(list(map(self.measures.index, self._metric_names)))
            state = _MetricState(
                windows, buffers.metrics, buffers.metrics.copy(), indices, self._totals
            )
            refresh_state = state._replace(totals=self._totals[:0])
            stages.append(part.create_stage(_add_metrics, Phase.LEARN, state, 2, Split.WORLDS))
            stages.append(Stage(_add_metrics, Phase.REFRESH, refresh_state))
        if self.worlds.episodic:
            sums = self._episode_counts, self._return_sums
            staged = self._staged_counts, self._staged_ticks, self._staged_returns
            episodes = _EpisodeState(windows, returns, self.worlds.ended_agents, *sums, *staged)
            stages.append(Stage(_log_episode, Phase.LEARN, episodes, only_ended=True))
        return stages

    def get_totals(self, measure: str) -> Array:
        """Return the sums of ``measure``, as ``[window, world, agent]``."""
        if measure not in self.measures:
            raise ConfigError(unknown("measure", measure, self.measures))
        return self._totals[self.measures.index(measure), : self._count_windows()]

    def get_episode_sums(self) -> tuple[Array, Array]:
        """Return how many episodes ended in each ``[window, world]``, and their summed returns by agent."""
        return self._episode_counts[: self._count_windows()], self._return_sums[
            : self._count_windows()
        ]

    def get_episodes(self) -> tuple[Array, Array, Array]:
        """Return, for each finished episode, its last tick, its world, and ``returns[agent]``."""
        ticks, worlds, returns = self._merge_log()
        if len(ticks) < (episode_count := self._episode_counts.sum()):
            raise ConfigError(
                f"the returns of all {episode_count:,} episodes did not fit in memory; use the "
                "episode_return column of history(), which has their mean in each window"
            )
        return ticks, worlds, returns

    def keep_first_episodes(self, quotas: Array) -> None:
        """Forget all but the first ``quotas[world]`` episodes of each world, and sort by world."""
        ticks, worlds, returns = self.get_episodes()
        order = np.argsort(worlds, kind="stable")
        ordinals = np.arange(len(order)) - np.searchsorted(worlds[order], worlds[order])
        kept = order[ordinals < quotas[worlds[order]]]
        self._load_log(ticks[kept], worlds[kept], returns[kept])
        self._sum_log()

    def state(self) -> dict[str, Array]:
        episodes = *self._merge_log(), *self.get_episode_sums()
        names = "ticks", "worlds", "returns", "counts", "sums"
        return (
            {"returns": self.returns}
            | self.world_metrics.state()
            | {f"totals/{measure}": self.get_totals(measure) for measure in self.measures}
            | {f"episodes/{name}": array for name, array in zip(names, episodes, strict=True)}
        )

    def restore(self, state: dict[str, Array]) -> None:
        """The clock must be restored first."""
        self._allocate_windows(self._count_windows())
        self.returns[:] = state["returns"]
        self.world_metrics.restore(state)
        for totals, measure in zip(self._totals, self.measures, strict=True):
            totals[...] = state[f"totals/{measure}"]
        ticks, worlds, returns = (state[f"episodes/{n}"] for n in ("ticks", "worlds", "returns"))
        self._load_log(ticks, worlds, returns)
        if "episodes/counts" in state:
            for array, name in zip(self.get_episode_sums(), ("counts", "sums"), strict=True):
                array[: len(state[f"episodes/{name}"])] = state[f"episodes/{name}"]
        else:  # Formats 1 and 2 have only the log.
            self._sum_log()

    def _load_log(self, ticks: Array, worlds: Array, returns: Array) -> None:
        self._staged_counts[:], self._staging_deadline = 0, 0
        self._log, self._log_length = [(ticks, worlds, returns)], len(ticks)

    def _sum_log(self) -> None:
        """Recompute each window's episode counts and returns from the log."""
        ticks, worlds, returns = self._merge_log()
        self._episode_counts[:] = self._return_sums[:] = 0
        np.add.at(self._episode_counts, ((ticks - 1) // self.window, worlds), 1)
        np.add.at(self._return_sums, ((ticks - 1) // self.window, worlds), returns)

    def _count_windows(self, extra_ticks: int = 0) -> int:
        return int(-(-(self._clock.item() + extra_ticks) // self.window))

    def _allocate_windows(self, window_count: int) -> None:
        shape, episode_windows = self.returns.shape, window_count * self.worlds.episodic
        byte_count = (
            8 * self.returns.size * (window_count * len(self.measures) + 2 * episode_windows)
        )
        require_memory(byte_count, f"{window_count:,} windows of results", "give a larger window")
        self._totals = np.zeros((len(self.measures), window_count, *shape))
        self._episode_counts = np.zeros((episode_windows, shape[0]), np.int64)
        self._return_sums = np.zeros((episode_windows, *shape))
        self._revision += 1

    def _clear_log(self) -> None:
        self._log = [(np.zeros(0, np.int64), np.zeros(0, np.int64), self.returns[:0])]
        self._log_length = 0

    def _flush_staged(self) -> None:
        """Move the staged episodes to the log. A log that outgrows the memory is dropped for good."""
        counts = self._staged_counts
        if not (staged_count := int(counts.sum())):
            return
        self._log_length += staged_count
        byte_count = 8 * self._log_length * (2 + self.returns.shape[1])
        is_complete = self._log_length == self._episode_counts.sum()
        if is_complete and (byte_count < _SMALL_LOG_BYTES or 2 * byte_count < memory_left()):
            longest = counts.max()
            worlds, indices = np.nonzero(np.arange(longest) < counts[:, None])
            order = np.argsort(self._staged_ticks[worlds, indices], kind="stable")
            index = worlds[order], indices[order]
            self._log.append((self._staged_ticks[index], index[0], self._staged_returns[index]))
        else:
            self._clear_log()
        counts[:] = 0

    def _merge_log(self) -> tuple[Array, Array, Array]:
        self._flush_staged()
        ticks, worlds, returns = map(np.concatenate, zip(*self._log, strict=True))
        self._log = [(ticks, worlds, returns)]
        return ticks, worlds, returns
