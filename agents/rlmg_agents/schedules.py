"""Options that follow the tick."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeAlias, Union, get_args, get_origin

import numpy as np
from pydantic import TypeAdapter, ValidationError

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import Config, ConfigError, Count
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.stages import Phase, Split, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice

Schedule: TypeAlias = Callable[[int], float]
"""An option's value as a function of the learner's tick, which counts from 0."""

_BUFFER_TICKS = 4096


class LinearSchedule(Config):
    """A value that moves linearly from ``start`` at tick 0 to ``end`` at tick ``ticks``, and stays there."""

    start: float
    """The value at tick 0."""
    end: float
    """The final value."""
    ticks: Count
    """The tick at which it reaches ``end``."""

    def __call__(self, tick: int) -> float:
        """Return the value at ``tick``."""
        if tick >= self.ticks:
            return self.end
        return self.start + (self.end - self.start) * (tick / self.ticks)


def _list_types(annotation: Any) -> list[Any]:
    """Return the alternatives of a union, without their constraints and parameters."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return _list_types(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [member for part in get_args(annotation) for member in _list_types(part)]
    return [origin or annotation]


@cache
def get_numeric_options(config_class: type[Config]) -> dict[str, bool]:
    """Return the options of ``config_class`` that hold only numbers, and whether each takes a float."""
    types = {
        name: _list_types(field.annotation) for name, field in config_class.model_fields.items()
    }
    return {
        name: float in members
        for name, members in types.items()
        if all(member in (float, int, tuple, NoneType) for member in members)
    }


@cache
def _get_validator(config_class: type[Config], name: str) -> Callable[[float], object]:
    field = config_class.model_fields[name]
    return TypeAdapter(Annotated[field.annotation, field]).validate_python  # type: ignore[arg-type]


def evaluate_schedule(
    config_class: type[Config], name: str, schedule: Schedule, ticks: Sequence[int]
) -> list[float]:
    """Return the values of ``schedule`` at ``ticks``, or raise if the option ``name`` cannot have one.

    An option that must be positive may also be 0, as a learning rate that is annealed.
    """
    values = [schedule(tick) for tick in ticks]
    for tick, value in zip(ticks, values, strict=True):
        if not (isinstance(value, float | int | np.number) and math.isfinite(value)):
            raise ConfigError(
                f"the schedule of {name} gave {value!r:.60} at tick {tick}; give a finite number"
            )
    for value in {min(values), max(values)}:
        try:
            _get_validator(config_class, name)(float(value) or sys.float_info.min)
        except ValidationError as error:
            requirement = error.errors()[0]["msg"].removeprefix("Input ")
            tick = ticks[values.index(value)]
            raise ConfigError(
                f"the schedule of {name} gave {value} at tick {tick}: {requirement}"
            ) from None
    return [float(value) for value in values]


class _ScheduleState(NamedTuple):
    values: Array
    """A ring buffer, by tick."""
    clock: Array
    target: Array
    start: int
    step: int


@StageKernel
def _apply_schedule(state: _ScheduleState, span: Span) -> None:
    value = get(state.values, (get(state.clock, 0) + span.tick) % _BUFFER_TICKS)
    for index in range(state.start, len(state.target), state.step):
        put(state.target, index, value)


class ScheduledOption:
    """Feeds the schedule of the option ``name`` of ``config`` to kernels that follow ``clock``.

    Python computes a chunk's values beforehand, and applies ``convert`` to them.
    """

    def __init__(
        self, config: Config, name: str, clock: Array, convert: Callable[[Any], Array] = np.asarray
    ) -> None:
        self.name, self._config, self._clock, self._convert = name, config, clock, convert
        self._values, self._ticks = np.zeros(_BUFFER_TICKS), range(0)

    def begin_chunk(self, tick_count: int) -> int:
        """Compute the values of up to ``tick_count`` ticks, and return for how many."""
        start, tick_count = self._clock.item(), min(tick_count, _BUFFER_TICKS)
        missing = range(self._ticks.stop if start in self._ticks else start, start + tick_count)
        if missing:
            schedule = getattr(self._config, self.name)
            values = evaluate_schedule(type(self._config), self.name, schedule, missing)
            self._values[np.arange(missing.start, missing.stop) % _BUFFER_TICKS] = self._convert(
                values
            )
            self._ticks = range(start, missing.stop)
        return tick_count

    def create_stages(
        self, part: BufferSlice, target: Array, start: int = 0, step: int = 1
    ) -> list[Stage]:
        """Return the stages that write each tick's value to the float64 ``target[start::step]``."""
        state = _ScheduleState(self._values, self._clock, target, start, step)
        stages = [part.create_stage(_apply_schedule, Phase.ACT, state, 0, Split.NONE)]
        if part.environment is None:  # A direct call of `act` begins no chunk.
            stages.insert(0, Stage(partial(self.begin_chunk, 1), Phase.ACT))
        return stages
