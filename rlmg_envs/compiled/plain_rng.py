"""``rng`` in a user's code. Each method is one function, both interpreted and compiled."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler import Compiler
from numba.extending import models, overload, overload_method, register_jitable, register_model

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.codegen import FOR_HELPERS
from rlmg_envs.compiled.lanes import intrinsic
from rlmg_envs.compiled.plain_distributions import (
    draw_binomial,
    draw_normal,
    draw_poisson,
    draw_uniform,
)
from rlmg_envs.compiled.rng import Key, below, derive, draw


class _AllocatingPipeline(FOR_HELPERS):  # type: ignore[misc]
    """Numba's full front end, as the reduced one never frees an array."""

    define_pipelines = Compiler.define_pipelines


JIT_OPTIONS = {
    "_nrt": True,
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": _AllocatingPipeline,
}
"""For functions that only kernels call, and that may allocate arrays."""
SIZE_INDICES = {
    **{"random": 0, "poisson": 1, "choice": 1},
    **dict.fromkeys(("integers", "uniform", "normal", "binomial"), 2),
}
"""The position of ``size`` among the arguments of each method that has it."""

_SCALAR_OPTIONS = JIT_OPTIONS | {"pipeline_class": FOR_HELPERS}
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _make_jitable(function: _Function) -> _Function:
    register_jitable(**JIT_OPTIONS)(function)
    return function


