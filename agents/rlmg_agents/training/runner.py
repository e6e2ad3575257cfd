"""The one runner under `train`, `evaluate`, `simulate`, `sweep` and `evolve`."""

from time import perf_counter
from typing import Any

import numpy as np

from rlmg_agents.learners import Learners
from rlmg_agents.runs.files import Record
from rlmg_agents.runs.progress import Progress, notify_progress
from rlmg_agents.training import format_1
from rlmg_agents.training.interrupts import HeldInterrupt
from rlmg_agents.training.scores import ScoreRecorder
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, validate_integer
from rlmg_envs.compiled.rng import world_keys
from rlmg_envs.core.action_counts import CountHistory
from rlmg_envs.core.game import FOREVER
from rlmg_envs.core.policy_mapping import PolicyMapping, seating
from rlmg_envs.core.rollout import Component, Rollout
from rlmg_envs.wrappers.factory import Environment, create_worlds

_CHUNK_SECONDS = 0.03  # Python regains control this often, for progress and Ctrl-C.
_FIRST_CHUNK_TICKS, _CHUNK_GROWTH = 1000, 100  # Only timing reveals the cost of a user's code.


class Runner:
    """Plays ``players`` in ``n_worlds`` worlds of ``environment``, in chunks of ticks.

    Rewards are summed over each ``window`` ticks, unless that is None. After Ctrl-C or an exception
    in Python code, `tick` is what has been played, and continuing gives the uninterrupted result.
    """

    def __init__(
        self,
        environment: Environment,
        players: PolicyMapping,
        seed: int | None,
        n_worlds: int,
        window: int | None,
        learning: bool = True,
    ) -> None:
        self.worlds: Any = create_worlds(environment, n_worlds)
        assignments, keys = seating(self.worlds, players), world_keys(seed, self.worlds.n_worlds)
        observations = self.worlds.reset(seed)
        self._rollout = Rollout(self.worlds, assignments, keys, learning=learning)
        self._rollout.write_start(observations)
        self.groups = self._rollout.groups
        """Each policy, with the agents that it plays."""
        clock = self._rollout.clock
        self._scores = None if window is None else ScoreRecorder(self.worlds, window, clock)
        self._set_recorders()
        self._begin_episodes()
        self._chunk_ticks = 0
        self._is_inconsistent = False

    @property
    def tick(self) -> int:
        """The ticks played."""
        return self._rollout.clock.item()

    @property
    def observations(self) -> Array:
        """What every agent observes now, ``[world, agent, ...]``."""
        self._rollout.refresh()
        return self.worlds.buffers.observations.copy()  # type: ignore[no-any-return]

    @property
    def populations(self) -> list[Any]:
        """The population of each group, in agent order."""
        return [group.population for group in self.groups]

    @property
    def python_parts(self) -> list[str]:
        """The parts that are called from Python in each tick. Empty if the whole loop is compiled."""
        return self._rollout.program.python_owners

    def collect_scores(self, ticks: int) -> ScoreRecorder:
        """Play ``ticks`` more ticks with no progress report, and return the scores so far."""
        assert self._scores
        self._reserve(ticks)
        self._advance(ticks, None)
        return self._scores

    def checkpoint(self, copy: bool = True) -> Record:
        """Return a record of all that `restore` needs to continue exactly.

        ``copy=False`` saves memory by sharing the live arrays; write that record before playing on.
        """
        self._require_whole_tick()
        record = Record({"played": self.tick}, {"observations": self.observations})
        record.add("worlds", self.worlds.checkpoint())
        record.add("scores", self._scores.state() if self._scores else {})
        for index, group in enumerate(self.groups):
            record.add(f"group_{index}", group.policy.state())
        if copy:
            record.arrays = {name: array.copy() for name, array in record.arrays.items()}
        return record

    def restore(self, record: Record) -> None:
        """Continue from ``record``, a `checkpoint` of a run that began like this one."""
        if "played" not in record.facts:
            self._is_inconsistent = False
            self._rollout.write_start(self.worlds.buffers.observations)
            record = format_1.migrate_checkpoint(record, self.checkpoint(), self.groups)
        self._is_inconsistent = True
        try:
            self._rollout.clock[0] = record.facts["played"]
            self.worlds.restore(record.part("worlds"))
            if self._scores:
                self._scores.restore(record.part("scores"))
            for index, group in enumerate(self.groups):
                group.policy.restore(record.part(f"group_{index}"))
            self._rollout.write_start(record.arrays["observations"])
            if not self.worlds.restores_episodes:
                self._begin_episodes()
        except (KeyError, ValueError) as error:
            raise ConfigError(
                f"this checkpoint is of another game or other players ({error})"
            ) from error
        self._is_inconsistent = False

    def _begin_episodes(self) -> None:
        """Clear the running returns and the policies' memories, after a reset between two ticks."""
        if self._scores:
            self._scores.returns[:] = 0
        for group in self.groups:
            if isinstance(group.population, Learners):
                group.population.begin_episodes(np.ones(group.population.seats.shape, bool))

    def _describe(self) -> str:
        """For a repr."""
        groups = [f"{len(g.seats.agents):,} {g.policy.display_name}" for g in self.groups]
        worlds = f" x {self.worlds.n_worlds:,} worlds" * (self.worlds.n_worlds > 1)
        players = ", ".join(groups[:4]) + ", ..." * (len(groups) > 4)
        mode = f"in Python: {', '.join(self.python_parts)}" if self.python_parts else "compiled"
        return f"{self.worlds.name}{worlds}, with {players}; {mode}"

    def _set_recorders(self, *recorders: Component, history: CountHistory | None = None) -> None:
        """Use ``recorders`` beside any that keeps the scores."""
        scores: list[Component] = [self._scores] if self._scores else []
        self._rollout.set_recorders([*scores, *recorders], history)

    def _reserve(self, ticks: int) -> None:
        """Allocate for ``ticks`` more, and refuse now what would fail later."""
        self._require_consistent()
        validate_integer("ticks", ticks)
        if self._scores:
            self._scores.reserve_ticks(ticks)
        for group in self.groups:
            group.policy.reserve_ticks(ticks)

    def _advance(self, ticks: int, progress: Progress | None) -> None:
        """Play ``ticks`` that have been reserved."""
        rollout, start, end = self._rollout, self.tick, self.tick + ticks
        rollout.refresh().prepare(ticks)  # This compiles, while Ctrl-C is harmless.
        with HeldInterrupt() as interrupt:
            try:
                while self.tick < end:
                    self._run_chunk(min(end - self.tick, self._count_ticks_to_pause()), interrupt)
                    self._end_chunk(self.tick)
                    interrupt.deliver()
                    notify_progress(progress, self.tick - start, ticks)
            finally:
                self._is_inconsistent |= interrupt.forced or rollout.is_inconsistent

    def _run_chunk(self, maximum_ticks: int, interrupt: HeldInterrupt) -> None:
        """The length of a chunk never changes a result."""
        rollout, start = self._rollout, self.tick
        if not self._chunk_ticks:
            estimate = int(1e6 * _CHUNK_SECONDS / (rollout.program.microseconds or 1))
            self._chunk_ticks = min(estimate + 1, _FIRST_CHUNK_TICKS)
        start_time = perf_counter()
        deadline = start_time + _CHUNK_SECONDS
        rollout.run(
            min(maximum_ticks, self._chunk_ticks),
            lambda: interrupt.is_held or perf_counter() > deadline,
        )
        growth = min(_CHUNK_SECONDS / (perf_counter() - start_time + 1e-9), _CHUNK_GROWTH)
        self._chunk_ticks = int(growth * (self.tick - start)) + 1

    def _count_ticks_to_pause(self) -> int:
        """How many ticks may be played before `_end_chunk` is due."""
        return FOREVER

    def _end_chunk(self, tick: int) -> None:
        """Called after each chunk, with the ticks played so far."""

    def _require_whole_tick(self) -> None:
        self._require_consistent()
        if self._rollout.program.step_index:
            raise ConfigError("an exception interrupted the last tick; play one more tick first")

    def _require_consistent(self) -> None:
        if self._is_inconsistent:
            raise RuntimeError(
                "this run was stopped in the middle of a tick, by a second Ctrl-C or an error that "
                "cannot be undone; restore() a checkpoint, or start again"
            )
