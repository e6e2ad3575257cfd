"""Playing the runs of a sweep as the worlds of one batch, where that gives the same results.

Each run is still a job of its own. The first job that plays its trial also plays those of the runs
that follow it, and their jobs then find their results ready.
"""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar
from functools import partial
from threading import Event, Lock
from typing import Any, Protocol, TypeVar

from rlmg_agents import Training
from rlmg_agents.runs.settings import identify_settings
from rlmg_envs.compiled.threads import MAX_THREADS, thread_limit

_Result = TypeVar("_Result")
_MIN_WORLD_COUNT, _MAX_WORLD_COUNT = 4, 1024
_MAX_WORLD_ROUNDS = 8_000_000  # Bounds the memory of the results that wait for their jobs.
_MAX_AGENT_ROUNDS = 10**9  # A few seconds, which is what an interruption can lose.
_MAX_STATE_BYTES = 2**24


class Batchable(Protocol):
    """What a `RunBatcher` needs of a trial."""

    @property
    def rounds(self) -> int: ...

    def get_batch_key(self) -> Hashable: ...

    def create_training(self) -> Training: ...


class BatchGroup:
    """The trials whose batch key equals that of ``trial``."""

    def __init__(self, trial: Batchable) -> None:
        self._trial = trial
        self.max_world_count: int | None = None
        """How many of their runs one batch may hold; None until `validate` is called."""

    def validate(self) -> int:
        """Raise `ConfigError` if these trials cannot be played, or else return `max_world_count`."""
        if self.max_world_count is None:
            self.max_world_count = _count_worlds(self._trial)
        return self.max_world_count


class BatchGroups:
    """Assigns trials to groups, and computes the batch key of each only once."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, BatchGroup] = {}
        self._by_id: dict[int, tuple[BatchGroup, Batchable]] = {}
        """The reference to each trial keeps its id unique."""

    def get_group(self, trial: Batchable) -> BatchGroup:
        """Return the group of ``trial``."""
        if id(trial) not in self._by_id:
            key = identify_settings(trial.get_batch_key())
            self._by_id[id(trial)] = self._by_key.setdefault(key, BatchGroup(trial)), trial
        return self._by_id[id(trial)][0]


class RunBatcher:
    """Shares batches among the jobs of ``runs``, each a trial and a seed, in one process."""

    def __init__(self, runs: Sequence[tuple[Batchable, int]], groups: BatchGroups) -> None:
        self._runs, self._groups, self._lock = runs, groups, Lock()
        self._batch_events: dict[tuple[int, Hashable], Event | None] = {}
        """By a run's index and a request: set when its batch has ended. None if it has no batch."""
        self._results: dict[tuple[int, Hashable], Any] = {}
        """Each is removed when its job takes it."""
        self._played_indices: set[int] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is None, so that a job in another process plays its run separately."""
        return type(None), ()

    def has_result(self, index: int) -> bool:
        """Return whether a batch has played run ``index``."""
        return index in self._played_indices

    def is_run(self, index: int, trial: Batchable, seed: int) -> bool:
        """Return whether ``trial`` and ``seed`` are those of run ``index``."""
        return self._runs[index][0] is trial and self._runs[index][1] == seed

    def play(self, index: int, request: Hashable, play_runs: Callable[[Any], list[Any]]) -> Any:
        """Return the result of run ``index``. Calls with an equal ``request`` have one ``play_runs``."""
        key = index, request
        if key not in self._results:
            with self._lock:
                members = [] if key in self._batch_events else self._list_members(index, request)
                keys = [(member, request) for member in members]
                self._batch_events.update(dict.fromkeys(keys, Event()))
                event = self._batch_events.setdefault(key, None)
            if event and members:
                self._play_batch(keys, play_runs, event)
            if event:
                event.wait()
        return self._results.pop(key) if key in self._results else play_runs([self._runs[index]])[0]

    def _play_batch(
        self, keys: list[tuple[int, Hashable]], play_runs: Callable[[Any], list[Any]], event: Event
    ) -> None:
        try:
            with thread_limit(MAX_THREADS):  # The other threads are waiting for this batch.
                results = play_runs([self._runs[index] for index, _ in keys])
            self._results.update(zip(keys, results, strict=True))
            self._played_indices.update(index for index, _ in keys)
        except CancelledError:
            raise
        except Exception:  # The runs are then played separately, so only the failing one raises.
            pass
        finally:
            event.set()

    def _list_members(self, first: int, request: Hashable) -> list[int]:
        """Return the indices of the runs to play with run ``first``, itself included; or none."""
        trial, get_group = self._runs[first][0], self._groups.get_group
        group = get_group(trial)
        if group.max_world_count == 1:
            return []
        stop = first + min(_MAX_WORLD_COUNT, _MAX_WORLD_ROUNDS // trial.rounds)
        members = [
            index
            for index, (other, _) in enumerate(self._runs[first:stop], first)
            if (index, request) not in self._batch_events and get_group(other) is group
        ]
        if len(members) >= _MIN_WORLD_COUNT:
            members = members[: group.validate()]
        return members if len(members) >= _MIN_WORLD_COUNT else []


def _count_worlds(trial: Batchable) -> int:
    """Return how many runs like ``trial`` one batch may hold."""
    training = trial.create_training()
    count: int = _MAX_AGENT_ROUNDS // (training.worlds.n_agents * trial.rounds)
    is_independent = all(group.policy.has_independent_worlds for group in training.groups)
    if count < _MIN_WORLD_COUNT or training.worlds.n_worlds > 1 or not is_independent:
        return 1
    if training.python_parts:
        return 1
    state_bytes = sum(array.nbytes for array in training.checkpoint(copy=False).arrays.values())
    count = min(count, _MAX_STATE_BYTES // state_bytes)
    return count if count >= _MIN_WORLD_COUNT else 1


current_run: ContextVar[tuple[RunBatcher | None, int]] = ContextVar("run", default=(None, 0))
"""The batcher of the job that this thread is doing, and the index of its run."""


def play_batched(
    play_runs: Callable[..., list[_Result]], trial: Batchable, seed: int, **options: Hashable
) -> _Result:
    """Return ``play_runs([(trial, seed)], **options)[0]``, from a batch if this is a run of a sweep."""
    batcher, index = current_run.get()
    play = partial(play_runs, **options)
    if batcher is None or not batcher.is_run(index, trial, seed):
        return play([(trial, seed)])[0]
    return batcher.play(index, (play_runs, *options.items()), play)  # type: ignore[no-any-return]
