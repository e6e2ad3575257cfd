"""The checks between Python and a kernel. Each returns a contiguous array, or says what is wrong."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.blocks import read_lanes
from rlmg_envs.compiled.jit import kernel
from rlmg_envs.compiled.lanes import LANES, bits, convert

ActionSpace = spaces.Discrete | spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary
ObservationSpace = ActionSpace
_MAXIMUM_BOUND = 1e30


@kernel
def _all_below(values: Array, limit: int) -> bool:
    invalid = convert(0, np.int64)
    for start in range(0, len(values), LANES):
        block = read_lanes(values, start, len(values) - start)
        invalid |= block | (limit - 1 - block)  # Negative if either term is.
    return not bits(invalid < 0)


@kernel
def _all_finite(values: Array) -> bool:
    n_finite = 0
    for index in range(len(values)):
        n_finite += np.isfinite(values[index])
    return n_finite == len(values)


def shaped(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    array = np.asarray(values)
    if array.shape != shape:
        raise ValueError(f"{name} have shape {array.shape}; give [world, agent, ...] = {shape}")
    return array


def as_integers(name: str, values: Array) -> Array:
    """Return ``values``, which must have an integer type."""
    if values.dtype.kind not in "iub":
        raise TypeError(f"{name} are {values.dtype}, such as {values.flat[0]!r}; give integers")
    return values


def as_indices(
    name: str, values: Array, limit: int, describe_agent: Callable[[int], str] = lambda _: ""
) -> Array:
    """Return ``values`` as int64 below ``limit``. ``describe_agent(flat_index)`` is for errors."""
    if values.dtype.kind not in "iu":
        raise TypeError(
            f"{name} are {values.dtype}, such as {values.flat[0]!r}{describe_agent(0)}; "
            f"give integers from 0 to {limit - 1}"
        )
    array = values.astype(np.int64, order="C")
    if not _all_below(array.ravel(), limit):
        index = array.view(np.uint64).argmax()
        raise ValueError(
            f"{name} hold {values.flat[index]}{describe_agent(int(index))}, which is out of "
            f"range; give integers from 0 to {limit - 1}"
        )
    return array


def are_finite(values: Array) -> bool:
    """Return whether all ``values``, a flat array, are finite."""
    return _all_finite(values) if values.dtype.char in "fd" else bool(np.isfinite(values).all())


def as_finite(name: str, values: Array, dtype: Any = np.float64) -> Array:
    array: Array = values.astype(dtype, order="C")
    if not are_finite(array.ravel()):
        raise ValueError(f"{name} hold {array.flat[np.abs(array).argmax()]}; give finite numbers")
    return array


def as_actions(
    space: ActionSpace, actions: Any, shape: tuple[int, ...], describe_agent: Callable[[int], str]
) -> Array:
    """Return ``actions``, validated to have the leading ``shape`` and to lie in ``space``."""
    if isinstance(space, spaces.Discrete):
        return as_indices(
            "actions", shaped("actions", actions, shape), int(space.n), describe_agent
        )
    array, (low, high) = shaped("actions", actions, shape + space.shape), get_limits(space)
    if isinstance(space, spaces.Box):
        array = as_finite("actions", array, space.dtype)
    rows = (array if isinstance(space, spaces.Box) else as_integers("actions", array)).reshape(
        -1, low.size
    )
    outside = (rows < low) | (rows > high)
    if np.count_nonzero(outside):
        index = int(outside.argmax())
        raise ValueError(
            f"actions hold {array.flat[index]}{describe_agent(index // low.size)}, which is out of "
            f"range; clip them to {space}"
        )
    return np.asarray(array, space.dtype, order="C")


def blank_actions(space: ActionSpace, shape: tuple[int, ...]) -> Array:
    """Return an array of ``shape`` filled with the action in ``space`` that is nearest to 0."""
    nearest = np.clip(0, space.low, space.high) if isinstance(space, spaces.Box) else 0
    return np.full(shape + (space.shape or ()), nearest, space.dtype)


def get_limits(space: ActionSpace) -> tuple[Array, Array]:
    """Return the minimum and the maximum of each element of ``space``, flat."""
    if isinstance(space, spaces.Box):
        return space.low.ravel(), space.high.ravel()
    if isinstance(space, spaces.MultiBinary):
        counts = np.full(space.shape, 2).ravel()
        return 0 * counts, counts - 1
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    return np.ravel(space.start), np.ravel(space.start) + counts - 1


def get_bounds(box: spaces.Box) -> tuple[Array, Array]:
    """Return the flat ``low`` and ``high`` of a floating-point ``box``.

    Environments often write "unbounded" as ``finfo.max``, so a bound that large becomes infinite.
    """
    limit = min(_MAXIMUM_BOUND, float(np.finfo(box.low.dtype.name).max))
    low, high = box.low.ravel(), box.high.ravel()
    return np.where(low <= -limit, -np.inf, low), np.where(high >= limit, np.inf, high)


def copy_space(space: Any) -> Any:
    """Return a copy with its own generator, as a class attribute is shared by all environments."""
    space = copy.copy(space)
    space._np_random = None
    return space


def require_usable(name: str, space: Any) -> Any:
    """Return ``space``, the game's attribute ``name``, or raise if kernels cannot read it."""
    if not isinstance(space, ActionSpace) or (
        not isinstance(space, spaces.Box) and get_limits(space)[0].any()
    ):
        raise ConfigError(
            f"{name}={space}: give a Box, a MultiBinary, or a Discrete or MultiDiscrete that "
            "starts at 0"
        )
    return space
