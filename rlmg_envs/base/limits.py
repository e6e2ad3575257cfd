"""Refusing a job that cannot fit in memory, before any of it is allocated.

Jobs on concurrent threads reserve what they ask for, as resident memory does not yet show it.
Those that do not fit together run in turn.
"""

import gc
import math
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from threading import Condition
from typing import TypeVar

import psutil

from rlmg_envs.base.config import ConfigError

_Result = TypeVar("_Result")
_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_MIN_CHECKED_BYTES, _MIN_RESERVED_BYTES = 1e8, 1e6
_current_job: ContextVar[object] = ContextVar("current job", default=None)


class _Preempted(BaseException):
    """Unwinds a job to free its memory. Not an Exception, so that a user's code lets it pass."""


class _Reservations:
    """The bytes that each running job has asked for, in the order of their first requests."""

    def __init__(self) -> None:
        self._byte_counts: dict[object, float] = {}
        self._budget = 0
        self._changed = Condition()

    def reserve(self, job: object, byte_count: float) -> None:
        """If the request does not fit, the first job waits and any other is preempted.

        So no two jobs wait for each other.
        """
        with self._changed:
            if not self._byte_counts:
                self._budget = memory_left()
            self._byte_counts[job] = self._byte_counts.get(job, 0) + byte_count
            while len(self._byte_counts) > 1 and sum(self._byte_counts.values()) > self._budget:
                if job is not next(iter(self._byte_counts)):
                    raise _Preempted
                self._changed.wait()

    def release(self, job: object) -> float:
        """Drop the reservation of ``job``, and return its size in bytes."""
        if self._byte_counts.get(job, 0) > _MIN_CHECKED_BYTES:
            gc.collect()  # Reference cycles would keep its arrays resident.
        with self._changed:
            self._changed.notify_all()
            return self._byte_counts.pop(job, 0)

    def wait_until_free(self, byte_count: float) -> None:
        """Block until ``byte_count`` fits beside the reservations, or until there are none."""
        with self._changed:
            while self._byte_counts and sum(self._byte_counts.values(), byte_count) > self._budget:
                self._changed.wait()


_reservations = _Reservations()


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Raise `ConfigError`, naming ``job`` and ``remedy``, unless ``n_bytes`` more can be allocated."""
    fits = n_bytes <= _MIN_CHECKED_BYTES or n_bytes <= memory_left()
    if n_bytes > _MIN_RESERVED_BYTES and _current_job.get() is not None:
        # A request is refused only once its job is the only one that holds memory.
        _reservations.reserve(_current_job.get(), n_bytes if fits else math.inf)
    if fits:
        return
    gc.collect()
    if n_bytes > (free_bytes := memory_left()):
        raise ConfigError(
            f"{job} would need about {n_bytes / 1e9:.3g} GB of memory, and this process can take "
            f"only {free_bytes / 1e9:.3g} GB more; {remedy}"
        )


def run_within_memory(work: Callable[[], _Result]) -> _Result:
    """Return ``work()``, restarting it later if concurrent jobs hold the memory that it requires."""
    job = object()
    token = _current_job.set(job)
    try:
        while True:
            with suppress(_Preempted):
                return work()
            _reservations.wait_until_free(_reservations.release(job))
    finally:
        _reservations.release(job)
        _current_job.reset(token)


def release_reservation() -> None:
    """Stop other jobs from waiting for the current one, if there is one."""
    _reservations.release(_current_job.get())


def memory_left() -> int:
    """Return the bytes that this process can still allocate, under all memory limits."""
    process = psutil.Process()
    used = process.memory_info()
    available = [limit - used.rss for limit in (psutil.virtual_memory().total, *_group_limits())]
    if hasattr(process, "rlimit"):
        for kind, used_bytes in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                available.append(limit - used_bytes)
    return max(0, min(available))


def _group_limits() -> list[int]:
    """Return the memory limits of this process's control groups, which Docker and SLURM set."""
    limits = []
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        file = "memory.limit_in_bytes" if controllers else "memory.max"  # Versions 1 and 2.
        group = Path(name.lstrip("/"))
        for directory in (group, *group.parents):
            with suppress(OSError, ValueError):  # No such file, or "max".
                limits.append(int((_GROUPS / controllers / directory / file).read_text()))
    return limits
