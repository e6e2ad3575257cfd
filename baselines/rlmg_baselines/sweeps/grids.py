"""Any game and players over a grid of options and seeds, into one tidy table."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import Field, ValidationInfo, field_validator, model_validator

from rlmg_agents.runs.files import Record, StorageError
from rlmg_agents.runs.jobs import Job, run_jobs
from rlmg_agents.runs.progress import Reporting, Shown
from rlmg_agents.runs.run_directory import UNFINISHED, RunDirectory
from rlmg_agents.runs.settings import (
    fingerprint_replicates,
    get_code_name,
    identify_settings,
    is_code,
    walk_settings,
)
from rlmg_baselines.options import adjusted, held, require_used
from rlmg_baselines.sweeps import axes
from rlmg_baselines.sweeps.batches import BatchGroups, RunBatcher, current_run
from rlmg_baselines.sweeps.measures import BUILT_IN_MEASURES, Measure, get_units, summary
from rlmg_baselines.sweeps.tables import SweepTable, as_csv
from rlmg_baselines.sweeps.trials import Trial
from rlmg_envs import PlainGame
from rlmg_envs.base.config import Config, ConfigError, Count, Natural

MOST_RUNS = 1_000_000
_VERSION = 1
"""Of a run's measures. 1 changed omega, binder and autocorrelation."""


class _Point(NamedTuple):
    labels: dict[str, Any]
    trial: Trial
    played_trial: Trial
    """Without the options that the sweep ignores."""
    identity: Hashable


class CheckedSweep(NamedTuple):
    """What `Sweep.check` computes, and `Sweep.table` can reuse."""

    points: Iterable[_Point]
    groups: BatchGroups


class _Run(NamedTuple):
    job_name: str
    seed: int
    trial: Trial


