"""Figures of a sweep: curves, heat maps, and finite-size plots."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from rlmg_agents.plots import (
    PALETTE,
    SIGMA,
    Chart,
    escape_text,
    format_axis_label,
    grid_of_panels,
    label,
    log_ticks,
)
from rlmg_envs.base.config import ConfigError, unknown

_MAX_PANELS, _MAX_CURVES, _MAX_TICKS, _SIZE_OPTION = 12, 14, 7, "n_agents"
_MAX_LABEL_CHARACTERS = 20  # Of the horizontal tick labels under a heat map.
_REDUNDANT_MEASURES = {"sigma": "sigma_over_n", "volatility": "sigma_over_n"}
"""Each measure that is redundant beside another."""
_INTERVAL_CAPTION = "Bands and bars are 95% confidence intervals of the mean over seeds."


def _convert_options(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return ``table`` with its non-numeric options as strings, for grouping and plotting."""
    text_names = [
        name
        for name in names
        if not pd.api.types.is_numeric_dtype(table[name]) or table[name].isna().any()
    ]
    return table.assign(
        **{name: table[name].astype(object).map(_format_value) for name in text_names}
    )


def _format_value(value: object) -> str:
    if isinstance(value, float):  # pandas converts None to NaN, and then integers to floats.
        return "None" if np.isnan(value) else f"{value:.12g}"
    return str(value)


def _list_measures(table: pd.DataFrame) -> list[str]:
    """Return the names of the numeric measure columns of ``table``."""
    measured = table.iloc[:, table.columns.get_loc("seed") + 1 :]
    return list(measured.select_dtypes(["number", "bool"]).dropna(axis=1, how="all"))


