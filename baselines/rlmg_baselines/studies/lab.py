"""A study's context: a `Lab` that runs its experiments, and a `Page` for its figures."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from rlmg_agents import Evolution, Evolved, evolve
from rlmg_agents.evolution.trials import Trials
from rlmg_agents.plots import panels
from rlmg_agents.runs.progress import Progress
from rlmg_agents.runs.run_directory import RunDirectory
from rlmg_baselines import analysis
from rlmg_baselines.options import adjusted
from rlmg_baselines.report.claims import Claim
from rlmg_baselines.report.html import Section
from rlmg_baselines.sweeps import Measure, Sweep, Trial, as_csv, summary

_Value = TypeVar("_Value")
Bars: TypeAlias = Callable[[str], Progress | None]
"""Gives the progress callback for a named piece of work."""
Tables: TypeAlias = Mapping[str, Any]
"""A study's results by name: DataFrames, and any evolution that is reported in full."""
Claims: TypeAlias = Iterator[Claim]
_QUICK_SEEDS = 2


def steps(first: float, last: float, step: float) -> list[float]:
    """Return ``first`` to ``last`` inclusive, ``step`` apart, rounded to 10 decimals."""
    return list(np.arange(first, last + step / 2, step).round(10).tolist())


class Page(Section):
    def figure(
        self, name: str, caption: str, rows: int = 1, columns: int = 1, **layout: Any
    ) -> Any:
        """Add a figure, and return its axes."""
        figure, axes = panels(rows, columns, **layout)
        self.figures[name] = figure, caption
        return axes

    def means(self, caption: str, groups: Any) -> None:
        """Add a table of each group's means, with their standard errors."""
        self.tables[caption] = groups.agg(lambda values: str(analysis.mean(values))).reset_index()


@dataclass
class Lab:
    """Plays games into a run directory, and notes their settings and seeds in ``section``."""

    section: Section
    run_directory: RunDirectory
    quick: bool = False
    seed: int = 0
    executor: Executor | None = None
    bars: Bars = lambda name: None
    brief: bool = False
    """Whether to run only what the verdicts need, as the demo does."""

    def scale(self, full: _Value, quick: _Value) -> _Value:
        return quick if self.quick else full

    def sweep(
        self,
        name: str,
        trial: Trial,
        grid: Mapping[str, Any],
        measure: Measure = summary,
        seeds: int = 3,
        **options: Any,
    ) -> pd.DataFrame:
        """Return a row for each run, also written to ``data/``."""
        trial, seeds = adjusted(trial, options), self.scale(seeds, min(seeds, _QUICK_SEEDS))
        plan = Sweep(trial=trial, grid=grid, seeds=seeds, seed=self.seed, measure=measure)
        table = plan.table(self.run_directory, self.executor, self._bar(name))
        self.run_directory.write(f"data/{self.section.name}_{name}.csv", as_csv(table))
        self.section.settings[name], self.section.seeds[name] = plan, table.seed.tolist()
        return table

    def evolve(self, name: str, config: Evolution) -> Evolved:
        """Run an evolution in its own run directory, ``runs/NAME``, which studies can share."""
        config, out = config.replace(seed=self.seed), self.run_directory.path / "runs" / name
        self.section.settings[name] = config
        return evolve(config, out=out, executor=self.executor, progress=self._bar(name))

    def trials(self, name: str, evolved: Evolved) -> Trials:
        return Trials(
            evolved,
            self.run_directory,
            self.executor,
            self._bar(f"{name} champions"),
            prefix=f"{name}_",
        )

    def _bar(self, name: str) -> Progress | None:
        return self.bars(f"{self.section.name}: {name}")
