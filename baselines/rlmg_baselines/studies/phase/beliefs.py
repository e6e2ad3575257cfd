"""Figs. 6 and A1: belief modes

A player is in mode s|a when it is on resource s and its table prefers a. Here epsilon = 0.01.
"""

from typing import Any

import numpy as np

from rlmg_agents.plots import label
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, above, every, near
from rlmg_baselines.report.tables import format_list
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables
from rlmg_baselines.studies.phase import BASE_TRIAL
from rlmg_baselines.sweeps import Trial

_MODES = "A|A", "A|B", "B|A", "B|B"
_MOMENTS = 1, 50, 257, 600


def belief_history(trial: Trial, seed: int) -> dict[str, Any]:
    run = trial.start(seed).run(trial.rounds, beliefs=True, snapshots=[t - 1 for t in _MOMENTS])
    assert run.beliefs is not None
    moments = [(snapshot.tables, snapshot.states) for snapshot in run.snapshots.values()]
    return {
        "shares": run.beliefs.reshape(trial.rounds, -1) / trial.game.n_agents,
        "flows": run.flows,
        "modes": [analysis.belief_modes(*moment) for moment in moments],
        "strengths": [analysis.belief_strengths(*moment) for moment in moments],
    }


def run(lab: Lab) -> Tables:
    return {
        "modes": lab.sweep("modes", BASE_TRIAL, {}, belief_history, 8, epsilon=0.01, rounds=3000)
    }


def judge(tables: Tables) -> Claims:
    shares = np.array(list(tables["modes"].shares))
    settled = shares[:, -500:, [0, 3]].mean(axis=1)
    both, mode_means = (
        analysis.mean(settled.sum(axis=1)),
        [analysis.mean(mode) for mode in settled.T],
    )
    yield Claim(
        "Players condense on A|A and B|B (rounds 2,501 to 3,000)",
        "the two dominate",
        format_list(mode_means),
        every(above("together", both, 0.92), *(above("each", mode, 0.4) for mode in mode_means)),
    )
    swing = analysis.mean(shares[:, 45:55, 1:3].max(axis=(1, 2)))
    yield Claim(
        "One switching mode grows to half of the players near round 50",
        "B|A near 0.5",
        swing,
        near("largest share of A|B or B|A in rounds 46-55", swing, 0.5, 0.1),
    )


def draw(tables: Tables, page: Page) -> None:
    table = tables["modes"]
    caption = (
        "Left: the share in each mode, with its standard error. Right: the measured chance of "
        "each move in a round; a blank never happened."
    )
    axes, shares = page.figure("fig6", caption, 1, 3, size=(3.9, 3.3)), np.array(list(table.shares))
    rounds, errors = 1 + np.arange(shares.shape[1]), shares.std(axis=0, ddof=1) / len(shares) ** 0.5
    for name, middle, error in zip(_MODES, shares.mean(axis=0).T, errors.T, strict=True):
        axes[0].plot(rounds, middle, linewidth=0.8, label=name)
        axes[0].fill_between(rounds, middle - error, middle + error, alpha=0.2, lw=0)
    label(axes[0], "round", "share of players", xscale="log")
    ticks = {"xticks": range(4), "yticks": range(4), "xticklabels": _MODES, "yticklabels": _MODES}
    for panel, counts, kind in zip(
        axes[1:], table.flows.sum(), ("greedy", "exploring"), strict=True
    ):
        chances = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        panel.imshow(chances, cmap="Blues", vmin=0, vmax=1)
        for (row, column), chance in np.ndenumerate(chances):
            if chance:
                colour = "white" if chance > 0.6 else "black"
                panel.text(column, row, f"{chance:.3f}", ha="center", va="center", color=colour)
        label(panel, "to", "from", f"{kind} steps", **ticks)

    caption = (
        "Each player is a cell of a grid, coloured in the panel of its mode by belief strength."
    )
    axes, first = page.figure("figA1", caption, 4, 4, size=(2.5, 2.4)), table.iloc[0]
    top = np.quantile(first.strengths, 0.99)
    for panel, (moment, mode) in zip(axes, np.ndindex(4, 4), strict=True):
        members = first.modes[moment] == mode
        cells = np.where(members, first.strengths[moment], np.nan).reshape(100, -1)
        image = panel.imshow(cells, vmin=0, vmax=top, interpolation="nearest")
        title = f"t = {_MOMENTS[moment]}, {_MODES[mode]}: {members.mean():.2f}"
        label(panel, title=title, xticks=[], yticks=[])
    axes[0].figure.colorbar(image, ax=list(axes), label="belief strength", shrink=0.5, extend="max")
