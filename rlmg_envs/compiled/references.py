"""Kernel state, passed by reference: a named tuple is laid out as 64-bit words at one address.

A kernel reads its fields as attributes, each loaded where it is used. The layout is made in Python, so
it costs no compilation, and a pointer is far cheaper to compile and to pass than a tuple of arrays.
"""

import hashlib
import operator
import struct
from collections.abc import Hashable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
)

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.threads import ScratchPool

_WORD = ir.IntType(64)
_SCALAR_TYPES = {int: types.int64, float: types.float64, type(None): types.none}


class Constant(int):
    """A small integer field that a long-running kernel is specialized for, so that its loops unroll."""


class Flag(int):
    """An option that is on or off. A kernel is compiled for its value, without the branch not taken."""


class LateFlag(Flag):
    """A `Flag` that is off until the kernel is specialized, for code that only saves time."""


class KnownBytes(frozenset[tuple[int, int, int]]):
    """The ``(offset, size, value)`` of some integers in a record, for `assume_bytes` once specialized."""


def as_constant(value: int, maximum: int = 4) -> int:
    """``value`` as a `Constant`, unless it exceeds ``maximum``, which bounds the specializations."""
    return Constant(value) if value <= maximum else value


class ReferenceType(types.Type):  # type: ignore[misc]
    """The Numba type of a pointer to the words of an ``instance_class``."""

    def __init__(self, instance_class: Any, field_types: list[Any]) -> None:
        self.instance_class, self.types = instance_class, field_types
        self.field_types = dict(zip(instance_class._fields, field_types, strict=True))
        self.word_count = sum(map(_count_words, field_types))
        signature = repr((instance_class.__module__, instance_class._fields, field_types))
        digest = hashlib.sha256(signature.encode()).hexdigest()[:16]
        super().__init__(f"{instance_class.__name__}_{digest}")


class _PoolType(types.Type):  # type: ignore[misc]
    """A pointer to one value for each thread."""

    def __init__(self, item_type: Any) -> None:
        self.item_type = item_type
        super().__init__(f"Pool({item_type})")


class _KnownBytesType(types.Type):  # type: ignore[misc]
    def __init__(self, entries: list[tuple[int, int, int]]) -> None:
        self.entries = entries
        super().__init__(f"KnownBytes_{hashlib.sha256(repr(entries).encode()).hexdigest()[:16]}")


@register_model(_KnownBytesType)
@register_model(ReferenceType)
@register_model(_PoolType)
class _PointerModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, pointer_type: Any) -> None:
        super().__init__(manager, pointer_type, _WORD.as_pointer())


def describe_type(value: Any, is_specialized: bool) -> Hashable:
    """A key for `get_numba_type`. It is much faster than Numba's own ``typeof``."""
    if isinstance(value, np.ndarray):
        return np.ndarray, value.dtype, value.ndim
    if isinstance(value, tuple):
        return type(value), *[describe_type(field, is_specialized) for field in value]
    if isinstance(value, ScratchPool):
        return ScratchPool, describe_type(value[0], is_specialized)
    if isinstance(value, KnownBytes):
        return KnownBytes, *sorted(value if is_specialized else ())
    if isinstance(value, Flag):
        return Flag, bool(value) and (is_specialized or not isinstance(value, LateFlag))
    if is_specialized and isinstance(value, Constant):
        return Constant, int(value)
    scalar_type: Any = int if isinstance(value, int | np.integer) else type(value)
    return (scalar_type,)


@cache
def get_numba_type(description: tuple[Any, ...]) -> Any:
    """The type in which a kernel sees a value. A bool is an integer, and a bool array is uint8."""
    cls, *parts = description
    if cls is np.ndarray:
        dtype, ndim = parts
        return types.Array(types.uint8 if dtype.kind == "b" else numba.from_dtype(dtype), ndim, "C")
    if cls in (Constant, Flag):
        return types.literal(*parts)
    if cls is KnownBytes:
        return _KnownBytesType(parts)
    if cls is ScratchPool:
        return _PoolType(get_numba_type(*parts))
    if issubclass(cls, tuple):
        field_types = list(map(get_numba_type, parts))
        return types.Tuple(field_types) if cls is tuple else ReferenceType(cls, field_types)
    return _SCALAR_TYPES[float if issubclass(cls, float) else cls]


