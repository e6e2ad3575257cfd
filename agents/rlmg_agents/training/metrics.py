"""The recorder of the metrics that a game names, by window of ticks."""

from typing import NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.stages import Phase, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.worlds import Worlds


class _MetricState(NamedTuple):
    clock: Array
    first_tick: int
    window: int
    metrics: Array
    """``[world, metric]``"""
    totals: Array


@StageKernel
def _add_metrics(state: _MetricState, span: Span) -> None:
    tick, metric_count = get(state.clock, 0) + span.tick - state.first_tick, state.metrics.shape[1]
    offset = np.int64(np.uint64(tick) // np.uint64(state.window)) * state.metrics.size
    for index in range(span.world_start * metric_count, span.world_stop * metric_count):
        value, target = get(state.metrics, index), 2 * (offset + index)
        if not np.isnan(value):
            put(state.totals, target, get(state.totals, target) + value)
            put(state.totals, target + 1, get(state.totals, target + 1) + 1)


def compute_means(sums: Array, counts: Array) -> Array:
    """Return ``sums / counts``, with NaN where the count is 0."""
    return np.asarray(sums / np.where(counts, counts, np.nan))


class MetricRecorder:
    """Sums the metrics of ``worlds`` over each ``window`` ticks of ``clock``, from ``first_tick``.

    A NaN is left out.
    """

    reads_action_rewards = True

    def __init__(self, worlds: Worlds, clock: Array, window: int, first_tick: int = 0) -> None:
        self.names, self.kernel_revision = worlds.world_metric_names, 0
        self._clock, self._window, self._first_tick = clock, window, first_tick
        self._totals = np.zeros((0, worlds.n_worlds, len(self.names), 2))

    def reserve_ticks(self, tick_count: int) -> None:
        """Allocate the windows for ``tick_count`` more ticks, or refuse."""
        totals, window_count = self._totals, self._count_windows(tick_count)
        if window_count > len(totals):
            shape = max(window_count, len(totals) * 5 // 4), *totals.shape[1:]
            byte_count = 16 * np.prod(shape, dtype=float)
            require_memory(byte_count, f"{window_count:,} rows of metrics", "play fewer at a time")
            self._totals = np.zeros(shape)
            self._totals[: len(totals)] = totals
            self.kernel_revision += bool(self.names)

    def begin_chunk(self, tick_count: int) -> int:
        return tick_count

    def end_chunk(self) -> None:
        """Nothing is due between chunks."""

    def get_stages(self, part: BufferSlice) -> list[Stage]:
        clock = self._clock, self._first_tick, self._window
        state = _MetricState(*clock, part.buffers.world_metrics, self._totals)
        return [Stage(_add_metrics, Phase.LEARN, state)] if self.names else []

    def get_totals(self) -> tuple[Array, Array]:
        """Return the sums and the numbers of values so far, each ``[window, world, metric]``."""
        totals = self._totals[: self._count_windows()]
        return totals[..., 0], totals[..., 1]

    def get_means(self) -> dict[str, Array]:
        """Return each metric's mean, ``[window, world]``, by name."""
        means = compute_means(*self.get_totals())
        return {name: means[..., index] for index, name in enumerate(self.names)}

    def state(self) -> dict[str, Array]:
        return {"metrics": self._totals[: self._count_windows()]} if self.names else {}

    def restore(self, state: dict[str, Array]) -> None:
        """The clock must be restored first."""
        self.reserve_ticks(0)
        self._totals[:] = 0
        if self.names:
            self._totals[: self._count_windows()] = state["metrics"]

    def _count_windows(self, extra_ticks: int = 0) -> int:
        return int(-(-(self._clock.item() - self._first_tick + extra_ticks) // self._window))
