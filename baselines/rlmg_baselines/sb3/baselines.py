"""Every kind of player on every task, with one budget and one way of scoring."""

import time
from concurrent.futures import Executor
from functools import partial
from itertools import product
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from rlmg_agents import DQN, PPO, QLearning, Training, evaluate
from rlmg_agents.runs.files import Record
from rlmg_agents.runs.jobs import Job, run_jobs
from rlmg_agents.runs.progress import Progress
from rlmg_agents.runs.run_directory import RunDirectory
from rlmg_baselines import analysis
from rlmg_envs import Chaser, Fleer, Forager, Random, Strategies
from rlmg_envs.base.config import Config, Count, Natural, unknown
from rlmg_envs.core.policy_mapping import PolicyMapping
from rlmg_envs.core.registry import TASKS

OURS = "random", "scripted", "q_learning", "dqn", "ppo"
_SCRIPTED = {
    "rlmg/MinorityGame-v0": Strategies(),
    "rlmg/Forage-v0": Forager(),
    "rlmg/Hawk-v0": Chaser(),
    "rlmg/Mouse-v0": Fleer(),
}
# Among random players there is nothing to learn, so the minority task has scripted opponents.
OPTIONS: dict[str, dict[str, Any]] = {
    "rlmg/MinorityGame-v0": {"observation": "history", "others": Strategies()}
}
_LEARNERS = {
    "q_learning": (
        QLearning(
            alpha=0.02,
            gamma=0.9,
            epsilon=0.5,
            epsilon_decay=0.99998,
            epsilon_min=0.02,
            initial_range=(0, 0.001),
        ),
        1,
    ),
    "dqn": (DQN.tuned(), 8),
    "ppo": (
        PPO(
            hidden=(64, 32),
            learning_rate=6e-3,
            halving=3,
            gamma=0.985,
            entropy_bonus=0.005,
            batch_size=256,
            epochs=6,
        ),
        128,
    ),
}
"""Each learner, and the number of worlds that it plays at once."""
_EVALUATION_POINTS = 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0
"""The shares of ``steps`` after which a learner is scored."""
_MIN_EVALUATION_STEPS = 5000  # Scoring takes as long as many thousands of steps.
_WARM_UP = 100
_TEST_WORLDS, _TEST_TICKS, _TEST_SEED = 64, 1000, 2**40


class Baselines(Config):
    """Train and score players on the Gymnasium ids."""

    version: ClassVar[int] = 1

    tasks: tuple[str, ...] = tuple(_SCRIPTED)
    """Gymnasium ids."""
    algorithms: tuple[
        Literal["random", "scripted", "q_learning", "dqn", "ppo", "PPO", "A2C", "DQN"], ...
    ] = (*OURS, "PPO", "A2C", "DQN")  # type: ignore[assignment]
    """Ours in lower case, Stable-Baselines3's in capitals."""
    steps: Count = 200_000
    """Environment steps that each learner may train for."""
    ppo_factor: Count = 10
    """Our PPO trains for this many times as many steps, which still takes less time than SB3."""
    seeds: Count = 3
    """Runs of each."""
    seed: Natural = 0
    """The first run's seed."""

    @model_validator(mode="after")
    def _validate_tasks(self) -> Self:
        for task in self.tasks:
            if task not in TASKS:
                raise ValueError(unknown("task", task, TASKS))
            if in_the_seat(task, None)[0].worlds().refills:
                raise ValueError(
                    f"an episode of {task} ends when its agent dies, and these scores are of 1,000 steps; "
                    "use rlmg train"
                )
        if not self.tasks or not self.algorithms:
            raise ValueError("there is nothing to run; give at least one task and one algorithm")
        return self

    def unused(self) -> dict[str, str]:
        return {} if "ppo" in self.algorithms else {"ppo_factor": "add ppo to the algorithms"}

    def checks(self, algorithm: str) -> list[float]:
        """Return the step counts after which ``algorithm`` is scored."""
        factors = {1, self.ppo_factor if algorithm == "ppo" else 1}
        due = {share * factor * self.steps for share in _EVALUATION_POINTS for factor in factors}
        return sorted(steps for steps in due if steps >= min(_MIN_EVALUATION_STEPS, max(due)))


def in_the_seat(task: str, players: Any) -> tuple[Any, PolicyMapping, int]:
    """Return the game of ``task``, a mapping in which ``players`` control its agent, and its index."""
    (make, species), options = TASKS[task], dict(OPTIONS.get(task, {}))
    others = options.pop("others", None)
    game = make(**options)
    worlds = game.worlds()
    assert species
    policy_mapping = {species: [(players, 1), (others or worlds.scripted()[species], None)]}
    return game, policy_mapping, worlds.species[species].start


def score(task: str, players: Any, seed: int) -> float:
    """Return the reward per episode of 1,000 steps, in worlds that no training has seen."""
    game, policy_mapping, seat = in_the_seat(task, players)
    rewards = evaluate(
        game, policy_mapping, _TEST_TICKS, _TEST_SEED + seed, n_worlds=_TEST_WORLDS
    ).totals()
    return float(rewards[0, :, seat].mean())


