"""PPO's default settings on Gymnasium's tasks: the mean return of 100 new episodes, for 5 seeds.

    python benchmarks/ppo_defaults.py [TASK ...]

LunarLander needs ``pip install box2d``.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import gymnasium
import numpy as np

from rlmg_agents import PPO, evaluate, train

SEEDS, EPISODE_COUNT, EVALUATION_SEED = range(5), 100, 1000


def create_cartpole_without_velocities() -> gymnasium.Env:
    env = gymnasium.make("CartPole-v1")
    space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda observation: observation[::2], space)


TASKS = {
    "mountain_car": ("MountainCarContinuous-v0", PPO(), 100_000, 1),
    "cartpole_gru": (create_cartpole_without_velocities, PPO(recurrent=True), 400_000, 8),
    "cartpole_frames": (create_cartpole_without_velocities, PPO(frame_stack=4), 400_000, 8),
    "cartpole_no_memory": (create_cartpole_without_velocities, PPO(), 400_000, 8),
    "lunar_lander": ("LunarLander-v3", PPO(), 1_000_000, 8),
}
"""Each environment, with its learner, its steps in all worlds, and its number of worlds."""


def train_and_evaluate(name: str, seed: int) -> float:
    environment, learner, step_count, world_count = TASKS[name]
    tick_count = step_count // world_count
    policy = train(
        environment, learner, tick_count, seed, n_worlds=world_count, progress=False
    ).trained()
    options = {"n_episodes": EPISODE_COUNT, "n_worlds": 20, "progress": False}
    evaluation = evaluate(environment, policy, seed=EVALUATION_SEED, **options)
    return round(float(np.concatenate(evaluation.episode_returns).mean()), 1)


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        results = {
            name: pool.map(partial(train_and_evaluate, name), SEEDS)
            for name in sys.argv[1:] or TASKS
        }
        for name, returns in results.items():
            print(f"{name}, {TASKS[name][2]:,} steps: {list(returns)}", flush=True)
