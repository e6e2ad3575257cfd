"""One training run of all individuals that share an environment, and the score of each agent."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

from rlmg_agents.evolution.config import Evolution
from rlmg_agents.learners import Learners
from rlmg_agents.training.recording import ChoiceRecorder
from rlmg_agents.training.runner import Runner
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.rng import Seed, world_keys
from rlmg_envs.core.game import FOREVER, Game
from rlmg_envs.core.policy_mapping import PolicyMapping, overlap
from rlmg_envs.core.worlds import Worlds
from rlmg_envs.wrappers.factory import create_drivers, create_worlds
from rlmg_envs.wrappers.worlds import ExternalWorlds


class EnvCopies(ExternalWorlds):
    """Copies of a third-party environment, each with its own seed."""

    def _get_copy_seeds(self, seed: Seed) -> list[Seed]:
        return list((world_keys(seed, len(self._copies)) >> 2).tolist())


@contextmanager
def open_worlds(config: Evolution, n_worlds: int, copy_count: int = 1) -> Iterator[Worlds]:
    """Yield ``n_worlds`` worlds of the game, or of ``copy_count`` third-party environments each."""
    if config.game:
        yield create_worlds(config.game, n_worlds)
        return
    drivers = [create_drivers(config.environment, n_worlds) for _ in range(copy_count)]
    with closing(EnvCopies(drivers)) as worlds:
        yield worlds


class Placement(NamedTuple):
    """Some agents of one species that one ``population`` plays."""

    population: Learners
    agents: range
    """Their indices in the environment."""
    indices: range
    """Their indices in the population."""


class FitnessEvaluation(Runner):
    """Trains ``players`` in ``worlds`` for the ticks of ``config``, and then scores them."""

    def __init__(
        self, config: Evolution, worlds: Worlds, players: PolicyMapping, seed: int
    ) -> None:
        super().__init__(worlds, players, seed, 1, FOREVER)
        self._config, self._seed = config, seed
        self.crowd_measures: dict[str, float] = {}
        self.placements = [
            Placement(population, agents, range(agents.start - first, agents.stop - first))
            for species, members in worlds.species.items()
            if species in (config.species or worlds.species)
            for _, seats, population, _ in self.groups
            for first, agents in [(seats.agents.start, overlap(seats.agents, members))]
            if agents
        ]
        """Of the species that evolve."""

    def train(self) -> None:
        """Play the training ticks. A lone world of a game also gives its `crowd_measures`."""
        game, ticks = self._config.game, self._config.ticks
        if not game or type(game).crowd_measures is Game.crowd_measures or self.worlds.n_worlds > 1:
            self.collect_scores(ticks)
            return
        recorder = ChoiceRecorder(self.worlds, self._rollout.clock, ticks, len(self.groups))
        self._set_recorders(recorder, history=recorder.history)
        self.collect_scores(ticks)
        self._set_recorders()
        self.crowd_measures = game.crowd_measures(recorder.counts.sum(axis=1))

    def compute_scores(self) -> Array:
        """Return ``[agent]``: its score in the test, for which it is frozen, or else in training."""
        config = self._config
        if not config.test_ticks:
            return self.average_returns(config.ticks // 2)
        for placement in self.placements:
            placement.population.freeze()
        players = [(group.population, len(group.seats.agents)) for group in self.groups]
        test = FitnessEvaluation(config, self.worlds, players, self._seed ^ 1)
        test.collect_scores(config.test_ticks)
        return test.average_returns(0)

    def average_returns(self, start_tick: int) -> Array:
        """Return ``[agent]``: the mean return of the episodes that ended after ``start_tick``.

        Where none did, it is the return so far, averaged over the worlds.
        """
        assert self._scores
        totals = np.asarray(self._scores.get_totals("reward")[0].mean(axis=0))
        if not np.isfinite(totals).all():  # Below, NaN marks an episode of another copy.
            raise ConfigError(
                f"an agent's rewards sum to {totals[~np.isfinite(totals)][0]}, which cannot be "
                "ranked; make the environment return finite rewards"
            )
        if not self.worlds.episodic:
            return totals
        end_ticks, _, returns = self._scores.get_episodes()
        late_returns = returns[end_ticks > start_tick]
        counts = np.isfinite(late_returns).sum(axis=0)
        means = np.nansum(late_returns, axis=0) / np.maximum(counts, 1)
        return np.asarray(np.where(counts, means, self._scores.returns.mean(axis=0)))
