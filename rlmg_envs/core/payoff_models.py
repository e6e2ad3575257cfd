"""A game's payoff of one agent on demand, for policies that revise actions one at a time.

A model is a named tuple from `GameWorlds.create_payoff_model` that implements these hooks. They take
``actions[agent]`` of one world, which at `begin_revision` are the last step's or follow from them
by `switch_action`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.jit import implements, inline, kernel
from rlmg_envs.compiled.plain import Returns, compile_methods, has_result, method
from rlmg_envs.compiled.plain_records import assume_bytes, find_small_values
from rlmg_envs.compiled.references import KnownBytes

_METHODS = {"compute_payoff": Returns.NUMBER, "switch_action": Returns.NOTHING}
_compute_payoff, _switch_action = map(method, _METHODS)
_check_payoff, _check_switch = map(has_result, _METHODS)


def begin_revision(model: Any, world: int, actions: Array) -> None:
    """Hook: prepare for calls of the other two."""
    raise NotImplementedError


def compute_payoff(model: Any, world: int, actions: Array, agent: int) -> float:
    """Hook: what ``agent`` would earn from ``actions``."""
    raise NotImplementedError


def switch_action(model: Any, world: int, actions: Array, agent: int, action: int) -> None:
    """Hook: update any cached sums, just before ``actions[agent]`` changes to ``action``."""
    raise NotImplementedError


class PlainPayoffs(NamedTuple):
    """The model that calls the methods of a `PlainGame`."""

    game: Array
    """``[world]``: ``self`` for those methods."""
    states: Array
    game_bytes: KnownBytes
    state_fields: KnownBytes


def create_plain_payoffs(games: Sequence[Any], states: Array) -> PlainPayoffs:
    """Compile the methods for ``states[world]``. ``games`` has one for each world, or one for all."""
    methods = {name: result for name, result in _METHODS.items() if games[0].has_own_method(name)}
    record = compile_methods(games, methods, len(states) // len(games))
    _validate_methods(record, states, np.zeros(0, np.int64))
    return PlainPayoffs(record, states, find_small_values(record), find_small_values(states))


@kernel
def _validate_methods(game: Array, states: Array, actions: Array) -> None:
    """Compile the methods without running them."""
    _check_payoff(game[0], (states[0], actions, 0))
    _check_switch(game[0], (states[0], actions, 0, 0))


implements(begin_revision, PlainPayoffs)(lambda model, world, actions: None)


@inline
def _assume_sizes(model: PlainPayoffs, world: int) -> None:
    assume_bytes(model.game[np.uint64(world)], model.game_bytes)
    assume_bytes(model.states[np.uint64(world)], model.state_fields)


@implements(compute_payoff, PlainPayoffs)
def _call_payoff(model: PlainPayoffs, world: int, actions: Array, agent: int) -> Any:
    _assume_sizes(model, world)
    return _compute_payoff(
        model.game[np.uint64(world)], (model.states[np.uint64(world)], actions, agent)
    )


@implements(switch_action, PlainPayoffs)
def _call_switch(model: PlainPayoffs, world: int, actions: Array, agent: int, action: int) -> None:
    _assume_sizes(model, world)
    _switch_action(
        model.game[np.uint64(world)], (model.states[np.uint64(world)], actions, agent, action)
    )
