"""Copies of a third-party environment, each of which writes its own rows of the step buffers."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces, wrappers
from pettingzoo.utils import OrderEnforcingWrapper
from pettingzoo.utils.conversions import aec_to_parallel_wrapper

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, validate_integer
from rlmg_envs.compiled.rng import Seed, world_keys
from rlmg_envs.compiled.stages import Phase, Stage
from rlmg_envs.core.buffers import BufferSlice, StepBuffers
from rlmg_envs.core.encoders import ObservationEncoder
from rlmg_envs.core.spaces import ActionSpace
from rlmg_envs.core.worlds import Step, Worlds
from rlmg_envs.wrappers.encoding import (
    create_covering_box,
    create_finite_encoder,
    remove_mask_space,
    shift_to_zero,
)
from rlmg_envs.wrappers.slots import AgentSlot

AgentSpaces: TypeAlias = Mapping[Hashable, tuple[spaces.Space[Any], spaces.Space[Any]]]
"""The observation space and the action space of each agent."""

_SEED_LIMIT = 2**31  # Many environments take only 32 bits, and a vector one adds to its seed.
_PASSIVE_WRAPPERS = (
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
    OrderEnforcingWrapper,
    aec_to_parallel_wrapper,
)


class EnvDriver(ABC):
    """Steps one ``env``: it reads the actions of its slots, and writes their outcomes."""

    def __init__(self, env: Any, agent_spaces: AgentSpaces, world_count: int = 1) -> None:
        self.env, self.agent_spaces, self.world_count = env, agent_spaces, world_count

    @abstractmethod
    def bind(self, slots: list[dict[Hashable, AgentSlot]]) -> None:
        """Take the ``slots[world][agent]`` of its own worlds."""

    @abstractmethod
    def reset(self, seed: Any) -> None:
        """Start an episode. ``seed`` is None, an integer, or a list for several worlds."""

    @abstractmethod
    def step(self) -> Sequence[AgentSlot]:
        """Play one tick, and return the slots of any worlds whose episode it ended."""

    def restart(self) -> None:
        """Start the next episode where the last `step` ended one."""
        self.reset(None)

    def get_state(self) -> Array | None:
        """Return the global state of its one world, if the environment has one."""
        return None

    def defer_rendering(self) -> None:  # noqa: B027
        """Avoid any work that the render mode adds to a step, until the first `render`."""

    def render(self, world: int) -> Any:
        """Return the RGB frame of one of its worlds."""
        if (mode := getattr(self.env, "render_mode", None)) != "rgb_array":
            raise ConfigError(
                f"the environment has render_mode={mode!r}; make it with render_mode='rgb_array'"
            )
        return self.env.render()


class ExternalWorlds(Worlds):
    """``drivers[copy]`` lists the environments of one copy of the agents, world by world.

    Agents with one name prefix and the same spaces form a species. A species has the agents of the
    first copy, then those of the second, and each copy has its own episodes. Unless all agents share
    one Box or Discrete space, observations are flattened, and padded with zeros to the longest.
    """

    restores_episodes = False

    def __init__(self, drivers: Sequence[Sequence[EnvDriver]]) -> None:
        self._copies = drivers
        self._drivers = [driver for copy in drivers for driver in copy]
        _validate_copies(self._drivers)
        agent_spaces, copy_count = self._drivers[0].agent_spaces, len(drivers)
        self.env = self._drivers[0].env
        """The first environment."""
        self.n_worlds = sum(driver.world_count for driver in drivers[0])
        groups = _group_by_species(agent_spaces)
        stops = accumulate(copy_count * len(members) for members in groups.values())
        self.species = {
            name: range(stop - copy_count * len(members), stop)
            for (name, members), stop in zip(groups.items(), stops, strict=True)
        }
        layout = [
            (copy, agent)
            for members in groups.values()
            for copy in range(copy_count)
            for agent in members
        ]
        self.agents = [agent for _, agent in layout]
        self._observation_spaces = [remove_mask_space(agent_spaces[a][0]) for a in self.agents]
        self._action_spaces = [shift_to_zero(agent_spaces[a][1], a) for a in self.agents]
        self.observation_space = first = self._observation_spaces[0]
        is_plain = isinstance(first, spaces.Box | spaces.Discrete)
        self._flattens = not is_plain or any(space != first for space in self._observation_spaces)
        if self._flattens:
            self.observation_space = create_covering_box(self._observation_spaces)
        self._allocate_buffers()
        self._bind_drivers(layout)
        if copy_count > 1:
            self.ended_agents = np.zeros((self.n_worlds, self.n_agents), bool)
        self._next_driver = 0
        """After an exception, the tick continues with this driver."""
        self._ended_drivers: list[EnvDriver] = []
        self._resume_seed = np.zeros(1, np.uint64)
        self._read_metadata()

    @property
    def over(self) -> bool:  # type: ignore[override]
        return bool(self._ended_drivers)

    def actions_of(self, agent: int = 0) -> ActionSpace:
        return self._action_spaces[agent]

    def get_native_spaces(self, agent: int = 0) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
        """Return the observation space and the action space as the environment declares them."""
        return self._drivers[0].agent_spaces[self.agents[agent]]

    def select_buffers(self, part: BufferSlice) -> BufferSlice:
        actions, arrays = self._action_buffers[part.agents.start], dict[str, Any]()
        if actions is not self.buffers.actions:
            arrays["actions"] = actions
        is_discrete = isinstance(self.actions_of(part.agents.start), spaces.Discrete)
        if self.buffers.masks is not None and not is_discrete:
            arrays["masks"] = None
        return part.with_buffers(**arrays) if arrays else part

    def get_encoder(
        self, agents: range, observation: str | None = None, memory: Any = None
    ) -> ObservationEncoder | None:
        encoder = super().get_encoder(agents, observation, memory)
        first = self._observation_spaces[agents.start]
        if self._flattens and all(self._observation_spaces[agent] == first for agent in agents):
            return create_finite_encoder(first)
        return encoder

    def get_stages(self) -> list[Stage]:
        return [
            Stage(self._step_drivers, Phase.STEP, owner=self.name),
            Stage(self._restart_drivers, Phase.RESET, owner=self.name),
        ]

    def write_start(self, observations: Array) -> None:
        """The drivers have filled the buffers already."""

    def reset(self, seed: Seed = None) -> Array:
        self._resume_seed[:] = world_keys(seed, self.n_worlds)[0]
        for copy, copy_seed in zip(self._copies, self._get_copy_seeds(seed), strict=True):
            for driver, driver_seed in zip(copy, _split_seed(copy_seed, len(copy)), strict=True):
                driver.reset(driver_seed)
        self._next_driver, self._ended_drivers = 0, []
        self.buffers.ended[:] = self.ended_agents[:] = False
        return self.buffers.observations.copy()

    def step(self, actions: Any) -> Step:
        buffers = self.buffers
        buffers.actions[...] = actions
        self._step_drivers()
        arrays = buffers.observations, buffers.rewards, buffers.terminated, buffers.truncated
        return Step._make(map(np.copy, arrays))

    def restart(self) -> Array:
        self._restart_drivers()
        self.buffers.ended[:] = False
        return self.buffers.observations.copy()

    def ended(self) -> Array:
        return self.buffers.ended.copy()

    def present(self) -> Array:
        return self.buffers.active.copy()

    def state(self) -> Array:
        if len(self._copies) > 1:
            raise ConfigError(
                "state() needs one copy of the environment in each world; give a population no "
                "larger than the environment's number of agents"
            )
        states = [driver.get_state() for driver in self._drivers]
        return super().state() if states[0] is None else np.array(states)

    def render(self, world: int = 0, focus: int | None = None) -> Array:
        if focus is not None:
            raise ConfigError(f"focus={focus}: {self.name} draws no agent's view; leave it out")
        world = validate_integer("world", world, 0, self.n_worlds - 1)
        index, local_world = divmod(world, self._drivers[0].world_count)
        return np.array(self._drivers[index].render(local_world), np.uint8)

    def checkpoint(self) -> dict[str, Array]:
        """The environments' own state is out of reach, so `restore` starts new episodes."""
        return {"resume_seed": self._resume_seed.copy()}

    def restore(self, saved: dict[str, Array]) -> None:
        self.reset(saved["resume_seed"].item())

    def close(self) -> None:
        """Close every environment."""
        for driver in self._drivers:
            driver.env.close()

    def _get_copy_seeds(self, seed: Seed) -> Sequence[Seed]:
        return [seed] * len(self._copies)

    def _step_drivers(self) -> None:
        for driver in self._drivers[self._next_driver :]:
            if ended_slots := driver.step():
                self._ended_drivers.append(driver)
                for slot in ended_slots:
                    self.buffers.ended[slot.index[0]] = True
                    if self.ended_agents.size:
                        self.ended_agents[slot.index] = True
            self._next_driver += 1
        self._next_driver = 0

    def _restart_drivers(self) -> None:
        while self._ended_drivers:
            self._ended_drivers[0].restart()
            del self._ended_drivers[0]
        self.ended_agents.fill(False)

    def _allocate_buffers(self) -> None:
        """Allocate the step buffers, with one action array for each shape and dtype in use."""
        shape, space = (self.n_worlds, self.n_agents), self.observation_space
        keys = [(action_space.shape, action_space.dtype) for action_space in self._action_spaces]
        buffers = {
            key: StepBuffers.allocate(shape, space, action_space, has_absences=True)
            for key, action_space in dict(zip(keys, self._action_spaces, strict=True)).items()
        }
        self.buffers, self._action_buffers = buffers[keys[0]], [buffers[k].actions for k in keys]
        if isinstance(space, spaces.Discrete):
            self.buffers.observations.fill(space.start)
        counts = [int(s.n) if isinstance(s, spaces.Discrete) else 0 for s in self._action_spaces]
        if any(counts):  # Masks may first appear in mid-episode.
            self.buffers.allocate_masks(counts)

    def _bind_drivers(self, layout: list[tuple[int, Hashable]]) -> None:
        """``layout[index]`` is the copy and the name of the agent with that index."""
        slots: list[list[dict[Hashable, AgentSlot]]] = [
            [{} for _ in range(self.n_worlds)] for _ in self._copies
        ]
        for index, (copy, agent) in enumerate(layout):
            arrays = self.buffers, self._action_buffers[index]
            action_space = self._drivers[0].agent_spaces[agent][1]
            flattened_space = self._observation_spaces[index] if self._flattens else None
            for world, by_agent in enumerate(slots[copy]):
                by_agent[agent] = AgentSlot(
                    str(agent), (world, index), *arrays, action_space, flattened_space
                )
        for drivers, by_world in zip(self._copies, slots, strict=True):
            for index, driver in enumerate(drivers):
                driver.bind(by_world[index * driver.world_count : (index + 1) * driver.world_count])

    def _read_metadata(self) -> None:
        """One of our own games keeps its meaning and its needs under any wrappers."""
        env = self.env.unwrapped
        inner, spec = getattr(env, "worlds", None), getattr(env, "spec", None)
        name = spec.name if spec else getattr(env, "metadata", {}).get("name")
        self.name = name or type(env).__name__
        if isinstance(inner, Worlds):
            self.meaning, self.playing_epsilon = inner.meaning, inner.playing_epsilon
            self.is_normalized = inner.is_normalized and _is_unmodified(self.env)
        elif spec is None or spec.namespace != "rlmg":
            self.meaning = name