class Sweep(Config):
    """A trial at some points and every combination of a grid's values, with several seeds each."""

    trial: Trial = Trial()
    """What is played, but for the grid's options."""
    grid: Mapping[str, Any] = {}
    """Values for each option: NAME=1,2,3, or NAME=LOW:HIGH:COUNT evenly spaced."""
    points: tuple[Mapping[str, Any], ...] = ()
    """Options for each point, as a CSV file or [[points]] tables. Each is crossed with the grid."""
    resample_graphs: bool = False
    """Whether each replicate has a new random graph: it adds its number to graph_seed."""
    seeds: Count = 3
    """Runs at each point."""
    seed: Natural = 0
    """With the point's own options, decides each run's seed."""
    measure: Measure = Field(default=summary, exclude=True)
    """fates, rewards, or your own as MODULE:FUNCTION, from a trial and a seed to numbers by name."""
    ignored: tuple[str, ...] = ()
    """Options that decide the seeds, and are then played as None."""

    @field_validator("grid", mode="before")
    @classmethod
    def _list_axes(cls, grid: Any, info: ValidationInfo) -> Any:
        if not isinstance(grid, Mapping):
            raise ValueError(
                f"grid={grid!r:.60}: give a dict with a list of values for each option"
            )
        array_options = axes.list_array_options([info.data.get("trial"), dict(grid)])
        return {
            name: axes.list_axis(values, keeps_arrays=name.rpartition(".")[2] in array_options)
            for name, values in grid.items()
        }

    @field_validator("points", mode="before")
    @classmethod
    def _list_points(cls, points: Any, info: ValidationInfo) -> Any:
        points = points.to_dict("records") if isinstance(points, pd.DataFrame) else points
        if not isinstance(points, list | tuple) or not all(isinstance(p, Mapping) for p in points):
            raise ValueError(
                f"points={points!r:.60}: give a DataFrame, or a list of dicts of options"
            )
        array_options = axes.list_array_options([info.data.get("trial"), points[:1]])
        for point in points:
            if not point or point.keys() != points[0].keys():
                raise ValueError(f"points has {point!r:.60}; give every point the same options")
        return [
            {
                name: value
                if name.rpartition(".")[2] in array_options
                else axes.convert_to_python(value)
                for name, value in point.items()
            }
            for point in points
        ]

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        run_count = self.seeds * max(len(self.points), 1) * math.prod(map(len, self.grid.values()))
        if not 0 < run_count <= MOST_RUNS:
            raise ValueError(f"the grid makes {run_count:,} runs; give from 1 to {MOST_RUNS:,}")
        for name, count in Counter(self.option_names).items():
            if count > 1:
                raise ValueError(f"{name} is in both points and grid; leave it out of one")
        return self

    def unused(self) -> dict[str, str]:
        trials = (trial for _, trial in self.iterate_trials())
        if self.resample_graphs and not any(map(_has_random_graph, trials)):
            return {
                "resample_graphs": "give a small_world, a scale_free network or placement='random'"
            }
        return {}

    @property
    def option_names(self) -> list[str]:
        """The options that are swept."""
        return [*(self.points[0] if self.points else ()), *self.grid]

    def iterate_trials(self) -> Iterator[tuple[dict[str, Any], Trial]]:
        """Yield each point's labels, and its trial."""
        points = axes.cross_points(self.points, self.grid)
        for point, labels in zip(points, axes.label_points(self.points, self.grid), strict=True):
            with _label_errors(labels):
                trial = adjusted(self.trial, point)
            yield labels, trial

    def check(self) -> CheckedSweep:
        """Refuse a point that cannot be played, or that repeats another. Return what `table` reuses."""
        for name in {*self.option_names} & {"replicate", "seed"}:
            remedy = f"is also a column of every sweep; write its path, such as game.{name}"
            self.refuse_unused("grid", name, remedy)
        labels_by_identity: dict[Hashable, dict[str, Any]] = {}
        points, groups = [], BatchGroups()
        is_base_valid = False
        with suppress(ConfigError):  # An option may take effect only with the grid's values.
            require_used(self.trial)
            is_base_valid = True
        for point in self._iterate_points():
            with _label_errors(point.labels):
                if not is_base_valid:  # The parts that a point changes have been validated.
                    require_used(point.trial)
                groups.get_group(point.played_trial).validate()
            points.append(point)
            earlier = labels_by_identity.setdefault(point.identity, point.labels)
            if earlier is not point.labels:
                remedy = f"is the same run as {earlier}; keep one of them"
                self.refuse_unused("grid", point.labels, remedy)
        for name, remedy in self.unused().items():
            self.refuse_unused(name, getattr(self, name), f"would do nothing; {remedy}")
        return CheckedSweep(points, groups)

    def table(
        self,
        run_directory: RunDirectory | None = None,
        executor: Executor | None = None,
        progress: Shown = None,
        checked: CheckedSweep | None = None,
    ) -> SweepTable:
        """Return a row for each run, without repeating those that ``run_directory`` holds.

        ``executor`` and ``progress`` are as in `sweep`. ``checked`` is any result of `check`.
        """
        points, groups = checked or (self._iterate_points(), BatchGroups())
        rows = [
            labels | {"replicate": replicate}
            for labels in axes.label_points(self.points, self.grid)
            for replicate in range(self.seeds)
        ]
        try:
            runs = self._load_runs(run_directory) or self._plan_runs(points)
        except ConfigError as error:
            if run_directory and run_directory.is_stored_only:  # The index is written last.
                raise StorageError(UNFINISHED) from error
            raise
        label_names = *self.option_names, "replicate", "seed"
        batcher = RunBatcher([(run.trial, run.seed) for run in runs], groups)
        # A user's measure may do more work after its batch, so it always gets a worker thread.
        is_built_in = self.measure in BUILT_IN_MEASURES.values()
        jobs = [
            Job(
                run.job_name,
                partial(_measure_run, self.measure, run, label_names, batcher, index),
                _VERSION,
                partial(batcher.has_result, index) if is_built_in else bool,
            )
            for index, run in enumerate(runs)
        ]
        records = run_jobs(jobs, run_directory, executor, progress)
        parts = [part for _, part, _ in walk_settings([self.trial, self.grid, self.points])]
        if run_directory and run_directory.settings is self and any(map(is_code, parts)):
            run_directory.save_checkpoint("index", Record({"runs": [run[:2] for run in runs]}))
        table = SweepTable(
            row | {"seed": run.seed} | record.facts | record.arrays
            for row, run, record in zip(rows, runs, records, strict=True)
        )
        games = [part for part in parts if isinstance(part, PlainGame)]
        metric_names = {name for game in games for name in game.metric_names}
        table.attrs["units"] = get_units(
            self.measure, list(table.columns[len(label_names) :]), metric_names
        )
        return table

    def _iterate_points(self) -> Iterator[_Point]:
        for labels, trial in self.iterate_trials():
            with _label_errors(labels):
                played = adjusted(trial, dict.fromkeys(self.ignored)) if self.ignored else trial
            yield _Point(labels, trial, played, identify_settings(trial))

    def _plan_runs(self, points: Iterable[_Point]) -> list[_Run]:
        runs, identities_by_seed = list[_Run](), dict[int, list[Hashable]]()
        measure_name = get_code_name(self.measure)
        for _, trial, played, identity in points:
            # No seed depends on the rest of the grid. Spreadsheets keep 15 digits.
            seeds = [value >> 14 for value in fingerprint_replicates(self.seeds, trial, self.seed)]
            # Points that differ only in code of the same name share their seeds, but not their jobs.
            (identities := identities_by_seed.setdefault(seeds[0], [])).append(identity)
            suffix = f"_{identities.index(identity)}".removesuffix("_0")
            names = [f"{measure_name}_{seed}{suffix}" for seed in seeds]
            trials = [played] * self.seeds
            if self.resample_graphs and _has_random_graph(trial):
                graph_seeds = range(trial.game.graph_seed, trial.game.graph_seed + self.seeds)
                trials = [adjusted(played, {"game.graph_seed": value}) for value in graph_seeds]
            runs += map(_Run, names, seeds, trials)
        return runs

    def _load_runs(self, run_directory: RunDirectory | None) -> list[_Run]:
        """Return the stored job names and seeds, if ``run_directory`` is opened only to read them.

        Stored settings hold only the name of an object such as a graph, from which no trial, and
        so no seed, can be rebuilt.
        """
        if (
            run_directory
            and run_directory.is_stored_only
            and (index := run_directory.load_checkpoint("index"))
        ):
            return [_Run(name, seed, self.trial) for name, seed in index.facts["runs"]]
        return []