def pack(value: Any, thread_count: int, allocations: list[Any]) -> Array:
    """The words of ``value``. Memory that only they point to is appended to ``allocations``."""
    words: list[int] = []

    def append_words(item: Any) -> None:
        if isinstance(item, np.ndarray):
            assert item.flags.c_contiguous
            words.extend((item.ctypes.data, *item.shape))
        elif isinstance(item, tuple):
            for field in item:
                append_words(field)
        elif isinstance(item, ScratchPool):
            allocations.append(pack(tuple(item.take(thread_count)), thread_count, allocations))
            words.append(allocations[-1].ctypes.data)
        elif isinstance(item, float):
            words.extend(struct.unpack("q", struct.pack("d", item)))
        else:
            words.append(0 if isinstance(item, KnownBytes) else int(item or 0))

    append_words(value)
    return np.array(words, np.int64)


def _count_words(value_type: Any) -> int:
    if isinstance(value_type, types.Array):
        return 1 + int(value_type.ndim)
    if isinstance(value_type, ReferenceType | types.BaseTuple):
        return sum(map(_count_words, value_type.types))
    return 1


def _load_word(builder: Any, pointer: Any, index: int, ir_type: Any) -> Any:
    word = builder.load(builder.bitcast(builder.gep(pointer, [_WORD(index)]), ir_type.as_pointer()))
    # No store of a kernel can change it, so LLVM may keep it in a register.
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


def _load_array(context: Any, builder: Any, array_type: Any, pointer: Any) -> Any:
    ir_type = context.get_value_type(array_type)
    item_size = _WORD(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    array, item_count = ir_type(None), _WORD(1)
    # The members are meminfo, parent, nitems, itemsize, data, shape and strides.
    for axis in reversed(range(array_type.ndim)):
        length = _load_word(builder, pointer, 1 + axis, _WORD)
        array = builder.insert_value(array, length, [5, axis])
        array = builder.insert_value(array, builder.mul(item_count, item_size), [6, axis])
        item_count = builder.mul(item_count, length)
    data = _load_word(builder, pointer, 0, ir_type.elements[4])
    for index, member in enumerate((item_count, item_size, data), 2):
        array = builder.insert_value(array, member, index)
    return array


def load_field(context: Any, builder: Any, owner_type: Any, pointer: Any, index: int) -> Any:
    offset = sum(map(_count_words, owner_type.types[:index]))
    return _load(context, builder, owner_type.types[index], builder.gep(pointer, [_WORD(offset)]))


def _load(context: Any, builder: Any, value_type: Any, pointer: Any) -> Any:
    if isinstance(value_type, ReferenceType):
        return pointer
    if isinstance(value_type, types.Array):
        return _load_array(context, builder, value_type, pointer)
    if isinstance(value_type, types.BaseTuple):
        fields = [
            load_field(context, builder, value_type, pointer, index)
            for index in range(len(value_type))
        ]
        return context.make_tuple(builder, value_type, fields)
    if isinstance(value_type, types.Literal):
        return context.get_constant(types.unliteral(value_type), value_type.literal_value)
    return _load_word(builder, pointer, 0, context.get_value_type(value_type))


@infer_getattr
class _FieldTyping(AttributeTemplate):  # type: ignore[misc]
    key = ReferenceType

    def generic_resolve(self, reference_type: ReferenceType, name: str) -> Any:
        return types.unliteral(reference_type.field_types.get(name))


@lower_getattr_generic(ReferenceType)  # type: ignore[untyped-decorator]
def _get_field(context: Any, builder: Any, reference_type: Any, pointer: Any, name: str) -> Any:
    index = reference_type.instance_class._fields.index(name)
    return load_field(context, builder, reference_type, pointer, index)


@type_callable(operator.getitem)  # type: ignore[untyped-decorator]
def _type_pool_item(context: Any) -> Any:
    return lambda pool, thread: pool.item_type if isinstance(pool, _PoolType) else None


@lower_builtin(operator.getitem, _PoolType, types.Integer)  # type: ignore[untyped-decorator]
def _get_pool_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (pointer, thread), item_type = arguments, signature.return_type
    offset = builder.mul(thread, _WORD(_count_words(item_type)))
    return _load(context, builder, item_type, builder.gep(pointer, [offset]))


def wrap_address(builder: Any, address: Any) -> Any:
    """IR for a reference to the words at an integer ``address``."""
    return builder.inttoptr(address, _WORD.as_pointer())
