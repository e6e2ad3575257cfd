"""A NumPy generator for each of many worlds.

``default_rng`` takes 30 µs to hash a seed, which is as long as a small world takes for 1,500 ticks.
This module applies the same hash, that of ``np.random.SeedSequence``, to all seeds at once.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.rng import derive

_POOL_SIZE = 4
_INPUT_CONSTANTS, _OUTPUT_CONSTANTS = (
    np.cumprod([first, *[factor] * _POOL_SIZE**2], dtype=np.uint32)[:, None]
    for first, factor in ((0x43B0D7E5, 0x931E8875), (0x8B51F9DD, 0x58F38DED))
)
_TARGET_FACTOR, _SOURCE_FACTOR = np.uint32(0xCA01F9DD), np.uint32(0x4973F715)


class _HashedSeed(ISeedSequence):
    def __init__(self, words: Array) -> None:
        self._words = words

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        return self._words


def _hash_rows(rows: Array, constants: Array) -> Array:
    """Hash row ``i`` of ``rows`` with ``constants[i]`` and ``constants[i + 1]``."""
    product = (rows ^ constants[:-1]) * constants[1:]
    return np.asarray(product ^ product >> 16)


def create_generators(keys: Array, *path: int) -> Iterator[np.random.Generator]:
    """Yield the equivalent of `rng.generator` with ``path``, for each of ``keys``."""
    seeds, pool = derive(keys, *path), np.zeros((_POOL_SIZE, len(keys)), np.uint32)
    pool[0], pool[1] = seeds, seeds >> np.uint64(32)
    pool = _hash_rows(pool, _INPUT_CONSTANTS[: _POOL_SIZE + 1])
    for source in range(_POOL_SIZE):
        targets, first = np.arange(_POOL_SIZE) != source, _POOL_SIZE + source * (_POOL_SIZE - 1)
        hashes = _hash_rows(pool[source], _INPUT_CONSTANTS[first : first + _POOL_SIZE])
        mixed = _TARGET_FACTOR * pool[targets] - _SOURCE_FACTOR * hashes
        pool[targets] = mixed ^ mixed >> 16
    halves = _hash_rows(np.vstack([pool, pool]), _OUTPUT_CONSTANTS[: 2 * _POOL_SIZE + 1])
    for words in np.ascontiguousarray(halves.T, "<u4").view("<u8").astype(np.uint64):
        yield np.random.Generator(np.random.PCG64(_HashedSeed(words)))  # type: ignore[arg-type]
