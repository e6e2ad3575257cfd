"""Whether memory helps PPO in the arena, with the settings and the scoring of ``rlmg baseline``.

python benchmarks/ppo_memory.py [STEPS]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np

from rlmg_agents import train
from rlmg_baselines import analysis
from rlmg_baselines.sb3.baselines import _LEARNERS, in_the_seat, score

TASKS, SEEDS = ("rlmg/Forage-v0", "rlmg/Hawk-v0", "rlmg/Mouse-v0"), range(5)
VARIANTS = {"no memory": {}, "4 frames": {"frame_stack": 4}, "GRU": {"recurrent": True}}


def train_and_score(task: str, variant: str, seed: int, step_count: int) -> float:
    learner, world_count = _LEARNERS["ppo"]
    game, players, _ = in_the_seat(task, learner.replace(**VARIANTS[variant]))
    training = train(
        game.worlds(world_count), players, step_count // world_count, seed, progress=False
    )
    return score(task, training.trained(), seed)


def format_estimate(estimate: analysis.Estimate) -> str:
    return "{:.2f} [{:.2f}, {:.2f}]".format(estimate.value, *estimate.interval)


if __name__ == "__main__":
    step_count = int(sys.argv[1]) if sys.argv[1:] else 500_000
    with ProcessPoolExecutor() as pool:
        futures = {
            (task, variant): [
                pool.submit(train_and_score, task, variant, seed, step_count) for seed in SEEDS
            ]
            for task, variant in product(TASKS, VARIANTS)
        }
        scores = {}
        for (task, variant), runs in futures.items():
            values = scores[variant] = np.array([run.result() for run in runs])
            gain = format_estimate(analysis.difference(values, scores["no memory"]))
            print(f"{task}, {variant}: {format_estimate(analysis.mean(values))}", end="")
            print(f", gain {gain}" if VARIANTS[variant] else "", values.round(2), flush=True)
