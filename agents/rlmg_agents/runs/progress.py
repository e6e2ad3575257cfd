"""Progress reporting and cancellation for long loops."""

import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import ContextVar
from threading import Event
from typing import Any, TypeAlias

from rlmg_envs.base.config import ConfigError
from rlmg_envs.base.terminal import compilation_times, is_interactive

Progress: TypeAlias = Callable[[int, int], None]
"""Called periodically with the work done and the total."""
Shown: TypeAlias = Progress | bool | None
"""What ``progress=`` takes: a function; True for a bar; False for nothing; or by default a bar in a
terminal or a notebook, once a call has taken a while."""

_DELAY_SECONDS, _LOG_INTERVAL_SECONDS = 2.0, 15.0

is_nested = ContextVar("inside work that reports for itself", default=False)

stop_signal: ContextVar[Event | None] = ContextVar("stop signal", default=None)
"""Ctrl-C reaches only the main thread, which passes it on to its workers through this."""


class Reporting:
    """A context that turns ``progress=`` into a function, or None. Calls inside it show no bar."""

    def __init__(self, progress: Shown, name: str) -> None:
        if not (progress is None or isinstance(progress, bool) or callable(progress)):
            raise ConfigError(
                f"progress={progress!r:.60}: give True, False or a function (done, total)"
            )
        self._name, self._delay_seconds = name, 0.0 if progress else _DELAY_SECONDS
        self._bar: Any = None
        self._compilation_count = 0
        if progress is None:
            progress = is_interactive() and not is_nested.get()
        self.report = self._update_bar if progress is True else progress or None

    def __enter__(self) -> Progress | None:
        self._token = is_nested.set(True)
        return self.report

    def __exit__(self, *exception: object) -> None:
        is_nested.reset(self._token)
        if self._bar is not None:
            self._bar.close()

    def _update_bar(self, done: int, total: int) -> None:
        if self._bar is not None and self._compilation_count != len(compilation_times):
            self._bar.close()  # A new bar leaves the wait for the compiler out of the time left.
            self._bar = None
        if self._bar is None:
            self._compilation_count = len(compilation_times)
            with warnings.catch_warnings(action="ignore"):  # In a notebook without widgets.
                from tqdm.auto import tqdm
            delay, interval = self._delay_seconds, 0.2
            if not is_interactive():
                delay = interval = _LOG_INTERVAL_SECONDS
            self._bar = tqdm(
                desc=self._name,
                total=total,
                initial=done,
                leave=False,
                position=0,
                delay=delay,
                mininterval=interval,
            )
        self._bar.total = total
        self._bar.update(done - self._bar.n)
        if done >= total:
            self._bar.close()
            self._bar = None


def notify_progress(progress: Progress | None, done: int, total: int) -> None:
    """Report progress, or raise if this thread has been told to stop."""
    signal = stop_signal.get()
    if signal is not None and signal.is_set():
        raise CancelledError
    if progress is not None:
        progress(done, total)
