"""Plays an imitation rule, synchronously or in random sequence."""

from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.blocks import cast, pick, read_lanes, write_lanes
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import implements, inline, kernel
from rlmg_envs.compiled.lanes import LANES, bits, lane_numbers, lowest_bit, smaller
from rlmg_envs.compiled.memory import get, load, put, store
from rlmg_envs.compiled.plain import Returns, compile_methods, has_result, method
from rlmg_envs.compiled.plain_records import get_slice
from rlmg_envs.compiled.plain_rng import stream
from rlmg_envs.compiled.references import Flag
from rlmg_envs.compiled.rng import Key, Purpose, below, draw, draw_block, unit
from rlmg_envs.compiled.stages import Phase, Split, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.generators import create_generators
from rlmg_envs.core.neighbor_policy import (
    NeighborPolicy,
    NeighborState,
    count_neighbors,
    get_neighbor,
    sample_neighbors,
)
from rlmg_envs.core.payoff_models import begin_revision, compute_payoff, switch_action
from rlmg_envs.core.players import Seats

_MAX_WELL_MIXED_CANDIDATES = 2000  # A round takes time in proportion to their square.
_BATCH_SIZE = 3 * LANES  # A bit for each update fits in an int64.
_FIXED_OPTIONS = {"update_order", "initial_shares"}
_select_model, _check_select_model = method("select_model"), has_result("select_model")


class _LastRewards(NamedTuple):
    """The payoff model of synchronous updates."""

    rewards: Array


implements(compute_payoff, _LastRewards)(
    lambda model, world, actions, agent: get(model.rewards, world * len(actions) + agent)
)


class _ImitationState(NamedTuple):
    players: NeighborState
    payoff_model: Any
    rule: Array
    """One record: ``self`` for the rule's method."""
    candidate_actions: Array
    candidate_payoffs: Array
    """Both are scratch rows, ``[world, candidate]``."""
    batches: Array
    """``[world, 3, update]``: the draws, agents and random neighbours of the next updates."""
    mutation_rate: float
    action_count: int
    is_pairwise: Flag
    is_sequential: Flag


@kernel
def _validate_rule(rule: Array, actions: Array, payoffs: Array) -> None:
    """Compile the rule's method without running it."""
    _check_select_model(rule[0], (actions[0], payoffs[0], stream(0)))


@inline
def _draw_batch(
    state: _ImitationState, batch: Array, actions: Array, key: Key, first: int, count: int
) -> Any:
    """Fill ``batch`` for ``count`` updates from ``first``. Return a bit for each that may change an action.

    Most pairs agree. Finding them in advance overlaps their cache misses, and saves a branch.
    """
    players, pending = state.players, 0
    for start in range(0, count, LANES):
        draws = draw_block(lane_numbers(), key, first + start)
        if state.is_sequential:
            members = cast(below(draws, np.uint64(players.agent_count)), np.int64)
        else:
            members = smaller(lane_numbers() + first + start, players.agent_count - 1)
        agents = members + players.first_agent
        store(batch, start, draws)
        store(batch, _BATCH_SIZE + start, agents)
        if state.is_pairwise:
            neighbors = sample_neighbors(players, agents, draws)
            store(batch, 2 * _BATCH_SIZE + start, neighbors)
            pending |= bits(pick(agents, actions) == pick(neighbors, actions)) << start
    return (-1 if state.mutation_rate else ~pending) & (1 << count) - 1


@inline
def _find_updates(batch: Array, agent: int) -> int:
    """Return a bit for each update of ``batch`` whose pair includes ``agent``."""
    mask = 0
    for start in range(0, _BATCH_SIZE, LANES):
        is_agent = load(batch, _BATCH_SIZE + start) == agent
        mask |= bits(is_agent | (load(batch, 2 * _BATCH_SIZE + start) == agent)) << start
    return mask


@inline
def _revise_action(
    state: _ImitationState, world: int, actions: Array, batch: Array, update: int
) -> Any:
    """Return the next action of the agent of ``update`` in ``batch``."""
    drawn, agent = np.uint64(get(batch, update)), get(batch, _BATCH_SIZE + update)
    if state.mutation_rate and unit(draw(drawn, 0)) < state.mutation_rate:
        return np.int64(below(draw(drawn, 0), np.uint64(state.action_count)))
    own_action, candidates = get(actions, agent), state.candidate_actions[np.uint64(world)]
    if state.is_pairwise:
        neighbor, count = get(batch, 2 * _BATCH_SIZE + update), 2
        if get(actions, neighbor) == own_action:
            return own_action
        put(candidates, 1, neighbor)
    else:
        count, is_unanimous = count_neighbors(state.players, agent) + 1, True
        for index in range(1, count):
            put(candidates, index, get_neighbor(state.players, agent, index - 1))
            is_unanimous &= get(actions, get(candidates, index)) == own_action
        if is_unanimous:
            return own_action
    put(candidates, 0, agent)
    payoffs = state.candidate_payoffs[np.uint64(world)]
    for index in range(count):  # Each candidate's agent index is replaced by its action.
        candidate = get(candidates, index)
        put(payoffs, index, compute_payoff(state.payoff_model, world, actions, candidate))
        put(candidates, index, get(actions, candidate))
    arguments = get_slice(candidates, 0, count), get_slice(payoffs, 0, count)
    model = np.int64(_select_model(state.rule[0], (*arguments, stream(draw(drawn, 1)))))
    if not (0 <= model < count and 0 <= get(candidates, model) < state.action_count):
        raise ValueError("the rule's select_model() must return an index of its unchanged actions")
    return get(candidates, model)


