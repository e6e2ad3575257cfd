"""`Rule`: a learner whose methods are plain Python for one player, and are compiled."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from rlmg_agents.learners import Learner, Learners, Snapshot
from rlmg_agents.runs.settings import from_json, to_json
from rlmg_envs.base.array_options import make_comparable
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.blocks import NARROW
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import implements, inline, kernel
from rlmg_envs.compiled.lanes import assume
from rlmg_envs.compiled.plain import (
    Returns,
    compile_methods,
    get_attribute_names,
    has_result,
    method,
    refuse_ignored_methods,
)
from rlmg_envs.compiled.plain_records import view_as_bool, view_prefix, view_readonly, view_slice
from rlmg_envs.compiled.plain_rng import stream
from rlmg_envs.compiled.program import Program
from rlmg_envs.compiled.references import Flag, as_constant
from rlmg_envs.compiled.rng import Key, Purpose, derive, draw
from rlmg_envs.compiled.stages import Phase, Stage, StageKernel
from rlmg_envs.core.block_policy import (
    BlockPolicy,
    Outcome,
    choose_actions,
    omit_schedule,
    update_rule,
)
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.choices import allowed, any_allowed
from rlmg_envs.core.encoders import ConstantEncoder
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy_mapping import Mix
from rlmg_envs.core.roles import create_copy_stage


class Rule(Learner):
    """Subclass it with options and these methods. All but `memory` are compiled, as in `PlainGame`.

    ``state`` is an index below ``n_states``: a Discrete observation, or the game's encoding of
    another. If the rule sets ``blind``, it is always 0. To read action masks, add a
    last parameter ``mask`` to `choose`, or ``next_mask`` to `update`.
    """

    blind: ClassVar[bool] = False
    """Whether it ignores the state, so that it can play any game with discrete actions."""
    observes_vectors: ClassVar[bool] = False
    """Whether ``state`` is the observation as an array, and ``n_states`` the number of its elements."""

    @abstractmethod
    def memory(self, n_states: int, n_actions: int) -> Array:
        """Return one player's initial memory, an array, for ``n_states`` and ``n_actions``."""

    def start(self, memory: Array, rng: Any) -> None:
        """Optional: initialize one player's ``memory`` in place, with random numbers from ``rng``."""

    @abstractmethod
    def choose(self, memory: Array, state: int, rng: Any) -> int:
        """Return an action for ``state``, from one player's ``memory`` and any draws of ``rng``.

        If the game masks that action, a uniformly random allowed action is played.
        """

    def update(
        self,
        memory: Array,
        state: int,
        action: int,
        reward: float,
        next_state: int,
        terminated: bool,
    ) -> None:
        """Optional: change one player's ``memory`` in place after a step.

        It took ``action`` in ``state``, received ``reward`` and reached ``next_state``.
        ``terminated`` is whether that ended its episode.
        """

    def join(self, seats: Seats) -> Learners:
        return _RulePolicy([self], seats)

    @classmethod
    def create_mix(cls, learners: Sequence[Self]) -> Mix:
        return _PerAgentRules(learners)


@dataclass(frozen=True)
class _PerAgentRules:
    rules: Sequence[Rule]

    def join(self, seats: Seats) -> Learners:
        return _RulePolicy(self.rules, seats)


class _RuleState(NamedTuple):
    rules: Array
    """``self`` for the rule's methods: one record, or one for each slot."""
    by_slot: int
    """0 or 1, accordingly."""
    memory: Array
    """``[slot, ...]``"""
    shapes: Array | None
    """``[slot, axis]``, if the memories differ in shape. Each then lies flat at its slot's start."""
    last_axis: int
    """The length of the memory's, so that loops over a few actions are unrolled."""
    full_mask: Array
    """``[action]``: all True."""
    observes_vectors: int
    observations: Array
    next_observations: Array
    """``[slot, ...]``, before and after the step, if it `observes_vectors`."""


_METHODS = {"start": Returns.NOTHING, "choose": Returns.INTEGER, "update": Returns.NOTHING}
_UNSUPPORTED_METHODS = {
    "learn": "name it update(memory, state, action, reward, next_state, terminated)",
    "act": "name it choose(memory, state, rng)",
    "reset": "a Rule keeps its memory between episodes; use start(), or terminated in update()",
}
_MASK_PARAMETERS = "", "mask", "next_mask"
_start, _choose, _update = map(method, _METHODS, _MASK_PARAMETERS)
_check_start, _check_choose, _check_update = map(has_result, _METHODS, _MASK_PARAMETERS)
omit_schedule(_RuleState)


