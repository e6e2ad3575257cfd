"""Compiled action selection for a block of agents, subject to action masks."""

from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import Block, alike, by_width, cast, load_block, pick, width
from rlmg_envs.compiled.jit import inline, unless_none
from rlmg_envs.compiled.lanes import (
    LANES,
    Lanes,
    bits,
    count_bits,
    greatest,
    lane_numbers,
    lowest_bit,
    where,
)
from rlmg_envs.compiled.memory import load_first
from rlmg_envs.compiled.rng import below

_WORD_BITS = 32
_FEW_OPTIONS = 4  # One player compares these in turn faster than in lanes.


class Masks(NamedTuple):
    """The actions that a block may take. None is used instead if all are allowed."""

    flags: Array
    starts: Block
    """Where each player's flags begin."""


class Row(NamedTuple):
    """A value for each of a block's options, stored as ``[option, player]`` from ``start``."""

    like: Block
    values: Array
    start: int
    n_options: int
    masks: Any


class _LaneMasks(NamedTuple):
    """`Masks`, with the first flags of each player gathered once, into the bits of a word."""

    flags: Array
    starts: Lanes
    words: Lanes


def _gather_masks(starts: Lanes, flags: Array) -> _LaneMasks:
    words = alike(starts, 0, np.int32)
    for action in range(min(flags.shape[1], _WORD_BITS)):
        words |= cast(pick(starts + action, flags) > 0, np.int32) << action
    return _LaneMasks(flags, starts, words)


def _test_lanes(starts: Lanes, masks: _LaneMasks, action: int) -> Lanes:
    if action < _WORD_BITS:
        return masks.words >> action & 1 > 0
    return pick(starts + action, masks.flags) > 0


create_masks = by_width(wide=_gather_masks, narrow=lambda start, flags: Masks(flags, start))
_test_flag = by_width(
    wide=_test_lanes, narrow=lambda start, masks, action: pick(start + action, masks.flags) > 0
)
allowed = unless_none(lambda masks, action: _test_flag(masks.starts, masks, action), True)


@inline
def value_of(row: Row, option: int) -> Block:
    return load_block(row.like, row.values, row.start + option * width(row.like))


@inline
def _if_allowed(row: Row, option: int) -> Block:
    return where(allowed(row.masks, option), value_of(row, option), -np.inf)


@inline
def uniform_choice(draws: Block, count: Block) -> Block:
    return cast(below(draws, cast(count, np.uint64)), np.int64)


@inline
def any_allowed(draws: Block, n_actions: int, masks: Masks | None) -> Block:
    """A uniform choice."""
    if masks is None:
        return uniform_choice(draws, n_actions)
    n_allowed = choice = alike(draws, 0, np.int64)
    for action in range(n_actions):
        n_allowed += allowed(masks, action)
    to_skip = uniform_choice(draws, n_allowed)
    for action in range(n_actions):
        choice = where(allowed(masks, action) & (to_skip == 0), action, choice)
        to_skip -= allowed(masks, action)
    return choice


def _get_lane_maxima(like: Lanes, row: Row) -> Block:
    maximum = _if_allowed(row, 0)
    for option in range(1, row.n_options):
        value = _if_allowed(row, option)
        maximum = where(value > maximum, value, maximum)
    return maximum


def _choose_lane_argmax(draws: Lanes, row: Row) -> Lanes:
    """As int32, which takes half the instructions of int64."""
    maximum, best, any_ties = _if_allowed(row, 0), alike(draws, 0, np.int32), 0
    for option in range(1, row.n_options):
        value = _if_allowed(row, option)
        any_ties |= bits(value == maximum)
        best = where(value > maximum, option, best)
        maximum = where(value > maximum, value, maximum)
    if any_ties:
        n_tied = alike(draws, 0, np.int64)
        for option in range(row.n_options):
            n_tied += _if_allowed(row, option) == maximum
        to_skip = uniform_choice(draws, n_tied)
        for option in range(row.n_options):
            tied = _if_allowed(row, option) == maximum
            best = where(tied & (to_skip == 0), option, best)
            to_skip -= tied
    return best


@inline
def _allowed_across(masks: Masks | None, first: int, count: int) -> Lanes:
    if masks is None:
        return lane_numbers() < count
    return load_first(masks.flags, masks.starts + first, count) > 0


@inline
def _across(row: Row, first: int) -> Lanes:
    """Return 16 action values of a single agent as lanes, with -inf where they are masked."""
    count = row.n_options - first
    values = load_first(row.values, row.start + first, count)
    return where(_allowed_across(row.masks, first, count), values, -np.inf)


_scan_maxima, _scan_argmax = inline(_get_lane_maxima), inline(_choose_lane_argmax)


def _highest_of_one(like: int, row: Row) -> float:
    if row.n_options <= _FEW_OPTIONS:
        return float(_scan_maxima(like, row))
    maximum = _across(row, 0)
    for first in range(LANES, row.n_options, LANES):
        values = _across(row, first)
        maximum = where(values > maximum, values, maximum)
    return float(greatest(maximum))


def _best_of_one(drawn: Block, row: Row) -> int:
    if row.n_options <= _FEW_OPTIONS:
        return int(_scan_argmax(drawn, row))
    maximum, n_tied, best = highest(drawn, row), 0, 0
    for first in range(0, row.n_options, LANES):
        tied = bits(_across(row, first) == maximum)
        if tied:
            n_tied, best = n_tied + count_bits(tied), first + lowest_bit(tied)
    if n_tied > 1:
        to_skip = uniform_choice(drawn, n_tied)
        for first in range(0, row.n_options, LANES):
            tied = bits(_across(row, first) == maximum)
            while tied and to_skip >= 0:
                best, tied, to_skip = first + lowest_bit(tied), tied & (tied - 1), to_skip - 1
    return int(min(best, row.n_options - 1))  # Even among NaNs.


highest = by_width(wide=_get_lane_maxima, narrow=_highest_of_one)
best_option = by_width(wide=_choose_lane_argmax, narrow=_best_of_one)
"""``best_option(draws, row)``: the argmax, with ties broken uniformly."""
