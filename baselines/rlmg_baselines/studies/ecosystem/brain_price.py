"""How brain size answers to its price

Each mouse in the default ecosystem has its own DQN, among scripted hawks. Children inherit its
weights, its learning rate and its width, from 1 to 32 units. Living costs 0.01 a tick, and each
parameter costs the price on top. The control has a price of 0.
"""

import numpy as np

from rlmg_agents import NaturalSelection, Training
from rlmg_agents.plots import GUIDE, label
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, below, falls
from rlmg_baselines.report.tables import estimate_mean, format_list
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables
from rlmg_baselines.sweeps import Group, Trial
from rlmg_envs import Ecosystem

PRICES = 0.0, 2e-6, 16e-6
_WINDOWS = 24


def brains(trial: Trial, seed: int) -> dict[str, object]:
    """Means over the second half. ``extinctions`` counts worlds that emptied, and so began again."""
    training = Training(trial.game, trial.lineup(), seed, window=trial.rounds // _WINDOWS)
    history = training.run(trial.rounds).history()
    mice, late = history[history.species == "mouse"], history[history.tick > trial.n_discarded]
    means = late.groupby("species").mean()
    return {
        "parameters": means.parameters["mouse"],
        "mice": means.ticks_lived["mouse"] / 1000,
        "hawks": means.ticks_lived["hawk"] / 1000,
        "generations": mice.generation.iloc[-1],
        "extinctions": mice.episodes.sum(),
        "refused_births": training.totals("refused_births").sum(),
        "ticks": mice.tick.to_numpy(),
        "course": mice.parameters.to_numpy(),
    }


def run(lab: Lab) -> Tables:
    mice = Group(player=NaturalSelection(), species="mouse")
    trial = Trial(game=Ecosystem(), players=(mice,), rounds=lab.scale(4800, _WINDOWS))
    return {"prices": lab.sweep("prices", trial, {"price": PRICES}, brains, seeds=8)}


def judge(tables: Tables) -> Claims:
    estimates = [estimate_mean(tables["prices"], "parameters", price=price) for price in PRICES]
    yield Claim(
        "A price on parameters makes brains smaller",
        "a hypothesis",
        f"{estimates[-1]} parameters at the highest price, and {estimates[0]} at none",
        below("their difference", estimates[-1] - estimates[0]),
    )
    yield Claim(
        "Each rise in the price makes them smaller still",
        "a hypothesis",
        f"{format_list(estimates)} parameters",
        falls(estimates),
    )


def draw(tables: Tables, page: Page) -> None:
    caption = "The living mice's mean, over replicates. Bands are one standard error."
    (axes,) = page.figure("brain_price", caption, size=(6, 3.6))
    for price, runs in tables["prices"].groupby("price"):
        ticks, courses = runs.ticks.iloc[0], np.stack(runs.course)
        middle, error = np.array([(e.value, e.error) for e in map(analysis.mean, courses.T)]).T
        axes.plot(ticks, middle, label=f"price {price:g}")
        axes.fill_between(ticks, middle - error, middle + error, alpha=0.15, lw=0)
    axes.axvline(ticks[-1] / 2, label="measured from here", **GUIDE)
    label(axes, "tick", "parameters", ylim=(0, None))
    columns = ["parameters", "mice", "hawks", "generations", "extinctions", "refused_births"]
    page.means("By price", tables["prices"].groupby("price")[columns])
