"""A structural hash of functions, classes and values that is the same in every process."""

import copyreg
import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, reduce
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, GetSetDescriptorType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

from rlmg_envs.base.bytecode import Import, describe_code, list_imports, list_loads
from rlmg_envs.base.class_names import ClassReference, is_ours
from rlmg_envs.base.config import Config
from rlmg_envs.base.libraries import get_release, is_platform_package

_SCALAR_TYPES = {type(None), type(...), bool, int, float, complex, bytes}
_HEAP_TYPE_FLAG = 1 << 9
_GENERATED_MEMBERS = "_abc_", "__annotate", "__pydantic_", "__signature__", "model_config"

# The state of library objects whose pickles contain addresses or lazily created members. The keys
# are class names, so that no library has to be imported.
_STATE_GETTERS: dict[str, Callable[[Any], Any]] = {
    "builtins.property": lambda value: (value.fget, value.fset),
    "builtins.method": lambda value: (value.__func__, value.__self__),
    "functools.cached_property": lambda value: value.func,
    "gymnasium.spaces.space.Space": lambda value: vars(value) | {"_np_random": None},
    "numba.core.dispatcher.Dispatcher": lambda value: (
        value.py_func,
        value.targetoptions,
        repr(value.locals),
        repr(value.signatures) if not value._can_compile else None,
    ),
    "pydantic.main.BaseModel": lambda value: (
        {name: getattr(value, name) for name in type(value).model_fields},
        value.__pydantic_extra__,
        value.__pydantic_private__,
    ),
    "torch.Tensor": lambda value: value.numpy(force=True),
}


