"""Numba's pipeline, adapted so that a user's function behaves as it does when interpreted."""

import dis
import inspect
import operator
import re
from collections.abc import Mapping
from enum import Enum
from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import config, errors, ir, typed_passes, untyped_passes
from numba.core.analysis import compute_use_defs
from numba.core.compiler import DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import WarningsFixer  # type: ignore[attr-defined]
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.core.typeinfer import TypeInferer

from rlmg_envs.compiled.codegen import FOR_HELPERS
from rlmg_envs.compiled.plain_arithmetic import (
    READONLY_WRITE,
    SCALARS,
    Operation,
    ScalarSignature,
    get_scalar_type,
    is_arithmetic,
)
from rlmg_envs.compiled.plain_lowering import PlainLower, get_operands
from rlmg_envs.compiled.plain_origins import (
    Origin,
    get_constant,
    get_origin,
    infer_narrow_dtypes,
    infer_origins,
    iterate_assignments,
)
from rlmg_envs.compiled.plain_reductions import REDUCTIONS
from rlmg_envs.compiled.plain_rng import JIT_OPTIONS
from rlmg_envs.compiled.plain_source import HelperMethod, Source, get_constants, map_values

_OPERATORS = "binop", "inplace_binop", "unary"
_FLAG_PREFIX = "$is_bound_"
_REFUSAL = re.compile(r"\S+ \([^\n]*?, line \d+\) cannot be compiled: .*")
_ADDRESS_TYPES = types.FunctionType, types.ExternalFunctionPointer, types.ObjModeDispatcher


class Returns(Enum):
    """What a method may return. The value is the remedy."""

    NOTHING = "fill in or change its array argument, and return nothing"
    FLAG = "fill in rewards, and return only a bool or nothing"
    INTEGER = "return an integer on every path"
    NUMBER = "return a number on every path"

    def allows(self, result: Any) -> bool:
        if self is Returns.INTEGER:
            return isinstance(result, types.Integer | types.Boolean)
        if self is Returns.NUMBER:
            return isinstance(result, SCALARS)
        is_flag = isinstance(get_scalar_type(result), types.Boolean)
        return result == types.none or (self is Returns.FLAG and is_flag)


class Program:
    """A snapshot of some functions and all that they load, from which they compile on demand.

    A kernel may be compiled long after its digest was taken, when a global has another value.
    """

    def __init__(
        self,
        sources: Mapping[FunctionType, Source],
        digest: str,
        attributes: Mapping[str, Origin],
        helper_methods: Mapping[str, HelperMethod],
    ) -> None:
        self.attributes, self.helper_methods, self._digest = attributes, helper_methods, digest
        self._dispatchers: dict[Any, Any] = {}
        self._copies = {function: _copy_code(function) for function in sources}
        for function, source in sources.items():
            vars(self._copies[function]).update(source=source, program=self, original=function)
        for source in sources.values():
            self._copy_constants(source)

    def get_dispatcher(
        self,
        function: FunctionType,
        origins: Mapping[str, Origin] | None = None,
        returns: Returns | None = None,
    ) -> Any:
        """``function``, to be compiled for arguments of these ``origins``. None leaves them unknown."""
        key = function, frozenset((origins or {}).items()), returns
        if key not in self._dispatchers:
            copy = self._copies[function]
            if origins is not None:
                shared = copy.__globals__, copy.__name__, copy.__defaults__, copy.__closure__
                copy, base = FunctionType(copy.__code__, *shared), copy
                copy.__kwdefaults__, copy.__dict__ = base.__kwdefaults__, dict(vars(base))
            vars(copy).update(origins=origins or {}, returns=returns)
            # Symbols in cached kernels must not clash, nor name a module that may be missing later.
            copy.__qualname__, copy.__module__ = f"{copy.__name__}_{self._digest}", __name__
            options = JIT_OPTIONS | {"pipeline_class": _PlainCompiler, "boundscheck": True}
            self._dispatchers[key] = numba.njit(**options)(copy)
        return self._dispatchers[key]

    def _copy_constants(self, source: Source) -> None:
        copy, scope = self._copies[source.function], dict[str, Any]()
        values, defaults, keyword_defaults = map_values(
            get_constants(source), self.get_dispatcher, _freeze_array
        )
        for path, value in zip(source.values, values, strict=True):
            namespace = scope
            for depth, name in enumerate(path[:-1], 1):
                module = ModuleType(source.module_names[path[:depth]])
                namespace = vars(namespace.setdefault(name, module))
            namespace[path[-1]] = value
        copy.__globals__.update(scope)
        for name, cell in zip(copy.__code__.co_freevars, copy.__closure__ or (), strict=True):
            cell.cell_contents = scope.get(name)
        copy.__defaults__ = defaults
        names = source.function.__kwdefaults__ or ()
        copy.__kwdefaults__ = dict(zip(names, keyword_defaults, strict=True))