def _run_ours(task: str, algorithm: str, checks: list[float], seed: int) -> Record:
    if algorithm not in _LEARNERS:
        players = Random() if algorithm == "random" else _SCRIPTED[task]
        return Record({"curve": [(0, 0.0, score(task, players, seed))]})
    learner, n_worlds = _LEARNERS[algorithm]
    game, policy_mapping, _ = in_the_seat(task, learner)
    # Compile first, so that it is not timed.
    Training(game.worlds(n_worlds), policy_mapping, seed).run(_WARM_UP)
    training, seconds, curve = Training(game.worlds(n_worlds), policy_mapping, seed), 0.0, []
    for ticks in sorted({max(1, round(steps / n_worlds)) for steps in checks}):
        started = time.perf_counter()
        trained = training.run(ticks - training.tick).trained()
        seconds += time.perf_counter() - started
        curve.append((ticks * n_worlds, seconds, score(task, trained, seed)))
    saved = trained.record()
    return Record(
        {"curve": curve, "agent": saved.facts}, {f"agent/{n}": a for n, a in saved.arrays.items()}
    )


def _run_sb3(task: str, algorithm: str, checks: list[float], seed: int, logs: str | None) -> Record:
    from rlmg_baselines.sb3.models import as_snapshot, as_zip, make_model

    model = make_model(algorithm, task, OPTIONS.get(task, {}), seed % 2**32, logs)
    model.env.reset()
    model.env.step(np.zeros(model.env.num_envs, int))  # Compile outside the timed part.
    model.env.seed(seed)
    due, stages, started = checks[:-1], [], time.perf_counter()

    def save_stage() -> None:
        nonlocal started
        paused = time.perf_counter()
        stages.append((model.num_timesteps, paused - started, as_snapshot(model)))
        started += time.perf_counter() - paused

    def after_step(*_: Any) -> bool:
        if due and due[0] <= model.num_timesteps < checks[-1]:
            due[:] = [steps for steps in due if steps > model.num_timesteps]
            save_stage()
        return True

    model.learn(round(checks[-1]), after_step, tb_log_name=_get_job_name(task, algorithm, seed))
    save_stage()
    curve = [(steps, seconds, score(task, snapshot, seed)) for steps, seconds, snapshot in stages]
    snapshot = stages[-1][-1]
    record = Record({"curve": curve, "agent": snapshot.record().facts}, {"zip": as_zip(model)})
    record.add("agent", snapshot.arrays)
    return record


def _get_job_name(task: str, algorithm: str, seed: int) -> str:
    """Return a name that is distinct on case-insensitive file systems too."""
    return f"{task.removeprefix('rlmg/')}_{'' if algorithm in OURS else 'sb3_'}{algorithm}_{seed}"


def run_baselines(
    config: Baselines,
    run_directory: RunDirectory,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Return a row of ``task, algorithm, seed, steps, seconds, score`` for each evaluation.

    SB3 seeds the global generators, so an executor for it should have separate processes.
    """
    runs = list(
        dict.fromkeys(
            product(config.tasks, config.algorithms, range(config.seed, config.seed + config.seeds))
        )
    )
    logs = str(run_directory.path / "tensorboard")
    jobs = [
        Job(
            _get_job_name(task, algorithm, seed),
            partial(
                _run_ours if algorithm in OURS else partial(_run_sb3, logs=logs),
                task,
                algorithm,
                config.checks(algorithm),
                seed,
            ),
        )
        for task, algorithm, seed in runs
    ]
    rows = []
    for run, job, record in zip(
        runs, jobs, run_jobs(jobs, run_directory, executor, progress), strict=True
    ):
        rows += [(*run, *point) for point in record.facts["curve"]]
        if "agent" in record.facts:
            agent = Record(record.facts["agent"], record.part("agent"))
            run_directory.write(f"agents/{job.name}.safetensors", agent)
        if "zip" in record.arrays:
            run_directory.write(f"agents/{job.name}.zip", record.arrays["zip"].tobytes())
    return pd.DataFrame(rows, columns=["task", "algorithm", "seed", "steps", "seconds", "score"])


def final_scores(table: pd.DataFrame) -> pd.DataFrame:
    """Return the means over seeds, with 95% intervals."""
    rows = []
    for (task, algorithm), runs in table.groupby(["task", "algorithm"], sort=False):
        last = runs.groupby("seed").last()
        estimate = analysis.mean(last.score)
        rows.append(
            (
                task,
                algorithm,
                int(last.steps.max()),
                last.seconds.mean(),
                estimate.value,
                *estimate.interval,
            )
        )
    return pd.DataFrame(
        rows, columns=["task", "algorithm", "steps", "seconds", "score", "low", "high"]
    )


def mean_curves(table: pd.DataFrame) -> pd.DataFrame:
    """Return ``task, algorithm, steps, seconds, score``, as means over seeds."""
    by_check = table.groupby(["task", "algorithm", "steps"], sort=False, as_index=False)
    return by_check[["seconds", "score"]].mean()


def time_to_match(table: pd.DataFrame) -> pd.DataFrame:
    """Return the time at which each learner's mean score reaches SB3's final one, or NaN."""
    curves, rows = dict(list(mean_curves(table).groupby(["task", "algorithm"], sort=False))), []
    for (task, algorithm), theirs in curves.items():
        if algorithm not in OURS and (ours := curves.get((task, algorithm.lower()))) is not None:
            seconds, target = theirs[["seconds", "score"]].iloc[-1]
            needed = ours.seconds[ours.score >= target].min()
            rows.append((task, algorithm, target, seconds, needed, needed / seconds))
    columns = "task", "algorithm", "SB3's score", "SB3's seconds", "our seconds", "ratio"
    return pd.DataFrame(rows, columns=columns)
