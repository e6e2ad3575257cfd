"""Figs. 3 and 4: the two kinds of oscillation

Attendance round by round, after a transient, and its spectrum.
"""

from typing import Any

import numpy as np

from rlmg_agents.plots import GUIDE, label
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, above, below, every
from rlmg_baselines.report.tables import estimate_mean, format_list, select_rows
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables
from rlmg_baselines.studies.phase import BASE_TRIAL, EPSILON_C
from rlmg_baselines.sweeps import Trial


def rhythm(trial: Trial, seed: int) -> dict[str, Any]:
    shares = trial.play(seed).attendance[:, 0] / trial.game.n_agents
    in_mode, (periods, power) = analysis.period_two_rounds(shares, 0.5), analysis.spectrum(shares)
    measures = {"period_two": in_mode.mean(), "switches": np.count_nonzero(np.diff(in_mode))}
    measures |= {"line": power[-1] / power.sum(), "periods": periods, "power": power}
    return measures | {"shares": shares[:20_000].astype(np.float32)}


def run(lab: Lab) -> Tables:
    fast, slow = [0.01, 0.1, 0.13, 0.2, 0.35, 0.5, 0.8, 0.95], [0.1, 0.2, EPSILON_C, 0.4]
    length: dict[str, Any] = {"rounds": lab.scale(60_000, 30_000), "discard": 10_000}
    return {
        "fast": lab.sweep("fast", BASE_TRIAL, {"epsilon": fast}, rhythm, seeds=1, alpha=0.9),
        "slow": lab.sweep("slow", BASE_TRIAL, {"epsilon": slow}, rhythm, seeds=8, **length),
    }


def judge(tables: Tables) -> Claims:
    table = tables["slow"]
    *irregular, ordered = (
        estimate_mean(table, "period_two", epsilon=epsilon) for epsilon in (0.1, 0.2, 0.4)
    )
    yield Claim(
        "Period two above epsilon_c (0.4), and irregular oscillation below (0.1, 0.2)",
        "two modes",
        f"share of rounds in period two: {ordered}; {format_list(irregular)}",
        every(
            above("at 0.4,", ordered, 0.95),
            *(below("else", estimate, 0.05) for estimate in irregular),
        ),
    )
    switches = estimate_mean(table, "switches", epsilon=EPSILON_C)
    yield Claim(
        "The two alternate at epsilon_c",
        "switching",
        f"{switches} switches in a run",
        above("switches", switches, 2),
    )
    *broad, line = (estimate_mean(table, "line", epsilon=epsilon) for epsilon in (0.1, 0.2, 0.4))
    yield Claim(
        "The spectrum is one line above epsilon_c (0.4), and broad below (0.1, 0.2)",
        "broad below",
        f"share of the power at period 2: {line}; {format_list(broad)}",
        every(above("at 0.4,", line, 0.5), *(below("else", estimate, 0.05) for estimate in broad)),
    )


def _trace(axes: Any, table: Any, letter: str, epsilon: float, n_rounds: int) -> None:
    long, shares = n_rounds > 1000, select_rows(table, epsilon=epsilon).shares.iloc[0]
    axes.plot(shares[:n_rounds], linewidth=0.3 if long else 0.8, rasterized=long)
    axes.axhline(0.5, **GUIDE)
    label(axes, "round", r"share $\rho_1$", rf"({letter}) $\epsilon$ = {epsilon}")


def draw(tables: Tables, page: Page) -> None:
    fast, slow = tables["fast"], tables["slow"]
    caption = "alpha = gamma = 0.9 and N = 10,000. Panel (c) is near epsilon_c, and longer."
    axes = page.figure("fig3", caption, 2, 4, size=(3, 2.4), sharey=True)
    for panel, letter, epsilon in zip(axes, "abcdefgh", fast.epsilon, strict=True):
        _trace(panel, fast, letter, epsilon, 10_000 if letter == "c" else 60)
    caption = "alpha = 0.3, gamma = 0.9 and N = 10,000. Spectra are means over seeds."
    axes = page.figure("fig4", caption, 2, 3, size=(3.8, 2.6))
    for panel, letter, epsilon in zip(axes, "abcd", (0.4, 0.2, 0.1, EPSILON_C), strict=False):
        _trace(panel, slow, letter, epsilon, 20_000 if letter == "d" else 100)
    for panel, title, chosen in (
        (axes[4], "(e) irregular", [0.1, 0.2]),
        (axes[5], "period two", [0.4]),
    ):
        for epsilon in chosen:
            runs = select_rows(slow, epsilon=epsilon)
            panel.loglog(
                runs.periods.iloc[0],
                np.mean(list(runs.power), axis=0),
                label=rf"$\epsilon$ = {epsilon}",
            )
        label(panel, r"period $\tau$", r"power $P(\tau)$", title)
