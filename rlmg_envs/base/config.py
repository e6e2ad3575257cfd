"""Frozen, validated settings, with errors that name the value and the remedy."""

import difflib
import re
import sys
from collections.abc import Container, Hashable, Iterable
from functools import cached_property
from types import FunctionType
from typing import Annotated, Any, ClassVar, Self, get_args

import numpy as np
import pydantic
from pydantic import Field
from pydantic._internal._model_construction import ModelMetaclass
from pydantic.fields import FieldInfo

from rlmg_envs.base.array_options import convert_arrays, has_array, make_comparable
from rlmg_envs.base.class_names import RLMG_PACKAGES, is_ours, stored_name

Count = Annotated[int, Field(ge=1, le=2**62)]
Natural = Annotated[int, Field(ge=0, le=2**62)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]

_MIN_SIMILARITY = 0.75
"""That of one typo in four letters. Names that only share a word, such as n_worlds and world_size,
are usually below it."""
_LENIENT_KEY = "_is_lenient"
_METHOD_TYPES = FunctionType, property, cached_property, classmethod, staticmethod


class ConfigError(ValueError):
    """A setting that is misspelt, impossible, or too large for this machine."""


def unknown(what: str, name: object, known: Iterable[object]) -> str:
    """Return the message for a ``name`` that is not in ``known``, suggesting a near spelling."""
    names = [str(option) for option in known]
    by_spelling = {_normalize_spelling(option): option for option in reversed(names)}
    nearest = difflib.get_close_matches(_normalize_spelling(name), by_spelling, 1, _MIN_SIMILARITY)
    if nearest:
        return f"unknown {what} {name!r}; did you mean {by_spelling[nearest[0]]!r}?"
    more = ", ..." if len(names) > 30 else ""
    return f"unknown {what} {name!r}; choose from {', '.join(names[:30])}{more}"


def _normalize_spelling(name: object) -> str:
    """Return ``name`` without letter case, a flag's dashes or a Gymnasium namespace."""
    return str(name).casefold().lstrip("-").removeprefix("rlmg/")


def validate_integer(name: str, value: object, minimum: int = 1, maximum: int = 2**62) -> int:
    """Return the argument ``name`` as an int, or raise unless ``value`` is one within the bounds."""
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise ConfigError(f"{name}={value!r}: give an integer")
    if not minimum <= value <= maximum:
        bound = f"at least {minimum}" if value < minimum else f"at most {maximum}"
        raise ConfigError(f"{name}={value}: give {bound}")
    return int(value)


def _get_annotations(namespace: dict[str, Any]) -> dict[str, Any]:
    """Return the annotations of the class body that produced ``namespace``."""
    if sys.version_info >= (3, 14):
        import annotationlib

        if annotate := annotationlib.get_annotate_from_class_namespace(namespace):
            return annotationlib.call_annotate_function(annotate, annotationlib.Format.FORWARDREF)
    return dict(namespace.get("__annotations__", {}))


def _is_method(member: Any) -> bool:
    """Return whether ``member`` is a method, a property or a pydantic validator."""
    is_validator = type(member).__module__.startswith("pydantic.")
    return is_validator or isinstance(member, _METHOD_TYPES)