class RandomStream:
    """The interpreted ``rng``. It gives the same draws as `stream` does for the same ``key``.

    The parameters are those of ``numpy.random.Generator``. A method returns one number, or an array
    of independent draws if it is given a ``size`` or an array parameter.
    """

    def __init__(self, key: Key) -> None:
        self._key = np.uint64(key)

    def random(self, size: Any = None) -> Any:
        """Draw uniform floats in [0, 1)."""
        return _draw_unit(self) if size is None else _sample_uniform(self, 0.0, 1.0, size)

    def integers(self, low: Any, high: Any = None, size: Any = None) -> Any:
        """Draw uniform integers in [``low``, ``high``), or in [0, ``low``) if ``high`` is None."""
        bounds = _get_bounds(high, low)
        return _sample_integers(self, bounds[0], bounds[1], size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        """Draw uniform floats in [``low``, ``high``)."""
        return _sample_uniform(self, low, high, size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """Draw normal variates with mean ``loc`` and standard deviation ``scale``."""
        return _sample_normal(self, loc, scale, size)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        """Draw the number of successes in ``n`` trials of probability ``p``."""
        return _sample_binomial(self, n, p, size)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        """Draw Poisson variates with mean ``lam``."""
        return _sample_poisson(self, lam, 0.0, size)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        """Draw from the sequence ``a``, or from ``range(a)``, with any probabilities ``p``."""
        return _choose_items(size, self, a, replace, p)

    def permutation(self, x: Any) -> Array:
        """Return the rows of ``x``, or ``range(x)``, in a uniformly random order."""
        count = _count_items(x)
        return _as_array(x)[_draw_distinct(self, count, count)]  # type: ignore[no-any-return]

    def shuffle(self, x: Array) -> None:
        """Permute the rows of the array ``x`` in place."""
        x[:] = self.permutation(x)


def _draw_bits(rng: RandomStream) -> np.uint64:
    bits, rng._key = rng._key, derive(np.array([rng._key]), 0)[0]
    return bits


_scale_below = register_jitable(**_SCALAR_OPTIONS)(below.py_func)  # type: ignore[attr-defined]


def _draw_unit(self: Any, size: None = None) -> float:
    return float(np.int64(_draw_bits(self) >> np.uint64(11))) * 2.0**-53


def _draw_integer(self: Any, low: int, high: int | None = None, size: None = None) -> int:
    if high is None:
        first, count = np.int64(0), np.int64(low)
    else:
        first, count = np.int64(low), np.int64(high) - np.int64(low)
    if not 0 < count <= 2**32:
        raise ValueError("rng needs from 1 to 2**32 values to choose among")
    return int(first + np.int64(_scale_below(_draw_bits(self), np.uint64(count))))


def _is_omitted(argument: Any) -> bool:
    return argument is None or isinstance(argument, types.NoneType | types.Omitted)


def _is_array(argument: Any) -> bool:
    return isinstance(argument, np.ndarray | types.Array)


def _dispatch(select: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """Make a function whose body ``select`` chooses, from its arguments or from their Numba types."""

    def function(*arguments: Any) -> Any:
        return select(*arguments)(*arguments)

    overload(function, jit_options=JIT_OPTIONS, strict=False)(lambda *kinds: select(*kinds))
    return function


def _dispatch_on_none(if_none: Callable[..., Any], otherwise: Callable[..., Any]) -> Any:
    """Numba types both branches of ``if value is None`` unless ``value`` is None or a constant."""
    return _dispatch(lambda value, *_: if_none if _is_omitted(value) else otherwise)


_get_bounds = _dispatch_on_none(lambda high, low: (0, low), lambda high, low: (low, high))
_get_shape = _dispatch_on_none(lambda size, array: array.shape, lambda size, array: size)


def _create_sampler(draw_one: Callable[..., Any], dtype: type) -> Callable[..., Any]:
    """Extend ``draw_one(rng, first, second)`` to array parameters and a ``size``."""
    _make_jitable(draw_one)

    def sample_one(rng: Any, first: Any, second: Any, size: None) -> Any:
        return draw_one(rng, first, second)

    def sample_many(rng: Any, first: Any, second: Any, size: Any) -> Array:
        result: Array = np.empty(size, dtype)
        for index in np.ndindex(result.shape):
            result[index] = draw_one(rng, first, second)
        return result

    def sample_broadcast(rng: Any, first: Any, second: Any, size: Any) -> Array:
        result: Array = np.zeros(_get_shape(size, 1.0 * first + second), dtype)
        firsts, seconds = result + first, result + second
        if firsts.shape != result.shape or seconds.shape != result.shape:
            raise ValueError("the parameters of rng cannot be broadcast to size")
        for index in np.ndindex(result.shape):
            result[index] = draw_one(rng, firsts[index], seconds[index])
        return result

    def select(rng: Any, first: Any, second: Any, size: Any) -> Callable[..., Any]:
        if _is_array(first) or _is_array(second):
            return sample_broadcast
        return sample_one if _is_omitted(size) else sample_many

    return _dispatch(select)


_sample_integers = _create_sampler(_draw_integer, np.int64)
_sample_uniform = _create_sampler(draw_uniform, np.float64)
_sample_normal = _create_sampler(draw_normal, np.float64)
_sample_binomial = _create_sampler(draw_binomial, np.int64)
_sample_poisson = _create_sampler(draw_poisson, np.int64)


def _dispatch_on_count(if_count: Callable[..., Any], if_sequence: Callable[..., Any]) -> Any:
    counts = int | np.integer | types.Integer
    return _dispatch(lambda items, *_: if_count if isinstance(items, counts) else if_sequence)


_count_items = _dispatch_on_count(lambda count: int(count), lambda items: len(items))
_get_item = _dispatch_on_count(lambda count, index: index, lambda items, index: items[index])
_as_array = _dispatch_on_count(lambda count: np.arange(int(count)), lambda x: np.asarray(x))


@_make_jitable
def _validate_probabilities(count: int, p: Any) -> None:
    total = 0.0
    for probability in p:
        total += float(probability) if probability >= 0 else np.nan
    if len(p) != count or not abs(total - 1) < 1e-4:
        raise ValueError("rng.choice needs a p with one probability for each item, summing to 1")


@_make_jitable
def _draw_weighted(rng: Any, weights: Any, total: float) -> int:
    remainder, result = total * rng.random(), -1
    for index in range(len(weights)):
        if weights[index] > 0 and remainder >= 0:
            remainder, result = remainder - float(weights[index]), index
    if result < 0:
        raise ValueError("rng.choice with replace=False needs at least size items with p > 0")
    return result


@_make_jitable
def _draw_index(rng: Any, count: int, p: Any) -> int:
    if p is None:
        return _draw_integer(rng, count)
    _validate_probabilities(count, p)
    return _draw_weighted(rng, p, 1.0)


@_make_jitable
def _draw_distinct(rng: Any, count: int, size: int) -> Array:
    """The first ``size`` steps of a Fisher-Yates shuffle of ``range(count)``."""
    if not 0 <= size <= count:
        raise ValueError("rng cannot draw more distinct items than there are, nor fewer than 0")
    indices = np.arange(count)
    for index in range(size):
        other = _draw_integer(rng, index, count)
        indices[index], indices[other] = indices[other], indices[index]
    return indices[:size]


@_make_jitable
def _draw_indices(rng: Any, count: int, size: int, replace: bool, p: Any) -> Array:
    if p is None:
        return rng.integers(0, count, size) if replace else _draw_distinct(rng, count, size)
    _validate_probabilities(count, p)
    weights, indices = np.asarray(p).astype(np.float64), np.empty(size, np.int64)
    for index in range(size):
        indices[index] = _draw_weighted(rng, weights, 1.0 if replace else weights.sum())
        weights[indices[index]] *= replace
    return indices


_choose_items = _dispatch_on_none(
    lambda size, rng, a, replace, p: _get_item(a, _draw_index(rng, _count_items(a), p)),
    lambda size, rng, a, replace, p: _as_array(a)[
        _draw_indices(rng, _count_items(a), size, replace, p)
    ],
)


class _StreamType(types.Type):  # type: ignore[misc]
    """The compiled ``rng``: a pointer to its key."""


_STREAM = _StreamType("rng")


@register_model(_StreamType)
class _StreamModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, stream_type: _StreamType) -> None:
        super().__init__(manager, stream_type, ir.IntType(64).as_pointer())


@intrinsic
def stream(typing: Any, key: Any) -> Any:
    """The compiled ``rng``, which is valid until the calling function returns."""
    return _STREAM(types.uint64), lambda _, builder, __, arguments: cgutils.alloca_once_value(
        builder, *arguments
    )


@intrinsic
def _get_key(typing: Any, rng: Any) -> Any:
    return types.uint64(_STREAM), lambda _, builder, __, arguments: builder.load(*arguments)


@intrinsic
def _set_key(typing: Any, rng: Any, key: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[1], arguments[0])

    return types.none(_STREAM, types.uint64), build


@overload(_draw_bits, jit_options=_SCALAR_OPTIONS, strict=False)  # type: ignore[untyped-decorator]
def _select_draw_bits(rng: Any) -> Any:
    def draw_bits(rng: Any) -> Any:
        bits = _get_key(rng)
        _set_key(rng, draw(bits, 0))
        return bits

    return draw_bits


def _select_random(self: Any, size: Any = None) -> Any:
    if _is_omitted(size):
        return _draw_unit
    return lambda self, size=None: _sample_uniform(self, 0.0, 1.0, size)


def _select_integers(self: Any, low: Any, high: Any = None, size: Any = None) -> Any:
    is_scalar = _is_omitted(size) and not (_is_array(low) or _is_array(high))
    return _draw_integer if is_scalar else RandomStream.integers  # One function compiles faster.


def _create_selector(function: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(function)(lambda *arguments, **keywords: function)


_SELECTORS = {"random": _select_random, "integers": _select_integers} | {
    name: _create_selector(getattr(RandomStream, name))
    for name in ("uniform", "normal", "binomial", "poisson", "choice", "permutation", "shuffle")
}
for _name, _select in _SELECTORS.items():
    overload_method(_StreamType, _name, jit_options=JIT_OPTIONS, strict=False)(_select)
