"""A population of policies with networks: the checks, saving and inheritance around the kernels."""

from __future__ import annotations

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from gymnasium import spaces

from rlmg_agents.learners import Learners, Snapshot
from rlmg_agents.networks import exploration, growth, gru, normalization
from rlmg_agents.networks.assignment import assign_saved_policies, encode_species, list_policies
from rlmg_agents.networks.backend import Networks, NetworkSpec
from rlmg_agents.networks.inputs import NetworkInputs, StoredStep
from rlmg_agents.networks.memory import EpisodeMemory
from rlmg_agents.networks.perceptrons import Perceptrons, initial_weights
from rlmg_agents.runs.files import Record
from rlmg_agents.runs.settings import from_json, to_json
from rlmg_agents.schedules import ScheduledOption, get_numeric_options
from rlmg_agents.standalone.interface import AgentSpaces
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, validate_integer
from rlmg_envs.compiled.program import Program
from rlmg_envs.compiled.rng import Purpose, derive, generator
from rlmg_envs.compiled.stages import Phase, Split, Stage, select_stages
from rlmg_envs.core.buffers import BufferSlice, StepBuffers
from rlmg_envs.core.kernel_policy import KernelPolicy
from rlmg_envs.core.players import Seats

if TYPE_CHECKING:
    import torch

_STATISTICS = "statistics"
"""The name of a policy's `normalization` array among its weights and saved arrays."""


class DivergedError(ArithmeticError):
    """A network's output is NaN, or exceeds a million times the maximum reward."""


def input_shape(space: spaces.Space[Any]) -> tuple[int, ...]:
    """What a network is fed. A discrete observation becomes a one-hot vector."""
    return (int(space.n),) if isinstance(space, spaces.Discrete) else space.shape or ()


class _PolicyChangeCounter:
    def __init__(self, outputs: Callable[[Array], Array], space: Any, changes: Array) -> None:
        self._outputs, self._changes = outputs, changes
        states = (
            range(space.start, space.start + space.n) if isinstance(space, spaces.Discrete) else ()
        )
        self._probes = [np.full(changes.shape, state) for state in states]
        self._greedy: Array | None = None

    def compare(self, observations: Array) -> None:
        self._probes = self._probes or [np.copy(observations)]
        greedy = np.array([self._outputs(probe).argmax(axis=2) for probe in self._probes])
        if self._greedy is not None:
            self._changes += (greedy != self._greedy).any(axis=0)
        self._greedy = greedy


