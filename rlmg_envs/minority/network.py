"""The game on a network: each player's payoff depends on its neighbourhood, itself included.

Links that many players have at the same offset, as in a ring or a lattice, are counted for a whole
block at once. The rest are listed player by player.
"""

from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import Block, alike, cast, places, read, read_indices, write_lanes
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import aligned_zeros, implements, inline
from rlmg_envs.compiled.lanes import LANES, bits, lane, lane_numbers, lowest_bit, padded, where
from rlmg_envs.compiled.memory import get
from rlmg_envs.compiled.references import as_constant
from rlmg_envs.compiled.stages import Phase, Split, Stage, StageKernel
from rlmg_envs.core.graphs import Graph
from rlmg_envs.core.rewards import select_by_action
from rlmg_envs.minority import rules
from rlmg_envs.minority.rules import MinorityState

_MAX_OFFSET_COUNT = 24
_HAS_MORE = 1 << _MAX_OFFSET_COUNT
CAPACITY_TOLERANCE = (
    1e-9  # A share of a capacity can fall this far short of its exact integer value.
)


class Neighbourhoods(NamedTuple):
    offsets: Array
    offset_count: int
    links: Array
    """``[player]``: a bit for each offset at which it has a neighbour, and `_HAS_MORE`."""
    starts: Array
    others: Array
    """``others[starts[player] : starts[player + 1]]`` are a player's remaining neighbours."""
    shares: Array
    """``[player]``: its neighbourhood's share of all players."""
    choices: Array
    """``[2, margin + world * player + margin]``: threads read one row while they write the other."""
    margin: int
    latest: Array
    """``[world]``: the row of the last round."""
    capacities: Array
    """``[world, resource]``, in that round."""

    def arrays(self) -> dict[str, Array]:
        return {"announced": self.choices, "latest": self.latest, "in_force": self.capacities}

    def create_stages(self, state: MinorityState) -> list[Stage]:
        """Return the stages that copy the players' resources to where their neighbours read them."""
        microseconds = state.choices.size * (len(self.offsets) / 10 + 0.1) / 1000
        submission, start = _CopyState(self, state.actions, 1), _CopyState(self, state.choices, 0)
        return [
            Stage(_copy_choices, Phase.SUBMIT, submission, Split.AGENTS, microseconds),
            Stage(_copy_choices, Phase.RESET, start),
        ]


class _CopyState(NamedTuple):
    network: Neighbourhoods
    source: Array
    row_offset: int
    """0 for the row of the last round, or 1 for that of the next."""


def create_neighbourhoods(graph: Graph, n_worlds: int, n_resources: int) -> Neighbourhoods:
    """Return the payoff model of ``graph``, for ``n_worlds`` worlds of ``n_resources`` resources."""
    n, gaps = graph.node_count, graph.targets - graph.sources
    counts = np.bincount(gaps + n, minlength=2 * n)
    offsets = np.r_[0, np.flatnonzero(2 * counts > n)[: _MAX_OFFSET_COUNT - 1] - n]
    links, is_other = np.ones(n, np.int32), ~np.isin(gaps, offsets)
    for bit, offset in enumerate(offsets):
        links[graph.sources[gaps == offset]] |= 1 << bit
    links[graph.sources[is_other]] |= _HAS_MORE
    margin = padded(int(np.abs(offsets).max()))
    return Neighbourhoods(
        offsets=offsets,
        offset_count=as_constant(len(offsets), 9),
        links=links,
        starts=np.searchsorted(graph.sources[is_other], np.arange(n + 1)),
        others=graph.targets[is_other].astype(np.uint32),
        shares=(graph.degrees + 1) / n,
        choices=aligned_zeros((2, padded(n_worlds * n) + 2 * margin), np.int32),
        margin=margin,
        latest=np.zeros(n_worlds, np.int64),
        capacities=np.zeros((n_worlds, n_resources)),
    )


@StageKernel
def _copy_choices(state: _CopyState, span: Span) -> None:
    network = state.network
    for world in range(span.world_start, span.world_stop):
        offset = (get(network.latest, world) ^ state.row_offset) * network.choices.shape[1]
        first = world * state.source.shape[1]
        for row in range(first + span.agent_start, first + span.agent_stop, LANES):
            count = first + span.agent_stop - row
            choices = read_indices(lane_numbers(), state.source, row, count)
            write_lanes(network.choices, offset + network.margin + row, count, choices)


@implements(rules.settle_round, Neighbourhoods)
def _settle_round(network: Neighbourhoods, state: MinorityState, world: int, period: int) -> None:
    rules.apply_capacities(state, world, period)  # For the observations that are public.
    network.latest[world] = 1 - network.latest[world]
    for resource in range(state.rules.n_resources):
        capacity = state.rules.capacities[period, resource]
        # A redundant store would invalidate the cache line in other threads.
        if network.capacities[world, resource] != capacity:
            network.capacities[world, resource] = capacity


@implements(rules.compute_loads, Neighbourhoods)
def _compute_loads(
    network: Neighbourhoods,
    state: MinorityState,
    world: int,
    row: int,
    count: int,
    resources: Block,
) -> Block:
    offset = get(network.latest, world) * network.choices.shape[1] + network.margin
    first = world * state.rules.n_agents
    links = cast(read(resources, network.links, row - first, count), np.int32)
    targets, loads = cast(resources, np.int32), alike(resources, 0, np.int32)
    for bit in range(network.offset_count):
        start = offset + row + get(network.offsets, bit)
        neighbours = cast(read(resources, network.choices, start, count), np.int32)
        loads = where(neighbours == targets, loads + ((links >> bit) & 1), loads)
    irregular = bits(links >= _HAS_MORE)
    while irregular:
        index, extra_count = lowest_bit(irregular), 0
        player, resource = row - first + index, lane(targets, index)
        for link in range(get(network.starts, player), get(network.starts, player + 1)):
            extra_count += (
                get(network.choices, offset + first + get(network.others, link)) == resource
            )
        loads = where(places(resources) == index, loads + extra_count, loads)
        irregular &= irregular - 1
    return cast(loads, np.int64)


@inline
def _compute_slack(
    network: Neighbourhoods,
    state: MinorityState,
    world: int,
    row: int,
    count: int,
    resources: Block,
) -> Any:
    """Return the spare capacity in each neighbourhood, and its share of all players."""
    share = read(resources, network.shares, row - world * state.rules.n_agents, count)
    capacity = select_by_action(network.capacities, world, state.rules.n_resources, resources)
    loads = cast(rules.compute_loads(network, state, world, row, count, resources), np.int32)
    return capacity * share - loads, share


@implements(rules.compute_wins, Neighbourhoods)
def _compute_wins(
    network: Neighbourhoods,
    state: MinorityState,
    world: int,
    row: int,
    count: int,
    resources: Block,
) -> Block:
    slack, _ = _compute_slack(network, state, world, row, count, resources)
    return where(slack >= -CAPACITY_TOLERANCE, 1.0, 0.0)


@implements(rules.compute_rewards, Neighbourhoods)
def _compute_rewards(
    network: Neighbourhoods,
    state: MinorityState,
    world: int,
    row: int,
    count: int,
    resources: Block,
) -> Block:
    slack, share = _compute_slack(network, state, world, row, count, resources)
    if state.rules.slack_reward:
        return state.rules.slack_reward * slack / where(share > 0.0, share, 1.0)
    return where(slack >= -CAPACITY_TOLERANCE, state.rules.win_reward, state.rules.loss_reward)
