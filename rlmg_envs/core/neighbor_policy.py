"""Policies that respond to the last actions of their neighbours, whatever the game's observation."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import Config, ConfigError
from rlmg_envs.compiled.blocks import Block, alike, cast, pick, read_lanes, write_lanes
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import inline
from rlmg_envs.compiled.lanes import LANES, where
from rlmg_envs.compiled.memory import get
from rlmg_envs.compiled.rng import Purpose, below, derive
from rlmg_envs.compiled.stages import Phase, Split, Stage, StageKernel
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.game import GameWorlds
from rlmg_envs.core.graphs import Graph
from rlmg_envs.core.kernel_policy import KernelPolicy
from rlmg_envs.core.players import Seats


class NeighborState(NamedTuple):
    """What the kernel of a `NeighborPolicy` reads and writes."""

    offsets: Array
    """``[agent + 1]`` into `targets`. Empty without a graph, where all others are neighbours."""
    targets: Array
    degree: int
    """The number of neighbours if all agents have the same, which saves reading `offsets`; else -1."""
    last_actions: Array
    """``[world, agent]``, for all worlds and agents of the game."""
    ages: Array
    """``[world]``: steps in its episode."""
    clock: Array
    keys: Array
    """Like `actions`, it starts at the policy's first world."""
    actions: Array
    stride: int
    first_world: int
    first_agent: int
    agent_count: int


@inline
def _find_edges(state: NeighborState, agents: Block) -> tuple[Block, Block]:
    """Return the index of each agent's first edge, and its number of edges."""
    if state.degree >= 0:
        return agents * state.degree, alike(agents, state.degree, np.int64)
    starts = cast(pick(agents, state.offsets), np.int64)
    return starts, cast(pick(agents + 1, state.offsets), np.int64) - starts


@inline
def count_neighbors(state: NeighborState, agent: int) -> Any:
    return _find_edges(state, agent)[1]


@inline
def get_neighbor(state: NeighborState, agents: Block, indices: Block) -> Block:
    """Return the neighbour with each of ``indices`` among those of each of ``agents``."""
    if state.offsets.size:
        return cast(pick(_find_edges(state, agents)[0] + indices, state.targets), np.int64)
    return where(indices >= agents, indices + 1, indices)


@inline
def sample_neighbors(state: NeighborState, agents: Block, draws: Block) -> Block:
    """Return a uniform neighbour of each of ``agents``, or itself, by the high half of ``draws``."""
    counts = _find_edges(state, agents)[1]
    indices = cast(below(draws >> np.uint64(32), cast(counts, np.uint64)), np.int64)
    return where(counts > 0, get_neighbor(state, agents, indices), agents)


class _CopyState(NamedTuple):
    source: Array
    target: Array
    ages: Array
    clock: Array
    """Nothing is copied before a world's or the policy's first step."""


@StageKernel
def _copy_rows(state: _CopyState, span: Span) -> None:
    agent_count = state.source.shape[1]
    for world in range(span.world_start, span.world_stop):
        stop = (world + 1) * agent_count if get(state.ages, world) or get(state.clock, 0) else 0
        for start in range(world * agent_count, stop, LANES):
            count = stop - start
            write_lanes(state.target, start, count, read_lanes(state.source, start, count))


class NeighborPolicy(KernelPolicy):
    """Keeps each buffer named in ``history`` from the last step, as policies overwrite the actions."""

    has_independent_worlds = True

    def __init__(self, config: Config, seats: Seats) -> None:
        super().__init__(config, seats)
        worlds, name = seats.worlds, type(config).__name__
        if not isinstance(worlds, GameWorlds) or worlds.refills or worlds.buffers.masks is not None:
            raise ConfigError(
                f"{name} needs a game with no births or action masks; choose other players"
            )
        if len({worlds.n_actions(agents.start) for agents in worlds.species.values()}) > 1:
            raise ConfigError(
                f"{name} needs the same actions for all species; choose other players"
            )
        self.worlds = worlds
        self.history = {"actions": np.zeros_like(worlds.buffers.actions)}

    @property
    def graph(self) -> Graph | None:
        """The game's graph, which a curriculum may replace."""
        return self.worlds.game.graph()

    @abstractmethod
    def create_act_stage(self, part: BufferSlice, state: NeighborState) -> Stage:
        """Return the `Phase.ACT` stage for ``part``, which fills ``state.actions`` and advances `clock`."""

    def create_kernel_stages(self, part: BufferSlice) -> list[Stage]:
        seats, graph, worlds = self.seats, self.graph, self.seats.index[0]
        # Outside a rollout, the game's buffers still hold the last step when a policy acts.
        phase = Phase.LEARN if part.environment else Phase.ACT
        stages, ages = [], self.worlds.ages[worlds]
        for name, array in self.history.items():
            copy = _CopyState(
                getattr(self.worlds.buffers, name)[worlds], array[worlds], ages, self.clock
            )
            stages.append(part.create_stage(_copy_rows, phase, copy, 0.2, Split.WORLDS))
        # An agent without neighbours reads the entry after the last edge.
        edges = (graph.offsets, np.append(graph.targets, 0)) if graph else ([], [])
        degrees = graph.degrees if graph else np.array([self.worlds.n_agents - 1])
        state = NeighborState(
            offsets=np.array(edges[0], np.uint32),
            targets=np.array(edges[1], np.uint32),
            degree=-1 if np.ptp(degrees) else int(degrees[0]),
            last_actions=self.history["actions"],
            ages=self.worlds.ages,
            clock=self.clock,
            keys=derive(seats.keys, Purpose.CHOICE, seats.agents.start),
            actions=part.flatten(part.buffers.actions),
            stride=part.stride,
            first_world=worlds.start,
            first_agent=seats.agents.start,
            agent_count=seats.shape[1],
        )
        return [*stages, self.create_act_stage(part, state)]

    def state(self) -> dict[str, Array]:
        return super().state() | self.history

    def restore(self, state: dict[str, Array]) -> None:
        super().restore(state)
        for name, array in self.history.items():
            array[...] = state[name]
