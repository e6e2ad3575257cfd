"""Which way does selection push?

600 random genomes of each species train once, ten against ten. A selection gradient is the slope of
fitness, centred within each arena, on a gene's raw value, with the other genes held and both in
standard deviations. A finding needs mice's gradient to differ from hawks' in the published
direction. The verdicts are for the authors' rule, in which the gradient flows through the target.
"""

from functools import partial

import numpy as np
import pandas as pd

from rlmg_agents import DQN, DQN_GENES
from rlmg_agents.plots import GUIDE, SPECIES_COLOURS, label
from rlmg_baselines import analysis
from rlmg_baselines.analysis import Estimate
from rlmg_baselines.report.claims import Check, Claim, near
from rlmg_baselines.studies.evolution import AUTHORS, FINDINGS, either_way, interval
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables
from rlmg_envs.base.arrays import Array

_RULES = {"authors": AUTHORS.learner, "fixed_target": DQN()}
_GENES = [gene.name for gene in DQN_GENES]
_CONTRASTS = {"hawk": (1, 0), "mouse": (0, 1), "mice minus hawks": (-1, 1)}
_TOLERANCE = 0.2
"""Standard deviations of fitness per standard deviation of the gene: a small effect, by convention."""


def run(lab: Lab) -> Tables:
    size = lab.scale({"replicates": 60}, {"replicates": 4, "ticks": 300})
    return {
        rule: lab.evolve(
            f"gradients_{rule}", AUTHORS.replace(learner=options, generations=1, **size)
        ).table
        for rule, options in _RULES.items()
    }


def gradients(
    individuals: pd.DataFrame, gene: str, outcome: str = "fitness"
) -> dict[str, Estimate]:
    """For each species, and their difference. Errors are by a jackknife over the arenas."""
    columns, arenas = [*(f"u_{name}" for name in _GENES), outcome], individuals.replicate.unique()
    centred = individuals[columns] - individuals.groupby(["replicate", "species"])[
        columns
    ].transform("mean")
    parts = dict(iter(centred.groupby([individuals.replicate, individuals.species])))
    no_rows = centred[:0]
    products = [
        [
            (rows := parts.get((arena, name), no_rows).to_numpy()).T @ rows
            for name in ("hawk", "mouse")
        ]
        for arena in arenas
    ]
    return {
        name: analysis.jackknife(partial(_slope, _GENES.index(gene), weights), products)
        for name, weights in _CONTRASTS.items()
    }


def _slope(gene: int, weights: tuple[int, int], products: Array) -> float:
    """From ``[arena, species, column, column]``, in which the outcome is the last column."""
    coefficients = []
    for sums in products.sum(axis=0):
        raw = np.linalg.lstsq(sums[:-1, :-1], sums[:-1, -1])[0][gene]
        coefficients.append(raw * np.sqrt(sums[gene, gene] / sums[-1, -1]) if sums[-1, -1] else 0)
    return float(np.dot(weights, coefficients))


def _check(individuals: pd.DataFrame, gene: str) -> Check:
    what, side = "mice's gradient minus hawks'", FINDINGS[gene].side
    gap = gradients(individuals, gene)["mice minus hawks"]
    return side(what, gap) if side else near(what, gap, 0, _TOLERANCE)


def judge(tables: Tables) -> Claims:
    individuals = tables["authors"]
    for gene, (statement, published, _) in FINDINGS.items():
        yield Claim(
            f"{statement}, by selection among random genomes",
            published,
            "; ".join(
                f"{name} {interval(gradient)}"
                for name, gradient in gradients(individuals, gene).items()
            ),
            either_way(_check(individuals, gene), _check(individuals[~individuals.diverged], gene)),
        )


def draw(tables: Tables, page: Page) -> None:
    caption = "Selection gradients, with 95% intervals."
    axes = iter(page.figure("gradients", caption, 2, 2, size=(5, 3), sharex=True, sharey=True))
    rows = []
    for rule, individuals in tables.items():
        for outcome in "fitness", "score":
            panel, gene_gradients = (
                next(axes),
                {gene: gradients(individuals, gene, outcome) for gene in _GENES},
            )
            for shift, (species, colour) in zip(
                (-0.12, 0.12), SPECIES_COLOURS.items(), strict=True
            ):
                values = np.array([gene_gradients[gene][species].value for gene in _GENES])
                margins = values - [gene_gradients[gene][species].interval[0] for gene in _GENES]
                positions = np.arange(len(_GENES)) + shift
                panel.errorbar(
                    values, positions, xerr=margins, fmt="o", color=colour, label=species
                )
            panel.axvline(0, **GUIDE)
            title = f"{rule.replace('_', ' ')}: {individuals.diverged.mean():.1%} diverged"
            label(panel, f"slope of {outcome} on u", "", title, yticks=range(len(_GENES)))
            panel.set_yticklabels(_GENES)
            rows += [
                {"rule": rule, "outcome": outcome, "gene": gene}
                | {name: interval(gradient) for name, gradient in gene_gradients[gene].items()}
                for gene in _GENES
            ]
    page.tables[caption] = pd.DataFrame(rows)
