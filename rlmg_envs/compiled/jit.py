"""The decorators that compile this project's code.

Compiled code allocates nothing and checks no bounds: callers validate and pass in every array.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload
from numpy.typing import DTypeLike

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.cache import cache_for
from rlmg_envs.compiled.codegen import FOR_HELPERS, FOR_KERNELS

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Without Numba's runtime there is no reference counting, whose atomics would dominate a small loop.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_HELPER = {**_OPTIONS, "no_cpython_wrapper": True, "pipeline_class": FOR_HELPERS}
_INLINE = {**_HELPER, "forceinline": True}

as_int = cast(Callable[[Any], int], np.int64)
"""For kernels. Numba compiles a function anew for each bare constant or integer width it is given."""


def create_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    """A Numba dispatcher that keeps its machine code on disk. ``options`` are Numba's."""
    dispatcher = numba.njit(pipeline_class=FOR_KERNELS, **_OPTIONS, **options)(function)
    dispatcher._cache = cache_for(function)
    return dispatcher


def kernel(function: _Function) -> _Function:
    """For Python to call: compile on first use, keep the result on disk, and run without the GIL."""
    return cast(_Function, create_dispatcher(function, nogil=True))


def inline(function: _Function) -> _Function:
    """A helper for kernels, compiled into each caller. Python cannot call it."""
    return cast(_Function, numba.njit(**_INLINE)(function))


def subroutine(function: _Function) -> _Function:
    """Like `inline`, but too long to be copied to every call."""
    return cast(_Function, numba.njit(**_HELPER)(function))


def specialises(function: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Register a selector, which gets the types of a call and returns the body to compile."""
    return cast(
        Callable[[_Function], _Function], overload(function, jit_options=_INLINE, strict=False)
    )


def implements(hook: Callable[..., Any], cls: type) -> Callable[[_Function], _Function]:
    """Make a function the compiled body of ``hook`` for first arguments of class ``cls``."""

    def register(function: _Function) -> _Function:
        def select(*arguments: Any) -> Any:
            return function if getattr(arguments[0], "instance_class", None) is cls else None

        specialises(hook)(select)
        return function

    return register


def either(kind: type, if_so: Callable[..., Any], if_not: Callable[..., Any]) -> Callable[..., Any]:
    """A compiled function with two bodies, chosen by the Numba type of its first argument."""

    def function(*arguments: Any) -> Any:
        raise NotImplementedError

    specialises(function)(lambda *kinds: if_so if isinstance(kinds[0], kind) else if_not)
    return function


def unless_none(function: Callable[..., Any], result: Any = None) -> Callable[..., Any]:
    """``function``, compiled; but just ``result`` where its first argument is None."""
    return either(numba.types.NoneType, lambda *arguments: result, function)


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    n_bytes = (
        int(math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    )
    raw = np.zeros(n_bytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + n_bytes].view(dtype).reshape(shape)
