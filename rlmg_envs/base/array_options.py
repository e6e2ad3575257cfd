"""Config options that are annotated as NumPy arrays: their conversion and comparison."""

from types import UnionType
from typing import Annotated, Any, TypeGuard, Union, get_args, get_origin

import numpy as np

from rlmg_envs.base.arrays import Array


def has_array(annotation: Any) -> bool:
    """Return whether ``annotation`` is an array type, or contains one."""
    return _is_array_type(annotation) or any(map(has_array, get_args(annotation)))


def is_storable_array(value: Any) -> TypeGuard[Array]:
    """Return whether ``value`` is an array whose elements JSON can hold."""
    return type(value) is np.ndarray and value.dtype.kind in "biufU"


def convert_arrays(value: Any, annotation: Any) -> Any:
    """Return ``value`` with a read-only array wherever ``annotation`` declares an array.

    Raises:
        ValueError: if that part of ``value`` is not a rectangular array of finite numbers.
    """
    origin, arguments = get_origin(annotation), get_args(annotation)
    if _is_array_type(annotation):
        return _create_array(value, annotation)
    if not has_array(annotation):
        return value
    if origin is Annotated:
        return convert_arrays(value, arguments[0])
    if origin in (Union, UnionType):
        if isinstance(value, np.ndarray | list | tuple | dict):
            return convert_arrays(value, next(filter(has_array, arguments)))
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, dict):
        return {key: convert_arrays(item, arguments[-1]) for key, item in value.items()}
    if not isinstance(value, np.ndarray | list | tuple):
        return value
    if origin is not tuple or len(arguments) != len(value) or ... in arguments:
        arguments = arguments[:1] * len(value)
    return (tuple if origin is tuple else list)(map(convert_arrays, value, arguments))


def make_comparable(value: Any) -> Any:
    """Return ``value`` with each array replaced by a tuple, so that ``==`` and ``hash`` apply."""
    if type(value) is np.ndarray:
        return np.ndarray, value.dtype, value.shape, tuple(value.ravel().tolist())
    if type(value) in (list, tuple):
        return type(value)(map(make_comparable, value))
    if type(value) is dict:
        return {key: make_comparable(item) for key, item in value.items()}
    return value


def _get_alias_target(annotation: Any) -> Any:
    """Return the unsubscripted type, looking through a ``type`` alias such as NumPy's NDArray."""
    origin = get_origin(annotation) or annotation
    return _get_alias_target(origin.__value__) if hasattr(origin, "__value__") else origin


def _is_array_type(annotation: Any) -> bool:
    return _get_alias_target(annotation) is np.ndarray


def _find_dtype(annotation: Any) -> Any:
    """Return the concrete scalar type in ``annotation``, as in ``NDArray[np.float32]``, or None."""
    if annotation in np.sctypeDict.values():
        return annotation
    return next(filter(None, map(_find_dtype, get_args(annotation))), None)


def _create_array(value: Any, annotation: Any) -> Array:
    try:
        array = np.array(value, order="C")
    except ValueError:
        raise ValueError("its rows differ in length; give a rectangular array") from None
    dtype = np.dtype(_find_dtype(annotation) or array.dtype)
    is_text = array.dtype.kind == "U"
    if not is_storable_array(array) or (is_text and (dtype.kind != "U" or not array.ndim)):
        raise ValueError("give an array of real numbers")
    if is_text:
        converted = array
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            converted = array.astype(dtype, copy=False)
        if not (np.isfinite(array).all() and np.isfinite(converted).all()):
            raise ValueError(f"give finite {dtype} values")
        if dtype.kind != "f" and not np.array_equal(converted, array):
            raise ValueError(f"give values that {dtype} can represent")
    converted.flags.writeable = False
    return converted
