"""Whole-process times with the compiler, as multiples of T: a process that only compiles ``x + 1``.

python benchmarks/compile_time.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

UNIT = "import numba; numba.njit(lambda x: x + 1)(1)"
IMPORTS = "import gymnasium; from rlmg_envs import *; from rlmg_agents import *\n"
MAKE = (
    "import gymnasium, rlmg_envs\n"
    "env = gymnasium.make('rlmg/Hawk-v0'); env.reset(seed=0); env.step(0)"
)
SIMULATE = IMPORTS + "simulate(MinorityGame(), QLearning(), 100, seed=0)"
TRAIN_PPO = IMPORTS + "train(PredatorPrey(), {'hawk': PPO(rollout=32)}, 100, seed=0)"
TRAIN_TABLES = IMPORTS + "train(MinorityGame(), QLearning(), 100, seed=0)"
NEW_PAIRING = IMPORTS + "train(MinorityGame(), [(PPO(rollout=32), 9), (QLearning(), None)], 100)"
USER_GAME = f"""{IMPORTS}import runpy
game = runpy.run_path({str(Path(__file__).parents[1] / "examples/own_game.py")!r})["Pricing"]()
train(game, PPO(rollout=32), 100, seed=0)"""


def time_process(code: str, cache_directory: str) -> float:
    start = time.perf_counter()
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    return time.perf_counter() - start


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as first,
        tempfile.TemporaryDirectory() as second,
        tempfile.TemporaryDirectory() as shared,
    ):
        unit = statistics.median(time_process(UNIT, first) for _ in range(5))
        print(f"T = {unit:.2f} s")

        def report(name: str, code: str, cache_directory: str) -> None:
            seconds = time_process(code, cache_directory)
            print(f"| {name} | {seconds:.1f} s | {seconds / unit:.1f} T |", flush=True)

        report("`gymnasium.make` and one step, empty cache", MAKE, first)
        report("`simulate` with Q-learners, empty cache", SIMULATE, second)
        report("`train` with PPO in the arena, empty cache", TRAIN_PPO, shared)
        time_process(TRAIN_TABLES, shared)
        report("a new pairing: PPO and Q-learners in the minority game", NEW_PAIRING, shared)
        report("a user's new game among built-in learners", USER_GAME, shared)
        report("the same, a second time", USER_GAME, shared)


if __name__ == "__main__":
    main()
