"""Scalar arithmetic for a user's code: it gives the interpreter's result, or raises.

Numba's own widens small dtypes, wraps on overflow, truncates negative powers and returns NaN for
domain errors.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import Signature
from numba.np.numpy_support import as_dtype, from_dtype

from rlmg_envs.compiled.lanes import call_llvm, suffix
from rlmg_envs.compiled.plain_origins import Origin, combine_origins

READONLY_WRITE = (
    "it writes to an array that is an option, a global or a default, which all worlds and players "
    "share; keep what changes in state or memory, or write to a .copy()"
)
SCALARS = types.Boolean, types.Integer, types.Float
_COMPARISONS = operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt
_RING_OPERATORS = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_BITWISE_OPERATORS = {operator.and_: "and_", operator.or_: "or_", operator.xor: "xor"}
_SHIFTS = operator.lshift, operator.rshift
_POWERS = operator.pow, pow
_DIVISIONS = operator.truediv, operator.floordiv, operator.mod, divmod
_UNARY_OPERATORS = operator.neg, operator.pos, operator.invert, abs
_ROUNDINGS = {
    int: "trunc",
    math.trunc: "trunc",
    math.floor: "floor",
    math.ceil: "ceil",
    round: "rint",
}
_BINARY_OPERATORS = (*_RING_OPERATORS, *_BITWISE_OPERATORS, *_SHIFTS, *_POWERS, *_DIVISIONS)
_MAX_EXACT_INTEGER = 2**53
_MAX_EXACT_POWER_OF_TEN = 22


class Emitter:
    """Emits checked LLVM IR into the function that is being lowered."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def raise_if(self, condition: Any, error: type[Exception], message: str) -> None:
        with self.builder.if_then(condition, likely=False):
            self.context.call_conv.return_user_exc(self.builder, error, (message,))

    def convert(self, value: Any, source: Any, target: Any) -> Any:
        """Cast a scalar, and raise if an integer ``target`` cannot hold it."""
        builder, scalar = self.builder, get_scalar_type(source)
        value = self.context.cast(builder, value, source, scalar)
        if isinstance(target, types.Integer):
            message = f"a value is outside the range of {target}"
            if isinstance(scalar, types.Float):
                wide = self.context.cast(builder, value, scalar, types.float64)
                low = builder.fcmp_unordered("<=", wide, wide.type(float(target.minval - 1)))
                high = builder.fcmp_unordered(">=", wide, wide.type(float(target.maxval + 1)))
                self.raise_if(builder.or_(low, high), OverflowError, f"{message}, or is NaN")
            elif isinstance(scalar, types.Integer):
                self._require_range(value, scalar, target.minval, target.maxval, message)
        return self.context.cast(builder, value, scalar, target)

    def require_exact_float(self, value: Any, source: Any) -> None:
        """For an integer that only becomes a float because its variable also holds floats."""
        message = (
            "an integer above 2**53 is in a variable that also holds floats; use two variables"
        )
        self._require_range(value, source, -_MAX_EXACT_INTEGER, _MAX_EXACT_INTEGER, message)

    def _require_range(self, value: Any, source: Any, low: int, high: int, message: str) -> None:
        if source.minval < low:
            self.raise_if(self.compare("<", value, value.type(low), source), OverflowError, message)
        if source.maxval > high:
            self.raise_if(
                self.compare(">", value, value.type(high), source), OverflowError, message
            )

    def compare(self, symbol: str, left: Any, right: Any, dtype: Any) -> Any:
        if isinstance(dtype, types.Float):
            return self.builder.fcmp_ordered(symbol, left, right)
        is_signed = isinstance(dtype, types.Integer) and dtype.signed
        compare = self.builder.icmp_signed if is_signed else self.builder.icmp_unsigned
        return compare(symbol, left, right)

    def call_llvm(self, name: str, *values: Any) -> Any:
        result_type = values[0].type
        return call_llvm(self.builder, f"{name}.{suffix(result_type)}", result_type, list(values))

    def call_numba(self, function: Any, values: Sequence[Any], dtype: Any, result: Any) -> Any:
        """Numba's own ``function`` on ``values`` of one ``dtype``, converted to ``result``."""
        typing = self.context.typing_context
        function_type = typing.resolve_value_type(function)
        signature = function_type.get_call_type(typing, (dtype,) * len(values), {})
        pairs = zip(values, signature.args, strict=True)
        arguments = [self.context.cast(self.builder, value, dtype, to) for value, to in pairs]
        value = self.context.get_function(function_type, signature)(self.builder, arguments)
        return self.convert(value, signature.return_type, result)

    def emit_ring_operator(self, name: str, left: Any, right: Any, dtype: Any) -> Any:
        """``name`` is add, sub or mul."""
        builder = self.builder
        if isinstance(dtype, types.Float):
            return getattr(builder, f"f{name}")(left, right)
        if isinstance(dtype, types.Boolean):  # Only the product of two NumPy bools.
            return builder.and_(left, right)
        pair = getattr(builder, f"{'s' if dtype.signed else 'u'}{name}_with_overflow")(left, right)
        self.raise_if(builder.extract_value(pair, 1), OverflowError, _format_overflow(dtype))
        return builder.extract_value(pair, 0)

    def emit_division(self, function: Any, left: Any, right: Any, dtype: Any) -> Any:
        if function is operator.floordiv and dtype == types.int64:
            is_minimum = self.compare("==", left, left.type(dtype.minval), dtype)
            overflows = self.builder.and_(
                is_minimum, self.compare("==", right, right.type(-1), dtype)
            )
            self.raise_if(overflows, OverflowError, _format_overflow(dtype))
        return self.call_numba(function, (left, right), dtype, dtype)

    def emit_shift(self, function: Any, value: Any, count: Any, dtype: Any, wraps: bool) -> Any:
        builder, zero = self.builder, value.type(0)
        self.raise_if(self.compare("<", count, zero, dtype), ValueError, "negative shift count")
        is_whole = builder.icmp_unsigned(">=", count, count.type(dtype.bitwidth))
        count = builder.select(is_whole, count.type(dtype.bitwidth - 1), count)
        shift_right = builder.ashr if dtype.signed else builder.lshr
        if function is operator.rshift:
            result = shift_right(value, count)
            return result if dtype.signed else builder.select(is_whole, zero, result)
        result = builder.select(is_whole, zero, builder.shl(value, count))
        if not wraps:
            overflows = builder.icmp_unsigned("!=", shift_right(result, count), value)
            self.raise_if(overflows, OverflowError, _format_overflow(dtype))
        return result

    def require_natural_exponent(self, exponent: Any, dtype: Any) -> None:
        message = "an integer has a negative exponent; make the base a float, as in 2.0 ** exponent"
        self.raise_if(self.compare("<", exponent, exponent.type(0), dtype), ValueError, message)

    def emit_integer_power(self, base: Any, exponent: Any, dtype: Any) -> Any:
        """Exponentiation by squaring."""
        builder, one = self.builder, base.type(1)
        self.require_natural_exponent(exponent, dtype)
        result, square, bits = (
            cgutils.alloca_once_value(builder, v) for v in (one, base, exponent)
        )

        def multiply_by_square(slot: Any) -> None:
            factors = builder.load(slot), builder.load(square)
            builder.store(self.emit_ring_operator("mul", *factors, dtype), slot)

        loop, step, end = (builder.append_basic_block(name) for name in ("loop", "step", "end"))
        builder.branch(loop)
        builder.position_at_end(loop)
        with builder.if_then(builder.trunc(builder.load(bits), ir.IntType(1))):
            multiply_by_square(result)
        builder.store(builder.lshr(builder.load(bits), one), bits)
        builder.cbranch(cgutils.is_scalar_zero(builder, builder.load(bits)), end, step)
        builder.position_at_end(step)
        multiply_by_square(square)
        builder.branch(loop)
        builder.position_at_end(end)
        return builder.load(result)

    def require_real_result(self, result: Any, operands: Sequence[Any], name: str) -> Any:
        """CPython's test: no NaN without a NaN operand, and no infinity from finite operands."""
        builder = self.builder

        def is_finite(value: Any) -> Any:
            return builder.fcmp_ordered("<", self.call_llvm("fabs", value), value.type(math.inf))

        with builder.if_then(builder.not_(is_finite(result)), likely=False):
            is_new_nan, are_finite = builder.fcmp_unordered("uno", result, result), cgutils.true_bit
            for operand in operands:
                is_new_nan = builder.and_(is_new_nan, builder.fcmp_ordered("ord", operand, operand))
                are_finite = builder.and_(are_finite, is_finite(operand))
            self.raise_if(is_new_nan, ValueError, f"{name} is undefined for this value")
            self.raise_if(are_finite, OverflowError, f"{name} is infinite for this value")
        return result

    def emit_decimal_rounding(self, value: Any, digit_count: Any) -> Any:
        """Python's ``round(value, digit_count)``, which breaks a tie by the exact product."""
        builder, double = self.builder, value.type
        message = f"round() takes at most {_MAX_EXACT_POWER_OF_TEN} digits either way"
        limit = _MAX_EXACT_POWER_OF_TEN
        self._require_range(digit_count, types.int64, -limit, limit, message)
        exponent = builder.sitofp(digit_count, double)
        factor = self.call_llvm("pow", double(10), self.call_llvm("fabs", exponent))
        divides = builder.fcmp_ordered("<", exponent, double(0))
        scaled = builder.select(divides, builder.fdiv(value, factor), builder.fmul(value, factor))
        residual = builder.select(
            divides,
            self.call_llvm("fma", builder.fneg(scaled), factor, value),
            self.call_llvm("fma", value, factor, builder.fneg(scaled)),
        )
        nearest = self.call_llvm("rint", scaled)
        distance = self.call_llvm("fabs", builder.fsub(scaled, nearest))
        is_false_tie = builder.and_(
            builder.fcmp_ordered("==", distance, double(0.5)),
            builder.fcmp_ordered("!=", residual, double(0)),
        )
        corrected = builder.fadd(scaled, self.call_llvm("copysign", double(0.5), residual))
        nearest = builder.select(is_false_tie, corrected, nearest)
        result = builder.select(
            divides, builder.fmul(nearest, factor), builder.fdiv(nearest, factor)
        )
        has_fraction = builder.fcmp_ordered("<", self.call_llvm("fabs", scaled), double(2.0**53))
        return builder.select(has_fraction, result, value)


