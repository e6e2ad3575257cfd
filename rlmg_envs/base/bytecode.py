"""What a code object executes, loads and imports, read from its bytecode."""

import dis
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any

_GLOBAL_LOADS = "LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"
_LOCAL_LOADS = "LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"
_ATTRIBUTE_LOADS = "LOAD_ATTR", "LOAD_METHOD"


@dataclass(frozen=True)
class Load:
    """A read of ``variable.attributes[0].attributes[1]...``."""

    variable: str
    attributes: tuple[str, ...]
    is_global: bool


@dataclass(frozen=True)
class Import:
    """Binds ``variable`` to ``attributes`` of ``__import__(module, fromlist=..., level=...)``."""

    variable: str
    module: str
    fromlist: tuple[str, ...]
    level: int
    attributes: tuple[str, ...]


def _disassemble(code: CodeType) -> list[dis.Instruction]:
    return [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]


def _iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for nested_code in filter(inspect.iscode, code.co_consts):
        yield from _iterate_code_objects(nested_code)


@lru_cache(maxsize=4096)
def describe_code(code: CodeType) -> tuple[bytes, tuple[Any, ...]]:
    """Return the signature and instructions of ``code``, and the constants that they load.

    Neither contains its filename, line numbers or docstring.
    """
    instructions: list[tuple[str, int | None]] = []
    constants: list[Any] = []
    for instruction in _disassemble(code):
        if instruction.opname == "STORE_NAME" and instruction.argval == "__firstlineno__":
            if instructions.pop()[1] is None:  # A class body stores its line number.
                constants.pop()
        elif instruction.opcode in dis.hasconst:
            instructions.append((instruction.opname, None))
            constants.append(code.co_consts[instruction.arg or 0])
        else:
            instructions.append((instruction.opname, instruction.arg))
    description = (
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR),
        (code.co_varnames, code.co_cellvars, code.co_freevars, code.co_names),
        code.co_exceptiontable,
        instructions,
    )
    return repr(description).encode(), tuple(constants)


@lru_cache(maxsize=4096)
def list_loads(code: CodeType) -> tuple[Load, ...]:
    """Return the distinct variable reads in ``code`` and its nested code, in order."""
    loads = []
    for instructions in map(_disassemble, _iterate_code_objects(code)):
        for index, instruction in enumerate(instructions):
            is_global = instruction.opname in _GLOBAL_LOADS
            if not is_global and not any(name in instruction.opname for name in _LOCAL_LOADS):
                continue
            # From Python 3.13 one instruction can name two variables.
            operand = instruction.argval
            *leading, variable = operand if isinstance(operand, tuple) else (operand,)
            if instruction.opname.startswith("LOAD"):
                loads += [Load(name, (), is_global) for name in leading]
            following = (instructions[later] for later in range(index + 1, len(instructions)))
            chain = takewhile(lambda item: item.opname in _ATTRIBUTE_LOADS, following)
            loads.append(Load(variable, tuple(item.argval for item in chain), is_global))
    return tuple(dict.fromkeys(loads))


@lru_cache(maxsize=4096)
def list_imports(code: CodeType) -> tuple[Import, ...]:
    """Return the bindings made by the import statements in ``code`` and its nested code."""
    imports = []
    for instructions in map(_disassemble, _iterate_code_objects(code)):
        is_pending, attributes = False, tuple[str, ...]()
        for index, instruction in enumerate(instructions):
            if instruction.opname == "IMPORT_NAME":
                level, fromlist = (item.argval for item in instructions[index - 2 : index])
                module, is_pending, attributes = instruction.argval, True, ()
            elif instruction.opname == "IMPORT_FROM":
                is_pending, attributes = True, (*attributes, instruction.argval)
            elif is_pending and instruction.opname.startswith("STORE"):
                operand = instruction.argval
                variable = operand[0] if isinstance(operand, tuple) else operand
                imports.append(Import(variable, module, fromlist or (), level, attributes))
                is_pending, attributes = False, ()
    return tuple(imports)
