"""One game's section of a report."""

from functools import singledispatch

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rlmg_agents import Run
from rlmg_agents.plots import GUIDE, label, panels
from rlmg_agents.training.figures import (
    draw_last_rounds,
    draw_range,
    mark_episode_ends,
    run_figure,
)
from rlmg_baselines import analysis
from rlmg_baselines.report.html import Section
from rlmg_baselines.sweeps import Trial, summarise
from rlmg_envs import Game, MinorityGame


@singledispatch
def describe_game(game: Game, trial: Trial, run: Run) -> Section:
    """Return a section on one game, from its metrics and how many took each action in each round."""
    measured, tables = slice(trial.n_discarded, None), []
    roles = run.get_attendance_by_role()
    if run.mean_actions is None:
        for role, (attendance, names) in roles.items():
            counts = attendance[measured].sum(axis=0)
            columns = {
                "action": names or range(len(counts)),
                "share": counts / max(counts.sum(), 1),
            }
            tables.append(pd.DataFrame(({"species": role} if role else {}) | columns))
        caption = "How often each action was taken."
    else:
        means = run.mean_actions[measured].mean(axis=0)
        tables.append(pd.DataFrame({"component": range(len(means)), "mean": means}))
        caption = "The mean of each component of the players' actions."
    figure, table = run_figure(run, has_close_up=False), pd.concat(tables, ignore_index=True)
    section = Section("game", f"One game of {game.name.replace('_', ' ')}")
    section.figures["attendance"] = figure, "The game's metrics. " * bool(run.metrics) + caption
    if run.metrics:
        metrics = pd.DataFrame(run.metrics)[measured].agg(["mean", "std", "min", "max"]).T
        title = f"Metrics, {_describe_measured_rounds(trial, run)}."
        section.tables[title] = metrics.rename_axis("metric").reset_index()
    section.tables[f"Choices, {_describe_measured_rounds(trial, run)}."] = table
    return section


@describe_game.register
def _(game: MinorityGame, trial: Trial, run: Run) -> Section:
    measures = pd.DataFrame([summarise(trial, run.attendance[trial.n_discarded :])])
    section = Section("game", "One minority game")
    section.figures["attendance"] = (
        _attendance_figure(run, trial),
        "Attendance of resource 0.",
    )
    section.tables[f"Resource 0, {_describe_measured_rounds(trial, run)}."] = measures
    return section


def _describe_measured_rounds(trial: Trial, run: Run) -> str:
    episode_count = np.count_nonzero(run.episode_ends > trial.n_discarded)
    episodes = f", over {episode_count:,} episode ends" if episode_count else ""
    return f"after the first {trial.n_discarded:,} rounds{episodes}"


def _attendance_figure(run: Run, trial: Trial) -> Figure:
    figure, axes = panels(1, 3, (4, 3))
    series = run.attendance[:, 0]
    draw_range(axes[0], series)
    draw_last_rounds(axes[1], series)
    axes[1].axhline(np.ravel(trial.capacity)[-1], label="capacity", **GUIDE)
    axes[1].legend(fontsize=8)
    for round_axes in axes[:2]:
        mark_episode_ends(round_axes, run.episode_ends)
    measured = series[trial.n_discarded :]
    if np.ptp(measured):
        axes[2].plot(*analysis.spectrum(measured, min(256, len(measured))))
        axes[2].set(xscale="log", yscale="log")
    label(axes[2], "period", "power", "spectrum")
    return figure
