"""Algorithms that draw one variate from ``rng.random()``. Each runs both interpreted and compiled."""

import math
from typing import Protocol

_INVERSION_LIMIT = 10.0  # The rejection methods are valid from this mean up.
_MAX_COUNT = 2**53


class UnitSource(Protocol):
    def random(self) -> float:
        """Draw a uniform float in [0, 1)."""


def draw_uniform(rng: UnitSource, low: float, high: float) -> float:
    return float(low) + (float(high) - float(low)) * rng.random()


def draw_normal(rng: UnitSource, loc: float, scale: float) -> float:
    """The Box-Muller transform."""
    if scale < 0:
        raise ValueError("rng.normal needs scale >= 0")
    radius = math.sqrt(-2 * math.log(1 - rng.random()))
    return float(loc) + float(scale) * radius * math.cos(2 * math.pi * rng.random())


def draw_poisson(rng: UnitSource, lam: float, unused: float) -> int:
    """Inversion, or Hormann's transformed rejection (PTRS) for a large mean."""
    mean = float(lam)
    if not 0 <= mean <= _MAX_COUNT:
        raise ValueError("rng.poisson needs lam from 0 to 2**53")
    if mean < _INVERSION_LIMIT:
        count, probability, remainder = 0, math.exp(-mean), rng.random()
        while remainder >= probability > 0:
            remainder -= probability
            count += 1
            probability *= mean / count
        return count
    b = 0.931 + 2.53 * math.sqrt(mean)
    a, scale = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4)
    while True:
        u, v = rng.random() - 0.5, 1 - rng.random()
        margin = 0.5 - abs(u)
        if margin < 0.013 and v > margin:
            continue
        count = math.floor((2 * a / margin + b) * u + mean + 0.43)
        if margin >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return count
        threshold = math.log(v * scale / (a / margin**2 + b))
        if count >= 0 and threshold <= count * math.log(mean) - mean - math.lgamma(count + 1.0):
            return count


def draw_binomial(rng: UnitSource, n: int, p: float) -> int:
    """Inversion, or Hormann's transformed rejection (BTRS) for a large mean."""
    if not (0 <= n <= _MAX_COUNT and n == int(n) and 0 <= p <= 1):
        raise ValueError("rng.binomial needs an integer n from 0 to 2**53, and p from 0 to 1")
    total, rare = int(n), min(float(p), 1 - float(p))
    odds, count = rare / (1 - rare), 0
    if total * rare < _INVERSION_LIMIT:
        probability, remainder = math.exp(total * math.log1p(-rare)), rng.random()
        while remainder >= probability > 0 and count < total:
            remainder -= probability
            count += 1
            probability *= odds * (total - count + 1) / count
        return total - count if p > 0.5 else count
    deviation, mode = math.sqrt(total * rare * (1 - rare)), math.floor((total + 1) * rare)
    b = 1.15 + 2.53 * deviation
    a, scale = -0.0873 + 0.0248 * b + 0.01 * rare, (2.83 + 5.1 / b) * deviation
    while True:
        u, v = rng.random() - 0.5, 1 - rng.random()
        margin = max(0.5 - abs(u), 1e-9)
        count = math.floor((2 * a / margin + b) * u + total * rare + 0.5)
        if not 0 <= count <= total:
            continue
        if margin >= 0.07 and v <= 0.92 - 4.2 / b:
            break
        log_ratio = math.lgamma(mode + 1.0) - math.lgamma(count + 1.0)
        log_ratio += math.lgamma(total - mode + 1.0) - math.lgamma(total - count + 1.0)
        if math.log(v * scale / (a / margin**2 + b)) <= log_ratio + (count - mode) * math.log(odds):
            break
    return total - count if p > 0.5 else count
