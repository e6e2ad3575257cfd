"""The forms of a ``players`` argument, and their conversion to ranges of agent indices."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, TypeAlias

from gymnasium import spaces

from rlmg_envs.base.config import ConfigError, unknown, validate_integer
from rlmg_envs.core.players import Players, Population
from rlmg_envs.core.worlds import Worlds

PolicySpec: TypeAlias = Players | Population
Mix: TypeAlias = PolicySpec | Sequence[tuple[PolicySpec, int | None]]
"""One kind of player, or ``(players, count)`` pairs. One count may be None, for the rest."""
PolicyMapping: TypeAlias = Mix | Mapping[str, Mix]
"""A mix for all unassigned agents, or a mix for each species."""


def overlap(seats: range, others: range) -> range:
    """Return the indices that are in both ranges."""
    return range(max(seats.start, others.start), min(seats.stop, others.stop))


def seating(
    worlds: Worlds, policy_mapping: PolicyMapping, taken: range = range(0)
) -> list[tuple[PolicySpec, range]]:
    """Return each policy with its agents, in index order, except the ``taken`` head of a species."""
    free = {
        name: seats[len(taken) :] if taken and taken.start in seats else seats
        for name, seats in worlds.species.items()
    }
    free = {name: seats for name, seats in free.items() if seats}
    if not isinstance(policy_mapping, Mapping):
        return _assign_agents(policy_mapping, _merge_ranges(worlds, list(free.values())))
    for name in policy_mapping:
        if name not in worlds.species:
            raise ConfigError(unknown("species", name, worlds.species))
        if name not in free:
            raise ConfigError(f"species {name} has no unassigned agents; omit its players")
    mixes = {**worlds.scripted(), **policy_mapping}
    if missing := [name for name in free if name not in mixes]:
        raise ConfigError(
            f"no players are given for {', '.join(missing)}; give players for every species"
        )
    return [group for name, seats in free.items() for group in _assign_agents(mixes[name], [seats])]


def is_scripted(policy_spec: PolicySpec, worlds: Worlds, agents: range) -> bool:
    """Whether ``policy_spec`` is among the game's own players of the species of ``agents``."""
    scripted = worlds.scripted()
    mixes = [scripted.get(name) for name, members in worlds.species.items() if agents[0] in members]
    pairs = mixes[0] if isinstance(mixes[0], list | tuple) else [(mixes[0], None)]
    return any(
        type(policy_spec) is type(players) and policy_spec == players for players, _ in pairs
    )


def get_spaces(worlds: Worlds, agent: int) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
    """Return the observation space and the action space of ``agent``."""
    return worlds.get_observation_space(agent), worlds.actions_of(agent)


def _merge_ranges(worlds: Worlds, spans: list[range]) -> list[range]:
    """Merge adjacent spans that have the same spaces, so that one population can fill them."""
    joined: list[range] = []
    for _, equal_spans in groupby(spans, key=lambda span: get_spaces(worlds, span.start)):
        for index, span in enumerate(equal_spans):
            adjoins = index > 0 and joined[-1].stop == span.start
            joined.append(range(joined.pop().start, span.stop) if adjoins else span)
    return joined


def _assign_agents(mix: Mix, spans: list[range]) -> list[tuple[PolicySpec, range]]:
    pairs: Sequence[Any] = mix if isinstance(mix, (list, tuple)) else [(mix, None)]
    for pair in pairs:
        is_pair = isinstance(pair, (list, tuple)) and len(pair) == 2
        policy_spec = pair[0] if is_pair else pair
        if (
            not is_pair
            or isinstance(policy_spec, type | str)
            or not isinstance(policy_spec, PolicySpec)
        ):
            raise ConfigError(
                f"{policy_spec!r:.80} cannot play; give players such as Random(), an object with "
                "an act() method, or a list of (players, count) pairs"
            )
    agent_count = sum(map(len, spans))
    counts = [None if count is None else validate_integer("count", count, 0) for _, count in pairs]
    rest = agent_count - sum(filter(None, counts))
    if rest < 0 or counts.count(None) > 1 or (rest and None not in counts):
        raise ConfigError(
            f"the counts {counts} do not sum to {agent_count} agents; make them add up, "
            "or give one of them as None for the rest"
        )
    groups, remaining = [], list(spans)
    for (policy_spec, _), count in zip(pairs, counts, strict=True):
        remaining_count = rest if count is None else count
        while remaining_count:
            seats, leftover = remaining[0][:remaining_count], remaining[0][remaining_count:]
            remaining[:1] = [leftover] if leftover else []
            groups.append((policy_spec, seats))
            remaining_count -= len(seats)
    return groups
