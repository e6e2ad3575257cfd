"""Belief modes: a Q-learner is in mode ``s|a`` when it is in state s and would choose a.

From Eq. 9 and 10 of "Self organizing optimization and phase transition in reinforcement learning
minority game system" (2024). Mode ``s|a`` is numbered ``s * n_actions + a``.
"""

import numpy as np

from rlmg_envs.base.arrays import Array


def belief_modes(tables: Array, states: Array) -> Array:
    """Return each player's mode, ``state * n_actions + greedy action``.

    The arguments are ``tables[player, state, action]`` and ``states[player]``.
    """
    rows = tables[np.arange(len(states)), states]
    return np.asarray(states * tables.shape[2] + rows.argmax(axis=1))


def belief_strengths(tables: Array, states: Array) -> Array:
    """Return how far each player's best Q-value exceeds the mean of its others, in its state.

    The arguments are ``tables[player, state, action]`` and ``states[player]``.
    """
    rows, n_actions = tables[np.arange(len(states)), states], tables.shape[2]
    return np.asarray((n_actions * rows.max(axis=1) - rows.sum(axis=1)) / (n_actions - 1))


def belief_flows(before: Array, actions: Array, after: Array, shape: tuple[int, int]) -> Array:
    """Return the number of players that move between modes, as ``[explored, from, to]``.

    ``before`` and ``after`` are the players' modes, ``actions`` are the actions in between, and
    ``shape`` is a table's ``(states, actions)``. A player explored if its action was not greedy.
    """
    before, actions, after = map(np.ravel, np.broadcast_arrays(before, actions, after))
    mode_count = shape[0] * shape[1]
    for modes in before, after:
        if modes.dtype.kind not in "iu" or np.any((modes < 0) | (modes >= mode_count)):
            raise ValueError(f"modes are {modes!s:.60}; give integers from 0 to {mode_count - 1}")
    has_explored = (actions != before % shape[1]) & (actions >= 0)
    flow_shape = 2, mode_count, mode_count
    indices = np.ravel_multi_index((has_explored, before, after), flow_shape)
    return np.bincount(indices, minlength=2 * mode_count**2).reshape(flow_shape)
