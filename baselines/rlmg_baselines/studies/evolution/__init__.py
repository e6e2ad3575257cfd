"""Rasmussen and Gurkan's evolution of DQNs, with the replicates and controls that it lacked."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from rlmg_agents import DQN, Evolution
from rlmg_baselines.analysis import Estimate
from rlmg_baselines.report.claims import Check, Verdict, above, below

AUTHORS = Evolution(learner=DQN(residual=True), diverged_last=False)
"""The experiment as their code runs it: the gradient flows through the target."""


class Finding(NamedTuple):
    statement: str
    published: str
    side: Callable[[str, Estimate], Check] | None
    """The check of the sign of mice minus hawks, in the gene's raw value. None if they are equal."""


FINDINGS = {
    "layers": Finding(
        "Mice evolve deeper networks than hawks", "about 4 layers against 2.5", above
    ),
    "batch_size": Finding("Mice evolve larger batches", "larger", above),
    "gamma": Finding("Mice evolve a discount nearer 1", "nearer 1", below),
    "learning_rate": Finding("Mice evolve a lower learning rate", "slightly lower", below),
    "first_width": Finding("First widths are alike", "alike", None),
    "later_width": Finding("Later widths are alike", "alike", None),
}


def either_way(with_all: Check, without_diverged: Check) -> Check:
    """A diverged network acts at random, by a rule of ours, which must not decide a verdict."""
    agree = with_all.verdict == without_diverged.verdict
    criterion = f"{with_all.criterion}, both with and without the diverged"
    return Check(with_all.verdict if agree else Verdict.INCONCLUSIVE, criterion)


def late(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """``[replicate, species]``: means over the last quarter of the generations."""
    rows = table[table.generation >= 0.75 * table.generation.max()]
    return rows.groupby(["replicate", "species"])[column].mean().unstack()


def interval(estimate: Estimate) -> str:
    return "{:+.3g} [{:+.3g}, {:+.3g}]".format(estimate.value, *estimate.interval)
