"""Learners and imitators in the lattice public goods game

Does Q-learning sustain cooperation at a lower synergy than imitation, and what does a mixture do? A
50 x 50 lattice holds default Q-learners, Fermi imitators, or half of each at random nodes. Cooperation
is averaged over the second half of 10,000 rounds. It is sustained if it exceeds by 0.05 what exploration
alone gives. The claims are hypotheses that no paper states, and were fixed before the runs.
"""

import numpy as np

from rlmg_agents import Imitation, QLearning
from rlmg_agents.plots import GUIDE, curve, label
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, above, below, every, near
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables, steps
from rlmg_baselines.sweeps import Group, Trial
from rlmg_envs import PublicGoods

POPULATIONS = {
    "learners": [Group(player=QLearning())],
    "imitators": [Group(player=Imitation())],
    "mixture": [Group(player=QLearning(), share=0.5), Group(player=Imitation())],
}
_EXPLORATION_SHARE = 0.05  # Half of the default epsilon.
_MARGIN = 0.05
_LOW_SYNERGY, _HIGH_SYNERGY = 3.5, 4.5
"""Below and above the imitators' published threshold of 3.74."""


def measure_cooperation(trial: Trial, seed: int) -> dict[str, float]:
    """The cooperators' share, its drift between two halves, and that of the first and last group."""
    played = trial.play(seed)
    first_half, second_half = np.array_split(played.metrics["cooperation"], 2)
    counts = played.group_attendance.sum(axis=0)
    shares = counts[:, 0] / counts.sum(axis=1)
    return {
        "cooperation": played.metrics["cooperation"].mean(),
        "drift": second_half.mean() - first_half.mean(),
        "first_group": shares[0],
        "last_group": shares[-1],
    }


def run(lab: Lab) -> Tables:
    game, tables = PublicGoods(n_agents=lab.scale(2500, 100)), {}
    grid = {"synergy": steps(2, 6, lab.scale(0.5, 2))}
    for name, players in POPULATIONS.items():
        placed = game.replace(placement="random") if len(players) > 1 else game
        trial = Trial(game=placed, players=players, rounds=lab.scale(10_000, 200))
        tables[name] = lab.sweep(name, trial, grid, measure_cooperation, seeds=5)
    return tables


def judge(tables: Tables) -> Claims:
    def estimate(population: str, synergy: float, column: str = "cooperation") -> analysis.Estimate:
        return analysis.mean(tables[population].loc[tables[population].synergy == synergy, column])

    learners, imitators = (
        estimate(population, _LOW_SYNERGY) for population in ("learners", "imitators")
    )
    yield Claim(
        "Q-learners sustain cooperation at a synergy where imitators do not",
        "a hypothesis",
        f"{learners} against {imitators} at r = {_LOW_SYNERGY}",
        every(
            above("the learners' share", learners, _EXPLORATION_SHARE + _MARGIN),
            below("the imitators' share", imitators, _MARGIN),
            near("the learners' drift", estimate("learners", _LOW_SYNERGY, "drift"), 0, 0.02),
        ),
    )
    rise = estimate("learners", 6) - estimate("learners", 2)
    yield Claim(
        "Q-learners' cooperation responds to the synergy",
        "a hypothesis",
        rise,
        above("its rise from r = 2 to 6", rise, 0.2),
    )
    among_learners = estimate("mixture", _LOW_SYNERGY, "last_group")
    yield Claim(
        "Among learners, imitators cooperate below their own threshold",
        "a hypothesis",
        among_learners,
        above(f"their share at r = {_LOW_SYNERGY}", among_learners, _MARGIN),
    )
    excess = estimate("mixture", _HIGH_SYNERGY)
    for population in "learners", "imitators":
        excess -= estimate(population, _HIGH_SYNERGY) * 0.5
    yield Claim(
        "A mixture cooperates as much as the mean of the two pure populations",
        "a hypothesis",
        excess,
        near(f"the difference at r = {_HIGH_SYNERGY}", excess, 0, _MARGIN),
    )


def draw(tables: Tables, page: Page) -> None:
    populations, groups = page.figure("public_goods", "Bars are one standard error.", 1, 2)
    for name in POPULATIONS:
        curve(populations, tables[name], "synergy", "cooperation", label=name)
    for name, column in ("learners", "first_group"), ("imitators", "last_group"):
        curve(groups, tables["mixture"], "synergy", column, label=name)
    for axes, title in (populations, "three crowds"), (groups, "within the mixture"):
        axes.axhline(_EXPLORATION_SHARE, label="exploration alone", **GUIDE)
        label(axes, "synergy r", "cooperation", title, ylim=(-0.02, 1.02))
