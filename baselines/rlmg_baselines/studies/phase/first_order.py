"""Fig. 5: a first-order transition

The order parameter and its Binder cumulant, the lifetime of period two, hysteresis, and the gap
between the two modes. alpha = 0.3 and gamma = 0.9; N = 10,000 unless it is varied.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rlmg_agents.plots import EPSILON, GUIDE, SIGMA, curve, curves, label, log_ticks
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, above, below, every
from rlmg_baselines.report.tables import estimate_mean, format_list
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables, steps
from rlmg_baselines.studies.phase import BASE_TRIAL, EPSILON_C
from rlmg_baselines.sweeps import Trial

_EPSILON_RAMP = steps(0.18, 0.3, 0.005)
_ROUNDS_PER_STEP = 2000


def order(trial: Trial, seed: int) -> dict[str, Any]:
    omegas = analysis.balanced_omega(trial.play(seed).attendance, trial.game.n_agents / 2)
    return {"omega": omegas.mean(), "omegas": omegas}


def hysteresis(trial: Trial, seed: int) -> dict[str, Any]:
    """Return sigma/N at each step, as epsilon rises and then falls in one continuous game."""
    simulation, n, sigmas = trial.start(seed), trial.game.n_agents, []
    simulation.run(trial.n_discarded)
    for epsilon in _EPSILON_RAMP + _EPSILON_RAMP[::-1]:
        simulation.change_players(epsilon=epsilon)
        sigmas.append(analysis.sigma(simulation.run(_ROUNDS_PER_STEP).attendance, n / 2) / n)
    return {"rising": sigmas[: len(_EPSILON_RAMP)], "falling": sigmas[len(_EPSILON_RAMP) :][::-1]}


def spells(trial: Trial, seed: int) -> dict[str, Any]:
    in_mode = analysis.period_two_rounds(trial.play(seed).attendance, trial.game.n_agents / 2)
    lengths = analysis.lifetimes(in_mode)
    return {"lifetime": lengths.mean() if len(lengths) else np.nan, "n_spells": len(lengths)}


def gap(trial: Trial, seed: int) -> dict[str, Any]:
    """The two modes' difference in sigma/N. A large population seldom switches, so each mode is prepared."""
    simulation, n, sigmas = trial.start(seed), trial.game.n_agents, []
    for epsilon, expected in (0.2, False), (0.3, True):
        simulation.change_players(epsilon=epsilon)
        simulation.run(trial.n_discarded)
        simulation.change_players(epsilon=EPSILON_C)
        attendance = simulation.run(trial.rounds - trial.n_discarded).attendance
        kept = attendance[analysis.period_two_rounds(attendance, n / 2) == expected]
        sigmas.append(analysis.sigma(kept, n / 2) / n if len(kept) else np.nan)
    return {"gap": sigmas[0] - sigmas[1]}


def run(lab: Lab) -> Tables:
    sweep = partial(lab.sweep, trial=BASE_TRIAL, seeds=4)
    ordered = partial(sweep, measure=order, rounds=lab.scale(160_000, 30_000), discard=10_000)
    epsilons = [0.1, 0.2, 0.22, 0.24, 0.25, 0.3, 0.8, 1.0]
    epsilons += lab.scale([0.005, 0.02, 0.05, 0.15, 0.225, 0.235, 0.4, 0.6, 0.9, 0.95], [])
    whole = ordered("order", grid={"epsilon": sorted(epsilons)})
    # The dips depend on rare intervals of order, so they need many more runs than the rest of the curve.
    dips = ordered("dips", grid={"epsilon": [0.01, 0.23]}, seeds=48)
    sizes = {"n_agents": lab.scale(range(5000, 12_001, 1000), [6000, 8000, 10_000])}
    length: dict[str, Any] = {"rounds": lab.scale(500_000, 60_000), "discard": 5000}
    large = {"n_agents": [10_000, 20_000, 40_000, *lab.scale([80_000, 160_000], [])]}
    loops = sweep("hysteresis", grid={}, measure=hysteresis, seeds=24, epsilon=_EPSILON_RAMP[0])
    return {
        "order": pd.concat([whole, dips]),
        "lifetime": sweep("lifetime", grid=sizes, measure=spells, epsilon=EPSILON_C, **length),
        "loop": pd.concat(
            pd.DataFrame(
                {"replicate": replicate, "epsilon": _EPSILON_RAMP, "rising": up, "falling": down}
            )
            for replicate, up, down in loops[["replicate", "rising", "falling"]].to_numpy()
        ),
        "gap": sweep("gap", grid=large, measure=gap, rounds=lab.scale(10_000, 4000)),
    }


