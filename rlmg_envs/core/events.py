"""Each step's events, such as captures, from a game's running tallies."""

from typing import Any

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.core.worlds import Worlds


class EventCounter:
    """Counts the events of ``agents`` in every world. Create it after each reset of ``worlds``."""

    def __init__(self, worlds: Worlds, agents: range) -> None:
        self._worlds, self._agents = worlds, slice(agents.start, agents.stop)
        self._shape = worlds.n_worlds, len(agents)
        self._totals, self._metric_bytes = self._read_totals(), self._read_metric_bytes()
        self._zeros = {name: totals.dtype.type().item() for name, totals in self._totals.items()}
        self._counts: dict[str, Array] = {}
        """``[world, agent]`` by name. Empty if nothing happened in the last step."""

    def count_step(self) -> None:
        """Count what has happened since the last call."""
        self._counts = {}
        if not self._totals:
            return
        metric_bytes = self._read_metric_bytes()  # Most steps have no event, and this is quick.
        if not metric_bytes or metric_bytes != self._metric_bytes:
            previous, self._totals, self._metric_bytes = (
                self._totals,
                self._read_totals(),
                metric_bytes,
            )
            self._counts = {name: totals - previous[name] for name, totals in self._totals.items()}

    def get_arrays(self) -> dict[str, Array]:
        """Return the last step's counts by name, as ``[world, agent]``."""
        return self._counts or {name: np.zeros_like(item) for name, item in self._totals.items()}

    def create_infos(self) -> list[dict[str, Any]]:
        """Return a new dict of the last step's counts for each world and agent, in that order."""
        infos = [self._zeros.copy() for _ in range(self._shape[0] * self._shape[1])]
        for name, counts in self._counts.items():
            for index in counts.ravel().nonzero()[0].tolist():
                infos[index][name] = counts.item(index)
        return infos

    def _read_totals(self) -> dict[str, Array]:
        tallies = self._worlds.tallies()
        return {name: totals[:, self._agents].copy() for name, totals in tallies.items()}

    def _read_metric_bytes(self) -> bytes:
        """Empty where the tallies are not kept in the step buffers."""
        return self._worlds.buffers.metrics[..., self._agents].tobytes()
