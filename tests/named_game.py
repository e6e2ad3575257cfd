"""A game whose species names need escaping, and a learner. Both are Python, so nothing compiles."""

import numpy as np
from gymnasium import spaces

from rlmg_agents import Gene, Learner, Learners
from rlmg_envs import Game, GameWorlds

NAMES = "../../../up", "=1+1", "$5_$10", "_a", "_a/0"


class NamedGame(Game):
    """Two agents for each name. In every tick, agent i earns i + 1."""

    def worlds(self, n_worlds=1):
        return NamedWorlds(self, n_worlds, dict.fromkeys(NAMES, 2), 2)


class NamedWorlds(GameWorlds):
    observation_space = spaces.Discrete(1)
    state_space = spaces.Box(0, 1, (1,), np.float64)

    def arrays(self):
        return {}

    def _state(self):
        return np.zeros((self.n_worlds, 1))

    def _begin(self, keys):
        return np.zeros((self.n_worlds, self.n_agents), int)

    def _advance(self, actions):
        return 0 * actions, 0 * actions + np.arange(1.0, self.n_agents + 1)


class RewardCounter(Learner):
    rate: float = 0.5
    genes = (Gene(name="rate", low=0, high=10, step=0.2, scale="horizon", base=0.9999),)

    def join(self, seats):
        return RewardCounters(self, seats)


class RewardCounters(Learners):
    def __init__(self, config, seats):
        super().__init__(config, seats)
        self.totals = np.zeros(seats.shape)

    def arrays(self):
        return {"totals": self.totals}

    def act(self, observations):
        return np.zeros(self.seats.shape, int)

    def learn(self, transition):
        self.totals += transition.rewards
