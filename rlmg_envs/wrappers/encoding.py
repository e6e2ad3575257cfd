"""Any observation space as one array, with an encoder for tabular learners where it is finite."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.core.encoders import ObservationEncoder
from rlmg_envs.core.spaces import ActionSpace

MASK = "action_mask"


def remove_mask_space(space: spaces.Space[Any]) -> Any:
    """Return an observation space without its action mask, which is not a policy's input."""
    if not (isinstance(space, spaces.Dict) and MASK in space.spaces):
        return space
    rest = {name: part for name, part in space.items() if name != MASK}
    return spaces.Dict(rest) if len(rest) > 1 else next(iter(rest.values()), spaces.Discrete(1))


def strip_action_mask(observation: Any) -> Any:
    """`remove_mask_space` for an observation."""
    if not (isinstance(observation, dict) and MASK in observation):
        return observation
    rest = {name: part for name, part in observation.items() if name != MASK}
    return rest if len(rest) > 1 else next(iter(rest.values()), 0)


def find_action_mask(observation: Any, info: Any) -> Any:
    """Return the action mask in ``observation`` or in ``info``, or None."""
    for holder in observation, info:
        if isinstance(holder, dict) and MASK in holder:
            return holder[MASK]
    return None


def shift_to_zero(space: spaces.Space[Any], agent: object) -> ActionSpace:
    """Return the action ``space`` of ``agent`` as policies use it: integer actions start at 0."""
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return space
    raise ConfigError(
        f"{agent} acts in {space}; give Discrete, MultiDiscrete, MultiBinary or Box actions, with a "
        "wrapper such as gymnasium.wrappers.TransformAction"
    )


def create_covering_box(members: Sequence[spaces.Space[Any]]) -> spaces.Box:
    """Return the smallest Box that holds any of these spaces, flattened and padded with zeros."""
    for member in members:
        _require_numbers(member)
    boxes = [
        leaf for member in members for leaf in _list_leaves(member) if isinstance(leaf, spaces.Box)
    ]
    dtype = np.result_type(np.float32, *{box.low.dtype for box in boxes})
    bounds = np.zeros((2, len(members), max(map(spaces.flatdim, members))), dtype)
    for index, member in enumerate(members):
        flat: Any = spaces.flatten_space(member)
        bounds[:, index, : len(flat.low)] = flat.low, flat.high
    return spaces.Box(bounds[0].min(axis=0), bounds[1].max(axis=0), dtype=dtype.type)


def _list_leaves(space: Any) -> list[Any]:
    """The parts of a space, in the order in which Gymnasium flattens them."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [space]
    parts = space.values() if isinstance(space, spaces.Dict) else space
    return [leaf for part in parts for leaf in _list_leaves(part)]


def _require_numbers(space: spaces.Space[Any]) -> None:
    for leaf in _list_leaves(space):
        if not isinstance(
            leaf, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
        ):
            raise ConfigError(
                f"the observation holds a {type(leaf).__name__}, which is not numbers; leave it out "
                "with a wrapper such as gymnasium.wrappers.FilterObservation"
            )


class _CombinationEncoder(ObservationEncoder):
    """One state for each combination of a flattened observation's finite parts."""

    def __init__(self, digits: list[Array]) -> None:
        """``digits`` has, for each part, what each of its flattened values counts for."""
        bases = [int(digit.max()) + 1 for digit in digits]
        self.n_states = math.prod(bases)
        weights = np.cumprod([1, *bases[:-1]])
        self._weights = np.concatenate(
            [digit * weight for digit, weight in zip(digits, weights, strict=True)]
        )

    def __call__(self, observations: Array) -> Array:
        return np.asarray(observations[..., : len(self._weights)].astype(np.int64) @ self._weights)


def create_finite_encoder(space: spaces.Space[Any]) -> ObservationEncoder | None:
    """For a space once it is flattened; None if any part of it is a Box."""
    digits = []
    for leaf in _list_leaves(space):
        if isinstance(leaf, spaces.Box):
            return None
        if isinstance(leaf, spaces.MultiBinary):
            digits += [np.ones(1, np.int64)] * spaces.flatdim(leaf)
        else:
            digits += map(np.arange, np.ravel(leaf.nvec if leaf.shape else leaf.n))
    return _CombinationEncoder(digits)
