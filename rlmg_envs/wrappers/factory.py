"""From anything that `train` takes as its environment to `Worlds`."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias

import gymnasium
import pettingzoo
from gymnasium.vector import VectorEnv
from pettingzoo.utils import aec_to_parallel

from rlmg_envs.base.config import ConfigError, validate_integer
from rlmg_envs.core.by_world import ByWorld
from rlmg_envs.core.game import FOREVER, Game, GameWorlds
from rlmg_envs.core.worlds import Worlds
from rlmg_envs.wrappers.gymnasium import SingleDriver, VectorDriver
from rlmg_envs.wrappers.pettingzoo import ParallelDriver, TurnBasedDriver
from rlmg_envs.wrappers.worlds import EnvDriver, ExternalWorlds

ExternalEnv: TypeAlias = (
    gymnasium.Env[Any, Any] | VectorEnv | pettingzoo.ParallelEnv | pettingzoo.AECEnv
)
EnvFactory: TypeAlias = Callable[[], ExternalEnv] | str
"""A registered id, or a function that returns a new environment."""
Environment: TypeAlias = Game | ByWorld | Worlds | ExternalEnv | EnvFactory


def create_worlds(environment: Environment, n_worlds: int = 1) -> Worlds:
    """Return ``n_worlds`` copies of ``environment``. A game has no time limit but ``max_cycles``."""
    if isinstance(environment, Game):
        return _set_time_limit(environment.worlds(n_worlds))
    if isinstance(environment, ByWorld):
        if n_worlds not in (1, len(environment.configs)):
            raise ConfigError(
                f"n_worlds={n_worlds}, but ByWorld has {len(environment.configs)} games; leave it out"
            )
        return _set_time_limit(environment.worlds())
    if is_factory(environment):
        return ExternalWorlds([create_drivers(environment, n_worlds, renders=True)])
    if n_worlds != 1:
        raise ConfigError(
            f"n_worlds={n_worlds} needs a game, an id, or a function that makes an environment; "
            f"an existing {type(environment).__name__} cannot be copied"
        )
    if isinstance(environment, Worlds):
        return environment
    return ExternalWorlds([[_create_driver(environment)]])


def _set_time_limit(worlds: GameWorlds) -> GameWorlds:
    worlds.max_cycles = worlds.game.max_cycles or FOREVER
    return worlds


def is_factory(environment: object) -> bool:
    """Return whether ``environment`` is an `EnvFactory`."""
    is_game_class = isinstance(environment, type) and issubclass(environment, Game)
    return isinstance(environment, str) or (callable(environment) and not is_game_class)


def create_drivers(factory: Any, n_worlds: int, renders: bool = False) -> list[EnvDriver]:
    """Make the environments of ``n_worlds`` worlds. A vector environment brings its own number.

    With ``renders``, an id's first environment gets ``render_mode="rgb_array"`` if it has that mode.
    """
    make_env = _find_constructor(factory) if isinstance(factory, str) else factory
    validate_integer("n_worlds", n_worlds)
    drivers = [_create_driver(make_env())]
    env = drivers[0].env
    if drivers[0].world_count > 1:
        if n_worlds not in (1, drivers[0].world_count):
            raise ConfigError(
                f"n_worlds={n_worlds}, but the vector environment has num_envs={env.num_envs}; "
                f"give n_worlds={env.num_envs}"
            )
        return drivers
    if renders and isinstance(factory, str) and "rgb_array" in env.metadata.get("render_modes", ()):
        drivers.insert(0, _create_driver(make_env(render_mode="rgb_array")))
        drivers[0].defer_rendering()
    drivers += [_create_driver(make_env()) for _ in range(n_worlds - len(drivers))]
    return drivers[:n_worlds]


def _find_constructor(name: str) -> Callable[..., ExternalEnv]:
    """Return the constructor of ``[module:]id``, from PettingZoo's registries or Gymnasium's."""
    module, _, env_id = name.rpartition(":")
    if module:
        import_module(module)
    for kind in "parallel", "aec":
        if env_id in getattr(pettingzoo, f"{kind}_registry", ()):  # From PettingZoo 1.27.
            return partial(pettingzoo.make, kind, env_id)

    def make_env(**options: Any) -> ExternalEnv:
        try:
            return gymnasium.make(env_id, disable_env_checker=True, **options)
        except gymnasium.error.Error as error:
            raise ConfigError(
                f"cannot make {name!r}: {error} Give a Gymnasium id, or a PettingZoo id with its "
                "version, after importing the package that registers it"
            ) from None

    return make_env


def _create_driver(env: object) -> EnvDriver:
    if isinstance(env, pettingzoo.AECEnv):
        if getattr(env, "metadata", {}).get("is_parallelizable"):
            return ParallelDriver(aec_to_parallel(env))
        return TurnBasedDriver(env)
    if isinstance(env, pettingzoo.ParallelEnv):
        return ParallelDriver(env)
    if isinstance(env, gymnasium.Env):
        return SingleDriver(env)
    if isinstance(env, VectorEnv):
        return VectorDriver(env)
    raise ConfigError(
        f"cannot play in {env!r:.80}; give a game such as PredatorPrey(), or a Gymnasium or "
        "PettingZoo environment, its id, or a function that makes one"
    )
