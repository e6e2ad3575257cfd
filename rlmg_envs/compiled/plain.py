"""Compiling the plain Python methods of a user's config, so that our kernels can call them.

A kernel receives the config as a record of the attributes that the methods read. The name of the
record's last field is a digest of everything in their machine code, so the record's type selects
the code, and a new value of an option compiles nothing. No method is typed until a kernel that
calls it is compiled. Unlike our own kernels, these methods are checked and may allocate.
"""

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from operator import or_
from types import FunctionType
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.code import digest
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.lanes import intrinsic
from rlmg_envs.compiled.plain_compiler import Program, find_refusal
from rlmg_envs.compiled.plain_compiler import Returns as Returns
from rlmg_envs.compiled.plain_origins import Origin, get_origin
from rlmg_envs.compiled.plain_records import RecordPointer, convert_attribute, create_records
from rlmg_envs.compiled.plain_source import (
    HelperMethod,
    Source,
    get_constants,
    map_values,
    read_sources,
)

_TAG_PREFIX = "code_"


class _CompiledClass(NamedTuple):
    program: Program
    methods: dict[str, tuple[FunctionType, Returns]]
    attribute_names: set[str]


_classes: dict[str, _CompiledClass] = {}
"""By the name of the record's last field."""


def compile_methods(
    owners: Sequence[Any], methods: Mapping[str, Returns], repeat_count: int = 1
) -> Array:
    """Return a record for each of ``owners``, which are of one class, to pass to `method`'s functions.

    ``methods`` has each method's name, and what it may return. The records are repeated
    ``repeat_count`` times, and must not be copied. Errors that depend on types are raised, as a
    ConfigError, when a kernel is compiled: see `has_result`.
    """
    cls, distinct_owners = type(owners[0]), {id(owner): owner for owner in owners}
    functions = {name: _get_function(cls, name) for name in methods}
    sources, helpers = read_sources(cls, functions)
    names = set[str]().union(*(source.attribute_names for source in sources.values()))
    columns, origins = dict[str, list[Array]](), dict[str, Origin]()
    for name in sorted(names):
        by_id = {key: getattr(owner, name, None) for key, owner in distinct_owners.items()}
        values = [by_id[id(owner)] for owner in owners]
        if arrays := convert_attribute(values):
            columns[name], origins[name] = arrays, reduce(or_, map(get_origin, values))
    tag = _TAG_PREFIX + _compute_digest(sources, functions, helpers, (methods, origins))
    if tag not in _classes:
        program = Program(sources, tag.removeprefix(_TAG_PREFIX), origins, helpers)
        entries = {name: (functions[name], returns) for name, returns in methods.items()}
        _classes[tag] = _CompiledClass(program, entries, names)
    return create_records(columns, tag, (repeat_count, len(owners)))


def get_attribute_names(records: Array) -> set[str]:
    """Return the attributes and methods that the code of ``records`` reads from any local value."""
    return _classes[(records.dtype.names or ())[-1]].attribute_names


def method(name: str, optional: str = "") -> Callable[..., Any]:
    """For kernels: ``method(name)(record, arguments)`` calls that method with a tuple of arguments.

    It does nothing if `compile_methods` was not given ``name``. If ``optional`` names a parameter,
    the last argument is passed only to a method that has that parameter.
    """

    @intrinsic
    def call_method(typing: Any, record: Any, arguments: Any) -> Any:
        compiled, argument_count = _compile_method(name, optional, record, arguments)
        if compiled is None:
            return types.none(record, arguments), lambda context, *_: context.get_dummy_value()
        result_type = compiled.signature.return_type
        is_optional = isinstance(result_type, types.Optional)

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            inputs = [values[0], *cgutils.unpack_tuple(builder, values[1])[:argument_count]]
            operands = [
                builder.bitcast(value, cgutils.voidptr_t)
                if isinstance(target, RecordPointer)
                else context.cast(builder, value, source, target)
                for value, source, target in zip(
                    inputs, (record, *arguments), compiled.signature.args, strict=False
                )
            ]
            context.add_linking_libs([compiled.library])
            result = context.call_internal(builder, compiled.fndesc, compiled.signature, operands)
            if is_optional:  # A flag that is None on some paths, on which Numba's bool() raises.
                flag = context.make_helper(builder, result_type, result)
                return builder.and_(cgutils.as_bool_bit(builder, flag.valid), flag.data)
            return result

        return (types.boolean if is_optional else result_type)(record, arguments), build

    return call_method


