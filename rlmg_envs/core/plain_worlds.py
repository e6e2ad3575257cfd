"""The batch environment of a `PlainGame`."""

import math
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, validate_integer
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.lanes import LANES
from rlmg_envs.compiled.plain import compile_methods, get_attribute_names
from rlmg_envs.compiled.plain_records import create_references, find_small_values
from rlmg_envs.compiled.plain_rng import RandomStream
from rlmg_envs.compiled.references import Constant, as_constant
from rlmg_envs.compiled.rng import derive
from rlmg_envs.compiled.stages import Phase, Stage
from rlmg_envs.core import plain_kernels as kernels
from rlmg_envs.core.agent_slots import AgentSlots
from rlmg_envs.core.buffers import BufferSlice, StepBuffers
from rlmg_envs.core.kernel_worlds import KernelWorlds
from rlmg_envs.core.payoff_models import create_plain_payoffs
from rlmg_envs.core.plain_kernels import MEASURE, METHODS, OBSERVE, START, STEP
from rlmg_envs.core.roles import (
    create_copy_stage,
    create_padded_space,
    has_same_layout,
    read_spaces,
)
from rlmg_envs.core.spaces import ActionSpace, copy_space, get_limits

OPTIONAL_METHODS = "compute_metrics", "compute_action_masks", "render_frame"
_REQUIRED_ATTRIBUTES = "species", "observation_space", "action_space", "state_space"
_RESERVED_METRICS = {"tick", "round", "episode", "species", "group", "seed", "skill"}
_RESERVED_METRICS |= {"reward", "mean_reward", "episodes", "episode_return"}
_UNNAMED = "state"
"""The one field of a state whose space is a Box."""


def _read_state_fields(space: Any) -> dict[str, Any]:
    """Return the space of each array in a state."""
    if isinstance(space, spaces.Box):
        return {_UNNAMED: space}
    if not isinstance(space, spaces.Dict) or not space.spaces:
        raise ConfigError(f"state_space={space!r:.80}: give a Box, or a spaces.Dict of them")
    for name, field in space.items():
        if not (isinstance(name, str) and name.isidentifier()) or name.startswith("_"):
            raise ConfigError(f"state_space has the key {name!r}; give a public Python identifier")
        is_array = isinstance(field, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary)
        if not (is_array and field.shape) or field.dtype == np.float16:
            raise ConfigError(
                f"state_space[{name!r}] is {field}; give a Box that is not float16, with the shape "
                "(1,) for a single number"
            )
    return dict(space)


def _read_metric_names(game: Any) -> tuple[str, ...]:
    names, owner = game.metric_names, type(game).__name__
    if isinstance(names, str) or not all(isinstance(name, str) and name for name in names):
        raise ConfigError(f"{owner}.metric_names={names!r:.60}: give a tuple of strings")
    if bool(names) != game.has_own_method("compute_metrics"):
        raise ConfigError(f"{owner} needs both metric_names and compute_metrics, or neither")
    if len(set(names)) < len(names) or _RESERVED_METRICS.intersection(names):
        raise ConfigError(
            f"{owner}.metric_names={names!r:.60}: give distinct names, other than the columns "
            f"{', '.join(sorted(_RESERVED_METRICS))}"
        )
    return tuple(names)


