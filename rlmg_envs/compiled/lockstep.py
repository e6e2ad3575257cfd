"""A barrier for threads that share each tick, when a tick is far shorter than waking a thread.

The leader opens a turn, runs part 0, and then runs any part that its helper has not claimed. So it
never waits long for a helper that has not started, and a helper that waits too long exits. On a busy
machine the loop falls back to one thread instead of spinning.
"""

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.atomics import LINE, give_way, publish, raise_to, read
from rlmg_envs.compiled.jit import aligned_zeros, inline

NEVER = 2**62
_OPEN, _CLAIMED, _FINISHED, _IS_ABSENT = range(0, 4 * LINE, LINE)
_POLL_COUNT = 10_000  # Between two checks on a late thread: about 5 microseconds.


def create_signals(part_count: int) -> Array:
    """Return the barrier's counters for ``part_count`` parts.

    They hold the open turn; and for each part, its last claimed and finished turns, and whether its
    helper is absent.
    """
    return aligned_zeros((part_count, 4 * LINE), np.int64)


def reset_signals(signals: Array) -> None:
    """Prepare ``signals`` for a chunk. Every helper counts as absent until it claims a part."""
    signals.fill(-1)


def abort(signals: Array, thread: int) -> None:
    """Mark in ``signals`` that ``thread`` has raised an exception, so that none waits for it."""
    signals[thread, [_CLAIMED, _FINISHED]] = NEVER - 1


def close(signals: Array) -> None:
    """Release the helpers that wait on ``signals`` for another turn."""
    signals[0, _OPEN] = NEVER


@inline
def _poll(signals: Array, index: int, turn: int) -> int:
    for _ in range(_POLL_COUNT):
        value: int = read(signals, index, 0)
        if value >= turn:
            return value
    return -1


@inline
def open_turn(signals: Array, turn: int) -> None:
    """Publish ``turn`` in ``signals``, so that helpers can claim its parts."""
    publish(signals, _OPEN, turn)


@inline
def wait_for_turn(signals: Array, turn: int, spin_limit: int) -> int:
    """Return the open turn of ``signals`` once it is at least ``turn``.

    Returns `NEVER` after about ``spin_limit`` polls.
    """
    for _ in range(0, spin_limit, _POLL_COUNT):
        value = _poll(signals, np.int64(_OPEN), turn)  # type: ignore[arg-type]
        if value >= 0:
            return value
        give_way()
    return NEVER


@inline
def claim_part(signals: Array, thread: int, part: int, turn: int) -> bool:
    """Return whether ``thread`` is to run ``part`` of ``turn``, and record that in ``signals``.

    The leader gets False only after its helper has finished.
    """
    claimed, finished = part * signals.shape[1] + _CLAIMED, part * signals.shape[1] + _FINISHED
    if not thread and not signals[part, _IS_ABSENT] and _poll(signals, finished, turn) >= 0:
        return False
    is_claimed = raise_to(signals, claimed, turn) < turn
    if not thread:
        signals[part, _IS_ABSENT] = is_claimed
        while not is_claimed and _poll(signals, finished, turn) < 0:
            give_way()  # The helper may be waiting for this core.
    return bool(is_claimed)


@inline
def finish_part(signals: Array, part: int, turn: int) -> None:
    """Publish in ``signals`` that ``part`` of ``turn`` is complete."""
    publish(signals, part * signals.shape[1] + _FINISHED, turn)
