"""Numba's front end, reduced to what our kernels need, because it is most of the time to compile them."""

import gc
import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from numba import types
from numba.core import ir, typed_passes, untyped_passes
from numba.core.base import BaseContext
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.ir_utils import get_definition, guard
from numba.core.targetconfig import ConfigStack
from numba.extending import intrinsic


def _create_selection(comparison: Callable[..., Any]) -> Any:
    """``min`` or ``max`` of two numbers. Numba would compile a function for each pair of types."""

    def select(typing: Any, first: Any, second: Any) -> Any:
        result = typing.unify_types(types.unliteral(first), types.unliteral(second))

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            compare = context.get_function(comparison, types.boolean(result, result))
            return builder.select(compare(builder, values[::-1]), *values[::-1])

        return result(result, result), build

    return intrinsic(select)


_SELECTIONS = {"min": _create_selection(operator.lt), "max": _create_selection(operator.gt)}


def _infer_field_type(state: Any, value: Any) -> Any:
    """The type of an argument, or of a chain of fields of one. None for any other ``value``."""
    if isinstance(value, ir.Arg):
        return state.args[value.index]
    if isinstance(value, ir.Expr) and value.op == "getattr":
        owner_type = _infer_field_type(state, guard(get_definition, state.func_ir, value.value))
        return getattr(owner_type, "field_types", {}).get(value.attr)
    return None


@register_pass(mutates_CFG=False, analysis_only=False)
class _Simplify(FunctionPass):  # type: ignore[misc]
    """Replaces each `Flag` by its value, so that the branch not taken is pruned before it is typed."""

    _name = "rlmg_simplify"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for statement in block.find_insts(ir.Assign):
                value, definitions = (
                    statement.value,
                    state.func_ir._definitions[statement.target.name],
                )
                if not isinstance(value, ir.Expr):
                    continue
                if isinstance(field_type := _infer_field_type(state, value), types.BooleanLiteral):
                    constant = ir.Const(field_type.literal_value, value.loc)
                    statement.value = definitions[definitions.index(value)] = constant
                elif value.op == "call" and len(value.args) == 2:
                    callee = guard(get_definition, state.func_ir, value.func)
                    if isinstance(callee, ir.Global) and callee.name in _SELECTIONS:
                        callee.name, callee.value = f"_{callee.name}", _SELECTIONS[callee.name]
        return True


_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    _Simplify,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.InlineOverloads,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


def create_pass_manager() -> Any:
    """It has no closures or array expressions, and releases no variables, as kernels own no memory."""
    manager = PassManager("nopython")
    for compiler_pass in _PASSES:
        manager.add_pass(compiler_pass, compiler_pass.name())
    manager.finalize()
    return manager


@contextmanager
def _memoize_method(cls: type, name: str, get_key: Callable[..., Hashable]) -> Iterator[None]:
    method, results = getattr(cls, name), dict[Hashable, Any]()

    def call_once(*arguments: Any) -> Any:
        key = get_key(*arguments)
        if key not in results:
            results[key] = method(*arguments), arguments  # Which keeps their ids unique.
        return results[key][0]

    setattr(cls, name, call_once)
    try:
        yield
    finally:
        setattr(cls, name, method)


def _get_call_key(function: Any, context: Any, arguments: Any, keywords: Any) -> Hashable:
    return id(function), ConfigStack().top().nrt, *arguments, *dict(keywords).items()


@contextmanager
def avoid_repeated_work() -> Iterator[None]:
    """Within it, each call is typed once, each type is sized once, and no garbage is collected."""
    if not gc.isenabled():  # As in a nested compilation.
        yield
        return
    gc.disable()
    try:
        with (
            _memoize_method(types.BaseFunction, "get_call_type", _get_call_key),
            _memoize_method(BaseContext, "get_abi_sizeof", lambda _, ir_type: str(ir_type)),
        ):
            yield
    finally:
        gc.enable()
