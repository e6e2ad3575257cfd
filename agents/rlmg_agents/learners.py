"""The learner protocol: a config with genes, its population of policies, and their snapshots.

Built-in and user learners share it. Only `Learner.join`, and `act`, `learn` and `arrays` of `Learners`,
have no default.
"""

from __future__ import annotations

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from rlmg_agents.genes import Gene
from rlmg_agents.runs.files import Record, StorageError
from rlmg_agents.runs.settings import Absent, from_json, to_json
from rlmg_agents.schedules import LinearSchedule, Schedule, evaluate_schedule, get_numeric_options
from rlmg_agents.standalone.interface import AgentSpaces, describe_interface
from rlmg_agents.standalone.prediction import Predictor
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.code import find_class, stored_name
from rlmg_envs.base.config import Config, ConfigError
from rlmg_envs.compiled.rng import Purpose, generator
from rlmg_envs.compiled.stages import Phase, Stage
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.game import Game
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy import Newborn, Policy, as_policy
from rlmg_envs.core.policy_mapping import Mix
from rlmg_envs.core.worlds import Transition

if TYPE_CHECKING:
    import torch

DecayOptions: TypeAlias = Mapping[str, Mapping[str, float | None]]
EPSILON_DECAY_OPTIONS: DecayOptions = {"epsilon": {"epsilon_decay": 1.0, "epsilon_min": 0.0}}


class Learner(Config, ABC):
    """A learner's settings, which can be swept, evolved and named on the command line.

    An option that takes a float also takes a `LinearSchedule`, or a function of the tick.
    """

    genes: ClassVar[tuple[Gene, ...]] = ()
    """The options that evolve, unless an evolution names its own."""
    fixed_options: ClassVar[tuple[str, ...]] = ()
    """The float options that take no schedule."""
    decay_options: ClassVar[DecayOptions] = {}
    """For an option, those that make it decay, with their neutral values. A schedule replaces them."""

    def __init__(self, /, **options: Any) -> None:
        cls, schedules = type(self), self._select_schedules(options)
        fixed = {*self.fixed_options}.union(*self.decay_options.values())
        for name, schedule in schedules.items():
            if name in fixed or not get_numeric_options(cls)[name]:
                raise ConfigError(
                    f"{name} of {cls.__name__} cannot follow a schedule; give a number"
                )
            if isinstance(schedule, Absent):  # A stored run's function, which must not be called.
                options[name] = cls.model_fields[name].default
                continue
            ticks = (0, schedule.ticks) if isinstance(schedule, LinearSchedule) else (0,)
            options[name] = max(evaluate_schedule(cls, name, schedule, ticks)) or sys.float_info.min
        super().__init__(**options)
        vars(self).update(schedules)
        for name, remedy in Learner.unused(self).items() if schedules else ():
            if getattr(self, name) != cls.model_fields[name].default:
                self.refuse_unused(name, getattr(self, name), f"would do nothing; {remedy}")

    def unused(self) -> dict[str, str]:
        return {
            option: f"the schedule of {name} replaces it, so leave it out"
            for name in self.get_schedules()
            for option in self.decay_options.get(name, ())
        }

    def get_schedules(self) -> dict[str, Schedule]:
        """Return the options that follow a schedule, by name."""
        return self._select_schedules(vars(self))

    def at_tick(self, tick: int) -> Self:
        """Return a copy in which each schedule is replaced by its value at ``tick``."""
        return self._replace_schedules(self.get_schedules(), tick)

    def without_functions(self, tick_count: int) -> Self:
        """Return a copy that a file can hold: each function becomes its value after ``tick_count`` ticks."""
        schedules = self.get_schedules().items()
        functions = {name: value for name, value in schedules if type(value) is not LinearSchedule}
        config = self._replace_schedules(functions, max(tick_count - 1, 0))
        zeros = [name for name in functions if not getattr(config, name)]  # Some must be positive.
        return config.model_copy(update=dict.fromkeys(zeros, sys.float_info.min))

    def _replace_schedules(self, schedules: dict[str, Schedule], tick: int) -> Self:
        values: dict[str, float | None] = {}
        for name, schedule in schedules.items():
            values |= self.decay_options.get(name, {})
            values[name] = evaluate_schedule(type(self), name, schedule, [tick])[0]
        return self.model_copy(update=values) if values else self

    @classmethod
    def _select_schedules(cls, options: dict[str, Any]) -> dict[str, Schedule]:
        names = get_numeric_options(cls)
        return {name: options[name] for name in names if callable(options.get(name))}

    @abstractmethod
    def join(self, seats: Seats) -> Learners:
        """Return a new population that controls the agents in ``seats``."""

    def default_genes(self, game: Game | None) -> tuple[Gene, ...]:
        """Return those of `genes` that have an effect in ``game``.

        ``game`` is None for a third-party environment.
        """
        return tuple(gene for gene in self.genes if gene.name not in self.unused())

    def with_genes(self, values: Mapping[str, float]) -> Self:
        """Return a copy whose genes have these ``values``, by name."""
        switches = {name for name in values if isinstance(getattr(self, name, None), bool)}
        return self.replace(**{**values, **{name: bool(round(values[name])) for name in switches}})

    def size(self, seat: Seats) -> dict[str, int]:
        """Return ``parameters``, and any ``batch_size`` or ``layers``, for the agent in ``seat``."""
        return {"parameters": sum(array.size for array in self.join(seat).arrays().values())}

    def create_pool(self, seats: Seats) -> Any:
        """Return a `PolicyPool` for natural selection in ``seats``, or None for separate policies."""
        return None

    @classmethod
    def create_mix(cls, learners: Sequence[Self]) -> Mix:
        """Return players that give each agent one of ``learners``, for one generation of an
        evolution.
        """
        return [(learner, 1) for learner in learners]