def _has_random_graph(trial: Trial) -> bool:
    return bool(held(trial.game, "graph_seed")) and "graph_seed" not in trial.game.unused()


@contextmanager
def _label_errors(labels: dict[str, Any]) -> Iterator[None]:
    """Add the ``labels`` of the current point to any `ConfigError`."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{error}" + f" (at the grid's point {labels})" * bool(labels)) from None


def _measure_run(
    measure: Measure, run: _Run, labels: tuple[str, ...], batcher: RunBatcher | None, index: int
) -> Record:
    token = current_run.set((batcher, index))
    try:
        results, record = measure(run.trial, run.seed), Record()
    finally:
        current_run.reset(token)
    if not isinstance(results, Mapping):
        raise ConfigError(f"the measure returned {results!r:.60}; return a dict of results by name")
    for name, value in results.items():
        if name in labels:
            raise ConfigError(f"the measure returned {name!r}, which labels the runs; rename it")
        if type(value) is float:
            record.facts[name] = value
        elif np.ndim(value):
            record.arrays[name] = np.asarray(value)
        else:
            record.facts[name] = np.asarray(value).item()
    return record


def refuse_swept(options: Mapping[str, Any], swept_names: Iterable[str]) -> None:
    """Refuse any of ``options`` that is among the ``swept_names``."""
    for name in options.keys() & swept_names:
        raise ConfigError(
            f"{name}={options[name]!r:.60} is overruled by the grid; leave out one of them"
        )


def sweep(
    grid: Mapping[str, Any] | None = None,
    trial: Trial | None = None,
    *,
    points: Sequence[Mapping[str, Any]] | pd.DataFrame = (),
    resample_graphs: bool = False,
    seeds: int = 3,
    seed: int = 0,
    measure: Measure = summary,
    out: str | Path | None = None,
    assume_unchanged: bool = False,
    executor: Executor | None = None,
    progress: Shown = None,
    **options: Any,
) -> SweepTable:
    """Run a `Sweep` of ``trial``, adjusted by ``options``, and return a table with a row for each run.

    ``grid`` has the values of each option, and is crossed with any ``points``. Each combination is
    played with ``seeds`` seeds derived from ``seed``, and with ``resample_graphs`` on as many random
    graphs. ``measure(trial, seed)`` returns a run's columns. With ``out``, each run is stored in
    that directory as it ends, and the table is written to ``sweep.csv``. A directory is refused once
    the code or files behind it have changed, unless ``assume_unchanged``. The runs use all cores, or
    ``executor``. ``progress`` is True for a progress bar, False for none, or a function
    ``(done, total)``.
    """
    trial = trial or Trial()
    # An option may take effect only with the grid's values; `check` decides.
    trial = adjusted(trial.with_leniency(True), options).with_leniency(trial.is_lenient)
    plan = Sweep(
        trial=trial,
        grid={} if grid is None else grid,
        points=points,
        resample_graphs=resample_graphs,
        seeds=seeds,
        seed=seed,
        measure=measure,
    )
    refuse_swept(options, plan.option_names)
    with Reporting(progress, "runs") as report_progress:
        checked = plan.check()
        with (
            nullcontext()
            if out is None
            else RunDirectory(out, plan, None, assume_unchanged) as run_directory
        ):
            table = plan.table(run_directory, executor, report_progress, checked)
            if run_directory:
                run_directory.write("sweep.csv", as_csv(table))
    return table
