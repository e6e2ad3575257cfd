"""One generation: genomes become learners, which are trained, scored and ranked."""

import numbers

import numpy as np

from rlmg_agents.evolution import selection
from rlmg_agents.evolution.breeding import Child, Offspring, get_array_key
from rlmg_agents.evolution.config import Evolution
from rlmg_agents.evolution.costs import CostModel
from rlmg_agents.evolution.evaluation import open_worlds
from rlmg_agents.evolution.population import Individual, PopulationEvaluator
from rlmg_agents.evolution.search_space import apply_genes
from rlmg_agents.evolution.surrogate import HISTORY_SIZE, Surrogate, fit_surrogate
from rlmg_agents.genes import express
from rlmg_agents.runs.files import Record
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.wrappers.worlds import ExternalWorlds

_RESERVED_COLUMNS = {"replicate", "generation", "species", "individual", "parent", "parameters"}
_RESERVED_COLUMNS |= {"cost", "score", "lives", "mean_score", "fitness", "rank", "diverged"}


class GenerationRunner:
    """Runs any generation of ``config``. Its constructor raises every error that can be foreseen."""

    def __init__(self, config: Evolution) -> None:
        _validate_genes(config)
        with open_worlds(config, 1) as worlds:
            self.config, self.evaluator = config, PopulationEvaluator(config, worlds)
            worlds.reset(0)
            sizes = self.evaluator.sizes
            self._costs = {species: CostModel(config, worlds, species) for species in sizes}
        size = max(sizes.values())
        if config.search_space and config.differs_from_preset("elite") and config.elite >= size:
            remedy = f"would leave none of a population of {size} to mutate; lower it"
            config.refuse_unused("elite", config.elite, remedy)
        self.env_class = type(worlds.env.unwrapped) if isinstance(worlds, ExternalWorlds) else None
        """The class of a third-party environment."""
        has_changed = config.inherit_weights or config.selection == "neutral"
        self.version = int(has_changed or sizes != self.evaluator.agent_counts)
        """Of the jobs that run a generation. It is 0 where format 1's results still hold."""

    def __reduce__(self) -> tuple[object, ...]:
        return GenerationRunner, (self.config,)  # A third-party environment need not pickle.

    def run_generation(self, offspring: Offspring, seed: int, history: Record) -> Record:
        """Return a row for each child, the champions, the Pareto front and any inherited states.

        With a surrogate, it also has the model and the extended ``history`` of earlier individuals.
        """
        genes = self.config.search_space
        sizes: dict[str, list[dict[str, float]]] = {species: [] for species in offspring}
        members: dict[str, list[Individual]] = {species: [] for species in offspring}
        for species, children in offspring.items():
            for child in children:
                learner = apply_genes(self.config.learner, express(child.genome, genes))
                sizes[species].append(size := self._costs[species].measure_size(learner))
                parameters = int(size["parameters"])
                members[species].append(
                    Individual(species, learner, parameters, child.inherited_state)
                )
        crowd_measures = self.evaluator.evaluate(members, seed)
        record = Record({"rows": [], "champions": {}, "front": {}})
        record.facts["is_episodic"] = self.evaluator.is_episodic
        random = np.random.default_rng(seed)
        for species, children in offspring.items():
            costs = self._costs[species].normalize(np.array([s["cost"] for s in sizes[species]]))
            columns = self._rank_members(members[species], children, costs, random)
            for index, child in enumerate(children):
                row = {"species": species, "individual": index, "parent": child.parent}
                row |= sizes[species][index] | {n: c.item(index) for n, c in columns.items()}
                row |= crowd_measures | express(child.genome, genes)
                record.facts["rows"].append(row | {f"u_{n}": u for n, u in child.genome.items()})
            array_key = get_array_key(species, offspring)
            _store_agents(record, species, array_key, members[species], columns)
            if self.config.surrogate and genes:
                latest = self._describe_members(children, costs, columns)
                earlier = history.part(array_key) or {name: c[:0] for name, c in latest.items()}
                trials = {
                    n: np.concatenate([earlier[n], c])[-HISTORY_SIZE:] for n, c in latest.items()
                }
                model = fit_surrogate(genes, trials["genomes"], self._compute_fitness(trials))
                record.add(f"history/{array_key}", trials)
                record.add(f"surrogate/{array_key}", model)
                recommended = record.facts.setdefault("recommended", {})
                recommended[species] = Surrogate(genes, **model).recommend_genome()
        return record

    def _describe_members(
        self, children: list[Child], costs: Array, columns: dict[str, Array]
    ) -> dict[str, Array]:
        """Return a generation's columns of the history. Its ``scores`` compare across generations."""
        config, scores = self.config, columns["score"]
        is_relative = config.inherit_weights or sum(self.evaluator.agent_counts.values()) > 1
        if is_relative or config.fitness:  # Either includes the penalty already.
            scores, costs = -columns["rank"] if is_relative else columns["fitness"], 0 * costs
        genomes = np.array([[c.genome[g.name] for g in config.search_space] for c in children])
        is_last = columns["diverged"] & config.diverged_last
        return {"genomes": genomes, "scores": 1.0 * scores, "costs": costs, "is_last": is_last}

    def _compute_fitness(self, trials: dict[str, Array]) -> Array:
        """Return the fitness of all ``trials``, as if they were one generation."""
        fitness, is_ranked = np.zeros(len(trials["scores"])), ~trials["is_last"]
        scores, costs = trials["scores"][is_ranked], trials["costs"][is_ranked]
        penalty = self.config.penalty, self.config.penalty_weight
        fitness[is_ranked] = selection.compute_fitness(scores, costs, *penalty)
        return np.where(is_ranked, fitness, fitness.min())

    def _rank_members(
        self,
        members: list[Individual],
        children: list[Child],
        costs: Array,
        random: np.random.Generator,
    ) -> dict[str, Array]:
        config, scores = self.config, np.array([member.score for member in members])
        columns, diverged = {"score": scores}, np.array([member.diverged for member in members])
        if config.rescore:
            counts, means = np.array([(c.trial_count, c.mean_score) for c in children]).T
            scores = (counts * means + scores) / (counts + 1)
            columns |= {"lives": counts.astype(int) + 1, "mean_score": scores}
        is_last = diverged & config.diverged_last
        fitness, indices = np.zeros(len(scores)), np.flatnonzero(~is_last)
        if config.fitness:
            fitness[indices] = [_validate_fitness(config.fitness(members[i])) for i in indices]
        else:
            penalty = config.penalty, config.penalty_weight
            fitness[indices] = selection.compute_fitness(scores[indices], costs[indices], *penalty)
        ranks = selection.sort_by_fitness(fitness, is_last, random).argsort()
        return columns | {"fitness": fitness, "rank": ranks, "diverged": diverged}