class _ConfigMetaclass(ModelMetaclass):
    """Makes unannotated attributes constants, and refuses class bodies that would be ignored."""

    __instancecheck__ = type.__instancecheck__  # Pydantic's is several times slower.

    def __new__(
        mcs, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any
    ) -> Any:
        annotations = _get_annotations(namespace)
        inherited = {
            option
            for base in bases
            if issubclass(base, pydantic.BaseModel)
            for option in base.model_fields
        }
        constants = [
            attribute
            for attribute in namespace
            if attribute not in (*annotations, "model_config") and not attribute.startswith("_")
        ]
        for attribute in constants:
            if attribute in inherited or isinstance(namespace[attribute], FieldInfo):
                raise ConfigError(
                    f"{name}.{attribute} is an option, and needs a type annotation; "
                    f"write {attribute}: TYPE = DEFAULT"
                )
        class_variables = {
            attribute: ClassVar for attribute in constants if not _is_method(namespace[attribute])
        }
        if class_variables:
            namespace["__annotations__"] = annotations | class_variables
        # Pydantic resolves string annotations in its caller's locals, which are now this method's.
        annotation_text = str(annotations)
        namespace["__pydantic_parent_namespace__"] = {
            variable: value
            for variable, value in sys._getframe(1).f_locals.items()
            if re.search(rf"\b{re.escape(variable)}\b", annotation_text)
            and variable not in annotations
        }
        options["__pydantic_reset_parent_namespace__"] = False
        # Some pydantic releases cannot unpickle a class by value until its validator is built.
        options["defer_build"] = namespace.get("__module__", "").partition(".")[0] in RLMG_PACKAGES
        cls: Any = super().__new__(mcs, name, bases, namespace, **options)
        if not is_ours(cls.__init__):
            raise ConfigError(
                f"{name} defines __init__, which copies and stored runs could not call; declare "
                "each option as an annotated attribute, and compute other values in properties"
            )
        cls.__stored_name__ = stored_name(cls)
        cls.__array_options__ = tuple(
            option for option, field in cls.model_fields.items() if has_array(field.annotation)
        )
        return cls