def _copy_code(function: FunctionType) -> FunctionType:
    cells = tuple(CellType() for _ in function.__code__.co_freevars)
    scope = {"__name__": __name__}
    return FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)


def _freeze_array(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = np.array(value, order="C")
        value.flags.writeable = False
    return value


def find_refusal(error: Exception) -> str | None:
    """The innermost refusal in an error, to which Numba adds text at each enclosing call."""
    match = _REFUSAL.search(_strip_colors(error))
    return match and match.group()


def _strip_colors(error: Exception) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", str(error))


def _summarize_error(error: Exception) -> str:
    text = re.sub(r"Failed in nopython mode pipeline.*", "", _strip_colors(error))
    text = " ".join(re.split(r"\n\s*(?:During:|File \"|There are \d+ candidate)", text)[0].split())
    is_write = re.search(r">>> (setitem|arr_fill|run_quicksort|run_mergesort)\(readonly", text)
    return READONLY_WRITE if is_write else f"{text:.400}"


class _UnboundCheck:
    """An operation on the flag that says whether a variable has been assigned."""

    def __init__(self, name: str) -> None:
        self._message = f"the variable {name.partition('.')[0]} is read before it is assigned"

    def resolve(self, typing: Any, operands: Any) -> ScalarSignature:
        def emit(emitter: Any, is_bound: Any) -> Any:
            emitter.raise_if(emitter.builder.not_(is_bound), UnboundLocalError, self._message)
            return is_bound

        return ScalarSignature(types.boolean, [types.boolean], emit)


@register_pass(mutates_CFG=False, analysis_only=False)
class _CheckUnboundVariables(FunctionPass):  # type: ignore[misc]
    """Numba reads zero from a variable that only another branch assigns."""

    _name = "rlmg_check_unbound_variables"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        blocks = state.func_ir.blocks
        entry = blocks[min(blocks)]
        # From Python 3.12, a comprehension saves its variable's outer value even if it is unbound.
        instructions = dis.get_instructions(state.func_id.code)
        saved = {item.argval for item in instructions if item.opname == "LOAD_FAST_AND_CLEAR"}
        flags = {
            name: entry.scope.redefine(_FLAG_PREFIX + name, entry.loc)
            for name in sorted(_find_unbound_candidates(blocks))
            if name.partition(".")[0] not in saved and not name.startswith("$")
        }
        for block in blocks.values() if flags else ():
            statements, block.body = block.body, []
            for statement in statements:
                loc, is_assignment = statement.loc, isinstance(statement, ir.Assign)
                names = [variable.name for variable in statement.list_vars()]
                if is_assignment:
                    names.remove(statement.target.name)
                for name in filter(flags.__contains__, names):
                    check = ir.Expr.unary(operator.truth, flags[name], loc)
                    block.append(ir.Assign(check, block.scope.make_temp(loc), loc))
                block.append(statement)
                if is_assignment and statement.target.name in flags:
                    block.append(ir.Assign(ir.Const(True, loc), flags[statement.target.name], loc))
        for flag in flags.values():
            entry.prepend(ir.Assign(ir.Const(False, entry.loc), flag, entry.loc))
        state.func_ir._definitions = build_definitions(blocks)
        return bool(flags)


def _find_unbound_candidates(blocks: Mapping[int, Any]) -> set[str]:
    """The variables that are live at entry: some path reads them before any assignment."""
    uses = compute_use_defs(blocks)
    live = {label: set(names) for label, names in uses.usemap.items()}
    has_changed = True
    while has_changed:
        has_changed = False
        for label, block in reversed(list(blocks.items())):
            for successor in block.terminator.get_targets():
                inherited = live[successor] - uses.defmap[label] - live[label]
                live[label] |= inherited
                has_changed |= bool(inherited)
    return live[min(blocks)]


class _Inferer(TypeInferer):  # type: ignore[misc]
    """Types each expression in ``operations`` by its operation's rules, in place of Numba's."""

    operations: Mapping[Any, Any]

    def copy(self, skip_recursion: bool = False) -> Any:
        clone = super().copy(skip_recursion)
        clone.__class__, clone.operations = _Inferer, self.operations
        return clone

    def typeof_expr(self, statement: Any, target: Any, expression: Any) -> None:
        if operation := self.operations.get(expression):
            self.typeof_intrinsic_call(statement, target, operation, *get_operands(expression))
        else:
            super().typeof_expr(statement, target, expression)

    def resolve_call(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if isinstance(function, Operation | _UnboundCheck):
            return function.resolve(self.context, arguments)
        if isinstance(function, types.Dispatcher | types.RecursiveCall):
            # Numba would compile a helper again for each constant that it is given.
            literals = types.IntegerLiteral | types.BooleanLiteral
            arguments = tuple(
                types.unliteral(a) if isinstance(a, literals) else a for a in arguments
            )
        key = getattr(function, "typing_key", None)
        if key is np.fill_diagonal and arguments and not arguments[0].mutable:
            raise errors.TypingError(READONLY_WRITE)
        if key is np.lib.stride_tricks.as_strided:
            raise errors.TypingError("as_strided cannot be bounds-checked; use slices")
        # Numba's own functions are compiled here, and take the global setting in place of ours.
        previous, takes_indices = config.BOUNDSCHECK, key is np.take or key is np.take_along_axis
        config.BOUNDSCHECK = takes_indices or previous
        try:
            return super().resolve_call(function, arguments, keywords)
        finally:
            config.BOUNDSCHECK = previous


@register_pass(mutates_CFG=True, analysis_only=False)
class _InferTypes(FunctionPass):  # type: ignore[misc]
    _name = "rlmg_infer_types"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function_ir, function = state.func_ir, state.func_id.func
        function_ir._definitions = build_definitions(function_ir.blocks)
        origins = infer_origins(function_ir, function.origins, function.program.attributes)
        _bind_methods(function_ir, origins, function.program)
        _replace_reductions(function_ir)
        _specialize_helpers(function_ir, origins)
        warnings = WarningsFixer(errors.NumbaWarning)
        inferer = _Inferer(state.typingctx, function_ir, warnings)
        inferer.operations = _find_operations(function_ir, origins)
        frame = state.targetctx.target, inferer, state.func_id, state.args
        with state.typingctx.callstack.register(*frame), warnings:
            for index, pair in enumerate(zip(function_ir.arg_names, state.args, strict=True)):
                inferer.seed_argument(pair[0], index, pair[1])
            inferer.build_constraint()
            inferer.propagate()
            _check_returns(function_ir, inferer.typevars, function.returns)
            state.typemap, state.return_type, state.calltypes = inferer.unify()
        _check_types(function_ir, state.typemap)
        state.metadata["narrow_dtypes"] = infer_narrow_dtypes(function_ir, origins, state.typemap)
        statements = (
            statement for block in function_ir.blocks.values() for statement in block.body
        )
        if any(isinstance(statement, ir.Print | ir.DynamicRaise) for statement in statements):
            state.library = (
                None  # These create Python objects, for which Numba needs a full library.
            )
        return True


def _find_operations(function_ir: Any, origins: Mapping[str, Origin]) -> dict[Any, Any]:
    operations: dict[Any, Any] = {}
    for assignment in iterate_assignments(function_ir):
        expression, inplace_function = assignment.value, None
        if not isinstance(expression, ir.Expr):
            continue
        if expression.op == "inplace_binop":
            function, inplace_function = expression.immutable_fn, expression.fn
        elif expression.op in _OPERATORS:
            function = expression.fn
        elif expression.op == "call" and expression.args and not expression.kws:
            function = None if expression.vararg else get_constant(function_ir, expression.func)
        else:
            continue
        if function is operator.truth and expression.value.name.startswith(_FLAG_PREFIX):
            operations[expression] = _UnboundCheck(expression.value.name.removeprefix(_FLAG_PREFIX))
        elif is_arithmetic(function):
            operands = get_operands(expression)
            operations[expression] = Operation(
                function,
                [origins[operand.name] for operand in operands],
                _is_negated(function_ir, operands[-1]),
                inplace_function,
            )
    return operations


def _is_negated(function_ir: Any, variable: Any) -> bool:
    definition = guard(get_definition, function_ir, variable)
    if isinstance(definition, ir.Expr) and definition.op == "unary":
        return definition.fn is operator.neg
    constant = get_constant(function_ir, variable)
    return isinstance(constant, int) and constant < 0


def _bind_methods(function_ir: Any, origins: Mapping[str, Origin], program: Program) -> None:
    """Turn each ``self.name(...)`` into a call of a helper function."""

    def find_helper(load: Any) -> HelperMethod | None:
        is_load = isinstance(load, ir.Expr) and load.op == "getattr"
        is_on_self = is_load and Origin.SELF in origins[load.value.name]
        return program.helper_methods.get(load.attr) if is_on_self else None

    for block in function_ir.blocks.values():
        for call in block.find_exprs("call"):
            load = guard(get_definition, function_ir, call.func)
            if (helper := find_helper(load)) and helper.takes_self:
                call.args = [load.value, *call.args]
    for assignment in iterate_assignments(function_ir):
        if helper := find_helper(assignment.value):
            dispatcher = program.get_dispatcher(helper.function)
            assignment.value = ir.Global(assignment.value.attr, dispatcher, assignment.loc)
    function_ir._definitions = build_definitions(function_ir.blocks)


def _replace_reductions(function_ir: Any) -> None:
    """Make ``np.sum(array)``, ``array.sum()`` and their like call `REDUCTIONS`."""
    for block in function_ir.blocks.values():
        for call in list(block.find_exprs("call")):
            load = guard(get_definition, function_ir, call.func)
            name = load.attr if isinstance(load, ir.Expr) and load.op == "getattr" else None
            if name not in REDUCTIONS or call.kws or call.vararg:
                continue
            is_function = get_constant(function_ir, call.func) is getattr(np, name)
            if len(call.args) == is_function:
                call.func, call.args = block.scope.make_temp(call.loc), call.args or [load.value]
                function = ir.Global(name, REDUCTIONS[name], call.loc)
                block.prepend(ir.Assign(function, call.func, call.loc))
    function_ir._definitions = build_definitions(function_ir.blocks)


def _specialize_helpers(function_ir: Any, origins: Mapping[str, Origin]) -> None:
    """Make each call of a helper use the dispatcher for the origins of its arguments."""
    for block in function_ir.blocks.values():
        for call in list(block.find_exprs("call")):
            helper = getattr(get_constant(function_ir, call.func), "py_func", None)
            if getattr(helper, "__module__", None) != __name__ or call.vararg:
                continue
            parameters = inspect.signature(helper).parameters.values()  # type: ignore[arg-type]
            arguments = {parameter.name: get_origin(parameter.default) for parameter in parameters}
            for name, variable in [*zip(list(arguments), call.args, strict=False), *call.kws]:
                arguments[name] = origins[variable.name]
            if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
                continue
            dispatcher = helper.program.get_dispatcher(helper.original, arguments)  # type: ignore[union-attr]
            call.func = block.scope.make_temp(call.loc)
            block.prepend(ir.Assign(ir.Global("helper", dispatcher, call.loc), call.func, call.loc))
    function_ir._definitions = build_definitions(function_ir.blocks)


def _check_returns(function_ir: Any, type_variables: Any, returns: Returns | None) -> None:
    for block in function_ir.blocks.values() if returns else ():
        if returns and isinstance(statement := block.terminator, ir.Return):
            result = type_variables[statement.value.name].type
            if result is not None and not returns.allows(result):
                message = f"it returns {types.unliteral(result)}; {returns.value}"
                raise errors.TypingError(message, loc=statement.loc)


def _check_types(function_ir: Any, type_map: Mapping[str, Any]) -> None:
    for assignment in iterate_assignments(function_ir):
        result, loc = type_map[assignment.target.name], assignment.loc
        if isinstance(result, _ADDRESS_TYPES):
            message = "it uses a function pointer; call each plain function by its name"
            raise errors.TypingError(message, loc=loc)
        if isinstance(result, types.SetIter):
            message = "it loops over a set, whose order differs when compiled; use sorted()"
            raise errors.TypingError(message, loc=loc)


@register_pass(mutates_CFG=True, analysis_only=False)
class _FuseArrayExpressions(typed_passes.NopythonRewrites):  # type: ignore[misc]
    """Only where that changes no result: a fused loop widens small dtypes, and checks no exponent."""

    _name = "rlmg_fuse_array_expressions"

    def run_pass(self, state: Any) -> bool:
        for expression, signature in state.calltypes.items():
            is_operator = isinstance(expression, ir.Expr) and expression.op in _OPERATORS
            if is_operator and isinstance(result := signature.return_type, types.Array):
                dtypes = {
                    operand.dtype for operand in signature.args if isinstance(operand, types.Array)
                }
                is_integer_power = expression.fn is operator.pow and result.dtype != types.float64
                if is_integer_power or dtypes - {types.float64, types.int64}:
                    return False
        return bool(super().run_pass(state))


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "rlmg_lowering"
    lowering_class = PlainLower


class _PlainCompiler(FOR_HELPERS):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.add_pass_after(_CheckUnboundVariables, untyped_passes.LiteralUnroll)
        replacements = {
            typed_passes.NopythonTypeInference: _InferTypes,
            typed_passes.NopythonRewrites: _FuseArrayExpressions,
            typed_passes.NativeLowering: _Lowering,
        }
        manager.passes = [(replacements.get(stage, stage), text) for stage, text in manager.passes]
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Any) -> Any:
        try:
            return super().compile_extra(function)
        except errors.ForceLiteralArg:
            raise
        except Exception as error:  # Numba reports unsupported code with many exception types.
            # A TypingError lets the caller's type inference retry with wider argument types.
            refusal = find_refusal(error) or function.source.format_refusal(
                _find_line(error, function.__code__.co_filename), _summarize_error(error)
            )
            raise errors.TypingError(refusal) from error


def _find_line(error: Exception, filename: str) -> int | None:
    loc = getattr(error, "loc", None)
    if loc is not None and loc.filename == filename:
        return int(loc.line)
    lines = re.findall(rf"{re.escape(filename)}(?: \(|\", line )(\d+)", str(error))
    return int(lines[0]) if lines else None