def _format_overflow(dtype: Any) -> str:
    return f"integer overflow in {dtype}; convert an operand with int() or float()"


def get_scalar_type(numba_type: Any) -> Any:
    """The plain type under a literal or an optional."""
    return types.unliteral(
        numba_type.type if isinstance(numba_type, types.Optional) else numba_type
    )


class ScalarSignature(Signature):  # type: ignore[misc]
    """The signature of an `Operation`, with ``emit(emitter, *operands)`` to lower it."""

    def __init__(self, result: Any, operands: Sequence[Any], emit: Callable[..., Any]) -> None:
        super().__init__(result, tuple(operands), None)
        self.emit = emit


def is_arithmetic(function: Any) -> bool:
    """Whether `Operation` is to type this operator or built-in function."""
    builtins = *_BINARY_OPERATORS, *_UNARY_OPERATORS, *_COMPARISONS, *_ROUNDINGS, float, min, max
    return (
        any(function is builtin for builtin in builtins)
        or getattr(function, "__module__", 0) == "math"
    )


@dataclass(frozen=True, eq=False)
class Operation:
    """One use of an arithmetic operator or function."""

    function: Any
    origins: Sequence[Origin]
    """Of each operand."""
    has_negated_exponent: bool
    """Whether the last operand is written with a minus sign."""
    inplace_function: Any = None
    """Such as ``operator.iadd``, in an augmented assignment."""

    def resolve(self, typing: Any, operands: Sequence[Any]) -> Any:
        """A `ScalarSignature`, or else the signature of Numba's own implementation."""
        scalars = [get_scalar_type(operand) for operand in operands]
        if all(isinstance(scalar, SCALARS) for scalar in scalars):
            if self.function in _COMPARISONS:
                if scalars == list(map(types.unliteral, operands)) and types.float32 in scalars:
                    operands = [self._promote(scalars)] * 2
            elif signature := self._resolve_scalars(typing, scalars):
                return signature
        elif self.function in (*_BINARY_OPERATORS, *_COMPARISONS) and len(operands) == 2:
            operands = self._adapt_to_array(operands)
        function_type = typing.resolve_value_type(self.inplace_function or self.function)
        return typing.resolve_function_type(function_type, tuple(operands), {})

    def _promote(self, scalars: Sequence[Any]) -> Any:
        """NumPy's result type, except that integers never become floats."""
        pairs = zip(map(as_dtype, scalars), self.origins, strict=True)
        weak = [
            dtype.type().item() if origin == Origin.PYTHON else dtype for dtype, origin in pairs
        ]
        result = from_dtype(np.result_type(*weak))
        has_float = any(isinstance(scalar, types.Float) for scalar in scalars)
        return types.int64 if isinstance(result, types.Float) and not has_float else result

    def _adapt_to_array(self, operands: Sequence[Any]) -> Sequence[Any]:
        """Give a Python scalar the dtype of a small-typed array operand, as NumPy does."""
        dtypes = [
            operand.dtype if isinstance(operand, types.Array) else operand for operand in operands
        ]
        dtypes = [types.unliteral(dtype) for dtype in dtypes]
        if not all(isinstance(dtype, SCALARS) for dtype in dtypes):
            return operands
        if combine_origins(self.origins) == Origin.PYTHON:
            raise TypingError(
                "an operator is applied to a tuple or list option, which Python would repeat, join "
                "or compare as a whole; return np.array(option) from a property, and use that"
            )
        dtype = self._promote(dtypes)
        is_float = isinstance(dtype, types.Float) or self.function is operator.truediv
        is_array = [isinstance(operand, types.Array) for operand in operands]
        if self.inplace_function and is_array[0] and is_float != isinstance(dtypes[0], types.Float):
            raise TypingError(f"an augmented assignment puts floats into an array of {dtypes[0]}")
        if self.inplace_function and is_array[0] and not operands[0].mutable:
            raise TypingError(READONLY_WRITE)
        adapts = dtype == types.float32 or not (is_float or self.function in _COMPARISONS)
        if not adapts or self.function in _POWERS:
            return operands
        return [
            dtype if origin == Origin.PYTHON and not array else operand
            for operand, origin, array in zip(operands, self.origins, is_array, strict=True)
        ]

    def _resolve_scalars(self, typing: Any, scalars: Sequence[Any]) -> ScalarSignature | None:
        function, count = self.function, len(scalars)
        if function in _BINARY_OPERATORS:
            return self._resolve_binary(scalars) if count == 2 else None
        if function in (min, max):
            return self._resolve_extremum(typing, scalars) if count > 1 else None
        if function is round and count == 2:
            return self._resolve_decimal_rounding(*scalars)
        if function in _UNARY_OPERATORS and count == 1:
            return self._resolve_unary(*scalars)
        if function is float and count == 1:
            return ScalarSignature(types.float64, [types.float64], lambda emitter, value: value)
        if function in _ROUNDINGS and count == 1:
            return _resolve_integer_rounding(function, *scalars)
        return _resolve_math(typing, function, count) if function.__module__ == "math" else None

    def _resolve_binary(self, scalars: Sequence[Any]) -> ScalarSignature | None:
        function, dtype = self.function, self._promote(scalars)
        origin = combine_origins(self.origins)
        if isinstance(dtype, types.Boolean) and function not in _BITWISE_OPERATORS:
            if origin != Origin.PYTHON and function in (operator.add, operator.sub):
                raise TypingError(
                    "it adds or subtracts two bools, which NumPy treats as logic and Python as "
                    "arithmetic; convert one with int(), or use 'or'"
                )
            dtype = dtype if origin != Origin.PYTHON and function is operator.mul else types.int64
        if isinstance(dtype, types.Float) and function in (*_BITWISE_OPERATORS, *_SHIFTS):
            return None
        is_reciprocal = function in _POWERS and self.has_negated_exponent and origin != Origin.NUMPY
        if isinstance(dtype, types.Integer) and (function is operator.truediv or is_reciprocal):
            dtype = types.float64

        def emit(emitter: Emitter, left: Any, right: Any) -> Any:
            if function in _RING_OPERATORS:
                return emitter.emit_ring_operator(_RING_OPERATORS[function], left, right, dtype)
            if function in _BITWISE_OPERATORS:
                return getattr(emitter.builder, _BITWISE_OPERATORS[function])(left, right)
            if function in _SHIFTS:
                return emitter.emit_shift(function, left, right, dtype, origin == Origin.NUMPY)
            if function is divmod:
                parts = operator.floordiv, operator.mod
                values = [emitter.emit_division(part, left, right, dtype) for part in parts]
                return cgutils.pack_array(emitter.builder, values)
            if function in _DIVISIONS:
                return emitter.emit_division(function, left, right, dtype)
            if isinstance(dtype, types.Integer):
                return emitter.emit_integer_power(left, right, dtype)
            power = emitter.call_llvm("pow", left, right)
            if origin == Origin.NUMPY:
                return power
            return emitter.require_real_result(power, (left, right), "the power")

        result = types.UniTuple(dtype, 2) if function is divmod else dtype
        return ScalarSignature(result, [dtype, dtype], emit)

    def _resolve_unary(self, dtype: Any) -> ScalarSignature | None:
        function, origin = self.function, self.origins[0]
        if isinstance(dtype, types.Boolean):
            if function is operator.invert and origin != Origin.NUMPY:
                raise TypingError("~ of a Python bool is -1 or -2; use 'not'")
            if function is not operator.invert and origin != Origin.PYTHON:
                raise TypingError("a NumPy bool has no sign; convert it with int()")
            dtype = dtype if function is operator.invert else types.int64
        if function is operator.invert and isinstance(dtype, types.Float):
            return None

        def emit(emitter: Emitter, value: Any) -> Any:
            builder, zero = emitter.builder, value.type(0)
            if function is operator.invert:
                return builder.not_(value)
            if function is operator.pos:
                return value
            if isinstance(dtype, types.Float):
                return emitter.call_llvm("fabs", value) if function is abs else builder.fneg(value)
            if function is abs and not dtype.signed:
                return value
            negative = emitter.emit_ring_operator("sub", zero, value, dtype)
            if function is abs:
                return builder.select(emitter.compare("<", value, zero, dtype), negative, value)
            return negative

        return ScalarSignature(dtype, [dtype], emit)

    def _resolve_extremum(self, typing: Any, scalars: Sequence[Any]) -> ScalarSignature:
        dtype, symbol = typing.unify_types(*scalars), "<" if self.function is min else ">"
        if isinstance(dtype, types.Float) and not any(isinstance(s, types.Float) for s in scalars):
            dtype = types.int64

        def emit(emitter: Emitter, result: Any, *others: Any) -> Any:
            for other in others:
                is_better = emitter.compare(symbol, other, result, dtype)
                result = emitter.builder.select(is_better, other, result)
            return result

        return ScalarSignature(dtype, [dtype] * len(scalars), emit)

    def _resolve_decimal_rounding(self, dtype: Any, digit_count: Any) -> ScalarSignature | None:
        if self.origins[0] == Origin.NUMPY or isinstance(digit_count, types.Float):
            return None
        operands = [types.float64, types.int64]
        return ScalarSignature(types.float64, operands, Emitter.emit_decimal_rounding)


def _resolve_integer_rounding(function: Any, dtype: Any) -> ScalarSignature:
    if not isinstance(dtype, types.Float):
        return ScalarSignature(types.int64, [types.int64], lambda emitter, value: value)

    def emit(emitter: Emitter, value: Any) -> Any:
        name = _ROUNDINGS[function]
        value = value if name == "trunc" else emitter.call_llvm(name, value)
        return emitter.convert(value, dtype, types.int64)

    return ScalarSignature(types.int64, [dtype], emit)


def _resolve_math(typing: Any, function: Any, operand_count: int) -> ScalarSignature | None:
    """The `math` functions of floats compute in float64, and raise outside their domains."""
    if function in (math.gcd, math.ldexp):
        return None
    operands = (types.float64,) * operand_count
    signature = typing.resolve_function_type(typing.resolve_value_type(function), operands, {})
    if signature.return_type != types.float64:
        return None

    def emit(emitter: Emitter, *values: Any) -> Any:
        result = emitter.call_numba(function, values, types.float64, types.float64)
        return emitter.require_real_result(result, values, f"math.{function.__name__}")

    return ScalarSignature(types.float64, operands, emit)
