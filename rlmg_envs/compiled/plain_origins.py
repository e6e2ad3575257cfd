"""Infers which variables would hold Python numbers when interpreted, and which NumPy scalars.

Numba has one type for both, but their arithmetic differs. A Python number adopts the dtype of a
NumPy operand (NEP 50), and ``True + True`` is 2 in Python but True in NumPy.
"""

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import Flag
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core import ir
from numba.core.ir_utils import get_definition, guard

from rlmg_envs.compiled.plain_rng import SIZE_INDICES


class Origin(Flag):
    """What a value, or each element of a container, may be."""

    NONE = 0
    PYTHON = 1
    NUMPY = 2
    UNKNOWN = PYTHON | NUMPY
    SELF = 4
    STATE = 8
    """A named state, whose attributes are arrays."""


_PYTHON_OPERATORS = operator.not_, operator.is_, operator.is_not, operator.contains
_PYTHON_FUNCTIONS = int, float, bool, len, range, np.ndindex, np.shape, np.size, np.ndim
_PYTHON_ATTRIBUTES = "shape", "size", "ndim", "item"
_SELECTING_FUNCTIONS = min, max, zip, sorted, list
_ARITHMETIC_FUNCTIONS = abs, sum, pow, divmod
_ELEMENT_OPERATIONS = (
    *("cast", "getitem", "static_getitem", "exhaust_iter"),
    *("getiter", "iternext", "pair_first"),
)


def get_origin(value: Any) -> Origin:
    """The origin of a constant or an option."""
    if isinstance(value, tuple | list):
        return _unite(map(get_origin, value)) or Origin.PYTHON
    return Origin.NUMPY if isinstance(value, np.ndarray | np.generic) else Origin.PYTHON


def combine_origins(origins: Iterable[Origin]) -> Origin:
    """The origin of an arithmetic result: a Python number only if every operand is one."""
    operands = list(origins)
    return reduce(operator.and_, operands, Origin.PYTHON) | (_unite(operands) & Origin.NUMPY)


def _unite(origins: Iterable[Origin]) -> Origin:
    return reduce(operator.or_, origins, Origin.NONE)


def iterate_assignments(function_ir: Any) -> Iterator[Any]:
    for block in function_ir.blocks.values():
        yield from block.find_insts(ir.Assign)


def get_constant(function_ir: Any, variable: Any) -> Any:
    """The value of a constant, a global or a module's attribute. None for any other variable."""
    definition = guard(get_definition, function_ir, variable)
    if isinstance(definition, ir.Const | ir.Global | ir.FreeVar):
        return definition.value
    if isinstance(definition, ir.Expr) and definition.op == "getattr":
        owner = get_constant(function_ir, definition.value)
        return getattr(owner, definition.attr, None) if isinstance(owner, ModuleType) else None
    return None


