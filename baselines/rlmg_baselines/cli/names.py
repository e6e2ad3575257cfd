"""Games, players and users' code as they are named on the command line and in TOML files."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, get_origin

from rlmg_agents import Learner
from rlmg_baselines.cli.flags import alternatives, assignments, literal, word_for
from rlmg_baselines.options import held
from rlmg_baselines.saved import SB3_ALGORITHMS, Saved, SB3Model
from rlmg_baselines.sweeps import Group
from rlmg_envs.base.code import descendants
from rlmg_envs.base.config import Config, ConfigError, unknown
from rlmg_envs.core.game import Game
from rlmg_envs.core.registry import GAMES

_CODE = re.compile(r"(?<![^=,])([A-Za-z_][\w.]*):([A-Za-z_]\w*)(?![^,:])")
_BASES = {"game": Game, "learner": Learner}
_POLICY_MAPPING_OPTIONS = "players", "others"
_ROLES = {"game": "game", "learner": "learner"}
_ROLES |= dict.fromkeys(
    ("player", "stand_in", "skill_opponent", *_POLICY_MAPPING_OPTIONS), "player"
)
"""The options that are given by name, and what each names."""


def can_fill_role(role: str, kind: Any) -> bool:
    """Return whether ``kind`` is a config class for ``role``: a game, a learner or a player."""
    if not (isinstance(kind, type) and issubclass(kind, Config)) or inspect.isabstract(kind):
        return False
    return issubclass(kind, _BASES[role]) if role in _BASES else hasattr(kind, "join")


def kinds(option: str) -> dict[str, type[Config]]:
    """Return the classes that ``option`` can name, by their command-line names."""
    classes = [
        e for e in descendants(Config) if option in _ROLES and can_fill_role(_ROLES[option], e)
    ]
    by_name = {word_for(kind): kind for kind in classes if kind is not Saved}
    return by_name | GAMES if option == "game" else by_name


def help_for(settings: Config) -> dict[str, str]:
    """Return help for the options that are given by name."""
    notes = {name: f"{', '.join(kinds(name))}, or your own as MODULE:CLASS." for name in _ROLES}
    player = (
        f"WHO is {', '.join(kinds('player'))}, MODULE:CLASS, a saved .safetensors file, or "
        "PPO:FILE.zip for an SB3 model that you trust."
    )
    for name in _POLICY_MAPPING_OPTIONS:
        notes[name] = (
            f"SPECIES=WHO. {player} By default, scripted."
            if isinstance(getattr(settings, name, None), dict)
            else f"[SPECIES=]WHO[:SHARE]. {player} One may have no share, and takes the rest."
        )
    return notes | {"player": "", "trial": ""}


def import_named(arguments: list[str]) -> None:
    """Import the modules that some flags name, by ``--import`` or as ``module:name``."""
    flag, values = "", []
    for word in arguments:
        if word.startswith("--"):
            flag, _, word = word[2:].partition("=")
        values.append((flag.rpartition(".")[2].replace("-", "_"), word))
    # Classes come first, as their options may take functions.
    for option, word in sorted(values, key=lambda pair: pair[0] not in ("import", *_ROLES)):
        if option == "import" and word:
            _import_user_module(word)
        elif option in ("grid", *_ROLES) or _takes_code(option):
            for module, _ in _CODE.findall(word):
                if module not in SB3_ALGORITHMS:
                    _import_user_module(module)


def _takes_code(option: str) -> bool:
    fields = [kind.model_fields.get(option) for kind in descendants(Config)]
    types = [
        alternative for field in fields if field for alternative in alternatives(field.annotation)
    ]
    return any(member is Any or (get_origin(member) or member) is Callable for member in types)


def _import_user_module(module: str) -> None:
    """Import ``module``, which may be in the current directory."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if not all(map(str.isidentifier, module.split("."))) or module.endswith(".py"):
        raise ConfigError(f"{module!r} is not a module's name; for my/game.py, write my.game")
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise ConfigError(
            f"there is no module {module}; run this in the directory that contains it"
        ) from None


