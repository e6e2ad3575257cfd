"""The steps that a population's policies have taken since their last update."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from rlmg_agents.networks.backend import Job, Networks
from rlmg_agents.networks.inputs import StoredStep
from rlmg_agents.networks.normalization import standardize_rows
from rlmg_agents.ppo.algorithm import (
    EXTRAS,
    N_ROWS,
    N_STEPS,
    RolloutState,
    prepare,
    store_steps,
)
from rlmg_agents.ppo.distributions import Distribution
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.jit import aligned_zeros, kernel
from rlmg_envs.compiled.lanes import padded
from rlmg_envs.compiled.program import Program
from rlmg_envs.compiled.stages import Phase, Split, Stage
from rlmg_envs.core.buffers import BufferSlice

_MAXIMUM_PROGRAMS = 8


@kernel
def _standardize_rollout(policy: Any, statistics: Array, rows: Array) -> None:
    standardize_rows(policy, statistics, rows)


class Rollout:
    """Storage for ``length`` ticks and ``spare_row_count`` more rows, laid out as `algorithm` describes."""

    def __init__(
        self, policies: Array, distribution: Distribution, length: int, spare_row_count: int = 0
    ) -> None:
        *seats, n_choices = distribution.choices.shape
        self.distribution, self._scratch = distribution, distribution.create_scratch()
        self._policies, self._length, self._ticks = policies, length, np.zeros(1, np.int64)
        n, n_steps = len(policies), length * seats[0] * int(policies["n_seats"].max())
        width = padded(int(policies["choice_start"][0]) + n_choices + EXTRAS)
        n_outputs, epochs = int(policies["n_outputs"][0]), int(policies["epochs"].max())
        require_memory(
            n * n_steps * (8 * (2 * width + n_outputs + 1) + 8 * (epochs + 4)),
            f"{n:,} rollouts of {n_steps:,} steps",
            "lower rollout or batch_size, or play fewer worlds",
        )
        capacity = 2 * n_steps + spare_row_count  # A lone step takes two rows.
        self._sides, self._side = (
            aligned_zeros((2, n, capacity, width), np.float32),
            np.zeros(1, np.int64),
        )
        self._orders = np.zeros((n, epochs, n_steps), np.int64)
        self._steps, self._counts = np.zeros((n, 2, n_steps), np.int64), np.zeros((n, 2), np.int64)
        self._last_rows = np.full(seats, -1)
        self._outputs = np.zeros((n, capacity, n_outputs + 1), np.float32)
        self._programs: dict[Hashable, Program] = {}

    @property
    def is_full(self) -> bool:
        return bool(self._ticks[0] >= self._length)

    @property
    def is_empty(self) -> bool:
        return not self._counts[:, N_STEPS].any()

    @property
    def remaining_ticks(self) -> int:
        return self._length - int(self._ticks[0])

    @property
    def _rows(self) -> Array:
        return self._sides[self._side.item()]  # type: ignore[no-any-return]

    def create_stage(self, part: BufferSlice, step: StoredStep, *arrays: Array) -> Stage:
        """The stage that stores ``step``. The ``arrays`` are the states, next states and choices."""
        stores = self._sides, self._side, self._steps, self._counts, self._last_rows
        state = RolloutState(self._policies, *stores, step, *arrays)
        return part.create_stage(store_steps, Phase.LEARN, state, 40, Split.NONE, self._ticks)

    def close(
        self, networks: Networks, statistics: Array, clock: Array
    ) -> tuple[Array, Array, Array]:
        """Start afresh, and return each policy's prepared rows, their orders, and its count of steps.

        The networks have not changed since the rollout began, so they are asked only now, in bulk.
        """
        n_rows, n_steps = self._counts.T[[N_ROWS, N_STEPS]]
        busy = np.flatnonzero(n_steps).tolist()
        for index in np.flatnonzero(self._policies["is_standardizing"]):
            rows = self._rows[index, : n_rows[index]]
            _standardize_rollout(self._policies[index], statistics[index], rows)
        if busy:
            self._predict_rows(networks, {index: n_rows.item(index) for index in busy}, clock)
        for n in busy:
            steps = tuple(self._steps[n, :, : n_steps[n]])
            prepare(
                self._policies[n],
                self._rows[n],
                steps,
                self._outputs[n],
                self._scratch,
                self._orders[n],
            )
        self._ticks[:], self._counts[:], self._last_rows[:] = 0, 0, -1
        rows = self._rows
        self._side[0] = 1 - self._side[0]
        return rows, self._orders, n_steps

    def create_scratch(self) -> tuple[Any, ...] | None:
        """Return what one thread needs to learn from sequences, or None for single steps."""
        return None

    def _predict_rows(self, networks: Networks, row_counts: dict[int, int], clock: Array) -> None:
        """Fill `_outputs`. Building the program can take longer than a short rollout, so it is reused."""
        key = self._side.item(), *row_counts.items()
        if not (program := self._programs.get(key)):
            stage = networks.create_predict_stage(
                self._list_jobs(row_counts), self._rows, self._outputs, clock
            )
            if len(self._programs) == _MAXIMUM_PROGRAMS:
                self._programs.clear()
            program = self._programs[key] = Program([stage], np.zeros(1, bool), 1)
        program.discard_tick()
        program.run()

    def _list_jobs(self, row_counts: dict[int, int]) -> list[Job]:
        capacity, columns = self._rows.shape[1], (0, self._outputs.shape[2] - 1)
        return [
            (2 * index + role, index * capacity + np.arange(row_count), column)
            for index, row_count in row_counts.items()
            for role, column in enumerate(columns)
        ]

    def arrays(self) -> dict[str, Array]:
        """Views of all that is in use."""
        views = {"ticks": self._ticks, "counts": self._counts, "places": self._last_rows}
        for index, (n_rows, n_steps) in enumerate(self._counts):
            views[f"rows/{index}"] = self._rows[index, :n_rows]
            views[f"steps/{index}"] = self._steps[index, :, :n_steps]
        return views

    def restore(self, saved: dict[str, Array]) -> None:
        self._counts[:] = saved["counts"]
        for name, view in self.arrays().items():
            view[...] = saved[name]
