"""Whether PPO learns to communicate in MPE's simple_speaker_listener. Prints a table of docs/training.md.

    python benchmarks/speaker_listener.py [SEED...]

The trained listener plays the same 200 new episodes with the trained speaker and with a random one.
The settings were chosen on other seeds.
"""

import sys
from functools import partial

import numpy as np
from mpe2 import simple_speaker_listener_v4

from rlmg_agents import PPO, evaluate_cross_play, train
from rlmg_baselines import analysis
from rlmg_envs import Random

STEP_COUNT, WORLD_COUNT, TEST_SEED = 180_000, 32, 10**6


def measure_gain(is_continuous: bool, seed: int) -> None:
    make_env = partial(simple_speaker_listener_v4.parallel_env, continuous_actions=is_continuous)
    learner = PPO(critic="state", gamma=0.9, noise_period=128 if is_continuous else None)
    training = train(make_env, learner, STEP_COUNT // WORLD_COUNT, seed, n_worlds=WORLD_COUNT)
    policies = {
        "speaker": [training.trained("speaker"), Random()],
        "listener": [training.trained("listener")],
    }
    result = evaluate_cross_play(make_env, policies, seed=TEST_SEED, n_episodes=200, n_worlds=8)
    trained, random = result.samples[0, :, 0]
    actions = "continuous" if is_continuous else "discrete"
    columns = actions, seed, f"{np.mean(trained):.1f}", f"{np.mean(random):.1f}"
    print("|", " | ".join(map(str, [*columns, analysis.mean(trained - random)])), "|", flush=True)


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:] or "012"):
        for is_continuous in False, True:
            measure_gain(is_continuous, seed)
