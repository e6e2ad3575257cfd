"""Lowers a user's function with the checks that Numba omits. Each error names the function and line."""

import operator
from itertools import takewhile
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, ir
from numba.core.callconv import CPUCallConv, PythonErrorModel
from numba.core.cpu import CPUContext
from numba.core.errors import TypingError
from numba.core.lowering import Lower
from numba.core.typing import signature
from numba.np import arrayobj

from rlmg_envs.compiled.plain_arithmetic import (
    READONLY_WRITE,
    SCALARS,
    Emitter,
    ScalarSignature,
    get_scalar_type,
)
from rlmg_envs.compiled.plain_origins import get_constant, is_binary_operation


def get_operands(expression: Any) -> list[Any]:
    """The variables that an operator, or a call's positional arguments, refer to."""
    if expression.op == "call":
        return list(expression.args)
    return [expression.value] if expression.op == "unary" else [expression.lhs, expression.rhs]


class _CallConvention(CPUCallConv):  # type: ignore[misc]
    """Adds the location to each exception, except in the subroutines that Numba shares."""

    def _get_lowering(self, builder: Any) -> "PlainLower | None":
        lowering: PlainLower = self.context.lowering
        return lowering if builder is lowering.builder else None

    def set_static_user_exc(
        self, builder: Any, exc: Any, exc_args: Any = None, loc: Any = None, func_name: Any = None
    ) -> None:
        if lowering := self._get_lowering(builder):
            exc_args, loc = tuple(exc_args or ()), None
            if len(exc_args) == 1 and isinstance(exc_args[0], str):
                exc_args = (f"{exc_args[0]}, in {lowering.location}",)
            else:
                exc_args += (f"in {lowering.location}",)
        super().set_static_user_exc(builder, exc, exc_args, loc, func_name)

    def set_dynamic_user_exc(
        self, builder: Any, exc: Any, exc_args: Any, nb_types: Any, loc: Any = None, **options: Any
    ) -> None:
        if lowering := self._get_lowering(builder):
            exc_args, nb_types = (*exc_args, f"in {lowering.location}"), (*nb_types, None)
            loc = None
        super().set_dynamic_user_exc(builder, exc, exc_args, nb_types, loc, **options)

    def return_status_propagate(self, builder: Any, status: Any) -> None:
        lowering = self._get_lowering(builder)
        if lowering and lowering.operation_name:
            # The callee's message is an opaque constant, to which no location can be added.
            message = (
                f"{lowering.operation_name} rejected its arguments (check_game or check_learner "
                "gives Python's own message)"
            )
            self.return_user_exc(builder, ValueError, (message,))
        else:
            super().return_status_propagate(builder, status)


class _Context(CPUContext):  # type: ignore[misc]
    lowering: "PlainLower"

    @property
    def call_conv(self) -> _CallConvention:
        return _CallConvention(self)

    def make_constant_array(self, builder: Any, array_type: Any, array: Any) -> Any:
        """Embed the data at any size, as an address would keep the kernel out of the disk cache."""
        context = self.subtarget(allow_dynamic_globals=False)
        return CPUContext.make_constant_array(context, builder, array_type, array)


