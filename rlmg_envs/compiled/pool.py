"""Helper threads, which stay awake for a moment after each job.

To wake a thread, and to be woken by it in turn, takes as long as a few thousand animals' tick.
So both sides first wait in compiled code, without the GIL.
"""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock

import numba
import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.atomics import add, give_way, read
from rlmg_envs.compiled.jit import aligned_zeros, kernel

MAX_THREADS: int = numba.config.NUMBA_NUM_THREADS
_POLL_COUNT, _SPIN_LIMIT = 4000, 400_000  # Polls of a signal: about 2 and 200 microseconds.
_UNUSED_COUNTER = np.zeros(1, np.int64)
"""A counter that nobody waits on."""
_open: set["Job"] = set()


@kernel
def _wait(done: Array, signal: Array, value: int) -> None:
    """Raise ``done``, and wait a while for ``signal`` to leave a value."""
    add(done, 0, 1)
    for poll in range(1, _SPIN_LIMIT):
        if read(signal, 0, 0) != value:
            break
        if poll % _POLL_COUNT == 0:
            give_way()
    for _ in range(_POLL_COUNT):  # Whoever signalled is about to let go of the GIL.
        read(signal, 0, 0)


class Job:
    """A call that a helper may make, until it is settled."""

    def __init__(self, call: Callable[[], None]) -> None:
        self._call: Callable[[], None] | None = call
        self._lock, self.done = Lock(), np.zeros(1, np.int64)
        self.error: BaseException | None = None
        _open.add(self)

    def run(self) -> None:
        with self._lock:
            try:
                if self._call:
                    self._call()
            except BaseException as error:
                self.error = error
            self._close()

    def settle(self) -> None:
        """Wait for it to end, or withdraw it if it has not begun."""
        if self._call and self._lock.locked():
            _wait(_UNUSED_COUNTER, self.done, 0)
        if self._call:
            with self._lock:
                self._close()

    def _close(self) -> None:
        self._call = None
        _open.discard(self)


class _Pool:
    def __init__(self) -> None:
        _wait(
            _UNUSED_COUNTER, _UNUSED_COUNTER, -1
        )  # A helper must not be found compiling this at a fork.
        self._threads = ThreadPoolExecutor(max(1, MAX_THREADS - 1), "rlmg-kernel")
        self._jobs: deque[Job] = deque()
        self._n_posts = aligned_zeros(1, np.int64)
        self._idle: list[None] = []
        """One for each helper that will look for a job. Unlike a number, it needs no lock."""

    def post(self, jobs: list[Job]) -> None:
        self._jobs += jobs
        for _ in range(len(self._jobs) - len(self._idle)):
            self._idle.append(None)
            self._threads.submit(self._serve)
        self._n_posts[0] += 1

    def _serve(self) -> None:
        while True:
            self._idle.pop()
            try:
                job = self._jobs.popleft()
            except IndexError:
                return
            job.run()
            self._idle.append(None)
            n_posts = self._n_posts.item()
            _wait(job.done, self._n_posts, -1 if self._jobs else n_posts)


def _settle_all() -> None:
    """A forked child would wait for ever for a job that was running."""
    for job in list(_open):
        job.settle()


pool = cache(_Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_settle_all, after_in_child=pool.cache_clear)
