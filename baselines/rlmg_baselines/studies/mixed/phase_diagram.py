"""From optimisation to game

Where drifters are many and biased they alone decide the winner, and learners merely optimise.
Elsewhere learners play a game against each other.
"""

import numpy as np

from rlmg_agents.plots import EPSILON, GUIDE, curves, label
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, above, falls
from rlmg_baselines.report.tables import select_rows
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables, steps
from rlmg_baselines.studies.mixed import MIXED, PERIOD, SHARE, settled


def run(lab: Lab) -> Tables:
    step, trial = lab.scale(0.025, 0.1), MIXED.replace(rounds=PERIOD)
    grid = {"p": steps(0, 1, step), "share": steps(0.05, 0.95, step)}
    plane = lab.sweep("plane", trial, grid, settled, seeds=1)
    grid = {"share": [0.02, 0.2, 0.6], "epsilon": [0.01, 0.02, 0.05, *steps(0.1, 1, 0.1)]}
    return {
        "plane": plane.assign(eta_d=(1 - plane.share).round(9)),
        "kappa": lab.sweep("kappa", trial, grid, settled),
    }


def judge(tables: Tables) -> Claims:
    plane = tables["plane"]
    margin = (0.5 - np.minimum(plane.p, 1 - plane.p)) * plane.eta_d - (1 - plane.eta_d) / 2
    clear = margin.abs() > 0.02  # Nearer the curve, the drifters' own noise decides.
    agreement = analysis.mean(((plane.one_sided > 0.95) == (margin > 0))[clear])
    yield Claim(
        "The critical curve p = 1 - 1 / (2 eta_d) separates the two regimes",
        "Eq. 11; the appendix misprints its solution",
        f"{agreement.value:.1%} of {clear.sum():,} points agree",
        above("agreement, except within 0.02 of the curve,", agreement, 0.98),
    )
    runs = select_rows(tables["kappa"], share=0.2).groupby("epsilon").kappa
    kappas = [analysis.mean(group) for _, group in runs]
    yield Claim(
        "A larger epsilon keeps learners further from their target (eta_q = 0.2)",
        "worse in a stable environment",
        f"kappa, 0.5 on target, goes from {kappas[0]} at 0.01 to {kappas[-1]} at 1",
        falls(kappas),
    )


def draw(tables: Tables, page: Page) -> None:
    caption = (
        "Black lines are the critical curve. One-sidedness is 1 where one resource always wins."
    )
    axes = page.figure("phase_diagram", caption, 1, 3, size=(4.2, 3.4))
    fractions = np.linspace(0.5, 0.95, 100)
    critical = analysis.critical_p(fractions)
    for panel, column, name, colours in (
        (axes[0], "rho", SHARE, "RdBu"),
        (axes[1], "one_sided", "one-sidedness", "Greens"),
    ):
        plane = tables["plane"].pivot(index="p", columns="eta_d", values=column)
        style = {"cmap": colours, "vmin": 0, "vmax": 1, "rasterized": True}
        panel.figure.colorbar(panel.pcolormesh(plane.columns, plane.index, plane, **style))
        panel.plot(fractions, np.c_[critical, 1 - critical], color="black")
        label(panel, r"drifters' fraction $\eta_d$", "preference $p$", name)
    curves(axes[2], tables["kappa"], "epsilon", "kappa", "share", r"$\eta_q$ = {}")
    axes[2].plot([0, 1], [0.5, 0], label=r"$(1 - \epsilon) / 2$", **GUIDE)
    label(axes[2], EPSILON, r"deviation $\kappa$")
