"""``Lanes``: sixteen numbers that a kernel treats as one, in SIMD registers.

Arithmetic, comparisons and bit operators work lane by lane, and a scalar operand is repeated in
every lane. LLVM maps them to whatever vector instructions the processor has. ``%`` and ``>>``
treat their operands as unsigned.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

Lanes: TypeAlias = Any
LANES = 16
HAS_AVX512 = "+avx512f" in (
    get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = numba_intrinsic


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def padded(count: int) -> int:
    """Return ``count`` rounded up to a multiple of `LANES`."""
    return -(-count // LANES) * LANES


def shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    """Return IR, from ``builder``, for the lanes ``order`` of ``first`` followed by ``second``."""
    return builder.shuffle_vector(
        first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
    )


def repeat(builder: Any, scalar: Any) -> Any:
    """Return IR, from ``builder``, for ``scalar`` in every lane."""
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return shuffle(
        builder, builder.insert_element(blank, scalar, ir.IntType(32)(0)), blank, [0] * LANES
    )


def call_llvm(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    """Return IR, from ``builder``, that calls LLVM's intrinsic ``name`` with ``arguments``.

    ``result`` is its IR return type.
    """
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments)


def suffix(kind: Any) -> str:
    """Return the IR type ``kind`` as it is spelled in an LLVM intrinsic's name."""
    is_vector = isinstance(kind, ir.VectorType)
    return f"v{kind.count}{kind.element.intrinsic_name}" if is_vector else str(kind.intrinsic_name)


def fence(builder: Any, values: Any) -> Any:
    """Return IR, from ``builder``, for the floats ``values``, through which LLVM cannot simplify."""
    return call_llvm(builder, f"arithmetic.fence.{suffix(values.type)}", values.type, [values])


def as_lanes(context: Any, builder: Any, value: Any, source_type: Any, dtype: Any) -> Any:
    """Return IR for ``value``, a scalar or lanes of ``source_type``, as lanes of ``dtype``.

    The types, ``context`` and ``builder`` are Numba's.
    """
    if not isinstance(source_type, LanesType):
        return repeat(builder, context.cast(builder, value, source_type, dtype))
    target = context.get_value_type(LanesType(dtype))
    if value.type == target:
        return value
    from_float, to_float = (isinstance(item, types.Float) for item in (source_type.dtype, dtype))
    signed = getattr(source_type.dtype, "signed", False)
    if from_float != to_float:
        cast = builder.fptosi if from_float else builder.sitofp if signed else builder.uitofp
    elif getattr(source_type.dtype, "bitwidth", 1) > dtype.bitwidth:
        cast = builder.fptrunc if to_float else builder.trunc
    else:
        cast = builder.fpext if to_float else builder.sext if signed else builder.zext
    return cast(value, target)


def as_kind(context: Any, builder: Any, value: Any, source_type: Any, target_type: Any) -> Any:
    """Return IR for ``value`` of ``source_type`` as ``target_type``, which is lanes or a scalar.

    The types, ``context`` and ``builder`` are Numba's.
    """
    if isinstance(target_type, LanesType):
        return as_lanes(context, builder, value, source_type, target_type.dtype)
    return context.cast(builder, value, source_type, target_type)


def shaped_like(dtype: Any, *models: Any) -> Any:
    """Return the lanes type of ``dtype`` if any of the types ``models`` is lanes, else ``dtype``."""
    return LanesType(dtype) if any(isinstance(item, LanesType) for item in models) else dtype


def _common_dtype(*operands: Any) -> Any:
    """As in NumPy: floats outrank integers, then lanes outrank scalars, then width decides."""

    def dtype(operand: Any) -> Any:
        return operand.dtype if isinstance(operand, LanesType) else types.unliteral(operand)

    def rank(operand: Any) -> tuple[bool, bool, int]:
        is_float = isinstance(dtype(operand), types.Float)
        return is_float, isinstance(operand, LanesType), getattr(dtype(operand), "bitwidth", 1)

    return dtype(max(operands, key=rank))


