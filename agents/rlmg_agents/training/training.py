"""`train` and `evaluate`: any players in any environment, with their scores."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rlmg_agents.learners import Learners, Snapshot
from rlmg_agents.runs.files import Record, write_atomically
from rlmg_agents.runs.progress import Progress, Reporting, Shown, notify_progress
from rlmg_agents.runs.settings import from_json, to_json
from rlmg_agents.training import history
from rlmg_agents.training.runner import Runner
from rlmg_agents.training.scores import ScoreRecorder
from rlmg_agents.training.skill import Opponents, SkillTest
from rlmg_agents.training.subsets import PopulationSubset, freeze_agents
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, unknown, validate_integer
from rlmg_envs.base.limits import require_memory
from rlmg_envs.core.curriculum import reconfigure_worlds
from rlmg_envs.core.game import DEFAULT_CYCLES, FOREVER, Game
from rlmg_envs.core.policy_mapping import PolicyMapping, overlap
from rlmg_envs.core.rollout import PolicyGroup
from rlmg_envs.rendering.animation import FRAMES_PER_SECOND, gif
from rlmg_envs.wrappers.factory import Environment

if TYPE_CHECKING:
    import pandas as pd

    from rlmg_agents.plots import Chart

# After the first windows, the learners' metrics are read only after this much compiled play.
_MICROSECONDS_PER_READING, _FULLY_READ_WINDOWS = 2000, 100
_TICKS_PER_EPISODE_COUNT = 1000
_BYTES_PER_FRAME, _MAX_FPS = 1_200_000, 50  # A GIF can show no more.

Callback: TypeAlias = Callable[["Training"], object]


class Training(Runner):
    """Players at work in an environment. `run` can be called again to continue.

    ``environment`` is a game; a batch, Gymnasium or PettingZoo environment; or an id or a function
    that makes one of the last two. A game, an id or a function is played in ``n_worlds`` copies. A
    world is reset whenever its episode ends, but a game has no time limit unless it is given
    ``max_cycles``. In a game, species that ``players`` leaves out are scripted. ``seed`` decides the
    run, and without ``learning`` all learners are frozen. Results are summed over each ``window``
    ticks. After each window, frozen learners are tested for ``skill_ticks``, if any, against
    ``skill_opponent``: one policy or one by species, by default the scripted players, or else random.
    """

    _scores: ScoreRecorder

    def __init__(
        self,
        environment: Environment,
        players: PolicyMapping,
        seed: int | None = None,
        *,
        n_worlds: int = 1,
        window: int = 1000,
        learning: bool = True,
        skill_ticks: int = 0,
        skill_opponent: Opponents | None = None,
    ) -> None:
        if not validate_integer("skill_ticks", skill_ticks, 0) and skill_opponent is not None:
            raise ConfigError("skill_opponent would do nothing; give skill_ticks as well")
        super().__init__(
            environment, players, seed, n_worlds, validate_integer("window", window), learning
        )
        self._skill_test = (
            SkillTest(environment, self.worlds, skill_ticks, skill_opponent)
            if skill_ticks
            else None
        )
        self._groups_episodes = True
        self._game = environment if isinstance(environment, Game) else None
        self._game_changes: dict[str, Any] = {}
        self._readings: history.Readings = {}
        self._reading_period = 0

    def __repr__(self) -> str:
        return f"<Training: tick {self.tick:,} of {self._describe()}>"

    def run(self, ticks: int, progress: Shown = None, callback: Callback | None = None) -> Training:
        """Play ``ticks`` more ticks, showing ``progress``, and return this training.

        ``callback(training)`` is called after each window. If it returns False, the run stops there.
        """
        if callback is not None and not callable(callback):
            raise ConfigError(f"callback={callback!r:.60}: give a function of the training")
        self._reserve(ticks)
        start, window = self.tick, self._scores.window
        with Reporting(progress, "ticks") as report:
            if callback is None:
                self._advance(ticks, report)
                return self

            def report_total(_done: int, _total: int) -> None:
                notify_progress(report, self.tick - start, ticks)

            while (remaining := start + ticks - self.tick) > 0:
                self._advance(min(remaining, window - self.tick % window), report_total)
                result = None if self.tick % window else callback(self)
                if result is False or result is np.False_:
                    break
        return self

    def _run_episodes(self, episode_count: int, progress: Progress | None) -> Training:
        """Give each world an equal share, as the first episodes to end would favour short ones."""
        world_count = self.worlds.n_worlds
        quotas = (episode_count + np.arange(world_count)[::-1]) // world_count
        remaining = quotas
        while remaining.any():
            tick_count = min(int(remaining.max()), _TICKS_PER_EPISODE_COUNT)  # It never overshoots.
            counts = self.collect_scores(tick_count).get_episode_sums()[0][0]
            remaining = (quotas - counts).clip(0)
            notify_progress(progress, episode_count - int(remaining.sum()), episode_count)
        self._scores.keep_first_episodes(quotas)
        self._groups_episodes = False
        return self

    def change_game(self, **changes: Any) -> None:
        """Apply ``changes`` to the game's options, for a curriculum. The spaces must stay the same.

        Every world starts an episode under the new options. A running episode is abandoned, and has
        no return. Learners keep what they have learned. Equal options change nothing.
        """
        self._require_whole_tick()
        if self._game is None:
            raise ConfigError(
                "change_game() needs a game; change a third-party environment through its own "
                "interface, from a callback"
            )
        # Natural selection has recorded the founders of an unplayed episode, so it needs a new one.
        is_unplayed = (self.worlds.ages == 0) & (not self.worlds.refills)
        if self._reconfigure(self._game_changes | changes):
            all_worlds = np.ones(self.worlds.n_worlds, bool)
            self._rollout.write_start(self.worlds.restart(all_worlds, is_unplayed))
            self._begin_episodes()

    def _reconfigure(self, changes: dict[str, Any]) -> bool:
        """Apply ``changes`` to the initial game, and return whether any option was different."""
        reverted = {name: getattr(self._game, name) for name in self._game_changes}
        policies = [group.policy for group in self.groups]
        has_changed = reconfigure_worlds(self.worlds, reverted | changes, policies, FOREVER)
        self._game_changes = changes
        return has_changed

    def play(self, ticks: int, progress: Shown = None) -> Iterator[None]:
        """Play ``ticks`` ticks as `run` does, with its ``progress``, and yield after each."""
        report = Reporting(False if progress is None else progress, "ticks").report
        self._reserve(ticks)
        for done in range(1, ticks + 1):
            self._advance(1, None)
            if report:
                report(done, ticks)
            yield

    @property
    def window(self) -> int:
        """The ticks in each row of the `history`."""
        return self._scores.window

    @property
    def episode_returns(self) -> list[Array]:
        """``[world, agent]`` for each finished episode. Where worlds end apart, each has its own."""
        ticks, _, returns = self._scores.get_episodes()
        n_worlds = self.worlds.n_worlds
        together = (
            self._groups_episodes
            and len(ticks) % n_worlds == 0
            and (ticks[::n_worlds] == ticks[n_worlds - 1 :: n_worlds]).all()
        )
        return list(returns.reshape(-1, n_worlds if together else 1, self.worlds.n_agents))

    def totals(self, measure: str = "reward") -> Array:
        """Return the sums ``[window, world, agent]`` of ``measure``.

        ``measure`` is "reward", or a tally of the game such as "captures", "fruit" or "poison".
        """
        self._require_consistent()
        return self._scores.get_totals(measure)

    @property
    def metrics(self) -> dict[str, Array]:
        """``[window, world]``: the mean of each metric that the game names."""
        self._require_consistent()
        return self._scores.world_metrics.get_means()

    def get_metric_totals(self) -> tuple[Array, Array]:
        """Return the sums and counts of the game's metrics over all ticks, as ``[world, metric]``."""
        self._require_consistent()
        sums, counts = self._scores.world_metrics.get_totals()
        return sums.sum(axis=0), counts.sum(axis=0)

    def history(self) -> pd.DataFrame:
        """Return a row for each window and species, or for each ``group`` where a species has several.

        ``reward`` and the game's tallies are the members' sum per 1,000 ticks, in an average world.
        Where episodes end, ``episode_return`` is one member's mean over the ``episodes`` that ended
        in the window. The rest are the learners' metrics and ``skill``, at the window's end.
        """
        self._require_consistent()
        readings = self._readings
        if self.tick and self.tick not in readings:
            readings = readings | {self.tick: self._read_metrics()}
        return history.build_table(self._scores, self.groups, readings, self.tick)

    @property
    def table(self) -> pd.DataFrame:
        """The `history`, under the name that every result has."""
        return self.history()

    def plot(self) -> Chart:
        """Return a chart with a panel for each measure in the `history`."""
        from rlmg_agents.training.figures import training_figure

        if not self.tick:
            raise ConfigError("nothing has been played yet; call run(ticks) first")
        return training_figure(self.history())[0]

    def population(self, species: str | None = None) -> Any:
        """Return the first learning population, or else the first one, of ``species`` or the game."""
        group = self._find_group(species)
        seats, population = group.seats, group.population
        agents = overlap(seats.agents, self.worlds.species[species]) if species else seats.agents
        if agents == seats.agents or not isinstance(population, Learners):
            return population
        first = seats.agents.start
        return PopulationSubset(population, range(agents.start - first, agents.stop - first))

    def trained(self, species: str | None = None) -> Snapshot:
        """Return a frozen copy of the learners of ``species``, to save or to use elsewhere."""
        group = self._find_group(species)
        if sum(map(_is_trained, self._list_groups(species))) > 1:
            raise ConfigError(
                "several groups have learnt; name a species, or take one of populations and its frozen()"
            )
        if not isinstance(group.population, Learners):
            raise ConfigError(f"{group.policy.display_name} cannot be saved; subclass Learners")
        return freeze_agents(group, self.worlds.species[species] if species else group.seats.agents)

    def render(self, focus: int | None = None) -> Array:
        """Return an RGB picture of the first world, with the view of the agent ``focus``, if any."""
        picture: Array = self.worlds.render(0, focus)
        return picture

    def record(
        self,
        path: str | Path,
        ticks: int = 250,
        focus: int | None = None,
        fps: int = FRAMES_PER_SECOND,
        progress: Shown = None,
    ) -> None:
        """Play ``ticks`` more ticks, and write the first world as a GIF to ``path``.

        ``focus`` is the index of an agent to highlight, and ``fps`` the frame rate. Learners
        continue to learn. ``progress`` is True for a progress bar, False for none, or a function
        ``(done, total)``.
        """
        if Path(path).suffix.lower() != ".gif":
            raise ConfigError(f"cannot write path={path}; give a .gif file")
        fps, n_bytes = validate_integer("fps", fps, 1, _MAX_FPS), _BYTES_PER_FRAME
        require_memory(
            validate_integer("ticks", ticks) * n_bytes, f"a GIF of {ticks:,} ticks", "play fewer"
        )
        self.render(focus)  # Validate focus before a tick is played.
        with Reporting(progress, "frames") as report:
            animation = gif((self.render(focus) for _ in self.play(ticks, report)), fps)
        write_atomically(Path(path), animation)

    def checkpoint(self, copy: bool = True) -> Record:
        record = super().checkpoint(copy)
        record.facts["readings"] = list(self._readings.items())
        record.facts["game_changes"] = to_json(self._game_changes)
        return record

    def restore(self, record: Record) -> None:
        changes = record.facts.get("game_changes", {})
        if self._game and changes != to_json(self._game_changes):
            self._reconfigure(from_json(changes))
        super().restore(record)
        self._readings = dict(record.facts.get("readings", ()))

    def _get_reading_period(self, tick: int) -> int:
        """Return the ticks between two readings of the learners' metrics, around ``tick``."""
        window = self._scores.window
        if tick < _FULLY_READ_WINDOWS * window or self._skill_test:
            return window
        if not self._reading_period:
            program = self._rollout.program
            skipped_count = int(_MICROSECONDS_PER_READING / program.microseconds / window)
            self._reading_period = window * (1 if program.python_owners else 1 + skipped_count)
        return self._reading_period

    def _count_ticks_to_pause(self) -> int:
        period = self._get_reading_period(self.tick)
        return period - self.tick % period

    def _end_chunk(self, tick: int) -> None:
        if tick % self._get_reading_period(tick - 1) == 0:
            self._readings[tick] = self._read_metrics()

    def _read_metrics(self) -> list[dict[str, float]]:
        readings = []
        for species, index, agents in history.list_rows(self.groups):
            group = self.groups[index]
            metrics = group.policy.metrics() if group.policy.learning else {}
            readings.append({name: float(value) for name, value in metrics.items()})
            if self._skill_test and _is_trained(group):
                readings[-1] |= self._skill_test.measure(species, group, agents)
        return readings

    def _find_group(self, species: str | None) -> PolicyGroup:
        def rank_group(group: PolicyGroup) -> tuple[bool, ...]:
            can_save = isinstance(group.population, Learners)
            return can_save and not group.is_scripted, can_save, group.policy.learning

        return max(self._list_groups(species), key=rank_group)

    def _list_groups(self, species: str | None) -> list[PolicyGroup]:
        if species is not None and species not in self.worlds.species:
            raise ConfigError(unknown("species", species, self.worlds.species))
        rows = history.list_rows(self.groups)
        indices = dict.fromkeys(index for name, index, _ in rows if species in (None, name))
        return [self.groups[index] for index in indices]