@kernel
def _validate_methods(rules: Array, memory: Array, state: Any, mask: Array) -> None:
    """Compile the methods without running them."""
    _check_start(rules[0], (memory[0], stream(0)))
    _check_choose(rules[0], (memory[0], state, stream(0), mask))
    _check_update(rules[0], (memory[0], state, 0, 0.0, state, False, mask))


@inline
def _get_record(players: _RuleState, slot: int) -> Any:
    assume(players.memory.shape[-1] == players.last_axis)
    assume(slot >= 0)
    return players.rules[np.uint64(slot * players.by_slot)]


@implements(choose_actions, _RuleState)
def _choose_action(
    players: _RuleState, slot: int, state: int, drawn: Key, masks: Any, scheduled: float
) -> int:
    rule, action_count = _get_record(players, slot), len(players.full_mask)
    memory = view_prefix(players.memory[slot], players.shapes, slot)
    flags = (
        players.full_mask if masks is None else view_slice(masks.flags, masks.starts, action_count)
    )
    extras = stream(drawn), view_readonly(view_as_bool(flags))
    if players.observes_vectors:
        action: int = _choose(rule, (memory, view_readonly(players.observations[slot]), *extras))
    else:
        action = _choose(rule, (memory, np.int64(state), *extras))
    if not 0 <= action < action_count:
        raise ValueError("the rule's choose() gave an action that the game does not have")
    if masks is not None and not allowed(masks, np.int64(action)):
        # The rule's own stream continues from index 0 of this key.
        return any_allowed(draw(drawn, 1), action_count, masks)  # type: ignore[no-any-return]
    return np.int64(action)  # type: ignore[return-value]


@inline
def _call_update(players: _RuleState, slot: int, outcome: Outcome, masks: Any) -> None:
    rule, action_count = _get_record(players, slot), len(players.full_mask)
    memory = view_prefix(players.memory[slot], players.shapes, slot)
    flags = (
        players.full_mask if masks is None else view_slice(masks.flags, masks.starts, action_count)
    )
    if players.observes_vectors:
        state = view_readonly(players.observations[slot])
        next_state = view_readonly(players.next_observations[slot])
    else:
        state, next_state = outcome.states, outcome.next_states
    step = state, outcome.actions, outcome.rewards, next_state, outcome.not_terminated == 0
    _update(rule, (memory, *step, view_readonly(view_as_bool(flags))))


@implements(update_rule, _RuleState)
def _update_memory(
    players: _RuleState, world: int, slot: int, outcome: Outcome, scheduled: float
) -> None:
    if outcome.present:
        _call_update(players, slot, outcome, outcome.next_masks)


class _StartState(NamedTuple):
    players: _RuleState
    keys: Array
    """``[slot]``"""


@StageKernel
def _start_players(state: _StartState, span: Span) -> None:
    players = state.players
    for slot in range(len(state.keys)):
        memory = view_prefix(players.memory[slot], players.shapes, slot)
        _start(_get_record(players, slot), (memory, stream(state.keys[slot])))


def _get_prefix(memory: Array, shape: Sequence[int]) -> Array:
    """A view of the first elements of each ``memory[world, agent]``, in ``shape``."""
    flat = memory.reshape(*memory.shape[:2], -1)
    return flat[..., : math.prod(shape)].reshape(*memory.shape[:2], *shape)