def _cumulants(table: pd.DataFrame) -> dict[float, analysis.Estimate]:
    """By epsilon, over the windows of all its runs: one run's few would bias the cumulant upward."""
    runs = table.groupby("epsilon").omegas
    return {
        point: analysis.jackknife(analysis.binder_cumulant, list(group)) for point, group in runs
    }


def judge(tables: Tables) -> Claims:
    before, after = (
        estimate_mean(tables["order"], "omega", epsilon=epsilon) for epsilon in (0.22, 0.25)
    )
    yield Claim(
        "Omega jumps at epsilon_c",
        "jumps",
        f"{before} at 0.22, {after} at 0.25",
        above("the rise", after - before, 0.4),
    )
    binder = _cumulants(tables["order"])
    yield Claim(
        "The Binder cumulant dips below 0 within 0.01 of epsilon_c",
        "negative at 0.235",
        f"{format_list(binder[epsilon] for epsilon in (0.23, 0.235, 0.3))} at 0.23, 0.235, 0.3",
        every(below("at 0.23,", binder[0.23]), above("at 0.3,", binder[0.3], 0.62)),
    )
    faint = binder[0.01]
    yield Claim(
        "The cumulant is negative again at epsilon = 0.01",
        "negative",
        faint,
        below("cumulant", faint),
    )

    table = tables["lifetime"]
    small = table.n_agents < table.n_agents.median()
    parts = table, table[small], table[~small]
    nu, early, late = (analysis.lifetime_growth(part.n_agents, part.lifetime) for part in parts)
    points = np.c_[table.n_agents, np.log(table.lifetime)]
    fit = analysis.jackknife(lambda some: np.corrcoef(some.T)[0, 1] ** 2, points)
    power_law = parts[1].n_agents.mean() / parts[2].n_agents.mean()
    yield Claim(
        "The lifetime of period two grows as exp(nu N)",
        "exponential",
        f"nu = {nu}, R² = {fit}; nu at large N is {late / early} times that at small N",
        every(
            above("nu", nu),
            above("R²", fit, 0.85),
            above("that ratio, to rule out a power law,", late / early, power_law),
        ),
    )
    loop = tables["loop"].assign(width=lambda table: table.rising - table.falling)
    up, down, width = (
        estimate_mean(loop, way, epsilon=0.24) for way in ("rising", "falling", "width")
    )
    yield Claim(
        "sigma shows hysteresis",
        "a loop",
        f"sigma/N at 0.24: {up} up, {down} down",
        above("up minus down", width),
    )
    gaps = [analysis.mean(group) for _, group in tables["gap"].groupby("n_agents").gap]
    yield Claim(
        "The gap in sigma/N survives large N (10,000 and 160,000)",
        "does not vanish",
        format_list([gaps[0], gaps[-1]]),
        every(above("the last", gaps[-1]), above("last over first", gaps[-1] / gaps[0], 0.75)),
    )


def draw(tables: Tables, page: Page) -> None:
    caption = "Omega is Eq. 6 over windows of 2,000 rounds; the loop spends 2,000 on each step."
    axes = page.figure("fig5", caption, 2, 3, size=(4, 3.1))
    binder = _cumulants(tables["order"])
    values, errors = zip(
        *((estimate.value, estimate.error) for estimate in binder.values()), strict=True
    )
    axes[0].errorbar(list(binder), values, errors, fmt="o-", markersize=2.5, linewidth=1)
    axes[0].axhline(0, **GUIDE)
    label(axes[0], EPSILON, "Binder cumulant", "(a)")
    curve(axes[1], tables["order"], "epsilon", "omega")
    label(axes[1], EPSILON, r"order parameter $\Omega$", "(a, inset)")
    sizes, lifetimes = tables["lifetime"].n_agents, tables["lifetime"].lifetime
    nu = analysis.lifetime_growth(sizes, lifetimes).value
    curve(axes[2], tables["lifetime"], "n_agents", "lifetime", linestyle="none")
    fitted = np.exp(np.log(lifetimes).mean() + nu * (sizes - sizes.mean()))
    axes[2].plot(sizes, fitted, label=rf"$\nu$ = {nu:.2g}", **GUIDE)
    label(axes[2], "players $N$", "lifetime of period two, rounds", "(b)", yscale="log")
    loop = tables["loop"].melt("epsilon", ["rising", "falling"], "way", "sigma")
    curves(axes[3], loop, "epsilon", "sigma", "way", r"$\epsilon$ {}")
    label(axes[3], EPSILON, SIGMA, "(c)")
    gaps = tables["gap"]
    curve(axes[4], gaps, "n_agents", "gap")
    limits = 0, 1.3 * gaps.gap.max()
    label(axes[4], "players $N$", r"gap in $\sigma / N$", "(d)", xscale="log", ylim=limits)
    log_ticks(axes[4], gaps.n_agents.unique()[::2])
    axes[5].set_visible(False)
