"""A trial: the game, the players and the number of rounds of a run."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self, cast

import numpy as np
from pydantic import field_validator, model_validator

from rlmg_agents import QLearning, Run, Simulation, Training
from rlmg_agents.training.environment import EnvironmentConfig
from rlmg_agents.training.simulation import SimulationBatch
from rlmg_baselines.sweeps.batches import play_batched
from rlmg_envs import ByWorld, MinorityGame, Players
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import (
    Config,
    ConfigError,
    Count,
    Natural,
    Probability,
    unknown,
)
from rlmg_envs.core.game import Game
from rlmg_envs.wrappers.factory import create_worlds

_BATCH_RECORDS = {"wealth", "policy_changes"}


def _is_player(value: object) -> bool:
    return issubclass(type(value), Players)


class Group(Config):
    """Players of one kind. The one group with neither share nor count takes the remaining agents."""

    player: Any = QLearning()
    """Their config, such as ``Strategies()``."""
    species: str | None = None
    """The species whose agents they control. By default, the groups divide all agents."""
    share: Probability | None = None
    """This group's fraction of the agents, rounded to an integer count."""
    count: Natural | None = None
    """Or its number of players."""

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if self.share is not None and self.count is not None:
            raise ValueError(f"share={self.share} and count={self.count}: give only one")
        if not _is_player(self.player):
            raise ValueError(
                f"player={self.player!r:.60}: each run needs new players, so give a config with "
                "join(seats), such as Random()"
            )
        return self


class Trial(EnvironmentConfig):
    """A game, its players and the number of rounds."""

    game: Any = MinorityGame()
    """The game's settings; None with make_env."""
    players: tuple[Group, ...] = (Group(),)
    """Groups of players, as [[players]] tables in a TOML file; or one config, or one by species."""
    rounds: Count = 20_000
    """Rounds in all."""
    discard: Natural | None = None
    """Rounds left out of the measures; by default the first half."""
    n_worlds: Count = 1
    """Worlds in each run of a sweep, over which the rewards measure averages."""

    @field_validator("players", mode="before")
    @classmethod
    def _convert_players(cls, players: Any) -> Any:
        """Take one config, or one for each species, as `train` does."""
        if isinstance(players, Mapping) and all(map(_is_player, players.values())):
            return [Group(species=name, player=player) for name, player in players.items()]
        return [Group(player=players)] if _is_player(players) else players

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if self.n_discarded >= self.rounds:
            raise ValueError(
                f"discard={self.discard} leaves none of {self.rounds} rounds; lower it"
            )
        if not isinstance(self.game, Game) and self.make_env is None:
            raise ValueError(
                f"game={self.game!r:.60}: give a game's settings, such as Forage(), or else make_env"
            )
        if len({group.species is None for group in self.players}) > 1:
            raise ValueError("only some of the players name their species; name it for all")
        return self

    @property
    def n_discarded(self) -> int:
        """Rounds before the measured ones."""
        return self.rounds // 2 if self.discard is None else self.discard

    @property
    def capacities(self) -> Array:
        """``[resource]``, or ``[measured round, resource]`` if they change."""
        rounds = np.arange(self.n_discarded, self.rounds) if self.game.capacity_schedule else 0
        return np.asarray(self.game.capacity(rounds))

    @property
    def capacity(self) -> Array:
        """The `capacities` of resource 0."""
        return self.capacities[..., 0]

    def start(self, seed: int) -> Simulation:
        """Return a `Simulation` with ``seed``, before its first round."""
        if self.n_worlds > 1:
            raise ConfigError(
                f"n_worlds={self.n_worlds}: a simulation plays one world; in a sweep give "
                "measure=rewards, or more seeds"
            )
        return Simulation(cast(Game, self.environment), self.lineup(), seed)

    def lineup(self) -> Any:
        """Return the players, in the form that `simulate`, `train` and `evaluate` take."""
        is_divided = any((group.species, group.share) != (None, None) for group in self.players)
        seats = create_worlds(self.environment).species if is_divided else {}
        groups_by_species: dict[Any, Any] = {}
        shares: dict[str | None, float] = {}
        for group in self.players:
            species, count = group.species, group.count
            if species is not None and species not in seats:
                raise ConfigError(unknown("species", species, seats))
            if group.share is not None:
                total = len(seats[species]) if species else sum(map(len, seats.values()))
                # Rounding the cumulative share makes the counts add up to the total.
                before = shares.get(species, 0.0)
                shares[species] = before + group.share
                count = round(shares[species] * total) - round(before * total)
            groups_by_species.setdefault(species, []).append((group.player, count))
        return groups_by_species.get(None, groups_by_species)

    def play(self, seed: int, **record: Any) -> Run:
        """Play with ``seed``, and return the `Run` of the measured rounds.

        ``record`` has options of `Simulation.run`, such as ``wealth=True``.
        """
        if record.keys() <= _BATCH_RECORDS:
            return play_batched(play_runs, self, seed, **record)
        return play_runs([(self, seed)], **record)[0]

    def create_training(self) -> Training:
        """Return a new `Training` of this trial, which also checks that it can be played."""
        return Training(self.environment, self.lineup(), 0, n_worlds=self.n_worlds)

    def get_batch_key(self) -> Hashable:
        """Return a key that is equal for trials whose games and players can share a batch."""
        groups = [
            (group.get_key_without({"player"}), _get_key(group.player)) for group in self.players
        ]
        return self.get_key_without({"game", "players"}), _get_key(self.game), *groups


def _get_key(settings: Any) -> Any:
    return settings.get_batch_key() if isinstance(settings, Config) else settings


def combine_runs(runs: Sequence[tuple[Trial, int]]) -> tuple[Any, Any, Any]:
    """Return the environment, players and seed that play ``runs``, of one batch key, as worlds."""
    trials, seeds = zip(*runs, strict=True)
    if len(runs) == 1:
        return trials[0].environment, trials[0].lineup(), seeds[0]
    groups = []
    for index, group in enumerate(trials[0].players):
        players = [trial.players[index].player for trial in trials]
        is_varied = any(player is not group.player and player != group.player for player in players)
        groups.append(group.model_copy(update={"player": ByWorld(players)}) if is_varied else group)
    players = trials[0].model_copy(update={"players": groups}).lineup()
    return ByWorld(trial.game for trial in trials), players, list(seeds)


def play_runs(runs: Sequence[tuple[Trial, int]], **record: Any) -> list[Run]:
    """Return `Trial.play` with ``record`` for each of ``runs``, which have one batch key."""
    trial, seed = runs[0]
    simulation = trial.start(seed) if len(runs) == 1 else SimulationBatch(*combine_runs(runs))
    simulation.skip_rounds(trial.n_discarded)
    return simulation.record_worlds(trial.rounds - trial.n_discarded, **record)
