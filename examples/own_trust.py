"""A repeated trust game (after Berg, Dickhaut and McCabe, 1995): do learners come to trust?"""

import numpy as np
from gymnasium import spaces

from rlmg_agents import QLearning, simulate
from rlmg_envs import PlainGame, register


@register
class Trust(PlainGame):
    """An investor sends coins, which multiply, and its trustee commits to a share to return."""

    n_pairs: int = 100
    multiplier: float = 3.0

    action_space = {"investor": spaces.Discrete(3), "trustee": spaces.Discrete(4)}
    action_names = {"investor": ("0", "1", "2"), "trustee": ("none", "1/3", "2/3", "all")}
    observation_space = {"investor": spaces.Discrete(4), "trustee": spaces.Discrete(3)}
    metric_names = ("coins_sent", "share_returned")

    @property
    def species(self):
        return {"investor": self.n_pairs, "trustee": self.n_pairs}

    @property
    def state_space(self):
        moves = spaces.Box(0, 3, (self.n_pairs,), np.int64)
        return spaces.Dict(sent=moves, thirds=moves)

    def start(self, state, rng):
        pass

    def step(self, state, actions, rewards, rng):
        state.sent[:], state.thirds[:] = actions[: self.n_pairs], actions[self.n_pairs :]
        for pair, sent in enumerate(state.sent):
            returned = self.multiplier / 3 * sent * state.thirds[pair]
            rewards[pair] = returned - sent
            rewards[self.n_pairs + pair] = self.multiplier * sent - returned

    def observe(self, state, observations):  # Each sees its partner's last move.
        observations[: self.n_pairs], observations[self.n_pairs :] = state.thirds, state.sent

    def compute_metrics(self, state, metrics):
        metrics[0], metrics[1] = state.sent.mean(), state.thirds.mean() / 3


if __name__ == "__main__":
    learner = QLearning(alpha=0.1, gamma=0.95, epsilon=0.05, initial_range=(0, 60))
    simulate(Trust(), learner, rounds=50_000, seed=0).plot().savefig("trust.png")
