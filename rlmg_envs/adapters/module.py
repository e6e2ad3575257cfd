"""The constructors that each ``*_v0`` module offers."""

from typing import Any, Generic, TypeVar, cast

from rlmg_envs.adapters.aec import AECEnv
from rlmg_envs.adapters.parallel import ParallelEnv
from rlmg_envs.core.game import Game, GameWorlds

_Worlds = TypeVar("_Worlds", bound=GameWorlds)


class Constructors(Generic[_Worlds]):
    """Creates the environments of the class ``game``, as the built-in ``*_v0`` modules do."""

    def __init__(self, game: type[Game]) -> None:
        self.game = game

    def batch_env(self, n_worlds: int = 1, **options: Any) -> _Worlds:
        """Return a batch environment of ``n_worlds`` worlds, with arrays ``[world, agent, ...]``.

        ``options`` are those of the game.
        """
        return cast(_Worlds, self.game(**options).worlds(n_worlds))

    def parallel_env(self, **options: Any) -> ParallelEnv:
        """Return a PettingZoo parallel environment.

        ``options`` are those of the game, ``render_mode`` and ``focus``. To control only some
        agents, give ``species`` or ``n_seats``, and optionally ``others``, the players of the
        remaining agents.
        """
        return ParallelEnv(self.game, **options)

    def env(self, **options: Any) -> AECEnv:
        """Return a PettingZoo AEC environment. ``options`` are those of `parallel_env`."""
        return AECEnv(self.game, **options)
