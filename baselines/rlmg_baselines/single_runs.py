"""What ``rlmg simulate`` and ``rlmg train`` run: one game, with periodic checkpoints."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from rlmg_agents import DQN, Learner, Run, StorageError, Training
from rlmg_agents.runs.progress import Progress
from rlmg_agents.runs.run_directory import UNFINISHED, RunDirectory
from rlmg_agents.training.environment import EnvironmentConfig
from rlmg_baselines.sweeps import Trial
from rlmg_envs.base.config import Config, Count, Natural
from rlmg_envs.base.limits import require_memory
from rlmg_envs.wrappers.factory import create_worlds

CHECKPOINT_SECONDS = 30
_WINDOWS = 25


class SimulationRun(Config):
    trial: Trial = Trial()
    seed: Natural = 0
    """Decides the whole game."""

    def play(self, run_directory: RunDirectory, progress: Progress | None = None) -> Run:
        """Return all rounds, discarded ones too. Only those that the directory lacks are played."""
        simulation, rounds = self.trial.start(self.seed), self.trial.rounds
        space, group_count = simulation.worlds.action_space, len(simulation.groups)
        is_discrete = isinstance(space, spaces.Discrete)
        n_actions, axis_count = (space.n, 0) if is_discrete else (0, math.prod(space.shape))
        require_memory(
            64
            * rounds
            * (group_count * (n_actions + axis_count) + len(simulation.worlds.world_metric_names)),
            f"{rounds:,} rounds",
            "play fewer",
        )
        counts, means = (
            np.zeros((rounds, group_count, n_actions), np.int64),
            np.zeros((rounds, axis_count)),
        )
        metrics = {name: np.zeros(rounds) for name in simulation.worlds.world_metric_names}
        episode_ends = [np.zeros(0, np.int64)]
        if record := run_directory.load_checkpoint("latest"):
            simulation.restore(record)
            episode_ends = [record.arrays.get("episode_ends", episode_ends[0])]
            stored, done = record.arrays["attendance"], simulation.round
            stored = stored[:, None] if stored.ndim == 2 else stored
            counts = np.pad(stored, [(0, rounds - done), (0, 0), (0, 0)])
            means[:done] = record.arrays.get("mean_actions", 0)
            for name, values in metrics.items():
                values[:done] = record.arrays[f"metrics/{name}"]

        def save_checkpoint() -> None:
            record = simulation.checkpoint(copy=False)
            record.arrays["attendance"] = counts[: simulation.round]
            record.arrays["mean_actions"] = means[: simulation.round]
            record.arrays["episode_ends"] = np.concatenate(episode_ends)
            record.add("metrics", {name: metrics[name][: simulation.round] for name in metrics})
            run_directory.save_checkpoint("latest", record)

        for length in _split_into_chunks(
            simulation.round, rounds, save_checkpoint, run_directory, progress
        ):
            run = simulation.run(length)
            rows = slice(simulation.round - length, simulation.round)
            # Format 1 kept all players as one group.
            counts[rows] = run.group_attendance if counts.shape[1] > 1 else run.attendance[:, None]
            means[rows] = 0 if run.mean_actions is None else run.mean_actions
            for name, values in metrics.items():
                values[rows] = run.metrics[name]
            episode_ends.append(rows.start + run.episode_ends)
        result = simulation.create_run(counts)
        if counts.shape[1] == 1:
            result.groups = [range(simulation.worlds.n_agents)]
        result.mean_actions = None if is_discrete else means
        result.metrics, result.episode_ends = metrics, np.concatenate(episode_ends)
        return result


class TrainingRun(EnvironmentConfig):
    learner: Learner = DQN.tuned()
    species: tuple[str, ...] | None = None
    """The species that learn; by default all that --others leaves."""
    others: dict[str, Any] = {}
    ticks: Count = 50_000
    """Ticks to play. Ask for more to extend a run."""
    n_worlds: Count = 1
    """Worlds played at once."""
    skill_ticks: Natural | None = None
    """Ticks of the test against fixed opponents that ends each of 25 windows; 0 for none. By default
    from 100 to 400, by the length of a window, or none in a run of under 1,000 ticks. With make_env,
    1,000 if skill_opponent is given, and else none."""
    skill_opponent: Any = None
    """The opponent in that test. By default the scripted players, or else random ones."""
    seed: Natural = 0
    """Decides the whole run."""

    def validate_effects(self) -> None:
        if self.species is not None and (
            not self.species or len(set(self.species)) < len(self.species)
        ):
            self.refuse_unused("species", self.species, "must name each species that learns, once")
        for name in self.others.keys() & set(self.species or ()):
            self.refuse_unused(
                "others", name, "would do nothing, as that species learns; leave it out"
            )
        super().validate_effects()

    def learner_species(self) -> list[str]:
        """Return the species that learn."""
        names = self.species or [
            name for name in create_worlds(self.environment).species if name not in self.others
        ]
        if not names:
            self.refuse_unused(
                "others", list(self.others), "leaves no species to learn; use rlmg evaluate"
            )
        return list(names)

    def play(
        self,
        run_directory: RunDirectory,
        progress: Progress | None = None,
        after_window: Callable[[Training], None] = lambda training: None,
    ) -> Training:
        """Return the finished training. Only the ticks that the directory lacks are played."""
        initial_ticks = run_directory.get_initial_length("ticks")  # An extension keeps the windows.
        window = -(-initial_ticks // _WINDOWS)
        skill_ticks = min(max(window * self.n_worlds // 10, 100), 400)
        if self.skill_opponent is None and (initial_ticks < 1000 or self.make_env):
            skill_ticks = 0
        elif self.make_env:
            skill_ticks = 1000
        training = Training(
            self.environment,
            self.others | dict.fromkeys(self.learner_species(), self.learner),
            self.seed,
            n_worlds=self.n_worlds,
            window=window,
            skill_ticks=skill_ticks if self.skill_ticks is None else self.skill_ticks,
            skill_opponent=self.skill_opponent,
        )
        if record := run_directory.load_checkpoint("latest"):
            training.restore(record)
        if training.tick > self.ticks:
            raise StorageError(
                f"{run_directory.path} holds {training.tick:,} ticks already, so ticks={self.ticks} "
                "cannot be reached; give at least as many, or another directory"
            )
        run_directory.set_length("ticks", self.ticks)

        def save_checkpoint() -> None:
            run_directory.save_checkpoint("latest", training.checkpoint(copy=False))

        for length in _split_into_chunks(
            training.tick, self.ticks, save_checkpoint, run_directory, progress
        ):
            if training.run(length).tick % window < length:
                after_window(training)
        return training


def _split_into_chunks(
    done: int,
    total: int,
    save_checkpoint: Callable[[], None],
    run_directory: RunDirectory,
    progress: Progress | None,
) -> Iterator[int]:
    """Yield chunk lengths from ``done`` to ``total``, and call ``save_checkpoint`` periodically."""
    if done < total and run_directory.is_stored_only:
        raise StorageError(UNFINISHED)
    length, last_save_time = 1, time.monotonic()
    while done < total:
        if progress:
            progress(done, total)
        started, length = time.monotonic(), min(length, total - done)
        yield length
        done += length
        if time.monotonic() - started < 0.1:
            length *= 2
        if done == total or time.monotonic() - last_save_time > CHECKPOINT_SECONDS:
            save_checkpoint()
            last_save_time = time.monotonic()
