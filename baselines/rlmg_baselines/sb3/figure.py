"""Score against seconds of training, for each task."""

import pandas as pd
from matplotlib.figure import Figure

from rlmg_agents.plots import GUIDE, PALETTE, label, panels
from rlmg_baselines.sb3.baselines import OURS, mean_curves

_NAMES = {"ppo": "PPO", "dqn": "DQN", "q_learning": "Q-learner"}
_COLOURS = dict(zip((*_NAMES, "a2c"), PALETTE, strict=False))


def race_figure(table: pd.DataFrame) -> Figure:
    """An algorithm has one colour: ours is solid, and SB3's dotted."""
    tasks = mean_curves(table).groupby("task", sort=False)
    figure, grid = panels(2, 2) if len(tasks) == 4 else panels(1, len(tasks), (3.6, 3.2))
    for axes, (task, curves) in zip(grid, tasks, strict=True):
        for algorithm, curve in curves.groupby("algorithm", sort=False):
            if algorithm.lower() in _COLOURS:
                name, line = (
                    (f"our {_NAMES[algorithm]}", ".-")
                    if algorithm in OURS
                    else (f"SB3's {algorithm}", ".:")
                )
                axes.plot(
                    curve.seconds, curve.score, line, color=_COLOURS[algorithm.lower()], label=name
                )
            elif algorithm == "scripted":
                axes.axhline(curve.score.item(), label=algorithm, **GUIDE)
        is_timed = curves.seconds.any()
        label(axes, "seconds", "reward per episode", task, xscale="log" if is_timed else "linear")
    for axes in grid[:-1]:
        if legend := axes.get_legend():
            legend.remove()
    return figure
