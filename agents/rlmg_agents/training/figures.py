"""Figures of a simulation, a training and animals' tracks."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from rlmg_agents.plots import (
    PALETTE,
    SPECIES_COLOURS,
    Chart,
    escape_text,
    format_axis_label,
    grid_of_panels,
    label,
    panels,
)
from rlmg_agents.training.history import WORLD_METRICS
from rlmg_agents.training.results import RunRecord
from rlmg_envs.base.arrays import Array

_MAX_POINTS, _RECENT_COUNT, _MAX_TRAILS = 2000, 100, 300
_MAX_BOUNDARY_LINES, _MAX_TICK_LABELS, _MAX_METRIC_POINTS = 25, 20, 500
_WHOLE_GAME = "game"
_REWARD_UNITS = {
    "mean_reward": "per agent and tick",
    "episode_return": "per agent and episode",
    "skill": "reward per agent and 1,000 ticks",
}


def draw_range(axes: Any, series: Array, y_label: str = "attendance") -> None:
    """Plot the range of ``series[round]`` through all rounds."""
    starts = np.arange(0, len(series), -(-len(series) // _MAX_POINTS))
    minimum, maximum = (item.reduceat(series, starts) for item in (np.minimum, np.maximum))
    axes.fill_between(starts, minimum, maximum, color=PALETTE[0], linewidth=0.6)
    label(axes, "round", y_label, "the whole game")
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def draw_last_rounds(axes: Any, series: Array, y_label: str = "attendance") -> None:
    """Plot the last rounds of ``series[round]``, one by one."""
    axes.plot(np.arange(len(series))[-_RECENT_COUNT:], series[-_RECENT_COUNT:], linewidth=0.8)
    label(axes, "round", y_label, "the last rounds")
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def draw_shares(
    axes: Any, attendance: Array, action_names: Sequence[str] = (), title: str = ""
) -> None:
    n_rounds, n_actions = attendance.shape
    starts = np.arange(0, n_rounds, -(-n_rounds // _RECENT_COUNT))
    counts = np.add.reduceat(attendance, starts)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    edges = [*starts, n_rounds], np.arange(n_actions + 1) - 0.5
    mesh = axes.pcolormesh(*edges, shares.T, cmap="Blues", vmin=0)
    axes.figure.colorbar(mesh, label="share of choices")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    if 0 < len(action_names) <= _MAX_TICK_LABELS:
        axes.set_yticks(range(len(action_names)), map(escape_text, action_names))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    label(axes, "round", "action", escape_text(title))


def mark_episode_ends(axes: Any, episode_ends: ArrayLike) -> None:
    """Mark the episode boundaries within the x limits: as lines if few, else as a rug."""
    low, high = axes.get_xlim()
    boundaries = np.asarray(episode_ends) - 0.5  # Between two rounds.
    boundaries = boundaries[(boundaries >= low) & (boundaries <= high)]
    if len(boundaries):
        axes.vlines(
            boundaries[:: -(-len(boundaries) // _MAX_POINTS)],
            0,
            1 if len(boundaries) <= _MAX_BOUNDARY_LINES else 0.04,
            transform=axes.get_xaxis_transform(),
            label="episode end",
            color=PALETTE[1],
            linewidth=0.7,
        )
        axes.legend(fontsize=8, framealpha=0.7, edgecolor="none", loc="upper right")


def draw_mean_actions(axes: Any, mean_actions: Array, names: Sequence[str] = ()) -> None:
    """Plot a line for each component of ``mean_actions[round, axis]``."""
    for axis, values in enumerate(mean_actions.T):
        axes.plot(
            values,
            linewidth=0.8,
            label=escape_text(names[axis]) if axis < len(names) else f"component {axis}",
        )
    label(axes, "round", "mean action")
    axes.legend(fontsize=8)


def draw_metric(axes: Any, name: str, values: Array) -> None:
    """Plot ``values[round]``. In a long run, each point is the mean of consecutive rounds."""
    rounds = pd.Series(np.arange(len(values)))
    bins = rounds // -(-len(values) // _MAX_METRIC_POINTS)
    axes.plot(rounds.groupby(bins).mean(), pd.Series(values).groupby(bins).mean(), linewidth=0.9)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    label(axes, "round", format_axis_label(name, None))


def _list_run_panels(run: RunRecord, has_close_up: bool = True) -> list[Callable[[Any], None]]:
    """Return a function that draws each panel whose x axis is the rounds of ``run``.

    ``has_close_up`` adds the attendance of action 0, in a game with no metrics and one role.
    """
    drawers = [partial(draw_metric, name=name, values=run.metrics[name]) for name in run.metrics]
    roles = run.get_attendance_by_role()
    if run.mean_actions is not None:
        names = next(iter(roles.values()))[1] if len(roles) == 1 else ()
        return [*drawers, partial(draw_mean_actions, mean_actions=run.mean_actions, names=names)]
    if has_close_up and len(roles) == 1 and not drawers:
        attendance, names = roles[""]
        y_label = f"players choosing {escape_text(names[0])}" if names else "attendance of action 0"
        options: dict[str, Any] = {"series": attendance[:, 0], "y_label": y_label}
        drawers = [partial(draw, **options) for draw in (draw_range, draw_last_rounds)]
        if attendance.shape[1] <= 2:
            return [*drawers]
    for role, (attendance, names) in roles.items():
        drawers.append(partial(draw_shares, attendance=attendance, action_names=names, title=role))
    return [*drawers]


def run_figure(run: RunRecord, has_close_up: bool = True) -> Chart:
    """Plot the metrics and actions of ``run`` by round, and any wealth. See `_list_run_panels`."""
    drawers = _list_run_panels(run, has_close_up)
    figure, axes = grid_of_panels(len(drawers) + (run.wealth is not None))
    for draw, round_axes in zip(drawers, axes, strict=False):
        draw(round_axes)
        mark_episode_ends(round_axes, run.episode_ends)
    if run.wealth is not None:
        has_roles = len(run.species) > 1
        names = list(map(escape_text, run.species)) if has_roles else None
        wealth = [run.wealth[agents] for agents in run.species.values()] or run.wealth
        axes[-1].hist(wealth, 30, stacked=True, label=names)
        label(axes[-1], "wealth", "players")
        axes[-1].xaxis.set_major_locator(MaxNLocator(4))
    return figure


def tracks_figure(ticks: Array, positions: Mapping[str, Array]) -> Chart:
    """Plot the latest trajectories and the population sizes, from ``positions[sample, agent, 2]``."""
    figure, (trails, sizes) = panels(1, 2, (4.6, 4.2))
    for index, (species, coordinates) in enumerate(positions.items()):
        colour = SPECIES_COLOURS.get(species, PALETTE[(2 + index) % len(PALETTE)])
        recent = coordinates[-_RECENT_COUNT:, np.isfinite(coordinates[-1, :, 0])][:, :_MAX_TRAILS]
        trails.plot(*recent.reshape(-1, 2).T, ".", color=colour, markersize=1, alpha=0.4)
        trails.plot(*recent[-1].T, "o", color=colour, markersize=3)
        sizes.plot(
            ticks,
            np.isfinite(coordinates[..., 0]).sum(axis=1),
            color=colour,
            label=escape_text(species),
        )
    label(trails, "x", "y", "the last samples", aspect="equal")
    label(sizes, "tick", "alive", ylim=(0, None))
    return figure


def curves_of(history: pd.DataFrame) -> dict[tuple[str, str], pd.Series]:
    """Return each curve of ``history`` by tick, keyed by measure and by species, group or "game"."""
    group_name = history.species + (
        " group " + history.group.astype(str) if "group" in history else ""
    )
    measures = history.set_index("tick").drop(columns=["species", "group"], errors="ignore")
    world_metrics = history.attrs.get(WORLD_METRICS, ())
    return {
        (measure, _WHOLE_GAME if measure in world_metrics else name): values.dropna()
        for measure in measures
        for name, values in measures[measure].groupby(group_name.to_numpy(), sort=False)
        if values.notna().any()
    }


def get_history_units(history: pd.DataFrame) -> dict[str, str]:
    """Return the unit of each reward and tally column of ``history``."""
    summed_columns = history.loc[:, "reward":"mean_reward"].columns[:-1]  # With the game's tallies.
    units = dict.fromkeys(summed_columns, "species total per 1,000 ticks") | _REWARD_UNITS
    return {name: unit for name, unit in units.items() if name in history}


def training_figure(history: pd.DataFrame) -> tuple[Chart, str]:
    """Return a panel for each measure, and a caption that names the omitted duplicate curves."""
    units, curves = get_history_units(history), curves_of(history)
    drawn: dict[tuple[str, str], pd.Series] = {}
    repeats = []
    for (measure, group_name), values in curves.items():
        if measure in ("episodes", "mean_reward"):
            continue
        duplicates = [
            f"{'minus ' * (sign < 0)}{name}'s {other}"
            for (other, name), earlier in drawn.items()
            for sign in (1, -1)
            if group_name != _WHOLE_GAME and values.any() and values.equals(sign * earlier)
        ]
        if duplicates:
            repeats.append(f"{group_name}'s {measure} is {duplicates[0]}")
        else:
            drawn[measure, group_name] = values
    # Rewards are compared as sums, which is the tallies' unit, and plotted as means.
    keys = [
        ("mean_reward" if measure == "reward" else measure, group_name)
        for measure, group_name in drawn
    ]
    drawn = {key: curves[key] for key in keys}
    measures, players = (list(dict.fromkeys(item)) for item in zip(*drawn, strict=True))
    players.sort(key=_WHOLE_GAME.__eq__)
    measures.sort(key=lambda name: name not in _REWARD_UNITS)
    figure, axes = grid_of_panels(len(measures))
    for (measure, group_name), values in drawn.items():
        colour = SPECIES_COLOURS.get(group_name, PALETTE[players.index(group_name) % len(PALETTE)])
        style = (
            {"color": "black"} if group_name == _WHOLE_GAME else {"label": escape_text(group_name)}
        )
        line = "o-" if len(values) <= _RECENT_COUNT else "-"
        axes[measures.index(measure)].plot(values, line, markersize=3, **{"color": colour} | style)
    for item, measure in zip(axes, measures, strict=True):
        label(item, "tick", format_axis_label(measure, units.get(measure)))
        item.xaxis.set_major_locator(MaxNLocator(5))
    caption = "Mean reward is per agent and tick, exploration included."
    if "skill" in measures:
        caption += " Skill is one frozen agent's reward per 1,000 ticks among scripted players."
    return figure, caption + f" Duplicate curves are omitted: {'; '.join(repeats)}." * bool(repeats)
