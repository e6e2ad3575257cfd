"""`evaluate_cross_play`: every policy against every other, with intervals and ratings."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import scipy

from rlmg_agents.runs.progress import Reporting, Shown, notify_progress
from rlmg_agents.training.intervals import estimate_mean
from rlmg_agents.training.training import evaluate
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, unknown
from rlmg_envs.core.game import Game
from rlmg_envs.core.policy_mapping import Mix, PolicySpec, seating
from rlmg_envs.core.worlds import Worlds
from rlmg_envs.wrappers.factory import Environment, create_worlds, is_factory

if TYPE_CHECKING:
    import pandas as pd

    from rlmg_agents.plots import Chart

Contestants: TypeAlias = Sequence[PolicySpec] | Mapping[str, PolicySpec]
"""A list of policies, or a dict of them by name."""

_DEFAULT_WORLD_COUNT, _DEFAULT_EPISODE_COUNT = 16, 32
_ELO_PER_LOGIT, _MEAN_ELO = 400 / np.log(10), 1500
_MAXIMUM_LABELED_SIZE = 10


class _Side(NamedTuple):
    """The policies of the rows or of the columns, and the agents that they play."""

    species: str
    agents: range
    policies: dict[str, PolicySpec]


@dataclass(frozen=True, repr=False, eq=False)
class CrossPlay:
    """The results of all matches. Intervals are Student's, at 95%."""

    samples: Array
    """``[side, row, column, sample]``: one agent's score in each episode or world; side 0 is the row."""
    species: tuple[str, str]
    """The species of the rows and of the columns."""
    names: tuple[list[str], list[str]]
    """The policies of the rows and of the columns."""
    unit: str
    """The unit of the scores."""

    def __repr__(self) -> str:
        return f"<CrossPlay: the row's {self.unit}>\n{self.scores}"

    @property
    def scores(self) -> pd.DataFrame:
        """The matrix of each row policy's mean score against each column policy."""
        import pandas as pd

        rows, columns = map(pd.Index, self.names)
        matrix = pd.DataFrame(self.samples[0].mean(axis=2), rows, columns)
        return matrix.rename_axis(index=self.species[0], columns=self.species[1])

    @property
    def table(self) -> pd.DataFrame:
        """For each match: ``row``, ``column``, the row's ``score``, ``low`` and ``high``, and the
        column's ``opponent_score``, ``opponent_low`` and ``opponent_high``."""
        import pandas as pd

        table = pd.DataFrame(product(*self.names), columns=["row", "column"])
        for prefix, samples in zip(("", "opponent_"), self.samples, strict=True):
            names = [prefix + name for name in ("score", "low", "high")]
            table[names] = estimate_mean(samples).reshape(3, -1).T
        return table

    @property
    def ratings(self) -> pd.DataFrame:
        """For each ``species`` and ``policy``, best first: its mean score against all opponents, as
        ``rating``, ``low`` and ``high``. Policies of one species also have an ``elo``."""
        import pandas as pd

        by_side = [self.samples[0].mean(axis=1), self.samples[1].mean(axis=0)]
        is_symmetric = self.species[0] == self.species[1]
        tables = []
        for side, samples in enumerate([np.mean(by_side, axis=0)] if is_symmetric else by_side):
            table = pd.DataFrame({"species": self.species[side], "policy": self.names[side]})
            table[["rating", "low", "high"]] = estimate_mean(samples).T
            if is_symmetric:
                table["elo"] = _fit_elo(self.samples)
            tables.append(table.sort_values("rating", ascending=False, kind="stable"))
        return pd.concat(tables, ignore_index=True)

    def plot(self) -> Chart:
        """Return a heat map of the `scores`, labeled with the half-widths of their intervals."""
        from rlmg_agents.plots import escape_text, panels

        means, lows, _ = estimate_mean(self.samples[0])
        inches = np.clip(0.75 * np.array(means.shape), 2.2, 7.5)
        figure, (axes,) = panels(size=(inches[1] + 3, inches[0] + 1.6))
        image = axes.imshow(means, aspect="auto")
        row_species, column_species = map(escape_text, self.species)
        figure.colorbar(image, label=f"the row's score\n({self.unit})")
        row_names, column_names = ([*map(escape_text, names)] for names in self.names)
        axes.set_yticks(range(len(row_names)), row_names)
        axes.set_xticks(range(len(column_names)), column_names, rotation=30, ha="right")
        axes.set(ylabel=row_species, xlabel=column_species)
        for (row, column), mean in np.ndenumerate(means):
            if max(means.shape) <= _MAXIMUM_LABELED_SIZE:
                margin, color = mean - lows[row, column], "wk"[int(image.norm(mean) > 0.6)]
                text = f"{mean:.4g}" + f"\n± {float(f'{margin:.2g}'):g}" * bool(np.isfinite(margin))
                axes.text(column, row, text, color=color, ha="center", va="center", fontsize=8)
        return figure