def infer_origins(
    function_ir: Any, arguments: Mapping[str, Origin], attributes: Mapping[str, Origin]
) -> dict[str, Origin]:
    """Each variable's origin, given those of the ``arguments`` and of the ``attributes`` of self."""
    origins: dict[str, Origin] = defaultdict(lambda: Origin.NONE)

    def get_all(variables: Iterable[Any]) -> list[Origin]:
        return [origins[variable.name] for variable in variables if isinstance(variable, ir.Var)]

    def evaluate_call(call: Any) -> Origin:
        function = get_constant(function_ir, call.func)
        operands = get_all([*call.args, *dict(call.kws).values(), call.vararg])
        if function is None:
            method = guard(get_definition, function_ir, call.func)
            if not isinstance(method, ir.Expr) or method.op != "getattr":
                return Origin.UNKNOWN
            if method.attr in SIZE_INDICES:  # rng returns a Python number, or an array.
                has_size = len(call.args) > SIZE_INDICES[method.attr] or "size" in dict(call.kws)
                return Origin.NUMPY if has_size else Origin.PYTHON | combine_origins(operands)
            if method.attr == "permutation":
                return Origin.NUMPY
            return origins[call.func.name]
        package = (getattr(function, "__module__", None) or "").partition(".")[0]
        if function in _PYTHON_FUNCTIONS or package == "math":
            return Origin.PYTHON
        if function is round:
            return operands[0] if len(operands) > 1 else Origin.PYTHON
        if function in _SELECTING_FUNCTIONS:
            return _unite(operands)
        if function in _ARITHMETIC_FUNCTIONS:
            return combine_origins(operands)
        is_numpy = package == "numpy" or isinstance(function, np.ufunc)
        return Origin.NUMPY if is_numpy and function is not np.ndenumerate else Origin.UNKNOWN

    def evaluate_attribute(load: Any) -> Origin:
        owner = origins[load.value.name]
        if Origin.SELF in owner:
            return attributes.get(load.attr, Origin.UNKNOWN)
        if Origin.STATE in owner:
            return Origin.NUMPY
        if isinstance(constant := get_constant(function_ir, load.value), ModuleType | tuple):
            return get_origin(getattr(constant, load.attr, None))
        return Origin.PYTHON if owner and load.attr in _PYTHON_ATTRIBUTES else owner

    def evaluate(value: Any) -> Origin:
        if isinstance(value, ir.Var):
            return origins[value.name]
        if isinstance(value, ir.Arg):
            return arguments.get(value.name, Origin.UNKNOWN)
        if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
            return get_origin(value.value)
        operation = value.op if isinstance(value, ir.Expr) else None
        if operation == "call":
            return evaluate_call(value)
        if operation == "getattr":
            return evaluate_attribute(value)
        if operation in ("binop", "inplace_binop", "unary"):
            is_python = value.fn in _PYTHON_OPERATORS
            return Origin.PYTHON if is_python else combine_origins(get_all(value.list_vars()))
        if operation in ("phi", "build_tuple", "undef", "null"):
            return _unite(get_all(value.list_vars()))
        return origins[value.value.name] if operation in _ELEMENT_OPERATIONS else Origin.UNKNOWN

    assignments, has_changed = list(iterate_assignments(function_ir)), True
    while has_changed:
        previous = dict(origins)
        for assignment in assignments:
            origins[assignment.target.name] |= evaluate(assignment.value)
        has_changed = origins != previous
    return origins


def is_binary_operation(function_ir: Any, value: Any) -> bool:
    operation = value.op if isinstance(value, ir.Expr) else None
    if operation == "call":
        return len(value.args) == 2 and get_constant(function_ir, value.func) in (pow, divmod)
    return operation in ("binop", "inplace_binop")


def infer_narrow_dtypes(
    function_ir: Any, origins: Mapping[str, Origin], type_map: Mapping[str, Any]
) -> dict[str, set[Any]]:
    """The integer dtypes other than int64 that each variable may have when interpreted.

    After ``total = 0`` and ``total += cells[index]``, it is an int64 to Numba but a uint8 to Python.
    """
    dtypes: dict[str, set[Any]] = defaultdict(set)

    def evaluate(value: Any) -> set[Any]:
        if isinstance(value, ir.Var):
            return dtypes[value.name]
        operation = value.op if isinstance(value, ir.Expr) else None
        if is_binary_operation(function_ir, value):
            operands = value.args if operation == "call" else (value.lhs, value.rhs)
            left, right = (operand.name for operand in operands)
            result = dtypes[left] & dtypes[right]
            for operand, other in (left, right), (right, left):
                result |= dtypes[operand] if Origin.PYTHON in origins[other] else set()
            return result
        is_call = operation == "call" and get_constant(function_ir, value.func) in (min, max, abs)
        if is_call or operation in ("phi", "unary", "exhaust_iter", "static_getitem"):
            variables = (variable for variable in value.list_vars() if isinstance(variable, ir.Var))
            return set().union(*(dtypes[variable.name] for variable in variables))
        return set()

    assignments, has_changed = list(iterate_assignments(function_ir)), True
    while has_changed:
        has_changed = False
        for assignment in assignments:
            name = assignment.target.name
            dtype = types.unliteral(type_map[name])
            dtype = dtype.dtype if isinstance(dtype, types.UniTuple) else dtype
            if isinstance(dtype, types.Integer) and Origin.NUMPY in origins[name]:
                result = evaluate(assignment.value) if dtype == types.int64 else {dtype}
                has_changed |= not result <= dtypes[name]
                dtypes[name] |= result
    return dtypes
