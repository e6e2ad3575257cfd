"""The rollout loop. It is compiled once, and calls every stage's kernel through a function pointer.

Consecutive stages that are partitioned alike form a *segment*, which may run on into the next tick.
A segment is run whole on one stripe of agents, or one tile of worlds, while that is in the cache.
Independent worlds are divided among the threads once. Otherwise the threads meet after each segment.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled import lockstep
from rlmg_envs.compiled.jit import inline, kernel, subroutine
from rlmg_envs.compiled.lanes import intrinsic
from rlmg_envs.compiled.memory import get
from rlmg_envs.compiled.references import describe_type, get_numba_type, wrap_address
from rlmg_envs.compiled.threads import claim

BY_AGENT, BY_WORLD, EVERY_PART, LEADER = range(4)
"""How a call is partitioned. The last two get all worlds and agents."""
CALL = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("function", "state", "mode", "segment_length", "only_ended", "only_last"),
            *("world_start", "world_stop", "agent_start", "agent_stop"),
        )
    ]
)
_INDEX_BITS = 24  # A position is a tick and, in these low bits, the index of a call.
_INDEX_MASK = (1 << _INDEX_BITS) - 1


class Span(NamedTuple):
    """The work of one call. Worlds and agents count from the stage's own first."""

    tick: int
    """Counts from the start of the chunk. A kernel adds its own clock."""
    world_start: int
    world_stop: int
    agent_start: int
    agent_stop: int
    thread: int
    """Indexes a `ScratchPool`."""
    part: int
    part_count: int
    """In lockstep, a tick is cut into this many parts. Otherwise it is 1, and ``part`` is 0."""


SPAN_TYPE = typeof(Span(*[0] * len(Span._fields)))


class Schedule(NamedTuple):
    """The calls of a tick, and how their work is divided."""

    calls: Array
    """``[call]`` of `CALL`."""
    ended: Array
    """``[world]``: a call that is ``only_ended`` is made for each world that is marked."""
    world_cuts: Array
    """``[thread + 1]``"""
    tile_size: int
    agent_cuts: Array
    """``[stripe + 1]``"""
    first_stripes: Array
    """``[part + 1]``"""
    spin_limit: int
    signals: Array
    """``[part, ...]``, for `lockstep`."""


def _build_schedule_type() -> Any:
    cuts, signals = np.zeros(0, np.int64), np.zeros((0, 0), np.int64)
    example = Schedule(np.zeros(0, CALL), np.zeros(0, bool), cuts, 0, cuts, cuts, 0, signals)
    return get_numba_type(describe_type(example, False))


_SCHEDULE_TYPE = _build_schedule_type()


@intrinsic
def _load_schedule(typing: Any, address: Any) -> Any:
    return _SCHEDULE_TYPE(types.int64), lambda _, builder, __, args: wrap_address(builder, *args)


