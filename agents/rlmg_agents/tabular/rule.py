"""Q-learning for a block of players at once.

    Q[s, a] = (1 - alpha) Q[s, a] + alpha (R + gamma V[s'])

V is the row's maximum or, for expected SARSA, its mean under the player's own policy.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rlmg_agents.tabular.tables import Tables, get_scratch_length, read_rows, update_entries
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import Block, alike, cast, load_block, store_block
from rlmg_envs.compiled.functions import exp
from rlmg_envs.compiled.jit import implements, inline, unless_none
from rlmg_envs.compiled.lanes import smaller, where
from rlmg_envs.compiled.memory import on_stack
from rlmg_envs.compiled.references import Flag
from rlmg_envs.compiled.rng import happens, unit
from rlmg_envs.core.block_policy import Outcome, choose_actions, compute_schedule, update_rule
from rlmg_envs.core.choices import Row, allowed, any_allowed, best_option, highest, value_of


class QRule(NamedTuple):
    """alpha, gamma and epsilon are each one number, or an array with one for each slot."""

    tables: Tables
    alpha: Any
    gamma: Any
    epsilon: Any
    log_decay: float
    """The logarithm of epsilon's decay in a round, as exp is far faster than pow."""
    epsilon_min: float
    inverse_temperature: Any
    """One number, or an array with one for each slot."""
    softmax: Flag
    expected: Flag
    changes: Any = None
    """``[slot]``: how often a greedy choice has changed, if that is counted."""


@inline
def _compute_weight(rule: QRule, slot: int, row: Row, action: int, maximum: Block) -> Block:
    """Return the unnormalized probability of ``action`` in a softmax or exploratory choice."""
    weight = alike(maximum, 1, np.float64)
    scale = load_block(maximum, rule.inverse_temperature, slot)
    if rule.softmax and row.n_options == 2:  # One is the maximum, so one exp serves both.
        lower = exp((smaller(value_of(row, 0), value_of(row, 1)) - maximum) * scale)
        weight = where(value_of(row, action) == maximum, 1.0, lower)
    elif rule.softmax:
        weight = exp((value_of(row, action) - maximum) * scale)
    return where(allowed(row.masks, action), weight, 0.0)


@inline
def _compute_epsilon(rule: QRule, slot: int, like: Block, decay: float) -> Block:
    start = load_block(like, rule.epsilon, slot)
    floor = where(start < rule.epsilon_min, start, rule.epsilon_min)
    return where(start * decay > floor, start * decay, floor)


@inline
def _compute_value(rule: QRule, slot: int, row: Row, decay: float) -> Block:
    """Return V of each player's ``row``."""
    maximum = highest(row.like, row)
    if not rule.expected:
        return maximum
    total = weighted = alike(maximum, 0, np.float64)
    for action in range(row.n_options):
        weight = _compute_weight(rule, slot, row, action, maximum)
        total += weight
        weighted += weight * value_of(row, action)
    if rule.softmax:
        return weighted / total
    return maximum + _compute_epsilon(rule, slot, maximum, decay) * (weighted / total - maximum)


@implements(compute_schedule, QRule)
def _compute_decay(rule: QRule, tick: int) -> float:
    return math.exp(rule.log_decay * tick) if rule.log_decay else 1.0


@inline
def find_greedy(tables: Tables, slot: int, states: Block) -> Block:
    """Return the first greedy action in each of ``states``."""
    row = read_rows(states, tables, slot, on_stack(get_scratch_length(tables)), None)
    return best_option(alike(states, 0, np.uint64), row)


_find_greedy_if_counted = unless_none(lambda changes, *arguments: find_greedy(*arguments))


@implements(choose_actions, QRule)
def _choose(rule: QRule, slot: int, states: Block, draws: Block, masks: Any, decay: float) -> Block:
    row = read_rows(states, rule.tables, slot, on_stack(get_scratch_length(rule.tables)), masks)
    if not rule.softmax:
        explores = happens(draws, _compute_epsilon(rule, slot, states, decay))
        greedy = best_option(draws, row)
        random_actions = cast(any_allowed(draws, row.n_options, masks), np.int32)
        return cast(where(explores, random_actions, greedy), np.int64)
    maximum, total = highest(row.like, row), alike(states, 0, np.float64)
    for action in range(row.n_options):
        total += _compute_weight(rule, slot, row, action, maximum)
    remaining, actions = unit(draws) * total, alike(states, 0, np.int64)
    for action in range(row.n_options - 1):
        remaining -= _compute_weight(rule, slot, row, action, maximum)
        actions += remaining >= 0.0
    return actions


@unless_none
def _count_change(changes: Array, rule: QRule, slot: int, states: Block, before: Block) -> None:
    is_unchanged = _find_greedy_if_counted(changes, rule.tables, slot, states) == before
    store_block(load_block(states, changes, slot) + 1 - is_unchanged, changes, slot)


@implements(update_rule, QRule)
def _update(rule: QRule, world: int, slot: int, outcome: Outcome, decay: float) -> None:
    like, scratch_buffer = outcome.states, on_stack(get_scratch_length(rule.tables))
    row = read_rows(outcome.next_states, rule.tables, slot, scratch_buffer, outcome.next_masks)
    discount = load_block(like, rule.gamma, slot) * outcome.not_terminated
    target = outcome.rewards + discount * _compute_value(rule, slot, row, decay)
    alpha = load_block(like, rule.alpha, slot) * outcome.present
    before = _find_greedy_if_counted(rule.changes, rule.tables, slot, like)
    update_entries(outcome.states, outcome.actions, rule.tables, slot, 1 - alpha, alpha * target)
    _count_change(rule.changes, rule, slot, like, before)
