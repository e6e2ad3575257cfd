"""An evolution's time and memory against its size: ``python benchmarks/search_scaling.py``."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

from rlmg_agents import Evolution, QLearning, evolve
from rlmg_envs import Forage, MinorityGame

CASES = {
    "DQNs on CartPole, tuning": lambda n: Evolution(
        make_env="CartPole-v1", preset="tuning", population=n
    ),
    "DQNs foraging, ten per world, strong": lambda n: Evolution(
        game=Forage(n_mice=10), preset="strong", population=n
    ),
    "Q-learners in one game": lambda n: Evolution(
        game=MinorityGame(n_agents=n + 1), learner=QLearning(), inherit_weights=True
    ),
}
SIZES = (100, 3), (300, 3), (100, 9)
"""Population and generations."""


def measure_size(case: str, population: int, generations: int) -> str:
    """Return the CPU seconds and the rise in peak memory. It needs a new process."""
    evolve(CASES[case](10), generations=2, ticks=2)
    start_time, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    evolve(CASES[case](population), generations=generations, ticks=20)
    rise = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return f"{time.process_time() - start_time:.2g} s, {rise / 1024:.0f} MB"


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for case in CASES:
            cells = [pool.submit(measure_size, case, *size).result() for size in SIZES]
            print(f"| {case} | {' | '.join(cells)} |", flush=True)
