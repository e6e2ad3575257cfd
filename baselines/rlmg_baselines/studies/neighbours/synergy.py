"""Strategy players and Q-learners together

arXiv 2509.11161: of 301 players a fraction f follows two tables each, and the rest Q-learn on the
same three past winners. 2 million rounds are measured after 20 million, centred on 150.
"""

import pandas as pd

from rlmg_agents import QLearning
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, above, below, every, falls, matches
from rlmg_baselines.report.tables import estimate_mean, format_list
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables
from rlmg_baselines.studies.neighbours import plot_volatility
from rlmg_baselines.sweeps import Group, Trial
from rlmg_envs import MinorityGame, Strategies

CALM, HERDING = {0.15: 0.0078, 0.51: 0.0045, 0.69: 0.0034}, {0.81: 0.64, 0.93: 1.78}


def centred(trial: Trial, seed: int) -> dict[str, float]:
    return {"volatility": analysis.volatility(trial.play(seed).attendance, 301, centre=150)}


def run(lab: Lab) -> Tables:
    learners = QLearning(alpha=0.1, epsilon=0.01, observation="history")
    trial = Trial(
        game=MinorityGame(n_agents=301, payoff="signed"),
        players=(
            Group(player=Strategies(), share=0.5),
            Group(player=learners.replace(initial_range=(-0.005, 0.005))),
        ),
        rounds=lab.scale(22_000_000, 220_000),
        discard=lab.scale(20_000_000, 200_000),
    )
    calm = lab.sweep("calm", trial, {"share": list(CALM)}, centred)
    # Herding depends on the random tables, so its runs scatter widely.
    herding = lab.sweep("herding", trial, {"share": list(HERDING)}, centred, seeds=16)
    return {"fraction": pd.concat([calm, herding])}


def judge(tables: Tables) -> Claims:
    calm, herding = (
        [estimate_mean(tables["fraction"], "volatility", share=share) for share in published]
        for published in (CALM, HERDING)
    )
    yield Claim(
        f"Adding strategy players lowers the volatility (f = {format_list(CALM)})",
        format_list(CALM.values()),
        format_list(calm),
        every(falls(calm), matches(calm, list(CALM.values()), 0.25)),
    )
    yield Claim(
        f"A large fraction of them causes herding (f = {format_list(HERDING)})",
        format_list(HERDING.values()),
        format_list(herding),
        matches(herding, list(HERDING.values()), 0.25),
    )
    yield Claim(
        "The volatility crosses that of random play",
        "between f = 0.69 and 0.81",
        f"{calm[-1]} at 0.69, {herding[0]} at 0.81",
        every(below("volatility at 0.69", calm[-1], 0.25), above("at 0.81", herding[0], 0.25)),
    )


def draw(tables: Tables, page: Page) -> None:
    caption = "Volatility against the fraction of strategy players."
    (axes,) = page.figure("synergy", caption, size=(6, 3.6))
    name = "fraction of strategy players $f$"
    plot_volatility(axes, tables["fraction"], "share", name, CALM | HERDING)
