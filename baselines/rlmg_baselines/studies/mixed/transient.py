"""Fig. 9: the transient after a swap, and a theory of it

The theory is our own master equation for infinitely many learners, not the paper's mean-field
equations; docs/theory.md derives it.
"""

from functools import partial

import numpy as np
import pandas as pd

from rlmg_agents.plots import label
from rlmg_agents.runs.files import Record
from rlmg_agents.runs.jobs import Job, run_jobs
from rlmg_agents.runs.progress import notify_progress
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, below, every, falls
from rlmg_baselines.report.tables import format_list, select_rows
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables
from rlmg_baselines.studies.mixed import MIXED, PERIOD, SHARE, P, course

_AFTER = slice(PERIOD, PERIOD + 500)


def _theory(eta_q: float, resolution: float) -> Record:
    check_cancelled = partial(notify_progress, None)
    shares = analysis.mean_field_share(
        P, eta_q, _AFTER.stop, resolution=resolution, progress=check_cancelled
    )
    return Record(arrays={"shares": shares})


def run(lab: Lab) -> Tables:
    sizes, fractions = [5000, 50_000, lab.scale(500_000, 100_000)], (0.02, 0.6)
    jobs = [Job(f"theory_{eta}", partial(_theory, eta, lab.scale(0.02, 0.05))) for eta in fractions]
    theories = [
        record.arrays["shares"] for record in run_jobs(jobs, lab.run_directory, lab.executor)
    ]
    sweep = partial(lab.sweep, trial=MIXED, measure=course, seeds=5)
    return {
        "size": sweep("size", grid={"n_agents": sizes}),
        "epsilon": sweep("epsilon", grid={"epsilon": [0.02, 0.03, 0.04]}, n_agents=sizes[-1]),
        "game": sweep("game", grid={}, n_agents=50_000, share=0.6),
        "theory": pd.DataFrame(dict(zip(fractions, theories, strict=True))),
    }


def judge(tables: Tables) -> Claims:
    times = [
        analysis.mean([analysis.settling_time(shares[PERIOD:], epsilon / 2) for shares in runs])
        for epsilon, runs in tables["epsilon"].groupby("epsilon").shares
    ]
    yield Claim(
        "A larger epsilon shortens the transient (0.02, 0.03, 0.04)",
        "shorter",
        f"{format_list(times)} rounds",
        falls(times),
    )
    theory = tables["theory"][0.02][_AFTER]
    errors = [
        analysis.mean([analysis.sigma(run[_AFTER], theory) for run in runs])
        for _, runs in tables["size"].groupby("n_agents").shares
    ]
    yield Claim(
        "A larger N only smooths the transient (5,000, 50,000, 500,000)",
        "the same curve, smoother",
        f"rms distance from the theory: {format_list(errors)}",
        every(falls(errors), below("the last", errors[-1], 0.015)),
    )


def draw(tables: Tables, page: Page) -> None:
    sizes, shown = tables["size"].n_agents, np.arange(PERIOD - 20, PERIOD + 400)
    caption = "p = 0.2 and eta_q = 0.02; the swap is at round 2,000."
    axes = page.figure("fig9", caption, 1, 2, size=(5.5, 3.2))
    for panel, table, by, name, title in (
        (axes[0], tables["size"][sizes != sizes.median()], "n_agents", "$N$ = {:,}", "(a)"),
        (axes[1], tables["epsilon"], "epsilon", r"$\epsilon$ = {}", "(b)"),
    ):
        for value, runs in table.groupby(by).shares:
            panel.plot(shown, runs.iloc[0][shown], ".", markersize=2.5, label=name.format(value))
        label(panel, "round", SHARE, title)
    caption = (
        "Theory against the mean of the runs, with the error below. In the game regime only the "
        "level can agree, as the swings are chaotic."
    )
    axes = page.figure("theory", caption, 2, 2, size=(5.5, 2.5), sharex=True)
    for top, bottom, eta, runs in (
        (axes[0], axes[2], 0.02, select_rows(tables["size"], n_agents=int(sizes.max()))),
        (axes[1], axes[3], 0.6, tables["game"]),
    ):
        simulated, expected = np.array(list(runs.shares))[:, shown], tables["theory"][eta][shown]
        top.plot(shown, expected, linewidth=0.4, color="#c94c18", label="theory")
        top.plot(shown, simulated.mean(axis=0), ".", markersize=2, label="simulated")
        label(top, y=SHARE, title=rf"$\eta_q$ = {eta}")
        noise = simulated.std(axis=0, ddof=1) / len(simulated) ** 0.5
        bottom.fill_between(shown, -noise, noise, color="#bbbbbb", lw=0, label="standard error")
        bottom.plot(shown, expected - simulated.mean(axis=0), linewidth=0.5)
        label(bottom, "round", "theory less simulation")
