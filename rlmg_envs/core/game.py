"""`Game`, a game's settings, and `GameWorlds`, the base of its batch environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pydantic.alias_generators import to_snake

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import Config, ConfigError, Count, validate_integer
from rlmg_envs.compiled.program import Program
from rlmg_envs.compiled.rng import Purpose, Seed, derive, world_keys
from rlmg_envs.compiled.stages import Phase, Stage
from rlmg_envs.core.buffers import StepBuffers
from rlmg_envs.core.episodes import EpisodeState, begin_episode, finish_step
from rlmg_envs.core.graphs import Graph
from rlmg_envs.core.players import Players
from rlmg_envs.core.roles import add_padding, remove_padding
from rlmg_envs.core.scripted import Random
from rlmg_envs.core.spaces import ActionSpace, as_actions, copy_space, require_usable
from rlmg_envs.core.worlds import Step, Worlds

FOREVER = 2**62
"""A ``max_cycles`` that sets no time limit."""
DEFAULT_CYCLES = 1000


class Game(Config, ABC):
    """A game's settings. Subclass `PlainGame` for scalar rules, or this for rules on arrays."""

    name: ClassVar[str]
    """For the command line and PettingZoo. By default, the class in snake case."""
    tasks: ClassVar[dict[str, str]] = {}
    """Gymnasium ids' names, each with the species that it controls. By default, the class's name."""
    views: ClassVar[tuple[str, ...]] = ()
    """The observations that a tabular learner may choose among."""
    action_names: ClassVar[Sequence[str] | Mapping[str, Sequence[str]]] = ()
    """For plots: the name of each action, or of each component of a vector; or those by species."""

    max_cycles: Count | None = None
    """Steps in an episode. By default 1,000 as an environment, and unlimited in simulate,
    train and evolve."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = to_snake(cls.__name__)

    @abstractmethod
    def worlds(self, n_worlds: int = 1) -> "GameWorlds":
        """Return the game's batch environment, with ``n_worlds`` independent worlds."""

    def scripted(self) -> dict[str, Players]:
        """Return the default players by species. A species that is omitted acts at random."""
        return {}

    def get_action_names(self, species: str) -> tuple[str, ...]:
        """Return the `action_names` of ``species``, which may be none."""
        names = self.action_names
        return tuple(names.get(species, ()) if isinstance(names, Mapping) else names)

    def graph(self) -> Graph | None:
        """Return the graph whose nodes are the agents, or None if they have none."""
        return None

    @property
    def agent_labels(self) -> tuple[Any, ...] | None:
        """``[agent]``: the user's label of each agent, such as its node in a graph, if it has one."""
        return None

    def crowd_measures(self, attendance: Array) -> dict[str, float]:
        """Return measures of the whole population by name, from ``attendance[tick, action]``."""
        return {}


