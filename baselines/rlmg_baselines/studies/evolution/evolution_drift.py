"""What drift alone would give

The paper's populations and mutations, with parents drawn at random. That needs no training, so there
can be 2,000 runs. Each is summarized as the paper's was: mice minus hawks, late in the run.
"""

from functools import partial

import numpy as np
import pandas as pd

from rlmg_agents import DQN_GENES, Evolution
from rlmg_agents.evolution.breeding import simulate_drift
from rlmg_agents.plots import GUIDE, label
from rlmg_agents.runs.files import Record
from rlmg_agents.runs.jobs import Job, run_jobs
from rlmg_baselines import analysis
from rlmg_baselines.studies.evolution import AUTHORS, late
from rlmg_baselines.studies.lab import Lab, Page, Tables

_SIZES = {"hawk": 10, "mouse": 10}
_RUNS_PER_JOB = 20
_PUBLISHED_GAP = 1.5  # In layers.


def control(lab: Lab, generations: int) -> pd.DataFrame:
    """``replicate, generation, species``, and each gene's mean raw value."""
    config = AUTHORS.replace(generations=generations, selection="neutral", seed=lab.seed)
    n_runs = lab.scale(2000, _RUNS_PER_JOB)
    lab.section.settings["drift"] = config.replace(replicates=n_runs)
    jobs = [
        Job(f"drift_{generations}_{first:04d}", partial(_means, config, first))
        for first in range(0, n_runs, _RUNS_PER_JOB)
    ]
    records = run_jobs(
        jobs, lab.run_directory, lab.executor, lab.bars(f"{lab.section.name}: drift")
    )
    means = np.concatenate([record.arrays["means"] for record in records])
    levels = {"replicate": range(n_runs), "generation": range(generations), "species": _SIZES}
    index = pd.MultiIndex.from_product(
        [list(level) for level in levels.values()], names=list(levels)
    )
    columns = [f"u_{gene.name}" for gene in config.search_space]
    return pd.DataFrame(means.reshape(len(index), -1), index, columns).reset_index()


def _means(config: Evolution, first: int) -> Record:
    runs = [
        simulate_drift(config, _SIZES, run_index)
        for run_index in range(first, first + _RUNS_PER_JOB)
    ]
    means = [
        [
            [[list(c.genome.values()) for c in offspring[name]] for name in _SIZES]
            for offspring in run
        ]
        for run in runs
    ]
    return Record(arrays={"means": np.mean(means, axis=3)})


def run(lab: Lab) -> Tables:
    return {"neutral": control(lab, lab.scale(AUTHORS.generations, 4))}


def draw(tables: Tables, page: Page) -> None:
    ends = {gene.name: late(tables["neutral"], f"u_{gene.name}") for gene in DQN_GENES}
    gaps = pd.DataFrame({name: values.mouse - values.hawk for name, values in ends.items()})
    caption = "Mice's layers minus hawks' under drift alone. Dashed: the paper's gap, either way."
    (axes,) = page.figure("drift", caption, size=(5, 3))
    axes.hist(gaps.layers, np.linspace(-3, 3, 25))
    for side in -1, 1:
        axes.axvline(side * _PUBLISHED_GAP, **GUIDE)
    label(axes, "mice's layers less hawks'", "runs")
    spreads = gaps.quantile([0.025, 0.975]).T.round(2).set_axis(["2.5%", "97.5%"], axis=1)
    caption = "Mice minus hawks in each gene's raw value: the range of 95% of single neutral runs."
    page.tables[caption] = spreads.reset_index(names="gene")
    events = {
        f"depths differ by {_PUBLISHED_GAP} layers or more": gaps.layers.abs() >= _PUBLISHED_GAP,
        "depths differ by 1 layer or more": gaps.layers.abs() >= 1,
    }
    page.tables["The share of neutral runs in which"] = pd.DataFrame(
        {"event": name, "share": str(analysis.mean(event))} for name, event in events.items()
    )
