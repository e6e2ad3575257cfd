"""The examples' game and rule as a user would write them by hand: one plain Numba loop each."""

# ruff: noqa: NPY002  Under Numba, these functions are the fast ones.

import numba
import numpy as np

from timing import Timing, rate


@numba.njit
def _price(profits, tables, state, start, n_periods):
    n = len(profits)
    actions, epsilon, decay = np.zeros(2, np.int64), np.exp(-4e-6 * start), np.exp(-4e-6)
    for _ in range(n_periods):
        for firm in range(2):
            explores = np.random.random() < epsilon
            actions[firm] = np.random.randint(n) if explores else np.argmax(tables[firm, state])
        following = actions[0] * n + actions[1]
        for firm in range(2):
            best = tables[firm, following, 0]
            for price in range(1, n):
                best = max(best, tables[firm, following, price])
            target = profits[actions[firm], actions[1 - firm]] + 0.95 * best
            tables[firm, state, actions[firm]] += 0.15 * (
                target - tables[firm, state, actions[firm]]
            )
        state, epsilon = following, epsilon * decay
    return state


def pricing(n_periods: int = 2_000_000) -> Timing:
    """Periods a second over one run of about the usual length, on one core."""
    prices = np.linspace(1.428, 1.970, 15)
    appeal = np.exp((2 - prices) / 0.25)
    profits = ((prices - 1) * appeal)[:, None] / (appeal[:, None] + appeal + 1)

    def run():
        _price(profits, np.tile(profits.mean(axis=1) / 0.05, (2, 225, 1)), 0, 0, n_periods)

    return rate(run, n_periods)


@numba.njit
def _exp3(weights, share, attendance):
    n_players, n_actions = weights.shape
    actions = np.zeros(n_players, np.int64)
    for counts in attendance:
        counts[:] = 0
        for player in range(n_players):
            left, action = np.random.random(), 0
            for option in range(n_actions - 1):
                left -= (1 - share) * weights[player, option] + share / n_actions
                action += left >= 0
            actions[player] = action
            counts[action] += 1
        for player in range(n_players):
            action = actions[player]
            reward = 1.0 * (counts[action] <= n_players / n_actions)
            chance = (1 - share) * weights[player, action] + share / n_actions
            gain = weights[player, action] * (np.exp(share * reward / (chance * n_actions)) - 1)
            weights[player, action] += gain
            for option in range(n_actions):
                weights[player, option] /= 1 + gain


def exp3(n_players: int = 10_000) -> Timing:
    """Player-rounds a second over a game's first 2,000 rounds, on one core."""
    attendance = np.zeros((2000, 2), np.int64)
    return rate(lambda: _exp3(np.full((n_players, 2), 0.5), 0.1, attendance), 2000 * n_players)
