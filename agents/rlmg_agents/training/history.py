"""A training's scores and its learners' metrics, as one table."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from rlmg_agents.training.metrics import compute_means
from rlmg_agents.training.scores import ScoreRecorder
from rlmg_envs.core.policy_mapping import overlap
from rlmg_envs.core.rollout import PolicyGroup

if TYPE_CHECKING:
    import pandas as pd

WORLD_METRICS = "world_metrics"
"""The key in a history's ``attrs`` of the columns that describe a world, and so repeat by species."""
Readings = dict[int, list[dict[str, float]]]
"""By tick: the metrics of each of `list_rows`."""


def list_rows(groups: list[PolicyGroup]) -> list[tuple[str, int, range]]:
    """Return the species, the index in ``groups`` and the agents of each row in a window."""
    rows = (
        (name, index, overlap(members, group.seats.agents))
        for name, members in groups[0].seats.worlds.species.items()
        for index, group in enumerate(groups)
    )
    return [row for row in rows if row[2]]


def build_table(
    scores: ScoreRecorder, groups: list[PolicyGroup], readings: Readings, ticks: int
) -> pd.DataFrame:
    """Return the history of ``ticks`` ticks."""
    import pandas as pd

    ends = np.minimum(np.arange(scores.window, ticks + scores.window, scores.window), ticks)
    thousands, rows, tables = np.diff(ends, prepend=0) / 1000, list_rows(groups), []
    is_mixed = max(Counter(species for species, _, _ in rows).values()) > 1
    means = compute_means(*(array.sum(axis=1) for array in scores.world_metrics.get_totals()))
    world_metrics = dict(zip(scores.world_metrics.names, means.T, strict=True))
    for row, (species, group, agents) in enumerate(rows):
        columns: dict[str, Any] = {"tick": ends, "species": species}
        if is_mixed:
            columns["group"] = group
        for name in scores.measures:
            columns[name] = (
                scores.get_totals(name)[..., agents].sum(axis=2).mean(axis=1) / thousands
            )
        columns["mean_reward"] = columns["reward"] / (1000 * len(agents))
        if scores.worlds.episodic:
            counts, sums = scores.get_episode_sums()
            columns["episodes"] = episode_counts = counts.sum(axis=1)
            return_sums = sums[..., agents].mean(axis=2).sum(axis=1)
            columns["episode_return"] = return_sums / np.where(
                episode_counts, episode_counts, np.nan
            )
        metrics = pd.DataFrame(
            [readings[end][row] if end in readings else {} for end in ends.tolist()]
        )
        metrics = metrics.rename(columns={name: f"learner_{name}" for name in world_metrics})
        tables.append(pd.concat([pd.DataFrame(columns | world_metrics), metrics], axis=1))
    table = pd.concat(tables, ignore_index=True)
    table.attrs[WORLD_METRICS] = list(world_metrics)
    return table
