"""Fig. 8: period two fades only at epsilon = 1

The distribution of attendance and its Kullback-Leibler divergence D from random play, against
x = (1 - epsilon) sqrt(N).
"""

from typing import Any

import numpy as np
import pandas as pd

from rlmg_agents.plots import EPSILON, curve, curves, label, log_ticks
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, above, below, every, near, same
from rlmg_baselines.report.tables import estimate_mean, format_list, select_rows
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables
from rlmg_baselines.studies.phase import BASE_TRIAL
from rlmg_baselines.sweeps import Trial

SIZES, PAIRS = (2500, 10_000, 22_500), ((0.3, 0.9), (0.5, 0.9), (0.3, 0.5))
_X = r"$x = (1 - \epsilon) \sqrt{N}$"


def distribution(trial: Trial, seed: int) -> dict[str, Any]:
    attendance, n = trial.play(seed).attendance, trial.game.n_agents
    # Bins hold equally many whole attendances, or the density would be jagged.
    edges = (np.arange(-30, 31) - 0.5) * round(0.1 * n**0.5) + 0.25
    counts = np.histogram(attendance[:, 0] - n / 2, edges)[0]
    return {
        "density": counts / len(attendance) / np.diff(edges) * n**0.5,
        "offsets": (edges[1:] + edges[:-1]) / 2 / n**0.5,
        "kl": analysis.kl_divergence(attendance, n),
        "omega": analysis.balanced_omega(attendance, n / 2).mean(),
    }


def run(lab: Lab) -> Tables:
    trial = BASE_TRIAL.replace(rounds=lab.scale(105_000, 10_000), discard=lab.scale(5000, 2000))
    parts = []
    for n, pair in *((n, 0) for n in SIZES), (10_000, 1), (10_000, 2):
        distances = [0, 2, 4, 8, 14, 24, 30, *lab.scale([3, 6], [])]
        distances += [] if pair else lab.scale([11, 15, 16, 17, 18], [])
        grid = {"epsilon": [round(1 - x / n**0.5, 9) for x in sorted(distances)]}
        options: dict[str, Any] = dict(zip(("alpha", "gamma"), PAIRS[pair], strict=True))
        part = lab.sweep(f"n{n}_{pair}", trial, grid, distribution, 4, n_agents=n, **options)
        parts.append(part.assign(n=n, pair=pair, x=((1 - part.epsilon) * n**0.5).round()))
    return {"divergence": pd.concat(parts)}


def _exponent(table: pd.DataFrame, first: int, last: int) -> analysis.Estimate:
    """Fit each replicate separately, so that the error reflects noise and not curvature."""
    runs = table[table.x.between(first, last)].groupby(["n", "replicate"])
    return analysis.mean([analysis.kl_exponent(r.epsilon, r.n, r.kl).value for _, r in runs])


def judge(tables: Tables) -> Claims:
    table, default_rows = tables["divergence"], select_rows(tables["divergence"], pair=0)
    dips = [
        analysis.mean(
            [
                density[len(density) // 2] / density.max()
                for density in select_rows(default_rows, x=x).density
            ]
        )
        for x in (14, 24)
    ]
    yield Claim(
        "Attendance is bimodal at x = 14 and 24",
        "bimodal",
        f"centre over peak: {format_list(dips)}",
        every(below("at 14,", dips[0], 0.9), below("at 24,", dips[1], 0.5)),
    )
    divergences = {
        n: [estimate_mean(default_rows, "kl", n=n, x=x) for x in (2, 4, 8)] for n in SIZES
    }
    ratios = [
        d / default_divergence
        for n in SIZES[::2]
        for d, default_divergence in zip(divergences[n], divergences[10_000], strict=True)
    ]
    yield Claim(
        "D depends on epsilon and N only through x (2, 4, 8)",
        "one curve",
        "; ".join(f"N = {n:,}: {format_list(row)}" for n, row in divergences.items()),
        every(*(near("each ratio to N = 10,000", ratio, 1, 0.2) for ratio in ratios)),
    )
    early, late = _exponent(default_rows, 2, 4), _exponent(default_rows, 4, 8)
    yield Claim(
        "D is close to a power of x, from 2 to 8",
        "a power law",
        f"exponent {early} from 2 to 4, and {late} from 4 to 8",
        every(above("exponent", late), near("its change", late - early, 0, 0.2)),
    )
    pairs = [part for _, part in select_rows(table, n=10_000).groupby("pair")]
    powers, levels = (
        [_exponent(p, 2, 8) for p in pairs],
        [estimate_mean(p, "kl", x=8) for p in pairs],
    )
    yield Claim(
        f"D does not depend on (alpha, gamma): {format_list(PAIRS)}",
        "one curve",
        f"exponents {format_list(powers)}; D at x = 8: {format_list(levels)}",
        every(
            *(same("each change in the exponent", power - powers[0], 0.2) for power in powers[1:]),
            *(near("each ratio of D", level / levels[0], 1, 0.2) for level in levels[1:]),
        ),
    )
    # At the smallest N, Omega never reaches its plateau.
    small, large = (
        analysis.epsilon_k(p.epsilon, p.omega)
        for p in (select_rows(default_rows, n=n) for n in SIZES[1:])
    )
    one = analysis.Estimate(1)
    drift = (one - large) * SIZES[2] ** 0.5 - (one - small) * SIZES[1] ** 0.5
    yield Claim(
        "epsilon_k is an effect of finite size (N = 10,000 and 22,500)",
        "tends to 1",
        format_list([small, large]),
        every(above("its rise", large - small), near("the change in its x", drift, 0, 1.5)),
    )


def draw(tables: Tables, page: Page) -> None:
    table, default_rows = tables["divergence"], select_rows(tables["divergence"], pair=0)
    caption = (
        "In (a), circles are N = 10,000, squares are 22,500, and the shade is random play. "
        "Curves in (b) are not shifted."
    )
    axes = page.figure("fig8", caption, 2, 2, size=(5, 3.4))
    for n, marker in zip(SIZES[1:], "os", strict=True):
        for x, colour in (14, "#2e9e52"), (24, "#c94c18"):
            runs, name = (
                select_rows(default_rows, n=n, x=x),
                f"$x$ = {x}" if marker == "o" else None,
            )
            style = {"color": colour, "mfc": "none", "markersize": 3, "label": name}
            axes[0].plot(runs.offsets.iloc[0], np.mean(list(runs.density), axis=0), marker, **style)
    random = select_rows(default_rows, n=10_000, x=0)
    axes[0].fill_between(random.offsets.iloc[0], np.mean(list(random.density), axis=0), alpha=0.2)
    label(axes[0], r"$(A - C) / \sqrt{N}$", "density", "(a)")
    for (n, pair), part in table.groupby(["n", "pair"]):
        name = r"$N$ = {:,}, $\alpha$ = {}, $\gamma$ = {}".format(n, *PAIRS[pair])
        curve(axes[1], part[part.x > 0], "x", "kl", label=name)
        curve(axes[2], part, "epsilon", "kl")
    label(axes[1], _X, "$D$", "(b)", xscale="log", yscale="log")
    log_ticks(axes[1], [2, 4, 8, 16, 32])
    label(axes[2], EPSILON, "$D$", "(b, inset)")
    curves(axes[3], default_rows, "x", "omega", "n", "$N$ = {:,}")
    label(axes[3], _X, r"order parameter $\Omega$", r"$\epsilon_k$ is where $\Omega$ halves")
