"""Cycles in the numbers of prey and their predators."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlmg_baselines.analysis.validation import Array


class Cycles(NamedTuple):
    """Times are in samples."""

    period: float
    """Where the prey's autocorrelation peaks, in its first return above 0."""
    regularity: float
    """That peak's height: near 1 for a steady cycle, and near 0 for noise, whose period means nothing."""
    lag: float
    """How long the predators come after the prey, within half a period either way."""
    correlation: float
    """Between the two, at that lag."""


def cycles(prey: ArrayLike, predators: ArrayLike) -> Cycles:
    """Return the `Cycles` of the series ``prey`` and ``predators``, sampled at even intervals.

    Every field is NaN if a series is constant, or covers fewer than two cycles.
    """
    leader, follower = (np.asarray(series, np.float64) for series in (prey, predators))
    if (
        leader.ndim != 1
        or leader.shape != follower.shape
        or not np.isfinite(leader + follower).all()
    ):
        raise ValueError(
            f"prey of shape {leader.shape} and predators of shape {follower.shape}: give two "
            "finite series of the same length"
        )
    undefined, n = Cycles(*[math.nan] * 4), len(leader)
    if n < 2 or not (np.ptp(leader) and np.ptp(follower)):
        return undefined
    autocorrelations = _correlations(leader, leader)[: n // 2 + 1]
    crossings = 1 + np.flatnonzero(np.diff(autocorrelations > 0))
    if len(crossings) < 2:
        return undefined
    start, end = np.r_[crossings, len(autocorrelations)][1:3]
    period = int(start + autocorrelations[start:end].argmax())
    lags = np.arange(-(period // 2), period // 2 + 1)
    cross_correlations = _correlations(leader, follower)[lags]
    return Cycles(
        period,
        float(autocorrelations[period]),
        int(lags[cross_correlations.argmax()]),
        float(cross_correlations.max()),
    )


def _correlations(first: Array, second: Array) -> Array:
    """Return the correlation of ``first[t]`` with ``second[t + lag]``. Negative lags count from the end."""
    n = len(first)
    one, other = (
        np.fft.rfft((series - series.mean()) / series.std(), 2 * n) for series in (first, second)
    )
    return np.asarray(np.fft.irfft(one.conj() * other) / n)