def evaluate_cross_play(
    environment: Environment,
    policies: Mapping[str, Contestants],
    ticks: int | None = None,
    seed: int | None = None,
    *,
    n_episodes: int | None = None,
    n_worlds: int | None = None,
    progress: Shown = None,
) -> CrossPlay:
    """Play every pair of ``policies``, frozen and from the same ``seed``, and return a `CrossPlay`.

    ``policies`` has a list, or a dict by name, for two species: the rows and the columns. With one
    species, the row policy plays its first half, and the column policy the rest. Other species are
    scripted. A match in ``environment`` lasts ``n_episodes``, by default 32, or else ``ticks``, in
    ``n_worlds`` worlds, by default 16 unless the environment exists already. ``progress`` counts matches.
    """
    if n_worlds is None:
        can_copy = isinstance(environment, Game) or is_factory(environment)
        n_worlds = _DEFAULT_WORLD_COUNT if can_copy else 1
    if ticks is None and n_episodes is None:
        n_episodes = _DEFAULT_EPISODE_COUNT
    seed = secrets.randbits(63) if seed is None else seed
    rows, columns = sides = _create_sides(create_worlds(environment), policies)
    pairs, results = list(product(rows.policies.values(), columns.policies.values())), []
    with Reporting(progress, "matches") as report:
        for row_policy, column_policy in pairs:
            players = _create_players(sides, row_policy, column_policy)
            match = evaluate(
                environment, players, ticks, seed, n_episodes=n_episodes, n_worlds=n_worlds
            )
            if ticks is None:
                scores = np.concatenate(match.episode_returns)
            else:
                scores = match.totals()[0] * 1000 / ticks
            results.append([scores[:, side.agents].mean(axis=1) for side in sides])
            notify_progress(report, len(results), len(pairs))
    samples = np.swapaxes(results, 0, 1).reshape(2, len(rows.policies), len(columns.policies), -1)
    unit = "reward per agent and " + ("episode" if ticks is None else "1,000 ticks")
    names = list(rows.policies), list(columns.policies)
    return CrossPlay(samples, (rows.species, columns.species), names, unit)


def _create_sides(worlds: Worlds, policies: Mapping[str, Contestants]) -> tuple[_Side, _Side]:
    if not (isinstance(policies, Mapping) and len(policies) in (1, 2)):
        raise ConfigError(
            f"policies={policies!r:.60}: give a dict with a list of policies for one or two of the "
            f"species {', '.join(worlds.species)}"
        )
    sides = []
    for species, contestants in policies.items():
        if species not in worlds.species:
            raise ConfigError(unknown("species", species, worlds.species))
        if not (isinstance(contestants, Mapping | list | tuple) and contestants):
            raise ConfigError(f"{species} has {contestants!r:.60}; give a list of policies")
        if isinstance(contestants, Mapping):
            named = {str(name): policy for name, policy in contestants.items()}
        else:
            named = {
                f"{i}: {type(policy).__name__}": policy for i, policy in enumerate(contestants)
            }
        sides.append(_Side(species, worlds.species[species], named))
    rows, columns = sides[0], sides[-1]
    if len(sides) == 1:
        if not (middle := len(rows.agents) // 2):
            raise ConfigError(f"{rows.species} has one agent; give policies for a second species")
        rows = rows._replace(agents=rows.agents[:middle])
        columns = columns._replace(agents=columns.agents[middle:])
    for pair in product(rows.policies.values(), columns.policies.values()):
        seating(worlds, _create_players((rows, columns), *pair))  # Refuse before the first match.
    return rows, columns


def _create_players(sides: tuple[_Side, _Side], *policies: PolicySpec) -> dict[str, Mix]:
    players: dict[str, list[tuple[PolicySpec, int | None]]] = {}
    for side, policy in zip(sides, policies, strict=True):
        players.setdefault(side.species, []).append((policy, len(side.agents)))
    return dict(players)


def _fit_elo(samples: Array) -> Array:
    """Return the Bradley-Terry ratings of the policies, on the Elo scale.

    The side with the higher score wins a sample. One extra draw for each pair keeps ratings finite.
    """
    row_wins = ((np.sign(samples[0] - samples[1]) + 1) / 2).sum(axis=2)
    wins = row_wins + (samples.shape[3] - row_wins).T + 0.5

    def compute_loss(logits: Array) -> tuple[float, Array]:
        differences = logits[:, None] - logits
        surprises = wins * scipy.special.expit(-differences)
        loss = -(wins * scipy.special.log_expit(differences)).sum()
        return loss, surprises.sum(axis=0) - surprises.sum(axis=1)

    logits: Array = scipy.optimize.minimize(compute_loss, np.zeros(len(wins)), jac=True).x
    return np.asarray(_MEAN_ELO + _ELO_PER_LOGIT * (logits - logits.mean()))