class PlainWorlds(KernelWorlds):
    """Many worlds of a `PlainGame`.

    Where species have different spaces, ``observation_space`` and ``action_space`` are padded ones.
    """

    game: Any
    kernel_states: Array
    """``[world]``: ``state``, for a kernel that calls a method of the game."""
    _games: Sequence[Any]
    _record: Array
    """``[world]``: ``self`` for the game's methods."""
    _distinct_records: Array
    """Owns the arrays that `_record` points to."""
    _can_redirect = False

    def __init__(self, game: Any, n_worlds: int = 1) -> None:
        for name in _REQUIRED_ATTRIBUTES:
            if not hasattr(game, name):
                raise ConfigError(f"{type(game).__name__} has no {name}; give it that attribute")
        species, self._fields = game.species, _read_state_fields(game.state_space)
        self._observation_spaces = read_spaces("observation_space", game.observation_space, species)
        self._action_spaces = read_spaces("action_space", game.action_space, species)
        self.observation_space = create_padded_space(list(self._observation_spaces.values()))
        self.world_metric_names = _read_metric_names(game)
        state_size = sum(math.prod(field.shape) for field in self._fields.values())
        agent_size = 3 + math.prod(self.observation_space.shape or ())
        world_bytes = 16 * (state_size + sum(species.values()) * agent_size)
        require_memory(
            world_bytes * validate_integer("n_worlds", n_worlds), "these worlds", "use fewer"
        )
        super().__init__(
            game, n_worlds, species, create_padded_space(list(self._action_spaces.values()))
        )
        self._validate_action_names()
        self._is_named = isinstance(game.state_space, spaces.Dict)
        self.state_space = self._create_state_space()
        layout = [(name, field.dtype, field.shape) for name, field in self._fields.items()]
        self._states = np.zeros(n_worlds, np.dtype(layout, align=True))
        self._unpadded: dict[tuple[str, str], Array] = {}
        self._compile([game])
        self._configure_slots()
        self.has_masks = game.has_own_method("compute_action_masks")
        if self.has_masks and not isinstance(self.action_space, spaces.Discrete):
            raise ConfigError(
                f"{self.name}.compute_action_masks needs Discrete actions for every species"
            )
        self._validate_methods()
        self.buffers.has_masks = self.has_masks
        self.buffers.world_metrics = np.zeros((n_worlds, len(self.world_metric_names)))
        self._bind_states()

    def actions_of(self, agent: int = 0) -> ActionSpace:
        return self._action_spaces[self._find_species(agent)]  # type: ignore[no-any-return]

    def get_observation_space(self, agent: int = 0) -> spaces.Space[Any]:
        return self._observation_spaces[self._find_species(agent)]  # type: ignore[no-any-return]

    def select_buffers(self, part: BufferSlice) -> BufferSlice:
        arrays = self._get_unpadded_buffers(part.agents.start)
        return part.with_buffers(**arrays) if arrays else part

    def create_conversion_stages(self, part: BufferSlice) -> list[Stage]:
        arrays, buffers, stages = self._get_unpadded_buffers(part.agents.start), self.buffers, []
        if "actions" in arrays:
            stages.append(create_copy_stage(part, arrays["actions"], buffers.actions, Phase.SUBMIT))
        for phase in (Phase.STEP, Phase.REFRESH) * ("observations" in arrays):
            target = arrays["observations"]
            stages.append(create_copy_stage(part, buffers.observations, target, phase))
        return stages

    def change(self, game: Any) -> None:
        self.set_world_configs([game])

    def set_world_configs(self, games: Sequence[Any]) -> None:
        """Continue with one of ``games`` in each world, or with the only one in all."""
        read_fixed = attrgetter(*_REQUIRED_ATTRIBUTES, "metric_names")
        expected = read_fixed(self.game)
        for game in {id(game): game for game in games}.values():
            if read_fixed(game) != expected:
                super().change(game)
        previous = self.game, self._games, self._record, self._distinct_records
        try:
            self._compile(games)
            self._validate_methods()
        except ConfigError:
            self.game, self._games, self._record, self._distinct_records = previous
            raise
        self._invalidate_stages()

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._compile(self._games)  # The records hold addresses in the original's process.
        self._bind_states()
        self._invalidate_stages()

    def arrays(self) -> dict[str, Array]:
        prefix = "state/" * self._is_named
        arrays = {prefix + name: self._states[name] for name in self._fields}
        arrays["observations"] = self.buffers.observations
        if self.buffers.masks is not None:
            arrays["masks"] = self.buffers.masks
        if self._slots.alive.size:
            arrays |= {f"slots/{name}": array for name, array in self._slots._asdict().items()}
        return arrays

    def get_state_fields(self, world: int) -> dict[str, Array]:
        self.require_reset("get_state_fields")
        arrays = self._get_state_arrays(self.buffers).items()
        names = {*self._fields, "alive"}
        return {name: array[world].copy() for name, array in arrays if name in names}

    def create_payoff_model(self) -> tuple[Any, ...]:
        if not self.game.has_own_method("compute_payoff"):
            return super().create_payoff_model()
        return create_plain_payoffs(self._games, self.kernel_states)

    def masks(self) -> Array | None:
        return None if self.buffers.masks is None else self.buffers.masks.copy()

    def lives(self) -> Array:
        return self._slots.numbers

    def parents(self) -> Array:
        return self._slots.parents

    def charge(self, world: int, agent: int, upkeep: float) -> None:
        if not self.has_upkeep:
            super().charge(world, agent, upkeep)
        self._slots.upkeep[world, agent] = upkeep

    def _validate_action_names(self) -> None:
        names = self.game.action_names
        if isinstance(names, dict) and not names.keys() <= self.game.species.keys():
            raise ConfigError(f"{self.name}.action_names has the keys {list(names)}; give species")
        for species, space in self._action_spaces.items():
            own_names = self.game.get_action_names(species)
            count = space.n if isinstance(space, spaces.Discrete) else math.prod(space.shape)
            if isinstance(names, str) or len(own_names) not in (0, count):
                raise ConfigError(
                    f"{self.name}.action_names={names!r:.60}: give {count} names for {species}"
                )

    def _find_species(self, agent: int) -> str:
        return next(name for name, agents in self.species.items() if agent in agents)

    def _get_unpadded_buffers(self, agent: int) -> dict[str, Array]:
        """Return the buffers that the policy of ``agent`` needs in place of the padded ones."""
        arrays, own_spaces = {}, (self.get_observation_space(agent), self.actions_of(agent))
        padded_spaces = self.observation_space, self.action_space
        for name, space, padded in zip(
            ("observations", "actions"), own_spaces, padded_spaces, strict=True
        ):
            if not has_same_layout(space, padded):
                key = name, repr((space.shape, space.dtype))
                if key not in self._unpadded:
                    buffers = StepBuffers.allocate(self._shape, *own_spaces, has_absences=False)
                    self._unpadded[key] = getattr(buffers, name)
                arrays[name] = self._unpadded[key]
        return arrays

    def _create_state_space(self) -> spaces.Box:
        if not self._is_named:
            return copy_space(self._fields[_UNNAMED])  # type: ignore[no-any-return]
        dtype = np.result_type(*(field.dtype for field in self._fields.values()))
        low, high = np.hstack([get_limits(field) for field in self._fields.values()]).astype(dtype)
        return spaces.Box(low, high, dtype=dtype.type)

    def _compile(self, games: Sequence[Any]) -> None:
        methods = {
            name: result for name, result in METHODS.items() if games[0].has_own_method(name)
        }
        distinct = list({id(game): game for game in games}.values())
        indices = {id(game): index for index, game in enumerate(distinct)}
        self._distinct_records = compile_methods(distinct, methods)
        self._record = self._distinct_records[
            np.resize([indices[id(game)] for game in games], self.n_worlds)
        ]
        self.game, self._games = games[0], games

    def _configure_slots(self) -> None:
        """A game has births or deaths if its code refers to them."""
        names = get_attribute_names(self._record)
        has_slots = "_births" in names
        if has_slots and (not self._is_named or "alive" in self._fields):
            raise ConfigError(
                f"{self.name} adds or removes agents, so its state gets the field alive; give a "
                "spaces.Dict without that key as its state_space"
            )
        has_slots |= self._is_named and "alive" in names - self._fields.keys()
        self.refills = "_next_slots" in names
        self.has_upkeep = self.refills and "upkeep" in names - self._fields.keys()
        self._slots = AgentSlots.allocate(
            self.n_worlds, self.n_agents * has_slots, len(self.game.species)
        )

    def _get_state_arrays(self, buffers: StepBuffers) -> dict[str, Array]:
        fields = {name: self._states[name] for name in self._fields}
        extra = self._slots.get_state_fields(buffers) if self._slots.alive.size else {}
        return fields | {name: extra[name] for name in extra if name not in fields}

    def _bind_states(self) -> None:
        self.kernel_states = self._create_kernel_states(self.buffers)

    def _create_kernel_states(self, buffers: StepBuffers) -> Array:
        if self._is_named:
            return create_references(self._get_state_arrays(buffers))
        return self._states[_UNNAMED]

    def _validate_methods(self) -> None:
        """Compile the game's methods, and find whether an episode can terminate."""
        buffers = StepBuffers.allocate(
            (1, 1), self.observation_space, self.action_space, has_absences=True
        )
        arrays = buffers.actions, buffers.rewards, buffers.observations, np.zeros((1, 1, 1), bool)
        states = self._create_kernel_states(buffers)[:1]
        try:
            can_terminate = kernels.validate_methods(self._record, states, *arrays)
        except ConfigError as error:
            raise error.with_traceback(None) from None  # Drops some thirty frames of Numba.
        self.terminates = can_terminate or bool(self._slots.alive.size)

    def _create_rule_stages(self) -> list[Stage]:
        stages, counts = [], list(self.game.species.values())
        measure = MEASURE * bool(self.world_metric_names)
        for phase, update, outputs in (
            (Phase.RESET, START, OBSERVE),
            (Phase.STEP, STEP, OBSERVE | measure),
        ):
            if self._slots.alive.size:
                stages.append(self._create_game_stage(phase, update))
                stages.append(self._slots.create_stage(self.buffers, counts, phase))
                stages.append(self._create_game_stage(phase, outputs))
            else:
                stages.append(self._create_game_stage(phase, update | outputs))
            stages += self._create_check_stages(phase)
            if self.buffers.masks is not None and self.buffers.action_range is not None:
                action_counts = self.buffers.action_range.sum(axis=1)
                columns = as_constant(self.n_actions(), LANES)
                masks = kernels.MaskState(self.buffers.masks, action_counts, columns)
                stages.append(Stage(kernels.complete_masks, phase, masks))
        return stages

    def _create_game_stage(self, phase: Phase, work: int) -> Stage:
        buffers, space = self.buffers, self.action_space
        action_count = int(space.n) if isinstance(space, spaces.Discrete) else 0
        is_small = max(self.n_agents, action_count) <= 4 and not self._slots.alive.size
        state = kernels.GameState(
            game=self._record,
            states=self.kernel_states,
            state_bytes=self._states.view(np.uint8).reshape(self.n_worlds, -1),
            alive=self._slots.alive,
            observations=buffers.observations,
            actions=buffers.actions,
            rewards=buffers.rewards,
            terminated=buffers.terminated,
            masks=np.zeros((0, 0, 0), bool) if buffers.masks is None else buffers.masks,
            metrics=buffers.world_metrics,
            episode_keys=self.episode_keys,
            ages=self.ages,
            work=Constant(work),
            game_bytes=find_small_values(self._record),
            state_fields=find_small_values(self.kernel_states),
            agent_count=as_constant(self.n_agents),
            metric_count=as_constant(len(self.world_metric_names)),
            mask_count=as_constant(self.n_agents * (buffers.masks is not None)),
            slot_count=as_constant(self._slots.alive.shape[1]),
            state_length=as_constant(1 if self._is_named else self.kernel_states.shape[-1]),
            action_count=Constant(action_count if is_small else 0),
        )
        microseconds = self.n_worlds * (self.n_agents + 5) / 200
        return Stage(kernels.run_game, phase, state, microseconds=microseconds)

    def _create_check_stages(self, phase: Phase) -> list[Stage]:
        """Other kernels index by discrete observations, and assume that numbers are finite."""
        space, buffers = self.observation_space, self.buffers
        observations = buffers.observations.reshape(self.n_worlds, -1)
        rewards = buffers.rewards if phase is Phase.STEP else np.zeros((self.n_worlds, 0))
        if isinstance(space, spaces.Discrete):
            outputs = kernels.OutputState(rewards, observations, 0, int(space.n) - 1)
        elif observations.dtype.kind == "f":
            limit = float(np.finfo(observations.dtype).max)
            outputs = kernels.OutputState(rewards, observations, -limit, limit)
        else:
            outputs = kernels.OutputState(rewards, np.zeros((self.n_worlds, 0), np.int64), 0, 0)
        stages = [Stage(kernels.check_outputs, phase, outputs)]
        counts = np.zeros((self.n_agents, math.prod(space.shape or ())), np.int64)
        for name, species_space in self._observation_spaces.items():
            is_checked = isinstance(species_space, spaces.Discrete) and species_space == space
            if not (is_checked or isinstance(species_space, spaces.Box)):
                _, high = get_limits(species_space)
                counts[self.species[name], : len(high)] = high + 1
        if counts.any():
            indices = kernels.IndexState(observations, counts.ravel())
            stages.append(Stage(kernels.check_indices, phase, indices))
        return stages

    def _terminated(self) -> Array:
        return self.buffers.terminated

    def _state(self) -> Array:
        if not self._is_named:
            return self._states[_UNNAMED].copy()
        fields = [self._states[name].reshape(self.n_worlds, -1) for name in self._fields]
        return np.hstack(fields, dtype=self.state_space.dtype)

    def _view_state(self, world: int) -> Any:
        """Return ``state`` for a method that runs as ordinary Python."""
        arrays = {
            name: array[world] for name, array in self._get_state_arrays(self.buffers).items()
        }
        return SimpleNamespace(**arrays) if self._is_named else arrays[_UNNAMED]

    def _picture(self, world: int, focus: int | None) -> Array:
        from rlmg_envs.rendering.frames import draw_frame  # Loads pygame.

        game, draw_nodes = self._games[world % len(self._games)], self.game.get_node_renderer(focus)
        frame = game.render_frame(deepcopy(self._view_state(world)))
        categories = game.category_names
        if frame is None and draw_nodes:
            frame = self.buffers.actions[world].reshape(self.n_agents, -1)[:, 0]
            names = {game.get_action_names(species) for species in self.species}
            categories = categories or (names.pop() if len(names) == 1 else ())
        if frame is None or (focus is not None and np.ndim(frame) != 1):
            return super()._picture(world, focus)
        title, clock = game.name.replace("_", " "), f"tick {self.ages[world]:,}"
        return draw_frame(frame, title, clock, categories, game.value_range, draw_nodes)