def has_result(name: str, optional: str = "") -> Callable[..., bool]:
    """Like `method`, but the method is only compiled. The result is whether it can return a value.

    A kernel made of these validates a user's code before any play, and costs nothing once cached.
    """

    @intrinsic
    def check_method(typing: Any, record: Any, arguments: Any) -> Any:
        compiled, _ = _compile_method(name, optional, record, arguments)
        result = compiled is not None and compiled.signature.return_type != types.none
        return types.boolean(record, arguments), lambda *_: cgutils.bool_t(result)

    return check_method


def refuse_ignored_methods(
    cls: type, base: type, optional: Iterable[str], unsupported: Mapping[str, str]
) -> None:
    """Refuse a method of ``cls`` that its author must expect to be called, but that would not be.

    That is one in ``unsupported``, which has the remedies, or a misspelling of an ``optional`` one.
    """
    members = {
        name: member
        for parent in cls.__mro__
        if parent not in base.__mro__
        for name, member in vars(parent).items()
    }
    accessors = (getattr(item, "fget", getattr(item, "func", item)) for item in members.values())
    used = {
        name
        for accessor in filter(inspect.isfunction, accessors)
        for name in accessor.__code__.co_names
    }
    missing = [name for name in optional if name not in members]
    for name, member in members.items():
        if name in unsupported and name not in used and isinstance(member, FunctionType | property):
            raise ConfigError(f"{cls.__name__}.{name} would never be called; {unsupported[name]}")
        if name in used or not inspect.isfunction(member) or name in dir(base):
            continue
        nearest = difflib.get_close_matches(name.casefold(), missing, cutoff=0.8)
        if nearest := nearest or [hook for hook in missing if hook in name.split("_")]:
            raise ConfigError(
                f"{cls.__name__}.{name} would never be called; did you mean {nearest[0]!r}? "
                "If not, rename it or move it out of the class"
            )


def _get_function(cls: type, name: str) -> FunctionType:
    function = inspect.getattr_static(cls, name)
    if not inspect.isfunction(function):
        raise ConfigError(
            f"{cls.__name__}.{name} cannot be compiled: it is a {type(function).__name__}; "
            "write an ordinary method, with no decorator"
        )
    return function


def _compute_digest(
    sources: Mapping[FunctionType, Source],
    functions: Mapping[str, FunctionType],
    helpers: Mapping[str, HelperMethod],
    description: Any,
) -> str:
    indices = {function: index for index, function in enumerate(sources)}
    entries = [indices[function] for function in functions.values()]
    bindings = {name: (indices[item.function], item.takes_self) for name, item in helpers.items()}
    # As bytes, since `digest` takes a string for the path of a file.
    parts: list[Any] = [repr((description, entries, bindings)).encode()]
    for function, source in sources.items():
        layout = (
            source.name,
            source.filename,
            _describe_code(function.__code__),
            list(source.values),
        )
        constants = map_values(
            get_constants(source), lambda helper: ["helper", indices[helper]], _box
        )
        parts += [repr(layout).encode(), function.__code__, constants]
    return digest(*parts)


def _box(value: Any) -> list[Any]:
    return [value]


def _describe_code(code: Any) -> list[Any]:
    """The line numbers and variable names, which error messages contain."""
    inner = map(_describe_code, filter(inspect.iscode, code.co_consts))
    return [code.co_firstlineno, list(code.co_lines()), code.co_varnames, *inner]


def _compile_method(name: str, optional: str, record: Any, arguments: Any) -> tuple[Any, int]:
    """Return Numba's compile result, if there is such a method, and how many arguments it takes."""
    program, methods, _ = _classes[record.members[-1][0]]
    if name not in methods:
        return None, 0
    function, returns = methods[name]
    parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
    argument_types, origins = [RecordPointer(record, is_self=True)], [Origin.SELF]
    for argument in arguments[:-1] if optional and optional not in parameters else arguments:
        if isinstance(argument, types.Record):
            argument_types.append(RecordPointer(argument, is_self=False))
            origins.append(Origin.STATE)
        else:
            argument_types.append(types.unliteral(argument))
            origins.append(Origin.NUMPY if isinstance(argument, types.Array) else Origin.PYTHON)
    argument_count = len(argument_types) - 1
    dispatcher = program.get_dispatcher(
        function, dict(zip(parameters, origins, strict=False)), returns
    )
    try:
        inspect.signature(dispatcher.py_func).bind(*argument_types)
    except TypeError:
        reason = f"it must take self and {len(arguments) - bool(optional)} arguments"
        reason += f", and may take a last one named {optional}" * bool(optional)
        raise ConfigError(dispatcher.py_func.source.format_refusal(None, reason)) from None
    try:
        signature = dispatcher.fold_argument_types(tuple(argument_types), {})[1]
        dispatcher.compile(signature)
    except TypingError as error:
        raise ConfigError(find_refusal(error) or str(error)) from None
    return dispatcher.overloads[signature], argument_count
