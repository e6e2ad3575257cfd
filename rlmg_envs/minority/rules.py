"""The minority game's rules: its state, and the payoff model that decides who wins."""

from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import Block, pick
from rlmg_envs.compiled.jit import implements, inline
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.rng import below, draw
from rlmg_envs.core.rewards import select_by_action

VIEWS = "own", "history", "attendance", "crowd", "none"


class Rules(NamedTuple):
    n_agents: int
    n_resources: int
    starts: Array
    """``[period]``: the round from which each row of capacities holds."""
    capacities: Array
    """``[period, resource]``; or those of each world in turn."""
    periods_per_world: int
    """0 if all worlds have the same capacities."""
    win_reward: float
    loss_reward: float
    slack_reward: float
    """For each unit of spare capacity."""
    is_delayed: bool
    history_span: int
    """``n_resources ** get_max_memory(n_resources)``"""


class Board(NamedTuple):
    """What is public after a round."""

    keys: Array
    """``[world]``"""
    attendance: Array
    """``[world, resource]``"""
    wins: Array
    """``[world, resource]``: 1.0 or 0.0."""
    payoffs: Array
    """``[world, resource]``"""
    history: Array
    """``[world]``: the least-loaded resources as digits in base m, the latest lowest."""
    recent: Array
    """``[round, world, resource]``: attendance over n_agents, in a ring buffer."""


class MinorityState(NamedTuple):
    rules: Rules
    board: Board
    rounds: Array
    """``[world]``: rounds played in the episode."""
    choices: Array
    """``[world, player]``: the resources of the last round."""
    owed: Array
    """``[world, player]``: rewards that are delayed to the next round."""
    actions: Array
    rewards: Array
    payoff_model: Any
    """A named tuple that implements the four hooks below."""


def get_max_memory(n_resources: int) -> int:
    """Return how many base-``n_resources`` digits of history fit in an int64, less one."""
    return max(rounds for rounds in range(1, 64) if n_resources ** (rounds + 1) < 2**63)


# In these hooks, ``row`` is the flat index in ``[world, player]`` of a block of ``count`` players.


def settle_round(model: Any, state: MinorityState, world: int, period: int) -> None:
    """Hook: decide a round under the capacities of ``period``, once the attendance is known."""
    raise NotImplementedError


def compute_rewards(
    model: Any, state: MinorityState, world: int, row: int, count: int, resources: Block
) -> Block:
    """Hook: what each player earns on its entry of ``resources``."""
    raise NotImplementedError


def compute_wins(
    model: Any, state: MinorityState, world: int, row: int, count: int, resources: Block
) -> Block:
    """Hook: 1.0 for each player for whom its entry of ``resources`` has won, else 0.0."""
    raise NotImplementedError


def compute_loads(
    model: Any, state: MinorityState, world: int, row: int, count: int, resources: Block
) -> Block:
    """Hook: the number of players that each one counts on its entry of ``resources``."""
    raise NotImplementedError


def _get_payoffs(
    model: Any, state: MinorityState, world: int, row: int, count: int, resources: Block
) -> Block:
    return select_by_action(state.board.payoffs, world, state.rules.n_resources, resources)


def _get_wins(
    model: Any, state: MinorityState, world: int, row: int, count: int, resources: Block
) -> Block:
    return select_by_action(state.board.wins, world, state.rules.n_resources, resources)


def _get_attendance(
    model: Any, state: MinorityState, world: int, row: int, count: int, resources: Block
) -> Block:
    return pick(resources + world * state.rules.n_resources, state.board.attendance)


def read_from_board(model_class: type, *hooks: Any) -> None:
    """Implement ``hooks`` for ``model_class`` by indexing the arrays of the `Board`."""
    bodies = {
        compute_rewards: _get_payoffs,
        compute_wins: _get_wins,
        compute_loads: _get_attendance,
    }
    for hook in hooks or bodies:
        implements(hook, model_class)(bodies[hook])


@inline
def compute_remainder(value: int, modulus: int) -> int:
    """``value % modulus``, with no division for a power of two. Neither may be negative."""
    if modulus & (modulus - 1):
        return int(np.int64(np.uint64(value) % np.uint64(modulus)))
    return value & (modulus - 1)


@inline
def record_winner(state: MinorityState, world: int, scores: Array) -> None:
    """Add the resource with the highest of ``scores[world]`` to the history. Ties are random."""
    board, n_resources = state.board, state.rules.n_resources
    best_score, best, tie_count = -np.inf, 0, 0
    for resource in range(n_resources):
        score = get(scores, world * n_resources + resource)
        if score > best_score:
            best_score, best, tie_count = score, resource, 1
        elif score == best_score:
            tie_count += 1
            key = draw(get(board.keys, world), get(state.rounds, world))
            if below(draw(key, resource), np.uint64(tie_count)) == 0:
                best = resource
    history = get(board.history, world) * n_resources + best
    put(board.history, world, compute_remainder(history, state.rules.history_span))


@inline
def apply_capacities(state: MinorityState, world: int, period: int) -> None:
    """Decide which resources win, what they pay, and which had the most spare capacity."""
    board, rules = state.board, state.rules
    first = world * rules.n_resources
    for resource in range(rules.n_resources):
        capacity = get(rules.capacities, period * rules.n_resources + resource)
        # The payoffs hold the spare capacity until the winner is recorded.
        put(board.payoffs, first + resource, capacity - get(board.attendance, first + resource))
    record_winner(state, world, board.payoffs)
    for index in range(first, first + rules.n_resources):
        slack = get(board.payoffs, index)
        reward = rules.win_reward if slack >= 0 else rules.loss_reward
        put(board.payoffs, index, reward + rules.slack_reward * slack)
        put(board.wins, index, slack >= 0)


class CapacityModel(NamedTuple):
    """The default payoff model."""


read_from_board(CapacityModel)
implements(settle_round, CapacityModel)(
    lambda model, state, world, period: apply_capacities(state, world, period)
)
