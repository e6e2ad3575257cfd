"""A population of tabular Q-learners."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import spaces

from rlmg_agents.learners import Learners, Snapshot
from rlmg_agents.runs.settings import from_json, to_json
from rlmg_agents.schedules import ScheduledOption
from rlmg_agents.standalone.interface import AgentSpaces
from rlmg_agents.tabular import tables
from rlmg_agents.tabular.belief_recorder import BeliefRecorder
from rlmg_agents.tabular.rule import QRule
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import (
    ConfigError,
    validate_integer,
)
from rlmg_envs.compiled.references import Flag
from rlmg_envs.compiled.stages import Phase, Stage, select_stages
from rlmg_envs.core.block_policy import BlockPolicy
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.players import Seats

if TYPE_CHECKING:
    import torch

PER_AGENT_OPTIONS = "alpha", "gamma", "epsilon", "memory"
PER_WORLD_OPTIONS = "alpha", "gamma", "epsilon", "temperature"
_FIXED_OPTIONS = {"observation", "memory", "bins", "bounds", "discretiser"}
_FIXED_OPTIONS |= {"initial_range", "initial_table"}


def validate_per_agent(name: str, values: tuple[Any, ...], seats: Seats) -> None:
    """Refuse the ``values`` of the option ``name`` unless there is one for each agent of ``seats``."""
    if len(values) != seats.shape[1]:
        raise ConfigError(
            f"{name} has {len(values)} values for {seats.shape[1]} players; give one value, or one each"
        )


class QLearners(BlockPolicy, Learners, kind="q_learning"):
    """A population of Q-learners. Each has a table of its own in every world."""

    learning = has_tables = has_epsilon = True
    _belief_recorder: BeliefRecorder | None = None
    _world_options: Mapping[str, Array] = {}
    """``[world, 1]`` for each option that differs by world."""

    def __init__(self, config: Any, seats: Seats) -> None:
        validate_integer("the number of actions", seats.n_actions, 1, tables.MAX_ACTION_COUNT)
        encoder = config.get_encoder(seats)
        self._storage, width, self.spans_worlds = tables.allocate(seats, encoder)
        super().__init__(config, seats, None, encoder, width)
        self.rule = self._create_rule(config)
        if config.initial_table is not None:
            self.tables = config.initial_table
            return
        low, high = config.initial_range
        tables.randomize(self._storage, seats, encoder.is_shared, self.slots_per_world)
        self._storage.values[:] *= high - low
        self._storage.values[:] += low

    @property
    def tables(self) -> Array:
        """A copy of every table, ``[world, agent, state, action]``. Assign to change them."""
        by_lane = self._get_learnt_values().swapaxes(1, 2).copy()
        return self.from_slots(by_lane.reshape(-1, self._storage.n_states, self._storage.n_actions))

    @tables.setter
    def tables(self, values: Any) -> None:
        supplied = np.asarray(values, np.float64)
        shape = int(self._storage.n_states), int(self._storage.n_actions)
        if supplied.shape[-2:] != shape or not np.isfinite(supplied).all():
            raise ConfigError(
                f"a table of shape {supplied.shape} does not fit; give finite values for "
                f"[state, action] = {shape}"
            )
        by_lane = self._get_learnt_values().swapaxes(1, 2)
        slots = np.zeros(by_lane.shape)
        self.from_slots(slots.reshape(-1, *shape))[:] = supplied
        by_lane[:] = slots

    @property
    def meaning(self) -> str | None:
        return self.observation_encoder.meaning or self.seats.worlds.meaning

    def arrays(self) -> dict[str, Array]:
        """Return a copy of the tables, which are stored interleaved, under the name "tables"."""
        return {"tables": self.tables}

    def load_arrays(self, saved: dict[str, Array]) -> None:
        supplied = saved["tables"]
        indices = (np.arange(self.seats.shape[axis]) % supplied.shape[axis] for axis in (0, 1))
        # Where memories differ, tables are as long as the longest, and the rest is unused.
        rows = self.observation_encoder.n_states if isinstance(self.config.memory, tuple) else None
        self.tables = supplied[np.ix_(*indices)][:, :, :rows]

    def metrics(self) -> dict[str, float]:
        """Return ``mean_q``, the mean Q-value."""
        means = self._get_learnt_values().mean(axis=1)
        return {"mean_q": float(self.from_slots(means.ravel()).mean())}

    @contextmanager
    def counting_policy_changes(self) -> Iterator[Array]:
        """Yield ``[world, agent]``, which counts the changes of each agent's greedy actions."""
        counts = self.to_slots(np.zeros((), np.int64))
        self.rule = self.rule._replace(changes=counts)
        try:
            yield self.from_slots(counts)
        finally:
            self.rule = self.rule._replace(changes=None)

    @contextmanager
    def recording_beliefs(self, round_count: int) -> Iterator[BeliefRecorder]:
        """Yield a recorder of one world's belief modes, for at most ``round_count`` rounds."""
        shape = self.observation_encoder.n_states, self.seats.n_actions
        self._belief_recorder = BeliefRecorder(shape, round_count, self.slots_per_world, self.clock)
        self.kernel_revision += 1
        try:
            yield self._belief_recorder
        finally:
            self._belief_recorder = None
            self.kernel_revision += 1

    def create_kernel_stages(self, part: BufferSlice) -> list[Stage]:
        """Return the stages that act, learn, and record any beliefs, for the buffer slice ``part``."""
        stages = super().create_kernel_stages(part)
        if self._belief_recorder:
            state: Any = select_stages(stages, Phase.ACT)[0].state
            stages += self._belief_recorder.create_stages(part, state)
        for field, option in self._scheduled_options.items() if self.learning else ():
            stages = option.create_stages(part, getattr(self.rule, field)) + stages
        return stages

    def begin_chunk(self, tick_count: int) -> int:
        for option in self._scheduled_options.values() if self.learning else ():
            tick_count = option.begin_chunk(tick_count)
        return tick_count

    def update_config(self, **changes: Any) -> None:
        if fixed := _FIXED_OPTIONS & changes.keys():
            raise ConfigError(f"{', '.join(fixed)} cannot change during a run; start a new run")
        self._require_learning()
        previous = self._world_options
        self._world_options = {name: previous[name] for name in previous.keys() - changes}
        try:
            super().update_config(**changes)
        except ConfigError:
            self._world_options = previous
            raise

    def set_world_configs(self, configs: Sequence[Any]) -> None:
        """Continue with the options of one of ``configs`` in each world."""
        self._world_options = {
            name: np.array([[getattr(config, name)] for config in configs])
            for name in PER_WORLD_OPTIONS
            if isinstance(getattr(self.config, name), float)
        }
        self.rule = self._create_rule(self.config)

    def freeze(self, epsilon: float | None = None) -> None:
        default_epsilon = self.seats.worlds.playing_epsilon
        is_softmax = self.config.temperature is not None and epsilon is None and default_epsilon > 0
        self.learning, self.rule = (
            False,
            self.rule._replace(
                epsilon=float(default_epsilon if epsilon is None else epsilon),
                log_decay=0.0,
                softmax=Flag(is_softmax),
            ),
        )

    def snapshot(self, agents: slice = slice(None), memory: bool = False) -> Snapshot:
        options = to_json(dict(self.config.without_functions(self.tick)))
        del options["discretiser"]
        options |= {
            name: options[name][agents]
            for name in PER_AGENT_OPTIONS
            if isinstance(options[name], list)
        }
        arrays = {"tables": self.tables[:, agents].copy(), "tick": np.array([self.tick])}
        return self._create_snapshot(agents, [options], arrays, self.config.discretiser)

    def export_actor(self, agent_spaces: AgentSpaces) -> torch.nn.Module:
        """Return the table as a linear layer on one-hot observations from ``agent_spaces``."""
        if not isinstance(agent_spaces.inputs, spaces.Discrete) or self.config.discretiser:
            return super().export_actor(agent_spaces)
        from rlmg_agents.networks.export import Actor
        from rlmg_agents.networks.modules import as_module

        table = self.tables[0, 0]
        weights = {"0.weight": table.T, "0.bias": np.zeros(table.shape[1])}
        return Actor(as_module(table.shape, weights), agent_spaces, table.shape[:1])

    @classmethod
    def load_snapshot(cls, snapshot: Snapshot, seats: Seats) -> Self:
        options: dict[str, Any] = snapshot.options[0] | {"initial_table": None}
        for name in PER_AGENT_OPTIONS:
            if isinstance(options[name], list):
                options[name] = np.resize(options[name], seats.shape[1])
        learners = cls(
            from_json(options | {"kind": "QLearning"}).replace(discretiser=snapshot.code), seats
        )
        saved = snapshot.arrays["tables"]  # Format 1 kept one world, and no axis for it.
        learners.restore(snapshot.arrays | {"tables": saved.reshape(-1, *saved.shape[-3:])})
        learners.rule = learners._create_rule(learners.config)  # Schedules follow the saved tick.
        return learners

    def inherited_state(self, agents: range) -> list[dict[str, Array]]:
        values = self.tables[0]
        row_counts = self.observation_encoder.get_state_counts(self.seats.shape[1])
        return [{"table": values[agent, : row_counts[agent]]} for agent in agents]

    def inherit(self, offspring: Mapping[int, dict[str, Array]]) -> None:
        values = self.tables
        row_counts = self.observation_encoder.get_state_counts(self.seats.shape[1])
        for agent, inherited_state in offspring.items():
            if len(inherited_state["table"]) == row_counts[agent]:
                values[:, agent, : row_counts[agent]] = inherited_state["table"]
        self.tables = values

    def _get_learnt_values(self) -> Array:
        return tables.get_entries(self._storage)

    def _create_rule(self, config: Any) -> QRule:
        schedules = config.get_schedules()
        self._scheduled_options = {
            "inverse_temperature" if name == "temperature" else name: ScheduledOption(
                config, name, self.clock, np.reciprocal if name == "temperature" else np.asarray
            )
            for name in schedules
        }
        """By the field of the rule that each writes to."""
        config = config.at_tick(max(self.tick - 1, 0))

        def get_values(name: str, convert: Callable[[Any], Any] = np.positive) -> Any:
            """Return one number, or an array with one for each slot."""
            value = self._world_options.get(name, getattr(config, name) or 0.0)
            if isinstance(value, tuple):
                validate_per_agent(name, value, self.seats)
            values = convert(np.array(value, np.float64))
            return self.to_slots(values) if values.ndim or name in schedules else float(values)

        return QRule(
            tables=self._storage,
            alpha=get_values("alpha"),
            gamma=get_values("gamma"),
            epsilon=get_values("epsilon"),
            log_decay=math.log(max(config.epsilon_decay, 1e-300)),
            epsilon_min=config.epsilon_min,
            inverse_temperature=get_values("temperature", np.reciprocal)
            if config.temperature
            else 1.0,
            softmax=Flag(config.temperature is not None),
            expected=Flag(config.target == "expected"),
        )
