"""`check_game`: conformance tests for the game protocol."""

import copy
import io
import pickle
import random
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from rlmg_envs.adapters.aec import AECEnv
from rlmg_envs.adapters.parallel import ParallelEnv
from rlmg_envs.base.arrays import Array
from rlmg_envs.core.game import Game, GameWorlds
from rlmg_envs.core.plain import PlainGame
from rlmg_envs.core.plain_worlds import InterpretedWorlds
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy import accept_masks
from rlmg_envs.core.roles import add_padding, remove_padding
from rlmg_envs.core.scripted import Random
from rlmg_envs.core.worlds import Step

_N_WORLDS = 3
_TOLERANCE = 1e-5  # Allows for float32 rounding, which depends on the order of a sum.


def require(condition: object, message: str) -> None:
    """Raise AssertionError with ``message`` unless ``condition`` is true."""
    if not condition:
        raise AssertionError(message)


def are_equal(first: Any, second: Any) -> bool:
    """Return whether ``first`` and ``second``, arrays or lists or dicts of them, are equal."""
    try:
        np.testing.assert_equal(first, second)
    except AssertionError:
        return False
    return True


def require_agreement(
    method: str, interpreted: Mapping[str, Array], compiled: Mapping[str, Array]
) -> None:
    """Raise unless the ``interpreted`` and ``compiled`` outputs of ``method`` agree, up to rounding."""
    floats = [array for array in interpreted.values() if array.dtype.kind == "f"]
    scale = max((np.abs(a[np.isfinite(a)]).max(initial=0) for a in floats), default=0)
    for name, expected in interpreted.items():
        agrees = compiled[name] == expected
        if expected.dtype.kind == "f":
            agrees = np.isclose(compiled[name], expected, _TOLERANCE, scale * _TOLERANCE / 10, True)
        if not agrees.all():
            index = tuple(np.argwhere(~agrees)[0].tolist())
            raise AssertionError(
                f"{method} gives {name}{list(index[1:]) or ''} = {expected[index]} in Python, and "
                f"{compiled[name][index]} when compiled"
            )


@contextmanager
def forbid_global_generators(subject: str) -> Iterator[None]:
    """Raise AssertionError, naming ``subject``, if the block draws from a global generator."""

    def states() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002

    before = states()
    yield
    require(states() == before, f"{subject} draws from a global generator, which no seed decides")