def _validate_genes(config: Evolution) -> None:
    """Refuse a search in which nothing mutates, and a gene that would overwrite a result."""
    selects_weights = config.inherit_weights and "inherit_weights" in config.model_fields_set
    if not (config.search_space or selects_weights):
        raise ConfigError(
            f"nothing would evolve, as this {type(config.learner).__name__} has no genes that its "
            "options leave free; leave those options out, give genes=[Gene(...)], or give "
            "inherit_weights=True to select among weights alone"
        )
    for gene in config.search_space:
        if gene.name in _RESERVED_COLUMNS:
            config.refuse_unused(
                "gene", gene.name, "is also a column of the results; rename the option"
            )


def _validate_fitness(fitness: object) -> float:
    if not (isinstance(fitness, numbers.Real) and np.isfinite(float(fitness))):
        raise ConfigError(f"your fitness function returned {fitness!r:.60}; give a finite number")
    return float(fitness)


def _store_agents(
    record: Record,
    species: str,
    array_key: str,
    members: list[Individual],
    columns: dict[str, Array],
) -> None:
    champion = members[columns["rank"].argmin()].snapshot().record()
    record.facts["champions"][species], record.facts["front"][species] = champion.facts, {}
    record.add(f"champion/{array_key}", champion.arrays)
    indices = np.flatnonzero(~columns["diverged"])
    parameters = [members[index].parameters for index in indices]
    for index in indices[selection.find_pareto_front(parameters, columns["score"][indices])]:
        agent = members[index].snapshot().record()
        record.facts["front"][species][str(index)] = agent.facts
        record.add(f"front/{array_key}/{index}", agent.arrays)
    for index, member in enumerate(members):
        record.add(f"heritage/{array_key}/{index}", member.inherited_state or {})