class InterpretedWorlds(PlainWorlds):
    """The same worlds with the same draws, but the game's methods run as ordinary Python."""

    def _validate_methods(self) -> None:
        self.terminates = True

    def _create_rule_stages(self) -> list[Stage]:
        return super()._create_rule_stages()  # Defining it marks the stages as the whole step.

    def _create_game_stage(self, phase: Phase, work: int) -> Stage:
        return Stage(partial(self._run_methods, phase, work), phase)

    def _create_check_stages(self, phase: Phase) -> list[Stage]:
        return []

    def _run_methods(self, phase: Phase, work: int) -> None:
        game, buffers = self.game, self.buffers
        for world in np.flatnonzero(self._is_restarting | (phase is Phase.STEP)).tolist():
            state, episode_tick = self._view_state(world), self.ages[world] + (phase is Phase.STEP)
            rng = RandomStream(derive(self.episode_keys[[world]], episode_tick)[0])
            if work & STEP:
                buffers.rewards[world] = 0
                result = game.step(state, buffers.actions[world], buffers.rewards[world], rng)
                buffers.terminated[world] = bool(result)
            elif work & START:
                self._states[world], self._slots.alive[world] = 0, True
                game.start(state, rng)
            if work & MEASURE:
                buffers.world_metrics[world] = 0
                game.compute_metrics(state, buffers.world_metrics[world])
            if work & OBSERVE:
                buffers.observations[world] = 0
                game.observe(state, buffers.observations[world])
                if buffers.masks is not None:
                    buffers.masks[world] = True
                    game.compute_action_masks(state, buffers.masks[world])
