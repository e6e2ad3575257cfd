"""Counters that threads share, in int64 arrays."""

import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rlmg_envs.compiled.lanes import intrinsic
from rlmg_envs.compiled.memory import address

LINE = 16
"""Counters lie this far apart, 128 bytes, so that threads do not contend for cache lines."""


def _atomic(operation: Callable[[Any, Any, Any], Any]) -> Any:
    """An intrinsic ``(counters, index, value)``, from IR for ``(builder, pointer, value)``."""

    def typer(typing: Any, counters: Any, index: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array, offset, operand = arguments
            pointer = address(context, builder, counters, array, offset, ir.IntType(64)(1))
            return operation(builder, pointer, operand)

        return types.int64(counters, types.int64, types.int64), build

    return intrinsic(typer)


read = _atomic(lambda builder, pointer, _: builder.load_atomic(pointer, "acquire", 8))
add = _atomic(lambda builder, pointer, count: builder.atomic_rmw("add", pointer, count, "acq_rel"))
raise_to = _atomic(lambda builder, pointer, to: builder.atomic_rmw("max", pointer, to, "acq_rel"))
publish = _atomic(
    lambda builder, pointer, value: builder.store_atomic(value, pointer, "release", 8) and value
)


@intrinsic
def give_way(typing: Any) -> Any:
    """Let the system run another thread on this core."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [])

    return types.none(), build
