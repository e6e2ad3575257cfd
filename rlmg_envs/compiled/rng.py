"""Counter-based random numbers: a draw depends on its key and index, never on earlier draws.

The generator is SplitMix64 (Steele, Lea and Flood, "Fast splittable pseudorandom number
generators", 2014). Draw ``i`` under a key is output ``i`` of the stream seeded with that key, and
any draw can be the key of a further stream. Keys nest as seed, world, purpose, episode, tick.
"""

import secrets
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import validate_integer
from rlmg_envs.compiled.blocks import Block, by_width, cast, places
from rlmg_envs.compiled.jit import inline
from rlmg_envs.compiled.lanes import Lanes, ceiling, convert, smaller, split_halves

Key: TypeAlias = Any
Seed: TypeAlias = int | Sequence[int | None] | None

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_LOW_HALF = np.uint64(0xFFFFFFFF)
_SIGN_BIT = np.int32(-(2**31))
_MAX_SEED = 2**128 - 1  # What Gymnasium draws for an unseeded environment.


class Purpose(IntEnum):
    """Separates the streams of one seed, so that a game and its players share no draws."""

    GAME = 0
    BIRTH = 1
    CHOICE = 2
    REPLAY = 3
    LEAGUE = 4


def _scramble(key: Key, index: Any) -> Key:
    """SplitMix64 without its last step, for uint64 scalars, lanes and NumPy arrays."""
    mixed = key + _GOLDEN + index * _GOLDEN
    mixed = (mixed ^ (mixed >> np.uint64(30))) * _FIRST
    return (mixed ^ (mixed >> np.uint64(27))) * _SECOND


def _finalize(mixed: Key) -> Key:
    return mixed ^ (mixed >> np.uint64(31))


def _finalize_lanes(mixed: Lanes) -> Lanes:
    """`_finalize` on 32-bit halves, which is how draws are used, and takes half the instructions."""
    low, high = split_halves(mixed)
    low, high = low ^ (low >> 31 | high << 1), high ^ (high >> 31)
    return convert(high, np.uint64) << 32 | convert(low, np.uint64)


_compiled_scramble = inline(_scramble)
_compiled_finalize = by_width(wide=_finalize_lanes, narrow=_finalize)


@inline
def draw(key: Key, index: Block) -> Key:
    """Return 64 random bits: output ``index`` of the stream ``key``."""
    return _compiled_finalize(_compiled_scramble(key, cast(index, np.uint64)))


@inline
def draw_block(like: Block, key: Key, first: int) -> Block:
    """Return a draw under ``key`` for each player of the block ``like``, from index ``first``."""
    return draw(key + np.uint64(first) * _GOLDEN, places(like))


def compute_offsets(indices: Sequence[int]) -> Array:
    """Return ``indices`` in the premultiplied form that `draw_nested` takes."""
    return np.array(indices, np.uint64) * _GOLDEN


@inline
def draw_nested(keys: Lanes, index: int, offsets: Lanes) -> Lanes:
    """Return ``draw(draw(keys, index), indices)`` in fewer instructions, given `compute_offsets`."""
    mixed = _compiled_scramble(convert(keys, np.uint64), np.uint64(index))
    return draw((mixed ^ mixed >> 31) + convert(offsets, np.uint64), 0)


@inline
def unit(drawn: Any) -> Any:
    """Return a number in [0, 1), from the high half of ``drawn``."""
    return (drawn >> np.uint64(32)) * 2.0**-32


@inline
def happens(draws: Block, probability: Block) -> Block:
    """Return ``unit(draws) < probability``, with the arithmetic on the loop-invariant side."""
    limit = cast(ceiling(smaller(probability, 1.0) * 2.0**32), np.int64)
    high = cast(draws >> np.uint64(32), np.int32) ^ _SIGN_BIT  # Lanes compare as signed.
    return (high <= cast(limit - 1, np.int32) ^ _SIGN_BIT) & (limit > 0)


@inline
def below(drawn: Any, limit: Any) -> Any:
    """Return an integer in [0, ``limit``), from the low half of ``drawn``, so independent of `unit`."""
    return ((drawn & _LOW_HALF) * limit) >> np.uint64(32)


def derive(keys: Array, *path: int | Array) -> Array:
    """Return `draw` of the NumPy ``keys``, applied for each index in ``path``, with broadcasting."""
    for index in path:
        keys = _finalize(_scramble(keys, np.atleast_1d(np.asarray(index, np.uint64))))
    return keys


def generator(keys: Array, *path: int) -> np.random.Generator:
    """Return a NumPy generator for work outside kernels, seeded by ``keys[0]`` and ``path``."""
    return np.random.default_rng(int(derive(keys[:1], *path)[0]))


def world_keys(seed: Seed, n_worlds: int) -> Array:
    """Return ``n_worlds`` keys. If ``seed`` is a list, each is that of a single world with its seed."""
    seeds: list[Any]
    worlds: Array
    if isinstance(seed, (list, tuple, range, np.ndarray)):
        seeds, worlds = list(seed), np.zeros(1)
        if len(seeds) != n_worlds:
            raise ValueError(
                f"seed has {len(seeds)} values, but n_worlds={n_worlds}; give one seed, or one for each world"
            )
    else:
        seeds, worlds = [seed], np.arange(n_worlds)
    integers = [
        secrets.randbits(64) if value is None else validate_integer("seed", value, 0, _MAX_SEED)
        for value in seeds
    ]
    high, low = np.array([divmod(value, 2**64) for value in integers], np.uint64).T
    return derive(low, high, worlds)
