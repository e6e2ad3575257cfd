"""The time that an evolution takes to solve CartPole: ``python benchmarks/search.py``.

Each row has a seed, the CPU seconds until a champion solves it, and the last champion's size and return.
"""

import time

import gymnasium
import numpy as np

from cartpole import SOLVED, mean_return
from rlmg_agents import Training, evolve

OPTIONS = {"make_env": "CartPole-v1", "population": 8, "ticks": 2000, "test_ticks": 1000}
GENERATIONS = 12


def evaluate_greedily(agent) -> float:
    players = Training(gymnasium.make_vec("CartPole-v1", 100), agent).population()
    return mean_return(lambda observations: players.act(observations[:, None])[:, 0])


def measure_search(seed: int) -> str:
    elapsed, start_time = {}, time.process_time()

    def record_time(done: int, total: int) -> None:
        elapsed[done - 1] = time.process_time() - start_time

    evolved = evolve(generations=GENERATIONS, seed=seed, progress=record_time, **OPTIONS)
    champions = [evolved.champion(None, generation) for generation in range(GENERATIONS)]
    times = (elapsed[n] for n, agent in enumerate(champions) if evaluate_greedily(agent) >= SOLVED)
    size = evolved.table.query("rank == 0").parameters.iloc[-1]
    return (
        f"| {seed} | {next(times, np.nan):.2f} | {size} | {evaluate_greedily(champions[-1]):.0f} |"
    )


if __name__ == "__main__":
    evolve(generations=2, **OPTIONS | {"ticks": 2})  # Compiles.
    for seed in range(10):
        print(measure_search(seed), flush=True)