class Config(pydantic.BaseModel, metaclass=_ConfigMetaclass):
    """The base of all settings. It validates keyword arguments, flags and TOML files alike.

    Declare each option as an annotated attribute with a default. A string under it is its help.
    An attribute without an annotation is a constant.
    """

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
    )

    version: ClassVar[int] = 0
    """Increment it when the same options begin to give other results. Stored runs record it."""

    __array_options__: ClassVar[tuple[str, ...]]

    def __init__(self, /, **options: Any) -> None:
        fields, array_options = type(self).model_fields, type(self).__array_options__
        for name, value in options.items():
            if name not in fields and name in self.__class_vars__:
                raise ConfigError(
                    f"{name}={value!r:.60}: {type(self).__name__}.{name} is a constant; "
                    f"to make it an option, declare it as {name}: TYPE = DEFAULT"
                )
            if name not in fields:
                raise ConfigError(unknown(f"{type(self).__name__} option", name, fields))
            if isinstance(value, bool) and bool not in _parts(fields[name].annotation):
                raise ConfigError(f"{name}={value}: this option is not a boolean; give a value")
            if name in array_options:
                options[name] = _convert_option(name, value, fields[name].annotation)
            elif isinstance(value, np.ndarray | np.generic):
                options[name] = value.tolist()
            elif isinstance(value, str | list | tuple):
                options[name] = _match_choice_case(value, _parts(fields[name].annotation))
            elif value is None and type(None) not in (parts := _parts(fields[name].annotation)):
                options[name] = "none" if "none" in parts else None
        is_lenient = self.is_lenient
        try:
            super().__init__(**options)
        except pydantic.ValidationError as error:
            raise ConfigError(_format_errors(error)) from None
        for name in array_options:
            if name not in options:  # Pydantic does not validate defaults.
                vars(self)[name] = _convert_option(name, vars(self)[name], fields[name].annotation)
        if is_lenient:
            vars(self)[_LENIENT_KEY] = True  # Pydantic has replaced the instance's dict.
        else:
            self.validate_effects()

    @classmethod
    def create_lenient(cls, /, **options: Any) -> Self:
        """Return a config with these ``options`` that `is_lenient`."""
        config = cls.__new__(cls)
        vars(config)[_LENIENT_KEY] = True
        cls.__init__(config, **options)
        return config

    @property
    def is_lenient(self) -> bool:
        """Whether this config, and any that `replace` derives from it, accepts ineffective options.

        A stored config does, as it was accepted once. So does an intermediate one in a series of
        changes. Types and ranges are validated either way.
        """
        return _LENIENT_KEY in vars(self)

    def with_leniency(self, is_lenient: bool) -> Self:
        """Return an equal config whose flag, and that of nested configs, is ``is_lenient``."""
        config = self.model_copy()
        attributes = vars(config)
        for name in type(self).model_fields:
            attributes[name] = _set_leniency(attributes[name], is_lenient)
        if is_lenient:
            attributes[_LENIENT_KEY] = True
        else:
            attributes.pop(_LENIENT_KEY, None)
        return config

    def validate_effects(self) -> None:
        """Refuse options that have no effect. Construction calls it, unless the config `is_lenient`."""
        for name, remedy in self.unused().items():
            default = type(self).model_fields[name].default
            if make_comparable(getattr(self, name)) != make_comparable(default):
                self.refuse_unused(name, getattr(self, name), f"would do nothing; {remedy}")

    def refuse_unused(self, name: str, value: object, remedy: str) -> None:
        """Raise "``name``=``value`` ``remedy``" for an ineffective option, unless `is_lenient`."""
        if not self.is_lenient:
            raise ConfigError(f"{name}={value!r:.60} {remedy}")

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self.get_key_without(()) == other.get_key_without(())

    def __hash__(self) -> int:
        return hash(self.get_key_without(()))

    def get_batch_key(self) -> Hashable:
        """Return a value that is equal for the configs that can be the worlds of one batch.

        By default only equal configs can. A class that lets more through gives its batch environment
        or its policy the method ``set_world_configs(configs)``.
        """
        return self.get_key_without(())

    def get_key_without(self, names: Container[str]) -> Hashable:
        """Return a value that identifies this config, but for the options ``names``."""
        return type(self), *(
            make_comparable(vars(self)[name])
            for name in type(self).model_fields
            if name not in names
        )

    def unused(self) -> dict[str, str]:
        """Return the options that have no effect given the others, each with a remedy.

        Any of them that differs from its default is refused.
        """
        return {}

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy in which the options in ``changes`` have new values."""
        options = {name: getattr(self, name) for name in self.model_fields_set} | changes
        return self.create_lenient(**options) if self.is_lenient else type(self)(**options)

    def with_changes(self, **changes: Any) -> Self:
        """Return a copy for a change in mid-run. Only the options in ``changes`` must have an effect."""
        config = self.with_leniency(True).replace(**changes)
        for name in changes.keys() & (remedies := config.unused()):
            raise ConfigError(f"{name}={changes[name]!r:.60} would do nothing; {remedies[name]}")
        return config.with_leniency(self.is_lenient)


def _set_leniency(value: Any, is_lenient: bool) -> Any:
    """Apply `Config.with_leniency` to ``value``, or to the configs in it."""
    if isinstance(value, Config):
        return value.with_leniency(is_lenient)
    if type(value) is dict:
        return {key: _set_leniency(item, is_lenient) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_set_leniency(item, is_lenient) for item in value)
    return value


def _parts(annotation: Any) -> list[Any]:
    """Return ``annotation`` and all that is nested in it, the choices of a Literal included."""
    return [annotation, *(part for item in get_args(annotation) for part in _parts(item))]


def _convert_option(name: str, value: Any, annotation: Any) -> Any:
    try:
        return convert_arrays(value, annotation)
    except (ValueError, TypeError, OverflowError) as error:
        raise ConfigError(f"{name}={value!r:.60}: {error}") from None


def _match_choice_case(value: Any, parts: list[Any]) -> Any:
    """Return a choice, or a list of them, in the letter case of the annotation."""
    choices = [part for part in parts if isinstance(part, str)]
    if not choices:
        return value
    if isinstance(value, list | tuple):
        return [_match_choice_case(item, choices) for item in value]
    matches = [choice for choice in choices if choice.casefold() == str(value).casefold()]
    return matches[0] if len(matches) == 1 else value


def _format_errors(error: pydantic.ValidationError) -> str:
    """Return a message for each invalid option. Of a union's errors, keep the most specific."""
    lines: dict[str, str] = {}
    for problem in sorted(error.errors(), key=lambda item: item["type"].endswith("_type")):
        name = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] == "value_error":
            line = str(problem["ctx"]["error"])
        elif problem["type"] == "missing":
            line = f"{name} is incomplete or missing; give it in full"
        else:
            line = f"{name}={problem['input']!r:.80}: {problem['msg'].removeprefix('Input ')}"
        lines.setdefault(name, line)
    return "; ".join(lines.values())
