"""A rule of your own: Exp3 (Auer et al., 2002).

Also try, from this directory: rlmg evolve --game minority_game --learner own_rule:Exp3 --ticks 2000
"""

import numpy as np

from rlmg_agents import Gene, Rule
from rlmg_baselines.sweeps import Group, sweep


class Exp3(Rule):
    rate: float = 0.1
    """The share of uniform choices, and the step size."""

    genes = (Gene(name="rate", low=-3, high=0, step=0.2, scale="power", base=10),)
    blind = True

    def memory(self, n_states, n_actions):
        return np.full(n_actions, 1 / n_actions)  # Weights, which add up to 1.

    def choose(self, weights, state, rng):
        remainder, action = rng.random(), 0
        for option in range(len(weights) - 1):
            remainder -= (1 - self.rate) * weights[option] + self.rate / len(weights)
            action += remainder >= 0
        return action

    def update(self, weights, state, action, reward, next_state, terminated):
        probability = (1 - self.rate) * weights[action] + self.rate / len(weights)
        gain = weights[action] * (np.exp(self.rate * reward / (probability * len(weights))) - 1)
        weights[action] += gain
        for option in range(len(weights)):
            weights[option] /= 1 + gain


if __name__ == "__main__":
    players = [Group(player=Exp3())]
    table = sweep({"rate": [0.001, 0.01, 0.1, 0.5]}, players=players, n_agents=1001, rounds=4000)
    print(table.groupby("rate").volatility.mean())
