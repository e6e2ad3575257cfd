"""Status messages for an interactive user."""

import sys
from time import monotonic

compilation_times: list[float] = []
"""When each compilation in this process began."""


def is_interactive() -> bool:
    """Return whether stderr is a terminal or a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def announce_compilation() -> None:
    """Tell a terminal or a notebook, once in a process, that it is waiting for the compiler."""
    compilation_times.append(monotonic())
    if len(compilation_times) == 1 and is_interactive():
        print("\rrlmg: compiling kernels; later runs load them from the cache", file=sys.stderr)
