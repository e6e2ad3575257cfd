"""Three neighbouring results, as independent checks."""

from typing import Any

from rlmg_agents.plots import GUIDE, MARKS, curve, label


def plot_volatility(
    axes: Any, table: Any, x: str, name: str, published: dict[float, float], **properties: Any
) -> None:
    curve(axes, table, x, "volatility", label="simulated")
    if published:
        axes.plot(list(published), list(published.values()), label="published", **MARKS)
    axes.axhline(0.25, label="random play", **GUIDE)
    label(axes, name, r"volatility $\sigma^2 / N$", yscale="log", **properties)
