"""Functions of a whole block at once. The C library's would take the lanes one at a time."""

import math

import numpy as np

from rlmg_envs.compiled.blocks import Block
from rlmg_envs.compiled.jit import inline
from rlmg_envs.compiled.lanes import absolute, fused, larger, reinterpret, smaller, where

_LN2 = math.log(2)
# Adding it rounds a number, and leaves it as an exponent in the low bits.
_SHIFT = 1.5 * 2**52 + 1023
_TAYLOR = tuple(1 / math.factorial(power) for power in range(9, -1, -1))
# arctan(t) / t as a polynomial in t squared, for t from 0 to 1.
_ARCTAN = tuple(
    np.polynomial.Chebyshev.interpolate(lambda u: np.arctan(u**0.5) / u**0.5, 7, [0, 1])
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
)


@inline
def exp(x: Block) -> Block:
    """For float64 values below 700, to 1e-11."""
    x = larger(x, -700.0)
    shifted = fused(x, 1 / _LN2, _SHIFT)
    rest = fused(shifted - _SHIFT, -_LN2, x)
    series = fused(rest, _TAYLOR[0], _TAYLOR[1])
    for coefficient in _TAYLOR[2:]:
        series = fused(series, rest, coefficient)
    return series * reinterpret(reinterpret(shifted) << 52)


@inline
def bearing(x: Block, y: Block) -> Block:
    """``arctan2(y, x)``, to 5e-7; and 0 at the origin."""
    run, rise = absolute(x), absolute(y)
    slope = smaller(run, rise) / larger(larger(run, rise), 1e-37)
    square = slope * slope
    series = fused(square, _ARCTAN[0], _ARCTAN[1])
    for coefficient in _ARCTAN[2:]:
        series = fused(series, square, coefficient)
    angle = where(rise > run, math.pi / 2 - series * slope, series * slope)
    angle = where(x < 0.0, math.pi - angle, angle)
    return where(y < 0.0, 0.0 - angle, angle)
