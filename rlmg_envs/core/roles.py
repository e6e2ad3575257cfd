"""Spaces that differ by species, and the padded space in which all agents share one array."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.stages import Phase, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.spaces import copy_space, get_limits, require_usable


def read_spaces(name: str, value: Any, species: Mapping[str, int]) -> dict[str, Any]:
    """Return a space for each of ``species`` from ``value``, a game's attribute ``name``."""
    if isinstance(value, spaces.Space) or not isinstance(value, Mapping):
        value = dict.fromkeys(species, value)
    if value.keys() != species.keys():
        raise ConfigError(
            f"{name} has the keys {list(value)}; give one space, or one for each of {list(species)}"
        )
    return {key: copy_space(require_usable(name, value[key])) for key in species if species[key]}


def create_padded_space(members: Sequence[Any]) -> Any:
    """Return the smallest space that holds a value of any of ``members``.

    Where their shapes differ, each value is flattened and followed by zeros.
    """
    if all(member == members[0] for member in members):
        return members[0]
    if all(isinstance(member, spaces.Discrete) for member in members):
        return spaces.Discrete(max(member.n for member in members))
    shapes = {member.shape for member in members}
    size = max(map(math.prod, shapes))
    dtypes = [member.dtype for member in members]
    dtype = np.result_type(*[item for item in dtypes if item.kind == "f"] or dtypes)
    limits = np.zeros((2, len(members), size), dtype)
    for index, member in enumerate(members):
        limits[:, index, : math.prod(member.shape)] = get_limits(member)
    low, high = limits[0].min(axis=0), limits[1].max(axis=0)
    shape = shapes.pop() if len(shapes) == 1 else (size,)
    return spaces.Box(low.reshape(shape), high.reshape(shape), dtype=dtype.type)


def has_same_layout(space: Any, other: Any) -> bool:
    """Return whether the values of ``space`` and ``other`` have one shape and dtype."""
    return bool(space is other or (space.shape, space.dtype) == (other.shape, other.dtype))


def remove_padding(values: Array, padded_space: Any, space: Any) -> Array:
    """Return ``values[..., *padded_space.shape]`` as ``[..., *space.shape]``, in its dtype."""
    if has_same_layout(space, padded_space):
        return values
    leading = values.shape[: values.ndim - len(padded_space.shape)]
    flat = values.reshape(*leading, -1)[..., : math.prod(space.shape)]
    return flat.reshape(leading + space.shape).astype(space.dtype)[()]


def add_padding(values: Any, space: Any, padded_space: Any) -> Any:
    """The inverse of `remove_padding`."""
    if has_same_layout(space, padded_space):
        return values
    leading = np.shape(values)[: np.ndim(values) - len(space.shape)]
    result = np.zeros((*leading, math.prod(padded_space.shape)), padded_space.dtype)
    result[..., : math.prod(space.shape)] = np.reshape(values, (*leading, -1))
    return result.reshape(leading + padded_space.shape)


class _CopyState(NamedTuple):
    """Both arrays are flat, and their strides are in elements."""

    source: Array
    source_world_stride: int
    source_agent_stride: int
    target: Array
    target_world_stride: int
    target_agent_stride: int


@StageKernel
def _copy_rows(state: _CopyState, span: Span) -> None:
    size = min(state.source_agent_stride, state.target_agent_stride)
    for world in range(span.world_start, span.world_stop):
        for agent in range(span.agent_start, span.agent_stop):
            source = world * state.source_world_stride + agent * state.source_agent_stride
            target = world * state.target_world_stride + agent * state.target_agent_stride
            for index in range(size):
                put(state.target, target + index, get(state.source, source + index))


def create_copy_stage(part: BufferSlice, source: Array, target: Array, phase: Phase) -> Stage:
    """Return a stage that copies the leading elements of each agent of ``part``.

    ``source`` and ``target`` are ``[world, agent, ...]``, over all of the buffers or only ``part``.
    """

    def describe(array: Array) -> tuple[Array, int, int]:
        rows = array if array.shape[:2] == part.shape else part.flatten(array)
        size = math.prod(array.shape[2:])
        return rows.reshape(-1), array.shape[1] * size, size

    state = _CopyState(*describe(source), *describe(target))
    return part.create_stage(_copy_rows, phase, state, 1 + math.prod(source.shape[2:]) / 2)
