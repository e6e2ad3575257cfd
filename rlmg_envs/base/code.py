"""The identity of a user's code: a digest of its content, and a class name for files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import gymnasium
from gymnasium.envs.registration import load_env_creator

from rlmg_envs.base.bytecode import list_loads
from rlmg_envs.base.class_names import ClassReference
from rlmg_envs.base.class_names import is_ours as is_ours
from rlmg_envs.base.class_names import stored_name as stored_name
from rlmg_envs.base.config import Config, ConfigError, unknown
from rlmg_envs.base.hashing import Hasher, get_closure, is_exported
from rlmg_envs.base.libraries import is_platform_package

_Base = TypeVar("_Base")
_class_digests: WeakKeyDictionary[type, str | None] = WeakKeyDictionary()


class UnknownCodeError(ConfigError):
    """Code that uses a value which cannot be hashed, such as a connection."""


def digest(*values: Any) -> str:
    """Return 16 hex digits that change with the behaviour of the functions, classes or ``values``.

    They cover bytecode, the globals, closures, defaults and module attributes that it loads, and
    any file, config class or Gymnasium environment that a string names. A library that the code
    calls counts by its release, and an rlmg config class by its ``version``. They do not depend on
    the process, on line numbers or on where the code is installed.

    Raises:
        UnknownCodeError: if the code loads a value that cannot be hashed, such as a lock.
    """
    try:
        return Hasher(values, find_definitions).compute_hash(values).hex()[:16]
    except RecursionError:
        raise UnknownCodeError("this code uses data that is nested too deeply to hash") from None
    except Exception as error:  # Reading a user's objects and imports runs arbitrary code.
        raise UnknownCodeError(f"this code uses a value that cannot be hashed: {error}") from error


def try_digest(value: Any) -> str | None:
    """Return the `digest` of ``value``, or None if it cannot be hashed."""
    try:
        return digest(value)
    except UnknownCodeError:
        return None


def find_definitions(text: str) -> list[Any]:
    """Return the user code that ``text`` names, as a stored class name or a Gymnasium id."""
    if spec := gymnasium.registry.get(text):
        creator: Any = spec.entry_point
        if isinstance(task := spec.kwargs.get("task"), ClassReference):
            return [] if is_ours(task.target) else [task.target]
        if isinstance(creator, str):
            if is_platform_package(re.split("[.:]", creator)[0]):
                return []
            with suppress(ImportError, AttributeError):  # Then gymnasium.make reports the error.
                creator = load_env_creator(creator)
        return [creator, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers]
    if re.fullmatch(r"[^:\s]+:\w+", text):
        with suppress(ConfigError):
            return [find_class(text, Config)]
    return []


def values_used(function: FunctionType) -> dict[str, Any]:
    """Return the globals that ``function`` loads, and its closure, by name."""
    namespace = function.__globals__
    names = [load.variable for load in list_loads(function.__code__) if load.is_global]
    return {name: namespace[name] for name in names if name in namespace} | get_closure(function)


def descendants(parent: type[_Base]) -> Iterator[type[_Base]]:
    """Yield every subclass of ``parent``. Of two siblings, the newer comes later."""
    for child in parent.__subclasses__():
        yield child
        yield from descendants(child)


def get_class_digest(cls: type) -> str | None:
    """Return the digest of ``cls`` at its first use, which distinguishes classes with one name."""
    if cls not in _class_digests:
        _class_digests[cls] = try_digest(cls)
    return _class_digests[cls]


def find_class(name: str, base: type[_Base], class_digest: str | None = None) -> type[_Base]:
    """Return the subclass of ``base`` with this `stored_name`, which is never imported.

    Among several with that name, as from a factory function or a loop, it is the one with
    ``class_digest``, or else the one that its module exports. The last resort is the newest,
    and only if no digest was stored.
    """
    if isinstance(name, ClassReference):
        return cast(type[_Base], name.target)
    classes = list(descendants(base))
    candidates = [cls for cls in reversed(classes) if stored_name(cls) == name]
    if not candidates:
        module, separator, _ = name.rpartition(":")
        if separator:
            raise ConfigError(
                f"{name} is not defined here; import {module} first, or give rlmg --import {module}"
            )
        raise ConfigError(unknown("kind", name, dict.fromkeys(map(stored_name, classes))))
    if len(candidates) == 1 or len(set(map(get_class_digest, candidates))) == 1:
        return candidates[0]
    exported = [cls for cls in candidates if is_exported(cls)]
    # Reloading a module or a cell supersedes its classes, which then await garbage collection.
    current = [cls for cls in candidates if all(_shares_code(cls, item) for item in exported)]
    matches = [cls for cls in current if class_digest and get_class_digest(cls) == class_digest]
    matches += exported
    if class_digest and not matches:
        raise ConfigError(
            f"several different classes are named {name}, and none is the one that was stored; "
            "define only the intended class, in a new process"
        )
    return (matches or candidates)[0]


def _shares_code(first: type, second: type) -> bool:
    """Return whether one compiled class statement, as in a loop, defined both classes."""
    first_code, second_code = (
        [id(member.__code__) for member in vars(cls).values() if isinstance(member, FunctionType)]
        for cls in (first, second)
    )
    return first_code == second_code
