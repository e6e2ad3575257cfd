"""Reads a user's functions and the values that they load, without compiling anything."""

import dis
import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import takewhile
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from rlmg_envs.base.code import values_used
from rlmg_envs.base.config import ConfigError

_ATTRIBUTE_LOADS = "LOAD_ATTR", "LOAD_METHOD"
_ARRAY_ATTRIBUTES = frozenset(dir(np.ndarray))
_SHARED_WRITE = "which all worlds and players share; keep what changes in state or memory"
_UNSUPPORTED_OPCODES = {
    "STORE_ATTR": "it assigns to the attribute {0}; self is read-only, as all worlds and players "
    "share it, and a field of state is changed in place, as in state.{0}[:] = value",
    "STORE_GLOBAL": f"it assigns to the global {{}}, {_SHARED_WRITE}",
    # Compiled code raises where NumPy only warns, so a handler would run in one and not the other.
    "PUSH_EXC_INFO": "try and with are not supported; test the condition with if",
}
_GENERATORS = random.Random, np.random.RandomState, np.random.Generator
_MAX_CONSTANT_BYTES = 2**24  # A global array is copied into the machine code.


@dataclass
class Source:
    """A function, with each global, closure variable and module attribute that it loads."""

    function: FunctionType
    name: str
    """For error messages."""
    values: dict[tuple[str, ...], Any] = field(default_factory=dict)
    """By dotted path, such as ``("np", "exp")``."""
    module_names: dict[tuple[str, ...], str] = field(default_factory=dict)
    """The real name of each module on those paths, by which Numba recognises NumPy."""
    attribute_names: set[str] = field(default_factory=set)
    """The attributes that it reads from local values, of which ``self`` is one."""
    method_names: set[str] = field(default_factory=set)
    """Those of `attribute_names` that may be methods of ``self``."""

    @property
    def filename(self) -> str:
        return PurePath(self.function.__code__.co_filename).name

    def format_location(self, line: int | None) -> str:
        return (
            f"{self.name} ({self.filename}, line {line or self.function.__code__.co_firstlineno})"
        )

    def format_refusal(self, line: int | None, reason: str) -> str:
        return f"{self.format_location(line)} cannot be compiled: {reason}"


@dataclass(frozen=True)
class HelperMethod:
    """A method that compiled code calls as ``self.name(...)``."""

    function: Any
    takes_self: bool


def read_sources(
    cls: type, methods: Mapping[str, FunctionType]
) -> tuple[dict[FunctionType, Source], dict[str, HelperMethod]]:
    """Return the sources of the ``methods`` of ``cls`` and of all that they call.

    The second result has the methods of ``cls`` among the callees, by name.
    """
    sources: dict[FunctionType, Source] = {}
    helpers: dict[str, HelperMethod] = {}

    def read(function: FunctionType, name: str = "") -> None:
        if function in sources:
            return
        source = Source(function, name or function.__qualname__.rpartition("<locals>.")[2])
        sources[function] = source
        _read_loads(source)
        map_values(get_constants(source), read, lambda value: None)
        for method_name in sorted(source.method_names):
            member = inspect.getattr_static(cls, method_name, None)
            helper = member.__func__ if isinstance(member, staticmethod) else member
            if inspect.isfunction(helper):
                helpers[method_name] = HelperMethod(helper, takes_self=helper is member)
                read(helper, f"{cls.__name__}.{method_name}")

    for name, function in methods.items():
        read(function, f"{cls.__name__}.{name}")
    return sources, helpers


def get_constants(source: Source) -> tuple[tuple[Any, ...], ...]:
    """The loaded values, the positional defaults and the keyword-only defaults."""
    function = source.function
    keyword_defaults = tuple((function.__kwdefaults__ or {}).values())
    return tuple(source.values.values()), function.__defaults__ or (), keyword_defaults


def map_values(
    value: Any, map_helper: Callable[[Any], Any], map_other: Callable[[Any], Any]
) -> Any:
    """Map each leaf of nested tuples. A helper is a Python function that Numba cannot already call."""
    if isinstance(value, tuple):
        items = [map_values(item, map_helper, map_other) for item in value]
        return getattr(type(value), "_make", tuple)(items)
    is_helper = inspect.isfunction(value) and not _is_known_to_numba(value)
    return map_helper(value) if is_helper else map_other(value)