class GameWorlds(Worlds):
    """Many worlds of one game. A subclass sets the spaces, and fills in the private methods."""

    state_space: spaces.Box
    """Of one world's `state`."""
    terminates = False
    """Whether an episode can end before its time limit, as in a subclass that defines `_terminated`."""

    has_upkeep = False
    """Whether `charge` has an effect."""
    has_masks = False
    """Whether `masks` can forbid an action."""

    def __init_subclass__(cls) -> None:
        cls.has_masks = cls.masks is not Worlds.masks
        cls.refills |= "lives" in vars(cls)
        cls.terminates |= "_terminated" in vars(cls)

    def __init__(
        self, game: Game, n_worlds: int, species: dict[str, int], n_actions: int | ActionSpace
    ) -> None:
        """Create ``n_worlds`` worlds of ``game``.

        ``species`` has the number of agents of each species. ``n_actions`` is the number of
        actions, or an action space.
        """
        self.game, self.meaning, self.name = game, game.name, type(game).__name__
        self.n_worlds = validate_integer("n_worlds", n_worlds)
        ends = np.cumsum(list(species.values())).tolist()
        self.species = {
            name: range(end - count, end)
            for (name, count), end in zip(species.items(), ends, strict=True)
            if count
        }
        space: Any = (
            n_actions if isinstance(n_actions, spaces.Space) else spaces.Discrete(n_actions)
        )
        self.action_space = copy_space(require_usable("actions", space))
        self._programs: dict[str, Program | None] = {}
        self.max_cycles = game.max_cycles or DEFAULT_CYCLES
        self.keys: Array = np.empty(0, np.uint64)
        """``[world]``: the random key from the last seed. Empty before the first reset."""
        self.episodes = np.zeros(self.n_worlds, np.int64)
        """``[world]``: episodes since the last seeded reset."""
        self.ages = np.zeros(self.n_worlds, np.int64)
        """``[world]``: steps in its episode."""
        self.episode_keys = np.zeros(self.n_worlds, np.uint64)
        """``[world]``: the random key of its episode."""
        self._world_keys = np.zeros(self.n_worlds, np.uint64)
        self._is_restarting = np.zeros(self.n_worlds, bool)
        self._shape = (self.n_worlds, self.n_agents)

    @cached_property
    def buffers(self) -> StepBuffers:
        buffers = StepBuffers.allocate(
            self._shape,
            self.observation_space,
            self.action_space,
            has_absences=self.terminates,
            has_births=self.refills,
        )
        if self.has_masks:
            counts = [[self.n_actions(item.start)] * len(item) for item in self.species.values()]
            buffers.allocate_masks(list(chain.from_iterable(counts)))
        buffers.ended[:] = True
        return buffers

    @property
    def max_cycles(self) -> int:
        """Steps in an episode."""
        return self._max_cycles

    @max_cycles.setter
    def max_cycles(self, steps: int) -> None:
        self._max_cycles = validate_integer("max_cycles", steps)
        self._invalidate_stages()

    @property
    def tick(self) -> int:
        """Steps in the longest of the running episodes."""
        return int(self.ages.max())

    @property
    def over(self) -> bool:  # type: ignore[override]
        return 1 in self.buffers.ended.tobytes()  # Several times faster than any().

    @property
    def episodic(self) -> bool:
        return self.terminates or self._max_cycles < FOREVER

    @cached_property
    def agents(self) -> list[str]:
        return [f"{name}_{i}" for name, seats in self.species.items() for i in range(len(seats))]

    def actions_of(self, agent: int = 0) -> ActionSpace:
        """Return the action space of the agent with index ``agent``."""
        return self.action_space  # type: ignore[no-any-return]

    def scripted(self) -> dict[str, Any]:
        """Return the default players of every species, by name."""
        return dict.fromkeys(self.species, Random()) | self.game.scripted()

    def reset(self, seed: Seed = None) -> Array:
        """Start a new episode in every world, and return the observations ``[world, agent, ...]``.

        ``seed`` is an integer, or one for each world. With None, a seeded world continues its
        sequence of episodes.
        """
        keys = world_keys(seed, self.n_worlds)
        # A world without a seed continues with its next episode.
        is_seeded = np.not_equal(np.array(seed, object), None) | (not len(self.keys))  # type: ignore[call-overload]
        np.copyto(self._world_keys, keys, where=is_seeded)
        np.copyto(self.episodes, -1, where=is_seeded)
        observations = self.restart(np.ones(self.n_worlds, bool))
        self.keys = self._world_keys.copy()
        return observations

    def restart(self, which: Array | None = None, again: bool = False) -> Array:
        """Start the next episode in some worlds, and return the observations of all worlds.

        ``which[world]`` selects them; by default they are those whose episode has ended. With
        ``again`` they repeat their current episode.
        """
        buffers, which = self.buffers, self.ended() if which is None else which
        self._is_restarting[:] = which
        self.episodes -= which & again
        buffers.ended |= which  # Until the new episode is laid out.
        self._get_program("begin", lambda: [self._create_clock_stage(Phase.RESET)]).run()
        keys = self.episode_keys.copy()
        observations = self._begin(keys) if which.all() else self._begin_some(keys, which)
        if self.refills:
            np.greater_equal(self.lives(), 0, out=buffers.active)
        buffers.ended &= ~which
        return observations

    def step(self, actions: Any) -> Step:
        """Apply ``actions[world, agent, ...]``, and return the resulting `Step`."""
        self.require_running()
        return Step(*self.advance(self.checked(actions)), *self.flags())

    def advance(self, actions: Array) -> tuple[Array, Array]:
        """Apply validated ``actions`` to a running episode, and return observations and rewards."""
        outcome, buffers = self._advance(actions), self.buffers
        if self.terminates:
            buffers.terminated[...] = self._terminated()
        if self.refills:
            np.greater(self.lives() >= 0, buffers.active, out=buffers.born)
        self._get_program("finish", lambda: [self._create_clock_stage(Phase.STEP)]).run()
        return outcome

    def ended(self) -> Array:
        """Return ``[world]``: whether each world's episode has ended."""
        return self.buffers.ended.copy()

    def present(self) -> Array | None:
        """Return ``[world, agent]``: whether each agent is active, or None if all always are."""
        return self.buffers.active.copy() if self.terminates else None

    def lives(self) -> Array:
        """Return ``[world, agent]``: each slot's agent's ID within its species, or -1 for none.

        IDs are unique within an episode. A slot stays empty for the step in which its agent left.
        """
        raise NotImplementedError

    def parents(self) -> Array:
        """Return ``[world, agent]``: the slot of each agent's parent at its birth, or -1 for none."""
        return np.full(self._shape, -1)

    def causes_of_death(self) -> Array:
        """Return ``[world, agent]``: "died" for agents that the last step terminated, else ""."""
        return np.where(self.buffers.terminated, "died", "")

    def charge(self, world: int, agent: int, upkeep: float) -> None:
        """Make ``agent`` of ``world`` pay ``upkeep`` in each tick while it lives, if `has_upkeep`."""
        raise ConfigError(f"the agents of {self.name} pay no upkeep")

    def flags(self) -> tuple[Array, Array]:
        """Return copies of the last step's ``terminated`` and ``truncated`` arrays."""
        return self.buffers.terminated.copy(), self.buffers.truncated.copy()

    def observe(self) -> Array:
        """Return the current observations. A game whose agents terminate must implement this."""
        raise NotImplementedError

    def state(self) -> Array:
        """Return the global state ``[world, ...]``, within `state_space`."""
        self.require_reset("state")
        return self._state()

    def get_state_fields(self, world: int) -> dict[str, Array]:
        """Return a copy of the state of ``world``, by field. One with no named fields has "state"."""
        return {"state": self.state()[world]}

    def render(self, world: int = 0, focus: int | None = None) -> Array:
        """Return an RGB image of ``world``, highlighting the agent with index ``focus``, if given."""
        self.require_reset("render")
        world = validate_integer("world", world, 0, self.n_worlds - 1)
        if focus is not None:
            focus = validate_integer("focus", focus, 0, self.n_agents - 1)
        return self._picture(world, focus)

    def change(self, game: Game) -> None:
        """Continue the current episodes with the options of ``game``."""
        raise ConfigError(f"the options of {game.name} cannot change during a run; start a new run")

    def create_payoff_model(self) -> tuple[Any, ...]:
        """Return a model of `payoff_models`, for policies that revise actions one at a time."""
        raise ConfigError(
            f"update_order='random_sequential' needs a PlainGame with compute_payoff(state, actions, "
            f"agent), and {self.name} has none; add it, or give update_order='synchronous'"
        )

    @cached_property
    def revised_actions(self) -> Array:
        """``[world, agent]``: the actions that all such policies revise, and the model's sums follow."""
        return np.zeros(self._shape, np.int64)

    def checkpoint(self) -> dict[str, Array]:
        """Return the arrays, by name, from which `restore` continues exactly."""
        clock = {"keys": self.keys, "episodes": self.episodes, "started": self.tick - self.ages}
        clock["alive"] = self.buffers.active.reshape(self.n_worlds, self.n_agents * self.terminates)
        clock["tick"] = np.array([self.tick])
        arrays = self.arrays() | {f"clock/{name}": array for name, array in clock.items()}
        return {name: array.copy() for name, array in arrays.items()}

    def restore(self, saved: dict[str, Array]) -> None:
        buffers = self.buffers
        self.keys = saved["clock/keys"].copy()
        self._world_keys[:], self.episodes[:] = self.keys, saved["clock/episodes"]
        self.ages[:] = saved["clock/tick"] - saved["clock/started"]
        self.episode_keys[:] = derive(self.keys, Purpose.GAME, self.episodes)
        for name, array in self.arrays().items():
            array[...] = saved[name]
        buffers.ended[:] = self.ages >= self._max_cycles
        buffers.terminated[:] = buffers.truncated[:] = False
        if self.terminates:
            buffers.active[:] = saved["clock/alive"]
            buffers.ended |= ~buffers.active.any(axis=1)
        if self.refills:  # A step leaves the rows of vacant slots as they are.
            buffers.observations[~buffers.active] = 0
        self.state_revision += 1

    def require_running(self) -> None:
        """Raise `ResetNeeded` unless every world has an episode in progress."""
        if self.over:
            self.require_reset("step")
            steps = self.ages[self.ended().argmax()]
            raise ResetNeeded(f"the episode ended after {steps} steps; call reset() to continue")

    def require_reset(self, method: str) -> None:
        """Raise `ResetNeeded`, naming the calling ``method``, if `reset` has never been called."""
        if not len(self.keys):
            raise ResetNeeded(f"call reset() before {method}()")

    def checked(self, actions: Any, seats: range | None = None) -> Array:
        """Return ``actions[world, agent]`` as kernels need them: contiguous, in range and padded.

        With ``seats``, a range in one species, they are in its own space. Otherwise, in `action_space`.
        """
        if seats is not None and len(seats) < self.n_agents:
            space, shape = self.actions_of(seats.start), (self.n_worlds, len(seats))
            array = as_actions(space, actions, shape, partial(self._describe_agent, seats))
            return add_padding(array, space, self.action_space)  # type: ignore[no-any-return]
        array = as_actions(
            self.action_space, actions, self._shape, partial(self._describe_agent, None)
        )
        for agents in self._roles:
            padded = array[:, agents.start : agents.stop]
            unpadded = remove_padding(padded, self.action_space, self.actions_of(agents.start))
            if not np.array_equal(self.checked(unpadded, agents), padded):
                raise ValueError(
                    f"the actions of {self.agents[agents.start]} and its species must be in "
                    f"{self.actions_of(agents.start)}, flattened and followed by zeros"
                )
        return array

    def validate_actions(self, actions: Array, agents: range) -> Array:
        """Return ``actions[world, agent, ...]``, checked against the action space of ``agents``."""
        space = self.actions_of(agents.start)
        return as_actions(space, actions, actions.shape[:2], partial(self._describe_agent, agents))

    @cached_property
    def _roles(self) -> list[range]:
        """The species whose own action space is not `action_space`."""
        members = self.species.values()
        return [agents for agents in members if self.actions_of(agents.start) != self.action_space]

    def _create_clock_stage(self, phase: Phase) -> Stage:
        """Return the stage that finishes a step, or in `Phase.RESET` begins an episode."""
        buffers = self.buffers
        clock = self.ages, self.episodes, self._world_keys, self.episode_keys, self._max_cycles
        flags = buffers.ended, buffers.terminated, buffers.truncated
        state = EpisodeState(*clock, *flags, buffers.active, buffers.present, buffers.born)
        if phase is Phase.RESET:
            return Stage(begin_episode, phase, state, only_ended=True)
        return Stage(finish_step, phase, state)

    def _get_program(self, name: str, get_stages: Callable[[], list[Stage]]) -> Program:
        """A program for the batch interface, in which ``only_ended`` selects the restarting worlds."""
        program = self._programs.get(name)
        if program is None:
            program = Program(get_stages(), self._is_restarting, self.n_agents)
            self._programs[name] = program
        return program

    def _invalidate_stages(self) -> None:
        self._programs.clear()
        self.kernel_revision += 1

    def _describe_agent(self, seats: range | None, index: int) -> str:
        seats = seats or range(self.n_agents)
        world, seat = divmod(index, len(seats))
        return f" for {self.agents[seats[seat]]}" + f" in world {world}" * (self.n_worlds > 1)

    @abstractmethod
    def arrays(self) -> dict[str, Array]:
        """Return the live arrays, by name, that with the seed and clock are the episode's state."""

    @abstractmethod
    def _begin(self, keys: Array) -> Array:
        """Lay out new worlds from one random key each, and return their observations."""

    def _begin_some(self, keys: Array, which: Array) -> Array:
        """`_begin` for the worlds ``which``. This default needs `observe`, and ``[world, ...]`` arrays."""
        others = {name: array[~which] for name, array in self.arrays().items()}
        self._begin(keys)
        for name, array in self.arrays().items():
            array[~which] = others[name]
        return self.observe()

    @abstractmethod
    def _advance(self, actions: Array) -> tuple[Array, Array]:
        """Play checked actions, and return new arrays of observations and rewards."""

    def _terminated(self) -> Array:
        """``[world, agent]`` or ``[world, 1]``: whose episode the last `_advance` ended."""
        raise NotImplementedError

    @abstractmethod
    def _state(self) -> Array: ...

    def _picture(self, world: int, focus: int | None) -> Array:
        from rlmg_envs.rendering.bars import draw  # pygame loads only when something is drawn.

        if focus is not None:
            raise ConfigError(
                f"{self.game.name} has no picture of one agent's view; leave out focus"
            )
        clock = f"tick {self.ages[world]:,}"
        return draw(self.game.name, clock, self._state()[world], self.state_space)
