"""`evolve`: generations of training, selection and mutation, in replicates that can be resumed."""

from concurrent.futures import Executor
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from rlmg_agents.evolution.breeding import create_offspring
from rlmg_agents.evolution.config import Evolution
from rlmg_agents.evolution.evolved import Evolved
from rlmg_agents.evolution.generation import GenerationRunner
from rlmg_agents.runs.escaping import format_csv, make_file_stems
from rlmg_agents.runs.files import Record, StorageError
from rlmg_agents.runs.jobs import Job, Plan, run_plans
from rlmg_agents.runs.progress import Reporting, Shown
from rlmg_agents.runs.run_directory import (
    UNFINISHED,
    RunDirectory,
    get_checkpoint_path,
    is_stored_only,
)

_MIN_TABLE_INTERVAL = 10  # Seconds.
_MAX_TABLE_TIME_SHARE = 0.05


def evolve(
    config: Evolution | None = None,
    *,
    out: str | Path | None = None,
    executor: Executor | None = None,
    progress: Shown = None,
    assume_unchanged: bool = False,
    **options: Any,
) -> Evolved:
    """Run the `Evolution` ``config``, with any ``options`` replaced, and return its results.

    With ``out``, each generation is stored in that directory as it ends. The same call resumes from
    the last, and one that asks for more generations extends the run. One that asks for fewer
    returns the first of them, and deletes nothing. Resuming is refused if the code or files that
    the run uses have changed, unless ``assume_unchanged``.

    The work runs on ``executor``, or by default on all cores. ``progress`` is True for a progress
    bar, False for none, or a function ``(done, total)``.
    """
    if options or config is None:
        config = config.replace(**options) if config else Evolution(**options)
    evolved = Evolved(config)
    if out is not None and is_stored_only():
        with RunDirectory(out, config) as stored:
            _read_stored_run(evolved, stored)
        return evolved
    with ExitStack() as stack:
        report_progress = stack.enter_context(Reporting(progress, "generations"))
        runner, run_directory, writer = GenerationRunner(config), None, None
        if out is not None:
            uses = {"the environment": runner.env_class}
            run_directory = RunDirectory(
                out, config, uses, assume_unchanged, length_option="generations"
            )
            stack.enter_context(run_directory)
            finished_count = count_finished_generations(config, run_directory.path)
            run_directory.set_length("generations", max(config.generations, finished_count))
            writer = _TableWriter(evolved, run_directory, finished_count)
            stack.callback(writer.write)  # After Ctrl-C too.
        plans = [
            _plan_replicate(runner, replicate, evolved, writer)
            for replicate in range(config.replicates)
        ]
        run_plans(
            plans, config.replicates * config.generations, run_directory, executor, report_progress
        )
    return evolved


def count_finished_generations(config: Evolution, run_directory: Path) -> int:
    """Return the number of leading generations that are stored for every replicate."""
    return next(
        generation
        for generation in count()
        for replicate in range(config.replicates)
        if not get_checkpoint_path(run_directory, _get_job_name(replicate, generation)).exists()
    )


class _TableWriter:
    """Rewrites ``generations.csv``, at intervals that keep the total cost linear in the run's length."""

    def __init__(self, evolved: Evolved, run_directory: RunDirectory, stored_count: int) -> None:
        self.run_directory, self._evolved = run_directory, evolved
        self._last_stored_generation = max(0, stored_count - 1)
        self._due_time = monotonic() + _MIN_TABLE_INTERVAL

    def write(self) -> None:
        """Write the table, unless it would lack generations that were stored before this run."""
        start_time, rows = monotonic(), self._evolved.rows
        replicates = range(self._evolved.config.replicates)
        if all((replicate, self._last_stored_generation) in rows for replicate in replicates):
            self.run_directory.write("generations.csv", format_csv(self._evolved.table))
        interval = (monotonic() - start_time) / _MAX_TABLE_TIME_SHARE
        self._due_time = start_time + max(interval, _MIN_TABLE_INTERVAL)

    def write_if_due(self) -> None:
        if monotonic() >= self._due_time:
            self.write()


def _get_job_name(replicate: int, generation: int) -> str:
    return f"r{replicate:02d}_g{generation:03d}"


def _read_stored_run(evolved: Evolved, run_directory: RunDirectory) -> None:
    """A finished run, with no need of its environment or of any code."""
    for key in np.ndindex(evolved.config.replicates, evolved.config.generations):
        if (record := run_directory.load_checkpoint(_get_job_name(*key))) is None:
            raise StorageError(UNFINISHED)
        evolved.add(key[0], key[1], record)
        _write_champions(evolved, key, run_directory, is_new=False)
    if run_directory.is_writable:
        run_directory.write("generations.csv", format_csv(evolved.table))


def _plan_replicate(
    runner: GenerationRunner, replicate: int, evolved: Evolved, writer: _TableWriter | None
) -> Plan[None]:
    config, record = runner.config, None
    for generation in range(config.generations):
        name = _get_job_name(replicate, generation)
        offspring, seed = create_offspring(
            config, runner.evaluator.sizes, record, (replicate, generation)
        )
        is_new = (
            writer is None or writer.run_directory.load_checkpoint(name, runner.version) is None
        )
        history = Record(arrays=record.part("history") if record else {})
        run_generation = partial(runner.run_generation, offspring, seed, history)
        record = yield Job(name, run_generation, runner.version)
        evolved.add(replicate, generation, record)
        if writer:
            _write_champions(evolved, (replicate, generation), writer.run_directory, is_new)
            writer.write_if_due()


def get_champion_paths(evolved: Evolved, replicate: int, generation: int) -> dict[str, str]:
    """By species, within the run's directory."""
    name, stems = _get_job_name(replicate, generation), make_file_stems(evolved.species)
    return {species: f"champions/{name}_{stem}.safetensors" for species, stem in stems.items()}


def _write_champions(
    evolved: Evolved, key: tuple[int, ...], run_directory: RunDirectory, is_new: bool
) -> None:
    for species, path in get_champion_paths(evolved, *key).items():
        if is_new or not (run_directory.path / path).exists():
            run_directory.write(path, evolved.champions[key[0], key[1], species].record())
