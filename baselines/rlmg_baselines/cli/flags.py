"""Flags and TOML keys, derived from config classes. The configs do all the validating."""

import argparse
import ast
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, NoReturn, Union, get_args, get_origin

from rlmg_envs.base.code import is_ours, stored_name
from rlmg_envs.base.config import Config, ConfigError, unknown

_COMMA_NUMBERS = re.compile(r"[\d.]+(,[\d.]+)+")


class Parser(argparse.ArgumentParser):
    """Raises where argparse would print its whole usage, and suggests the nearest flag."""

    def __init__(self, command: str, description: str, explains: bool = False) -> None:
        super().__init__(
            f"rlmg {command}",
            usage=f"rlmg {command} [options]",
            description=description,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        self._explains = explains
        self.register("action", None, _StoreOnce)
        self._argument_options: dict[str, dict[str, Any]] = {}

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}; see {self.prog} --help")

    def read(self, arguments: list[str]) -> dict[str, Any]:
        """Return the options that ``arguments`` set."""
        for word in filter(_COMMA_NUMBERS.fullmatch, arguments):
            raise ConfigError(
                f"{word} is ambiguous; write decimals with a point, lists with spaces, and "
                "nested lists in brackets"
            )
        for flag in {word.partition("=")[0] for word in arguments if word.startswith("--")}:
            if "." in flag and (
                argument_options := self._argument_options.get(
                    flag.rpartition(".")[2].replace("-", "_")
                )
            ):
                self.add_argument(flag, **argument_options)  # A path, such as --players.1.memory.
        namespace, unknown_arguments = self.parse_known_args(arguments)
        if unknown_arguments:
            raise ConfigError(
                unknown(
                    "option", unknown_arguments[0].partition("=")[0], self._option_string_actions
                )
            )
        return vars(namespace)

    def add_options(self, config: Config | type[Config], remarks: Mapping[str, str]) -> None:
        """Add a flag for each option that has none yet. ``remarks`` replace help, or if empty hide it."""
        kind = config if isinstance(config, type) else type(config)
        group = self.add_argument_group(f"{kind.__name__} options")
        remarks = {**(attribute_docstrings(kind) if self._explains else {}), **remarks}
        for name, field in kind.model_fields.items():
            flag, note = f"--{name.replace('_', '-')}", remarks.get(name, field.description)
            argument_options = _get_argument_options(field.annotation)
            if name not in self._argument_options or not is_ours(
                kind
            ):  # A dotted flag prefers a user's class.
                self._argument_options[name] = argument_options
            if flag in self._option_string_actions or note == "":
                continue
            note = " ".join((note or "").split()) + _format_default(
                getattr(config, name, field.default)
            )
            group.add_argument(flag, help=note.replace("%", "%%"), **argument_options)


def attribute_docstrings(kind: type[Config]) -> dict[str, str]:
    """Return each option's docstring. Pydantic's ``use_attribute_docstrings`` would slow imports."""
    from pydantic._internal._docs_extraction import extract_docstrings_from_cls

    docstrings: dict[str, str] = {}
    for parent in (base for base in reversed(kind.__mro__) if issubclass(base, Config)):
        with suppress(TypeError):  # A class with no source, before pydantic 2.14.
            docstrings |= extract_docstrings_from_cls(parent, True)
    return docstrings


def _format_default(default: Any) -> str:
    if isinstance(default, Config):
        default = word_for(type(default))
    if isinstance(default, tuple) and not any(isinstance(element, Config) for element in default):
        default = " ".join(map(str, default))
    return f" [{default}]" if isinstance(default, str | int | float) and default != "" else ""


def word_for(kind: type) -> str:
    """Return the command-line name of ``kind``: ``q_learning``, or ``module:Class`` for a user's."""
    if not is_ours(kind):
        return stored_name(kind)
    return re.sub("(?<=.)(?=[A-Z][a-z])", "_", kind.__name__).lower()


