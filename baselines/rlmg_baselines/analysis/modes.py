"""Detection of the period-two mode, and the lifetimes of its intervals (Eq. 8)."""

import numpy as np
from numpy.typing import ArrayLike

from rlmg_baselines.analysis.estimates import Estimate, slope
from rlmg_baselines.analysis.series import as_capacity, as_series
from rlmg_baselines.analysis.validation import Array, validate_integer

_ENTER, _LEAVE = 0.95, 0.75


def period_two_rounds(attendance: ArrayLike, capacity: ArrayLike, window: int = 100) -> Array:
    """Return ``[round]``, which is True where ``attendance`` is in the period-two mode.

    The mode begins when attendance crosses ``capacity`` in 95% of the rounds of a centred
    ``window``, and ends when it does in under 75%. This hysteresis keeps noise from splitting an
    interval.
    """
    series = as_series(attendance, validate_integer("window", window, 2) + 1)
    above = series > as_capacity(capacity, series)
    crossings = np.cumsum(np.r_[0, above[1:] != above[:-1]])
    rate = (crossings[window:] - crossings[:-window]) / window
    rate = np.pad(rate, (window // 2, window - window // 2), mode="edge")
    decided = (rate >= _ENTER) | (rate < _LEAVE)
    last_decided = np.maximum.accumulate(np.arange(len(rate)) * decided)
    return np.asarray(rate[last_decided] >= _ENTER)


def lifetimes(in_mode: ArrayLike) -> Array:
    """Return the lengths of the intervals of True in ``in_mode[round]``.

    Intervals that are truncated by either end of the series are omitted.
    """
    changes = np.diff(np.asarray(in_mode, bool).astype(np.int8))
    starts, ends = np.flatnonzero(changes > 0), np.flatnonzero(changes < 0)
    ends = ends[ends > starts[0]] if len(starts) else ends[:0]
    return np.asarray(ends - starts[: len(ends)])


def lifetime_growth(n_agents: ArrayLike, mean_lifetimes: ArrayLike) -> Estimate:
    """Return the estimate of nu in ``mean_lifetimes ~ exp(nu n_agents)``.

    ``n_agents`` and ``mean_lifetimes`` have one value for each point. The result is NaN if a
    lifetime is missing, as it may be the longest.
    """
    return slope(n_agents, np.log(np.asarray(mean_lifetimes, np.float64)))
