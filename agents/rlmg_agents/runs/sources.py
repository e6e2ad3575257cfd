"""Digests of the code and files that a run uses, to detect changes before it is resumed."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlmg_agents.runs.files import Record, StorageError
from rlmg_agents.runs.settings import PLAIN_TYPES, Absent, walk_settings
from rlmg_envs.base.code import find_definitions, is_ours, stored_name, try_digest
from rlmg_envs.base.config import Config

_DIGEST_PREFIX = "v2:"
"""Marks the algorithm of a source's digest. Digests of another algorithm cannot be compared."""


def digest_sources(settings: Config, uses: Mapping[str, Any]) -> dict[str, int | str | None]:
    """Return, by name, what determines a run besides its ``settings``.

    That is the version of each built-in config, and a digest of each user class, function, object
    or file in ``settings`` and ``uses``, or None where no digest can be computed.
    """
    versions: dict[str, int | str | None] = {}
    user_sources = {name: source for name, source in uses.items() if source is not None}
    for path, value, owner in walk_settings(settings):
        if isinstance(value, Config):
            if is_ours(type(value)):
                versions[type(value).__name__] = value.version
            else:
                name = str(stored_name(type(value)))
                if user_sources.setdefault(name, type(value)) is not type(value):
                    user_sources[f"{name} at {path}"] = type(value)
        elif isinstance(value, Absent):
            value()
        elif isinstance(value, str) and not is_ours(type(owner)) and os.path.isfile(value):  # noqa: PTH113
            user_sources[path] = Path(value)
        elif not isinstance(value, PLAIN_TYPES) or (
            isinstance(value, str) and find_definitions(value)
        ):
            user_sources[path] = value
    return versions | {name: _digest_source(source) for name, source in user_sources.items()}


def _digest_source(source: Any) -> str | None:
    if isinstance(source, Path) and source.suffix == ".safetensors":
        with suppress(StorageError):  # Saved agents name their class, whose code also plays.
            source = source, Record.read(source).facts
    result = try_digest(source)
    return result and _DIGEST_PREFIX + result


def list_changed_sources(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Return a message for each difference between two results of `digest_sources`."""
    changes = []
    for name in {**old, **new}:
        old_digest, new_digest = old.get(name), new.get(name)
        if isinstance(new_digest, int):
            if new_digest != (old_digest or 0):
                changes.append(
                    f"rlmg's {name} was at version {old_digest or 0}, and is now at {new_digest}"
                )
        elif name not in new:
            changes += [f"{name} is missing"] * (not isinstance(old_digest, int))
        elif new_digest is None:
            changes.append(f"{name} uses something that cannot be compared")
        elif isinstance(old_digest, str) and not old_digest.startswith(_DIGEST_PREFIX):
            changes.append(f"{name} was recorded by an earlier rlmg, and cannot be compared")
        elif old_digest != new_digest:
            changes.append(f"{name} has changed" if old_digest else f"{name} was not recorded")
    return changes
