"""An evolution's section of a report."""

import pandas as pd
from matplotlib.figure import Figure

from rlmg_agents import DivergedError, Evolved, Recommendation, Training
from rlmg_agents.evolution.figures import (
    colour_of,
    genes_figure,
    lineage_figure,
    pareto_figure,
    scores_figure,
)
from rlmg_agents.evolution.trials import Trials
from rlmg_agents.plots import band, escape_text, label, panels
from rlmg_baselines.report.html import Section
from rlmg_envs.rendering.animation import gif

_SCRIPTED_MATCH_COUNT, _CROSS_PLAY_SIZE, _FRAMES = 12, 6, 125
_GENE_MEANS = "A gene is averaged on the scale on which it mutates."
_MATCH_UNIT = "reward per agent and 1,000 ticks"


def tabulate_first_and_last(evolved: Evolved) -> tuple[str, pd.DataFrame]:
    """Return a caption, and each species' means in its first and its last generation."""
    table = evolved.table
    ends = table[table.generation.isin([0, table.generation.max()])]
    groups = ends.groupby(["species", "generation"])
    gene_means = {
        gene.name: groups[f"u_{gene.name}"].mean().map(gene.apply_scale)
        for gene in evolved.config.search_space
    }
    means = pd.DataFrame(
        {"parameters": groups["parameters"].mean(), **gene_means, "score": groups["score"].mean()}
    ).T
    means.columns = [f"{species}, generation {generation}" for species, generation in means.columns]
    caption = (
        f"Means in the first and the last generation. {_GENE_MEANS} Score is {evolved.score_unit}."
    )
    return caption, means.reset_index(names="mean")


def describe_recommendation(section: Section, species: str, result: Recommendation) -> None:
    """Add the ``result`` for ``species`` to ``section``: its verdict, tables and program."""
    section.introduction += f"Species {species}: {result.verdict} "
    section.tables[f"{species}, retrained: {result.unit}, with 95% intervals."] = result.table
    caption = (
        f"{species}: each gene's recommended value. Low and high span 80% of the last generation, "
        "and need not contain it. Importance is the share of the variance in rank that only this "
        "gene explains; trust it if p_value is below 0.05. Both are nan unless the search had more "
        "individuals than genes. Layers include the output layer."
    )
    section.tables[caption] = result.genes
    section.listing = result.code


def trials_figure(scripted: pd.DataFrame, crossed: pd.DataFrame) -> Figure:
    groups = list(scripted.groupby("species"))
    figure, axes = panels(1, len(groups) + 1, (4, 3.3))
    for panel, (species, part) in zip(axes, groups, strict=False):
        band(panel, part, "generation", "score", color=colour_of(species))
        label(
            panel,
            "generation",
            _MATCH_UNIT,
            f"{escape_text(species)} champion among scripted players",
        )
    matrix = crossed.pivot(index="generation", columns="rival", values="score")
    figure.colorbar(axes[-1].imshow(matrix, origin="lower"), label=_MATCH_UNIT)
    ticks = range(len(matrix))
    label(
        axes[-1],
        f"{escape_text(groups[-1][0])} rival's generation",
        f"{escape_text(groups[0][0])}'s generation",
        "cross-play",
    )
    axes[-1].set(xticks=ticks, yticks=ticks, xticklabels=matrix.columns, yticklabels=matrix.index)
    return figure


def describe(
    section: Section,
    evolved: Evolved,
    trials: Trials | None,
    control: pd.DataFrame | None = None,
) -> None:
    """Add an evolution's figures to a section; with ``trials``, its champions' matches too."""
    config, table, name = evolved.config, evolved.table, section.name
    section.settings[name] = config
    section.figures[f"{name}_genes"] = (
        genes_figure(table, config.search_space, control),
        f"Each gene's mean, between its bounds. {_GENE_MEANS} "
        + "Bands are one standard error across replicates. " * (config.replicates > 1)
        + "Dotted lines are the neutral control." * (control is not None),
    )
    section.figures[f"{name}_scores"] = (
        scores_figure(table, evolved.score_unit),
        "Scores in each generation. Where individuals share a world, they are relative to the rest.",
    )
    section.figures[f"{name}_lineage"] = (
        lineage_figure(table),
        "The first replicate's lineage: each point is an individual, joined to its parent.",
    )
    section.figures[f"{name}_pareto"] = (
        pareto_figure(table, evolved.score_unit),
        "Score against size, for every individual.",
    )
    fronts = pd.concat([evolved.front(species) for species in evolved.species])
    columns = ["species", "parameters", "score", "generation", "individual"]
    caption = "The Pareto front of the first replicate, of score against size."
    caption += f" Score is {evolved.score_unit}."
    section.tables[caption] = fronts.reindex(columns=columns)
    if trials is None:
        return
    scripted = trials.against_scripted(trials.generations(_SCRIPTED_MATCH_COUNT))
    crossed = trials.cross_play(trials.generations(_CROSS_PLAY_SIZE))
    section.figures[f"{name}_trials"] = (
        trials_figure(scripted, crossed),
        "Frozen champions against scripted players, and against other generations' champions "
        "in the first replicate.",
    )
    champions = {species: evolved.champion(species) for species in trials.species}
    match = Training(trials.game, champions, config.seed)
    try:
        animation = gif(match.render() for _ in match.play(_FRAMES))
    except DivergedError:  # Only if the whole last generation diverged, which the table flags.
        return
    section.figures[f"{name}_champions"] = (
        animation,
        "The last champions of the first replicate, controlling every agent.",
    )
