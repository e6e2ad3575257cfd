"""`simulate`: one world of any game, with the number who took each action in every round."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from rlmg_agents.learners import Learners
from rlmg_agents.runs.progress import Reporting, Shown, notify_progress
from rlmg_agents.training.metrics import MetricRecorder
from rlmg_agents.training.recording import ChoiceRecorder, Sampler
from rlmg_agents.training.results import RunRecord, TableSnapshot
from rlmg_agents.training.runner import Runner
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, validate_integer
from rlmg_envs.core.by_world import ByWorld
from rlmg_envs.core.game import FOREVER, Game
from rlmg_envs.core.policy_mapping import PolicyMapping
from rlmg_envs.core.roles import remove_padding
from rlmg_envs.core.rollout import EpisodeTerminated, PolicyGroup

if TYPE_CHECKING:
    from rlmg_agents.plots import Chart


class Run(RunRecord):
    """The record of some consecutive rounds."""

    def plot(self) -> Chart:
        """Return a figure of the metrics and actions over time, and of any wealth."""
        from rlmg_agents.training.figures import run_figure

        return run_figure(self)


class Simulation(Runner):
    """One world of ``game`` in progress, which can be changed and continued.

    ``players`` and ``seed`` are as in `simulate`. With ``keep_scores``, `scores` sums each player's
    rewards.
    """

    def __init__(
        self, game: Game, players: PolicyMapping, seed: int | None = None, keep_scores: bool = False
    ) -> None:
        if not isinstance(game, Game):
            raise ConfigError(f"simulate plays a game, not {game!r:.60}; use train()")
        super().__init__(game, players, seed, 1, FOREVER if keep_scores else None)
        self.game = game

    def __repr__(self) -> str:
        return f"<Simulation: round {self.tick:,} of {self._describe()}>"

    @property
    def round(self) -> int:
        """Rounds played."""
        return self.tick

    @property
    def scores(self) -> Array:
        """``[player]``: all rewards so far."""
        if not self._scores:
            raise ConfigError("scores were not kept; pass keep_scores=True")
        return np.asarray(self._scores.get_totals("reward").sum(axis=(0, 1)))

    def change_players(self, group: int = 0, **changes: Any) -> None:
        """Apply ``changes``, such as ``epsilon=0.1``, to the players with index ``group``.

        They keep what they have learned.
        """
        index = validate_integer("group", group, 0, len(self.groups) - 1)
        self.groups[index].policy.update_config(**changes)

    def change_game(self, **changes: Any) -> None:
        """Apply ``changes`` to the game's mutable options, such as capacities or the payoff."""
        game = self.game.replace(**changes)
        if game.max_cycles != self.game.max_cycles:
            raise ConfigError("max_cycles cannot change during a run; start a new run")
        self.worlds.change(game)
        self.game = game

    def skip_rounds(self, rounds: int) -> None:
        """Play ``rounds`` more rounds, and record nothing."""
        if validate_integer("rounds", rounds, 0):
            self._reserve(rounds)
            self._rollout.restart_stopped()
            self._advance(rounds, None)

    def run(self, rounds: int, **options: Any) -> Run:
        """Play up to ``rounds`` more rounds, and return their record.

        The ``options`` are:
            wealth: record each player's summed rewards, and its ``switches``.
            policy_changes: count the changes of each player's greedy policy.
            choices: record every action.
            beliefs: count the belief modes of the first group that has tables.
            snapshots: the rounds of this run after which to copy that group's tables.
            states: the rounds after which to record the game's state; 0 is before the first.
            memories: the rounds after which to record what each player has learnt.
            stop_on_termination: stop when an episode terminates. The final round is then added to
                any ``states`` and ``memories``.
            progress: whether or where to report progress.
        """
        return self.record_worlds(rounds, **options)[0]

    def record_worlds(
        self,
        rounds: int,
        *,
        wealth: bool = False,
        policy_changes: bool = False,
        choices: bool = False,
        beliefs: bool = False,
        snapshots: Iterable[int] = (),
        states: Iterable[int] = (),
        memories: Iterable[int] = (),
        stop_on_termination: bool = False,
        progress: Shown = None,
    ) -> list[Run]:
        """Play ``rounds`` rounds, and return a `Run` for each world.

        ``wealth``, ``policy_changes`` and ``progress`` are as in `run`. So are ``choices``,
        ``beliefs``, ``snapshots``, ``states``, ``memories`` and ``stop_on_termination``, which need
        a single world.
        """
        rounds, wealth = validate_integer("rounds", rounds), wealth or policy_changes
        snapshot_rounds = _validate_rounds("snapshots", snapshots, rounds)
        state_rounds = _validate_rounds("states", states, rounds)
        memory_rounds = _validate_rounds("memories", memories, rounds)
        if stop_on_termination and not self.worlds.terminates:
            raise ConfigError(
                f"stop_on_termination=True: no episode of {self.game.name} can terminate; leave it "
                "out, or return True from the game's step()"
            )
        learners = self._find_tabular_group().population if beliefs or snapshot_rounds else None
        clock, start = self._rollout.clock, self.tick
        recorder = ChoiceRecorder(
            self.worlds, clock, rounds, len(self.groups), wealth=wealth, choices=choices
        )
        if policy_changes and recorder.is_continuous:
            raise ConfigError("policy_changes=True compares discrete choices; leave it out")
        metrics = MetricRecorder(self.worlds, clock, 1, start)
        metrics.reserve_ticks(rounds)
        state_sampler = Sampler(state_rounds, partial(self.worlds.get_state_fields, 0))
        memory_samplers = self._create_memory_samplers(memory_rounds) if memory_rounds else {}
        self._reserve(rounds)
        self._rollout.restart_stopped()
        table_snapshots = {}

        with ExitStack() as stack:
            shown = stack.enter_context(Reporting(progress, "rounds"))
            self._set_recorders(recorder, metrics, history=recorder.history)
            stack.callback(self._set_recorders)
            if stop_on_termination:
                stack.enter_context(self._rollout.stopping_on_termination())
            change_counts = [
                stack.enter_context(group.policy.counting_policy_changes())
                for group in self.groups * policy_changes
            ]
            if learners and beliefs:
                belief_recorder = stack.enter_context(learners.recording_beliefs(rounds))

            def report_progress(done: int, total: int) -> None:
                notify_progress(shown, self.tick - start, rounds)

            for pause in sorted({*snapshot_rounds, *state_rounds, *memory_rounds, rounds}):
                if start + pause > self.tick:
                    with suppress(EpisodeTerminated):
                        self._advance(start + pause - self.tick, report_progress)
                played_count = self.tick - start
                has_stopped = stop_on_termination and self.worlds.over
                if played_count in snapshot_rounds:
                    table_snapshots[played_count] = self.snapshot()
                for sampler in state_sampler, *memory_samplers.values():
                    sampler.take_sample(played_count, is_forced=has_stopped)
                if has_stopped:
                    break

        runs, means, switches = [], metrics.get_means(), recorder.switches
        counts = recorder.counts[:, :played_count]
        template, attendance = self.create_run(counts[0, :0]), np.einsum("wrga->wra", counts)
        for world in range(len(counts)):
            run = Run(**vars(template))
            run.attendance, run.group_attendance = attendance[world], counts[world]
            run.episode_ends, run.snapshots = recorder.get_episode_ends(world), table_snapshots
            run.metrics = {name: values[:, world] for name, values in means.items()}
            run.wealth = recorder.wealth[world] if wealth else None
            if recorder.is_continuous:
                run.mean_actions = recorder.mean_actions[world, :played_count]
            elif wealth:
                run.switches = switches[world]
            if policy_changes:
                run.policy_changes = switches[world].copy()
                for agents, changes in zip(run.groups, change_counts, strict=True):
                    if changes is not None:
                        run.policy_changes[agents] = changes[world]
            runs.append(run)
        run.states = state_sampler.get_samples() if state_rounds else None
        run.memories = {index: item.get_samples() for index, item in memory_samplers.items()}
        run.choices = recorder.choices[:played_count] if choices else None
        if beliefs:
            run.beliefs = belief_recorder.counts[:played_count]
            run.flows = belief_recorder.compute_flows(self.snapshot().modes)
        return runs

    def create_run(self, group_attendance: Array) -> Run:
        """Return a `Run` of these players with only ``group_attendance[round, group, action]``."""
        worlds, run = self.worlds, Run(np.einsum("rga->ra", group_attendance), group_attendance)
        run.groups = [group.seats.agents for group in self.groups]
        run.labels, run.species = self.game.agent_labels, worlds.species
        has_roles = bool(self.game.action_names) or any(
            worlds.actions_of(agents.start) != worlds.action_space
            for agents in run.species.values()
        )
        for name, agents in worlds.species.items():
            space, names = worlds.actions_of(agents.start), self.game.get_action_names(name)
            if not names and isinstance(space, spaces.Discrete) and has_roles:
                names = tuple(map(str, range(space.n)))
            run.action_names[name] = names
        return run

    def _create_memory_samplers(self, rounds: set[int]) -> dict[int, Sampler]:
        def read_memory(learners: Learners) -> dict[str, Array]:
            return {name: array[0] for name, array in learners.arrays().items()}

        samplers = {
            index: Sampler(rounds, partial(read_memory, group.population))
            for index, group in enumerate(self.groups)
            if isinstance(group.population, Learners)
            and type(group.population).arrays is not Learners.arrays
        }
        if not samplers:
            raise ConfigError(
                "memories= needs players with arrays(), such as QLearning() or a Rule; for a "
                "network, call weights() on its population between runs"
            )
        return samplers

    def snapshot(self) -> TableSnapshot:
        """Return the tables and states of the first group that has tables."""
        _, seats, learners, _ = self._find_tabular_group()
        both_spaces = self.worlds.observation_space, seats.observation_space
        observations = remove_padding(self.observations[seats.index], *both_spaces)
        return TableSnapshot(learners.tables[0], learners.states(observations)[0])

    def _find_tabular_group(self) -> PolicyGroup:
        for group in self.groups:
            if group.policy.has_tables:
                return group
        raise ConfigError("beliefs and snapshots need Q-learners among the players")


