"""``rlmg evaluate``."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlmg_agents import StorageError, evaluate
from rlmg_agents.runs.escaping import format_csv
from rlmg_agents.runs.files import write_atomically
from rlmg_agents.training.environment import EnvironmentConfig
from rlmg_baselines import analysis
from rlmg_baselines.cli.command import NOWHERE, Command, Context
from rlmg_baselines.cli.console import show_table
from rlmg_envs.base.config import Config, ConfigError, Count, Natural


class Rollout(Config):
    players: dict[str, Any] = {}
    ticks: Count = 1000
    """Ticks to play."""
    seed: Natural = 0
    """Decides the worlds."""


class Evaluation(EnvironmentConfig, Rollout):
    n_worlds: Count = 64
    """Independent worlds; the interval is across them."""
    n_episodes: Count | None = None
    """Play exactly this many episodes, in place of a number of ticks."""

    def unused(self) -> dict[str, str]:
        return {"ticks": "give either ticks or n_episodes"} if self.n_episodes else {}


def new_file(out: Path, name: str) -> Path:
    """Return ``out`` if it has the suffix of ``name``, or else ``out / name``. It must not exist."""
    suffix = Path(name).suffix
    if out.suffix.lower() not in ("", suffix) and not out.is_dir():
        raise ConfigError(f"cannot write {out.name}; give --out a {suffix} file, or a directory")
    path = out if out.suffix and not out.is_dir() else out / name
    if path.exists():
        raise StorageError(f"{path} exists already; delete it, or give another --out")
    return path


def run(settings: Evaluation, context: Context) -> None:
    file = new_file(context.out, "scores.csv") if context.out != NOWHERE else None
    played = evaluate(
        settings.environment,
        settings.players,
        None if settings.n_episodes else settings.ticks,
        settings.seed,
        n_episodes=settings.n_episodes,
        n_worlds=min(settings.n_worlds, settings.n_episodes or settings.n_worlds),
        progress=context.bars("episodes" if settings.n_episodes else "ticks"),
    )
    rows = []
    for species, seats in played.worlds.species.items():
        samples = {
            (measure, "per agent and 1,000 ticks"): (
                played.totals(measure)[0][:, seats].mean(axis=1) * 1000 / played.tick
            )
            for measure in ("reward", *played.worlds.tallies())
        }
        samples["mean_reward", "per agent and tick"] = (
            played.totals()[0][:, seats].mean(axis=1) / played.tick
        )
        if returns := played.episode_returns:
            samples["episode_return", "per agent and episode"] = np.concatenate(returns)[
                :, seats
            ].mean(axis=1)
        for (measure, unit), values in samples.items():
            estimate = analysis.mean(values)
            rows.append((species, measure, estimate.value, *estimate.interval, unit))
    for metric, means in played.metrics.items():
        estimate = analysis.mean(means[0][np.isfinite(means[0])])  # A world may have no value.
        rows.append(("game", metric, estimate.value, *estimate.interval, "mean over ticks"))
    table = pd.DataFrame(rows, columns=["species", "measure", "mean", "low", "high", "unit"])
    show_table(table, "Means, with 95% intervals:")
    if file:
        write_atomically(file, format_csv(table))


main = Command(
    "evaluate", Evaluation(), run, out_help="Also write scores.csv there, or the .csv file named."
)
