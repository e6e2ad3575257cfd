"""The minority game's stages: a reset, a round, its rewards and its observations."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import read_indices, read_lanes, write_lanes
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import either, inline
from rlmg_envs.compiled.lanes import LANES, convert, lane_numbers, where
from rlmg_envs.compiled.memory import get, load, load_first, put, store_first
from rlmg_envs.compiled.references import Flag
from rlmg_envs.compiled.rng import Key, Purpose, draw
from rlmg_envs.compiled.stages import StageKernel
from rlmg_envs.core.encoders import EncodedStates
from rlmg_envs.minority import rules
from rlmg_envs.minority.rules import MinorityState, compute_remainder

_HISTORY, _CROWD = rules.VIEWS.index("history"), rules.VIEWS.index("crowd")
_START_INDEX = np.uint64(2**63 + Purpose.BIRTH)  # An index that no round reaches.


class ResetState(NamedTuple):
    game: MinorityState
    split_bounds: Array
    """``[resource - 1]``: how many players start on the resources up to each. Empty for a random start."""
    has_split: Flag


@inline
def _shuffle(order: Array, key: Key) -> None:
    """Sort ``order`` by each entry's draw, in place (Shell's method)."""
    gap = len(order)
    while gap > 1:
        gap = max(1, gap * 5 // 11)
        for start in range(gap, len(order)):
            entry, index = get(order, start), start
            while index >= gap and draw(key, get(order, index - gap)) > draw(key, entry):
                put(order, index, get(order, index - gap))
                index -= gap
            put(order, index, entry)


@StageKernel
def reset_game(state: ResetState, span: Span) -> None:
    game, board, bounds = state.game, state.game.board, state.split_bounds
    n_agents, n_resources = game.choices.shape[1], board.attendance.shape[1]
    for world in range(span.world_start, span.world_stop):
        start_key, choices = draw(get(board.keys, world), _START_INDEX), game.choices[world]
        key, first = draw(start_key, 0), world * n_resources
        put(board.history, world, draw(start_key, 1) % np.uint64(game.rules.history_span))
        put(game.rounds, world, 0)
        for player in range(n_agents):
            resource = np.int64(draw(key, player) % np.uint64(n_resources))
            put(choices, player, player if bounds.size else resource)
            put(game.owed, world * n_agents + player, 0)
        if state.has_split:
            _shuffle(choices, key)
            for player in range(n_agents):
                put(choices, player, count_at_most(bounds, get(choices, player)))
        for index in range(first, first + n_resources):
            put(board.attendance, index, 0)
            put(board.wins, index, 0)
            put(board.payoffs, index, 0)
        for player in range(n_agents):
            index = first + get(choices, player)
            put(board.attendance, index, get(board.attendance, index) + 1)
        for row in range(len(board.recent)):
            _record_loads(game, world, row)


@inline
def count_at_most(ascending: Array, value: int) -> int:
    """How many entries of ``ascending`` are at most ``value``, by bisection."""
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if get(ascending, middle) <= value else (low, middle)
    return low


@inline
def _record_loads(state: MinorityState, world: int, row: int) -> None:
    board, n_resources = state.board, state.rules.n_resources
    first = (row * len(board.history) + world) * n_resources
    for resource in range(n_resources):
        attendance = get(board.attendance, world * n_resources + resource)
        put(board.recent, first + resource, attendance / state.rules.n_agents)


@StageKernel
def play_round(state: MinorityState, span: Span) -> None:
    for world in range(span.world_start, span.world_stop):
        round_index = get(state.rounds, world)
        _record_loads(state, world, compute_remainder(round_index + 1, len(state.board.recent)))
        period = count_at_most(state.rules.starts, round_index) - 1
        period += world * state.rules.periods_per_world
        rules.settle_round(state.payoff_model, state, world, period)
        put(state.rounds, world, round_index + 1)


@StageKernel
def pay_players(state: MinorityState, span: Span) -> None:
    for world in range(span.world_start, span.world_stop):
        first = world * state.rules.n_agents
        for row in range(first + span.agent_start, first + span.agent_stop, LANES):
            count = first + span.agent_stop - row
            choices = read_indices(lane_numbers(), state.actions, row, count)
            rewards = rules.compute_rewards(state.payoff_model, state, world, row, count, choices)
            if state.rules.is_delayed:
                earned, rewards = rewards, read_lanes(state.owed, row, count)
                write_lanes(state.owed, row, count, earned)
            write_lanes(state.choices, row, count, choices)
            write_lanes(state.rewards, row, count, rewards)


class EncoderState(NamedTuple):
    """A discrete observation other than "own" and "none", for a range of players."""

    game: MinorityState
    kind: int
    """An index of `VIEWS`."""
    n_states: Any
    """A number; or an array with one for each player, padded, where memories differ."""
    first_world: int
    first_agent: int
    encoded: EncodedStates


_crop_history = either(
    types.Array,
    lambda n_states, history, agent: history % load(n_states, agent),
    lambda n_states, history, agent: convert(compute_remainder(history, n_states), np.int64),
)


@StageKernel
def encode_observations(state: EncoderState, span: Span) -> None:
    game, board = state.game, state.game.board
    for index in range(span.world_start, span.world_stop):
        world = state.first_world + index
        history = get(board.history, world)
        states = convert(get(board.attendance, world * game.rules.n_resources), np.int64)
        for agent in range(span.agent_start, span.agent_stop, LANES):
            count = span.agent_stop - agent
            if state.kind == _HISTORY:
                states = _crop_history(state.n_states, history, agent)
            elif state.kind == _CROWD:
                row = world * game.rules.n_agents + state.first_agent + agent
                choices = load_first(game.choices, row, count)
                states = rules.compute_loads(game.payoff_model, game, world, row, count, choices)
            store_first(state.encoded.values, index * state.encoded.stride + agent, count, states)


class LoadsState(NamedTuple):
    recent: Array
    rounds: Array
    choices: Array
    observations: Array


@StageKernel
def observe_loads(state: LoadsState, span: Span) -> None:
    """A player observes its resource, one-hot, and then the loads of each recent round, latest first."""
    ring_size, _, n_resources = state.recent.shape
    observations, (_, n_agents, length) = state.observations, state.observations.shape
    for world in range(span.world_start, span.world_stop):
        first = (world * n_agents + span.agent_start) * length
        for index in range(length):
            age, resource = divmod(index, n_resources)
            share = state.recent[(state.rounds[world] - age + 1) % ring_size, world, resource]
            put(observations, first + index, share if age else 0)
        for start in range(0, length, LANES):
            public = load_first(observations, first + start, length - start)
            for row in range(
                world * n_agents + span.agent_start, world * n_agents + span.agent_stop
            ):
                is_own = lane_numbers() + start == get(state.choices, row)
                store_first(
                    observations, row * length + start, length - start, where(is_own, 1.0, public)
                )
