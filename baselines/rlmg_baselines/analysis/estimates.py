"""Numbers with their uncertainty."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from rlmg_baselines.analysis.validation import Array


@dataclass(frozen=True)
class Estimate:
    """A measured number with its uncertainty."""

    value: float
    """The estimate itself."""
    error: float = 0.0
    """One standard error; NaN if there was only one sample."""
    freedom: float = math.inf
    """Degrees of freedom, for `interval`."""

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% interval."""
        margin = float(scipy.stats.t.ppf(0.975, self.freedom)) * self.error if self.error else 0.0
        return self.value - margin, self.value + margin

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference of independent estimates, with Welch's degrees of freedom."""
        variance = self.error**2 + other.error**2
        denominator = sum(
            estimate.error**4 / estimate.freedom for estimate in (self, other) if estimate.error
        )
        freedom = variance**2 / denominator if denominator else math.inf
        return Estimate(self.value - other.value, math.sqrt(variance), freedom)

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.error * abs(factor), self.freedom)

    def __truediv__(self, other: "Estimate") -> "Estimate":
        """The ratio of independent estimates, to first order in the divisor's error."""
        if not other.value:
            return Estimate(math.nan, math.nan)
        ratio = self.value / other.value
        residual = (self - other * ratio) * (1 / other.value)
        return Estimate(ratio, residual.error, residual.freedom)

    def __str__(self) -> str:
        if not 1e-9 < self.error < math.inf:
            return f"{self.value:.3g}"
        # Two digits for an error of 1.x.
        decimals = max(0, -math.floor(math.log10(self.error / 2)))
        return f"{self.value:.{decimals}f} ± {self.error:.{decimals}f}"


def mean(samples: ArrayLike) -> Estimate:
    """Return the mean of independent ``samples``, with its standard error.

    The result is NaN if any sample is, because omitting failed samples would bias it.
    """
    values = np.ravel(np.asarray(samples, np.float64))
    if len(values) < 2:
        return Estimate(float(values[0]) if len(values) else math.nan, math.nan)
    error = values.std(ddof=1) / math.sqrt(len(values))
    return Estimate(float(values.mean()), float(error), len(values) - 1)


def difference(samples: ArrayLike, others: ArrayLike) -> Estimate:
    """Return the mean of ``samples`` minus that of ``others``, which are independent of them."""
    return mean(samples) - mean(others)


def effect_size(samples: ArrayLike, others: ArrayLike) -> float:
    """Return Hedges' g of ``samples`` against ``others``.

    That is the difference of means in pooled standard deviations, corrected for small-sample bias.
    """
    groups = [np.asarray(group, np.float64) for group in (samples, others)]
    freedom = sum(map(len, groups)) - 2
    squares = sum(((group - group.mean()) ** 2).sum() for group in groups)
    if not squares or freedom < 2:
        return math.nan
    gap = groups[0].mean() - groups[1].mean()
    return float(gap / math.sqrt(squares / freedom) * (1 - 3 / (4 * freedom - 1)))


def slope(x: ArrayLike, y: ArrayLike) -> Estimate:
    """Return the least-squares slope of ``y`` against ``x``, with its standard error.

    The result is NaN unless there are at least three points, all finite.
    """
    points = np.array([x, y], np.float64)
    freedom = points.shape[1] - 2
    if freedom < 1 or not np.isfinite(points).all() or not np.ptp(points[0]):
        return Estimate(math.nan, math.nan)
    line = scipy.stats.linregress(*points)
    return Estimate(float(line.slope), float(line.stderr) if np.ptp(points[1]) else 0.0, freedom)


def jackknife(statistic: Callable[[Array], float], samples: ArrayLike) -> Estimate:
    """Return ``statistic(samples)``, corrected for first-order bias, with its standard error.

    The ``samples[i]`` must be independent.
    """
    values = np.asarray(samples, np.float64)
    n, full_estimate = len(values), statistic(values)
    if n < 2:
        return Estimate(full_estimate, math.nan)
    return mean(
        [n * full_estimate - (n - 1) * statistic(np.delete(values, i, axis=0)) for i in range(n)]
    )
