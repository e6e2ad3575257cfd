"""A minute of self-play, and then its skill: ``python benchmarks/self_play.py [SEED [TICKS]]``.

Given a number of ticks, it plays those instead of watching the clock.
"""

import sys
import time

from rlmg_agents import SelfPlay, Training, evaluate
from rlmg_baselines import analysis
from rlmg_envs import Fleer, PredatorPrey

SECONDS, N_WORLDS, STRETCH = 60, 64, 100


def captures(players: dict) -> analysis.Estimate:
    """In 1,000 ticks, over 512 new worlds. A species that is left out is scripted."""
    test = evaluate(PredatorPrey(), players, 1000, 2**40, n_worlds=512)
    return analysis.mean(test.totals()[0, :, :10].sum(axis=1))


def main(seed: int = 0, ticks: int = 0) -> None:
    def start() -> Training:
        players = {"hawk": SelfPlay(), "mouse": SelfPlay()}
        return Training(PredatorPrey(), players, seed, n_worlds=N_WORLDS)

    start().run(STRETCH)  # Compiling is not training.
    training, started = start(), time.perf_counter()
    while training.tick < ticks if ticks else time.perf_counter() - started < SECONDS:
        training.run(STRETCH)
    print(f"{training.tick:,} ticks in {time.perf_counter() - started:.0f} seconds")
    hawks, mice = ({name: training.trained(name)} for name in ("hawk", "mouse"))
    print(f"random mice caught by our hawks: {captures(hawks)}; by chasers: {captures({})}")
    print(f"chasers catch our mice: {captures(mice)}; fleers: {captures({'mouse': Fleer()})}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
