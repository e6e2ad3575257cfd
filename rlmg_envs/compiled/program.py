"""Running a list of stages: consecutive kernels in one call of the executor, and Python between them."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled import lockstep
from rlmg_envs.compiled.executor import (
    BY_AGENT,
    BY_WORLD,
    CALL,
    EVERY_PART,
    LEADER,
    Schedule,
    run_schedule,
)
from rlmg_envs.compiled.lanes import LANES
from rlmg_envs.compiled.linking import link_stages
from rlmg_envs.compiled.references import describe_type, get_numba_type, pack
from rlmg_envs.compiled.stages import Split, Stage
from rlmg_envs.compiled.threads import alone, in_parallel, threads_for

SPECIALIZATION_MICROSECONDS = 100_000
"""After this much work in one process, kernels are compiled again for their `Constant` fields, and linked."""
_STRIPE_SIZE = 1024  # Agents whose state stays in the nearest caches from one stage to the next.
_MINIMUM_TASK_SIZE = 32  # Agents for one thread. With fewer, threads contend for cache lines.
_MINIMUM_PART_MICROSECONDS = 2.5  # The work that repays one barrier.
_CALL_MICROSECONDS = 0.01
_POLLS_PER_MICROSECOND, _TIMEOUT_MICROSECONDS = 2000, 500
_UNUSED_QUEUE = alone()

_workloads: Counter[Hashable] = Counter()
"""Estimated microseconds so far, for each sequence of specialized kernels."""


class _Plan:
    """Some kernels, laid out for the executor on ``thread_count`` threads."""

    def __init__(self, sequence: "_KernelSequence", thread_count: int) -> None:
        stages, (world_count, agent_count) = sequence.stages, sequence.shape
        part_count = thread_count if sequence.is_lockstep else 1
        block_size, block_count = sequence.block_size, sequence.block_count
        world_cuts = np.arange(thread_count + 1) * block_count // thread_count * block_size
        tile_size = max(1, _STRIPE_SIZE // agent_count // block_size) * block_size
        tile_size = world_count if sequence.is_lockstep else tile_size
        is_striped = tile_size == 1 and (part_count > 1 or agent_count > _STRIPE_SIZE)
        if sequence.is_specialized and world_count == thread_count == 1 and not is_striped:
            stages = link_stages(stages, agent_count)
        modes = [_choose_mode(stage, is_striped, part_count, world_count) for stage in stages]

        self._allocations: list[Any] = []
        self._pointers: dict[int, tuple[int, Array]] = {}
        states = tuple(stage.state for stage in stages)
        self.words = pack(states, thread_count, self._allocations)
        state_types = [_choose_state_type(stage, sequence.is_specialized) for stage in stages]
        state_address = self.words.ctypes.data
        calls = np.zeros(len(stages), CALL)
        for index, (stage, state_type) in enumerate(zip(stages, state_types, strict=True)):
            worlds, agents = stage.worlds or range(world_count), stage.agents or range(agent_count)
            calls[index] = (
                *(stage.function.get_address(state_type), state_address, modes[index]),
                *(_measure_segment(modes, index), stage.only_ended, stage.only_last),
                *(worlds.start, worlds.stop, agents.start, agents.stop),
            )
            state_address += 8 * state_type.word_count

        timeout = _TIMEOUT_MICROSECONDS + 2 * sequence.microseconds
        self.schedule = Schedule(
            calls,
            sequence.ended,
            np.minimum(world_cuts, world_count),
            tile_size,
            *_cut_stripes(stages, agent_count, part_count if is_striped else 0, part_count),
            int(_POLLS_PER_MICROSECOND * timeout),
            lockstep.create_signals(part_count),
        )
        self._allocations.append(pack(self.schedule, thread_count, self._allocations))
        self.addresses = [self._allocations[-1].ctypes.data] * thread_count

    def run(self, tick_count: int) -> None:
        if len(self.addresses) == 1:
            run_schedule(_UNUSED_QUEUE, 0, self.addresses[0], tick_count)
        else:
            lockstep.reset_signals(self.schedule.signals)
            in_parallel(self._run_thread, self.addresses, tick_count)

    def find_pointers(self, array: Array) -> tuple[int, Array]:
        """Return the address of ``array``, which a stage holds, and the indices of `words` that equal it."""
        if id(array) not in self._pointers:
            address = array.ctypes.data
            self._pointers[id(array)] = address, np.flatnonzero(self.words == address)
        return self._pointers[id(array)]

    def _run_thread(self, queue: Array, thread: int, address: int, tick_count: int) -> None:
        signals = self.schedule.signals
        try:
            run_schedule(queue, thread, address, tick_count)
        except BaseException:
            lockstep.abort(signals, thread % len(signals))
            raise
        finally:
            if not thread:
                lockstep.close(signals)


def _choose_state_type(stage: Stage, is_specialized: bool) -> Any:
    """The specialized type of the state, if that is due or costs no compilation."""
    state_type = get_numba_type(describe_type(stage.state, True))
    if is_specialized or stage.function.is_cached(state_type):
        return state_type
    return get_numba_type(describe_type(stage.state, False))


def _choose_mode(stage: Stage, is_striped: bool, part_count: int, world_count: int) -> int:
    if is_striped and stage.split is Split.AGENTS and not stage.only_ended:
        return BY_AGENT
    if part_count > 1 and stage.split is Split.PARTS:
        return EVERY_PART
    is_divisible = part_count > 1 and world_count > 1 and stage.split is not Split.NONE
    return BY_WORLD if is_divisible else LEADER


def _measure_segment(modes: list[int], start: int) -> int:
    """How many calls from ``start`` run with no barrier, counting on into the next tick."""
    if modes[start] == EVERY_PART:  # Its next stage may need the results of every part.
        return 1
    following = modes[start:] + modes[:start]
    return next((count for count, mode in enumerate(following) if mode != modes[start]), 2**60)


def _cut_stripes(
    stages: Sequence[Stage], agent_count: int, striped_part_count: int, part_count: int
) -> tuple[Array, Array]:
    """The bounds of the stripes, and each part's first. No bound divides a stage's block of lanes."""
    if not striped_part_count:
        return np.array([0, agent_count]), np.zeros(part_count + 1, np.int64)
    starts = sorted({0, *(s.agents.start for s in stages if s.agents and s.split is Split.AGENTS)})

    def align(agent: int) -> int:
        return agent - (agent - starts[bisect_right(starts, agent) - 1]) % LANES

    bounds = [align(agent_count * part // part_count) for part in range(part_count)]
    cuts: list[int] = []
    first_stripes = [0]
    for start, stop in pairwise([*bounds, agent_count]):
        cuts += map(align, range(start, stop, _STRIPE_SIZE))
        first_stripes.append(len(cuts))
    return np.array([*cuts, agent_count]), np.array(first_stripes)


class _KernelSequence:
    """Consecutive compiled stages, with a plan for each number of threads that they have run on."""

    def __init__(self, stages: list[Stage], ended: Array, agent_count: int) -> None:
        self.stages, self.ended = stages, ended
        self.shape: tuple[int, int] = len(ended), agent_count
        costs = dict.fromkeys(Split, 0.0)
        for stage in [stage for stage in stages if not stage.only_ended] or stages:
            costs[stage.split] += stage.microseconds
        self.microseconds = sum(costs.values()) + _CALL_MICROSECONDS * len(stages)
        is_coupled = any(stage.split in (Split.PARTS, Split.NONE) for stage in stages)
        self.block_size = LANES if any(s.split is Split.WORLD_BLOCKS for s in stages) else 1
        """Tiles and threads divide the worlds in multiples of this."""
        self.block_count = -(-len(ended) // self.block_size)
        self.is_lockstep = is_coupled or len(ended) == 1
        if self.is_lockstep:
            work = costs[Split.AGENTS] + costs[Split.PARTS] + costs[Split.WORLDS] * (len(ended) > 1)
            work += costs[Split.WORLD_BLOCKS]
            barrier_count = 1 + 2 * is_coupled
            self._task_count = int(work / (_MINIMUM_PART_MICROSECONDS * barrier_count))
        else:
            self._task_count = min(self.block_count, len(ended) * agent_count // _MINIMUM_TASK_SIZE)
        self._plans: dict[int, _Plan] = {}
        self._key = tuple((stage.function, describe_type(stage.state, True)) for stage in stages)
        self.is_specialized = _workloads[self._key] >= SPECIALIZATION_MICROSECONDS

    def prepare(self, tick_count: int) -> None:
        if not self.is_specialized:
            _workloads[self._key] += int(tick_count * self.microseconds)
            if _workloads[self._key] >= SPECIALIZATION_MICROSECONDS:
                self.is_specialized, self._plans = True, {}
        self.get_plan(tick_count)

    def get_plan(self, tick_count: int) -> _Plan:
        thread_count = 1
        if self._task_count > 1:
            thread_count = threads_for(self._task_count, tick_count * self.microseconds)
        if thread_count not in self._plans:
            self._plans[thread_count] = _Plan(self, thread_count)
        return self._plans[thread_count]

    def run(self, tick_count: int) -> None:
        self.get_plan(tick_count).run(tick_count)

    def bind_tick(self) -> Callable[[], None]:
        """Return a function that plays one tick, with no lookup if one thread always does that."""
        if self._task_count > 1:
            return partial(self.run, 1)
        return partial(run_schedule, _UNUSED_QUEUE, 0, self.get_plan(1).addresses[0], 1)


class Program:
    """The stages of a tick, in order. ``ended`` is ``[world]``, for those that are ``only_ended``.

    After an exception in a Python stage, the next `run` continues from that stage.
    """

    def __init__(self, stages: Sequence[Stage], ended: Array, agent_count: int) -> None:
        self.python_owners = list(dict.fromkeys(s.owner for s in stages if s.state is None))
        """Empty if every stage is compiled."""
        self.step_index = 0
        """How much of a tick was done before an exception."""
        self.is_inconsistent = False
        """Whether a kernel has raised an exception, which may have left any part of a tick undone."""
        self._ended, self._sequences = ended, []
        clocks = {id(stage.clock): stage.clock for stage in stages if stage.clock is not None}
        self._clocks = [clock.data for clock in clocks.values()]  # Faster to index than arrays.
        self._steps: list[tuple[Callable[[], None], bool]] = []
        self._is_python: list[bool] = []
        self._structure = [s.phase for s in stages if s.state is None]
        for is_compiled, iterator in groupby(stages, lambda stage: stage.state is not None):
            group = list(iterator)
            if is_compiled:
                self._sequences.append(_KernelSequence(group, ended, agent_count))
                function = partial(self._sequences[-1].run, 1)
                self._steps.append((function, all(stage.only_ended for stage in group)))
            else:
                self._steps += [(stage.function, stage.only_ended) for stage in group]
            self._is_python += [False] if is_compiled else [True] * len(group)
        self.microseconds = sum(sequence.microseconds for sequence in self._sequences)
        """A rough cost of one tick's kernels."""
        self._is_compiled = len(self._steps) == len(self._sequences) == 1

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is None, because it holds addresses. Its owner builds it again."""
        return type(None), ()

    def discard_tick(self) -> None:
        """Forget any tick that an exception has left unfinished."""
        self.step_index, self.is_inconsistent = 0, False

    def resume_from(self, previous: "Program") -> None:
        """Take over any tick that ``previous`` has left unfinished."""
        if not previous.step_index or previous.is_inconsistent:
            return
        if previous._structure != self._structure:
            raise RuntimeError(
                "an exception has cut the last tick short, and the policies have changed since; "
                "restore() a checkpoint, or start again"
            )
        # Kernels may have been added or removed, so find the Python stage that raised.
        python_count = sum(previous._is_python[: previous.step_index])
        self.step_index = int(np.flatnonzero(self._is_python)[python_count])

    def prepare(self, tick_count: int) -> None:
        """Compile what ``tick_count`` more ticks need."""
        indices = [index for index, is_python in enumerate(self._is_python) if not is_python]
        for index, sequence in zip(indices, self._sequences, strict=True):
            sequence.prepare(tick_count)
            self._steps[index] = sequence.bind_tick(), self._steps[index][1]
        if not run_schedule.overloads:  # type: ignore[attr-defined]
            run_schedule.compile("(int64[::1], int64, int64, int64)")  # type: ignore[attr-defined]

    def run(self, tick_count: int = 1) -> None:
        """Play ``tick_count`` ticks, which must be 1 unless every stage is compiled."""
        index = self.step_index
        try:
            if self._is_compiled:
                self._sequences[0].run(tick_count)
            else:
                for function, only_ended in self._steps[index:]:
                    if not only_ended or 1 in self._ended.tobytes():  # Faster than any().
                        function()
                    index += 1
        except BaseException:
            self.step_index, self.is_inconsistent = index, self._is_python[index:][:1] != [True]
            raise
        self.step_index, self.is_inconsistent = 0, False
        self.advance_clocks(tick_count)

    def advance_clocks(self, tick_count: int) -> None:
        """Add ``tick_count`` to the clock of each stage that has one."""
        for clock in self._clocks:
            clock[0] += tick_count

    def run_into(self, array: Array, substitute: Array) -> None:
        """One compiled tick that writes to ``substitute`` in place of ``array``, which saves a copy."""
        plan = self._sequences[0].get_plan(1)
        address, indices = plan.find_pointers(array)
        plan.words[indices] = substitute.ctypes.data
        try:
            self.run()
        finally:
            plan.words[indices] = address
