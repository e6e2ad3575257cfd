"""Softmax learners who see the attendance

Zheng et al., arXiv 2312.14970: 101 players, tables that start at 0, expected SARSA with alpha = 0.1
and gamma = 0.9; the last 20,000 of 100,000 rounds.
"""

from rlmg_agents import QLearning
from rlmg_agents.plots import GUIDE
from rlmg_baselines.report.claims import Claim, matches
from rlmg_baselines.report.tables import estimate_mean, format_list
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables
from rlmg_baselines.studies.neighbours import plot_volatility
from rlmg_baselines.sweeps import Group, Trial
from rlmg_envs import MinorityGame

_FLOOR = 1 / (4 * 101)
_CALM, _MELTING, _COLD = (0.015, 0.05, 0.1, 0.2), (0.308, 0.356, 0.5), (0.005,)
PUBLISHED = dict.fromkeys(_CALM, _FLOOR) | {0.005: 0.072, 0.308: 0.113, 0.356: 0.236, 0.5: 0.303}


def run(lab: Lab) -> Tables:
    learners = QLearning(alpha=0.1, temperature=0.1, target="expected", initial_range=(0, 0))
    trial = Trial(game=MinorityGame(observation="attendance"), players=(Group(player=learners),))
    grid = {"temperature": sorted([*PUBLISHED, 0.01, 0.25, 0.28, 0.4, 0.7, 1.0])}
    table = lab.sweep("temperature", trial, grid, seeds=96, rounds=100_000, discard=80_000)
    return {"temperature": table}


def judge(tables: Tables) -> Claims:
    for statement, temperatures, tolerance in (
        ("Volatility is at its lower bound", _CALM, 0.25),
        ("Coordination breaks down as tau grows", _MELTING, 0.1),
        ("Coordination is only partial at low temperature", _COLD, 0.5),
    ):
        estimates = [
            estimate_mean(tables["temperature"], "volatility", temperature=t) for t in temperatures
        ]
        published = [PUBLISHED[temperature] for temperature in temperatures]
        yield Claim(
            f"{statement} (tau = {format_list(temperatures)})",
            format_list(dict.fromkeys(published), "{:.3g}".format),
            format_list(estimates),
            matches(estimates, published, tolerance),
        )


def draw(tables: Tables, page: Page) -> None:
    (axes,) = page.figure("softmax", "The dotted line is the floor, 1 / (4N).", size=(6, 3.6))
    axes.axhline(_FLOOR, **GUIDE | {"linestyle": ":"})
    table, name = tables["temperature"], r"temperature $\tau$"
    plot_volatility(axes, table, "temperature", name, PUBLISHED, xscale="log")
