"""Deferring Ctrl-C to the end of a tick, so that an interrupted run can continue.

Python runs no signal handler during compiled code, so a watchdog thread ends the process if a second
Ctrl-C finds a thread still inside the same compiled call, as in a user's infinite loop.
"""

import _signal as signal  # type: ignore[import-not-found]  # The wrapper adds 10 us to each run.
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from types import FrameType
from typing import Any, Self

_TIMEOUT_SECONDS = 1.0
"""How long a compiled call may continue after the second Ctrl-C."""
_EXIT_CODE = 130


class _Watchdog:
    """Receives signal numbers from Python's C-level handler, through `signal.set_wakeup_fd`."""

    def __init__(self) -> None:
        self._reader, self.writer = socket.socketpair()
        self.writer.setblocking(False)
        self.previous_descriptor = -1
        """The wakeup descriptor that ours replaces, such as asyncio's. It gets every signal too."""
        threading.Thread(target=self._watch, name="rlmg-watchdog", daemon=True).start()

    def _watch(self) -> None:
        previous_calls: set[tuple[FrameType, int]] = set()
        while signal_number := self._reader.recv(1):
            with suppress(OSError):
                os.write(self.previous_descriptor, signal_number)
            if signal_number[0] != signal.SIGINT:
                continue
            calls = _list_running_calls()
            if stuck_calls := calls & previous_calls:
                time.sleep(_TIMEOUT_SECONDS)
                if stuck_calls & _list_running_calls():
                    os.write(
                        2, b"\nrlmg: compiled code did not return; look for an infinite loop\n"
                    )
                    os._exit(_EXIT_CODE)
            previous_calls = calls


def _list_running_calls() -> set[tuple[FrameType, int]]:
    """Return the frame and instruction of each other thread that is executing rlmg's code."""
    return {
        (frame, frame.f_lasti)
        for thread, frame in sys._current_frames().items()
        if thread != threading.get_ident()
        and frame.f_globals.get("__name__", "").startswith("rlmg_")
    }


@cache
def _get_watchdog(process_id: int) -> _Watchdog:
    """Return the watchdog of one process, as a fork copies the sockets but not the thread."""
    return _Watchdog()


class HeldInterrupt:
    """Within this context a first Ctrl-C is held until `deliver`. A second takes effect at once."""

    def __init__(self) -> None:
        self.forced = False
        """Whether a second Ctrl-C has arrived, which may have interrupted a tick."""
        self.is_held = False
        self._handler: Any = None
        self._descriptor = -1

    def __enter__(self) -> Self:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and callable(signal.getsignal(signal.SIGINT)):
            self._handler = signal.signal(signal.SIGINT, self._handle_signal)
            watchdog = _get_watchdog(os.getpid())
            self._descriptor = signal.set_wakeup_fd(watchdog.writer.fileno())
            if self._descriptor != watchdog.writer.fileno():  # Else this context is nested.
                watchdog.previous_descriptor = self._descriptor
        return self

    def __exit__(self, *exception: object) -> None:
        if self._handler:
            signal.set_wakeup_fd(self._descriptor)
            signal.signal(signal.SIGINT, self._handler)
        self.deliver()

    def deliver(self) -> None:
        if self.is_held:
            self.is_held = False
            self._handler(signal.SIGINT, None)

    def _handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if self.is_held:
            self.forced = True
            self.deliver()
        else:
            self.is_held = True