def _is_unmodified(env: Any) -> bool:
    """Whether all wrappers of ``env`` are known to pass observations and rewards through."""
    while type(env) in _PASSIVE_WRAPPERS:
        env = env.aec_env if type(env) is aec_to_parallel_wrapper else env.env
    return env is env.unwrapped


def _validate_copies(drivers: list[EnvDriver]) -> None:
    if len({id(driver.env.unwrapped) for driver in drivers}) < len(drivers):
        raise ConfigError("the function returned the same environment twice; make a new one in it")
    first = drivers[0]
    for driver in drivers[1:]:
        if (driver.agent_spaces, driver.world_count) != (first.agent_spaces, first.world_count):
            raise ConfigError(
                f"the copies of an environment need equal agents and spaces, but one has "
                f"{first.agent_spaces!r:.200} and another {driver.agent_spaces!r:.200}"
            )


def _group_by_species(agent_spaces: AgentSpaces) -> dict[str, list[Hashable]]:
    groups: dict[str, list[Hashable]] = {}
    for agent, own_spaces in agent_spaces.items():
        prefix = str(agent).rstrip("0123456789").rstrip("_") or "agent"
        has_same_spaces = own_spaces == agent_spaces[groups.get(prefix, [agent])[0]]
        groups.setdefault(prefix if has_same_spaces else str(agent), []).append(agent)
    return groups


def _split_seed(seed: Seed, driver_count: int) -> list[Any]:
    """Return each driver's seed. The first world gets ``seed`` itself, as it would alone."""
    seeds = list(np.array(seed, object).flat)
    if len(seeds) < driver_count:
        derived = [None] * driver_count if seed is None else world_keys(seed, driver_count).tolist()
        seeds += derived[1:]
    seeds = [None if value is None else int(value) % _SEED_LIMIT for value in seeds]
    return seeds if len(seeds) == driver_count else [seeds]
