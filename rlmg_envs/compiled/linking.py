"""Linking the short kernels of a single world into one, in a long run, where calls would take half the time.

It reuses their compiled code, so it costs only LLVM's optimization, and is cached like any kernel.
"""

import zlib
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from rlmg_envs.compiled.executor import SPAN_TYPE, Span
from rlmg_envs.compiled.lanes import intrinsic
from rlmg_envs.compiled.references import Constant, as_constant, load_field
from rlmg_envs.compiled.stages import Stage, StageKernel

_MAXIMUM_MICROSECONDS = 0.5  # A longer kernel gains nothing.
_kernels: dict[int, StageKernel] = {}


class _LinkedState(NamedTuple):
    calls: tuple[tuple[Constant, tuple[Any, ...], int], ...]
    """For each stage: its key in ``_kernels``, its state and its number of agents."""


@intrinsic
def _call_inline(typing: Any, linked_type: Any, tick: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        convention, index_type = context.call_conv, arguments[1].type
        calls = cgutils.unpack_tuple(
            builder, load_field(context, builder, linked_type, arguments[0], 0)
        )
        for call, (key, state_type, _) in zip(calls, linked_type.types[0], strict=True):
            result = _kernels[key.literal_value].compile(state_type)
            context.add_linking_libs([result.library])
            _, state, agent_count = cgutils.unpack_tuple(builder, call)
            span = [
                arguments[1],
                *map(index_type, (0, 1, 0)),
                agent_count,
                *map(index_type, (0, 0, 1)),
            ]
            values = state, context.make_tuple(builder, SPAN_TYPE, span)
            callee = context.declare_function(builder.module, result.fndesc)
            status, _ = convention.call_function(
                builder, callee, types.none, (state_type, SPAN_TYPE), values, ("alwaysinline",)
            )
            with builder.if_then(status.is_error, likely=False):
                convention.return_status_propagate(builder, status)

    return types.none(linked_type, types.int64), build


@StageKernel
def _run_linked(state: _LinkedState, span: Span) -> None:
    _call_inline(state, span.tick)


def _is_linkable(stage: Stage) -> bool:
    return stage.microseconds < _MAXIMUM_MICROSECONDS and not (stage.only_ended or stage.only_last)


def link_stages(stages: Sequence[Stage], agent_count: int) -> list[Stage]:
    """Return ``stages`` with the short ones linked, for one thread and one world of ``agent_count``."""
    linked_stages: list[Stage] = []
    for is_linkable, iterator in groupby(stages, _is_linkable):
        group, calls = list(iterator), []
        if not is_linkable or len(group) == 1:
            linked_stages += group
            continue
        for stage in group:
            key = Constant(zlib.crc32(stage.function.name.encode()))
            _kernels[key] = stage.function
            calls.append(
                (key, stage.state or (), as_constant(len(stage.agents or range(agent_count))))
            )
        linked_stages.append(Stage(_run_linked, group[0].phase, _LinkedState(tuple(calls))))
    return linked_stages
