"""Confidence intervals for scores."""

import numpy as np
import scipy

from rlmg_envs.base.arrays import Array


def estimate_mean(samples: Array) -> Array:
    """Return ``[mean, low, high]`` along the last axis of ``samples``: Student's 95% interval.

    The bounds are NaN for a single sample.
    """
    count, mean = samples.shape[-1], samples.mean(axis=-1)
    deviation = samples.std(axis=-1, ddof=min(1, count - 1))
    margin = scipy.stats.t.ppf(0.975, count - 1) * deviation / np.sqrt(count)
    return np.array([mean, mean - margin, mean + margin])
