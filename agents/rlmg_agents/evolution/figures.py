"""Figures of an evolution's table."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from rlmg_agents.evolution.selection import find_pareto_front
from rlmg_agents.genes import Gene
from rlmg_agents.plots import (
    PALETTE,
    SPECIES_COLOURS,
    Chart,
    band,
    escape_text,
    label,
    log_ticks,
    panels,
)


def colour_of(species: Any) -> str:
    return SPECIES_COLOURS.get(species, PALETTE[2])


def genes_figure(
    table: pd.DataFrame, genes: tuple[Gene, ...], control: pd.DataFrame | None = None
) -> Chart:
    """Each gene's mean over the generations, on the scale on which it mutates."""
    n_columns = len(genes) + 1 if len(genes) < 5 else 4
    figure, axes = panels(-(-(len(genes) + 1) // n_columns), n_columns, (3.1, 2.6))
    columns = [*(f"u_{gene.name}" for gene in genes), "parameters"]
    for panel, column, gene in zip(axes, columns, [*genes, None], strict=False):
        for source, style, note in (table, "-", ""), (control, ":", ", neutral"):
            if source is None or column not in source:
                continue
            for species, part in source.groupby("species"):
                name = escape_text(f"{species}{note}") if column == columns[0] else None
                line_style = {"color": colour_of(species), "linestyle": style, "label": name}
                band(panel, part, "generation", column, **line_style)
        label(panel, "generation", title=gene.name if gene else "parameters")
        if gene and gene.low < gene.high:
            _show_as_option(panel, gene)
    for unused in axes[len(columns) :]:
        unused.set_visible(False)
    return figure


def _show_as_option(axes: Any, gene: Gene) -> None:
    """Make an axis of raw values rise with the option, and mark round values of that."""
    # The lowest discount is 0.903, so the range is widened to include the tick at 0.9.
    raw = np.linspace(gene.low, gene.high + 0.1 * (gene.scale == "horizon"), 1001)
    values = np.array([gene.apply_scale(u) for u in raw])
    raw, values = raw[values.argsort()], np.sort(values)
    margin = 0.03 * (raw[-1] - raw[0])
    axes.set_ylim(raw[0] - margin, raw[-1] + margin)
    if gene.scale == "linear":
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=gene.integer))
    else:
        ticks = _round_values(gene, values[0], values[-1])
        axes.set_yticks(np.interp(ticks, values, raw), [f"{tick:.10g}" for tick in ticks])


def _round_values(gene: Gene, low: float, high: float) -> list[float]:
    """The roundest of which a few lie between two values."""
    tens = 10.0 ** np.arange(-12, 13)
    finer = np.outer(tens, (1, 2, 5)).ravel()
    families = {
        "horizon": (1 - tens, 1 - finer),
        "power": (gene.base ** np.arange(-30.0, 31), finer),
    }
    for family in families.get(gene.scale, (tens, finer)):
        within = np.sort(family[(family >= low * (1 - 1e-9)) & (family <= high * (1 + 1e-9))])
        if len(within) >= 3:
            return list(within[:: 1 + len(within) // 8])
    return [tick for tick in MaxNLocator(4).tick_values(low, high) if low <= tick <= high]


def lineage_figure(table: pd.DataFrame) -> Chart:
    """Who descends from whom in the first replicate, with size as colour."""
    families = list(table[table.replicate == 0].groupby("species"))
    figure, axes = panels(len(families), 1, (10, 2.5))
    for panel, (species, family) in zip(axes, families, strict=True):
        positions: Any = None
        links, points = [], []
        for generation, offspring in family.groupby("generation"):
            parents = positions[offspring.parent] if generation else np.zeros(len(offspring))
            # In their parents' order, so that no lines cross.
            positions = np.argsort(parents, kind="stable").argsort()
            links += [
                ((generation - 1, a), (generation, b))
                for a, b in zip(parents, positions, strict=True)
                if generation
            ]
            points += list(positions)
        panel.add_collection(
            LineCollection(
                links, colors="#999999", linewidths=0.6, zorder=1, rasterized=len(links) > 5000
            )
        )
        dots = panel.scatter(
            family.generation,
            points,
            c=family.parameters,
            s=min(22, 20_000 / len(family)),
            norm="log",
        )
        figure.colorbar(dots, label="parameters", pad=0.01)
        label(panel, "generation", "individuals", escape_text(species), yticks=[])
    return figure


def scores_figure(table: pd.DataFrame, unit: str) -> Chart:
    groups = list(table.groupby("species"))
    figure, axes = panels(1, len(groups), (5, 3.2))
    for panel, (species, part) in zip(axes, groups, strict=True):
        band(panel, part[part["rank"] == 0], "generation", "score", color="black", label="champion")
        band(panel, part, "generation", "score", color=colour_of(species), label="mean")
        label(panel, "generation", f"score\n({unit})", escape_text(species))
    return figure


def pareto_figure(table: pd.DataFrame, unit: str) -> Chart:
    groups = list(table.groupby("species"))
    figure, axes = panels(1, len(groups), (5, 3.4))
    for panel, (species, part) in zip(axes, groups, strict=True):
        dots = panel.scatter(
            part.parameters,
            part.score,
            c=part.generation,
            s=np.clip(3000 / len(part), 7, 25),
            alpha=0.7,
            linewidths=0,
            rasterized=True,
        )
        not_diverged = part[~part.diverged]
        front = not_diverged.iloc[find_pareto_front(not_diverged.parameters, not_diverged.score)]
        panel.step(
            front.parameters,
            front.score,
            "o-",
            where="post",
            color=PALETTE[1],
            markersize=3,
            label="Pareto front",
        )
        figure.colorbar(dots, label="generation", ticks=MaxNLocator(integer=True))
        label(panel, "parameters", f"score\n({unit})", escape_text(species), xscale="log")
        ticks = np.geomspace(part.parameters.min(), part.parameters.max(), 4)
        log_ticks(panel, sorted({int(float(f"{tick:.1g}")) for tick in ticks}))
    return figure
