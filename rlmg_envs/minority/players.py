"""The minority game's scripted players."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import Config, ConfigError, Count, Probability
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.jit import implements, inline, unless_none
from rlmg_envs.compiled.lanes import LANES, Lanes, convert, lane, padded, where
from rlmg_envs.compiled.memory import load, store
from rlmg_envs.compiled.references import as_constant
from rlmg_envs.compiled.rng import Purpose, happens
from rlmg_envs.compiled.stages import Stage
from rlmg_envs.core.block_policy import (
    BlockPolicy,
    Outcome,
    choose_actions,
    compute_schedule,
    omit_schedule,
    update_rule,
)
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.choices import Row, best_option, uniform_choice
from rlmg_envs.core.generators import create_generators
from rlmg_envs.core.players import Seats
from rlmg_envs.minority import rules
from rlmg_envs.minority.worlds import MinorityWorlds


def _get_minority_worlds(seats: Seats, name: str) -> MinorityWorlds:
    """Return the worlds of ``seats``, or refuse the players ``name`` in any other game."""
    if not isinstance(seats.worlds, MinorityWorlds):
        raise ConfigError(f"{name} is for the minority game only; choose other players")
    return seats.worlds


class _DriftingRule(NamedTuple):
    p: float
    period: int
    n_resources: int


@implements(compute_schedule, _DriftingRule)
def _get_preference(rule: _DriftingRule, tick: int) -> float:
    return 1 - rule.p if tick // rule.period % 2 else rule.p


@implements(choose_actions, _DriftingRule)
def _choose_drifting(
    rule: _DriftingRule, slot: int, states: Lanes, draws: Lanes, masks: Any, scheduled: float
) -> Lanes:
    picks_first = happens(draws, scheduled)
    return where(picks_first, 0, 1 + uniform_choice(draws, rule.n_resources - 1))


class Drifting(Config):
    """Players who pick resource 0 with probability p, else any other; p and 1 - p alternate."""

    p: Probability = 0.2
    """The probability of resource 0 in the first period."""
    period: Count = 2000
    """Rounds between swaps."""

    def join(self, seats: Seats) -> BlockPolicy:
        """Return a policy that plays the agents in ``seats``."""
        _get_minority_worlds(seats, "Drifting")
        return BlockPolicy(self, seats, _DriftingRule(self.p, self.period, seats.n_actions))


class _StrategyRule(NamedTuple):
    lookup_actions: Array
    """``[block, history, strategy, lane]``: the action of each table."""
    scores: Array
    """``[block, strategy, lane]``"""
    used: Any
    """``[block, 2, lane]``: the last table and how often that has changed; or None."""
    game: rules.MinorityState
    first_world: int
    first_agent: int
    agent_count: int
    n_strategies: int


omit_schedule(_StrategyRule)


@inline
def _look_up_actions(rule: _StrategyRule, slot: int, states: Lanes, strategy: int) -> Lanes:
    row = slot * rule.lookup_actions.shape[1] + lane(states, 0) * LANES  # All share one history.
    return load(rule.lookup_actions, row * rule.n_strategies + strategy * LANES)


@unless_none
def _record_table(used: Array, slot: int, best: Lanes) -> None:
    last = load(used, 2 * slot)
    store(used, 2 * slot + LANES, load(used, 2 * slot + LANES) + ((last >= 0) ^ (last == best)))
    store(used, 2 * slot, best)


@implements(choose_actions, _StrategyRule)
def _follow_best(
    rule: _StrategyRule, slot: int, states: Lanes, draws: Lanes, masks: Any, scheduled: float
) -> Lanes:
    scores = Row(draws, rule.scores, slot * rule.n_strategies, rule.n_strategies, None)
    best = best_option(draws, scores)
    _record_table(rule.used, slot, best)
    actions = convert(0, np.int64)
    for strategy in range(rule.n_strategies):
        actions = where(best == strategy, _look_up_actions(rule, slot, states, strategy), actions)
    return actions


@implements(update_rule, _StrategyRule)
def _update_scores(
    rule: _StrategyRule, world: int, slot: int, outcome: Outcome, scheduled: float
) -> None:
    game, agent = rule.game, slot - world * ((rule.agent_count + LANES - 1) & -LANES)
    world += rule.first_world
    block = world * game.rules.n_agents + rule.first_agent + agent, rule.agent_count - agent
    for strategy in range(rule.n_strategies):
        lookup_actions = _look_up_actions(rule, slot, outcome.states, strategy)
        index = slot * rule.n_strategies + strategy * LANES
        wins = rules.compute_wins(game.payoff_model, game, world, *block, lookup_actions)
        store(rule.scores, index, load(rule.scores, index) + wins)


class Strategies(Config):
    """Challet and Zhang's players: each follows the best so far of a few random lookup tables."""

    n_strategies: Count = 2
    """Tables for each player."""
    memory: Count = 3
    """The number of past winners that index a table."""

    def join(self, seats: Seats) -> BlockPolicy:
        """Return a policy that plays the agents in ``seats``."""
        return _StrategyPolicy(self, seats)


class _StrategyPolicy(BlockPolicy):
    learning = True

    def __init__(self, config: Strategies, seats: Seats) -> None:
        worlds = _get_minority_worlds(seats, "Strategies")
        encoder: Any = worlds.get_encoder(seats.agents, "history", config.memory)
        encoder.reads_game = True  # As the wins come from the board too.
        slot_count = seats.shape[0] * padded(seats.shape[1])
        dtype = np.min_scalar_type(seats.n_actions - 1)
        require_memory(
            slot_count * config.n_strategies * (2 * encoder.n_states * dtype.itemsize + 8),
            f"strategies over {config.memory} rounds of history",
            "use a shorter memory or fewer players",
        )
        block_count = slot_count // LANES
        shape = block_count // seats.shape[0], encoder.n_states, config.n_strategies, LANES
        rngs = create_generators(seats.keys, Purpose.BIRTH, seats.agents.start)
        rule = _StrategyRule(
            lookup_actions=np.concatenate(
                [rng.integers(0, seats.n_actions, shape, dtype) for rng in rngs]
            ),
            scores=np.zeros((block_count, config.n_strategies, LANES)),
            used=None,
            game=worlds.kernel_state,
            first_world=seats.index[0].start,
            n_strategies=as_constant(config.n_strategies),
            first_agent=seats.agents.start,
            agent_count=seats.shape[1],
        )
        super().__init__(config, seats, rule, encoder)

    def create_kernel_stages(self, part: BufferSlice) -> list[Stage]:
        # The game's state is replaced when its options change. The stages are then rebuilt anyway.
        game = _get_minority_worlds(self.seats, "Strategies").kernel_state
        self._rule = self.rule._replace(game=game)
        return super().create_kernel_stages(part)

    def arrays(self) -> dict[str, Array]:
        return {"scores": self.rule.scores}

    @contextmanager
    def counting_policy_changes(self) -> Iterator[Array]:
        """Yield ``[world, agent]``, filled at exit with how often each has changed its table."""
        used, changes = (
            np.zeros((len(self.rule.scores), 2, LANES), np.int64),
            np.zeros(self.seats.shape, np.int64),
        )
        used[:, 0], self.rule = -1, self.rule._replace(used=used)
        try:
            yield changes
        finally:
            self.rule = self.rule._replace(used=None)
        changes[:] = used[:, 1].reshape(len(changes), -1)[:, : changes.shape[1]]

    def update_config(self, **changes: Any) -> None:
        raise ConfigError("strategy tables cannot change during a run; start a new run")