def get_closure(function: FunctionType) -> dict[str, Any]:
    """Return the values of the free variables of ``function``, by name."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable is not assigned yet.
            values[name] = cell.cell_contents
    return values


def _get_package(module_name: str | None) -> str:
    return (module_name or "__main__").partition(".")[0]


def is_exported(definition: Any) -> bool:
    """Return whether the module and qualified name of ``definition`` resolve to it."""
    module: Any = sys.modules.get(definition.__module__)
    names = definition.__qualname__.split(".")
    return reduce(lambda owner, name: getattr(owner, name, None), names, module) is definition


class Hasher:
    """Hashes a value from the hashes of its parts, following code into everything that it loads.

    It stops at a name that a released library exports, except in the packages that define the
    functions and classes among ``entry_points``, or a config class. ``find_definitions`` returns
    the code that a string names.
    """

    def __init__(
        self, entry_points: tuple[Any, ...], find_definitions: Callable[[str], list[Any]]
    ) -> None:
        self._find_definitions = find_definitions
        self._depths: dict[int, int] = {}
        # Each entry retains its value, so that the id is not reused.
        self._results: dict[int, tuple[bytes, Any]] = {}
        self._followed_packages: set[str] = set()
        for value in entry_points:
            if isinstance(value, type | FunctionType):
                self._follow_package(value)

    def compute_hash(self, value: Any) -> bytes:
        """Return the SHA-256 hash of ``value``."""
        if type(value) in _SCALAR_TYPES:
            return hashlib.sha256(repr(value).encode()).digest()
        if id(value) in self._results:
            return self._results[id(value)][0]
        if id(value) in self._depths:
            distance = len(self._depths) - self._depths[id(value)]
            return hashlib.sha256(f"cycle {distance}".encode()).digest()
        self._depths[id(value)] = len(self._depths)
        label, parts = self._decompose(value)
        checksum = hashlib.sha256(repr(label).encode())
        for part in parts:
            checksum.update(self.compute_hash(part))
        del self._depths[id(value)]
        self._results[id(value)] = checksum.digest(), value
        return checksum.digest()

    def _follow_package(self, definition: type | FunctionType) -> None:
        package = _get_package(definition.__module__)
        if not is_platform_package(package):
            self._followed_packages.add(package)

    def _get_release(self, module_name: str | None) -> str | None:
        package = _get_package(module_name)
        return None if package in self._followed_packages else get_release(package)

    def _decompose(self, value: Any) -> tuple[Any, list[Any]]:
        """Return a label whose repr is hashed, and the parts of ``value``."""
        if isinstance(value, ClassReference):
            return ("text", str(value)), [value.target]
        if type(value) is str or isinstance(value, Path):
            # Path.is_file raises on a long string.
            content = [_hash_file(value)] if os.path.isfile(value) else []  # noqa: PTH113
            return ("text", str(value)), content + self._find_definitions(str(value))
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return (value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()), []
        if type(value) in (list, tuple):
            return type(value).__name__, list(value)
        if type(value) in (dict, MappingProxyType):
            return "dict", [part for item in value.items() for part in item]
        if isinstance(value, set | frozenset):
            return ("set", sorted(map(self._hash_unordered_element, value))), []
        if isinstance(value, CodeType):
            description, constants = describe_code(value)
            return (sys.implementation.cache_tag, description), list(constants)
        if isinstance(value, ModuleType):
            if release := self._get_release(value.__name__):
                return (release, value.__name__), []
            members = sorted(name for name in vars(value) if not name.startswith("__"))
            return ("module", members), [vars(value)[name] for name in members]
        if isinstance(value, FunctionType):
            return self._decompose_function(value)
        if isinstance(value, type):
            return self._decompose_class(value)
        return self._decompose_object(value)

    def _hash_unordered_element(self, element: Any) -> bytes:
        """Hash ``element`` and discard the cached results, which would depend on iteration order."""
        result_count = len(self._results)
        result = self.compute_hash(element)
        while len(self._results) > result_count:
            self._results.popitem()
        return result

    def _decompose_function(self, function: FunctionType) -> tuple[Any, list[Any]]:
        code, variables = function.__code__, get_closure(function)
        defaults = [function.__defaults__, function.__kwdefaults__]
        # functools.wraps copies __module__, so the globals tell where the code was defined.
        if release := self._get_release(function.__globals__.get("__name__")):
            if self._get_release(function.__module__) and is_exported(function):
                return _name_export(release, function), []
            return (release, code.co_qualname), [variables, *defaults]
        imports = list_imports(code)
        package = function.__globals__.get("__package__")
        loaded = {}
        for load in list_loads(code):
            namespace = function.__globals__ if load.is_global else variables
            roots = [namespace[load.variable]] if load.variable in namespace else []
            roots += [self._import(i, package) for i in imports if i.variable == load.variable]
            if roots:
                path = ".".join([load.variable, *load.attributes])
                loaded[path] = [self._resolve(root, load.attributes) for root in roots]
        label = "function", function.__name__, list(loaded)
        return label, [code, *defaults, vars(function), *loaded.values()]

    def _import(self, statement: Import, package: str | None) -> Any:
        """Return the value that ``statement`` binds, or a library's release instead of importing it."""
        try:
            name = resolve_name("." * statement.level + statement.module, package)
            if release := self._get_release(name):
                return release.encode()
            module = __import__(name, fromlist=statement.fromlist)
        except ImportError:  # The function may handle this, or never reach the statement.
            return None
        return self._resolve(module, statement.attributes)

    def _resolve(self, value: Any, attributes: tuple[str, ...]) -> Any:
        """Follow ``attributes`` through modules, so that their other members are not hashed."""
        for attribute in attributes:
            if not isinstance(value, ModuleType) or self._get_release(value.__name__):
                break
            value = getattr(value, attribute, None)
        return value

    def _decompose_class(self, cls: type) -> tuple[Any, list[Any]]:
        if issubclass(cls, Config):
            self._follow_package(cls)
        release = self._get_release(cls.__module__)
        if not cls.__flags__ & _HEAP_TYPE_FLAG or (release and is_exported(cls)):
            return _name_export(release, cls), [cls.version] if issubclass(cls, Config) else []
        members = {
            name: member
            for name, member in sorted(vars(cls).items())
            if not name.startswith(_GENERATED_MEMBERS)
            and not isinstance(member, GetSetDescriptorType)
            and (not name.startswith("__") or callable(member) or isinstance(member, classmethod))
        }
        if issubclass(cls, BaseModel):
            fields = cls.model_fields | cls.__private_attributes__
            members |= {name: item.default_factory or item.default for name, item in fields.items()}
        return ("class", cls.__name__, list(members)), [type(cls), cls.__bases__, *members.values()]

    def _decompose_object(self, value: Any) -> tuple[Any, list[Any]]:
        cls = type(value)
        for base in cls.__mro__:
            if get_state := _STATE_GETTERS.get(f"{base.__module__}.{base.__qualname__}"):
                return "object", [cls, get_state(value)]
        if export := self._find_export(value):
            return export, []
        # A library's decorator, such as classmethod or lru_cache, is pickled by name or not at all.
        if self._get_release(cls.__module__) and callable(getattr(value, "__wrapped__", None)):
            return "decorator", [cls, value.__wrapped__]
        reducer = copyreg.dispatch_table.get(cls)
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # A singleton, or a function of an extension module.
            module_name = getattr(value, "__module__", None) or cls.__module__
            release = self._get_release(module_name)
            path = None if release else getattr(sys.modules.get(module_name), "__file__", None)
            return (release, module_name, reduced), [_hash_file(path)] if path else []
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        if len(parts) > 2 and type(parts[2]) is dict:
            parts[2] = {
                name: member
                for name, member in parts[2].items()
                if not isinstance(inspect.getattr_static(cls, str(name), None), cached_property)
            }
        return "object", parts

    def _find_export(self, value: Any) -> tuple[str, ...] | None:
        """Return the release and name of a library's own object, such as ``scipy.stats.norm``."""
        module_name = getattr(value, "__module__", None)
        if not isinstance(module_name, str) or not (release := self._get_release(module_name)):
            return None
        members = getattr(sys.modules.get(module_name), "__dict__", {})
        names = sorted(name for name, member in members.items() if member is value)
        return (release, module_name, names[0]) if names else None


def _name_export(release: str | None, definition: type | FunctionType) -> tuple[str | None, ...]:
    # The modules of rlmg are omitted, so that moving a definition invalidates no stored run.
    return (
        definition.__qualname__,
        *(() if is_ours(definition) else (release, definition.__module__)),
    )


def _hash_file(path: str | Path) -> bytes:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
