"""Infinitely many Q-learners among drifting players. docs/theory.md has the derivation."""

from collections.abc import Callable
from itertools import product

import numpy as np

from rlmg_baselines.analysis.validation import Array, validate_integer

_NEGLIGIBLE = 1e-7
_STARTING_VALUES = 3


def mean_field_share(
    p: float,
    eta_q: float,
    rounds: int,
    *,
    period: int = 2000,
    alpha: float = 0.9,
    gamma: float = 0.9,
    epsilon: float = 0.02,
    resolution: float = 0.02,
    progress: Callable[[int, int], None] | None = None,
) -> Array:
    """Return the learners' share on resource 0 in each of ``rounds`` rounds, deterministically.

    A fraction ``eta_q`` of the players are Q-learners with learning rate ``alpha``, discount factor
    ``gamma`` and exploration rate ``epsilon``. The others choose resource 0 with probability ``p``,
    which is swapped with 1 - p every ``period`` rounds.

    The population is a set of classes, each a state, a table and a mass. Classes merge when they
    have the same greedy actions and their values agree to ``resolution`` of the largest possible, 1 / (1 -
    gamma). ``progress`` is called before each round with the rounds completed and ``rounds``.
    """
    if not (0 <= gamma < 1 and 1e-4 <= resolution <= 1):
        raise ValueError(f"gamma={gamma}, resolution={resolution}: give [0, 1) and [1e-4, 1]")
    for name, value in {"p": p, "eta_q": eta_q, "alpha": alpha, "epsilon": epsilon}.items():
        if not 0 <= value <= 1:
            raise ValueError(f"{name}={value}: give a number from 0 to 1")
    rounds, period = validate_integer("rounds", rounds, 0), validate_integer("period", period)
    # Midpoints stand for the uniform start; offsetting the two actions avoids exact ties.
    levels = (np.arange(_STARTING_VALUES) + 0.5) / _STARTING_VALUES
    rows = [
        (a + offset, b - offset) for a, b in product(levels, levels) for offset in (-0.01, 0.01)
    ]
    tables = np.tile(np.array(list(product(rows, rows))), (2, 1, 1))
    states = np.repeat([0, 1], len(tables) // 2)
    masses, shares = np.full(len(states), 1 / len(states)), np.empty(rounds)
    for tick in range(rounds):
        if progress:
            progress(tick, rounds)
        greedy = tables[np.arange(len(states)), states].argmax(axis=1)
        actions, masses = (
            np.r_[greedy, 1 - greedy],
            np.r_[masses * (1 - epsilon / 2), masses * epsilon / 2],
        )
        states, tables, indices = (
            np.tile(states, 2),
            np.tile(tables, (2, 1, 1)),
            np.arange(len(actions)),
        )
        shares[tick] = masses[actions == 0].sum()
        load = eta_q * shares[tick] + (1 - eta_q) * (1 - p if tick // period % 2 else p)
        rewards = np.array([load <= 0.5, load >= 0.5])[actions]
        targets = rewards + gamma * np.maximum(
            tables[indices, actions, 0], tables[indices, actions, 1]
        )
        tables[indices, states, actions] += alpha * (targets - tables[indices, states, actions])
        states, tables, masses = _merge(actions, tables, masses, resolution / (1 - gamma))
    return shares


def _merge(states: Array, tables: Array, masses: Array, cell: float) -> tuple[Array, Array, Array]:
    values = tables.reshape(-1, 4)
    cells = (values / cell).astype(np.int64)
    policy_codes = 4 * states + 2 * (values[:, 0] < values[:, 1]) + (values[:, 2] < values[:, 3])
    names, classes = np.unique(
        8 * (cells @ (cells.max() + 1) ** np.arange(4)) + policy_codes, return_inverse=True
    )
    merged = np.bincount(classes, masses)
    kept = merged > _NEGLIGIBLE
    sums = np.array([np.bincount(classes, masses * column)[kept] for column in values.T])
    means = (sums / merged[kept]).T.reshape(-1, 2, 2)
    return names[kept] // 4 % 2, means, merged[kept] / merged[kept].sum()
