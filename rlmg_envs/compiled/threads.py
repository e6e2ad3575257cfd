"""Spreading a kernel over ordinary threads, which survive a fork where Numba's OpenMP layer dies.

``NUMBA_NUM_THREADS`` sets how many. No result depends on it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.atomics import LINE, add
from rlmg_envs.compiled.jit import inline
from rlmg_envs.compiled.pool import MAX_THREADS as MAX_THREADS
from rlmg_envs.compiled.pool import Job, pool

_MIN_SHARED_MICROSECONDS = 40  # Less work does not repay a second thread.
_MICROSECONDS_PER_THREAD = 50  # Waking one costs about this much.
_limit = ContextVar("thread limit", default=MAX_THREADS)


@contextmanager
def thread_limit(n_threads: int) -> Iterator[None]:
    """Let the kernels that this thread calls use at most ``n_threads`` threads."""
    token = _limit.set(max(1, min(n_threads, MAX_THREADS)))
    try:
        yield
    finally:
        _limit.reset(token)


def threads_for(n_tasks: int, microseconds: float) -> int:
    """How many threads are worth waking for tasks that take about this long in all."""
    if microseconds < _MIN_SHARED_MICROSECONDS:
        return 1
    return min(_limit.get(), n_tasks, max(2, int(microseconds / _MICROSECONDS_PER_THREAD)))


alone = np.zeros(LINE, np.int64).copy
"""Gives the queue for a kernel that runs on this thread only."""


def in_parallel(work: Callable[..., None], scratches: list[Any], *arguments: Any) -> None:
    """Run ``work(queue, thread, scratch, *arguments)`` on one thread for each scratch space.

    The threads share out the tasks by calling `claim`.
    """
    if len(scratches) == 1:
        work(alone(), 0, scratches[0], *arguments)
        return
    queue = np.zeros(len(scratches) * LINE, np.int64)
    _finish(_submit(work, queue, scratches, arguments), work, queue, 0, scratches[0], *arguments)


def begin(work: Callable[..., None], scratches: list[Any], *arguments: Any) -> Callable[[], None]:
    """`in_parallel`, with the helpers going ahead. This thread joins in when the result is called."""
    queue = np.zeros(len(scratches) * LINE, np.int64)
    helpers = _submit(work, queue, scratches, arguments)
    return partial(_finish, helpers, work, queue, 0, scratches[0], *arguments)


def _submit(work: Any, queue: Array, scratches: list[Any], arguments: Any) -> list[Job]:
    jobs = [
        Job(partial(work, queue, thread, scratches[thread], *arguments))
        for thread in range(1, len(scratches))
    ]
    pool().post(jobs)
    return jobs


def _finish(helpers: list[Job], work: Callable[..., None], *arguments: Any) -> None:
    try:
        work(*arguments)
    finally:
        for helper in helpers:
            helper.settle()
    for helper in helpers:
        if helper.error:
            raise helper.error


class ScratchPool:
    """One scratch buffer for each thread, made by ``create`` when a thread first needs it."""

    def __init__(self, create: Callable[[], Any]) -> None:
        self._create = create
        self._buffers: list[Any] = []

    def __getitem__(self, thread: int) -> Any:
        return self.take(thread + 1)[thread]

    def take(self, thread_count: int) -> list[Any]:
        """The buffers of the first ``thread_count`` threads."""
        while len(self._buffers) < thread_count:
            self._buffers.append(self._create())
        return self._buffers[:thread_count]


@inline
def claim(queue: Array, thread: int, n_tasks: int) -> int:
    """This thread's next task, or -1 if none is left.

    Tasks are dealt out in turn, and a thread takes another's only when it has done its own. So from
    call to call a task's data mostly stays in one core's cache.
    """
    n_threads, owner = len(queue) // LINE, thread
    for _ in range(n_threads):
        task: int = add(queue, owner * LINE, n_threads) + owner
        if task < n_tasks:
            return task
        owner = owner + 1 if owner + 1 < n_threads else 0
    return -1
