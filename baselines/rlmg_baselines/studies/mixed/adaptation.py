"""Learners adapt to drifting players

A share eta_q learns (alpha = gamma = 0.9, epsilon = 0.02). The rest pick resource 0 with probability
p = 0.2, which swaps with 1 - p every 2,000 rounds. N = 5,000.
"""

import numpy as np

from rlmg_agents.plots import GUIDE, curve, label
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, every, near
from rlmg_baselines.report.tables import select_rows
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables, steps
from rlmg_baselines.studies.mixed import MIXED, PERIOD, SHARE, P, course


def run(lab: Lab) -> Tables:
    grid = {"share": sorted([0.02, 0.36, 0.45, *steps(0.1, 0.9, 0.1)])}
    return {"shares": lab.sweep("shares", MIXED, grid, course, seeds=8, rounds=4 * PERIOD)}


def judge(tables: Tables) -> Claims:
    misses = []
    for eta, runs in tables["shares"].groupby("share"):
        target = analysis.target_share(P, eta)
        misses += [analysis.mean(runs.rho - target), analysis.mean(runs.rho_after - 1 + target)]
    yield Claim(
        "Learners settle on rho*, and after a swap on 1 - rho* (eta_q from 0.02 to 0.9)",
        "rho* = min((1/2 - p eta_d) / eta_q, 1)",
        f"largest error {max(misses, key=lambda miss: abs(miss.value))}",
        every(*(near("each error", miss, 0, 0.03) for miss in misses)),
    )


def draw(tables: Tables, page: Page) -> None:
    caption = "Dashed lines are the target rho*. Right: means over rounds 1,500 to 2,000."
    axes, table = page.figure("adaptation", caption, 1, 3, size=(4, 3.1)), tables["shares"]
    for panel, eta in zip(axes, (0.2, 0.6), strict=False):
        target, edges = float(analysis.target_share(P, eta)), np.arange(5) * PERIOD
        panel.plot(select_rows(table, share=eta).shares.iloc[0], linewidth=0.4)
        panel.stairs([target, 1 - target] * 2, edges, baseline=None, zorder=3, **GUIDE)
        label(panel, "round", SHARE, rf"$\eta_q$ = {eta}")
    smooth = np.linspace(0.02, 1, 200)
    axes[2].plot(smooth, analysis.target_share(P, smooth), label=r"$\rho^*$", **GUIDE)
    curve(axes[2], table, "share", "rho", linestyle="none", markersize=4, label="simulated")
    label(axes[2], r"learners' fraction $\eta_q$", SHARE)
