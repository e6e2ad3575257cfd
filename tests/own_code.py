"""Games and learners as a user would write them, for the tests."""

import runpy
from pathlib import Path

import numpy as np
from gymnasium import spaces

from rlmg_agents import Gene, Learner, Learners, Rule
from rlmg_envs import Game, GameWorlds, PlainGame, register

EXAMPLES = Path(__file__).parent.parent / "examples"
PRICING = runpy.run_path(str(EXAMPLES / "own_game.py"), run_name="own_game")
Pricing = PRICING["Pricing"]
Exp3 = runpy.run_path(str(EXAMPLES / "own_rule.py"), run_name="own_rule")["Exp3"]


@register
class Race(PlainGame):
    """Each runner walks, or dashes and may fall back to the start. The first to the goal ends it."""

    goal: int = 6
    risk: float = 0.3

    species = {"hare": 1, "tortoise": 1}
    observation_space = spaces.Discrete(20)
    action_space = spaces.Discrete(2)
    state_space = spaces.Box(0, 19, (2,), np.int64)

    def start(self, state, rng):
        state[0] = rng.integers(2)

    def step(self, state, actions, rewards, rng):
        for runner in range(2):
            falls = actions[runner] and rng.random() < self.risk
            state[runner] = 0 if falls else state[runner] + 1 + actions[runner]
            rewards[runner] = 0.1 * rng.normal() + (state[runner] >= self.goal)
        return state.max() >= self.goal

    def observe(self, state, observations):
        observations[:] = state


@register
class Steer(PlainGame):
    """Continuous actions and observations: stay near 0."""

    species = {"pilot": 2}
    observation_space = spaces.Box(-2, 2, (1,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)
    state_space = spaces.Box(-2, 2, (2,), np.float32)

    def start(self, state, rng):
        state[0], state[1] = rng.random(), -rng.random()

    def step(self, state, actions, rewards, rng):
        for pilot in range(2):
            state[pilot] = min(max(state[pilot] + actions[pilot, 0] / 4, -2), 2)
            rewards[pilot] = -abs(state[pilot])

    def observe(self, state, observations):
        observations[:, 0] = state


@register
class Piles(Game):
    """On arrays: each player takes 1 to 3 stones from its own pile, and leaves when it is empty."""

    def worlds(self, n_worlds=1):
        return PilesWorlds(self, n_worlds)


class PilesWorlds(GameWorlds):
    observation_space = spaces.Discrete(12)
    state_space = spaces.Box(0, 11, (3,), np.int64)

    def __init__(self, game, n_worlds):
        super().__init__(game, n_worlds, {"player": 3}, n_actions=3)
        self.piles = np.zeros((n_worlds, 3), np.int64)

    def arrays(self):
        return {"piles": self.piles}

    def observe(self):
        return self.piles.copy()

    def masks(self):
        return np.maximum(self.piles, 1)[..., None] > np.arange(3)

    def _begin(self, keys):
        self.piles[:] = [np.random.default_rng(key).integers(1, 12, 3) for key in keys]
        return self.observe()

    def _advance(self, actions):
        taken = (actions + 1) * (self.piles > 0)
        self.overdrawn = getattr(self, "overdrawn", 0) + np.sum(taken > self.piles)
        self.piles -= np.minimum(taken, self.piles)
        return self.observe(), -1.0 * (taken > 0)

    def _terminated(self):
        return self.piles == 0

    def _state(self):
        return self.piles.copy()


class Bandit(Learner):
    """On arrays: a running mean of each action's reward."""

    epsilon: float = 0.1
    genes = (Gene(name="epsilon", low=0, high=1, step=0.1),)

    def join(self, seats):
        return Bandits(self, seats)


class Bandits(Learners):
    def __init__(self, config, seats):
        super().__init__(config, seats)
        self.values = np.zeros((*seats.shape, seats.n_actions))

    def act(self, observations):
        noise = self.rng.random(self.values.shape)
        explores = self.rng.random((*self.seats.shape, 1)) < self.config.epsilon
        return np.where(explores, noise, self.values).argmax(axis=2)

    def learn(self, transition):
        taken = *np.indices(self.seats.shape), transition.actions
        self.values[taken] += 0.1 * (transition.rewards - self.values[taken])

    def arrays(self):
        return {"values": self.values}


class PlainQ(Rule):
    """Greedy Q-learning from random tables."""

    alpha: float = 0.5
    genes = (Gene(name="alpha", low=0.1, high=1, step=0.1),)

    def memory(self, n_states, n_actions):
        return np.zeros((n_states, n_actions))

    def start(self, table, rng):
        for index in np.ndindex(table.shape):
            table[index] = rng.random()

    def choose(self, table, state, rng):
        return np.argmax(table[state])

    def update(self, table, state, action, reward, next_state, terminated):
        target = reward + 0.9 * (not terminated) * table[next_state].max()
        table[state, action] = (1 - self.alpha) * table[state, action] + self.alpha * target