class SimulationBatch(Simulation):
    """One world for each of ``games`` and ``seeds``, for `record_worlds`."""

    def __init__(self, games: ByWorld, players: PolicyMapping, seeds: Any) -> None:
        Runner.__init__(self, games, players, seeds, len(seeds), None)
        self.game = games.configs[0]


def _validate_rounds(name: str, values: Iterable[int], round_count: int) -> set[int]:
    if not isinstance(values, Iterable):
        raise ConfigError(f"{name}={values!r}: give a list or range of rounds, such as [0, 100]")
    return {validate_integer(f"a round in {name}", value, 0, round_count) for value in values}


def simulate(
    game: Game,
    players: PolicyMapping,
    rounds: int,
    seed: int | None = None,
    *,
    wealth: bool = True,
    progress: Shown = None,
    **options: Any,
) -> Run:
    """Play ``rounds`` rounds in one world of ``game``, and return the `Run`.

    ``players`` is one kind of player, or ``(players, count)`` pairs. The same ``seed`` gives the
    same result. ``wealth`` records each player's total reward, and the other ``options`` are those
    of `Simulation.run`. ``progress`` is True for a progress bar, False for none, or a function
    ``(done, total)``.
    """
    with Reporting(progress, "rounds") as report:  # Joining may compile too.
        simulation = Simulation(game, players, seed)
        return simulation.run(rounds, wealth=wealth, progress=report or False, **options)
