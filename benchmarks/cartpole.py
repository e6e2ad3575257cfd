"""What it means to solve CartPole, for every contender alike."""

import gymnasium
import numpy as np

SOLVED, MOST_SECONDS = 475, 120
_EPISODES, _SEED = 100, 987_654


def mean_return(act) -> float:
    """Of 100 whole episodes from new seeds. ``act`` maps their observations to actions."""
    env = gymnasium.make_vec("CartPole-v1", _EPISODES)
    seen, running, total = env.reset(seed=_SEED)[0], np.ones(_EPISODES, bool), 0.0
    while running.any():
        seen, rewards, terminated, truncated, _ = env.step(np.asarray(act(seen)))
        total += rewards[running].sum()
        running &= ~(terminated | truncated)
    return total / _EPISODES
