"""Trials, their measures, and sweeps of them."""

from rlmg_baselines.sweeps.grids import MOST_RUNS, Sweep, refuse_swept, sweep
from rlmg_baselines.sweeps.measures import Measure, fates, rewards, summarise, summary
from rlmg_baselines.sweeps.tables import SweepTable, as_csv
from rlmg_baselines.sweeps.trials import Group, Trial

__all__ = [
    "MOST_RUNS",
    "Group",
    "Measure",
    "Sweep",
    "SweepTable",
    "Trial",
    "as_csv",
    "fates",
    "refuse_swept",
    "rewards",
    "summarise",
    "summary",
    "sweep",
]
