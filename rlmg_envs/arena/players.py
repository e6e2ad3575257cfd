"""The arena's scripted players. They use only their own observation, and no random numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.arena.table import Kind
from rlmg_envs.arena.types import FORWARD, LEFT, RIGHT
from rlmg_envs.arena.worlds import TorusWorlds
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import Config, ConfigError, Probability
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import as_int, inline
from rlmg_envs.compiled.lanes import where
from rlmg_envs.compiled.memory import get, put
from rlmg_envs.compiled.stages import Phase, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.kernel_policy import KernelPolicy
from rlmg_envs.core.players import Seats

_CONTINUOUS_MOVES = np.array([(1, -1), (-1, -1), (0, 1)], np.float32)
"""Left, right and forward, as continuous actions."""
_AHEAD_THRESHOLD = 0.7  # Grass ahead, as a share of the best in sight.


class _ScriptState(NamedTuple):
    script: Any
    stride: int
    observations: Array
    active: Array
    actions: Array
    action_table: Array
    """``[move, axis]``: each move as an action of this game."""


@inline
def _write_move(state: _ScriptState, row: int, move: int) -> None:
    axis_count = state.action_table.shape[1]
    for axis in range(axis_count):
        put(
            state.actions,
            row * axis_count + axis,
            get(state.action_table, move * axis_count + axis),
        )


class _Steering(NamedTuple):
    moves: Array
    """``[agent, cone]``"""
    n_channels: int
    followed: int
    avoided: int
    ahead: int
    danger_threshold: float


@StageKernel
def _steer(state: _ScriptState, span: Span) -> None:
    script, observations, cone_count = state.script, state.observations, state.script.moves.shape[1]
    for world in range(span.world_start, span.world_stop):
        for agent in range(span.agent_start, span.agent_stop):
            row, nearest, move = world * state.stride + agent, np.float32(0), as_int(FORWARD)
            first = row * observations.shape[1]
            for cone in range(cone_count):
                start = first + cone * script.n_channels
                value = get(observations, start + script.followed)
                limit = min(value, script.danger_threshold)
                if script.avoided >= 0 and get(observations, start + script.avoided) > limit:
                    value = np.float32(0)
                cone_move = as_int(get(script.moves, agent * cone_count + cone))
                move, nearest = where(value > nearest, cone_move, move), max(nearest, value)
            if script.avoided >= 0 and not nearest:
                ahead = get(observations, first + script.ahead * script.n_channels + script.avoided)
                move = as_int(LEFT) if ahead > script.danger_threshold else move
            _write_move(state, row, move)


class _Instincts(NamedTuple):
    kinds: Array
    """``[agent]``"""
    moves: Array
    """``[kind, toward or away, cone]``"""
    priorities: Array
    """``[kind, channel]``: 1 for prey, 2 for grass; for a predator, minus the value that means too near."""


@inline
def _choose_by_instinct(script: _Instincts, observation: Array, kind: int) -> int:
    moves, priorities = script.moves, script.priorities
    move, best_score, n_channels = as_int(FORWARD), np.float64(0), priorities.shape[1]
    for channel in range(n_channels):
        priority = priorities[kind, channel]
        if not priority:
            continue
        best, top = 0, np.float32(0)
        for cone in range(moves.shape[2]):
            value = get(observation, cone * n_channels + channel)
            if priority == 2 and moves[kind, 0, cone] != FORWARD:
                value *= np.float32(_AHEAD_THRESHOLD)
            best, top = cone if value > top else best, max(top, value)
        rank = np.float64(4 if priority < 0 else 2 if priority == 1 else 0)
        if top > max(0.0, -priority) and rank + top > best_score:
            best_score, move = rank + top, moves[kind, int(priority < 0), best]
    return move


@StageKernel
def _follow_instinct(state: _ScriptState, span: Span) -> None:
    for world in range(span.world_start, span.world_stop):
        for agent in range(span.agent_start, span.agent_stop):
            row, move = world * state.stride + agent, as_int(FORWARD)
            if not state.active.size or get(state.active, row):
                kind = get(state.script.kinds, agent)
                move = _choose_by_instinct(state.script, state.observations[row], kind)
            _write_move(state, row, move)


def _compute_approach_moves(kind: Kind) -> Array:
    """``[cone]``: the move toward a body in that cone."""
    in_line = np.abs(kind.bearings) <= max(kind.cone_degrees, kind.turn) / 2
    return np.where(in_line, FORWARD, np.where(kind.bearings > 0, LEFT, RIGHT))


def _compute_escape_moves(kind: Kind) -> Array:
    """``[cone]``: the move away from a body in that cone."""
    behind = np.abs(kind.bearings) >= 120
    return np.where(behind, FORWARD, np.where(kind.bearings > 0, RIGHT, LEFT))


class _ScriptedPolicy(KernelPolicy):
    """Plays the script of ``create_script(seats)``, which is made again when the game's options change."""

    has_independent_worlds = True

    def __init__(
        self, config: Config, seats: Seats, create_script: Callable[[Seats], _Steering | _Instincts]
    ) -> None:
        super().__init__(config, seats)
        create_script(seats)  # This refuses a game that does not fit.
        self._create_script = create_script

    def create_kernel_stages(self, part: BufferSlice) -> list[Stage]:
        buffers, is_continuous = part.buffers, bool(self.seats.action_space.shape)
        table = _CONTINUOUS_MOVES if is_continuous else np.arange(3)[:, None]
        arrays = map(part.flatten, (buffers.observations, buffers.active, buffers.actions))
        script = self._create_script(self.seats)
        state = _ScriptState(script, part.stride, *arrays, table)  # type: ignore[call-arg]
        return [part.create_stage(_SCRIPT_KERNELS[type(script)], Phase.ACT, state, 15)]

    def state(self) -> dict[str, Array]:
        return {}

    def restore(self, state: dict[str, Array]) -> None:
        """Ignore ``state``, as scripts are stateless."""


