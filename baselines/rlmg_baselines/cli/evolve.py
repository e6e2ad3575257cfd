"""``rlmg evolve``."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any

from rlmg_agents import Evolution, Gene, StorageError, evolve
from rlmg_agents.evolution.loop import get_champion_paths
from rlmg_agents.evolution.search_space import find_controlled_options
from rlmg_agents.evolution.trials import Trials
from rlmg_agents.runs.jobs import StoredOnly
from rlmg_agents.runs.run_directory import RunDirectory
from rlmg_agents.runs.settings import Absent, walk_settings
from rlmg_baselines.cli import command
from rlmg_baselines.cli.command import Command, Context
from rlmg_baselines.cli.console import show_table
from rlmg_baselines.report.evolution import (
    describe,
    describe_recommendation,
    tabulate_first_and_last,
)
from rlmg_baselines.report.html import Section, write_report
from rlmg_envs.base.config import ConfigError

# No genes, so that their options do not become flags and shadow the learner's.
_DEFAULTS = Evolution(genes=())


def configure(settings: Evolution, options: Mapping[str, Any]) -> Evolution:
    """Return ``settings`` with ``options`` applied. A stored run's ``settings`` keep their genes."""
    options, genes = dict(options), None if settings is _DEFAULTS else settings.genes
    tables = options.pop("genes", [])
    evolution_options = {
        name: options.pop(name) for name in Evolution.model_fields if name in options
    }
    # A stored learner sets every option. Keep only the non-default ones, as set options do not evolve.
    fields = type(settings.learner).model_fields
    chosen = {name: value for name, value in settings.learner if value != fields[name].default}
    learner = settings.learner.create_lenient(**chosen)
    settings = settings.replace(genes=(), **{"learner": learner} if genes is not None else {})
    settings = command.configure(settings, evolution_options)
    evolving = {gene.name for gene in type(settings.learner).genes}
    evolving &= type(settings.learner).model_fields.keys()
    paths = {f"learner.{name}" if name in evolving else name: e for name, e in options.items()}
    settings = command.configure(settings, paths)
    if genes is None:
        settings = settings.replace(genes=None)
        genes = settings.search_space
    elif fixed_options := settings.learner.model_fields_set - chosen.keys():
        genes = tuple(
            g for g in genes if not find_controlled_options(g, learner, genes) & fixed_options
        )
    return settings.replace(
        learner=settings.learner, genes=_apply_gene_tables(genes, tables, settings)
    )


def _apply_gene_tables(genes: tuple[Gene, ...], tables: Any, settings: Evolution) -> list[Gene]:
    """Each ``[[genes]]`` table changes the gene of its name, or adds one."""
    space, named = {gene.name: gene for gene in genes}, set()
    for changes in tables if isinstance(tables, list) else [tables]:
        if not isinstance(changes, dict) or "name" not in changes:
            raise ConfigError(f"genes has {changes!r}; write each as a [[genes]] table with a name")
        default_gene = space.get(changes["name"])
        space[changes["name"]] = (
            default_gene.replace(**changes) if default_gene else Gene(**changes)
        )
        named.add(changes["name"])
    # A changed gene may leave another without effect, as a single hidden layer does later_width.
    all_genes = list(space.values())
    return [
        gene
        for gene in all_genes
        if not named
        or gene.name in named
        or find_controlled_options(gene, settings.learner, all_genes)
    ]


def run(settings: Evolution, context: Context) -> None:
    evolved = evolve(
        settings, out=context.out, executor=context.executor, progress=context.bars("generations")
    )
    # A run made in Python has no matches yet, and they are quick, so even a report plays them.
    executor = None if isinstance(context.executor, StoredOnly) else context.executor
    # `evolve` has compared the sources already.
    with RunDirectory(
        context.out, settings, assume_unchanged=True, length_option="generations"
    ) as run_directory:
        section, bar = Section("evolution", "Evolution"), context.bars("champions' matches")
        # A stored game lacks any graph or function that it was given, and then cannot be played.
        is_incomplete = any(isinstance(part, Absent) for _, part, _ in walk_settings(settings.game))
        has_matches = settings.game and not is_incomplete
        describe(
            section,
            evolved,
            Trials(evolved, run_directory, executor, bar) if has_matches else None,
        )
        recommendation_section = Section("recommendation", "Recommended settings")
        # Likewise, a stored function cannot be called, but its results may be stored.
        lacks_code = any(isinstance(part, Absent) for _, part, _ in walk_settings(settings))
        for species in evolved.species if settings.preset == "tuning" else ():
            with suppress(StorageError) if lacks_code else nullcontext():
                result = evolved.recommend(
                    species,
                    executor=StoredOnly() if lacks_code else executor,
                    progress=context.bars("retraining") or False,
                    run_directory=run_directory,
                )
                describe_recommendation(recommendation_section, species, result)
        write_report(
            run_directory,
            "rlmg evolve",
            [recommendation_section, section] if recommendation_section.tables else [section],
        )
    caption, means = tabulate_first_and_last(evolved)
    show_table(means, caption)
    last = settings.generations - 1
    champions = evolved.table.query(f"generation == {last} and replicate == 0 and rank == 0")
    for row in champions.itertuples():
        file = context.out / get_champion_paths(evolved, 0, last)[row.species]
        print(f"Champion, scoring {row.score:.4g} with {row.parameters:,} parameters: {file}")
    if n_diverged := evolved.table.diverged.sum():
        print(f"{n_diverged} learners diverged, and generations.csv flags them.")
    for caption, table in recommendation_section.tables.items():
        show_table(table, caption)
    if recommendation_section.tables:
        print(f"{recommendation_section.introduction}\n\n{recommendation_section.listing}\n")


main = Command("evolve", _DEFAULTS, run, {"genes": ""}, configure, distributes=True)
