"""A stage: one kernel, or one Python function, that takes part in every tick."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.executor import SPAN_TYPE, Span
from rlmg_envs.compiled.jit import create_dispatcher


class Phase(Enum):
    """When a stage runs. A tick is `ACT` to `LEARN`, and `RESET` to `OBSERVE` where an episode ended."""

    ACT = auto()
    SUBMIT = auto()
    """Collect the actions for the step."""
    STEP = auto()
    REWARD = auto()
    """Hand out a step's results to each agent."""
    RESET = auto()
    REFRESH = auto()
    """Recompute the buffers from the game's state, after anything but a step has changed it."""
    OBSERVE = auto()
    LEARN = auto()
    RECALL = auto()
    """In no tick: remember the input as `ACT` does, for a direct call of ``learn``."""


STEP_PHASES = Phase.SUBMIT, Phase.STEP, Phase.REWARD, Phase.OBSERVE
RESET_PHASES = Phase.RESET, Phase.REFRESH, Phase.OBSERVE
REFRESH_PHASES = Phase.REFRESH, Phase.OBSERVE


class Split(Enum):
    """How a kernel's work can be divided among calls and threads."""

    AGENTS = "by worlds, or by agents in multiples of 16 from its first"
    WORLDS = "by worlds"
    WORLD_BLOCKS = "by worlds, in multiples of 16"
    PARTS = "it needs all worlds, and divides its work by ``span.part``"
    NONE = "it needs all worlds, on one thread"


class StageKernel:
    """Decorates ``function(state, span)``, which is compiled for each type of state, and cached."""

    def __init__(self, function: Callable[[Any, Span], None]) -> None:
        self.name = f"{function.__module__}.{function.__qualname__}"
        self._dispatcher = create_dispatcher(function, no_cpython_wrapper=True)
        self._addresses: dict[Any, int] = {}

    def is_cached(self, state_type: Any) -> bool:
        """Whether `get_address` would compile nothing."""
        signature = state_type, SPAN_TYPE
        return state_type in self._addresses or self._dispatcher._cache.has_overload(
            signature, self._dispatcher.targetctx
        )

    def compile(self, state_type: Any) -> Any:
        """Numba's compile result for a Numba type of state, from the cache if it is there."""
        self._dispatcher.compile((state_type, SPAN_TYPE))
        return self._dispatcher.overloads[state_type, SPAN_TYPE]

    def get_address(self, state_type: Any) -> int:
        """The function pointer for a Numba type of state."""
        if state_type not in self._addresses:
            result = self.compile(state_type)
            name = result.fndesc.llvm_func_name
            self._addresses[state_type] = result.library.get_pointer_to_function(name)
        return self._addresses[state_type]


@dataclass(frozen=True, eq=False)
class Stage:
    """A `StageKernel` with its ``state``, or a Python function with no arguments and no state."""

    function: Any
    phase: Phase
    state: tuple[Any, ...] | None = None
    """A named tuple of arrays, numbers, scratch pools and further tuples."""
    split: Split = Split.WORLDS
    microseconds: float = 0.0
    """A rough cost for one tick of all its worlds, which decides the number of threads."""
    worlds: range | None = None
    agents: range | None = None
    """The part of the buffers that it covers; None for all."""
    only_ended: bool = False
    """Whether it runs only for the worlds whose episode has ended."""
    only_last: bool = False
    """Whether it runs only in the last tick of a chunk."""
    clock: Array | None = None
    """``[1]``: a tick count, which is advanced after each chunk."""
    owner: str = ""
    """Names a Python stage in the repr of a run."""


def select_stages(stages: Sequence[Stage], *phases: Phase) -> list[Stage]:
    """The ``stages`` of each of the ``phases`` in turn."""
    return [stage for phase in phases for stage in stages if stage.phase is phase]
