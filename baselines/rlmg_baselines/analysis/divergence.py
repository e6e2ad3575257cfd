"""How far attendance is from random play (Eq. 11 and 12)."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma, gammaln

from rlmg_baselines.analysis.estimates import Estimate, slope
from rlmg_baselines.analysis.series import as_series, count_resources


def kl_divergence(attendance: ArrayLike, n_agents: int, n_resources: int | None = None) -> float:
    """Return the Kullback-Leibler divergence of ``attendance`` from the binomial one, in nats.

    The binomial distribution is that of ``n_agents`` random players. ``n_resources`` is needed only
    for a single series from a game with more than two resources.

    A plain histogram is biased upwards by about (distinct values) / (2 x rounds). This uses
    Grassberger's entropy estimator (arXiv physics/0307138) instead, so random play gives 0, apart
    from noise.
    """
    n_resources = count_resources(attendance, n_agents, n_resources)
    values, counts = np.unique(as_series(attendance), return_counts=True)
    if np.any(values % 1) or values[0] < 0 or values[-1] > n_agents:
        raise ValueError(
            f"attendance spans {values[0]} to {values[-1]}; give counts from 0 to {n_agents}"
        )
    rest = n_agents - values
    log_random = gammaln(n_agents + 1) - gammaln(values + 1) - gammaln(rest + 1)
    log_random += rest * math.log(n_resources - 1) - n_agents * math.log(n_resources)
    parity = (-1.0) ** counts * (digamma((counts + 1) / 2) - digamma(counts / 2)) / 2
    log_observed = digamma(counts) + parity - math.log(counts.sum())
    return float(counts @ (log_observed - log_random) / counts.sum())


def kl_exponent(epsilons: ArrayLike, n_agents: ArrayLike, divergences: ArrayLike) -> Estimate:
    """Return the estimate of mu in ``D ~ ((1 - epsilon) sqrt(N))^mu``.

    ``epsilons``, ``n_agents`` (N) and ``divergences`` (D) are broadcast together. Points with
    epsilon = 1 are omitted, as both sides are 0. The result is NaN if any other divergence is not
    positive: it is below the noise, and the remaining points would be biased upwards.
    """
    scaled, divergence_values = np.broadcast_arrays(
        (1 - np.asarray(epsilons)) * np.sqrt(n_agents), divergences
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return slope(np.log(scaled[scaled != 0]), np.log(divergence_values[scaled != 0]))
