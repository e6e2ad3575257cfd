"""Setting options by their bare names, however deep in a config they lie.

Flags, TOML keys and a sweep's grid all come through `adjusted`.
"""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from rlmg_agents.runs.settings import PLAIN_TYPES
from rlmg_envs.base.code import is_ours
from rlmg_envs.base.config import Config, ConfigError, unknown

_Config = TypeVar("_Config", bound=Config)


def adjusted(config: _Config, options: Mapping[str, Any]) -> _Config:
    """Return a copy of ``config`` with ``options`` changed.

    A bare name applies to the config itself if it has that option, and otherwise to every nested
    config that has it, except those that leave it as None to follow another. A path, such as
    ``players.1.p``, names one option, and overrides a shorter path.
    """
    parts = [name for name, value in options.items() if _list_configs(value)]
    if not parts:
        return _adjust(config, options)
    # New parts go in first, the outermost first, as the other options may be theirs.
    parts.sort(key=lambda name: (name.count("."), not held(config, name.partition(".")[0])))
    result = config
    for name in parts:
        result = _adjust(result.with_leniency(True), {name: options[name]})
    remaining = {name: options[name] for name in options if name not in parts}
    result = _adjust(result.with_leniency(True), remaining).with_leniency(config.is_lenient)
    require_used(result)
    return result


def require_used(config: Config) -> None:
    """Refuse the ineffective options of ``config`` and its parts, except in those that are lenient."""
    for part in _list_configs(config):
        if not part.is_lenient:
            part.validate_effects()


def held(value: Any, name: str) -> list[Any]:
    """Return the values of the option ``name`` in ``value`` and its nested configs."""
    return [
        getattr(config, name)
        for config in _list_configs(value)
        if name in type(config).model_fields
    ]


def _list_configs(value: Any) -> list[Config]:
    """Return the configs in ``value``, in pre-order. A sweep calls it many times for each point."""
    if isinstance(value, Config):
        return [value, *_list_configs(vars(value))]
    if not isinstance(value, dict | list | tuple):
        return []
    elements = value.values() if isinstance(value, dict) else value
    return [
        config
        for element in elements
        if type(element) not in PLAIN_TYPES
        for config in _list_configs(element)
    ]


def _adjust(config: _Config, options: Mapping[str, Any]) -> _Config:
    fields = {name: getattr(config, name) for name in type(config).model_fields}
    changes = {name: value for name, value in options.items() if name in fields}
    inner = {name: value for name, value in options.items() if name not in fields}
    owners = {name: _find_owners(fields, name) for name in inner}
    for name in inner:
        _require_unambiguous(owners[name], fields, name)
    return config.replace(**changes | _adjust_parts(fields, inner, owners))


def _require_unambiguous(owners: dict[str, str], parts: dict[str, Any], name: str) -> None:
    """Refuse a bare ``name`` that a user's class shares with another part, as meanings may differ."""
    configs = _list_configs([parts[key] for key in owners]) if len(owners) > 1 else []
    if any(name in type(config).model_fields and not is_ours(type(config)) for config in configs):
        paths = " or ".join(f"{key}.{name}" for key in owners)
        raise ConfigError(f"{name} is an option of more than one part; write {paths}")


def _find_owners(parts: dict[str, Any], name: str) -> dict[str, str]:
    """Return the parts that take an option, and its name in each."""
    head, _, rest = name.partition(".")
    if rest and _list_configs(parts.get(head)):
        return {head: rest}
    values = {key: held(part, head) for key, part in parts.items() if type(part) not in PLAIN_TYPES}
    owners = [key for key in values if values[key] and (not rest or _list_configs(values[key]))]
    if name in ("share", "count"):  # These must add up, so a bare one is the first group's.
        return dict.fromkeys(owners[:1], name)
    explicit_owners = [key for key in owners if any(value is not None for value in values[key])]
    return dict.fromkeys(explicit_owners or owners, name)


def _adjust_parts(
    parts: dict[str, Any], options: Mapping[str, Any], owners: Mapping[str, dict[str, str]]
) -> dict[str, Any]:
    """Return the changed ``parts``, given ``options`` and the `_find_owners` of each."""
    options_by_part: dict[str, dict[str, Any]] = {}
    for name in sorted(options, key=lambda name: name.count(".")):
        if not owners[name]:
            raise ConfigError(
                unknown("option", name, dict.fromkeys([*parts, *_list_option_names(parts)]))
            )
        for key, inner_name in owners[name].items():
            options_by_part.setdefault(key, {})[inner_name] = options[name]
    return {
        key: _adjust_part(parts[key], part_options) for key, part_options in options_by_part.items()
    }


def _adjust_part(part: Any, options: Mapping[str, Any]) -> Any:
    if isinstance(part, Config):
        return adjusted(part, options)
    members = (
        part if isinstance(part, dict) else {str(n): element for n, element in enumerate(part)}
    )
    members = members | {key: new for key, new in options.items() if key in members}
    inner = {name: value for name, value in options.items() if name not in members}
    members |= _adjust_parts(members, inner, {name: _find_owners(members, name) for name in inner})
    return members if isinstance(part, dict) else tuple(members.values())


def _list_option_names(value: Any) -> Iterator[str]:
    return (name for config in _list_configs(value) for name in type(config).model_fields)