def check_game(game: Game, steps: int = 100) -> None:
    """Test ``game`` for ``steps`` steps, and raise AssertionError at a violation of the protocol.

    It must be reproducible from a seed, stay within its spaces, have independent worlds, survive
    copies and checkpoints, and pass PettingZoo's API tests.
    """
    game = game.replace(max_cycles=max(2, steps // 3))
    with forbid_global_generators("the game"):
        if isinstance(game, PlainGame):
            compare_with_interpreted(game, steps)
        together = _play_steps(_start_worlds(game, list(range(_N_WORLDS))), steps)
        again = _play_steps(_start_worlds(game, list(range(_N_WORLDS))), steps)
    require(are_equal(together, again), "one seed gave two games; draw only from the keys or rng")
    for seed in range(_N_WORLDS):
        alone = _play_steps(_start_worlds(game, [seed]), steps)
        require(
            are_equal(alone, [[part[seed : seed + 1] for part in step] for step in together]),
            "a world plays differently beside others; give each its own key and its own rows",
        )
    _check_copies(game, steps)
    _check_with_pettingzoo(game, steps)


def compare_with_interpreted(game: PlainGame, steps: int) -> None:
    """Play ``game`` for ``steps`` steps in Python, for ordinary tracebacks, and compiled.

    Each compiled step starts from the interpreted state, so rounding errors do not accumulate.
    """
    interpreted, seeds = InterpretedWorlds(game, _N_WORLDS), list(range(_N_WORLDS))
    _check_observations(interpreted, interpreted.reset(seeds))
    choose_actions = _create_random_policy(interpreted)
    records, moves = [_record_step(interpreted)], list[Array | None]()
    for _ in range(steps):
        if interpreted.over:
            moves.append(None)
            _check_observations(interpreted, interpreted.restart())
            records.append(_record_step(interpreted))
        else:
            moves.append(choose_actions())
            step = interpreted.step(moves[-1])
            _check_observations(interpreted, step.observations)
            records.append(_record_step(interpreted, step))

    def compare(method: str, expected: Mapping[str, Array], actual: Mapping[str, Array]) -> None:
        names_by_method = {
            method: ("state", "slots", "rewards", "terminated"),
            "observe": ("state", "observations"),
            "compute_metrics": ("metrics",),
            "compute_action_masks": ("masks",),
        }
        for name, outputs in names_by_method.items():
            selected = {key: expected[key] for key in expected if key.split("/")[0] in outputs}
            require_agreement(f"{type(game).__name__}.{name}", selected, actual)

    compiled = game.worlds(_N_WORLDS)
    compiled.reset(seeds)
    compare("start", records[0], _record_step(compiled))
    for move, (before, after) in zip(moves, pairwise(records), strict=True):
        compiled.restore(before)
        if move is None:
            compiled.restart()
            compare("start", after, _record_step(compiled))
        else:
            compare("step", after, _record_step(compiled, compiled.step(move)))


def _record_step(worlds: GameWorlds, step: Step | None = None) -> dict[str, Array]:
    """A checkpoint, with the rewards and terminations of any ``step`` that led to it."""
    if step is None:
        return worlds.checkpoint()
    outputs = {"rewards": step.rewards, "terminated": step.terminated}
    return worlds.checkpoint() | outputs | {"metrics": worlds.buffers.world_metrics.copy()}


def _create_random_policy(worlds: GameWorlds) -> Callable[[], Array]:
    """Return a function that draws allowed actions, which depend on a world's key alone."""
    groups = [Seats(worlds, agents, worlds.keys) for agents in worlds.species.values()]
    acts = [accept_masks(Random().join(seats).act) for seats in groups]

    def choose_actions() -> Array:
        masks, parts = worlds.masks(), []
        for seats, act in zip(groups, acts, strict=True):
            group_masks = None if masks is None else masks[seats.index][..., : seats.n_actions]
            actions = act(
                _select_observations(worlds, worlds.buffers.observations, seats.agents), group_masks
            )
            parts.append(add_padding(actions, seats.action_space, worlds.action_space))
        return np.concatenate(parts, axis=1)

    return choose_actions


def _select_observations(worlds: GameWorlds, observations: Array, agents: range) -> Array:
    """Return the observations of ``agents``, which are of one species, in its own space."""
    space = worlds.get_observation_space(agents.start)
    return remove_padding(observations[:, agents], worlds.observation_space, space)


def _start_worlds(game: Game, seeds: list[int]) -> GameWorlds:
    worlds = game.worlds(len(seeds))
    _check_observations(worlds, worlds.reset(seeds))
    return worlds


def _play_steps(worlds: GameWorlds, steps: int) -> list[list[Array]]:
    """Each step's arrays, under random actions that depend on a world's key alone."""
    choose_actions, shape = _create_random_policy(worlds), (worlds.n_worlds, worlds.n_agents)
    returned, copies = [], []
    for _ in range(steps):
        step = worlds.step(choose_actions())
        _check_observations(worlds, step.observations)
        require(
            np.shape(step.rewards) == shape and np.isfinite(step.rewards).all(),
            f"rewards must be finite, and of shape [world, agent] = {shape}",
        )
        _check_states(worlds)
        returned.append(list(step))
        copies.append(copy.deepcopy(list(step)))
        if worlds.over:
            _check_observations(worlds, worlds.restart())
    require(are_equal(returned, copies), "a step changed an earlier step's arrays; return new ones")
    return copies


def _check_observations(worlds: GameWorlds, observations: Array) -> None:
    space = worlds.observation_space
    shape = worlds.n_worlds, worlds.n_agents, *(space.shape or ())
    require(
        (observations.shape, observations.dtype) == (shape, space.dtype),
        f"observations are {observations.dtype} of shape {observations.shape}; "
        f"give {space.dtype} of shape {shape}",
    )
    buffers = worlds.buffers  # A vacant slot observes zeros, whatever its space.
    is_used = (
        buffers.active | buffers.terminated if buffers.active.size else np.ones(shape[:2], bool)
    )
    for agents in worlds.species.values():
        space = worlds.get_observation_space(agents.start)
        for observation in _select_observations(worlds, observations, agents)[is_used[:, agents]]:
            if observation not in space:
                raise AssertionError(f"the observation {observation} is outside {space}")


def _check_states(worlds: GameWorlds) -> None:
    game = worlds.game
    is_named = isinstance(game, PlainGame) and isinstance(game.state_space, spaces.Dict)
    field_spaces: Any = game.state_space if is_named else {"state": worlds.state_space}  # type: ignore[attr-defined]
    for world in range(worlds.n_worlds):
        fields = worlds.get_state_fields(world)
        for name, space in field_spaces.items():
            if fields[name] not in space:
                owner = f"state.{name} =" if is_named else "state"
                raise AssertionError(f"the {owner} {fields[name]} is outside {space}")


def _check_copies(game: Game, steps: int) -> None:
    worlds, restored = (_start_worlds(game, list(range(_N_WORLDS))) for _ in range(2))
    _play_steps(worlds, steps // 2)
    restored.restore(worlds.checkpoint())
    clone, picture = copy.deepcopy(worlds), worlds.render()
    require(
        picture.ndim == 3 and picture.dtype == np.uint8, "a picture is [row, column, RGB] uint8"
    )
    expected = _play_steps(worlds, steps)
    require(are_equal(_play_steps(clone, steps), expected), "a copy continues differently")
    require(
        are_equal(_play_steps(restored, steps), expected),
        "a restored checkpoint continues differently; list all that changes in arrays()",
    )


def _check_with_pettingzoo(game: Game, steps: int) -> None:
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")  # They are about style, such as an observation of zeros.
        from pettingzoo.test import api_test, parallel_api_test

        parallel_api_test(ParallelEnv(type(game), **dict(game)), steps)
        api_test(AECEnv(type(game), **dict(game)), steps)
