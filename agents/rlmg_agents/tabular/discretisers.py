"""Encoders from observations to the row indices of a table."""

import math
from typing import Protocol, runtime_checkable

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.core.encoders import ObservationEncoder

_DEFAULT_BINS = 6


@runtime_checkable
class Discretiser(Protocol):
    n_states: int

    def __call__(self, observations: Array) -> Array:
        """Return states ``[world, agent]`` below `n_states`, for ``observations[world, agent, ...]``."""


class OwnDiscretiser(ObservationEncoder):
    def __init__(self, discretiser: Discretiser) -> None:
        self.n_states, self._discretiser = int(discretiser.n_states), discretiser

    def __call__(self, observations: Array) -> Array:
        return self._discretiser(observations)


class Bins(ObservationEncoder):
    """Equal bins along each component of a vector. Values beyond the bounds go in the end bins."""

    def __init__(
        self,
        space: spaces.Box,
        bins: int | tuple[int, ...] | None,
        bounds: tuple[tuple[float, float], ...] | None,
    ) -> None:
        length = space.low.size
        limits = np.array(bounds or np.c_[space.low.ravel(), space.high.ravel()], np.float64)
        counts: tuple[int, ...] = (_DEFAULT_BINS,) * length
        if bins is not None:
            counts = (bins,) * length if isinstance(bins, int) else bins
        elif bounds is None and np.issubdtype(space.dtype, np.integer):  # No more bins than values.
            limits += [-0.5, 0.5]
            counts = tuple(int(min(high - low, _DEFAULT_BINS)) for low, high in limits)
        if len(counts) != length or len(limits) != length:
            raise ConfigError(f"the observation has {length} values; give bins and bounds for each")
        with np.errstate(over="ignore"):
            self.low, self.span = limits[:, 0], limits[:, 1] - limits[:, 0]
        if bounds is None:  # A constant component, such as padding, needs a single bin.
            counts = tuple(np.where(self.span == 0, 1, counts).tolist())
            self.span[self.span == 0] = 1
        if not np.all((self.span > 0) & (self.span < 1e30)):
            raise ConfigError(
                f"cannot cut {limits.tolist()!s:.200} into bins; give finite bounds=((low, high), ...)"
            )
        self.counts = np.array(counts)
        self.n_states = math.prod(counts)

    def __call__(self, observations: Array) -> Array:
        vectors = observations.reshape(*observations.shape[:2], -1)
        if np.isnan(vectors).any():
            raise ValueError("an observation is NaN; check the environment")
        cells = np.clip((vectors - self.low) / self.span * self.counts, 0, self.counts - 1)
        digits = tuple(np.moveaxis(cells.astype(np.int64), -1, 0))
        return np.asarray(np.ravel_multi_index(digits, tuple(self.counts)))
