"""The table that a sweep returns."""

from typing import Any

import numpy as np
import pandas as pd

from rlmg_agents.runs.escaping import format_csv


class _PlotAccessor(pd.plotting.PlotAccessor):  # type: ignore[misc]
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if arguments or options:
            return super().__call__(*arguments, **options)
        from rlmg_baselines.sweeps.figures import draw_sweep

        return draw_sweep(self._parent)


class SweepTable(pd.DataFrame):  # type: ignore[misc]
    """A DataFrame of runs: the grid's options, ``replicate``, ``seed``, and then the measures.

    With no arguments, ``plot()`` is `draw_sweep`.
    """

    plot = property(_PlotAccessor)


def as_csv(table: pd.DataFrame) -> str:
    """Return the CSV text of the columns of ``table`` that hold no arrays."""
    scalar_columns = [name for name in table if not isinstance(table[name].iloc[0], np.ndarray)]
    return format_csv(table[scalar_columns])
