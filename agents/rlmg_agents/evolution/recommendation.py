"""The settings that an evolution recommends, retrained on new seeds beside the defaults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy

from rlmg_agents.evolution.config import Evolution
from rlmg_agents.evolution.evaluation import FitnessEvaluation, open_worlds
from rlmg_agents.genes import Gene
from rlmg_agents.learners import Learner
from rlmg_agents.networks.population import DivergedError
from rlmg_agents.runs.files import Record
from rlmg_agents.runs.settings import get_code_name, is_code, to_minimal_json, walk_settings
from rlmg_agents.training.intervals import estimate_mean
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.class_names import is_ours
from rlmg_envs.base.config import Config

if TYPE_CHECKING:
    import pandas as pd

_SIGNIFICANT_DIGITS = 3


@dataclass(frozen=True, repr=False, eq=False)
class Recommendation:
    """Evolved settings of one species, and how they compare with the defaults on new seeds."""

    learner: Learner
    """The recommended settings."""
    samples: Array
    """``[recommended or default, seed]``: the scores, which are NaN where a network diverged."""
    unit: str
    """The unit of the scores."""
    genes: pd.DataFrame
    """See `Evolved.summarize_genes`."""
    code: str
    """A program that trains the recommended settings."""

    def __repr__(self) -> str:
        tables = (
            table.to_string(index=False, float_format="{:.5g}".format)
            for table in (self.table, self.genes)
        )
        return "\n\n".join([self.verdict, *tables, self.code])

    @property
    def table(self) -> pd.DataFrame:
        """The mean ``score`` of each of the ``settings`` and of their difference on the same seeds,
        with its 95% interval from ``low`` to ``high``, and the number of runs that ``diverged``."""
        import pandas as pd

        rows = []
        samples = *self.samples, self.samples[0] - self.samples[1]
        for name, values in zip(("recommended", "default", "difference"), samples, strict=True):
            finite = values[np.isfinite(values)]
            estimate = estimate_mean(finite) if finite.size else [np.nan] * 3
            rows.append((name, *estimate, len(values) - len(finite)))
        return pd.DataFrame(rows, columns=["settings", "score", "low", "high", "diverged"])

    @property
    def verdict(self) -> str:
        """Whether the recommended settings are better than the defaults, worse, or indistinguishable."""
        recommended, default, difference = self.table.itertuples()
        if recommended.diverged > default.diverged:
            finding = "diverge more often than the defaults, so keep the defaults"
        elif difference.low > 0:
            finding = "score higher than the defaults"
        elif difference.high < 0:
            finding = "score lower than the defaults, so keep the defaults"
        else:
            finding = "cannot be told apart from the defaults"
        seed_count = self.samples.shape[1]
        return (
            f"Retrained on {seed_count} new seeds for as long as one trial, the recommended "
            f"settings {finding}."
        )


def score_retraining(
    config: Evolution, players: Mapping[str, Learner], species: str, seed: int
) -> Record:
    """Train ``players`` as `train` would, and return the mean score of ``species``."""
    with open_worlds(config, config.n_worlds) as worlds:
        run = FitnessEvaluation(config, worlds, players, seed)
        try:
            run.train()
            return Record({"score": float(run.compute_scores()[worlds.species[species]].mean())})
        except DivergedError:
            return Record({"score": np.nan})


def round_value(gene: Gene, value: float) -> float:
    """Round the ``value`` of ``gene`` for reading, within its bounds. A discount keeps its horizon."""
    if isinstance(value, int):
        return value
    scale = abs(1 - value if gene.scale == "horizon" else value) or 1
    low, high = gene.extremes()
    return min(max(round(value, _SIGNIFICANT_DIGITS - 1 - int(np.log10(scale) // 1)), low), high)


def estimate_importance(table: pd.DataFrame, genes: Sequence[Gene]) -> Array:
    """Return ``[share, p_value]`` for each of ``genes``, from the individuals in ``table``.

    The rank of the score is regressed on a cubic in the rank of each gene, with an intercept for each
    generation. Ranks keep the fit flexible where the population has converged. A gene's share is the
    adjusted fraction of the variance that only it explains, and its p-value is that of the F-test.
    A small search gets a lower degree, and NaN if it has no more individuals than genes.
    """
    generations = table.groupby(["replicate", "generation"])
    ranks = table[["score", *(f"u_{gene.name}" for gene in genes)]].rank(pct=True).to_numpy()
    degree = np.clip((len(table) - generations.ngroups) // (2 * len(genes) or 1), 1, 3)
    powers = (ranks[..., None] - 0.5) ** np.arange(1, degree + 1)
    for rows in generations.indices.values():
        powers[rows] -= powers[rows].mean(axis=0)
    targets, inputs = powers[:, 0, 0], powers[:, 1:]

    def fit(columns: Array) -> tuple[float, int]:
        matrix = columns.reshape(len(targets), -1)
        weights, _, rank, _ = np.linalg.lstsq(matrix, targets, rcond=1e-9)
        return float(((targets - matrix @ weights) ** 2).sum()), int(rank)

    residual, rank = fit(inputs)
    freedom, results = len(targets) - generations.ngroups - rank, np.full((len(genes), 2), np.nan)
    for index in range(len(genes) if freedom > 0 and residual else 0):
        other_residual, other_rank = fit(np.delete(inputs, index, axis=1))
        if term_count := rank - other_rank:
            gain, chance_gain = other_residual - residual, term_count * residual / freedom
            p_value = scipy.stats.f.sf(gain / chance_gain, term_count, freedom)
            results[index] = max(gain - chance_gain, 0) / (targets**2).sum(), p_value
    return results


def format_program(config: Evolution, players: Mapping[str, Learner]) -> str:
    """Return Python source that trains ``players`` as one trial of ``config`` does."""
    imports: dict[str, set[str]] = {"rlmg_agents": {"train"}}
    for _, value, _ in walk_settings([config.game, dict(players)]):
        if isinstance(value, Config) and (module := type(value).__module__) != "__main__":
            module = module.partition(".")[0] if is_ours(type(value)) else module
            imports.setdefault(module, set()).add(type(value).__name__)
    lines = [f"from {key} import {', '.join(sorted(names))}" for key, names in imports.items()]
    lines += ["", "players = {"]
    lines += [f"    {name!r}: {_format_value(learner)}," for name, learner in players.items()]
    arguments = f"{_format_value(config.environment)}, players, ticks={config.ticks}"
    arguments += f", n_worlds={config.n_worlds}" * (config.n_worlds > 1)
    lines += ["}", f"training = train({arguments}, seed=0)", "print(training.history().tail())"]
    return "\n".join(lines)


def _format_value(value: object) -> str:
    if isinstance(value, Config):
        names = [name for name in to_minimal_json(value) if name != "kind"]
        options = (f"{name}={_format_value(getattr(value, name))}" for name in names)
        return f"{type(value).__name__}({', '.join(options)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {_format_value(item)}" for k, item in value.items()) + "}"
    if isinstance(value, list | tuple | np.ndarray):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, np.generic):
        return repr(value.item())
    if is_code(value):
        return get_code_name(value).replace("lambda", "your_function")
    return repr(value if isinstance(value, int | float | None) else str(value))
