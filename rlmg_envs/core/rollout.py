"""A rollout: an environment, its policies and any recorders, as one program of stages."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.program import Program
from rlmg_envs.compiled.stages import (
    REFRESH_PHASES,
    RESET_PHASES,
    STEP_PHASES,
    Phase,
    Stage,
    StageKernel,
    select_stages,
)
from rlmg_envs.core.action_counts import CountHistory, create_count_stages
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.players import Players, Seats
from rlmg_envs.core.policy import Policy, as_policy
from rlmg_envs.core.policy_mapping import PolicySpec, is_scripted
from rlmg_envs.core.worlds import Worlds


class Component(Protocol):
    """What a rollout asks of a policy or a recorder between chunks. `Policy` describes the members."""

    @property
    def kernel_revision(self) -> int: ...

    @property
    def reads_action_rewards(self) -> bool: ...

    def begin_chunk(self, tick_count: int) -> int: ...

    def end_chunk(self) -> None: ...

    def get_stages(self, part: BufferSlice) -> list[Stage]: ...


class PolicyGroup(NamedTuple):
    """A policy and the agents that it plays."""

    policy: Policy
    seats: Seats
    population: Any
    """The object that the user gave or its config made, which ``policy`` may adapt."""
    is_scripted: bool
    """Whether it is one of the game's own players, which are part of the environment."""


def create_group(policy_spec: PolicySpec, seats: Seats, learning: bool = True) -> PolicyGroup:
    """``policy_spec`` as the policy of ``seats``. It is frozen unless ``learning``, or scripted."""
    population: Any = policy_spec.join(seats) if isinstance(policy_spec, Players) else policy_spec
    policy, scripted = as_policy(population), is_scripted(policy_spec, seats.worlds, seats.agents)
    if not (learning or scripted):
        is_adapted = policy is not population
        policy = policy.for_evaluation(seats)
        population = population if is_adapted else policy
    encoder = policy.observation_encoder
    if encoder and encoder.reads_game and population.seats.worlds is not seats.worlds:
        raise ConfigError(
            "this policy is bound to the board of another game; give its config or its snapshot()"
        )
    if seats.worlds.refills:
        policy.track_births()
    return PolicyGroup(policy, seats, population, scripted)


class EpisodeTerminated(Exception):
    """Raised by `Rollout.run` after a terminal tick, within `Rollout.stopping_on_termination`."""


class _StopState(NamedTuple):
    truncated: Array
    tick_count: Array
    """``[1]``: the ticks of this chunk, up to the terminal one."""


@StageKernel
def _stop_if_terminated(state: _StopState, span: Span) -> None:
    for agent in range(state.truncated.size):
        if get(state.truncated, agent):
            return
    put(state.tick_count, 0, span.tick + 1)
    raise EpisodeTerminated