def _is_trained(group: PolicyGroup) -> bool:
    return (
        isinstance(group.population, Learners) and group.policy.learning and not group.is_scripted
    )


def train(
    environment: Environment,
    players: PolicyMapping,
    ticks: int,
    seed: int | None = None,
    *,
    n_worlds: int = 1,
    window: int = 1000,
    skill_ticks: int = 0,
    skill_opponent: Opponents | None = None,
    callback: Callback | None = None,
    progress: Shown = None,
) -> Training:
    """Let ``players`` learn in ``environment`` for ``ticks`` ticks, and return the `Training`.

    ``n_worlds`` copies of the environment run in parallel, and the same ``seed`` gives the same
    result. The history has a row for each ``window`` of ticks. `Training` describes the evaluation
    options ``skill_ticks`` and ``skill_opponent``, and `Training.run` describes ``callback``.
    ``progress`` is True for a progress bar, False for none, or a function ``(done, total)``.
    """
    with Reporting(progress, "ticks") as report:  # Joining may compile too.
        training = Training(
            environment,
            players,
            seed,
            n_worlds=n_worlds,
            window=window,
            skill_ticks=skill_ticks,
            skill_opponent=skill_opponent,
        )
        return training.run(ticks, report or False, callback)


def evaluate(
    environment: Environment,
    players: PolicyMapping,
    ticks: int | None = None,
    seed: int | None = None,
    *,
    n_episodes: int | None = None,
    n_worlds: int = 1,
    progress: Shown = None,
) -> Training:
    """Let ``players`` act in ``environment`` without learning, and return the `Training`.

    Give ``ticks``, or ``n_episodes`` to play exactly that many episodes, divided evenly among
    ``n_worlds`` worlds. A game without ``max_cycles`` then has episodes of 1,000 ticks, as an
    environment does. The results form a single window, and the same ``seed`` gives the same result.
    ``progress`` is True for a progress bar, False for none, or a function ``(done, total)``.
    """
    if (ticks is None) == (n_episodes is None):
        raise ConfigError(f"ticks={ticks}, n_episodes={n_episodes}: give exactly one of the two")
    if n_episodes is None:
        window = validate_integer("ticks", ticks)
    else:
        n_episodes, window = validate_integer("n_episodes", n_episodes), FOREVER
        if isinstance(environment, Game) and not environment.max_cycles:
            environment = environment.replace(max_cycles=DEFAULT_CYCLES)
    with Reporting(progress, "episodes" if n_episodes else "ticks") as report:
        training = Training(
            environment, players, seed, n_worlds=n_worlds, window=window, learning=False
        )
        if n_episodes is None:
            return training.run(window, report or False)
        if not training.worlds.episodic:
            raise ConfigError(f"n_episodes={n_episodes}, but no episode can end here; give ticks")
        return training._run_episodes(n_episodes, report)