@dataclass(frozen=True, repr=False)
class Snapshot:
    """Trained policies, which can control any agents with the same spaces, assigned cyclically."""

    kind: str
    """Their population's class."""
    options: list[dict[str, Any]]
    """Their settings, as JSON."""
    arrays: dict[str, Array]
    """What they have learnt."""
    code: Any = None
    """The network factory or discretiser that they were trained with. Files cannot hold it."""
    learning: bool = True
    """False if they are frozen."""
    epsilon: float | None = None
    """If they are frozen, their probability of a random action. None leaves that to the game."""
    needs_code: bool = False
    """Whether they cannot play without that ``code``."""
    meaning: str | None = None
    """What their inputs and actions stand for, if that is known."""
    interface: dict[str, Any] | None = None
    """Their species and spaces, as JSON. Older files have none."""

    def __repr__(self) -> str:
        state = "learning" if self.learning else "frozen"
        size = sum(array.nbytes for array in self.arrays.values()) / 1000
        return f"<Snapshot: {state} {self.kind}, {size:,.0f} kB, for {self.meaning or 'any game'}>"

    def join(self, seats: Seats) -> Any:
        """Return a population in which these policies control the agents in ``seats``."""
        if self.needs_code and self.code is None:
            raise ConfigError(
                "these agents were trained with your own network or discretiser; "
                "pass it again, as load(path, code=...)"
            )
        population = Learners.named(self.kind).load_snapshot(self, seats)
        if self.meaning and population.meaning and self.meaning != population.meaning:
            raise ConfigError(
                f"these agents were trained on {self.meaning}, and this is {population.meaning}; "
                "to use them anyway, use their .transferable()"
            )
        if not self.learning:
            population.freeze(self.epsilon)
        return population

    def frozen(self, epsilon: float | None = None) -> Self:
        """Return a copy that does not learn. `Learners.freeze` describes ``epsilon``."""
        if epsilon is not None and not 0 <= epsilon <= 1:
            raise ConfigError(f"epsilon={epsilon}: give a probability from 0 to 1")
        return replace(self, learning=False, epsilon=epsilon)

    def transferable(self) -> Self:
        """Return a copy that may play any game with matching spaces, whatever their meaning."""
        return replace(self, meaning=None)

    def predict(
        self,
        observation: Any,
        deterministic: bool = True,
        *,
        mask: Any = None,
        episode_start: Any = False,
        agent: int | str | None = None,
    ) -> Any:
        """Return one agent's action for ``observation``, both as its environment defines them.

        Args:
            observation: One observation, or a batch, which gives a batch of actions.
            deterministic: Take the greedy action, or the mean. Otherwise act as in `evaluate`.
            mask: The allowed Discrete actions. By default, any ``action_mask`` in ``observation``.
            episode_start: Whether this is an episode's first observation; for a batch, also one
                bool for each row. Until then, a policy with memory remembers the earlier calls.
            agent: An index among the saved agents, or a species. By default the first agent.
                Each index has its own memory, and agents with memory must be told apart by it.
        """
        if agent not in self._predictors:
            self._predictors[agent] = self.create_predictor(agent)
        predictor = self._predictors[agent]
        if agent is None or isinstance(agent, str):
            predictor.require_separate_memory(observation)
        return predictor.predict(observation, deterministic, mask=mask, episode_start=episode_start)

    def create_predictor(
        self, agent: int | str | None = None, seed: int | None = None
    ) -> Predictor:
        """Return an object with the `predict` of one ``agent``, a memory of its own, and this ``seed``."""
        return Predictor(self, agent, seed)

    def to_torch(self, agent: int | str | None = None) -> torch.nn.Module:
        """Return one ``agent`` as a module from a batch of raw observations to deterministic actions.

        It is called as ``module(observations, masks=None)``. With memory, it is called as
        ``module(observations, state, masks=None)``, from ``module.create_state(batch_size)``, and
        returns the actions and the next state.
        """
        predictor = self.create_predictor(agent)
        population: Learners = predictor.get_population(1, deterministic=True)
        return population.export_actor(predictor.spaces)

    @cached_property
    def _predictors(self) -> dict[int | str | None, Predictor]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictors"}

    def save(self, path: str | Path) -> None:
        """Write a safetensors file to ``path``, for `load`."""
        self.record().write(Path(path))

    def record(self) -> Record:
        """Return the snapshot as a `Record`, for storage."""
        needs_code = self.needs_code or self.code is not None
        facts = {"learner": self.kind, "options": self.options, "needs_code": needs_code}
        return Record(facts | {"meaning": self.meaning, "interface": self.interface}, self.arrays)

    @classmethod
    def from_record(cls, record: Record, code: Any = None) -> Self:
        """Return the snapshot that is stored in ``record``. ``code`` is as in `load`."""
        facts = record.facts
        return cls(
            facts["learner"],
            facts["options"],
            record.arrays,
            code,
            needs_code=facts["needs_code"],
            meaning=facts.get("meaning"),
            interface=facts.get("interface"),
        )


