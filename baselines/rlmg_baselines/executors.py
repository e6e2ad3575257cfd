"""Executors other than the default threads: a Dask cluster, and local processes."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from threading import Thread
from typing import Any

from rlmg_envs.base.class_names import RLMG_PACKAGES
from rlmg_envs.base.extras import needs
from rlmg_envs.base.libraries import hash_sources
from rlmg_envs.compiled.threads import MAX_THREADS

_TIMEOUT_SECONDS = 5
_MAX_WINDOWS_WORKERS = 61  # ProcessPoolExecutor raises ValueError above this.


@contextmanager
def cluster(address: str) -> Iterator[Executor]:
    """Yield an executor for the workers of the Dask scheduler at ``address``.

    The scheduler and its workers need this rlmg installed, and no shared disk.
    """
    with needs("cluster"):
        from distributed import Client

    try:
        client = Client(address, timeout=_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise ConnectionError(
            f"no Dask scheduler answered at {address} within {_TIMEOUT_SECONDS} seconds; give an "
            "address such as tcp://HOST:8786, or leave --scheduler out to use this machine"
        ) from None
    with client:
        _require_same_release(client, address)
        yield client.get_executor(pure=False)


def _require_same_release(client: Any, address: str) -> None:
    """Raise ConnectionError unless the scheduler and workers of ``client`` run this rlmg."""

    def find_mismatches(function: Callable[[Any], str], argument: Any) -> set[str]:
        worker_results = client.run(function, argument).values()
        return {client.run_on_scheduler(function, argument), *worker_results} - {function(argument)}

    try:
        mismatches = find_mismatches(version, "rlmg")
    except PackageNotFoundError:
        mismatches = {"none"}
    # The commits between two releases share a version number.
    if not mismatches and find_mismatches(hash_sources, RLMG_PACKAGES):
        mismatches = {"that version with different source code"}
    if mismatches:
        raise ConnectionError(
            f"the Dask scheduler at {address} and each of its workers need rlmg {version('rlmg')}, "
            f"and one has {mismatches.pop()}; install it there, and start them again"
        )


@contextmanager
def processes() -> Iterator[Executor]:
    """Yield a pool of one process per core, for jobs that hold the GIL. Exiting terminates them."""
    earlier = set(multiprocessing.active_children())
    worker_count = (
        min(MAX_THREADS, _MAX_WINDOWS_WORKERS) if sys.platform == "win32" else MAX_THREADS
    )
    pool = ProcessPoolExecutor(
        worker_count, multiprocessing.get_context("spawn"), _exit_with_parent
    )
    try:
        yield pool
    finally:
        for worker in set(multiprocessing.active_children()) - earlier:
            worker.terminate()
        pool.shutdown(cancel_futures=True)


def _exit_with_parent() -> None:
    """In a worker: leave Ctrl-C to the parent, and end with it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    Thread(target=watch, daemon=True).start()
