"""Running plans of jobs on any executor, keeping each result as it arrives.

A *plan* is a generator that yields one job at a time and is sent that job's result. Plans run side
by side. Only the calling process touches the run directory, so workers need no shared disk.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from threading import Event
from typing import Any, TypeAlias, TypeVar

from rlmg_agents.runs.files import Record, StorageError
from rlmg_agents.runs.portable import PortableCall
from rlmg_agents.runs.progress import Progress, Reporting, Shown, stop_signal
from rlmg_agents.runs.run_directory import UNFINISHED, RunDirectory
from rlmg_envs.base.limits import release_reservation, run_within_memory
from rlmg_envs.compiled.threads import MAX_THREADS, thread_limit

_Result = TypeVar("_Result")
_JOBS_IN_FLIGHT, _MAX_FILES = 1024, 1000
_WAIT_TIMEOUT = 0.2  # Seconds. On Windows, Ctrl-C cannot interrupt a wait that has no timeout.


@dataclass(frozen=True)
class Job:
    name: str
    """Unique in its run directory. A result stored under this name is used instead of the work."""
    work: Callable[[], Record]
    """Must be picklable, for executors with other processes."""
    version: int = 0
    """Increment it when the same work begins to give other results. Older ones are then redone."""
    is_ready: Callable[[], bool] = bool
    """Whether ``work`` would return at once, so that the calling thread can skip the executor."""


Plan: TypeAlias = Generator[Job, Record, _Result]


class StoredOnly(Executor):
    """An executor that does no work, for reading a run without adding to it."""

    def submit(self, *arguments: Any, **options: Any) -> Future[Any]:
        raise StorageError(UNFINISHED)


def run_jobs(
    jobs: Sequence[Job],
    run_directory: RunDirectory | None = None,
    executor: Executor | None = None,
    progress: Shown = None,
    is_serial: bool = False,
) -> list[Record]:
    """Return the results of independent ``jobs``, in order.

    Over `_MAX_FILES` jobs are run and stored in bundles. With ``is_serial`` and no ``executor``,
    they run one at a time.
    """
    size = 2 * len(jobs) // _MAX_FILES
    if len(jobs) <= _MAX_FILES or (
        run_directory and any(run_directory.has_checkpoint(job.name) for job in jobs)
    ):
        size = 1

    def plan(bundle: Sequence[Job]) -> Plan[list[Record]]:
        if size == 1:
            return [(yield bundle[0])]
        name, works = f"{bundle[0].name}_and_{len(bundle) - 1}_more", [job.work for job in bundle]
        bundle_record = yield Job(name, partial(_run_bundle, works), bundle[0].version)
        records = [Record(facts) for facts in bundle_record.facts["jobs"]]
        for name, array in bundle_record.arrays.items():
            index, _, array_name = name.partition("/")
            records[int(index)].arrays[array_name] = array
        return records

    plans = [plan(jobs[start : start + size]) for start in range(0, len(jobs), size)]
    with Reporting(progress, "runs") as report:
        in_jobs = report and (lambda done, _: report(min(done * size, len(jobs)), len(jobs)))
        return list(
            chain(*run_plans(plans, len(plans), run_directory, executor, in_jobs, is_serial))
        )


def _run_bundle(works: list[Callable[[], Record]]) -> Record:
    bundle_record = Record({"jobs": []})
    for index, work in enumerate(works):
        record = run_within_memory(work)
        bundle_record.facts["jobs"].append(record.facts)
        bundle_record.add(str(index), record.arrays)
    return bundle_record


def run_plans(
    plans: Sequence[Plan[_Result]],
    n_jobs: int,
    run_directory: RunDirectory | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    is_serial: bool = False,
) -> list[_Result]:
    """Return each plan's result. By default the jobs run on threads, one for each core."""
    results: dict[int, _Result] = {}
    running: dict[Future[Record], tuple[int, Job]] = {}
    n_done = 0

    def store(job: Job, record: Record) -> Record:
        if run_directory:
            run_directory.save_checkpoint(job.name, record, job.version)
        return record

    def advance(index: int, record: Any) -> None:
        """Run a plan up to its next job that has no stored result."""
        nonlocal n_done
        while True:
            n_done += record is not None
            if progress:
                progress(n_done, n_jobs)
            try:
                job = plans[index].send(record)
            except StopIteration as end:
                results[index] = end.value
                return
            record = run_directory.load_checkpoint(job.name, job.version) if run_directory else None
            if record is None and job.is_ready():
                record = store(job, job.work())
            if record is None:
                running[submit(job.work, len(plans) - len(results))] = index, job
                return

    def collect() -> None:
        for future in wait(running, _WAIT_TIMEOUT, FIRST_COMPLETED).done:
            index, job = running.pop(future)
            advance(index, store(job, future.result()))

    release_reservation()  # If the caller is itself a job, these jobs must not wait for it.
    with _open_submitter(executor, is_serial) as submit:
        try:
            for index in range(len(plans)):
                advance(index, None)
                while len(running) >= (_JOBS_IN_FLIGHT if executor else 4 * MAX_THREADS):
                    collect()
            while running:
                collect()
        finally:
            for future in running:
                future.cancel()
    return [results[index] for index in range(len(plans))]


@contextmanager
def _open_submitter(
    executor: Executor | None, is_serial: bool
) -> Iterator[Callable[..., Future[Record]]]:
    if executor is not None:
        yield lambda work, n_plans: executor.submit(_run_job, PortableCall(work), 1)
        return
    # Kernels release the GIL, so threads use every core with no processes to start or to orphan.
    stop = Event()
    pool = ThreadPoolExecutor(
        1 if is_serial else MAX_THREADS, "rlmg-job", partial(stop_signal.set, stop)
    )
    try:
        yield lambda work, n_plans: pool.submit(_run_job, work, MAX_THREADS // n_plans)
    finally:
        stop.set()
        pool.shutdown(wait=False)  # A thread that is compiling cannot stop until it has finished.


def _run_job(work: Callable[[], Record], n_threads: int) -> Record:
    with thread_limit(n_threads), Reporting(False, ""):
        return run_within_memory(work)
