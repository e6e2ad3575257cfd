"""Payoffs that are computed player by player: functions and lotteries on a graph, and for imitation."""

from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import Block, pick, places, read
from rlmg_envs.compiled.jit import implements, inline, unless_none
from rlmg_envs.compiled.lanes import where
from rlmg_envs.compiled.memory import fill, get, put
from rlmg_envs.compiled.rng import draw
from rlmg_envs.core import payoff_models
from rlmg_envs.core.graphs import Graph
from rlmg_envs.minority import rules
from rlmg_envs.minority.kernels import count_at_most
from rlmg_envs.minority.network import CAPACITY_TOLERANCE, Neighbourhoods
from rlmg_envs.minority.payoffs import LOTTERY_INDEX, call_payoff_function
from rlmg_envs.minority.rules import MinorityState


class LocalLoads(NamedTuple):
    """A graph's adjacency lists, which are empty without a graph, and scratch rows."""

    offsets: Array
    targets: Array
    loads: Array
    """``[world, resource]``"""
    payoffs: Array
    """``[world, resource]``"""


def create_local_loads(graph: Graph | None, world_count: int, resource_count: int) -> LocalLoads:
    no_edges = np.zeros(0, np.int64)
    offsets, targets = (graph.offsets, graph.targets) if graph else (no_edges, no_edges)
    shape = world_count, resource_count
    return LocalLoads(offsets, targets, np.zeros(shape, np.int64), np.zeros(shape))


@inline
def _count_loads(local: LocalLoads, world: int, actions: Array, player: int) -> int:
    """Fill the loads in the neighbourhood of ``player``, and return its size."""
    loads, start, stop = local.loads[world], local.offsets[player], local.offsets[player + 1]
    fill(loads, 0)
    put(loads, get(actions, player), 1)
    for edge in range(start, stop):
        resource = get(actions, get(local.targets, edge))
        put(loads, resource, get(loads, resource) + 1)
    return int(stop - start + 1)


class LocalFunction(NamedTuple):
    network: Neighbourhoods
    local: LocalLoads
    record: Array
    earned: Array
    """``[world, player]``"""
    wins: Array
    """``[world, player, resource]``: whether it pays best in that neighbourhood."""


class LocalLottery(NamedTuple):
    network: Neighbourhoods
    local: LocalLoads
    earned: Array


@implements(rules.settle_round, LocalFunction)
def _evaluate_neighbourhoods(
    model: LocalFunction, state: MinorityState, world: int, period: int
) -> None:
    rules.settle_round(model.network, state, world, period)
    actions, payoffs = state.actions[world], model.local.payoffs[world]
    for player in range(len(actions)):
        _count_loads(model.local, world, actions, player)
        call_payoff_function(model.record, model.local.loads[world], payoffs)
        model.earned[world, player], best = get(payoffs, get(actions, player)), -np.inf
        for resource in range(len(payoffs)):
            best = max(best, get(payoffs, resource))
        for resource in range(len(payoffs)):
            model.wins[world, player, resource] = get(payoffs, resource) == best


@implements(rules.settle_round, LocalLottery)
def _draw_tickets(model: LocalLottery, state: MinorityState, world: int, period: int) -> None:
    """A player is served if its ticket ranks within the capacity among its rivals' tickets."""
    rules.settle_round(model.network, state, world, period)
    actions, local = state.actions[world], model.local
    key = draw(draw(state.board.keys[world], state.rounds[world]), LOTTERY_INDEX)
    for player in range(len(actions)):
        resource, ticket, rank = get(actions, player), draw(key, player), 1
        for edge in range(local.offsets[player], local.offsets[player + 1]):
            rival = get(local.targets, edge)
            rank += (get(actions, rival) == resource) & (draw(key, rival) < ticket)
        capacity = state.rules.capacities[period, resource] * model.network.shares[player]
        model.earned[world, player] = rank <= capacity + CAPACITY_TOLERANCE


def _get_earned(
    model: Any, state: MinorityState, world: int, row: int, count: int, resources: Block
) -> Block:
    return read(resources, model.earned, row, count)


@implements(rules.compute_wins, LocalFunction)
def _get_wins(
    model: LocalFunction, state: MinorityState, world: int, row: int, count: int, resources: Block
) -> Block:
    indices = (row + places(resources)) * state.rules.n_resources + resources
    return where(pick(where(places(resources) < count, indices, 0), model.wins) > 0, 1.0, 0.0)


implements(rules.compute_wins, LocalLottery)(
    lambda model, *arguments: rules.compute_wins(model.network, *arguments)
)
for _model_class in LocalFunction, LocalLottery:
    implements(rules.compute_rewards, _model_class)(_get_earned)
    implements(rules.compute_loads, _model_class)(
        lambda model, *arguments: rules.compute_loads(model.network, *arguments)
    )


class MinorityPayoffs(NamedTuple):
    """The minority game as a model of `payoff_models`. A lottery pays its expected value."""

    rules: rules.Rules
    rounds: Array
    local: LocalLoads
    record: Array | None
    """Of any payoff function."""
    has_function: bool
    is_lottery: bool


@implements(payoff_models.begin_revision, MinorityPayoffs)
def _count_attendance(model: MinorityPayoffs, world: int, actions: Array) -> None:
    loads = model.local.loads[world]
    fill(loads, 0)
    for player in range(len(actions)):
        loads[get(actions, player)] += 1


@implements(payoff_models.switch_action, MinorityPayoffs)
def _move_player(
    model: MinorityPayoffs, world: int, actions: Array, agent: int, action: int
) -> None:
    model.local.loads[world, get(actions, agent)] -= 1
    model.local.loads[world, action] += 1


_call_any_function = unless_none(
    lambda record, loads, payoffs: call_payoff_function(record, loads, payoffs)
)


@implements(payoff_models.compute_payoff, MinorityPayoffs)
def _compute_payoff(model: MinorityPayoffs, world: int, actions: Array, agent: int) -> Any:
    game, local, resource = model.rules, model.local, get(actions, agent)
    size = _count_loads(local, world, actions, agent) if local.offsets.size else game.n_agents
    if model.has_function:
        _call_any_function(model.record, local.loads[world], local.payoffs[world])
        return local.payoffs[world, resource]
    period, share = count_at_most(game.starts, model.rounds[world]) - 1, size / game.n_agents
    period += world * game.periods_per_world
    capacity, load = game.capacities[period, resource] * share, local.loads[world, resource]
    if model.is_lottery:
        return min(1.0, np.floor(capacity + CAPACITY_TOLERANCE) / load)
    reward = game.win_reward if load <= capacity + CAPACITY_TOLERANCE else game.loss_reward
    return reward + game.slack_reward * (capacity - load) / share
