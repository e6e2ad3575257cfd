"""Configs as plain JSON, and back. Reading builds only known config classes, and runs no code."""

import hashlib
import json
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from pydantic_core import PydanticUndefined

from rlmg_envs.base.array_options import convert_arrays, is_storable_array
from rlmg_envs.base.code import (
    find_class,
    get_class_digest,
    is_ours,
    stored_name,
)
from rlmg_envs.base.config import Config, ConfigError

PLAIN_TYPES = str, int, float, type(None)
_DIGEST_KEY = "kind.digest"
"""Distinguishes user classes with one name. It is not an identifier, so no option has it."""


@dataclass(frozen=True)
class Absent:
    """A placeholder for a function or other object, of which stored settings hold only the name."""

    name: str

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ConfigError(f"this run uses {self.name}, which no file can hold; give it again")

    act = __call__

    def join(self, seats: Any) -> "Absent":
        """Absent players can join, so that a finished run opens, but cannot play."""
        return self

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        pass


def is_code(value: Any) -> bool:
    """Return whether ``value``, which is not a container, is one that a file cannot hold."""
    return not isinstance(value, (*PLAIN_TYPES, Config, Path)) and not is_storable_array(value)


def get_code_name(value: Any) -> str:
    if isinstance(value, Absent):
        return value.name
    return re.sub(r"\W", "", str(getattr(value, "__name__", type(value).__name__))).strip("_")


def _get_stored_options(config: Config) -> dict[str, Any]:
    """Return the options of ``config``, except excluded fields that have their default value."""
    return {
        name: getattr(config, name)
        for name, field in type(config).model_fields.items()
        if not field.exclude or getattr(config, name) is not field.default
    }


def to_json(value: Any) -> Any:
    """Return JSON data for configs and containers of them. Each config names its class under "kind".

    Until the data is serialized, that name also references the class, and `from_json` uses it.
    """
    if isinstance(value, PLAIN_TYPES):
        return value
    if isinstance(value, Config):
        cls = type(value)
        identity = {} if is_ours(cls) else {_DIGEST_KEY: get_class_digest(cls)}
        return {"kind": stored_name(cls), **identity, **to_json(_get_stored_options(value))}
    if is_storable_array(value):
        layout = {"dtype": str(value.dtype), "shape": list(value.shape)}
        return {"kind": "ndarray", **layout, "values": value.ravel().tolist()}
    if isinstance(value, dict):
        return {name: to_json(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(member) for member in value]
    if isinstance(value, Path):
        return value.as_posix()
    return {"kind": "Absent", "name": get_code_name(value)} if is_code(value) else value


def from_json(data: Any) -> Any:
    """Invert `to_json`. The configs are lenient, as they were accepted when they were stored."""
    if isinstance(data, list):
        return [from_json(member) for member in data]
    if not isinstance(data, dict):
        return data
    options = {name: from_json(member) for name, member in data.items() if name != "kind"}
    if "kind" not in data:
        return options
    if data["kind"] == "Absent":
        return Absent(**options)
    if data["kind"] == "ndarray":
        return np.array(data["values"], data["dtype"]).reshape(data["shape"])
    kind = find_class(data["kind"], Config, options.pop(_DIGEST_KEY, None))
    optional = [name for name, field in kind.model_fields.items() if not field.is_required()]
    absent = {name: options.pop(name) for name in optional if isinstance(options.get(name), Absent)}
    return kind.create_lenient(**options).model_copy(update=absent)  # These skip validation.


def _get_default(cls: type[Config], name: str) -> Any:
    field = cls.model_fields[name]
    is_array = name in cls.__array_options__ and field.default is not PydanticUndefined
    return convert_arrays(field.default, field.annotation) if is_array else field.default


@cache
def _get_default_json(cls: type[Config]) -> dict[str, Any]:
    return {name: to_json(_get_default(cls, name)) for name in cls.model_fields}


def to_minimal_json(value: Any) -> Any:
    """Return `to_json` without defaults or modules, so that a new option changes no seeds."""
    if isinstance(value, PLAIN_TYPES):
        return value
    if isinstance(value, list | tuple):
        return [to_minimal_json(member) for member in value]
    if isinstance(value, dict):
        return {name: to_minimal_json(member) for name, member in value.items()}
    if not isinstance(value, Config):
        return to_json(value)
    changed = {
        name: to_minimal_json(getattr(value, name))
        for name, default in _get_default_json(type(value)).items()
        if getattr(value, name) is not default and to_json(getattr(value, name)) != default
    }
    return {"kind": type(value).__name__, **changed}


def format_settings(value: Any) -> str:
    """Return ``value`` as Python source, without default options. Code is shown by its name."""
    if isinstance(value, Config):
        options = (
            f"{n}={format_settings(getattr(value, n))}"
            for n in to_minimal_json(value)
            if n != "kind"
        )
        return f"{type(value).__name__}({', '.join(options)})"
    if is_storable_array(value):
        return str(value.tolist())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_settings, value))}]"
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{name!r}: {format_settings(member)}" for name, member in value.items())
            + "}"
        )
    return get_code_name(value) if is_code(value) else str(value)


def fingerprint(*values: Any) -> int:
    """Return a 63-bit hash of ``values``, which are configs and numbers."""
    return _hash_text(json.dumps(to_minimal_json(values), sort_keys=True))


def fingerprint_replicates(count: int, settings: Any, seed: int) -> list[int]:
    """Return ``fingerprint(settings, seed, index)`` for each index below ``count``."""
    text = json.dumps(to_minimal_json(settings), sort_keys=True)
    return [_hash_text(f"[{text}, {seed}, {index}]") for index in range(count)]


def _hash_text(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1


def identify_settings(value: Any) -> Hashable:
    """Return a key that is equal, in one process, only for equal settings with the same code."""
    if isinstance(value, PLAIN_TYPES):
        return value
    if isinstance(value, list | tuple):
        return tuple([v if type(v) in PLAIN_TYPES else identify_settings(v) for v in value])
    if isinstance(value, dict):
        return dict, *value, *map(identify_settings, value.values())
    if isinstance(value, Config):
        return type(value), identify_settings([*_get_stored_options(value).values()])
    return (id, id(value)) if is_code(value) else json.dumps(to_json(value))


def walk_settings(
    value: Any, path: str = "", owner: Config | None = None
) -> Iterator[tuple[str, Any, Config | None]]:
    """Yield ``(path, value, owning config)`` for each config and scalar in ``value``."""
    if not isinstance(value, dict | list | tuple):
        yield path, value, owner
    if isinstance(value, Config):
        value, owner = _get_stored_options(value), value
    if isinstance(value, dict | list | tuple):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk_settings(member, f"{path}.{key}".lstrip("."), owner)


def list_differences(old: Any, new: Any, path: str = "") -> list[str]:
    """Return a message for each difference between the JSON data ``old`` and ``new``."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict) and old.get("kind") == new.get("kind"):
        names = [name for name in {**old, **new} if name != _DIGEST_KEY]  # See `sources`.
        nested_lines = (
            list_differences(old.get(name), new.get(name), f"{path}.{name}") for name in names
        )
        return [line for lines in nested_lines for line in lines]
    old_value, new_value = (
        member.get("kind", member) if isinstance(member, dict) else member for member in (old, new)
    )
    if old == {"kind": "Absent", "name": "ndarray"} and new_value == "ndarray":
        return []  # Earlier runs stored only an array's digest, among their sources.
    return (
        []
        if old == new
        else [f"{path[1:] or 'it'} was {old_value!r:.70}, and is now {new_value!r:.70}"]
    )
