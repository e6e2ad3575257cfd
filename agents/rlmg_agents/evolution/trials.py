"""Champions measured apart from selection, as scores in co-evolution are only relative."""

from __future__ import annotations

from concurrent.futures import Executor
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from rlmg_agents.evolution.evolved import Evolved
from rlmg_agents.networks.population import DivergedError
from rlmg_agents.runs.escaping import make_file_stems
from rlmg_agents.runs.files import Record
from rlmg_agents.runs.jobs import Job, run_jobs
from rlmg_agents.runs.progress import Progress
from rlmg_agents.runs.run_directory import RunDirectory
from rlmg_agents.training.training import evaluate
from rlmg_envs.base.config import ConfigError
from rlmg_envs.core.game import Game
from rlmg_envs.core.policy_mapping import PolicyMapping

if TYPE_CHECKING:
    import pandas as pd

_WORLD_COUNT, _MAXIMUM_TICKS = 16, 1000
_VERSION = 1  # At 0, frozen agents explored in every game.


class Trials:
    """Matches between frozen champions. Every match starts from the same worlds.

    A champion controls all agents of its species; in a game of one species it takes half. Its score
    is the reward of one of those agents per 1,000 ticks, or NaN if its network has diverged.
    """

    def __init__(
        self,
        evolved: Evolved,
        run_directory: RunDirectory | None = None,
        executor: Executor | None = None,
        progress: Progress | None = None,
        prefix: str = "",
    ) -> None:
        if evolved.config.game is None:
            raise ConfigError(
                "a third-party environment has no scripted players; use evaluate() there"
            )
        self.evolved, self.game = evolved, evolved.config.game
        self._seats = self.game.worlds().species
        self.species = evolved.species
        self._prefix = prefix  # Keeps apart the results of several evolutions in one directory.
        self._run = partial(
            run_jobs, run_directory=run_directory, executor=executor, progress=progress
        )

    def generations(self, maximum_count: int) -> list[int]:
        """Evenly spaced generations, the first and the last among them."""
        generation_count = self.evolved.config.generations
        return [
            round(value)
            for value in np.linspace(0, generation_count - 1, min(maximum_count, generation_count))
        ]

    def against_scripted(self, generations: list[int]) -> pd.DataFrame:
        """``replicate, generation, species, score``: each champion among scripted players."""
        points = list(product(range(self.evolved.config.replicates), generations, self.species))
        stems = make_file_stems(self.species)
        jobs = [
            self._create_job(
                f"scripted_r{r:02d}_g{g:03d}_{stems[name]}", name, self.evolved.champion(name, g, r)
            )
            for r, g, name in points
        ]
        return self._build_table(points, ["replicate", "generation", "species"], jobs)

    def cross_play(self, generations: list[int], replicate: int = 0) -> pd.DataFrame:
        """``generation, rival, score``: the first species' champions against other generations'."""
        row_species, column_species = self.species[0], self.species[-1]
        points = list(product(generations, generations))
        jobs = [
            self._create_job(
                f"cross_r{replicate:02d}_g{generation:03d}_g{rival:03d}",
                row_species,
                self.evolved.champion(row_species, generation, replicate),
                self.evolved.champion(column_species, rival, replicate),
            )
            for generation, rival in points
        ]
        return self._build_table(points, ["generation", "rival"], jobs)

    def _create_job(self, name: str, species: str, champion: Any, rival: Any = None) -> Job:
        seats, players = self._seats[species], {species: champion}
        if len(self._seats) == 1 or (rival and len(self.species) == 1):
            seats = seats[: max(1, len(seats) // 2)]
            players[species] = [
                (champion, len(seats)),
                (rival or self.game.worlds().scripted()[species], None),
            ]
        elif rival:
            players[self.species[-1]] = rival
        config = self.evolved.config
        ticks = min(config.ticks, _MAXIMUM_TICKS)
        match = partial(_play_match, self.game, players, seats, ticks, config.seed)
        return Job(self._prefix + name, match, _VERSION)

    def _build_table(self, points: list[Any], columns: list[str], jobs: list[Job]) -> pd.DataFrame:
        import pandas as pd

        scores = [record.facts["score"] for record in self._run(jobs)]
        return pd.DataFrame(points, columns=columns).assign(score=scores)


def _play_match(game: Game, players: PolicyMapping, seats: range, ticks: int, seed: int) -> Record:
    try:
        rewards = evaluate(game, players, ticks, seed, n_worlds=_WORLD_COUNT).totals()
    except DivergedError:
        return Record({"score": np.nan})
    return Record({"score": float(rewards[0][:, seats].mean() * 1000 / ticks)})
