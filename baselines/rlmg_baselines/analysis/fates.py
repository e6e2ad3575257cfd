"""Measures of players' outcomes and resource use. For a group, pass its part of an array."""

import math

import numpy as np
from numpy.typing import ArrayLike

from rlmg_baselines.analysis.validation import Array, validate_integer


def _by_player(name: str, values: ArrayLike) -> Array:
    array = np.asarray(values, np.float64)
    if array.ndim != 1 or not array.size or not np.isfinite(array).all():
        raise ValueError(f"{name} of shape {array.shape}: give one finite number for each player")
    return array


def _by_resource(attendance: ArrayLike) -> Array:
    array = np.asarray(attendance, np.float64)
    if array.ndim != 2 or not len(array) or array.shape[1] < 2 or not np.isfinite(array).all():
        raise ValueError(f"attendance of shape {array.shape}: give finite [round, resource]")
    return array


def gini(wealth: ArrayLike) -> float:
    """Return the Gini coefficient of ``wealth[player]``, or NaN if any value is negative.

    It is 0 if all values are equal, and nearly 1 if one player has everything.
    """
    ranked = np.sort(_by_player("wealth", wealth))
    if ranked[0] < 0:
        return math.nan
    n = len(ranked)
    return float((2 * np.arange(n) + 1 - n) @ ranked / (n * ranked.sum())) if ranked[-1] else 0.0


def mean_payoff(wealth: ArrayLike, rounds: int) -> float:
    """Return the payoff per player and round, from ``wealth[player]`` after ``rounds`` rounds."""
    return float(_by_player("wealth", wealth).mean()) / validate_integer("rounds", rounds)


def frozen_fraction(changes: ArrayLike) -> float:
    """Return the fraction of players whose count in ``changes[player]`` is 0.

    ``changes`` is a run's ``policy_changes`` or its ``switches``.
    """
    return float(np.mean(_by_player("changes", changes) == 0))


def utilisation(attendance: ArrayLike) -> float:
    """Return the mean fraction of resources in use, from ``attendance[round, resource]``."""
    return float(np.mean(_by_resource(attendance) > 0))


def predictability(
    attendance: ArrayLike,
    memory: int,
    capacity: ArrayLike | None = None,
    group: ArrayLike | None = None,
) -> float:
    """Return H, the mean over histories of ``<A | history>^2``, from ``attendance[round, resource]``.

    A is the difference of two attendances. A history is the last ``memory`` least-loaded resources,
    and is weighted by its frequency. In general ``A^2`` is twice the summed squares of attendance
    minus ``capacity``, which is scaled to the number of players and is equal for all resources by
    default. ``group`` is one group's attendance, to be predicted instead of the total. Noise is
    subtracted, so random play gives 0. The result is NaN if no history recurs.
    """
    total_attendance = _by_resource(attendance)
    target_attendance, memory = (
        total_attendance if group is None else _by_resource(group),
        validate_integer("memory", memory),
    )
    limits = (
        np.ones(total_attendance.shape[1]) if capacity is None else np.asarray(capacity, np.float64)
    )
    if len(total_attendance) <= memory:
        return math.nan
    winners = (total_attendance - limits).argmin(axis=1)
    windows = np.lib.stride_tricks.sliding_window_view(winners[:-1], memory)
    _, histories, counts = np.unique(windows, axis=0, return_inverse=True, return_counts=True)
    excess = target_attendance - target_attendance.sum(axis=1, keepdims=True) * limits / limits.sum(
        axis=-1, keepdims=True
    )
    # The mean product of two different rounds is the squared mean, without its bias.
    products = sum(
        np.bincount(histories, column) ** 2 - np.bincount(histories, column**2)
        for column in excess[memory:].T
    )
    recurs = counts > 1
    if not recurs.any():
        return math.nan
    return float(
        2 * np.sum(np.asarray(products)[recurs] / (counts[recurs] - 1)) / counts[recurs].sum()
    )
