"""Seeded results of each family of kernels, to compare two processors: ``python tests/digests.py``.

Moves, captures and Q-learning are exact on any processor. The rest agree to about five digits.
"""

import platform

import numpy as np

from rlmg_agents import DQN, PPO, QLearning, evaluate, simulate, train
from rlmg_envs import Ecosystem, Forage, MinorityGame, PredatorPrey


def stepped(game):
    worlds, random = game.worlds(3), np.random.default_rng(0)
    worlds.reset(0)
    for _ in range(50):
        observations = worlds.step(random.integers(3, size=(3, worlds.n_agents))).observations
    return np.nansum(worlds.positions), observations.sum(dtype=float)


def trained(learner):
    weights = train(Forage(), learner, 70, seed=0, n_worlds=8).population().weights()
    return (sum(np.abs(item).sum(dtype=float) for item in weights.values()),)


def simulate_minority_game(learner):
    return (simulate(MinorityGame(n_agents=6000), learner, 300, seed=0).attendance[:, 0].std(),)


print(platform.machine())
for name, work in {
    "walls": lambda: stepped(PredatorPrey(walls=[(4, 4, 10, 5), (16, 8, 17, 14)])),
    "grid": lambda: stepped(PredatorPrey(n_hawks=100, n_mice=200, world_size=50)),
    "ecosystem": lambda: stepped(Ecosystem()),
    "scripted": lambda: (evaluate(PredatorPrey(), {}, 500, seed=0).totals("captures").sum(),),
    "Q-learning": lambda: simulate_minority_game(QLearning(epsilon=0.4)),
    "softmax": lambda: simulate_minority_game(QLearning(temperature=0.3)),
    "DQN": lambda: trained(DQN.tuned()),
    "PPO": lambda: trained(PPO(rollout=32)),
}.items():
    print(name, *(f"{value:.7g}" for value in work()), flush=True)
