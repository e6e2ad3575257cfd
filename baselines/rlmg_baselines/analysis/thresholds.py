"""The four exploration rates that the phase paper singles out.

Each estimator takes one epsilon and one measured value for each run, in any order; several runs at
an epsilon count as seeds. The error joins a bootstrap over those runs with the grid's spacing.
The value is NaN if the grid does not hold the threshold. The error is NaN if an epsilon has only one
run, or if the threshold's very existence is within the noise.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from rlmg_baselines.analysis.estimates import Estimate
from rlmg_baselines.analysis.validation import Array

_RESAMPLES = 200


def epsilon_o(epsilons: ArrayLike, sigmas: ArrayLike) -> Estimate:
    """Return the estimate of the epsilon at which sigma has its minimum.

    ``epsilons`` and ``sigmas`` have one value for each run, in any order.
    """

    def find(grid: Array, curve: Array) -> float:
        return float(grid[curve.argmin()]) if curve.min() < min(curve[0], curve[-1]) else math.nan

    return _locate(find, epsilons, sigmas)


def epsilon_c(epsilons: ArrayLike, sigmas: ArrayLike) -> Estimate:
    """Return the estimate of the epsilon at which sigma is halfway down its drop into period two.

    ``epsilons`` and ``sigmas`` have one value for each run, in any order. The result is NaN if
    sigma never falls and rises again.
    """

    def find(grid: Array, curve: Array) -> float:
        step = _find_steepest_drop(grid, curve)
        if step is None:
            return math.nan
        top, bottom = _find_descent(curve, step)
        falling = slice(top, bottom + 1)
        return float(np.interp(-(curve[top] + curve[bottom]) / 2, -curve[falling], grid[falling]))

    return _locate(find, epsilons, sigmas)


def epsilon_m(epsilons: ArrayLike, sigmas: ArrayLike) -> Estimate:
    """Return the estimate of the epsilon above epsilon_c at which sigma has its maximum.

    ``epsilons`` and ``sigmas`` have one value for each run, in any order. The maximum is that of a
    parabola through the highest three points.
    """

    def find(grid: Array, curve: Array) -> float:
        step = _find_steepest_drop(grid, curve)
        first = 0 if step is None else _find_descent(curve, step)[1]
        top = first + int(curve[first:].argmax())
        if not first < top < len(grid) - 1:
            return math.nan
        curvature, gradient, _ = np.polyfit(grid[top - 1 : top + 2], curve[top - 1 : top + 2], 2)
        return float(-gradient / (2 * curvature))

    return _locate(find, epsilons, sigmas)


def epsilon_k(epsilons: ArrayLike, omegas: ArrayLike) -> Estimate:
    """Return the estimate of the epsilon at which Omega, past its peak, falls through half of it.

    ``epsilons`` and ``omegas`` have one value for each run, in any order.
    """

    def find(grid: Array, curve: Array) -> float:
        peak, half = int(curve.argmax()), curve.max() / 2
        below = peak + np.flatnonzero(curve[peak:] < half)
        if not len(below):
            return math.nan
        pair = [below[0], below[0] - 1]
        return float(np.interp(half, curve[pair], grid[pair]))

    return _locate(find, epsilons, omegas)


def _find_steepest_drop(grid: Array, curve: Array) -> int | None:
    """Return the steepest drop before the last rise, which excludes the tail toward epsilon = 1."""
    gradients = np.diff(curve) / np.diff(grid)
    rises = np.flatnonzero(gradients > 0)
    before = gradients[: rises[-1] if len(rises) else 0]
    return int(before.argmin()) if len(before) and before.min() < 0 else None


def _find_descent(curve: Array, step: int) -> tuple[int, int]:
    """Return the first and last index of the monotonic descent that contains ``step``."""
    breaks = np.r_[-1, np.flatnonzero(np.diff(curve) >= 0), len(curve) - 1]
    return int(breaks[breaks < step].max()) + 1, int(breaks[breaks > step].min())


def _locate(
    find: Callable[[Array, Array], float], epsilons: ArrayLike, values: ArrayLike
) -> Estimate:
    points, measured = np.asarray(epsilons, np.float64), np.asarray(values, np.float64)
    grid = np.unique(points)
    if points.shape != measured.shape or len(grid) < 3 or not np.isfinite([points, measured]).all():
        raise ValueError(
            f"got {points.size} epsilons and {measured.size} values; give one finite value for each "
            "run, at three or more epsilons"
        )
    runs, random = [measured[points == epsilon] for epsilon in grid], np.random.default_rng(0)
    value = float(find(grid, np.array([values.mean() for values in runs])))
    if math.isnan(value) or min(map(len, runs)) < 2:
        return Estimate(value, math.nan)
    # Drawing one run fewer than there are undoes the bootstrap's underestimate of the variance.
    curves = [random.choice(values, (_RESAMPLES, len(values) - 1)).mean(axis=1) for values in runs]
    bootstrap_values = np.array([find(grid, curve) for curve in np.transpose(curves)])
    if np.isnan(bootstrap_values).mean() > 0.05:
        return Estimate(value, math.nan)
    scatter = math.sqrt(np.nanmean((bootstrap_values - value) ** 2))
    spacing = np.diff(grid)[min(max(int(np.searchsorted(grid, value)) - 1, 0), len(grid) - 2)]
    return Estimate(value, math.hypot(scatter, spacing / math.sqrt(12)))