class PlainLower(Lower):  # type: ignore[misc]
    def init(self) -> None:
        super().init()
        self.context.__class__, self.context.lowering = _Context, self
        self.context.error_model = PythonErrorModel(self.context.call_conv)
        self.operation_name = ""
        """What to name if a callee raises. Empty for a user's helper, whose errors are complete."""
        self._substitutes: dict[str, Any] = {}

    @property
    def location(self) -> str:
        return str(self.func_ir.func_id.func.source.format_location(self.loc.line))

    @property
    def _emitter(self) -> Emitter:
        return Emitter(self.context, self.builder)

    def loadvar(self, name: str) -> Any:
        return self._substitutes[name] if name in self._substitutes else super().loadvar(name)

    def _convert(self, variable: Any, target: Any) -> Any:
        return self._emitter.convert(
            self.loadvar(variable.name), self.typeof(variable.name), target
        )

    def _is_scalar(self, variable: Any) -> bool:
        return isinstance(get_scalar_type(self.typeof(variable.name)), SCALARS)

    def lower_inst(self, statement: Any) -> Any:
        self.operation_name = "an array operation"
        if isinstance(statement, ir.SetItem | ir.StaticSetItem):
            self._check_masks(statement.target, statement)
            container = self.typeof(statement.target.name)
            array = (
                container.array_type if isinstance(container, types.NumpyFlatType) else container
            )
            if isinstance(array, types.Array) and self._is_scalar(statement.value):
                if not array.mutable:
                    raise TypingError(READONLY_WRITE, loc=self.loc)
                value = self._convert(statement.value, array.dtype)
                if container is not array:
                    return self._index_flat(operator.setitem, statement.target, statement, value)
                if (pointer := self._locate_element(statement.target, statement)) is not None:
                    return arrayobj.store_item(self.context, self.builder, array, value, pointer)
            if self._assign_vector(statement):
                return None
        return super().lower_inst(statement)

    def _assign_vector(self, statement: Any) -> bool:
        """Lower ``target[start:stop] = source`` for contiguous vectors, and return whether it was that.

        Numba's general version divides for each element, and takes a second to compile.
        """
        context, builder, variables = (
            self.context,
            self.builder,
            (statement.target, statement.value),
        )
        target_type, source_type = array_types = [self.typeof(item.name) for item in variables]
        index = statement.index if isinstance(statement.index, ir.Var) else statement.index_var
        is_slice = index and types.unliteral(self.typeof(index.name)) == types.slice2_type
        if not (is_slice and all(map(_is_vector, array_types)) and target_type.mutable):
            return False
        operands = [self.loadvar(statement.target.name), self.loadvar(index.name)]
        view_signature = signature(target_type, target_type, types.slice2_type)
        view = context.get_function(operator.getitem, view_signature)(builder, operands)
        self.decref(target_type, view)  # The target keeps the data alive.
        target = context.make_array(target_type)(context, builder, view)
        source = context.make_array(source_type)(
            context, builder, self.loadvar(statement.value.name)
        )

        def copy_element(index: Any, source_index: Any) -> None:
            pointer = builder.gep(source.data, [source_index])
            value = arrayobj.load_item(context, builder, source_type, pointer)
            value = context.cast(builder, value, source_type.dtype, target_type.dtype)
            pointer = builder.gep(target.data, [index])
            arrayobj.store_item(context, builder, target_type, value, pointer)

        count, one = target.nitems, cgutils.intp_t(1)
        with builder.if_else(builder.icmp_signed("==", source.nitems, count)) as (equal, unequal):
            with equal:
                if source_type.dtype == target_type.dtype:
                    cgutils.raw_memmove(builder, target.data, source.data, count, target.itemsize)
                else:
                    with cgutils.for_range(builder, count) as loop:
                        copy_element(loop.index, loop.index)
            with unequal:
                message = "an array cannot be broadcast to the shape of the slice"
                is_longer = builder.icmp_signed("!=", source.nitems, one)
                self._emitter.raise_if(is_longer, ValueError, message)
                with cgutils.for_range(builder, count) as loop:
                    copy_element(loop.index, cgutils.intp_t(0))
        return True

    def lower_assign(self, target_type: Any, assignment: Any) -> Any:
        if isinstance(target_type, types.Dispatcher):  # Numba would embed the object's address.
            return self.context.get_dummy_value()
        if isinstance(target_type, types.Float) and isinstance(assignment.value, ir.Var):
            source = self.typeof(assignment.value.name)
            if isinstance(source, types.Integer):
                source = types.unliteral(source)
                self._emitter.require_exact_float(self._convert(assignment.value, source), source)
        value = super().lower_assign(target_type, assignment)
        is_unary = getattr(assignment.value, "op", None) == "unary"
        if is_unary or is_binary_operation(self.func_ir, assignment.value):
            for dtype in sorted(self.metadata["narrow_dtypes"][assignment.target.name], key=str):
                if isinstance(target_type, types.Integer):
                    self._emitter.convert(value, target_type, dtype)
                for operand in filter(self._is_scalar, get_operands(assignment.value)):
                    self._convert(operand, dtype)
        return value

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        call_signature = self.fndesc.calltypes.get(expression)
        if isinstance(call_signature, ScalarSignature):
            pairs = zip(get_operands(expression), call_signature.args, strict=True)
            result = call_signature.emit(self._emitter, *(self._convert(*pair) for pair in pairs))
            return self.context.cast(self.builder, result, call_signature.return_type, result_type)
        if expression.op in ("getitem", "static_getitem"):
            self._check_masks(expression.value, expression)
            if isinstance(flat := self.typeof(expression.value.name), types.NumpyFlatType):
                result = self._index_flat(operator.getitem, expression.value, expression)
                return self.context.cast(self.builder, result, flat.array_type.dtype, result_type)
            if (pointer := self._locate_element(expression.value, expression)) is not None:
                array = self.typeof(expression.value.name)
                result = arrayobj.load_item(self.context, self.builder, array, pointer)
                return self.context.cast(self.builder, result, array.dtype, result_type)
        elif expression.op in ("binop", "inplace_binop"):
            self._check_array_operands(expression, call_signature)
            if expression.op == "inplace_binop":
                return self._lower_with_output(result_type, expression, expression.lhs)
        elif expression.op == "call":
            function = get_constant(self.func_ir, expression.func)
            self.operation_name = self._get_callee_name(expression, function)
            if function is np.power and not expression.vararg:
                self._check_exponent(expression.args[1], call_signature.return_type)
            if isinstance(function, np.ufunc) and len(expression.args) > function.nin:
                return self._lower_with_output(result_type, expression, expression.args[-1])
        return super().lower_expr(result_type, expression)

    def _get_callee_name(self, call: Any, function: Any) -> str:
        callee = self.typeof(call.func.name)
        if isinstance(callee, types.Dispatcher | types.RecursiveCall):
            return ""
        if isinstance(callee, types.BoundFunction):
            return f"{self.func_ir.get_definition(call.func).attr}()"
        return f"{getattr(function, '__name__', 'a function')}()"

    def _lower_call_RecursiveCall(self, callee: Any, call: Any, call_signature: Any) -> Any:
        """Link directly. Numba's indirection is patched at run time, so it cannot be cached."""
        dispatcher = callee.dispatcher_type.dispatcher
        arguments = self.fold_call_args(callee, call_signature, call.args, call.vararg, call.kws)
        if compiled := dispatcher.overloads.get(call_signature.args):
            self.context.add_linking_libs([compiled.library])
            descriptor = compiled.fndesc
        elif callee.get_overloads(call_signature.args).uid == self.fndesc.uid:
            descriptor = self.fndesc
        else:
            raise TypingError("two functions call each other; merge them, or loop", loc=self.loc)
        return self.context.call_internal(self.builder, descriptor, call_signature, arguments)

    def _locate_element(self, container: Any, access: Any) -> Any:
        """Return the address of a scalar that integers select from an array, or else None.

        A valid index that is not negative costs one comparison, where Numba's own takes three.
        """
        context, builder, array_type = self.context, self.builder, self.typeof(container.name)
        variable = access.index if isinstance(access.index, ir.Var) else access.index_var
        if not isinstance(array_type, types.Array) or not isinstance(array_type.dtype, SCALARS):
            return None
        index_type = variable and self.typeof(variable.name)
        is_tuple = isinstance(index_type, types.BaseTuple)
        index_types = list(index_type) if is_tuple else [index_type]
        if [isinstance(item, types.Integer) for item in index_types] != [True] * array_type.ndim:
            return None
        value = self.loadvar(variable.name)
        values = cgutils.unpack_tuple(builder, value) if is_tuple else [value]
        array = context.make_array(array_type)(context, builder, self.loadvar(container.name))
        lengths, indices = cgutils.unpack_tuple(builder, array.shape), []
        for value, value_type, length in zip(values, index_types, lengths, strict=True):
            index = self._emitter.convert(value, value_type, types.intp)
            slot = cgutils.alloca_once_value(builder, index)
            with builder.if_then(builder.icmp_unsigned(">=", index, length), likely=False):
                wrapped = builder.add(index, length)
                # Testing the sign lets LLVM drop the wraparound of a loop's index.
                is_outside = builder.or_(
                    builder.not_(cgutils.is_neg_int(builder, index)),
                    cgutils.is_neg_int(builder, wrapped),
                )
                self._emitter.raise_if(is_outside, IndexError, "index is out of bounds")
                builder.store(wrapped, slot)
            indices.append(builder.load(slot))
        return cgutils.get_item_pointer(context, builder, array_type, array, indices)

    def _index_flat(self, function: Any, flat: Any, access: Any, *values: Any) -> Any:
        """``array.flat[index]``, with negative indices and a bounds check."""
        context, builder, flat_type = self.context, self.builder, self.typeof(flat.name)
        index = access.index if isinstance(access.index, ir.Var) else access.index_var
        index, iterator = self._convert(index, types.intp), self.loadvar(flat.name)
        size = context.get_function(len, signature(types.intp, flat_type))(builder, [iterator])
        index = builder.select(cgutils.is_neg_int(builder, index), builder.add(index, size), index)
        cgutils.do_boundscheck(context, builder, index, size)
        dtype = flat_type.array_type.dtype
        result_type, value_types = (types.none, [dtype]) if values else (dtype, [])
        access_signature = signature(result_type, flat_type, types.intp, *value_types)
        return context.get_function(function, access_signature)(builder, [iterator, index, *values])

    def _check_array_operands(self, expression: Any, call_signature: Any) -> None:
        """Raise where NumPy does: for a scalar outside the array's dtype, or a negative exponent."""
        result = call_signature.return_type
        if not isinstance(result, types.Array) or not isinstance(result.dtype, types.Integer):
            return
        for operand, operand_type in zip(
            get_operands(expression), call_signature.args, strict=True
        ):
            if self._is_scalar(operand):
                self._convert(operand, types.unliteral(operand_type))
        if expression.fn in (operator.pow, operator.ipow):
            self._check_exponent(expression.rhs, result)

    def _check_exponent(self, exponent: Any, result: Any) -> None:
        if not isinstance(getattr(result, "dtype", result), types.Integer):
            return
        if self._is_scalar(exponent):
            minimum = self._convert(exponent, types.int64)
        else:
            call = signature(types.int64, self.typeof(exponent.name)), [self.loadvar(exponent.name)]
            minimum = self.context.compile_internal(self.builder, _find_minimum, *call)
        self._emitter.require_natural_exponent(minimum, types.int64)

    def _check_masks(self, container: Any, access: Any) -> None:
        """Numba lets a boolean index be shorter than the axes that it selects from."""
        context, builder, array_type = self.context, self.builder, self.typeof(container.name)
        if not isinstance(array_type, types.Array) or not isinstance(access.index, ir.Var):
            return
        index_type, index = self.typeof(access.index.name), self.loadvar(access.index.name)
        parts = [(index_type, index)]
        if isinstance(index_type, types.BaseTuple):
            parts = list(zip(index_type, cgutils.unpack_tuple(builder, index), strict=True))
        array = context.make_array(array_type)(context, builder, self.loadvar(container.name))
        axis = 0
        for part_type, part in takewhile(lambda pair: pair[0] != types.ellipsis, parts):
            if not isinstance(part_type, types.Array) or part_type.dtype != types.boolean:
                axis += part_type != types.none
                continue
            mask = context.make_array(part_type)(context, builder, part)
            for length in cgutils.unpack_tuple(builder, mask.shape):
                differs = builder.icmp_signed(
                    "!=", length, builder.extract_value(array.shape, axis)
                )
                message = "a boolean index does not match the array's shape"
                self._emitter.raise_if(differs, IndexError, message)
                axis += 1

    def _lower_with_output(self, result_type: Any, expression: Any, output: Any) -> Any:
        """Check the inputs' shapes against ``output``, and copy an input that overlaps it."""
        context, builder, output_type = self.context, self.builder, self.typeof(output.name)
        if not isinstance(output_type, types.Array):
            return super().lower_expr(result_type, expression)
        output_shape, output_extent = self._get_layout(output)
        for operand in get_operands(expression):
            array_type = self.typeof(operand.name)
            if operand.name == output.name or not isinstance(array_type, types.Array):
                continue
            shape, extent = self._get_layout(operand)
            for length, expected in zip(shape[::-1], output_shape[::-1], strict=False):
                differs = (builder.icmp_signed("!=", length, n) for n in (expected, length.type(1)))
                message = "an operand cannot be broadcast to the shape of the output"
                self._emitter.raise_if(builder.and_(*differs), ValueError, message)
            array = self.loadvar(operand.name)
            slot = cgutils.alloca_once_value(builder, array)
            overlaps = arrayobj.extents_may_overlap(context, builder, *extent, *output_extent)
            with builder.if_else(overlaps, likely=False) as (if_overlapping, otherwise):
                with if_overlapping:
                    copy_type = array_type.copy(layout=array_type.layout.replace("A", "C"))
                    copy = arrayobj.array_copy(context, builder, copy_type(array_type), [array])
                    builder.store(copy, slot)
                with otherwise:
                    self.incref(array_type, array)
            self._substitutes[operand.name] = builder.load(slot)
        result = super().lower_expr(result_type, expression)
        while self._substitutes:
            name, array = self._substitutes.popitem()
            self.decref(self.typeof(name), array)
        return result

    def _get_layout(self, variable: Any) -> tuple[list[Any], Any]:
        """An array's shape, and the range of addresses that it covers."""
        context, builder, array_type = self.context, self.builder, self.typeof(variable.name)
        array = context.make_array(array_type)(context, builder, self.loadvar(variable.name))
        shape, strides = (cgutils.unpack_tuple(builder, t) for t in (array.shape, array.strides))
        return shape, arrayobj.get_array_memory_extents(
            context, builder, array_type, array, shape, strides, array.data
        )


def _is_vector(array: Any) -> bool:
    is_array = isinstance(array, types.Array) and isinstance(array.dtype, SCALARS)
    return is_array and array.ndim == 1 and array.layout == "C"


def _find_minimum(values: Any) -> Any:
    minimum = np.int64(0)
    for value in values.flat:
        minimum = min(minimum, np.int64(value))
    return minimum
