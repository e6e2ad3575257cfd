"""The papers' experiments. A study is a module, whose docstring is its title and introduction.

``run(lab)`` plays the games and returns tables by name. ``draw(tables, page)`` shows them.
``judge(tables)``, where the paper makes claims, yields each with its verdict; it is a pure function.
"""

import inspect
from collections.abc import Iterable
from concurrent.futures import Executor
from pathlib import Path
from types import ModuleType
from typing import Self

from pydantic import model_validator

from rlmg_agents.runs.run_directory import RunDirectory
from rlmg_baselines.report.html import Section, read_report, write_report
from rlmg_baselines.studies import public_goods
from rlmg_baselines.studies.ecosystem import brain_price, confusion
from rlmg_baselines.studies.evolution import (
    evolution_drift,
    evolution_gradients,
    evolution_minority,
    evolution_paper,
    evolution_penalty,
    evolution_replicates,
    short_evolution,
)
from rlmg_baselines.studies.lab import Bars, Lab, Page
from rlmg_baselines.studies.mixed import adaptation, phase_diagram, transient
from rlmg_baselines.studies.neighbours import challet_zhang, softmax, synergy
from rlmg_baselines.studies.phase import (
    beliefs,
    delayed_reward,
    first_order,
    jump,
    jump_elsewhere,
    large_epsilon,
    learning_rates,
    oscillations,
    small_epsilon,
)
from rlmg_envs.base.config import Config, Natural, unknown


def name_of(study: ModuleType) -> str:
    return study.__name__.rpartition(".")[2]


PAPERS = {
    "phase": [
        jump,
        learning_rates,
        oscillations,
        first_order,
        beliefs,
        small_epsilon,
        large_epsilon,
        delayed_reward,
    ],
    "mixed": [adaptation, phase_diagram, transient],
    "neighbours": [challet_zhang, softmax, synergy],
    "unpublished": [jump_elsewhere],
    "evolution": [
        evolution_paper,
        evolution_drift,
        evolution_gradients,
        evolution_replicates,
        evolution_penalty,
        evolution_minority,
    ],
    "ecosystem": [brain_price, confusion],
    "dilemmas": [public_goods],
}
CHOICES = {
    "all": [study for studies in PAPERS.values() for study in studies],
    "minority": PAPERS["phase"] + PAPERS["mixed"] + PAPERS["neighbours"],
    **PAPERS,
    **{name_of(study): [study] for studies in PAPERS.values() for study in studies},
}


class Reproduction(Config):
    """Which studies to run."""

    version = 1

    studies: tuple[str, ...] = ("minority",)
    """Studies, or groups of them."""
    quick: bool = False
    """Fewer and shorter runs: a preview of the figures, with no verdicts."""
    seed: Natural = 0
    """Decides every run's seed."""

    @model_validator(mode="after")
    def _known(self) -> Self:
        if not self.studies:
            raise ValueError("studies=(): name a study, or a group such as 'minority'")
        for name in self.studies:
            if name not in CHOICES:
                raise ValueError(unknown("study", name, CHOICES))
        return self


def conduct(
    studies: Iterable[ModuleType],
    title: str,
    run_directory: RunDirectory,
    quick: bool,
    seed: int,
    executor: Executor | None,
    bars: Bars,
    brief: bool = False,
) -> list[Section]:
    """Run, draw and judge each study, and write the report. Quick runs are too few to judge."""
    if run_directory.is_stored_only and run_directory.is_outdated:
        # The current studies would ask for other runs.
        return read_report(run_directory, [name_of(study) for study in studies])
    sections: list[Section] = []
    for study in studies:
        heading, _, introduction = (inspect.getdoc(study) or "").partition("\n\n")
        page = Page(name_of(study), heading, introduction)
        tables = study.run(Lab(page, run_directory, quick, seed, executor, bars, brief))
        study.draw(tables, page)
        if hasattr(study, "judge") and not quick:
            page.claims.extend(study.judge(tables))
        sections.append(page)
    write_report(run_directory, title + " (quick form, with no verdicts)" * quick, sections)
    return sections


def reproduce(
    config: Reproduction,
    out: str | Path,
    executor: Executor | None = None,
    bars: Bars = lambda name: None,
) -> list[Section]:
    """Run or resume the studies of ``config``, write ``report.html`` in ``out``, and return its
    sections.

    Jobs run on ``executor``, or by default on all cores. ``bars(name)`` returns the progress
    function of one experiment, or None.
    """
    studies = dict.fromkeys(study for name in config.studies for study in CHOICES[name])
    with RunDirectory(out, config) as run_directory:
        title = "rlmg: the papers, redone"
        return conduct(studies, title, run_directory, config.quick, config.seed, executor, bars)


class Demo(Config):
    """A sweep and an evolution, both short."""

    version = 2

    seed: Natural = 0
    """Decides the whole demo."""
    quick: bool = False
    """A minimal sweep and evolution, with no verdicts, to check an install."""


def demo(
    config: Demo, out: str | Path, executor: Executor | None = None, bars: Bars = lambda name: None
) -> list[Section]:
    """Run one sweep and one short evolution, with the arguments and result of `reproduce`."""
    with RunDirectory(out, config) as run_directory:
        studies = jump, short_evolution
        return conduct(
            studies,
            "rlmg demo",
            run_directory,
            config.quick,
            config.seed,
            executor,
            bars,
            brief=True,
        )
