"""``self`` and a named ``state`` in a user's code: pointers to records whose fields are attributes.

A record holds an array as its address and shape, so that the record's type, and with it the machine
code, depends only on the array's dtype and number of axes.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, overload, register_model

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.lanes import intrinsic
from rlmg_envs.compiled.plain_rng import JIT_OPTIONS
from rlmg_envs.compiled.references import KnownBytes

_ALIGNMENT, _MAX_SMALL_VALUE = 16, 4


def convert_attribute(values: Sequence[Any]) -> list[Array] | None:
    """Return one attribute of several owners as arrays, or None if compiled code cannot use it."""
    if not all(
        isinstance(v, int | float | str | tuple | list | np.ndarray | np.generic) for v in values
    ):
        return None
    try:
        arrays = [np.asarray(value) for value in values]
    except ValueError:  # A ragged sequence.
        return None
    if any(array.dtype.kind not in "biufU" or array.ndim != arrays[0].ndim for array in arrays):
        return None
    return arrays


def create_records(
    columns: Mapping[str, Sequence[Array]], tag: str, shape: tuple[int, int]
) -> Array:
    """Return ``shape = (repeat_count, owner_count)`` records, flat, with a last field named ``tag``.

    ``columns`` has each attribute's value for each owner. Arrays are copied into the result's own
    allocation, so a copy of the result is valid only while the result is referenced.
    """
    dtypes = {name: np.result_type(*{a.dtype for a in arrays}) for name, arrays in columns.items()}
    fields = {name: _describe_field(name, dtypes[name], a[0].ndim) for name, a in columns.items()}
    record_type = np.dtype([*fields.values(), (tag, "u1")], align=True)
    offset = record_bytes = shape[0] * shape[1] * record_type.itemsize
    array_bytes = sum(
        array.size * dtypes[name].itemsize + _ALIGNMENT
        for name, arrays in columns.items()
        for array in arrays
    )
    memory = np.zeros(record_bytes + array_bytes, np.uint8)
    records = memory[:record_bytes].view(record_type).reshape(shape)
    for name, arrays in columns.items():
        if not arrays[0].ndim:
            records[name] = arrays
            continue
        for owner, array in enumerate(arrays):
            offset += -offset % _ALIGNMENT
            copy: Array = np.ndarray(array.shape, dtypes[name], memory, offset)
            copy[...] = array
            records[fields[name][0]][:, owner] = copy.ctypes.data, *copy.shape
            offset += copy.nbytes
    return records.reshape(-1)


def create_references(arrays: Mapping[str, Array]) -> Array:
    """Return a record for each row of ``arrays``, whose attributes are writable views of that row.

    Each row must be contiguous, and the arrays must outlive the result.
    """
    fields = [_describe_field(name, array.dtype, array.ndim - 1) for name, array in arrays.items()]
    records = np.zeros(len(next(iter(arrays.values()))), fields)
    for (field, *_), array in zip(fields, arrays.values(), strict=True):
        records[field] = array.ctypes.data, *array.shape[1:]
        records[field][:, 0] += np.arange(len(array)) * array.strides[0]
    return records


def find_small_values(records: Array) -> KnownBytes:
    """Return the switches, small integers and short lengths that all ``records`` have in common."""
    entries = []
    for name, (dtype, offset, *_) in (records.dtype.fields or {}).items():
        for index, values in enumerate(records[name].reshape(len(records), -1).T):
            is_small = dtype.base.kind in "bi" and 0 <= values[0] <= _MAX_SMALL_VALUE
            if is_small and (values == values[0]).all():
                entries.append((offset + index * values.itemsize, values.itemsize, int(values[0])))
    return KnownBytes(entries)


@intrinsic
def assume_bytes(typing: Any, record: Any, known_bytes: Any) -> Any:
    """For kernels: tell LLVM what ``record`` holds, so that it folds a user's branches and loops."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for offset, size, value in known_bytes.entries:
            address = cgutils.gep(builder, builder.bitcast(arguments[0], cgutils.voidptr_t), offset)
            loaded = _load_invariant(builder, address, ir.IntType(8 * size))
            builder.assume(builder.icmp_signed("==", loaded, loaded.type(value)))

    return types.none(record, known_bytes), build


def _describe_field(name: str, dtype: Any, ndim: int) -> tuple[str, Any, tuple[int, ...]]:
    return (f"{name} {dtype.str}", np.int64, (1 + ndim,)) if ndim else (name, dtype, ())


