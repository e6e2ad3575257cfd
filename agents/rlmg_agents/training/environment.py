"""The options of a stored run that choose its environment."""

from collections.abc import Callable
from typing import Any, Self

from pydantic import model_validator

from rlmg_envs import PredatorPrey
from rlmg_envs.base.config import Config, ConfigError
from rlmg_envs.core.game import Game
from rlmg_envs.wrappers.factory import EnvFactory


class EnvironmentConfig(Config):
    """The base of settings that play either a game or a third-party environment."""

    game: Game | None = PredatorPrey()
    """None with make_env."""
    make_env: Callable[[], Any] | str | None = None
    """In place of a game: a Gymnasium or PettingZoo id, or a function that makes such an environment."""

    @model_validator(mode="after")
    def _choose_environment(self) -> Self:
        if self.make_env is not None and "game" not in self.model_fields_set:
            vars(self)["game"] = None
        if self.make_env is not None and self.game is not None:
            raise ValueError("give either a game or make_env, not both")
        if isinstance(self.make_env, str) and ":" in self.make_env:  # Stored text imports nothing.
            raise ValueError(
                f"make_env={self.make_env!r}: give the id alone, and import its module first "
                "(--import MODULE); or give a function"
            )
        return self

    @property
    def environment(self) -> Game | EnvFactory:
        """Whichever of ``game`` and ``make_env`` is set."""
        if environment := self.game or self.make_env:
            return environment
        raise ConfigError("game=None and make_env=None: give one of them")