def _binary(function: Any, build: Callable[..., Any], result: Any = None) -> None:
    """Register ``function`` for lanes; ``build(builder, dtype, left, right)`` gives its IR."""

    def typer(left: Any, right: Any) -> Any:
        if isinstance(left, LanesType) or isinstance(right, LanesType):
            return LanesType(result or _common_dtype(left, right))
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dtype = _common_dtype(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return build(builder, dtype, *(as_lanes(context, builder, *pair, dtype) for pair in pairs))

    type_callable(function)(lambda context: typer)
    for scalar in (types.Number, types.Boolean):
        lower_builtin(function, LanesType, scalar)(lower)
        lower_builtin(function, scalar, LanesType)(lower)
    lower_builtin(function, LanesType, LanesType)(lower)


def _instruction(for_floats: str, for_integers: str) -> Callable[..., Any]:
    return lambda builder, dtype, left, right: getattr(
        builder, for_floats if isinstance(dtype, types.Float) else for_integers
    )(left, right)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, dtype, left, right: (
        builder.fcmp_ordered if isinstance(dtype, types.Float) else builder.icmp_signed
    )(symbol, left, right)


for _name, _instructions in {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", ""),
    "mod": ("", "urem"),
    "lshift": ("", "shl"),
    "rshift": ("", "lshr"),
    "and": ("", "and_"),
    "or": ("", "or_"),
    "xor": ("", "xor"),
}.items():
    _binary(getattr(operator, f"__{_name}__"), _instruction(*_instructions))
    _binary(getattr(operator, f"__i{_name}__"), _instruction(*_instructions))

for _name, _symbol in {"lt": "<", "le": "<=", "eq": "==", "ge": ">=", "gt": ">"}.items():
    _binary(getattr(operator, _name), _comparison(_symbol), types.boolean)


def _float_function(name: str) -> Callable[..., Any]:
    def typer(typing: Any, values: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = arguments[0].type
            return call_llvm(builder, f"{name}.{suffix(vector)}", vector, list(arguments))

        return values(values), build

    return intrinsic(typer)


sqrt = _float_function("sqrt")
logarithm = _float_function("log")
absolute = _float_function("fabs")
ceiling = _float_function("ceil")
nearest_whole = _float_function("rint")


@intrinsic
def fused(typing: Any, factor: Any, other: Any, addend: Any) -> Any:
    """``factor * other + addend`` for floats, in one instruction where there is one."""
    result = shaped_like(_common_dtype(factor, other, addend), factor, other, addend)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        operands = [as_kind(context, builder, *pair, result) for pair in pairs]
        return call_llvm(builder, f"fmuladd.{suffix(operands[0].type)}", operands[0].type, operands)

    return result(factor, other, addend), build


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """``chosen`` in the lanes where ``mask`` holds, ``otherwise`` in the rest."""
    result = shaped_like(_common_dtype(chosen, otherwise), mask, chosen, otherwise)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(values[0], *(as_kind(context, builder, *p, result) for p in pairs))

    return result(mask, chosen, otherwise), build


def _extreme(symbol: str) -> Callable[..., Any]:
    def typer(typing: Any, first: Any, second: Any) -> Any:
        dtype = _common_dtype(first, second)
        result = shaped_like(dtype, first, second)

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            both = [as_kind(context, builder, *pair, result) for pair in pairs]
            return builder.select(_comparison(symbol)(builder, dtype, *both), *both)

        return result(first, second), build

    return intrinsic(typer)


larger, smaller = _extreme(">"), _extreme("<")
"""Of two, lane by lane. Where either is NaN, the second."""


@intrinsic
def convert(typing: Any, values: Any, dtype: Any) -> Any:
    """Return ``values``, lanes or a scalar, as lanes of NumPy's ``dtype``. Floats round toward zero."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return as_lanes(context, builder, arguments[0], values, dtype.instance_type)

    return LanesType(dtype.instance_type)(values, dtype), build


@intrinsic
def reinterpret(typing: Any, values: Any) -> Any:
    """Return the bits of float64 ``values`` as int64, or the reverse."""
    is_float = isinstance(_common_dtype(values), types.Float)
    result = shaped_like(types.int64 if is_float else types.float64, values)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(values), build


@intrinsic
def split_halves(typing: Any, values: Any) -> Any:
    """Return the low and high halves of 64-bit ``values`` as uint32, in one shuffle each."""
    result = types.UniTuple(LanesType(types.uint32), 2)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = builder.bitcast(arguments[0], ir.VectorType(ir.FloatType(), 2 * LANES))
        words = fence(builder, words)  # Else LLVM turns the shuffles back into conversions.
        orders = (list(range(half, 2 * LANES, 2)) for half in (0, 1))
        halves = [shuffle(builder, words, words, order) for order in orders]
        half_type = context.get_value_type(result.dtype)
        return context.make_tuple(builder, result, [builder.bitcast(h, half_type) for h in halves])

    return result(values), build


@intrinsic
def lane_numbers(typing: Any) -> Any:
    """Return the lanes 0, 1, ... 15."""
    numbers = ir.Constant(ir.VectorType(ir.IntType(64), LANES), list(range(LANES)))
    return LanesType(types.int64)(), lambda *_: numbers


@intrinsic
def lane(typing: Any, values: Any, index: Any) -> Any:
    """Return lane ``index`` of ``values``. A scalar is returned unchanged."""
    if not isinstance(values, LanesType):
        return values(values, index), lambda _, __, ___, arguments: arguments[0]
    return values.dtype(values, index), lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def lane_sum(typing: Any, values: Any) -> Any:
    """Return the sum of the float lanes ``values``, added from first to last."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0].type
        operands = [vector.element(0), arguments[0]]
        return call_llvm(builder, f"vector.reduce.fadd.{suffix(vector)}", vector.element, operands)

    return values.dtype(values), build


@intrinsic
def greatest(typing: Any, values: Any) -> Any:
    """Return the maximum of the float lanes ``values``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rest = arguments[0]
        while (half := rest.type.count // 2) > 0:
            low, high = (
                shuffle(builder, rest, rest, list(range(offset, offset + half)))
                for offset in (0, half)
            )
            rest = builder.select(builder.fcmp_ordered(">", low, high), low, high)
        return builder.extract_element(rest, ir.IntType(32)(0))

    return values.dtype(values), build


@intrinsic
def assume(typing: Any, fact: Any) -> Any:
    """Let the compiler assume ``fact``, such as that an array's length is a `Constant`."""
    return types.none(types.boolean), lambda _, builder, __, args: builder.assume(args[0]) and None


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """Return an integer with a bit set for each lane where ``mask`` holds."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        width = LANES if isinstance(mask, LanesType) else 1
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(width)), ir.IntType(64))

    return types.int64(mask), build


@intrinsic
def count_bits(typing: Any, value: Any) -> Any:
    """Return the number of set bits in the integer ``value``."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(typing: Any, value: Any) -> Any:
    """Return the index of the lowest set bit of ``value``, which must not be 0."""
    never_zero = ir.IntType(1)(1)
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], never_zero)