class RecordPointer(types.Type):  # type: ignore[misc]
    """``self``, which is read-only, or else ``state``."""

    def __init__(self, record: Any, is_self: bool) -> None:
        self.record, self.is_self = record, is_self
        self.field_names = {field.partition(" ")[0]: field for field in record.fields}
        digest = hashlib.sha256(str(record).encode()).hexdigest()[:12]
        super().__init__(f"{'self' if is_self else 'state'}_{digest}")

    def get_attribute_type(self, name: str) -> Any:
        if name not in self.field_names:
            public_names = [field for field in self.field_names if not field.startswith("_")]
            raise TypingError(
                f"self.{name} is not a method, nor an option, class attribute or property that "
                "holds a number, text or an array"
                if self.is_self
                else f"state has no field {name}; its fields are {', '.join(public_names)}"
            )
        field = self.field_names[name]
        field_type, dtype = self.record.typeof(field), field.partition(" ")[2]
        if not dtype:
            return field_type
        element_type = numba.from_dtype(np.dtype(dtype))
        return types.Array(element_type, field_type.nitems - 1, "C", readonly=self.is_self)


register_model(RecordPointer)(models.OpaqueModel)


@infer_getattr
class _AttributeTyping(AttributeTemplate):  # type: ignore[misc]
    key = RecordPointer

    def generic_resolve(self, pointer_type: RecordPointer, name: str) -> Any:
        return pointer_type.get_attribute_type(name)


@lower_getattr_generic(RecordPointer)  # type: ignore[untyped-decorator]
def _lower_attribute(
    context: Any, builder: Any, pointer_type: RecordPointer, pointer: Any, name: str
) -> Any:
    record, field = pointer_type.record, pointer_type.field_names[name]
    result = pointer_type.get_attribute_type(name)
    address = builder.gep(pointer, [cgutils.intp_t(record.offset(field))])
    if not isinstance(result, types.Array):
        value = _load_invariant(builder, address, context.get_data_type(result))
        return context.data_model_manager[result].from_data(builder, value)
    data = _load_invariant(builder, address, context.get_data_type(result.dtype).as_pointer())
    lengths = cgutils.gep(builder, builder.bitcast(address, cgutils.intp_t.as_pointer()), 1)
    return _emit_view(context, builder, result, data, _load_shape(builder, lengths, result.ndim))


@intrinsic
def view_prefix(typing: Any, array: Any, shapes: Any, index: Any) -> Any:
    """For kernels: a contiguous array's first elements, in the shape ``shapes[index]``.

    If ``shapes`` is None, the whole array.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if shapes == types.none:
            return arguments[0]
        data, lengths = (
            context.make_array(array_type)(context, builder, value).data
            for array_type, value in zip((array, shapes), arguments, strict=False)
        )
        lengths = builder.gep(lengths, [builder.mul(arguments[2], cgutils.intp_t(array.ndim))])
        return _emit_view(context, builder, array, data, _load_shape(builder, lengths, array.ndim))

    return array(array, shapes, types.intp), build


def get_slice(array: Array, start: int, length: int) -> Array:
    """Return ``array[start : start + length]``. Compiled, it checks neither bound."""
    return array[start : start + length]


@intrinsic
def view_slice(typing: Any, array: Any, start: Any, length: Any) -> Any:
    """For kernels: `get_slice` of any contiguous array, indexed flat."""
    result = array.copy(ndim=1)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return _emit_view(
            context, builder, result, builder.gep(data, arguments[1:2]), arguments[2:]
        )

    return result(array, types.intp, types.intp), build


@overload(get_slice, jit_options=JIT_OPTIONS, strict=False)  # type: ignore[untyped-decorator]
def _select_slice(array: Any, start: Any, length: Any) -> Any:
    return lambda array, start, length: view_slice(array, start, length)


@intrinsic
def view_as_bool(typing: Any, array: Any) -> Any:
    """For kernels, which see a bool array as uint8: the array with its true dtype."""
    return array.copy(dtype=types.boolean)(array), lambda _, __, ___, arguments: arguments[0]


@intrinsic
def view_readonly(typing: Any, array: Any) -> Any:
    """For kernels: the same array, to which a user's code cannot write."""
    return array.copy(readonly=True)(array), lambda _, __, ___, arguments: arguments[0]


def _load_invariant(builder: Any, address: Any, value_type: ir.Type) -> Any:
    """No store of a kernel changes this value, so LLVM may keep it in a register."""
    value = builder.load(builder.bitcast(address, value_type.as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _load_shape(builder: Any, lengths: Any, ndim: int) -> list[Any]:
    addresses = (cgutils.gep(builder, lengths, axis) for axis in range(ndim))
    return [_load_invariant(builder, address, cgutils.intp_t) for address in addresses]


def _emit_view(context: Any, builder: Any, result: Any, data: Any, shape: Sequence[Any]) -> Any:
    """A contiguous array of type ``result``."""
    strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(result.dtype)))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(length, strides[0]))
    view = context.make_array(result)(context, builder)
    context.populate_array(
        view, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return view._getvalue()
