"""The games by name, and their ids in Gymnasium and PettingZoo."""

import warnings
from typing import Any, TypeVar

import gymnasium
import pettingzoo

from rlmg_envs.base.class_names import ClassReference, stored_name
from rlmg_envs.base.config import ConfigError, unknown
from rlmg_envs.core.game import Game
from rlmg_envs.core.opponents import OpponentWrapper
from rlmg_envs.core.policy_mapping import PolicyMapping

_Game = TypeVar("_Game", bound=type[Game])
_ADAPTERS = "rlmg_envs.adapters"

GAMES: dict[str, type[Game]] = {}
TASKS: dict[str, tuple[type[Game], str | None]] = {}
"""Each Gymnasium id's game, and the species that it controls; None for the first."""


def _get_tasks(game: type[Game]) -> dict[str, tuple[type[Game], str | None]]:
    names = vars(game).get("tasks") or {game.__name__: None}
    return {f"rlmg/{name}-v{game.version}": (game, species) for name, species in names.items()}


def register(game: _Game) -> _Game:
    """Register the Gymnasium ids and command-line name of the class ``game``, and return it.

    Use it as a class decorator.
    """
    tasks = _get_tasks(game)
    holders = [GAMES.get(game.name), *(TASKS[task][0] for task in tasks.keys() & TASKS)]
    for holder in filter(None, holders):
        if stored_name(holder) != stored_name(game):
            raise ConfigError(
                f"{stored_name(holder)} has the name of {stored_name(game)}; rename it"
            )
    GAMES[game.name] = game
    TASKS.update(tasks)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Overriding")  # As when a notebook's cell runs again.
        for task in tasks:
            gymnasium.register(
                task,
                entry_point=f"{_ADAPTERS}.gymnasium:SeatEnv",
                vector_entry_point=f"{_ADAPTERS}.gymnasium:SeatVectorEnv",
                # The spec carries the class to worker processes, where it is not registered.
                kwargs={"task": ClassReference(task, game)},
            )
        for kind, adapter in ("parallel", "ParallelEnv"), ("aec", "AECEnv"):
            if hasattr(pettingzoo, "register"):  # From PettingZoo 1.27.
                id_, entry = f"rlmg/{game.name}-v{game.version}", f"{_ADAPTERS}.{kind}:{adapter}"
                pettingzoo.register(kind, id_, entry, kwargs={"game": game})
    return game


def seated_task(
    task: str,
    n_worlds: int,
    n_seats: int | None,
    others: PolicyMapping | None,
    options: dict[str, Any],
) -> OpponentWrapper:
    tasks = _get_tasks(task.target) if isinstance(task, ClassReference) else TASKS
    if task not in tasks:
        raise ConfigError(unknown("task", task, tasks))
    game, species = tasks[task]
    worlds = game(**options).worlds(n_worlds)
    if species and species not in worlds.species:
        raise ConfigError(f"{task} controls a {species}, and the game has none; give at least 1")
    return OpponentWrapper(worlds, species or next(iter(worlds.species)), n_seats, others)
