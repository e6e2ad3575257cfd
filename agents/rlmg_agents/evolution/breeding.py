"""From one species' ranked generation to its children."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import quote

import numpy as np

from rlmg_agents.evolution import selection
from rlmg_agents.evolution.config import Evolution
from rlmg_agents.evolution.surrogate import Surrogate
from rlmg_agents.genes import Genome, draw_genome, mutate
from rlmg_agents.runs.files import Record
from rlmg_envs.base.arrays import Array


@dataclass(frozen=True)
class Child:
    genome: Genome
    parent: int = -1
    inherited_state: dict[str, Array] | None = None
    trial_count: int = 0
    mean_score: float = 0.0
    """The mean of the earlier trials of the same genome."""


Offspring: TypeAlias = dict[str, list[Child]]
"""By species."""


def create_offspring(
    config: Evolution,
    sizes: Mapping[str, int],
    parents: Record | None,
    key: tuple[int, int],
) -> tuple[Offspring, int]:
    """The children of a replicate and generation, and the seed of their training.

    All draws depend on ``key = (replicate, generation)`` alone, so a resumed run repeats them.
    """
    random = np.random.default_rng([config.seed, *key])
    seed = int(random.integers(2**63))
    if parents:
        return {species: breed_species(config, parents, species, random) for species in sizes}, seed
    genes = config.search_space
    return {
        s: [Child(draw_genome(genes, random)) for _ in range(n)] for s, n in sizes.items()
    }, seed


def simulate_drift(config: Evolution, sizes: Mapping[str, int], replicate: int) -> list[Offspring]:
    """Every generation of a replicate under neutral selection, which needs no training."""
    config, parents, generations = config.replace(selection="neutral"), None, []
    for generation in range(config.generations):
        generations.append(create_offspring(config, sizes, parents, (replicate, generation))[0])
        rows = [
            {"species": species, "rank": 0} | {f"u_{n}": u for n, u in child.genome.items()}
            for species, children in generations[-1].items()
            for child in children
        ]
        parents = Record({"rows": rows})
    return generations


def get_array_key(species: str, all_species: Iterable[str]) -> str:
    """Return the part of a record's array names that stands for ``species``.

    It is quoted only if it would otherwise read as a path under another of ``all_species``.
    """
    is_nested = any(species.startswith(f"{other}/") for other in all_species)
    return quote(species, safe="") if is_nested else species


def split_by_individual(record: Record, prefix: str) -> dict[int, dict[str, Array]]:
    """The arrays named ``prefix/NUMBER/...``, in one pass."""
    arrays: dict[int, dict[str, Array]] = {}
    for path, array in record.part(prefix).items():
        index, _, name = path.partition("/")
        arrays.setdefault(int(index), {})[name] = array
    return arrays


def breed_species(
    config: Evolution, generation: Record, species: str, random: np.random.Generator
) -> list[Child]:
    rows = [row for row in generation.facts["rows"] if row["species"] == species]
    genes = config.search_space
    elite_count = min(config.elite, len(rows) - 1)  # One child always mutates.
    genomes = [{gene.name: row[f"u_{gene.name}"] for gene in genes} for row in rows]
    elite, parents = _select_parents(
        config, np.array([row["rank"] for row in rows]), elite_count, random
    )
    array_key = get_array_key(species, {row["species"] for row in generation.facts["rows"]})
    inherited = split_by_individual(generation, f"heritage/{array_key}")
    children = []
    for parent in elite:
        row = rows[parent]
        history = (row["lives"], row["mean_score"]) if config.rescore else ()
        children.append(Child(genomes[parent], parent, inherited.get(parent), *history))
    if config.adaptive_steps and parents:
        spreads = [np.std([genomes[parent][gene.name] for parent in parents]) for gene in genes]
        genes = tuple(g.widened(spread / 2) for g, spread in zip(genes, spreads, strict=True))
    model = generation.part(f"surrogate/{array_key}")
    mutate_genome = Surrogate(genes, **model).mutate if model else mutate
    for parent in parents:
        genome = genomes[parent]
        if config.crossover and random.random() < config.crossover:
            pair = genome, genomes[parents[random.integers(len(parents))]]
            genome = {name: pair[random.integers(2)][name] for name in genome}
        children.append(Child(mutate_genome(genome, genes, random), parent, inherited.get(parent)))
    return children


def _select_parents(
    config: Evolution, ranks: Array, elite_count: int, random: np.random.Generator
) -> tuple[list[int], list[int]]:
    """The elite, and the parent of each other child."""
    n = len(ranks)
    order = (random.random(n) if config.selection == "neutral" else ranks).argsort()
    if config.selection == "tournament":
        parent_ranks = selection.select_by_tournament(
            n, n - elite_count, config.tournament_size, random
        )
    else:
        parent_ranks = selection.select_by_rank(n, n - elite_count)
    return order[:elite_count].tolist(), order[parent_ranks].tolist()