def alternatives(annotation: Any) -> list[Any]:
    """Return the types in ``annotation``, except None."""
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else [annotation]
    return [
        get_args(member)[0] if get_origin(member) is Annotated else member
        for member in members
        if member is not type(None)
    ]


def _get_argument_options(annotation: Any) -> dict[str, Any]:
    """Return the arguments of ``add_argument`` for an option of this type."""
    if annotation is bool:
        return {"action": argparse.BooleanOptionalAction}
    kinds = alternatives(annotation)
    choices = [
        argument for kind in kinds if get_origin(kind) is Literal for argument in get_args(kind)
    ]
    argument_options = {
        "metavar": "|".join(map(str, choices)) or "X",
        "type": lambda word: (
            word if annotation in (str, Path) or word in choices else literal(word)
        ),
    }
    are_lists = [get_origin(kind) in (tuple, list, dict, Mapping) for kind in kinds]
    if any(are_lists):
        action = _StoreByName if any(get_origin(kind) is dict for kind in kinds) else _StoreOnce
        argument_options |= {"nargs": "*", "action": "extend" if all(are_lists) else action}
    return argument_options


class _StoreOnce(argparse.Action):
    """Stores a flag's one value, or its list of several."""

    def __call__(
        self, parser: Any, namespace: Any, values: Any, option_string: str | None = None
    ) -> None:
        if hasattr(namespace, self.dest):
            parser.error(f"{option_string} is given twice, so the first would do nothing")
        setattr(namespace, self.dest, values[0] if self.nargs and len(values) == 1 else values)


class _StoreByName(_StoreOnce):
    """Stores a flag's one value, or its ``NAME=VALUE`` words as a dict."""

    def __call__(
        self, parser: Any, namespace: Any, values: Any, option_string: str | None = None
    ) -> None:
        if any("=" in str(word) for word in values):
            values = [
                {name: literal(value) for name, value in assignments(self.dest, values).items()}
            ]
        super().__call__(parser, namespace, values, option_string)


def literal(text: Any) -> Any:
    """Parse ``text`` as a number, boolean, None or list. Return any other text unchanged."""
    if isinstance(text, list):
        return [literal(item) for item in text]
    if not isinstance(text, str) or "{" in text:
        return text
    named = {"none": None, "true": True, "false": False}
    try:
        return named[text.lower()] if text.lower() in named else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def assignments(name: str, words: Sequence[Any] | dict[str, Any]) -> dict[str, Any]:
    """Return ``NAME=VALUE`` words as a dict. A TOML table is one already."""
    if isinstance(words, dict):
        return words
    pairs = [str(word).partition("=") for word in (words if isinstance(words, list) else [words])]
    for key, equals, _ in pairs:
        if not equals:
            raise ConfigError(f"{name} has {key!r}; write each entry as NAME=VALUE")
    return _collect_options((key, value) for key, _, value in pairs)


def _collect_options(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, value in pairs:
        if (name := key.replace("-", "_")) in options:
            raise ConfigError(f"{name} is given twice, so the first would do nothing; keep one")
        options[name] = value
    return options


def read_toml(path: Path) -> dict[str, Any]:
    """Return a file's options. Its keys are the flags' names, with hyphens or underscores."""
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    if not content:
        raise ConfigError(f"{path} holds no options; fill it in, or leave out --config")
    return dict(_normalize_keys(content))


def as_paths(table: Mapping[str, Any], is_value: Callable[[str, Any], bool]) -> dict[str, Any]:
    """Flatten nested tables into dotted keys, such as ``players.0.p``, except where ``is_value``."""

    def entries(path: str, value: Any) -> Iterable[tuple[str, Any]]:
        if not isinstance(value, dict) or not value or is_value(path, value):
            return [(path, value)]
        return [pair for key, member in value.items() for pair in entries(f"{path}.{key}", member)]

    return _collect_options(pair for path, value in table.items() for pair in entries(path, value))


def _normalize_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return _collect_options((key, _normalize_keys(member)) for key, member in value.items())
    return [_normalize_keys(element) for element in value] if isinstance(value, list) else value