def sweep_means(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return the mean of each measure of ``table``, for each combination of the options ``names``."""
    if not names:
        return table[_list_measures(table)].mean().to_frame().T
    return (
        _convert_options(table, names)
        .groupby(names, sort=False)[_list_measures(table)]
        .mean()
        .reset_index()
    )


def draw_sweep(
    table: pd.DataFrame, *measures: str, x: str | None = None, by: str | None = None
) -> Chart:
    """Return a figure of a sweep's ``table``, with a panel for each of ``measures``, by default all.

    With ``x`` or ``by``, it has curves against the option ``x``, one for each value of the option
    ``by`` or else of all others, with 95% confidence intervals over seeds. Options that are left
    over are averaged out. With neither, the figure is the first that suits the swept options: a
    finite-size plot, a heat map, a scatter plot or curves.
    """
    for _, figure, _ in sweep_figures(table, measures, x, by):
        return figure
    raise ConfigError("the sweep has no numbers to draw; let its measure return some")


def sweep_figures(
    table: pd.DataFrame, selected: Sequence[str], x: str | None = None, by: str | None = None
) -> Iterator[tuple[str, Chart, str]]:
    """Yield ``(name, figure, caption)`` for each figure of ``table``, the most informative first.

    ``selected`` names the measures, by default all. ``x`` and ``by`` are as in `draw_sweep`.
    """
    if not {"replicate", "seed"} <= set(table):
        raise ConfigError("the table has no replicate or no seed; give one that sweep() returned")
    options = list(table.columns[: table.columns.get_loc("replicate")])
    for parameter, name in ("x", x), ("by", by):
        if name is not None and name not in options:
            raise ConfigError(unknown(f"swept option for {parameter}", name, options))
    if x is not None and x == by:
        raise ConfigError(f"x and by are both {x!r}; give two different options")
    table, measures = _convert_options(table, options), _select_measures(table, selected)
    text_options = table[options].select_dtypes(exclude=["number", "bool"])
    table = table.assign(**{name: table[name].map(escape_text) for name in text_options})
    options = [name for name in options if table[name].nunique() > 1] or options[:1]
    options.sort(key=lambda name: (name in text_options, -table[name].nunique()))
    sizes = [name for name in options if name.rpartition(".")[2] == _SIZE_OPTION]
    others = [name for name in options if name not in sizes]
    if not measures:
        return
    if x or by:
        x = x or next((name for name in options if name != by), "replicate")
        rest = [by] if by else [name for name in options if name != x]
        yield "sweep", _draw_curves(table, measures, x, rest, finite_size=False), _INTERVAL_CAPTION
        return
    cell_count = math.prod(table[name].nunique() for name in options)
    if len(options) > 1 and cell_count > 2 * len(table[options].drop_duplicates()):
        yield "scatter", _draw_scatter(table, measures, options), "Each point's mean over seeds."
        return
    if sizes:
        figure = _draw_curves(table, measures, sizes[0], [*sizes[1:], *others], finite_size=True)
        yield (
            "finite_size",
            figure,
            f"{_INTERVAL_CAPTION} A slope is that of a line fitted on these axes.",
        )
    if len(options) == 2:
        yield "heat_map", _draw_heat_map(table, measures, *options), "Means over seeds."
    if others or not sizes:
        x, *rest = [*others, *sizes] or ["replicate"]
        yield "sweep", _draw_curves(table, measures, x, rest, finite_size=False), _INTERVAL_CAPTION


def _draw_scatter(table: pd.DataFrame, measures: list[str], options: list[str]) -> Chart:
    """For points that form no grid: a panel for each measure and option."""
    pairs = list(product(measures, options))[:_MAX_PANELS]
    figure, panels = grid_of_panels(len(pairs))
    means = table.groupby(options)[measures].mean().reset_index()
    for axes, (measure, option) in zip(panels, pairs, strict=True):
        axes.plot(means[option], means[measure], "o", markersize=3)
        label(axes, option, _format_measure(table, measure))
    return figure


def _draw_mean(axes: Any, table: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    """Draw the mean of ``y`` at each ``x``, with Student's 95% interval over the replicates."""
    samples = table[y].astype(float).groupby([table[x], table["replicate"]]).mean().groupby(level=0)
    means = samples.mean()
    margins = (samples.sem() * stats.t.ppf(0.975, samples.count() - 1)).fillna(0)
    style |= {"marker": "o", "markersize": 3, "linewidth": 1}
    if style["linestyle"] == "none" or len(means) == 1:
        axes.errorbar(means.index, means, margins, capsize=2, **style)
        return
    (line,) = axes.plot(means.index, means, **style)
    bounds = means - margins, means + margins
    axes.fill_between(means.index, *bounds, color=line.get_color(), alpha=0.2, linewidth=0)


def _select_measures(table: pd.DataFrame, selected: Sequence[str]) -> list[str]:
    """Return ``selected``, or else the measures that differ in magnitude from every earlier one."""
    known = _list_measures(table)
    for name in selected:
        if name not in known:
            raise ConfigError(unknown("measure to draw", name, known))
    shown = [name for name in known if _REDUNDANT_MEASURES.get(name) not in table]
    distinct = table[shown].astype(float).abs().T.drop_duplicates().index
    return list(selected) or list(distinct)[:_MAX_PANELS]


def _format_measure(table: pd.DataFrame, measure: str) -> str:
    if measure == "sigma_over_n":
        return SIGMA
    return format_axis_label(measure, table.attrs.get("units", {}).get(measure))


def _draw_curves(
    table: pd.DataFrame, measures: list[str], x: str, rest: list[str], finite_size: bool
) -> Chart:
    figure, axes = grid_of_panels(len(measures))
    parts = list(table.groupby(rest)) if rest else [((), table)]
    is_number = pd.api.types.is_numeric_dtype(table[x])
    for panel, measure in zip(axes, measures, strict=True):
        is_power = finite_size and bool(table[measure].min() > 0)
        for index, (values, part) in enumerate(parts[:_MAX_CURVES]):
            label_parts = [
                f"{name} = {_format_value(value)}" for name, value in zip(rest, values, strict=True)
            ]
            means = part.groupby(x)[measure].mean().dropna()
            if is_power and len(means) > 1:
                label_parts.append(
                    f"slope {np.polyfit(np.log(means.index), np.log(means), 1)[0]:.2f}"
                )
            name = ", ".join(label_parts) * (is_power or panel is axes[0])
            line = "none" if not is_number else "-" if index < len(PALETTE) else ":"
            _draw_mean(panel, part, x, measure, label=name or None, linestyle=line)
        if finite_size or (is_number and 0 < 100 * table[x].min() < table[x].max()):
            panel.set(xscale="log", yscale="log" if is_power else "linear")
        if finite_size and table[x].nunique() <= _MAX_TICKS:
            log_ticks(panel, sorted(table[x].unique()))
        note = f"the first {_MAX_CURVES} of {len(parts)} curves" * (len(parts) > _MAX_CURVES)
        label(panel, x, _format_measure(table, measure), note)
    return figure


def _draw_heat_map(table: pd.DataFrame, measures: list[str], x: str, y: str) -> Chart:
    """Every value has a cell of the same size, so that an uneven grid reads as well as an even one."""
    figure, axes = grid_of_panels(len(measures))
    for panel, measure in zip(axes, measures, strict=True):
        means = table.groupby([y, x])[measure].mean().unstack()
        image = panel.imshow(means.astype(float), origin="lower", aspect="auto")
        figure.colorbar(image, ax=panel, label=_format_measure(table, measure))
        _set_tick_labels(panel.xaxis, means.columns)
        _set_tick_labels(panel.yaxis, means.index)
        label(panel, x, y)
    return figure


def _set_tick_labels(axis: Any, values: pd.Index) -> None:
    tick_indices = range(0, len(values), -(-len(values) // _MAX_TICKS))
    names = [f"{v:.4g}" if isinstance(v, float) else str(v) for v in values[tick_indices]]
    is_crowded = axis.axis_name == "x" and len(names) * max(map(len, names)) > _MAX_LABEL_CHARACTERS
    axis.set_ticks(tick_indices, names, rotation=45 * is_crowded)
