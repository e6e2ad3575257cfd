"""Fig. 2: learning rate, discount and size

How the jump and the peak move with alpha, gamma and N.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

from rlmg_agents.plots import EPSILON, GUIDE, SIGMA, curves, label
from rlmg_baselines.analysis import Estimate, epsilon_c, epsilon_m, mean
from rlmg_baselines.report.claims import Claim, above, below, every, falls, near, rises, some
from rlmg_baselines.report.tables import estimate_mean, format_list, select_rows
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables, steps
from rlmg_baselines.studies.phase import BASE_TRIAL


def run(lab: Lab) -> Tables:
    rough = steps(0.03, 0.3, 0.03) + steps(0.4, 1, 0.15)
    fine = [*steps(0.01, 0.3, 0.01), 0.35, *steps(0.4, 0.6, 0.025), *steps(0.65, 1, 0.05)]
    sparse = [0.01, *steps(0.02, 0.3, 0.02), 0.35, *steps(0.4, 0.9, 0.1), 0.95, 1.0]
    sweep = partial(lab.sweep, trial=BASE_TRIAL, seeds=5, rounds=lab.scale(20_000, 3000))
    alphas, epsilons = [0.3, 0.5, 0.7, 0.9], {"epsilon": lab.scale(fine, rough)}
    sizes = {"n_agents": [5000, 10_000, 40_000], "epsilon": lab.scale(sparse, rough)}
    return {
        "alpha": sweep("alpha", grid={"gamma": [0.7, 0.9], "alpha": alphas} | epsilons),
        "gamma": sweep("gamma", grid={"gamma": [0.1, *alphas]} | epsilons, alpha=0.9),
        "size": sweep("size", grid=sizes),
    }


def _height(epsilons: Any, sigmas: Any) -> Estimate:
    """sigma/N at its peak in period two."""
    peak = sigmas[epsilons > 0.3].groupby(epsilons).mean().idxmax()
    return mean(sigmas[epsilons == peak])


def _along(table: Any, option: str, feature: Callable[[Any, Any], Estimate]) -> list[Estimate]:
    return [feature(part.epsilon, part.sigma_over_n) for _, part in table.groupby(option)]


def judge(tables: Tables) -> Claims:
    for name, feature, trend in (
        ("epsilon_c", epsilon_c, falls),
        ("epsilon_m", epsilon_m, falls),
        ("The peak's height", _height, rises),
    ):
        estimates = {
            g: _along(part, "alpha", feature) for g, part in tables["alpha"].groupby("gamma")
        }
        yield Claim(
            f"{name} {trend.__name__} as alpha grows (0.3, 0.5, 0.7, 0.9)",
            trend.__name__,
            "; ".join(f"gamma {gamma}: {format_list(row)}" for gamma, row in estimates.items()),
            every(*map(trend, estimates.values())),
        )
    heights, jumps = (_along(tables["gamma"], "gamma", feature) for feature in (_height, epsilon_c))
    yield Claim(
        "The peak's height rises as gamma grows (0.1, 0.3, 0.5, 0.7, 0.9)",
        "rises",
        format_list(heights),
        rises(heights),
    )
    changes = [later - earlier for earlier, later in pairwise(jumps)]
    yield Claim(
        "epsilon_c is not monotonic in gamma",
        "not monotonic",
        format_list(jumps),
        every(
            *(some(*(side("some step", change) for change in changes)) for side in (below, above))
        ),
    )
    # At the jump itself, which mode a run of this length falls into is random.
    table = tables["size"].query("epsilon <= 0.2 or 0.28 <= epsilon <= 0.7")
    ratios = {
        (n, epsilon): mean(part.sigma_over_n)
        / estimate_mean(table, "sigma_over_n", n_agents=10_000, epsilon=epsilon)
        for (n, epsilon), part in table[table.n_agents != 10_000].groupby(["n_agents", "epsilon"])
    }
    worst = max(ratios, key=lambda point: abs(ratios[point].value - 1))
    yield Claim(
        "sigma/N is independent of N (5,000 to 40,000; epsilon up to 0.7, except at the jump)",
        "independent, except near epsilon = 1",
        f"at worst {ratios[worst]} times that of 10,000, at N = {worst[0]:,}, epsilon = {worst[1]}",
        every(*(near("each ratio", ratio, 1, 0.15) for ratio in ratios.values())),
    )


def draw(tables: Tables, page: Page) -> None:
    axes = page.figure("fig2", "Dashed lines are random play.", 2, 2, size=(5, 3.4))
    for panel, table, by, name, title in (
        (
            axes[0],
            select_rows(tables["alpha"], gamma=0.7),
            "alpha",
            r"$\alpha$ = {}",
            r"(a) $\gamma$ = 0.7",
        ),
        (
            axes[1],
            select_rows(tables["alpha"], gamma=0.9),
            "alpha",
            r"$\alpha$ = {}",
            r"(b) $\gamma$ = 0.9",
        ),
        (axes[2], tables["gamma"], "gamma", r"$\gamma$ = {}", r"(c) $\alpha$ = 0.9"),
        (axes[3], tables["size"], "n_agents", "$N$ = {:,}", r"(d) $\alpha$ = 0.3, $\gamma$ = 0.9"),
    ):
        curves(panel, table, "epsilon", "sigma_over_n", by, name)
        for n in table.n_agents.unique() if by == "n_agents" else [10_000]:
            panel.axhline(0.5 / n**0.5, **GUIDE)
        label(panel, EPSILON, SIGMA, title, ylim=(0, None))