@inline
def _copy_actions(players: NeighborState, actions: Array, first_row: int) -> None:
    for start in range(0, players.agent_count, LANES):
        count = players.agent_count - start
        block = read_lanes(actions, players.first_agent + start, count)
        write_lanes(players.actions, first_row + start, count, block)


@StageKernel
def _imitate(state: _ImitationState, span: Span) -> None:
    players = state.players
    first_agent, agent_count = players.first_agent, players.agent_count
    for index in range(span.world_start, span.world_stop):
        world, first_row = players.first_world + index, index * players.stride
        actions, has_history = players.last_actions[world], get(players.ages, world) > 0
        key = draw(get(players.keys, index), get(players.clock, 0) + span.tick)
        batch = state.batches[world]
        if state.is_sequential:
            begin_revision(state.payoff_model, world, actions)
        else:
            _copy_actions(players, actions, first_row)
        for first in range(0, agent_count * has_history, _BATCH_SIZE):
            count = min(_BATCH_SIZE, agent_count - first)
            pending = _draw_batch(state, batch, actions, key, first, count)
            while pending:
                update = lowest_bit(pending)
                pending &= pending - 1
                agent = get(batch, _BATCH_SIZE + update)
                action = _revise_action(state, world, actions, batch, update)
                if state.is_sequential:
                    if action != get(actions, agent):
                        switch_action(state.payoff_model, world, actions, agent, action)
                        put(actions, agent, action)
                        pending |= _find_updates(batch, agent) & (1 << count) - (2 << update)
                else:
                    put(players.actions, first_row + agent - first_agent, action)
        if state.is_sequential:
            _copy_actions(players, actions, first_row)


class ImitationPolicy(NeighborPolicy):
    """Players who follow one `ImitationRule`. A player's strategy is its last action."""

    def __init__(self, config: Any, seats: Seats) -> None:
        super().__init__(config, seats)
        self._is_sequential = config.update_order == "random_sequential"
        if self._is_sequential:
            self.worlds.create_payoff_model()  # Raises now if the game has none.
            self.history["actions"] = self.worlds.revised_actions
        else:
            self.history["rewards"] = np.zeros_like(self.worlds.buffers.rewards)
        self._compile_rule(config)
        generators = create_generators(seats.keys, Purpose.BIRTH, seats.agents.start)
        for row, rng in zip(self.history["actions"][seats.index], generators, strict=True):
            row[:] = self._draw_initial_actions(rng)

    def create_act_stage(self, part: BufferSlice, state: NeighborState) -> Stage:
        imitation = _ImitationState(
            state,
            self.worlds.create_payoff_model()
            if self._is_sequential
            else _LastRewards(self.history["rewards"]),
            *self._compile_rule(self.config),
            batches=np.zeros((self.worlds.n_worlds, 3, _BATCH_SIZE), np.int64),
            mutation_rate=float(self.config.mutation_rate),
            action_count=self.seats.n_actions,
            is_pairwise=Flag(self.config.is_pairwise),
            is_sequential=Flag(self._is_sequential),
        )
        return part.create_stage(_imitate, Phase.ACT, imitation, 15, Split.WORLDS, self.clock)

    def update_config(self, **changes: Any) -> None:
        for name in changes.keys() & _FIXED_OPTIONS:
            raise ConfigError(f"{name} cannot change in mid-run; start a new run")
        config = self.config.replace(**changes)
        self._compile_rule(config)
        self.config = config
        self.kernel_revision += 1

    def _compile_rule(self, config: Any) -> tuple[Array, Array, Array]:
        """Return the record of ``config``, and scratch rows for its candidates' actions and payoffs."""
        count = self.graph.degrees.max() + 1 if self.graph else self.worlds.n_agents
        if not (config.is_pairwise or self.graph or count <= _MAX_WELL_MIXED_CANDIDATES):
            raise ConfigError(
                f"n_agents={count}: without a network, this rule compares all players, and takes at "
                f"most {_MAX_WELL_MIXED_CANDIDATES:,}; give a network, or rule='fermi'"
            )
        shape = self.worlds.n_worlds, LANES + (0 if config.is_pairwise else count)
        record = compile_methods([config], {"select_model": Returns.INTEGER})
        arrays = record, np.zeros(shape, np.int64), np.zeros(shape)
        _validate_rule(*arrays)
        return arrays

    def _draw_initial_actions(self, rng: np.random.Generator) -> Array:
        shares, action_count = self.config.initial_shares, self.seats.n_actions
        agent_count = self.seats.shape[1]
        if shares is None:
            return rng.integers(action_count, size=agent_count)
        if len(shares) != action_count:
            raise ConfigError(f"initial_shares={shares}: give {action_count}, one for each action")
        bounds = np.round(np.cumsum(shares)[:-1] * agent_count)
        return np.searchsorted(bounds, rng.permutation(agent_count), side="right")