class Learners(Policy):
    """A population that learns, and can be checkpointed, saved, frozen and inherited from."""

    _built_in_classes: ClassVar[dict[str, type[Learners]]] = {}
    _kind: ClassVar[str]

    learning = True
    has_epsilon: ClassVar[bool] = False
    """Whether `freeze` takes an ``epsilon``."""
    has_episode_memory = False
    """Whether an action depends on the episode's earlier observations."""
    _initial_arrays: dict[str, Array] = {}
    _scheduled_config: Learner | None = None
    """The config as given, if it has schedules. ``config`` then has their values in each tick."""
    _schedule_tick = 0

    def __init_subclass__(cls, kind: str | None = None) -> None:
        """``kind`` is a name to store it under, in place of ``module:Class``."""
        super().__init_subclass__()
        cls._kind = kind or stored_name(cls)
        if kind:
            Learners._built_in_classes[kind] = cls

    def __init__(self, config: Any, seats: Seats) -> None:
        """Store ``config``, the learner's options, and ``seats``, the agents that it controls."""
        self.config, self.seats = config, seats
        if isinstance(config, Learner) and config.get_schedules():
            self._scheduled_config, self.config = config, config.at_tick(0)

    def get_stages(self, part: BufferSlice) -> list[Stage]:
        stages = super().get_stages(part)
        if self._scheduled_config and self.learning:
            stages.insert(0, Stage(self._advance_schedules, Phase.ACT, owner=self.display_name))
        return stages

    def _advance_schedules(self) -> None:
        self._set_schedule_tick(self._schedule_tick + 1)

    def _set_schedule_tick(self, tick_count: int) -> None:
        """Give ``config`` the values of the last of ``tick_count`` ticks."""
        if self._scheduled_config:
            self.config = self._scheduled_config.at_tick(max(tick_count - 1, 0))
            self._schedule_tick = tick_count

    def _get_schedule_arrays(self) -> dict[str, Array]:
        return {"schedule_tick": np.array([self._schedule_tick])} if self._scheduled_config else {}

    def _require_learning(self) -> None:
        if not self.learning:
            raise ConfigError(
                "these players are frozen; load them with learning=True to change them"
            )

    def begin_episodes(self, is_starting: Array) -> None:
        """For direct calls of `act`: forget the episode of the agents in ``is_starting[world, agent]``."""

    @staticmethod
    def named(kind: str) -> type[Learners]:
        """Return the subclass whose snapshots are stored under the name ``kind``."""
        return Learners._built_in_classes.get(kind) or find_class(kind, Learners)  # type: ignore[type-abstract]

    @abstractmethod
    def learn(self, transition: Transition) -> None:
        """Update the policies from one step's ``transition``."""

    def arrays(self) -> dict[str, Array]:
        """Return the live arrays of all mutable state, by name, each ``[world, agent, ...]``.

        An axis that is shared, as when one network plays in every world, has length 1.
        """
        raise ConfigError(f"{type(self).__name__} cannot be saved; give it an arrays() method")

    @cached_property
    def rng(self) -> np.random.Generator:
        """Its random generator, which is derived from the seed and is checkpointed."""
        return generator(self.seats.keys, Purpose.CHOICE, self.seats.agents.start)

    @property
    def meaning(self) -> str | None:
        """What its inputs and actions stand for."""
        return self.seats.worlds.meaning

    @property
    def diverged(self) -> Array:
        """``[agent]``: whether its parameters have diverged."""
        return np.zeros(self.seats.shape[1], bool)

    @property
    def display_name(self) -> str:
        return type(self.config).__name__

    def for_evaluation(self, seats: Seats) -> Policy:
        """Return a policy that acts for ``seats`` as these learners do, without learning."""
        return as_policy(self.frozen().join(seats)) if self.learning else self

    def track_births(self) -> None:
        """Store the initial values of the per-agent `arrays`, for `replace_agent`."""
        if self.learning and not self._initial_arrays and type(self).arrays is not Learners.arrays:
            self._initial_arrays = {
                name: array.copy()
                for name, array in self.arrays().items()
                if array.shape[:2] == self.seats.shape
            }

    def replace_agent(self, newborn: Newborn) -> None:
        world, agent, parent = newborn[:3]
        for name, initial in self._initial_arrays.items():
            array = self.arrays()[name]
            array[world, agent] = initial[world, agent] if parent is None else array[world, parent]

    def state(self) -> dict[str, Array]:
        """Return the arrays that `restore` needs to continue exactly. They may be the live ones."""
        arrays = self.arrays()
        stream = json.dumps(self.rng.bit_generator.state).encode()
        return arrays | {"rng": np.frombuffer(stream, np.uint8)} | self._get_schedule_arrays()

    def restore(self, state: dict[str, Array]) -> None:
        """Continue from ``state``, the `state` of a population that was created like this one."""
        for name, array in self.arrays().items():
            array[...] = state[name]
        self.rng.bit_generator.state = json.loads(state["rng"].tobytes())
        self._set_schedule_tick(int(state.get("schedule_tick", [0])[0]))

    def snapshot(self, agents: slice = slice(None), memory: bool = False) -> Snapshot:
        """Return a copy of the learners that ``agents`` selects, which continues to learn.

        ``memory`` includes their stored experience, such as a replay buffer.
        """
        arrays = {
            name: array[:, agents if array.shape[1] > 1 else slice(None)].copy()
            for name, array in self.arrays().items()
        }
        arrays |= self._get_schedule_arrays()
        return self._create_snapshot(agents, self._options(agents), arrays)

    def _create_snapshot(
        self,
        agents: slice,
        options: list[dict[str, Any]],
        arrays: dict[str, Array],
        code: Any = None,
    ) -> Snapshot:
        interface = describe_interface(self.seats, agents, self.observation_encoder)
        return Snapshot(
            self._kind, options, arrays, code, meaning=self.meaning, interface=interface
        )

    def export_actor(self, agent_spaces: AgentSpaces) -> torch.nn.Module:
        """Return the module of `Snapshot.to_torch` for its first agent, which has ``agent_spaces``."""
        raise ConfigError(
            f"{self.display_name} with observations in {agent_spaces.observations} has no torch "
            "form; use predict()"
        )

    def _options(self, agents: slice) -> list[dict[str, Any]]:
        config = self._scheduled_config
        return [to_json(config.without_functions(self._schedule_tick) if config else self.config)]

    @classmethod
    def load_snapshot(cls, snapshot: Snapshot, seats: Seats) -> Learners:
        """Return the agents of ``snapshot`` as a learning population in ``seats``.

        The snapshot's worlds and agents are repeated cyclically to fill them.
        """
        population: Learners = from_json(snapshot.options[0]).join(seats)
        population.load_arrays(snapshot.arrays)
        population._set_schedule_tick(int(snapshot.arrays.get("schedule_tick", [0])[0]))
        return population

    def load_arrays(self, saved: dict[str, Array]) -> None:
        """Overwrite the live `arrays` with those in ``saved``."""
        for name, array in self.arrays().items():
            if saved[name].shape[2:] != array.shape[2:]:
                raise ConfigError(
                    f"the saved {name} have shape {saved[name].shape[2:]}, and this game needs "
                    f"{array.shape[2:]}; use these agents in a game with the same spaces"
                )
            indices = (np.arange(array.shape[axis]) % saved[name].shape[axis] for axis in (0, 1))
            array[...] = saved[name][np.ix_(*indices)]

    def freeze(self, epsilon: float | None = None) -> None:
        """Stop learning, and keep the settings, so that a later snapshot can learn as first set.

        Learners that explore then act greedily, except with probability ``epsilon`` of a random action. By
        default that is the game's ``playing_epsilon``; where it is not 0, those that sample from a
        softmax continue to sample instead. PPO samples in any game.
        """
        if epsilon is not None:
            raise ConfigError(f"epsilon={epsilon}: {type(self).__name__} has none; leave it out")
        self.learning = False
        self.kernel_revision += 1

    def frozen(self, epsilon: float | None = None) -> Snapshot:
        """Return a copy that does not learn. `freeze` describes ``epsilon``."""
        return self.snapshot().frozen(epsilon)

    def save(self, path: str | Path, memory: bool = False) -> None:
        """Write a safetensors file to ``path``, for `load`. ``memory`` is as in `snapshot`."""
        self.snapshot(memory=memory).save(path)

    def inherited_state(self, agents: range) -> list[dict[str, Array]]:
        """Return what each of ``agents`` has learned in the first world, for `inherit`."""
        arrays = self.arrays()
        return [
            {name: array[0, agent % array.shape[1]].copy() for name, array in arrays.items()}
            for agent in agents
        ]

    def inherit(self, offspring: Mapping[int, dict[str, Array]]) -> None:
        """Load the `inherited_state` in ``offspring[agent]`` into each agent, where shapes match."""
        for name, array in self.arrays().items():
            for agent, inherited_state in offspring.items():
                if name in inherited_state and inherited_state[name].shape == array.shape[2:]:
                    array[:, agent % array.shape[1]] = inherited_state[name]


def load(path: str | Path, learning: bool = False, code: Any = None) -> Snapshot:
    """Return the agents saved at ``path``, as players for ``others=``, `train` or `evaluate`.

    They are frozen unless ``learning``. ``code`` is the network factory or discretiser that they
    were trained with, if it was your own.
    """
    record = Record.read(Path(path))
    if "learner" not in record.facts:
        raise StorageError(f"{path} holds no agents; give a file written by save() or rlmg train")
    snapshot = Snapshot.from_record(record, code)
    if code is not None and not snapshot.needs_code:
        raise ConfigError(f"the agents in {path} use no code of yours; leave out code=")
    return snapshot if learning else snapshot.frozen()
