"""From one species' scores to the parents of its next generation. Pure functions of arrays."""

import numpy as np
from numpy.typing import ArrayLike

from rlmg_envs.base.arrays import Array

_FLOOR = 0.2  # The worst score keeps this much of the range, so that its cost still counts.
_BREEDING_SHARE = 0.4


def scale_scores(scores: Array) -> Array:
    """``(score - min + 0.2 range) / (1.2 range)``, or 1 when all are equal."""
    spread = np.ptp(scores) if len(scores) else 0
    if not spread:
        return np.ones(len(scores))
    return np.asarray((scores - scores.min() + _FLOOR * spread) / ((1 + _FLOOR) * spread))


def compute_fitness(scores: Array, relative_costs: Array, penalty: str, weight: float) -> Array:
    """Scaled scores, less the charge for costs that are at most 1.

    The paper's factor takes its weight as a power, so that no weight can turn it negative.
    """
    scaled = scale_scores(scores)
    if penalty == "paper":
        return np.asarray(scaled * (1 - relative_costs) ** weight)
    return scaled if penalty == "none" else scaled - weight * relative_costs


def sort_by_fitness(fitness: Array, diverged: Array, random: np.random.Generator) -> Array:
    """Individuals from best to worst. The diverged come last, and ties are broken at random."""
    return np.lexsort((random.random(len(fitness)), -fitness, diverged))


def select_by_rank(individual_count: int, child_count: int) -> Array:
    """Each child's parent, as a rank. The best 40% breed, with linearly falling shares."""
    parent_count = max(1, round(_BREEDING_SHARE * individual_count))
    weights = np.arange(parent_count, 0, -1)
    shares, remainders = np.divmod(child_count * weights, weights.sum())
    shares[np.argsort(-remainders, kind="stable")[: child_count - shares.sum()]] += 1
    return np.repeat(np.arange(parent_count), shares)


def select_by_tournament(
    individual_count: int, child_count: int, size: int, random: np.random.Generator
) -> Array:
    """Each child's parent, as a rank: the best of ``size`` drawn with replacement."""
    return np.asarray(random.integers(individual_count, size=(child_count, size)).min(axis=1))


def find_pareto_front(parameters: ArrayLike, scores: ArrayLike) -> Array:
    """The indices, by rising size, of the Pareto front of score against size."""
    order = np.lexsort((-np.asarray(scores), np.asarray(parameters)))
    best = np.maximum.accumulate(np.asarray(scores, float)[order])
    return np.asarray(order[np.diff(best, prepend=-np.inf) > 0])
