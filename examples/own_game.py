"""A game of your own: do Q-learners collude on price? (Calvano et al., AER 2020)

Also try, from this directory:
    rlmg sweep --game own_game:Pricing --grid alpha=0.05,0.15,0.5 --rounds 200000
    rlmg evolve --game own_game:Pricing --learner q_learning --generations 10
"""

import numpy as np
from gymnasium import spaces

from rlmg_agents import QLearning, Training
from rlmg_envs import PlainGame, register

NASH, MONOPOLY = 1.47293, 1.92498


def profit(price, rival):
    attraction, other = np.exp((2 - price) / 0.25), np.exp((2 - rival) / 0.25)
    return (price - 1) * attraction / (attraction + other + 1)


@register
class Pricing(PlainGame):
    """Two firms set prices, and see the last two. The state is each one's last action."""

    n_prices: int = 15
    """Even steps, from a little below Nash's price to a little above the monopoly's."""

    species = {"firm": 2}

    @property
    def observation_space(self):
        return spaces.Discrete(self.n_prices**2)

    @property
    def action_space(self):
        return spaces.Discrete(self.n_prices)

    @property
    def state_space(self):
        return spaces.Box(0, self.n_prices - 1, (2,), np.int64)

    @property
    def profits(self):
        """[own price, rival's price]"""
        margin = (MONOPOLY - NASH) / 10
        prices = np.linspace(NASH - margin, MONOPOLY + margin, self.n_prices)
        return profit(prices[:, None], prices)

    def start(self, state, rng):
        for firm in range(2):
            state[firm] = rng.integers(self.n_prices)

    def step(self, state, actions, rewards, rng):
        for firm in range(2):
            state[firm] = actions[firm]
            rewards[firm] = self.profits[actions[firm], actions[1 - firm]]

    def observe(self, state, observations):
        for firm in range(2):
            observations[firm] = state[firm] * self.n_prices + state[1 - firm]


def learners(game):
    """The paper's: each value starts at that price's worth against a rival who picks at random."""
    table = np.tile(game.profits.mean(axis=1) / (1 - 0.95), (game.n_prices**2, 1))
    decay = np.exp(-4e-6)
    return QLearning(alpha=0.15, gamma=0.95, epsilon=1, epsilon_decay=decay, initial_table=table)


def profit_gains(game, n_runs=200, stable_ticks=100_000):
    """Each run's gain over Nash's profit, once its greedy choices are unchanged for `stable_ticks`."""
    training = Training(game, learners(game), seed=0, n_worlds=n_runs, window=stable_ticks)
    greedy, profits = None, np.full(n_runs, np.nan)
    while np.isnan(profits).any():
        before, greedy = greedy, training.run(stable_ticks).population().tables.argmax(axis=3)
        for run in np.flatnonzero((greedy == before).all(axis=(1, 2)) & np.isnan(profits)):
            profits[run] = cycle_profit(game, greedy[run], training.worlds.state()[run])
    nash, monopoly = profit(NASH, NASH), profit(MONOPOLY, MONOPOLY)
    return (profits - nash) / (monopoly - nash)


def cycle_profit(game, greedy, state):
    """A firm's mean profit around the cycle that greedy play falls into."""
    observations, path = np.zeros(2, int), []
    while tuple(state) not in path:
        path.append(tuple(state))
        game.observe(state, observations)  # The rules are still plain Python.
        state = greedy[[0, 1], observations]
    return (
        np.mean(
            [game.profits[a, b] + game.profits[b, a] for a, b in path[path.index(tuple(state)) :]]
        )
        / 2
    )


if __name__ == "__main__":
    gains = profit_gains(Pricing())
    print(f"profit gain: {gains.mean():.3f} +- {gains.std() / len(gains) ** 0.5:.3f}")
