"""What a simulation records."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from rlmg_agents.beliefs import belief_modes
from rlmg_envs.base.arrays import Array
from rlmg_envs.core.policy_mapping import overlap

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class TableSnapshot:
    """The Q-learners at one moment."""

    tables: Array
    """``[player, state, action]``"""
    states: Array
    """``[player]``"""

    @property
    def modes(self) -> Array:
        """``[player]``: its belief mode."""
        return belief_modes(self.tables, self.states)


class Samples(dict[str, Array]):
    """Arrays ``[sample, ...]`` by name."""

    rounds: Array
    """``[sample]``: the number of rounds played in this run."""


@dataclass(repr=False)
class RunRecord:
    """The data of a `Run`."""

    attendance: Array
    """``[round, resource]``"""
    group_attendance: Array
    """``[round, group, resource]``. A group with no players is left out."""
    beliefs: Array | None = None
    """``[round, state, action]``: Q-learners in each belief mode as the round began."""
    flows: Array | None = None
    """``[explored, from, to]``: moves between belief modes, summed over the rounds."""
    snapshots: dict[int, TableSnapshot] = field(default_factory=dict)
    """By the number of rounds played in this run."""
    groups: list[range] = field(default_factory=list)
    """The players of each group."""
    wealth: Array | None = None
    """``[player]``: summed rewards."""
    switches: Array | None = None
    """``[player]``: how often its action differed from its last in this run."""
    policy_changes: Array | None = None
    """``[player]``: how often its greedy choices, or its table, changed; else its switches."""
    choices: Array | None = None
    """``[round, player]``; -1 where it took no part. Continuous actions add their axes, with NaN."""
    mean_actions: Array | None = None
    """``[round, axis]``, for continuous actions, which have no attendance."""
    episode_ends: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """``[episode]``: the number of rounds played in this run when each episode ended."""
    labels: tuple[Any, ...] | None = None
    """``[player]``: its node in the game's graph, unless the nodes are 0 to N - 1."""
    metrics: dict[str, Array] = field(default_factory=dict)
    """``[round]``: each metric that the game names."""
    states: Samples | None = None
    """``[sample, ...]``: each field of the game's state."""
    memories: dict[int, Samples] = field(default_factory=dict)
    """By the index of a group of learners, ``[sample, player, ...]``: each of its arrays."""
    species: dict[str, range] = field(default_factory=dict)
    """The players of each species."""
    action_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By species."""

    def __repr__(self) -> str:
        n_rounds, n_actions = self.attendance.shape
        extras = [name for name, value in vars(self).items() if value is not None and len(value)]
        extras = [name for name in extras if name not in ("species", "action_names")]
        episodes = f", {len(self.episode_ends):,} episodes ended" if len(self.episode_ends) else ""
        return (
            f"<Run: {n_rounds:,} rounds, {sum(map(len, self.groups)):,} players, {n_actions:,} "
            f"actions{episodes}; has {', '.join(extras)}>"
        )

    @property
    def table(self) -> pd.DataFrame:
        """A row for each round: each resource's attendance, the metrics, and any ``episode``."""
        import pandas as pd

        table = pd.DataFrame(self.attendance).add_prefix("resource_").rename_axis("round")
        if self.mean_actions is not None:
            table = pd.DataFrame(self.mean_actions, table.index).add_prefix("mean_action_")
        table[list(self.metrics)] = pd.DataFrame(self.metrics, table.index)
        if len(self.episode_ends):
            table["episode"] = np.searchsorted(self.episode_ends, table.index, side="right")
        return table

    @property
    def player_table(self) -> pd.DataFrame:
        """A row for each player, indexed by its label: its number, group and recorded results."""
        import pandas as pd

        group_indices = np.repeat(range(len(self.groups)), [len(group) for group in self.groups])
        columns = {"player": np.arange(len(group_indices)), "group": group_indices}
        for name in "wealth", "switches", "policy_changes":
            if (values := getattr(self, name)) is not None:
                columns[name] = values
        labels = pd.Index(self.labels or columns["player"], name="label", tupleize_cols=False)
        return pd.DataFrame(columns, labels)

    def get_attendance_by_role(self) -> dict[str, tuple[Array, tuple[str, ...]]]:
        """Return ``attendance[round, action]`` and any action names, for each species.

        If the species have the same actions, or share a group, there is one entry, named "".
        """
        names = set(self.action_names.values())
        indices = {
            name: [index for index, group in enumerate(self.groups) if overlap(group, agents)]
            for name, agents in self.species.items()
        }
        if len(names) < 2 or sum(map(len, indices.values())) > len(self.groups):
            return {"": (self.attendance, names.pop() if len(names) == 1 else ())}
        return {
            species: (self.group_attendance[:, indices[species], : len(labels)].sum(axis=1), labels)
            for species, labels in self.action_names.items()
        }
