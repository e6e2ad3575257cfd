"""`load_run`: a run directory, as the object that its call returned."""

from functools import singledispatch
from pathlib import Path
from typing import Any

from rlmg_agents import Evolution, StorageError, evolve
from rlmg_agents.evolution.loop import count_finished_generations
from rlmg_agents.runs.jobs import StoredOnly
from rlmg_agents.runs.run_directory import RunDirectory, read_settings, use_access_mode
from rlmg_baselines.sb3.baselines import Baselines, run_baselines
from rlmg_baselines.single_runs import SimulationRun, TrainingRun
from rlmg_baselines.studies import Demo, Reproduction, demo, reproduce
from rlmg_baselines.sweeps import Sweep
from rlmg_envs.base.config import Config


def load_run(directory: str | Path) -> Any:
    """Return the stored result of the run in ``directory``, without running or writing.

    The result is a table for a sweep or for baselines, an `Evolved`, a `Training`, a simulation's
    `Run`, or the sections of a report of studies. An interrupted evolution gives its finished
    generations. Nothing is imported, so first import any classes of yours that the run used.
    """
    settings = read_finished_settings(Path(directory))
    with use_access_mode("read"), RunDirectory(directory, settings) as opened:
        return _result(settings, opened)


def read_finished_settings(run_directory: Path) -> Config:
    """Return the settings of a stored run, limited to the part that is a result by itself."""
    return _limit_to_finished(read_settings(run_directory), run_directory)


@singledispatch
def _limit_to_finished(settings: Config, run_directory: Path) -> Config:
    return settings


@_limit_to_finished.register
def _(settings: Evolution, run_directory: Path) -> Config:
    finished_count = count_finished_generations(settings, run_directory)
    return settings.model_copy(update={"generations": finished_count or settings.generations})


@singledispatch
def _result(settings: Config, run_directory: RunDirectory) -> Any:
    raise StorageError(
        f"{run_directory.path} holds a run of your own; read it with the code that wrote it"
    )


_result.register(Sweep, lambda sweep, run_directory: sweep.table(run_directory, StoredOnly()))
_result.register(SimulationRun, SimulationRun.play)
_result.register(TrainingRun, TrainingRun.play)
_result.register(
    Evolution,
    lambda config, run_directory: evolve(config, out=run_directory.path, executor=StoredOnly()),
)
_result.register(
    Baselines, lambda config, run_directory: run_baselines(config, run_directory, StoredOnly())
)
_result.register(
    Reproduction, lambda config, run_directory: reproduce(config, run_directory.path, StoredOnly())
)
_result.register(Demo, lambda config, run_directory: demo(config, run_directory.path, StoredOnly()))