@lru_cache(1024)  # Asking Numba took half of the time to set up a small game.
@global_compiler_lock  # type: ignore[untyped-decorator]
def _is_known_to_numba(function: FunctionType) -> bool:
    cpu_target.target_context.refresh()  # Registers Numba's versions of NumPy's functions.
    try:
        cpu_target.typing_context.resolve_value_type(function)
    except ValueError:
        return False
    return True


def _read_loads(source: Source) -> None:
    """Fill in ``source``, and refuse whatever the bytecode alone shows to be unsupported."""
    scope, code = values_used(source.function), source.function.__code__

    def refuse(reason: str) -> NoReturn:
        raise ConfigError(source.format_refusal(instruction.positions.lineno, reason))

    for instruction, attributes, is_nonlocal in _iterate_code(code, frozenset(code.co_freevars)):
        opcode, name = instruction.opname, instruction.argval
        if opcode in _UNSUPPORTED_OPCODES:
            refuse(_UNSUPPORTED_OPCODES[opcode].format(name))
        if opcode == "STORE_DEREF" and is_nonlocal:
            refuse(f"it assigns to the closure variable {name}, {_SHARED_WRITE}")
        is_load = opcode == "LOAD_GLOBAL" or (opcode == "LOAD_DEREF" and is_nonlocal)
        if not is_load or name not in scope:
            if attributes and opcode not in _ATTRIBUTE_LOADS:
                source.attribute_names.add(attributes[0])
                # From Python 3.13 one instruction may load two variables.
                owner = name[-1] if isinstance(name, tuple) and name else name
                if owner == "self" or attributes[0] not in _ARRAY_ATTRIBUTES:
                    source.method_names.add(attributes[0])
            continue
        path, value = [name], scope[name]
        while isinstance(value, ModuleType) and not _is_global_generator(value):
            if len(path) > len(attributes):
                refuse(
                    f"it uses the module {'.'.join(path)} as a value; name one of its attributes"
                )
            source.module_names[tuple(path)] = value.__name__
            path.append(attributes[len(path) - 1])
            try:
                value = getattr(value, path[-1])
            except AttributeError:
                refuse(f"{'.'.join(path)} does not exist")
        if _is_global_generator(value):
            refuse(
                f"{'.'.join(path)} draws from a global generator, which no seed decides; "
                "use the same method of rng"
            )
        if isinstance(value, np.ndarray) and value.nbytes > _MAX_CONSTANT_BYTES:
            refuse(
                f"the global array {'.'.join(path)} has {value.nbytes:,} bytes, above the limit of "
                f"{_MAX_CONSTANT_BYTES:,}; return it from a property, and read it through self"
            )
        source.values[tuple(path)] = value


def _is_global_generator(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    owner = getattr(value, "__self__", value)
    return isinstance(owner, _GENERATORS) or f"{module}.".startswith(("random.", "numpy.random."))


def _iterate_code(
    code: CodeType, nonlocals: frozenset[str]
) -> Iterator[tuple[Any, list[str], bool]]:
    """Each instruction, the attributes read from its result, and whether it names a nonlocal."""
    for instruction, attributes in _disassemble(code, code.co_linetable):
        is_nonlocal = instruction.opname.endswith("_DEREF") and instruction.argval in nonlocals
        yield instruction, attributes, is_nonlocal
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _iterate_code(inner, nonlocals.intersection(inner.co_freevars))


@cache
def _disassemble(code: CodeType, line_table: bytes) -> list[tuple[dis.Instruction, list[str]]]:
    """``line_table`` is in the cache key, as code objects can be equal without it."""
    instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]

    def get_attributes(start: int) -> list[str]:
        following = (instructions[index] for index in range(start, len(instructions)))
        return [
            load.argval for load in takewhile(lambda i: i.opname in _ATTRIBUTE_LOADS, following)
        ]

    return [(item, get_attributes(index + 1)) for index, item in enumerate(instructions)]
