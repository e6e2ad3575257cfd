"""Two payoff models: a user's function of the loads, and a lottery."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.blocks import Block, read
from rlmg_envs.compiled.jit import implements, inline, kernel
from rlmg_envs.compiled.plain import Returns, compile_methods, has_result, method
from rlmg_envs.compiled.rng import below, draw
from rlmg_envs.minority import rules
from rlmg_envs.minority.rules import MinorityState

LOTTERY_INDEX = 2**62  # An index of a round's stream that no resource reaches.


class PayoffFunction(NamedTuple):
    record: Array
    """Its type selects the function's code."""


def create_payoff_function(function: Callable[[Array], Any], loads: Array) -> PayoffFunction:
    """Compile ``function``, after a test call with the example ``loads``."""
    result = np.asarray(function(loads.copy()))
    if not inspect.isfunction(plain := getattr(function, "py_func", function)):
        raise ConfigError(f"payoff={function!r:.60} cannot be compiled; give a plain function")
    if result.shape != loads.shape:
        raise ConfigError(f"payoff returned {result!r:.60}; give one number for each resource")

    class Payoff:
        def pay(self, loads: Array, payoffs: Array) -> None:
            payoffs[:] = np.asarray(plain(loads.copy()), np.float64)

    record = compile_methods([Payoff()], {"pay": Returns.NOTHING})
    _validate_payoff(record, loads, np.zeros(len(loads)))
    return PayoffFunction(record)


_pay, _check_pay = method("pay"), has_result("pay")
rules.read_from_board(PayoffFunction)


@kernel
def _validate_payoff(record: Array, loads: Array, payoffs: Array) -> None:
    """Compile the function without running it."""
    _check_pay(record[0], (loads, payoffs))


@inline
def call_payoff_function(record: Array, loads: Array, payoffs: Array) -> None:
    """Fill ``payoffs[resource]`` for ``loads[resource]``."""
    _pay(record[0], (loads, payoffs))
    for resource in range(len(loads)):
        if np.isnan(payoffs[resource]) or (loads[resource] and np.isinf(payoffs[resource])):
            raise ValueError("the payoff function gave NaN, or paid somebody infinitely")


@implements(rules.settle_round, PayoffFunction)
def _call_function(model: PayoffFunction, state: MinorityState, world: int, period: int) -> None:
    loads, payoffs = state.board.attendance[world], state.board.payoffs[world]
    call_payoff_function(model.record, loads, payoffs)
    rules.record_winner(state, world, state.board.payoffs)
    best = payoffs[rules.compute_remainder(state.board.history[world], state.rules.n_resources)]
    for resource in range(len(loads)):
        state.board.wins[world, resource] = payoffs[resource] == best


class Lottery(NamedTuple):
    is_served: Array
    """``[world, player]``: 1.0 or 0.0."""
    remaining: Array
    """``[world, 2, resource]``: visitors yet to be drawn for, and capacity yet to be filled."""


def create_lottery(n_worlds: int, n_agents: int, n_resources: int) -> Lottery:
    return Lottery(np.zeros((n_worlds, n_agents)), np.zeros((n_worlds, 2, n_resources), np.int64))


rules.read_from_board(Lottery, rules.compute_wins, rules.compute_loads)


@implements(rules.settle_round, Lottery)
def _draw_lots(lottery: Lottery, state: MinorityState, world: int, period: int) -> None:
    """Each visitor in turn is served with probability remaining capacity / remaining visitors."""
    rules.apply_capacities(state, world, period)
    visitors, free = lottery.remaining[world, 0], lottery.remaining[world, 1]
    for resource in range(len(free)):
        visitors[resource] = state.board.attendance[world, resource]
        free[resource] = min(state.rules.capacities[period, resource], visitors[resource])
    key = draw(draw(state.board.keys[world], state.rounds[world]), LOTTERY_INDEX)
    for player in range(state.rules.n_agents):
        choice = np.uint64(state.actions[world, player])
        lot = np.int64(below(draw(key, player), np.uint64(visitors[choice])))
        lottery.is_served[world, player] = is_served = lot < free[choice]
        visitors[choice], free[choice] = visitors[choice] - 1, free[choice] - is_served


@implements(rules.compute_rewards, Lottery)
def _get_served(
    lottery: Lottery, state: MinorityState, world: int, row: int, count: int, resources: Block
) -> Block:
    return read(resources, lottery.is_served, row, count)
