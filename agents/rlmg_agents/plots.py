"""Plotting helpers and the shared style. Figures are built without pyplot, so they need no display."""

import io
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

PALETTE = "#246ab0", "#c94c18", "#2e9e52", "#8034a0", "#c99700", "#149696", "#777777"
SPECIES_COLOURS = {"hawk": PALETTE[1], "mouse": PALETTE[0]}
GUIDE: dict[str, Any] = {"color": "#555555", "linestyle": "--", "linewidth": 0.9}
MARKS: dict[str, Any] = {"color": "black", "marker": "x", "linestyle": "none", "zorder": 5}
EPSILON, SIGMA = r"exploration rate $\epsilon$", r"$\sigma / N$"


class Chart(Figure):
    """A Matplotlib figure that a notebook shows by itself. In a script, `savefig` or `show` it."""

    def _repr_png_(self) -> bytes:
        return encoded(self, "png", dpi=100)

    def show(self, warn: bool = True) -> None:
        """Open the figure in a window, and block until it is closed. ``warn`` is ignored."""
        from matplotlib import pyplot

        canvas = pyplot.figure(figsize=tuple(self.get_size_inches())).canvas
        canvas.figure = self
        self.set_canvas(canvas)
        pyplot.show()


def panels(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.4, 3.2), **shared: Any
) -> tuple[Chart, Any]:
    """Return a figure, and its axes in reading order. ``size`` is one panel's, in inches."""
    figure = Chart((size[0] * columns, size[1] * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel()
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_prop_cycle(color=PALETTE)
    return figure, axes


def grid_of_panels(n_panels: int) -> tuple[Chart, Any]:
    columns = n_panels if n_panels < 4 else 2 if n_panels == 4 else 3
    figure, axes = panels(-(-n_panels // columns), columns, (4, 3) if columns > 1 else (7, 4.2))
    for unused_panel in axes[n_panels:]:
        unused_panel.remove()
    return figure, axes[:n_panels]


def escape_text(text: object) -> str:
    """Escape a user-defined name, so that Matplotlib shows it literally.

    Dollar signs would start mathtext, and a legend omits a label that starts with an underscore.
    """
    escaped = str(text).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{escaped}" if escaped.startswith("_") else escaped


def format_axis_label(column: str, unit: str | None) -> str:
    """Return the axis label for a table's ``column``, with any ``unit`` on a second line."""
    return escape_text(column.replace("_", " ")) + (f"\n({unit})" if unit else "")


def label(axes: Any, x: str = "", y: str = "", title: str = "", **properties: Any) -> None:
    """Label the axes, and add a legend if anything has a label."""
    axes.set(xlabel=x, ylabel=y, **properties)
    axes.set_title(title, loc="left", fontsize=10)
    if x == "generation":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=8, framealpha=0.7, edgecolor="none")


def log_ticks(axes: Any, values: list[int]) -> None:
    """Label a short logarithmic x axis at ``values``, as the default labels would overlap."""
    axes.set_xticks(values, [f"{value:,}" for value in values])
    axes.set_xticks([], minor=True)


def curve(axes: Any, table: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    """Plot the mean of ``y`` over the runs at each ``x``, with its standard error."""
    runs = table.groupby(x)[y]
    style = {
        "marker": "o",
        "markersize": 2.5,
        "linewidth": 1,
        "elinewidth": 0.8,
        "capsize": 1.5,
    } | style
    axes.errorbar(runs.mean().index, runs.mean(), runs.sem().fillna(0), **style)


def curves(
    axes: Any, table: pd.DataFrame, x: str, y: str, by: str, name: str, **style: Any
) -> None:
    """Plot a `curve` for each value of ``by``. ``name`` is a format for its label."""
    for value, part in table.groupby(by):
        curve(axes, part, x, y, label=name.format(value), **style)


def band(axes: Any, table: pd.DataFrame, x: str, y: str, **style: Any) -> None:
    """Plot the mean of ``y`` over replicates, with a band of one standard error."""
    runs = table.groupby([x, "replicate"])[y].mean().groupby(x)
    means, error = runs.mean(), runs.sem().fillna(0)
    (line,) = axes.plot(means.index, means, marker="." if len(means) < 4 else None, **style)
    axes.fill_between(
        means.index, means - error, means + error, color=line.get_color(), alpha=0.15, lw=0
    )


def encoded(figure: Figure, kind: str, dpi: int = 140) -> bytes:
    """Return ``figure`` as a "png" or "pdf" file. It has no date, so equal data give equal bytes."""
    file = io.BytesIO()
    figure.savefig(
        file, format=kind, dpi=dpi, metadata={"CreationDate": None} if kind == "pdf" else None
    )
    return file.getvalue()