class NetworkLearners(KernelPolicy, Learners):
    """Policies that each control some agents in every world. They take ``configs`` in turn.

    The kernels know a policy by its record in ``_policies``.
    """

    has_epsilon = True
    _ROLES: ClassVar[tuple[str, ...]] = ("",)
    """The prefix of the weights' names, for each of a policy's networks. The first one acts."""
    _HAS_TARGETS: ClassVar[bool] = False
    _OUTPUTS_VALUES: ClassVar[bool] = False
    """Whether the outputs of the network that acts are in units of reward."""
    _revision = 0
    _state_size = 0
    """The inputs that a critic has besides the observation."""
    _SETTINGS: ClassVar[list[tuple[str, str]]]
    """The fields of a record that come from its config."""
    _COUNTERS: ClassVar[list[tuple[str, str]]]
    """Those that change."""
    _change_counter: _PolicyChangeCounter | None = None
    _INHERITED_FIELDS: ClassVar[tuple[str, ...]] = "n_updates", "largest_reward"
    """The counters that go to a child with the networks."""

    def __init__(self, configs: Sequence[Any], seats: Seats, mask_diverged: bool = False) -> None:
        super().__init__(configs[0], seats)
        self._species, sizes = list_policies(seats, configs[0].shared)
        self.configs = [configs[index % len(configs)] for index in range(len(sizes))]
        self.mask_diverged = mask_diverged
        self._space = seats.observation_space
        frame_count = configs[0].frame_stack
        if any(config.frame_stack != frame_count for config in configs):
            raise ConfigError(
                f"frame_stack={sorted({config.frame_stack for config in configs})}: give one value "
                "to all networks of a population"
            )
        self._shape = (frame_count,) * (frame_count > 1) + input_shape(self._space)
        self._n_inputs = math.prod(self._shape)
        self._owners = np.repeat(np.arange(len(sizes)), sizes)
        self._policies = np.zeros(
            len(sizes),
            [*self._SETTINGS, *self._COUNTERS, *exploration.PLACE, *normalization.FIELDS],
        )
        self._write_settings([name for name, _ in self._SETTINGS])
        self._create_scheduled_options()
        firsts = np.cumsum(sizes) - sizes
        self._policies["first_seat"], self._policies["n_seats"] = firsts, sizes
        self._policies["key"] = derive(seats.keys[:1], Purpose.REPLAY, seats.agents.start + firsts)
        self._policies["first_column"] = self._n_inputs * isinstance(self._space, spaces.Discrete)
        self._policies["outputs_values"] = self._OUTPUTS_VALUES
        self._normalizer = normalization.Normalizer(
            self._policies, self._n_inputs + self._state_size, not seats.worlds.is_normalized
        )
        self._build((seats.agents.start + firsts).tolist())
        self._inputs = self._create_inputs()
        self.has_episode_memory = self._inputs.memory is not None
        self._states = np.zeros((*seats.shape, 0), np.float32)
        """What a critic sees besides the observation, as it was when each agent last acted."""
        self._probes: dict[bool, tuple[Any, ...]] = {}

    def create_kernel_stages(self, part: BufferSlice) -> list[Stage]:
        inputs, step, stages = self._inputs.create_stages(
            part, self._states if self.learning else None
        )
        outputs, prediction = self._create_prediction(inputs, self._inputs.memory)
        stages = self._create_schedule_stages(part) + stages
        buffers, keys = part.buffers, derive(self.seats.keys, Purpose.CHOICE)
        choice = exploration.ChoiceState(
            *(self._policies, self.clock, keys, self.seats.agents.start, outputs, part.stride),
            actions=part.flatten(buffers.actions),
            masks=None if buffers.masks is None else step.masks,
            weights=np.empty(self._n_outputs),
        )
        if counter := self._change_counter:
            compare = lambda: counter.compare(buffers.observations[part.index])  # noqa: E731
            stages.append(Stage(compare, Phase.ACT, owner="policy_changes"))
        # On one thread, so that a divergence affects the same agents with any number of them.
        kernel, state = self._bind_choice(choice)
        stages += [
            prediction,
            part.create_stage(kernel, Phase.ACT, state, 30, Split.NONE, self.clock),
        ]
        return stages + (self._create_learning_stages(part, step) if self.learning else [])

    def get_stages(self, part: BufferSlice) -> list[Stage]:
        stages = super().get_stages(part)
        if self._inputs.memory and part.environment is not self.seats.worlds:
            # There `act` is called directly, and a frozen policy is given no outcomes.
            clear = partial(self._clear_ended_memories, part)
            stages.append(Stage(clear, Phase.LEARN, owner=self.display_name))
        return stages

    def begin_chunk(self, tick_count: int) -> int:
        for option, _ in self._scheduled_options if self.learning else ():
            tick_count = option.begin_chunk(tick_count)
        return tick_count

    def begin_episodes(self, is_starting: Array) -> None:
        if self._inputs.memory:
            self._inputs.memory.clear(is_starting)

    def update_config(self, **changes: Any) -> None:
        self._require_learning()
        takes_float = get_numeric_options(self.config.__class__)
        options = [name for name, _ in self._SETTINGS if takes_float.get(name)]
        configs = [config.with_changes(**changes) for config in self.configs]
        if fixed := [name for name in changes if name not in options]:
            raise ConfigError(
                f"{', '.join(fixed)} cannot change during a run; start a new one, or change only "
                f"{', '.join(options)}"
            )
        self.config, self.configs = configs[0], configs
        self._write_settings(options)
        self._create_scheduled_options()
        self._revision += 1

    def _write_settings(self, names: Sequence[str]) -> None:
        """Copy the options ``names`` to the policy records, as they were in the last tick."""
        configs = [config.at_tick(max(self.tick - 1, 0)) for config in self.configs]
        for name in names:
            self._policies[name] = [getattr(config, name, 0) or 0 for config in configs]

    def _create_scheduled_options(self) -> None:
        self._scheduled_options: list[tuple[ScheduledOption, slice]] = []
        stop = 0
        for _, group in groupby(self.configs, id):
            config, *others = group
            start, stop = stop, stop + 1 + len(others)
            self._scheduled_options += [
                (ScheduledOption(config, name, self.clock), slice(start, stop))
                for name in config.get_schedules()
            ]

    def _create_schedule_stages(self, part: BufferSlice) -> list[Stage]:
        stages, fields = [], self._policies.dtype.names or ()  # Each field has 8 bytes.
        for option, policies in self._scheduled_options if self.learning else ():
            target = self._policies[policies].view(np.float64)
            stages += option.create_stages(part, target, fields.index(option.name), len(fields))
        return stages

    def _create_inputs(self) -> NetworkInputs:
        shape, memory, frame_count = self.seats.shape, None, self.config.frame_stack
        unit_count = max(config.recurrent_width for config in self.configs)
        if frame_count > 1 or unit_count:
            memory = EpisodeMemory(shape, self._n_inputs // frame_count, frame_count, unit_count)
        return NetworkInputs(self._space, shape, self._n_inputs, self._normalizer, memory)

    def _clear_ended_memories(self, part: BufferSlice) -> None:
        self.begin_episodes(
            part.buffers.terminated[part.index] | part.buffers.truncated[part.index]
        )

    def _bind_choice(self, state: exploration.ChoiceState) -> tuple[Any, tuple[Any, ...]]:
        """The kernel that chooses the actions, and its state."""
        return exploration.choose_discrete, state

    @abstractmethod
    def _create_learning_stages(self, part: BufferSlice, step: StoredStep) -> list[Stage]:
        """The stages that store ``step`` and learn from it."""

    @abstractmethod
    def _ends(self) -> list[tuple[tuple[int, ...], int]]:
        """For each role, the shape of its inputs and the number of its outputs."""

    def _batch_rows(self) -> int:
        """The most rows that go through a compiled network at once, if more than a block."""
        return 0

    def _first_weights(self, role: int, widths: Sequence[int], random: Any) -> dict[str, Array]:
        return initial_weights(widths, random)

    def _kept(self) -> dict[str, Array]:
        """What it has stored of the past. The arrays may be the live ones."""
        return {}

    def _keep(self, saved: dict[str, Array], turns: Array) -> None:
        """Take back `_kept`, if it is there. ``turns`` has each policy's place among the saved."""

    @property
    def kernel_revision(self) -> int:  # type: ignore[override]
        return self._revision + self._normalizer.is_active

    @property
    def diverged(self) -> Array:
        """``[agent]``: whose network has blown up."""
        return np.asarray(self._policies["diverged"][self._owners] != 0)

    def freeze(self, epsilon: float | None = None) -> None:
        policies, default_epsilon = self._policies, self.seats.worlds.playing_epsilon
        if epsilon is not None or not default_epsilon:
            policies["temperature"] = 0
        policies["epsilon"], policies["epsilon_decay"] = (
            default_epsilon if epsilon is None else epsilon,
            1,
        )
        self.learning = False
        self._revision += 1

    def size(self) -> dict[str, int]:
        """Return the first policy's parameter count, its actor's layer count, and its batch size."""
        saved = [self._networks.arrays(role) for role in range(len(self._ROLES))]
        # Adam has a moment for each parameter, and none for a buffer.
        parameters = [Record(arrays=arrays).part("mean").values() for arrays in saved]
        return {
            "layers": sum(array.ndim > 1 for array in parameters[0]),
            "parameters": sum(array.size for arrays in parameters for array in arrays),
            "batch_size": int(self._policies["batch_size"][0]),
        }

    @contextmanager
    def counting_policy_changes(self) -> Iterator[Array]:
        """Yield ``[world, agent]``, which counts changes of the greedy policy within the context.

        Greedy actions are compared on every discrete observation, or else on the first ones
        observed.
        """
        changes = np.zeros(self.seats.shape, np.int64)
        self._change_counter = _PolicyChangeCounter(self._outputs, self._space, changes)
        self._revision += 1
        try:
            yield changes
        finally:
            self._change_counter = None
            self._revision += 1

    def weights(self, agent: int = 0) -> dict[str, Array]:
        """Return a copy of the weights of ``agent``, named and shaped like a torch state dict.

        If the agent standardizes its observations and rewards, ``"statistics"`` is included.
        """
        policy = self._owner(agent)
        return Record(arrays=self._arrays_of(policy)).part("weights") | self._get_statistics(policy)

    def set_weights(self, agent: int, weights: dict[str, Array]) -> None:
        """Overwrite some or all ``weights`` of ``agent``, and those of any target network.

        Without ``"statistics"``, an agent that has not learned yet takes the weights to be for
        observations and rewards in their own units, and never standardizes them.
        """
        policy, weights = self._owner(agent), dict(weights)
        statistics = self._pop_statistics(weights)
        self._set(policy, self._with_targets(weights))
        if statistics is not None or not self._normalizer.has_samples(policy):
            self._normalizer.adopt_statistics(policy, statistics)

    def to_torch(self, agent: int = 0) -> torch.nn.Module:
        """Return a copy of the network that selects the actions of ``agent``, as a torch module.

        It takes observations in the environment's units, and any Q-values are in units of reward.
        Stacked frames are concatenated, oldest first. A recurrent module takes
        ``(observations, hidden=None)`` and returns ``(outputs, hidden)``.
        """
        from rlmg_agents.networks.modules import Modules, Standardized, as_module

        owner = self._owner(agent)
        network = owner * len(self._ROLES)
        if isinstance(self._networks, Modules):
            module: torch.nn.Module = copy.deepcopy(self._networks.modules[network].live)
        else:
            weights = Record(arrays=self._networks.arrays(network)).part("weights")
            module = as_module(self.configs[owner].widths(self._n_inputs, self._n_outputs), weights)
        statistics = self._normalizer.get_statistics(owner)
        if statistics is None:
            return module
        standardized = Standardized(module, self._policies[owner], statistics[:, : self._n_inputs])
        return standardized.to(next(module.parameters()).device)

    def export_actor(self, agent_spaces: AgentSpaces) -> torch.nn.Module:
        from rlmg_agents.networks.export import Actor, StatefulActor

        config = self.config
        arguments = (
            self.to_torch(),
            agent_spaces,
            self._shape if config.network else (self._n_inputs,),
        )
        if not self._inputs.memory:
            return Actor(*arguments)
        return StatefulActor(arguments, config.frame_stack, config.recurrent_width)

    def inherited_state(self, agents: range) -> list[dict[str, Array]]:
        """Return the networks, optimiser state and statistics of ``agents``, but no stored steps."""
        return [
            self._arrays_of(policy)
            | self._get_statistics(policy)
            | {n: self._policies[n][[policy]] for n in self._INHERITED_FIELDS}
            for policy in map(self._owner, agents)
        ]

    def inherit(self, offspring: Mapping[int, dict[str, Array]]) -> None:
        """Load the `inherited_state` in ``offspring[agent]`` into each agent.

        An MLP is resized to fit. Any other network takes the layers whose shapes match.
        """
        for agent, inherited_state in offspring.items():
            policy = self._owner(agent)
            policy_arrays, learnt = self._arrays_of(policy), dict(inherited_state)
            for name in self._INHERITED_FIELDS:
                self._policies[name][policy] = learnt.pop(name).item()
            statistics = learnt.pop(_STATISTICS, None)
            if statistics is None or statistics.shape == self._normalizer.statistics.shape[1:]:
                self._normalizer.adopt_statistics(policy, statistics)
            if self.configs[policy].network or not growth.can_grow(
                learnt, policy_arrays, self._ROLES[0]
            ):
                policy_arrays |= growth.fitting_layers(learnt, policy_arrays)
            else:
                for prefix in self._ROLES:
                    policy_arrays |= growth.grown(learnt, policy_arrays, prefix)
            self._set(policy, policy_arrays)

    def state(self) -> dict[str, Array]:
        return self._learnt(range(len(self.configs))) | self._kept() | self._get_episode_arrays()

    def restore(self, state: dict[str, Array]) -> None:
        self._load(state, np.arange(len(self.configs)))
        for name, array in self._get_episode_arrays().items():
            array[...] = state[name]

    def _get_episode_arrays(self) -> dict[str, Array]:
        return self._inputs.memory.get_arrays() if self._inputs.memory else {}

    def snapshot(self, agents: slice = slice(None), memory: bool = False) -> Snapshot:
        owners = self._owners[agents]
        chosen = range(owners[0], owners[-1] + 1)
        arrays = self._learnt(chosen) | (self._memories(chosen) if memory else {})
        arrays |= encode_species(self._species[chosen.start : chosen.stop])
        factories = [self.configs[index].network for index in chosen]
        options = [to_json(self.configs[index].without_functions(self.tick)) for index in chosen]
        code = factories if any(factories) else None
        return self._create_snapshot(agents, options, arrays, code)

    def _memories(self, chosen: range) -> dict[str, Array]:
        """Copies of what some policies have stored, if it is of use in other worlds."""
        return {}

    @classmethod
    def load_snapshot(cls, snapshot: Snapshot, seats: Seats) -> Self:
        code, n_saved = snapshot.code, len(snapshot.options)
        # Frozen agents play on the CPU, so that they play on any machine.
        plain = {"network": None} | ({} if snapshot.learning else {"device": "cpu"})
        configs = [
            from_json(options | plain).replace(network=factory)
            for options, factory in zip(
                snapshot.options,
                code if isinstance(code, list) else [code] * n_saved,
                strict=True,
            )
        ]
        indices = assign_saved_policies(snapshot.arrays, n_saved, configs[0].shared, seats)
        population = cls._for(snapshot, [configs[index] for index in indices], seats)
        population._load(snapshot.arrays, indices)
        return population

    @classmethod
    def _for(cls, snapshot: Snapshot, configs: list[Any], seats: Seats) -> Self:
        return cls(configs, seats)

    def _build(self, first_agents: list[int]) -> None:
        ends, keys = self._ends(), self.seats.keys
        self._n_outputs = ends[0][1]
        seeds = derive(keys[:1], Purpose.BIRTH, np.array(first_agents)).tolist()
        specs = [
            NetworkSpec(config, *end, seed ^ (role << 30))
            for config, seed in zip(self.configs, seeds, strict=True)
            for role, end in enumerate(ends)
        ]
        self._networks: Networks
        if any(config.network or config.device != "cpu" for config in self.configs):
            from rlmg_agents.networks.modules import Modules

            self._networks = Modules(specs, self._HAS_TARGETS)
        else:
            self._networks = Perceptrons(specs, self._HAS_TARGETS, self._batch_rows())
        for index, (config, agent) in enumerate(zip(self.configs, first_agents, strict=True)):
            random = generator(keys, Purpose.BIRTH, agent)
            for role, (shape, n_outputs) in enumerate([] if config.network else ends):
                widths = config.widths(math.prod(shape), n_outputs)
                weights = self._with_targets(self._first_weights(role, widths, random))
                self._networks.restore(index * len(ends) + role, weights, 0)

    def _with_targets(self, weights: dict[str, Array]) -> dict[str, Array]:
        parts = ("weights", "target") if self._HAS_TARGETS else ("weights",)
        return {f"{part}/{name}": array for part in parts for name, array in weights.items()}

    def _owner(self, agent: int) -> int:
        return int(self._owners[validate_integer("agent", agent, 0, len(self._owners) - 1)])

    def _arrays_of(self, policy: int) -> dict[str, Array]:
        return {
            name.replace("/", f"/{prefix}", 1): array
            for role, prefix in enumerate(self._ROLES)
            for name, array in self._networks.arrays(policy * len(self._ROLES) + role).items()
        }

    def _get_statistics(self, policy: int) -> dict[str, Array]:
        statistics = self._normalizer.get_statistics(policy)
        return {} if statistics is None else {_STATISTICS: statistics}

    def _pop_statistics(self, arrays: dict[str, Array]) -> Array | None:
        statistics, shape = arrays.pop(_STATISTICS, None), self._normalizer.statistics.shape[1:]
        if statistics is not None and np.shape(statistics) != shape:
            raise ConfigError(
                f"{_STATISTICS} has shape {np.shape(statistics)}, and this network needs {shape}; "
                "use these weights in a game with the same spaces"
            )
        return statistics

    def _set(self, policy: int, arrays: dict[str, Array]) -> None:
        shapes = {name: array.shape for name, array in self._arrays_of(policy).items()}
        for name, array in arrays.items():
            if np.shape(array) != shapes.get(name):
                raise ConfigError(
                    f"{name} has shape {np.shape(array)}, and this network needs "
                    f"{shapes.get(name)}; use these weights in a game with the same spaces"
                )
        n_updates = int(self._policies["n_updates"][policy])
        for role, prefix in enumerate(self._ROLES):
            policy_arrays = {
                n.replace(f"/{prefix}", "/", 1): a for n, a in arrays.items() if f"/{prefix}" in n
            }
            self._networks.restore(policy * len(self._ROLES) + role, policy_arrays, n_updates)

    def _learnt(self, chosen: range) -> dict[str, Array]:
        counters = {name: self._policies[name][list(chosen)] for name, _ in self._COUNTERS}
        record = Record(arrays={"tick": np.array([self.tick]), **counters})
        for index, policy in enumerate(chosen):
            record.add(f"agent_{index}", self._arrays_of(policy) | self._get_statistics(policy))
        return record.arrays

    def _load(self, saved: dict[str, Array], turns: Array) -> None:
        self.clock[:] = saved["tick"]
        if self.learning:
            self._write_settings([option.name for option, _ in self._scheduled_options])
        for name in saved.keys() & dict(self._COUNTERS):
            self._policies[name] = saved[name][turns]
        agents: dict[str, dict[str, Array]] = {}
        for name, array in saved.items():
            agent, _, rest = name.partition("/")
            agents.setdefault(agent, {})[rest] = array
        for policy, turn in enumerate(turns):
            arrays = dict(agents[f"agent_{turn}"])
            self._normalizer.set_statistics(policy, self._pop_statistics(arrays))
            if missing := self._arrays_of(policy).keys() - arrays.keys():
                raise ConfigError(
                    f"{min(missing)} was not saved; give the network that was trained"
                )
            self._set(policy, arrays)
        self._keep(saved, turns)

    def _create_prediction(
        self, inputs: Array, memory: EpisodeMemory | None
    ) -> tuple[Array, Stage]:
        """``outputs[world, agent, output]`` of the networks that act, and the stage that fills them."""
        outputs = np.zeros((*self.seats.shape, self._n_outputs), np.float32)
        rows = np.arange(math.prod(self.seats.shape)).reshape(self.seats.shape)
        spans = self._policies[["first_seat", "n_seats"]].tolist()
        jobs = [
            (index * len(self._ROLES), rows[:, first : first + count].ravel(), 0)
            for index, (first, count) in enumerate(spans)
        ]
        arrays = inputs, outputs, self.clock
        if memory and self.config.recurrent_width:
            networks = cast(Perceptrons, self._networks)
            return outputs, gru.create_predict_stage(
                networks, jobs, arrays, memory.get_recurrence()
            )
        return outputs, self._networks.create_predict_stage(jobs, *arrays)

    def _outputs(self, observations: Array) -> Array:
        """``[world, agent, output]`` of the networks that act, at the start of an episode.

        It leaves any unfinished tick alone.
        """
        probe: Sequence[Any] = self._probes.get(self._normalizer.is_active, [None] * 4)
        program, buffers, outputs, memory = probe
        if program is None:
            seats = self.seats
            buffers = StepBuffers.allocate(
                seats.shape, self._space, seats.action_space, has_absences=False
            )
            network_inputs = self._create_inputs()
            memory = network_inputs.memory
            inputs, _, stages = network_inputs.create_stages(
                BufferSlice.create_whole(buffers), None
            )
            outputs, prediction = self._create_prediction(inputs, memory)
            stages = select_stages([*stages, prediction], Phase.OBSERVE, Phase.ACT)
            program = Program(stages, buffers.ended, seats.shape[1])
            self._probes[self._normalizer.is_active] = program, buffers, outputs, memory
        if memory:
            memory.clear()
        buffers.write_observations(observations)
        program.discard_tick()
        program.run()
        return np.array(outputs)

    def check_divergence(self) -> None:
        if not self.mask_diverged and np.count_nonzero(self._policies["diverged"]):
            seat = int(self.diverged.argmax())
            raise DivergedError(
                f"the network of agent {self.seats.agents[seat]} diverged by tick {self.tick}: an "
                f"output is NaN or over {exploration.DIVERGENCE:g} times the largest reward. Lower "
                f"learning_rate={self.configs[self._owners[seat]].learning_rate} or gamma"
                + ", or set target_period"
                * self._HAS_TARGETS
            )
