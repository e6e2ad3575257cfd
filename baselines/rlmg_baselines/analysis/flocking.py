"""Flocking on a torus, by each animal's nearest neighbour.

``positions`` are ``[..., animal, 2]`` and ``headings`` are ``[..., animal]``, in degrees. Each measure
is ``[...]``. Animals at NaN are left out, and fewer than two give NaN.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from rlmg_baselines.analysis.validation import Array


def neighbour_distance(positions: ArrayLike, world_size: float) -> Array:
    """Return the mean distance to the nearest neighbour, ``[...]``.

    ``positions`` are ``[..., animal, 2]``, on a torus of side ``world_size``. N random positions
    give about ``world_size / (2 sqrt(N))``.
    """
    coordinates = _validate_positions(positions, world_size)
    result = np.full(coordinates.shape[:-2], np.nan)
    for scene, _, _, distances in _find_neighbours(coordinates, world_size):
        result[scene] = distances.mean()
    return result


def alignment(positions: ArrayLike, headings: ArrayLike, world_size: float) -> Array:
    """Return the mean of ``|h_i + h_j| / 2`` over nearest neighbours' unit headings, ``[...]``.

    ``positions`` are ``[..., animal, 2]``, on a torus of side ``world_size``, and ``headings`` are
    ``[..., animal]``, in degrees. Random headings give 2 / pi, and parallel ones 1.
    """
    coordinates, angles = (
        _validate_positions(positions, world_size),
        np.radians(np.asarray(headings, np.float64)),
    )
    if angles.shape != coordinates.shape[:-1]:
        raise ValueError(f"headings have shape {angles.shape}; give {coordinates.shape[:-1]}")
    result = np.full(coordinates.shape[:-2], np.nan)
    for scene, animals, nearest, _ in _find_neighbours(coordinates, world_size):
        result[scene] = np.abs(np.cos((angles[scene][animals] - angles[scene][nearest]) / 2)).mean()
    return result


def _validate_positions(positions: ArrayLike, world_size: float) -> Array:
    coordinates = np.asarray(positions, np.float64)
    if coordinates.ndim < 2 or coordinates.shape[-1] != 2:
        raise ValueError(f"positions have shape {coordinates.shape}; give [..., animal, 2]")
    if not world_size > 0 or (coordinates < 0).any() or (coordinates > world_size).any():
        raise ValueError(
            f"world_size={world_size}: give the side of a world that holds all positions"
        )
    return coordinates % world_size


def _find_neighbours(
    coordinates: Array, world_size: float
) -> Iterator[tuple[Any, Array, Array, Array]]:
    """Yield each scene's index, its animals, their nearest neighbours and the distances."""
    for scene in np.ndindex(coordinates.shape[:-2]):
        animals = np.flatnonzero(~np.isnan(coordinates[scene]).any(axis=1))
        if len(animals) > 1:
            points = coordinates[scene][animals]
            distances, pairs = scipy.spatial.KDTree(points, boxsize=world_size).query(points, 2)
            # Of two on one spot, either may come first.
            nearest = np.where(pairs[:, 1] == np.arange(len(animals)), pairs[:, 0], pairs[:, 1])
            yield scene, animals, animals[nearest], distances[:, 1]