def _find_code(word: Any) -> Any:
    """Return the object ``module:name``, or None. It imports nothing, as a file may name it."""
    if not (isinstance(word, str) and (match := _CODE.fullmatch(word))):
        return None
    module, name = match.groups()
    if module not in sys.modules:
        raise ConfigError(f"{word} is in a module that is not imported; give --import {module}")
    members = vars(sys.modules[module])
    if name not in members:
        raise ConfigError(unknown(f"name in {module}", name, [n for n in members if n[0] != "_"]))
    return members[name]


def create_config(
    option: str, argument: Any, other_options: Mapping[str, Any], current: Any = None
) -> Any:
    """Return the config for a name, or for a table of options with the name under ``kind``.

    If ``current`` is of that kind, or no kind is named, its other options are kept. Options that
    have no default are taken from the ``other_options``. The config is lenient until `adjusted` checks it.
    """
    role, known = _ROLES[option], kinds(option)
    options = dict(argument) if isinstance(argument, dict) else {"kind": argument}
    if "kind" not in options and current is not None:
        return current.with_leniency(True).replace(**options)
    if "kind" not in options:
        raise ConfigError(f"the {role} {options} has no kind; give one of {', '.join(known)}")
    name = str(options.pop("kind"))
    algorithm, _, file = name.partition(":")
    if role == "player" and algorithm in SB3_ALGORITHMS and file and not options:
        return SB3Model(algorithm, Path(file))
    by_spelling = {known_name.replace("_", ""): kind for known_name, kind in known.items()}
    kind = _find_code(name) or by_spelling.get(re.sub("[-_]", "", name.lower()))
    if kind is None and role == "player" and (Path(name).suffix or Path(name).is_file()):
        return Saved(**options | {"file": Path(name)})
    if kind is None:
        remedy = "; for a Gymnasium or PettingZoo id, give --make-env" * (role == "game")
        raise ConfigError(unknown(role, name, known) + remedy)
    if not can_fill_role(role, kind):
        base = _BASES[role].__name__ if role in _BASES else "Config that has join(seats)"
        raise ConfigError(f"{name} is not a {role}; give a complete subclass of {base}")
    required = {
        n: other_options[n]
        for n, field in kind.model_fields.items()
        if field.is_required() and n in other_options
    }
    if type(current) is kind:
        return current.with_leniency(True).replace(**options)
    return kind.create_lenient(**required | options)


def resolve(options: Mapping[str, Any], settings: Config) -> dict[str, Any]:
    """Return ``options``, with each name of a game, a player or code replaced by the object."""
    return {
        name: resolve_option(name, argument, settings, options)
        for name, argument in options.items()
    }


def resolve_option(
    name: str, argument: Any, settings: Config, other_options: Mapping[str, Any]
) -> Any:
    option = name.rpartition(".")[2]
    if option not in _ROLES or name == f"game.{option}":
        is_code = isinstance(argument, str) and ":" in argument and _takes_code(option)
        return (is_code and _find_code(argument)) or argument
    current = next(iter(held(settings, name)), None)
    if option not in _POLICY_MAPPING_OPTIONS:
        return None if argument is None else create_config(option, argument, other_options, current)
    if isinstance(current, dict):
        return {
            key: create_config(option, player, other_options)
            for key, player in assignments(name, argument).items()
        }
    return [
        _create_group(entry, other_options)
        for entry in (argument if isinstance(argument, list) else [argument])
    ]


def _create_group(entry: Any, other_options: Mapping[str, Any]) -> Group:
    if not isinstance(entry, dict):
        match = re.fullmatch(r"(?:([^=]+)=)?(.*?)(?::([-+.\d][-+.\deE]*))?", str(entry), re.DOTALL)
        assert match
        entry = {"species": match[1], "kind": match[2], "share": literal(match[3])}
    assignment = {name: entry[name] for name in ("species", "share", "count") if name in entry}
    player = {name: value for name, value in entry.items() if name not in assignment}
    return Group(player=create_config("player", player, other_options), **assignment)
