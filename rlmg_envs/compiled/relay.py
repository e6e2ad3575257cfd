"""Threads that share chains of stages, where each stage's pieces need the stage before.

Whoever finishes a stage's last piece closes it and carries on. So no thread has to wait for
another: one that finds nothing to take for a while just leaves, as it will on a busy machine.
"""

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.atomics import LINE, add, raise_to, read
from rlmg_envs.compiled.jit import aligned_zeros, inline

_TAKEN, _FINISHED, _OPEN = range(0, 3 * LINE, LINE)
_SPIN_LIMIT = 200_000  # Polls before the timeout, about a fifth of a millisecond.


def make_relay(n_chains: int) -> Array:
    """For each chain, the pieces taken, the pieces finished, and the stage that is open."""
    return aligned_zeros((n_chains, 3 * LINE), np.int64)


@inline
def next_piece(chain: Array, n_stages: int, n_pieces: int) -> int:
    """``stage * n_pieces + piece`` for this thread to do now, or -1 if it should leave."""
    for _ in range(_SPIN_LIMIT):
        piece: int = read(chain, _TAKEN, 0)
        if piece == n_stages * n_pieces:
            break
        is_open = piece < (read(chain, _OPEN, 0) + 1) * n_pieces
        if is_open and raise_to(chain, _TAKEN, piece + 1) == piece:
            return piece
    return -1


@inline
def finishes_stage(chain: Array, n_pieces: int) -> bool:
    """Hand in a piece. If it was the stage's last, this thread must call `open_stage`."""
    return bool((add(chain, _FINISHED, 1) + 1) % n_pieces == 0)


@inline
def open_stage(chain: Array) -> None:
    add(chain, _OPEN, 1)
