"""Braess's paradox among Q-learners (Carissimo, 2024). Nash's drivers pay 2, and the optimum is 1.5."""

import numpy as np

from rlmg_agents import QLearning
from rlmg_baselines import draw_sweep
from rlmg_baselines.sweeps import Group, sweep
from rlmg_envs import MinorityGame


def roads(loads):
    upper, lower, crossing = loads[0] / 100, loads[1] / 100, loads[2] / 100
    return -(1 + upper + crossing), -(1 + lower + crossing), -(1 + crossing)


ROADS = MinorityGame(n_agents=100, n_resources=3, payoff=roads, observation="none")
DRIVERS = QLearning(alpha=0.7, gamma=0, epsilon=0.05, initial_range=(-2, -2))

if __name__ == "__main__":
    grid = {"epsilon": np.linspace(0.01, 0.4, 14), "alpha": np.linspace(0.05, 1, 11)}
    table = sweep(grid, game=ROADS, players=[Group(player=DRIVERS)])
    table["cost"] = -table.mean_payoff
    draw_sweep(table, "cost").savefig("braess.png")
    print(f"cost: {table.cost.min():.2f} to {table.cost.max():.2f}; see braess.png")