class Rollout:
    """Plays ticks of ``worlds``, with each policy spec in its range of agents.

    ``keys`` seed the policies. With ``auto_reset``, a world starts its next episode within the tick
    that ended one. After an exception in Python code, `run` continues from the stage that raised it.
    """

    def __init__(
        self,
        worlds: Worlds,
        assignments: Sequence[tuple[PolicySpec, range]],
        keys: Array,
        *,
        learning: bool = True,
        auto_reset: bool = True,
    ) -> None:
        self.worlds, self._auto_reset = worlds, auto_reset
        self.groups = [
            create_group(policy_spec, Seats(worlds, agents, keys), learning)
            for policy_spec, agents in assignments
        ]
        encoders = (group.policy.observation_encoder for group in self.groups)
        worlds.check_options(list(filter(None, encoders)))
        self.clock = np.zeros(1, np.int64)
        """``[1]``: the ticks played."""
        self.set_recorders([])
        self._program: Program | None = None
        self._refresh_program: Program | None = None
        self._state_revision = -1
        self._stop_state: _StopState | None = None

    def set_recorders(
        self, recorders: list[Component], history: CountHistory | None = None
    ) -> None:
        """Use ``recorders`` from now on, and fill any ``history``."""
        self._recorders, self._history = recorders, history
        self._components = [*(group.policy for group in self.groups), *recorders]
        self._revision = -1

    @property
    def program(self) -> Program:
        """The stages of a tick, as the components now are."""
        program, revision = self._program, self._sum_revisions()
        if program is None or revision != self._revision:
            previous, program = program, self._build_program()
            if previous:
                program.resume_from(previous)
            self._program, self._revision, self._state_revision = program, revision, -1
        return program

    @property
    def is_inconsistent(self) -> bool:
        """Whether a kernel has raised an exception, which cannot be undone."""
        return bool(self._program and self._program.is_inconsistent)

    def write_start(self, observations: Array) -> None:
        """Continue from the ``observations`` of a reset or a checkpoint, and discard any unfinished tick."""
        self.worlds.write_start(observations)
        self._state_revision = -1
        if self._program:
            self._program.discard_tick()

    def refresh(self) -> Program:
        """Bring the buffers up to date with any change made outside this rollout. Returns `program`."""
        program = self.program
        if self._state_revision != self.worlds.state_revision and not program.step_index:
            assert self._refresh_program
            self._refresh_program.discard_tick()
            self._refresh_program.run()
            self._state_revision = self.worlds.state_revision
        return program

    def run(self, tick_count: int = 1, should_pause: Callable[[], bool] = bool) -> None:
        """Play one chunk: at least one tick, and at most ``tick_count``. `clock` tells how many.

        Where a tick has Python stages, the chunk also ends once ``should_pause()`` is true.
        """
        for component in self._components:
            tick_count = component.begin_chunk(tick_count)
        program, has_stopped = self.refresh(), False
        try:
            if program.python_owners:
                self._run_ticks(program, tick_count, should_pause)
            else:
                program.run(tick_count)
                self.clock[0] += tick_count
        except EpisodeTerminated:
            assert self._stop_state
            tick_count, has_stopped = self._stop_state.tick_count.item(), True
            program.discard_tick()
            program.advance_clocks(tick_count)
            self.clock[0] += tick_count
        self._state_revision = self.worlds.state_revision
        if self._auto_reset and not has_stopped:
            self.worlds.buffers.ended.fill(False)
        for component in reversed(self._components):  # A policy may raise, so recorders go first.
            component.end_chunk()
        if has_stopped:
            raise EpisodeTerminated

    def _run_ticks(
        self, program: Program, tick_count: int, should_pause: Callable[[], bool]
    ) -> None:
        worlds, clock, ended = self.worlds, self.clock.data, self.worlds.buffers.ended
        for remaining_count in reversed(range(tick_count)):
            program.run()
            clock[0] += 1
            self._state_revision = worlds.state_revision
            if not remaining_count or should_pause() or self._sum_revisions() != self._revision:
                return
            if self._auto_reset:
                ended.fill(False)

    def _sum_revisions(self) -> int:
        revision = self.worlds.kernel_revision
        for component in self._components:
            revision += component.kernel_revision
        return revision

    @contextmanager
    def stopping_on_termination(self) -> Iterator[None]:
        """Within it, `run` stops a lone world in its terminal state, until `restart_stopped`."""
        self._stop_state = _StopState(self.worlds.buffers.truncated, np.zeros(1, np.int64))
        self._revision = -1
        try:
            yield
        finally:
            self._stop_state, self._revision = None, -1

    def restart_stopped(self) -> None:
        """Start the next episode, if a termination has stopped the last chunk."""
        if self.worlds.over and not self.refresh().step_index:
            Program(self._reset_stages, self.worlds.buffers.ended, self.worlds.n_agents).run()
            self.worlds.buffers.ended.fill(False)

    def _build_program(self) -> Program:
        worlds, buffers = self.worlds, self.worlds.buffers
        stages, all_worlds = worlds.get_stages(), range(worlds.n_worlds)
        is_deferred = not worlds.episodic and all(c.reads_action_rewards for c in self._components)
        action_rewards = worlds.action_rewards if is_deferred else None
        if action_rewards is not None:
            stages = [replace(s, only_last=s.phase is Phase.REWARD) for s in stages]
        everything = BufferSlice(
            buffers, all_worlds, range(worlds.n_agents), worlds, action_rewards
        )
        for policy, seats, _, _ in self.groups:
            part = worlds.select_buffers(replace(everything, agents=seats.agents))
            stages += policy.get_stages(part) + worlds.create_conversion_stages(part)
        totals, groups = worlds.action_totals, [range(worlds.n_agents)]
        if self._history is not None:
            groups = [group.seats.agents for group in self.groups]
            if totals is None:
                totals = np.zeros((worlds.n_worlds, worlds.n_actions()), np.int64)
        if totals is not None:
            stages += create_count_stages(buffers, groups, totals, self._history)
        for recorder in self._recorders:
            stages += recorder.get_stages(everything)

        tick = select_stages(stages, Phase.ACT, *STEP_PHASES, Phase.LEARN)
        self._reset_stages = [
            replace(stage, only_ended=True) for stage in select_stages(stages, *RESET_PHASES)
        ]
        if self._stop_state:
            tick.append(Stage(_stop_if_terminated, Phase.LEARN, self._stop_state, only_ended=True))
        if self._auto_reset and worlds.episodic:
            tick += self._reset_stages
        refresh = select_stages(stages, *REFRESH_PHASES)
        self._refresh_program = Program(refresh, buffers.ended, worlds.n_agents)
        return Program(tick, buffers.ended, worlds.n_agents)