_SCRIPT_KERNELS = {_Steering: _steer, _Instincts: _follow_instinct}


def _list_kinds(seats: Seats) -> tuple[TorusWorlds, list[Kind], Array]:
    """The arena, its kinds of animal, and the index of each agent's kind."""
    if not isinstance(seats.worlds, TorusWorlds):
        raise ConfigError("these players look for animals or food, which this game lacks")
    kinds = [kind for kind in seats.worlds.table if kind.stride]
    rows = np.repeat(np.arange(len(kinds)), [kind.capacity for kind in kinds])
    return seats.worlds, kinds, rows[seats.index[1]]


def _create_steering(
    seats: Seats, followed: str, flees: bool = False, avoided: str = ""
) -> _Steering:
    """The script that makes the move of the cone with the nearest body of kind ``followed``.

    With nothing in sight it moves forward. A cone is ignored if a body of kind ``avoided`` is
    nearer in it, or within two strides of capture. With nothing to follow, the animal turns left to
    avoid one.
    """
    channels = getattr(seats.worlds, "channels", ())
    for name in {followed, avoided or followed}.difference(channels):
        raise ConfigError(f"these players look for {name!r}, which this game lacks")
    _, kinds, rows = _list_kinds(seats)
    moves = np.array(
        [(_compute_escape_moves if flees else _compute_approach_moves)(kind) for kind in kinds],
        np.int8,
    )
    first = kinds[rows[0]]
    return _Steering(
        moves=moves[rows],
        n_channels=len(channels),
        followed=channels.index(followed),
        avoided=channels.index(avoided) if avoided else -1,
        ahead=int(np.abs(first.bearings).argmin()),
        danger_threshold=1 - (first.capture_radius + 2 * first.stride) / (2 * first.vision_radius),
    )


def _create_instincts(seats: Seats, alarm: float) -> _Instincts:
    worlds, kinds, rows = _list_kinds(seats)
    others = {kind.name: kind for kind in worlds.table}

    def get_priority(kind: Kind, name: str) -> float:
        if kind.eats.get(name, 0) > 0:
            return 1 if name in others else 2
        return alarm / 2 - 1 if name in others and kind.name in others[name].eats else 0

    priorities = [[get_priority(kind, name) for name in worlds.channels] for kind in kinds]
    moves = np.array(
        [(_compute_approach_moves(kind), _compute_escape_moves(kind)) for kind in kinds]
    )
    return _Instincts(rows, moves, np.array(priorities, np.float64))


class Instinct(Config):
    """Runs from what eats it, or else goes for the nearest prey, or else for the richest grass."""

    alarm: Probability = 0.5
    """How near a predator comes before it runs, as a share of how far it sees."""

    def join(self, seats: Seats) -> KernelPolicy:
        """Return the policy that plays this script for ``seats``."""
        return _ScriptedPolicy(self, seats, partial(_create_instincts, alarm=self.alarm))


class Chaser(Config):
    """Turns toward the nearest mouse and goes for it."""

    def join(self, seats: Seats) -> KernelPolicy:
        """Return the policy that plays this script for ``seats``."""
        return _ScriptedPolicy(self, seats, partial(_create_steering, followed="mouse"))


class Fleer(Config):
    """Turns its back on the nearest hawk and runs."""

    def join(self, seats: Seats) -> KernelPolicy:
        """Return the policy that plays this script for ``seats``."""
        return _ScriptedPolicy(self, seats, partial(_create_steering, followed="hawk", flees=True))


class Forager(Config):
    """Goes for the nearest fruit that has no poison before it."""

    def join(self, seats: Seats) -> KernelPolicy:
        """Return the policy that plays this script for ``seats``."""
        return _ScriptedPolicy(
            self, seats, partial(_create_steering, followed="fruit", avoided="poison")
        )
