"""Learners among drifting players: Zhang et al., Nonlinear Dyn. 95, 1627 (2019).

A share ``eta_q`` learns. The rest, ``eta_d``, pick resource 0 with probability ``p``.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from rlmg_baselines.analysis.series import as_series, sigma
from rlmg_baselines.analysis.validation import Array


def target_share(p: ArrayLike, eta_q: ArrayLike) -> Array:
    """Return rho*, the learners' share on resource 0 that best balances the two resources.

    A fraction ``eta_q`` of the players learn. The others choose resource 0 with probability ``p``.
    """
    learners = _shares("eta_q", eta_q)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.clip((0.5 - _shares("p", p) * (1 - learners)) / learners, 0, 1))


def critical_p(eta_d: ArrayLike) -> Array:
    """Return the p below which a fraction ``eta_d`` of drifting players alone decides the winner.

    The same holds above 1 minus the result. It is NaN for ``eta_d`` below 1/2, where they never do.
    The paper's appendix misprints the numerator.
    """
    drifters = _shares("eta_d", eta_d)
    return np.asarray(1 - 1 / (2 * np.where(drifters < 0.5, np.nan, drifters)))


def kappa(shares: ArrayLike) -> float:
    """Return the root mean square distance of the learners' ``shares[round]`` from 1/2."""
    return sigma(_shares("shares", shares), 0.5)


def settling_time(shares: ArrayLike, final: float, tolerance: float = 0.05) -> float:
    """Return the number of rounds until ``shares[round]`` stays within ``tolerance`` of ``final``.

    The result is NaN if it never does.
    """
    away = ~(np.abs(as_series(shares) - final) <= tolerance)
    return math.nan if away[-1] else float(np.flatnonzero(np.r_[True, away])[-1])


def _shares(name: str, values: ArrayLike) -> Array:
    shares = np.asarray(values, np.float64)
    if (wrong := shares[~((shares >= 0) & (shares <= 1))]).size:
        raise ValueError(f"{name} holds {wrong[0]:g}; give shares from 0 to 1")
    return shares
