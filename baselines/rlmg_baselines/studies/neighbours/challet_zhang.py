"""Challet and Zhang's original game

101 players each follow the better of two random tables over the last M winners.
"""

from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, above, every
from rlmg_baselines.report.tables import format_list
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables
from rlmg_baselines.studies.neighbours import plot_volatility
from rlmg_baselines.sweeps import Group, Trial
from rlmg_envs import Strategies


def run(lab: Lab) -> Tables:
    trial = Trial(players=(Group(player=Strategies()),), rounds=40_000)
    table = lab.sweep("memory", trial, {"players.memory": range(2, 11)}, seeds=128)
    return {"memory": table.rename(columns={"players.memory": "memory"})}


def judge(tables: Tables) -> Claims:
    estimates = {
        m: analysis.mean(runs) for m, runs in tables["memory"].groupby("memory").volatility
    }
    shown = format_list(estimates[memory] for memory in range(4, 8))
    minimum = min(estimates.pop(5), estimates.pop(6), key=lambda estimate: estimate.value)
    yield Claim(
        "Volatility is lowest near the transition",
        "2^M / N near 0.34, so M = 5 or 6",
        f"{shown} at M = 4 to 7",
        every(
            *(above("each other M's excess", estimate - minimum) for estimate in estimates.values())
        ),
    )


def draw(tables: Tables, page: Page) -> None:
    (axes,) = page.figure("challet_zhang", "M runs from 2 to 10.", size=(6, 3.6))
    table = tables["memory"].assign(load=2.0 ** tables["memory"].memory / 101)
    plot_volatility(axes, table, "load", "$2^M / N$", {}, xscale="log")