class _RulePolicy(BlockPolicy, Learners, kind="rule"):
    """Players who follow one `Rule`, with the same options or each with its own."""

    learning = True

    def __init__(self, rules: Sequence[Rule], seats: Seats) -> None:
        name = type(rules[0]).__name__
        refuse_ignored_methods(type(rules[0]), Rule, ("start", "update"), _UNSUPPORTED_METHODS)
        space, observes_vectors = seats.observation_space, rules[0].observes_vectors
        if observes_vectors and (rules[0].blind or isinstance(space, spaces.Discrete)):
            raise ConfigError(
                f"{name}.observes_vectors needs blind = False and array observations, not {space}"
            )
        is_discrete = not (rules[0].blind or observes_vectors)
        encoder = seats.worlds.get_encoder(seats.agents) if is_discrete else ConstantEncoder()
        if encoder is None:
            raise ConfigError(
                f"{name} needs discrete observations; set observes_vectors = True to get arrays, "
                "or blind = True if it uses none"
            )
        super().__init__(rules[0], seats, None, encoder, NARROW)
        shape, dtype = (space.shape, space.dtype) if observes_vectors else ((0,), np.float32)
        dtype = {"e": np.float32, "?": np.uint8}.get(np.dtype(dtype).char, dtype)  # As kernels do.
        self._observations = np.zeros((2, *seats.shape, *shape), dtype)
        """Before and after the step."""
        self._rules = list(rules)
        initial = self.build_memories(rules)
        self._shapes = np.array([memory.shape for memory in initial], np.int64)
        shape = tuple(self._shapes.max(axis=0))
        dtype = np.result_type(*{memory.dtype for memory in initial}, np.float32)
        n_slots = seats.shape[0] * seats.shape[1]
        n_bytes = n_slots * math.prod(shape) * dtype.itemsize
        require_memory(int(n_bytes), f"{n_slots:,} players of {name}", "use fewer")
        self._memory = np.zeros(seats.shape + shape, dtype)
        for agent, memory in enumerate(initial):
            agents = slice(agent, agent + 1) if len(rules) > 1 else slice(None)
            _get_prefix(self._memory, memory.shape)[:, agents] = memory
        self.rule = self._compile(rules)
        if type(rules[0]).start is not Rule.start:
            keys = derive(derive(seats.keys, Purpose.BIRTH)[:, None], np.array(seats.agents))
            stage = Stage(_start_players, Phase.RESET, _StartState(self.rule, keys.ravel()))
            Program([stage], np.zeros(1, bool), 1).run()

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.rule = self._compile(self._rules)  # A copy has its own memory, and perhaps process.

    @property
    def meaning(self) -> str | None:
        return (
            None
            if self.config.blind
            else self.observation_encoder.meaning or self.seats.worlds.meaning
        )

    @property
    def reads_action_rewards(self) -> bool:
        return not self.config.observes_vectors

    def create_kernel_stages(self, part: BufferSlice) -> list[Stage]:
        before, after = self._observations
        targets = {Phase.RECALL: before, Phase.ACT: before, Phase.LEARN: after}
        copies = [
            create_copy_stage(part, part.buffers.observations, target, phase)
            for phase, target in targets.items()
            if self.config.observes_vectors
        ]
        stages = copies + super().create_kernel_stages(part)
        if self.learning and self._has_schedules:
            stages.insert(0, Stage(self._apply_schedules, Phase.ACT, owner="a schedule"))
        return stages

    @property
    def _has_schedules(self) -> bool:
        return any(rule.get_schedules() for rule in self._rules)

    def _apply_schedules(self) -> None:
        """Write this tick's options, and the properties that derive from them, to the records."""
        records, rule_count = self.rule.rules, len(self._rules)
        for index, (rule, compiled) in enumerate(zip(self._rules, self._compiled, strict=True)):
            current = rule.at_tick(self.tick)
            for name in get_attribute_names(records):
                value, initial = getattr(current, name, None), getattr(compiled, name, None)
                if isinstance(initial, float):
                    records[name][index::rule_count] = value
                elif not callable(value) and make_comparable(value) != make_comparable(initial):
                    raise ConfigError(
                        f"{type(rule).__name__}.{name} changes with a schedule, so it must be a float"
                    )

    @property
    def diverged(self) -> Array:
        return np.asarray(np.isnan(self._memory).reshape(*self.seats.shape, -1).any(axis=(0, 2)))

    def arrays(self) -> dict[str, Array]:
        return {"memory": self._memory}

    def load_arrays(self, saved: dict[str, Array]) -> None:
        Learners.load_arrays(self, saved)

    def snapshot(self, agents: slice = slice(None), memory: bool = False) -> Snapshot:
        shape = self._shapes[agents if self.rule.by_slot else slice(1)].max(axis=0)
        arrays = {"memory": _get_prefix(self._memory, shape)[:, agents].copy()}
        arrays |= {"tick": self.clock.copy()} if self._has_schedules else {}
        return replace(super().snapshot(agents, memory), arrays=arrays)

    def inherited_state(self, agents: range) -> list[dict[str, Array]]:
        return [{"memory": self._get_agent_memory(agent)[0].copy()} for agent in agents]

    def inherit(self, offspring: Mapping[int, dict[str, Array]]) -> None:
        for agent, inherited in offspring.items():
            memory = self._get_agent_memory(agent)
            if "memory" in inherited and inherited["memory"].shape == memory.shape[1:]:
                memory[:] = inherited["memory"]

    def _get_learnt_values(self) -> Array:
        return self._memory.reshape(math.prod(self.seats.shape), -1, 1)

    def _get_agent_memory(self, agent: int) -> Array:
        """A view, ``[world, ...]``."""
        return _get_prefix(self._memory, self._shapes[agent % len(self._shapes)])[:, agent]

    def build_memories(self, rules: Sequence[Rule]) -> list[Array]:
        state_count = self._observations[0, 0, 0].size or self.observation_encoder.n_states
        sizes = state_count, self.seats.n_actions
        memories = [np.asarray(rule.at_tick(0).memory(*sizes)) for rule in rules]
        for memory in memories:
            if memory.dtype.kind not in "biuf" or memory.ndim != max(memories[0].ndim, 1):
                raise ConfigError(
                    f"{type(rules[0]).__name__}.memory returned {memory!r:.60}; return an array of "
                    "numbers, with the same number of axes whatever its genes"
                )
        return memories

    @classmethod
    def load_snapshot(cls, snapshot: Snapshot, seats: Seats) -> Self:
        saved = [from_json(options) for options in snapshot.options]
        agents = range(seats.shape[1] if len(saved) > 1 else 1)
        policy = cls([saved[agent % len(saved)] for agent in agents], seats)
        memory = snapshot.arrays["memory"]
        shape = np.max([array.shape for array in policy.build_memories(saved)], axis=0)
        if memory.shape[2:] == tuple(shape):  # The largest memory may belong to no agent here.
            memory = _get_prefix(memory, policy._memory.shape[2:])
        policy.load_arrays({"memory": memory})
        if policy._has_schedules:
            policy.clock[:] = snapshot.arrays["tick"]
            policy.rule = policy._compile(policy._rules)
        return policy

    def _options(self, agents: slice) -> list[dict[str, Any]]:
        rules = self._rules[agents if self.rule.by_slot else slice(1)]
        return [to_json(rule.without_functions(self.tick)) for rule in rules]

    def _create_rule(self, config: Any) -> _RuleState:
        shape = self.build_memories([config])[0].shape
        if {shape} != set(map(tuple, self._shapes.tolist())):
            raise ConfigError(
                f"these options give {type(config).__name__}.memory the shape {shape}, and the "
                f"players have {self._memory.shape[2:]}; start a new run"
            )
        self._rules, self._shapes = [config], self._shapes[:1]
        return self._compile(self._rules)

    def _compile(self, rules: Sequence[Rule]) -> _RuleState:
        memory = self._memory.reshape(-1, *self._memory.shape[2:])
        by_slot, n_worlds = int(len(rules) > 1), self.seats.shape[0]
        self._compiled = [rule.at_tick(max(self.tick - 1, 0)) for rule in rules]
        records = compile_methods(self._compiled, _METHODS, n_worlds if by_slot else 1)
        before, after = (
            array.reshape(len(memory), *array.shape[2:]) for array in self._observations
        )
        is_vector, mask = rules[0].observes_vectors, np.ones(self.seats.n_actions, bool)
        state = np.zeros_like(before[0])
        state.flags.writeable = mask.flags.writeable = False
        _validate_methods(records, memory, state if is_vector else 0, mask)
        is_ragged = (self._shapes != self._shapes[0]).any()
        shapes = np.tile(self._shapes, (n_worlds, 1)) if is_ragged else None
        last_axis = memory.shape[-1] if is_ragged else as_constant(memory.shape[-1])
        return _RuleState(
            records, by_slot, memory, shapes, last_axis, mask, Flag(is_vector), before, after
        )
