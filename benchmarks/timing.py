"""How every contender is timed, ours and the peers' alike. Needs only NumPy."""

import statistics
import time
from collections.abc import Callable

import numpy as np

Timing = dict[str, float]
_WARM_UP, _INTERVAL, _INTERVAL_COUNT = 0.2, 0.3, 3


def rate(work: Callable[[], object], units: float) -> Timing:
    """Units a second, as the median of three intervals. The first call, which compiles, is apart."""
    started = time.perf_counter()
    work()
    first_call = time.perf_counter() - started

    def measure_interval(seconds: float) -> float:
        started, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - started < seconds:
            work()
            calls += 1
        return calls * units / (time.perf_counter() - started)

    measure_interval(_WARM_UP)
    return {
        "rate": statistics.median(measure_interval(_INTERVAL) for _ in range(_INTERVAL_COUNT)),
        "first_call": first_call,
    }


def best(*timings: Timing) -> Timing:
    return max(timings, key=lambda timing: timing["rate"])


def parallel_api_rate(env) -> Timing:
    """Agent-steps a second through PettingZoo's dicts, with random actions drawn beforehand."""
    env.reset(seed=0)
    random, agents = np.random.default_rng(0), list(env.agents)
    script = [
        {agent: int(random.integers(env.action_space(agent).n)) for agent in agents}
        for _ in range(10)
    ]

    def work() -> None:
        for actions in script:
            if not env.agents:
                env.reset()
            env.step(actions)

    return rate(work, len(script) * len(agents))


def random_genomes(count: int = 20) -> list[tuple[list[int], int]]:
    """Layer widths and batch sizes, drawn as in the evolution paper."""
    random, genomes = np.random.default_rng(0), []
    for _ in range(count):
        layers, first, later = (
            int(random.integers(*span)) for span in ((2, 6), (36, 129), (16, 129))
        )
        genomes.append(([36, first, *[later] * (layers - 2), 3], round(2 ** random.uniform(5, 8))))
    return genomes
