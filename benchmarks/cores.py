"""Speed and results against the number of threads: ``python benchmarks/cores.py 2 16``.

Each number of threads has its own process, and must give the results of one thread. The serial share is
the time that one thread spends outside the executor and PPO's gradient steps, which is mostly Python.
"""

import hashlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from rlmg_agents import PPO, QLearning, evolve, simulate, train
from rlmg_agents.ppo import updates
from rlmg_baselines.sweeps import sweep
from rlmg_envs import Forage, MinorityGame, PredatorPrey
from rlmg_envs.compiled import program


def step_arenas(world_count: int, step_count: int):
    worlds = PredatorPrey().worlds(world_count)
    worlds.reset(0)
    actions = np.random.default_rng(0).integers(3, size=(world_count, worlds.n_agents))
    for _ in range(step_count):
        step = worlds.step(actions)
    return step.observations


def train_ppo(world_count: int, ticks: int):
    players = {"hawk": PPO(rollout=32)}
    return train(PredatorPrey(n_hawks=8), players, ticks, 0, n_worlds=world_count).totals()


def tune_ppo():
    sizes = {"population": 32, "generations": 2, "ticks": 250, "n_worlds": 8}
    return evolve(
        game=Forage(), learner=PPO(), preset="tuning", progress=False, **sizes
    ).table.score


WORKLOADS = {
    "`batch_env`, 1,024 arenas": lambda: step_arenas(1024, 200),
    "`batch_env`, 16,384 arenas": lambda: step_arenas(16_384, 16),
    "`train`, 1,024 scripted arenas": lambda: train(
        PredatorPrey(), {}, 200, 0, n_worlds=1024
    ).totals(),
    "`simulate`, 100,000 Q-learners": lambda: (
        simulate(MinorityGame(n_agents=100_000), QLearning(), 2000, 0).attendance
    ),
    "`sweep`, 128 runs of 1,001 Q-learners": lambda: sweep(
        {"epsilon": [0.1, 0.4]}, seeds=64, n_agents=1001, rounds=5000, progress=False
    ).select_dtypes("number"),
    "`evolve`, the paper's 20 DQNs": lambda: (
        evolve(generations=1, ticks=1000, progress=False).table.score
    ),
    "`evolve`, 32 PPOs": tune_ppo,
    "PPO, 32 worlds": lambda: train_ppo(32, 640),
    "PPO, 256 worlds": lambda: train_ppo(256, 96),
}


class KernelTimer:
    """Adds the duration of each call of ``kernel`` to `seconds`."""

    seconds = 0.0

    def __init__(self, kernel) -> None:
        self._kernel = kernel

    def __getattr__(self, name: str):
        return getattr(self._kernel, name)

    def __call__(self, *arguments) -> None:
        start_time = time.perf_counter()
        self._kernel(*arguments)
        KernelTimer.seconds += time.perf_counter() - start_time


def measure_workload(work, repeat_count: int = 3) -> dict:
    digest, durations = hashlib.sha256(np.ascontiguousarray(work())).hexdigest(), []
    KernelTimer.seconds = 0.0
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        work()
        durations.append(time.perf_counter() - start_time)
    serial_share = 1 - KernelTimer.seconds / sum(durations)
    return {"digest": digest, "seconds": statistics.median(durations), "serial": serial_share}


def print_measurements() -> None:
    program.run_schedule, updates._learn = map(KernelTimer, (program.run_schedule, updates._learn))
    print(json.dumps({name: measure_workload(work) for name, work in WORKLOADS.items()}))


def run_process(thread_count: str) -> dict:
    command = [sys.executable, "-c", "import cores; cores.print_measurements()"]
    environment = os.environ | {"NUMBA_NUM_THREADS": thread_count}
    output = subprocess.check_output(command, env=environment, cwd=Path(__file__).parent)
    return json.loads(output)


if __name__ == "__main__":
    thread_counts = sys.argv[1:]
    single, *others = map(run_process, ["1", *thread_counts])
    print("| work | one thread | serial share |", *(f"{n} threads |" for n in thread_counts))
    for name, first in single.items():
        if any(other[name]["digest"] != first["digest"] for other in others):
            sys.exit(f"{name}: the results depend on the number of threads")
        gains = (f"{first['seconds'] / other[name]['seconds']:.1f}x |" for other in others)
        print(f"| {name} | {first['seconds']:.2f} s | {first['serial']:.1%} |", *gains)
