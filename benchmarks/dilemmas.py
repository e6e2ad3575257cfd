"""The figures of docs/dilemmas.md: ``python benchmarks/dilemmas.py speed``, or ``thresholds``."""

import sys
import time
from functools import partial

from rlmg_agents import Imitation, QLearning, Simulation, simulate
from rlmg_envs import MatrixGame, PublicGoods

LATTICE = {"network": "lattice", "n_agents": 10_000}


def time_best(work, repeat_count=3):
    """Return the shortest of some runs of ``work`` in seconds, after one that compiles."""
    durations = []
    for _ in range(repeat_count + 1):
        start = time.perf_counter()
        work()
        durations.append(time.perf_counter() - start)
    return min(durations[1:])


def print_speeds():
    """Set NUMBA_NUM_THREADS=1 for one core."""
    dilemma, goods = MatrixGame(payoffs=[[1, 0], [1.025, 0]], **LATTICE), PublicGoods(**LATTICE)
    learners = QLearning(alpha=0.1, epsilon=0.02)
    for game, players in (
        (dilemma, learners),
        (goods, learners),
        (dilemma, Imitation(noise=0.1)),
        (goods, Imitation()),
    ):
        seconds = time_best(partial(simulate, game, players, 4000, seed=1, wealth=False))
        print(f"{game.name}, {type(players).__name__}: {seconds * 25:.2f} ns a player-round")


def print_thresholds():
    """Bracket each published threshold within 0.05, by extinction within 20,000 rounds."""
    for synergy in 3.69, 3.79, 5.44, 5.54:
        shares = []
        for seed in range(3):
            simulation, share = (
                Simulation(PublicGoods(synergy=synergy, **LATTICE), Imitation(), seed),
                0.5,
            )
            while 0 < share < 1 and simulation.round < 20_000:
                share = simulation.run(500).metrics["cooperation"][-1]
            shares.append(f"{share:.4f} at round {simulation.round}")
        print(f"r = {synergy}: {', '.join(shares)}", flush=True)


if __name__ == "__main__":
    {"speed": print_speeds, "thresholds": print_thresholds}[sys.argv[1]]()
