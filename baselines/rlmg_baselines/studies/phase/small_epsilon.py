"""Fig. 7: better than random at tiny epsilon

sigma over the 10,000 rounds that follow the first 50,000, from different initial tables and
different initial shares of resource 1.
"""

import json
from itertools import combinations

import numpy as np
import pandas as pd

from rlmg_agents.plots import EPSILON, GUIDE, SIGMA, curves, label
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, above, below, every, near, some
from rlmg_baselines.report.tables import estimate_mean, format_list, select_rows
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables, steps
from rlmg_baselines.studies.phase import BASE_TRIAL, RANDOM_SIGMA

STARTS = {"uniform": None, "[1, 0; 0, 1]": ((1, 0), (0, 1)), "[0, 1; 1, 0]": ((0, 1), (1, 0))}
SPLITS = 0.1, 0.3, 1.0
_SAME = 0.3  # In log10 epsilon: a factor of two.


def run(lab: Lab) -> Tables:
    logs = [*steps(-6, -5, 0.25), *steps(-4.875, -3.25, 0.125), *steps(-3, -2, 0.25)]
    grid = {
        "n_agents": [lab.scale(10_000, 1000)],
        "initial_split": [(share, round(1 - share, 9)) for share in SPLITS],
        "epsilon": [float(f"{10**exponent:.2g}") for exponent in lab.scale(logs, steps(-6, -2, 1))],
    }
    trial = BASE_TRIAL.replace(rounds=60_000, discard=50_000)
    table = pd.concat(
        lab.sweep(f"tables_{index}", trial, grid, seeds=4, initial_table=start).assign(start=name)
        for index, (name, start) in enumerate(STARTS.items())
    )
    return {"sigma": table.assign(split=[json.loads(label)[0] for label in table.initial_split])}


def judge(tables: Tables) -> Claims:
    table = tables["sigma"]
    sigmas = table.groupby(["start", "split", "epsilon"]).sigma_over_n.apply(analysis.mean)
    minima = [
        min(part, key=lambda estimate: estimate.value) for _, part in sigmas.groupby(level=[0, 1])
    ]
    yield Claim(
        "At its best epsilon, sigma is below random play's, for nine initial conditions",
        f"sigma/N below {RANDOM_SIGMA}",
        f"at worst {max(minima, key=lambda estimate: estimate.value)}",
        every(*(below("each minimum of sigma/N", estimate, RANDOM_SIGMA) for estimate in minima)),
    )
    best = {
        start: analysis.epsilon_o(np.log10(part.epsilon), part.sigma_over_n)
        for start, part in table.groupby(["start", "split"])
    }
    gaps = [best[one, 0.1] - best[other, 0.1] for one, other in combinations(STARTS, 2)]
    yield Claim(
        "epsilon_o differs for each of the three initial tables",
        "differs",
        "log10: " + format_list(STARTS, lambda name: f"{best[name, 0.1]} for {name}"),
        every(*(above("each pair's distance", gap * np.sign(gap.value), _SAME) for gap in gaps)),
    )
    shifts = [best[name, split] - best[name, 0.1] for name in STARTS for split in SPLITS[1:]]
    yield Claim(
        "epsilon_o does not depend on the initial split (0.3 and 1 against 0.1, for each table)",
        "the same",
        f"shifts in log10: {format_list(shifts)}",
        every(*(near("each shift", shift, 0, _SAME) for shift in shifts)),
    )
    frozen = select_rows(table, epsilon=table.epsilon.min())
    gaps = [
        estimate_mean(frozen, "sigma_over_n", start=name, split=1.0)
        - estimate_mean(frozen, "sigma_over_n", start=name, split=0.3)
        for name in STARTS
    ]
    yield Claim(
        "sigma can depend on the initial split",
        "distinct curves",
        f"sigma/N at split 1 minus 0.3, at the lowest epsilon, by table: {format_list(gaps)}",
        some(*(above("for some table, the difference", gap) for gap in gaps)),
    )


def draw(tables: Tables, page: Page) -> None:
    table, n = tables["sigma"], tables["sigma"].n_agents.iloc[0]
    axes = page.figure("fig7", f"N = {n:,}. The dashed line is random play.", 2, 2, size=(5, 3.2))
    curves(axes[0], select_rows(table, split=0.1), "epsilon", "sigma_over_n", "start", "Q(0) {}")
    for panel, name in zip(axes[1:], STARTS, strict=True):
        curves(
            panel,
            select_rows(table, start=name),
            "epsilon",
            "sigma_over_n",
            "split",
            r"$\rho_1(0)$ = {}",
        )
    titles = r"$\rho_1(0)$ = 0.1", *(f"Q(0) {name}" for name in STARTS)
    for panel, letter, title in zip(axes, "abcd", titles, strict=True):
        panel.axhline(0.5 / n**0.5, **GUIDE)
        label(panel, EPSILON, SIGMA, f"({letter}) {title}", xscale="log", yscale="log")
