"""The minority games as plain NumPy loops, vectorised across players."""

import numpy as np

from timing import Timing, rate

GAMMA = 0.9


def _q_step(tables, states, epsilon, random):
    players = np.arange(len(tables))
    greedy = tables[players, states].argmax(axis=1)
    return np.where(
        random.random(len(tables)) < epsilon,
        random.integers(tables.shape[2], size=len(tables)),
        greedy,
    )


def _q_update(tables, states, actions, rewards, next_states, alpha):
    players = np.arange(len(tables))
    targets = rewards + GAMMA * tables[players, next_states].max(axis=1)
    tables[players, states, actions] += alpha * (targets - tables[players, states, actions])


def q_learners(n_agents: int, n_resources: int) -> Timing:
    random = np.random.default_rng(0)
    tables, states = (
        random.random((n_agents, n_resources, n_resources)),
        random.integers(n_resources, size=n_agents),
    )

    def play_round() -> None:
        actions = _q_step(tables, states, 0.4, random)
        wins = np.bincount(actions, minlength=n_resources) <= n_agents / n_resources
        _q_update(tables, states, actions, wins[actions], actions, 0.3)
        states[:] = actions

    return rate(play_round, n_agents)


def softmax() -> Timing:
    random, tables, state, players = (
        np.random.default_rng(0),
        np.zeros((102, 2, 101)),
        50,
        np.arange(101),
    )

    def chance_of_one(row):
        return 1 / (1 + np.exp((row[0] - row[1]) / 0.3))

    def play_round() -> None:
        nonlocal state
        actions = (random.random(101) < chance_of_one(tables[state])).astype(int)
        attendance = 101 - actions.sum()
        row = tables[attendance]
        targets = (actions == (attendance > 50)) + GAMMA * (
            row[0] + chance_of_one(row) * (row[1] - row[0])
        )
        tables[state, actions, players] += 0.1 * (targets - tables[state, actions, players])
        state = attendance

    return rate(play_round, 101)


def mixed() -> Timing:
    random, history = np.random.default_rng(0), 0
    advice, scores, tables = (
        random.integers(2, size=(8, 2, 150)),
        np.zeros((2, 150)),
        random.random((151, 8, 2)),
    )

    def play_round() -> None:
        nonlocal history
        followed = np.where(scores[0] + random.random(150) - 0.5 > scores[1], *advice[history])
        actions = _q_step(tables, history, 0.01, random)
        winner = int(followed.sum() + actions.sum() <= 150)
        scores[:] += advice[history] == winner
        following = (2 * history + winner) % 8
        _q_update(tables, history, actions, 2.0 * (actions == winner) - 1, following, 0.1)
        history = following

    return rate(play_round, 301)