@intrinsic
def _call_kernel(typing: Any, function: Any, state: Any, span: Any) -> Any:
    """Call ``function(state, span)`` by Numba's own convention, so that its exceptions propagate."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        convention, parameters = context.call_conv, (_SCHEDULE_TYPE, SPAN_TYPE)
        function_type = convention.get_function_type(types.none, parameters)
        callee = builder.inttoptr(arguments[0], function_type.as_pointer())
        values = wrap_address(builder, arguments[1]), arguments[2]
        status, _ = convention.call_function(builder, callee, types.none, parameters, values)
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)

    return types.none(types.int64, types.int64, SPAN_TYPE), build


@inline
def _run_clipped(schedule: Schedule, index: int, tick: int, span: Span) -> None:
    """Call ``index``, on those of its worlds and agents that lie in ``span``."""
    call, workers = schedule.calls[np.uint64(index)], (span.thread, span.part, span.part_count)
    first, stop = max(span.world_start, call.world_start), min(span.world_stop, call.world_stop)
    agent_start = max(span.agent_start, call.agent_start) - call.agent_start
    agent_stop = min(span.agent_stop, call.agent_stop) - call.agent_start
    step = 1 if call.only_ended else stop - first
    while first < stop and agent_start < agent_stop:
        if not call.only_ended or get(schedule.ended, first):
            world = first - call.world_start
            ranges = world, world + step, agent_start, agent_stop
            _call_kernel(call.function, call.state, Span(tick, *ranges, *workers))
        first += step


@inline
def _run_calls(schedule: Schedule, index: int, tick_count: int, span: Span) -> None:
    """One segment, from call ``index`` of ``span.tick``, on the worlds and agents of ``span``."""
    calls, tick, is_idle = schedule.calls, span.tick, False
    is_whole = span.world_stop - span.world_start == len(schedule.ended)
    is_whole &= span.agent_stop - span.agent_start == schedule.agent_cuts[-1]
    for _ in range(calls[np.uint64(index)].segment_length):
        call = calls[np.uint64(index)]
        if not call.only_ended:
            is_idle = False
        elif not is_idle:
            is_idle = True
            for world in range(span.world_start, span.world_stop):
                is_idle &= not get(schedule.ended, world)
        if call.only_last and tick + 1 < tick_count:
            pass
        elif is_whole and not call.only_ended:  # Clipping would outlast a small world's kernel.
            ranges = 0, call.world_stop - call.world_start, 0, call.agent_stop - call.agent_start
            workers = span.thread, span.part, span.part_count
            _call_kernel(call.function, call.state, Span(tick, *ranges, *workers))
        elif not is_idle:
            _run_clipped(schedule, index, tick, span)
        index += 1
        if index == len(calls):
            index, tick = 0, tick + 1
            if tick == tick_count:
                return


@subroutine
def _run_segment(schedule: Schedule, index: int, tick_count: int, span: Span) -> None:
    """One part of a segment. ``span`` has the part's worlds."""
    mode, cuts = schedule.calls[index].mode, schedule.agent_cuts
    stripe, stop = schedule.first_stripes[span.part], schedule.first_stripes[span.part + 1]
    if mode != BY_AGENT:
        stripe, stop = 0, 1
    while stripe < stop:
        agents = (cuts[stripe], cuts[stripe + 1]) if mode == BY_AGENT else (cuts[0], cuts[-1])
        worlds, workers = (span.world_start, span.world_stop), span[5:]
        _run_calls(schedule, index, tick_count, Span(span.tick, *worlds, *agents, *workers))
        stripe += 1


@inline
def _run_tile(schedule: Schedule, tick_count: int, start: int, stop: int, thread: int) -> None:
    """All ticks of some worlds. In lockstep, thread 0 leads, and the others take one part each."""
    calls, signals, part_count = schedule.calls, schedule.signals, len(schedule.signals)
    role, tick, index = thread if part_count > 1 else 0, 0, 0
    while True:
        turn = tick << _INDEX_BITS | index
        if role:
            turn = lockstep.wait_for_turn(signals, turn, schedule.spin_limit)
            tick, index = turn >> _INDEX_BITS, turn & _INDEX_MASK
        if tick >= tick_count:
            return
        mode = calls[index].mode
        if not role and part_count > 1 and mode != LEADER:
            lockstep.open_turn(signals, turn)
        for part in range(role, role + 1 if role else 1 if mode == LEADER else part_count):
            if part == 0 or lockstep.claim_part(signals, role, part, turn):
                is_cut = mode == BY_WORLD and part_count > 1
                first = schedule.world_cuts[part] if is_cut else start
                last = schedule.world_cuts[part + 1] if is_cut else stop
                span = Span(tick, first, last, 0, 0, thread, part, part_count)
                _run_segment(schedule, index, tick_count, span)
                if part:
                    lockstep.finish_part(signals, part, turn)
        index += calls[index].segment_length
        if index >= 2 * len(calls):  # The only segment has run every tick.
            return
        if index >= len(calls):
            index, tick = index - len(calls), tick + 1


@kernel
def run_schedule(queue: Array, thread: int, address: int, tick_count: int) -> None:
    """Run ``tick_count`` ticks of the `Schedule` at ``address``, on one of several threads."""
    schedule = _load_schedule(address)
    cuts = schedule.world_cuts
    is_shared = len(schedule.signals) > 1 or len(cuts) == 2
    while True:
        task = 0 if is_shared else claim(queue, thread, len(cuts) - 1)
        if task < 0:
            return
        start, stop = (cuts[0], cuts[-1]) if is_shared else (cuts[task], cuts[task + 1])
        while start < stop:
            _run_tile(schedule, tick_count, start, min(start + schedule.tile_size, stop), thread)
            start += schedule.tile_size
        if is_shared:
            return
