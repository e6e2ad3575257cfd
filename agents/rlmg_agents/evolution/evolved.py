"""What an evolution returns."""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rlmg_agents.evolution import selection
from rlmg_agents.evolution.breeding import get_array_key, split_by_individual
from rlmg_agents.evolution.config import Evolution
from rlmg_agents.evolution.recommendation import (
    Recommendation,
    estimate_importance,
    format_program,
    round_value,
    score_retraining,
)
from rlmg_agents.evolution.search_space import apply_genes, list_learners
from rlmg_agents.genes import Genome, express
from rlmg_agents.learners import Learner, Snapshot
from rlmg_agents.runs.escaping import make_file_stems
from rlmg_agents.runs.files import Record
from rlmg_agents.runs.jobs import Job, run_jobs
from rlmg_agents.runs.progress import Shown
from rlmg_agents.runs.run_directory import RunDirectory
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, unknown, validate_integer

if TYPE_CHECKING:
    import pandas as pd

    from rlmg_agents.plots import Chart


@dataclass(repr=False)
class Evolved:
    """The history of an evolution. ``species`` may be left out where only one evolves."""

    config: Evolution
    """Its settings."""
    rows: dict[tuple[int, int], dict[str, Array]] = field(default_factory=dict)
    """By replicate and generation, as columns, which take a tenth of the memory of dicts."""
    champions: dict[tuple[int, int, str], Snapshot] = field(default_factory=dict)
    """By replicate, generation and species."""
    _fronts: dict[tuple[int, str], list[dict[str, Any]]] = field(default_factory=dict)
    _recommended: dict[tuple[int, int, str], Genome] = field(default_factory=dict)
    score_unit: str = "reward per agent, in a life or an episode"
    """The unit of ``score``. The default is for stored runs that did not record which."""

    def __repr__(self) -> str:
        last = self.table.query("generation == generation.max() and replicate == 0 and rank == 0")
        champions = ", ".join(
            f"{row.species} scores {row.score:.4g} with {row.parameters:,} parameters"
            for row in last.itertuples()
        )
        size = f"{self.config.generations:,} generations"
        size += f" x {self.config.replicates:,} replicates" * (self.config.replicates > 1)
        return f"<Evolved: {size}; the champion {champions}>"

    def plot(self, kind: Literal["scores", "genes", "front", "lineage"] = "scores") -> Chart:
        """Return a chart of this ``kind``: scores or genes by generation, Pareto front, or lineage."""
        from rlmg_agents.evolution import figures

        kinds: dict[str, Any] = {
            "scores": partial(figures.scores_figure, unit=self.score_unit),
            "genes": partial(figures.genes_figure, genes=self.config.search_space),
            "front": partial(figures.pareto_figure, unit=self.score_unit),
            "lineage": figures.lineage_figure,
        }
        if kind not in kinds:
            raise ConfigError(unknown("plot", kind, kinds))
        chart: Chart = kinds[kind](self.table)
        return chart

    @property
    def table(self) -> pd.DataFrame:
        """A row for each individual that was trained: the content of ``generations.csv``."""
        import pandas as pd

        parts = [self.rows[key] for key in sorted(self.rows)]
        return pd.DataFrame(
            {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        )

    @property
    def species(self) -> list[str]:
        """Those that evolved."""
        return list(dict.fromkeys(next(iter(self.rows.values()))["species"].tolist()))

    def champion(
        self, species: str | None = None, generation: int = -1, replicate: int = 0
    ) -> Snapshot:
        """Return a frozen copy of the fittest individual, as it was at the end of its training.

        It is the fittest of ``species`` in ``generation``, by default the last, of ``replicate``.
        """
        return self.champions[self._resolve_key(species, generation, replicate)].frozen()

    def learner(
        self, species: str | None = None, generation: int = -1, replicate: int = 0
    ) -> Learner:
        """Return the recommended config of ``species`` after ``generation`` of ``replicate``.

        It is the mean genome of the individuals that the surrogate predicts to be best or, without
        one, of that generation's parents. A single score is noisy, so this is more reliable than the
        champion's own genome.
        """
        return apply_genes(
            self.config.learner, self._get_recommended_values(species, generation, replicate)
        )

    def summarize_genes(self, species: str | None = None, replicate: int = 0) -> pd.DataFrame:
        """Return a row for each ``gene`` of ``species``.

        It has the ``recommended`` value in ``replicate``, and the 10th and 90th percentiles of its last
        generation, as ``low`` and ``high``. From all replicates, ``importance`` is the share of the
        variance in rank that only this gene explains, and ``p_value`` the chance of as much by luck.
        """
        import pandas as pd

        key, genes = self._resolve_key(species, -1, replicate), self.config.search_space
        table = self.table
        table, rows = table[table.species == key[2]], []
        last = table[(table.replicate == replicate) & (table.generation == key[1])]
        values = self._get_rounded_values(key[2], replicate)
        for gene, importance in zip(genes, estimate_importance(table, genes), strict=True):
            spread = sorted(map(gene.express, last[f"u_{gene.name}"].quantile([0.1, 0.9])))
            rows.append((gene.name, values[gene.name], *spread, *importance))
        columns = ["gene", "recommended", "low", "high", "importance", "p_value"]
        summary = pd.DataFrame(rows, columns=columns)
        return summary.sort_values("importance", ascending=False, kind="stable", ignore_index=True)

    def recommend(
        self,
        species: str | None = None,
        replicate: int = 0,
        *,
        n_seeds: int = 10,
        executor: Executor | None = None,
        progress: Shown = None,
        run_directory: RunDirectory | None = None,
    ) -> Recommendation:
        """Retrain the rounded `learner` of ``species`` and the defaults, and return the comparison.

        The defaults are the evolution's own ``learner``. Both are trained and scored like one individual,
        on the same ``n_seeds`` new seeds, with the recommended settings of ``replicate`` in any other
        species. The runs go to ``executor``, show ``progress``, and are stored in any ``run_directory``.
        """
        config, (_, generation, species) = self.config, self._resolve_key(species, -1, replicate)
        players = {
            name: apply_genes(config.learner, self._get_rounded_values(name, replicate))
            for name in self.species
        }
        candidates = {"recommended": players, "default": players | {species: config.learner}}
        # A spawned sequence is independent of the generations' seeds.
        sequence = np.random.SeedSequence(config.seed, spawn_key=[0])
        seeds = sequence.generate_state(validate_integer("n_seeds", n_seeds, 2), np.uint64).tolist()
        stem = f"r{replicate:02d}_g{generation:03d}_{make_file_stems(self.species)[species]}"
        jobs = [
            Job(f"{name}_{stem}_{index}", partial(score_retraining, config, mapping, species, seed))
            for name, mapping in candidates.items()
            for index, seed in enumerate(seeds)
        ]
        # Third-party environments hold the GIL, and may share global state.
        records = run_jobs(jobs, run_directory, executor, progress, is_serial=not config.game)
        samples = np.reshape([record.facts["score"] for record in records], (2, -1))
        genes, code = self.summarize_genes(species, replicate), format_program(config, players)
        return Recommendation(players[species], samples, self.score_unit, genes, code)

    def front(self, species: str | None = None, replicate: int = 0) -> pd.DataFrame:
        """Return the Pareto front of score against size for ``species`` in ``replicate``.

        Each row has its ``agent``.
        """
        import pandas as pd

        return pd.DataFrame(self._fronts[replicate, self._resolve_key(species, 0, replicate)[2]])

    def add(self, replicate: int, generation: int, record: Record) -> None:
        """Add the ``record`` of one ``generation`` of one ``replicate``."""
        key = {"replicate": replicate, "generation": generation}
        rows = [key | row for row in record.facts["rows"]]
        self.rows[replicate, generation] = {n: np.array([row[n] for row in rows]) for n in rows[0]}
        if (is_episodic := record.facts.get("is_episodic")) is not None:
            tick_count = self.config.test_ticks or self.config.ticks
            period = "and episode" if is_episodic else f"in {tick_count:,} ticks"
            self.score_unit = f"reward per agent {period}"
        for species, facts in record.facts["champions"].items():
            array_key = get_array_key(species, record.facts["champions"])
            members = [row for row in rows if row["species"] == species]
            best = min(members, key=lambda row: row["rank"])
            champion = self._load_agent(best, facts, record.part(f"champion/{array_key}"))
            self.champions[replicate, generation, species] = champion
            if genome := record.facts.get("recommended", {}).get(species):
                self._recommended[replicate, generation, species] = genome
            front_facts = record.facts.get("front", {}).get(species)  # Format 1 has none.
            agents = {
                index: self._load_agent(members[index], front_facts[str(index)], arrays).frozen()
                for index, arrays in split_by_individual(record, f"front/{array_key}").items()
            }
            candidates = self._fronts.get((replicate, species), []) + [
                row | {"agent": agents.get(row["individual"])}
                for row in members
                if not row["diverged"]
            ]
            sizes, scores = ([row[name] for row in candidates] for name in ("parameters", "score"))
            self._fronts[replicate, species] = [
                candidates[index] for index in selection.find_pareto_front(sizes, scores)
            ]

    def _get_recommended_values(
        self, species: str | None, generation: int, replicate: int
    ) -> dict[str, float]:
        replicate, generation, species = self._resolve_key(species, generation, replicate)
        rows, genes = self.rows[replicate, generation], self.config.search_space
        if genome := self._recommended.get((replicate, generation, species)):
            return express(genome, genes)
        members = np.flatnonzero(rows["species"] == species)
        parent_ranks = selection.select_by_rank(len(members), len(members))
        parents = members[rows["rank"][members].argsort()][parent_ranks]
        return express({g.name: float(rows[f"u_{g.name}"][parents].mean()) for g in genes}, genes)

    def _get_rounded_values(self, species: str, replicate: int) -> dict[str, float]:
        values = self._get_recommended_values(species, -1, replicate)
        return {g.name: round_value(g, values[g.name]) for g in self.config.search_space}

    def _load_agent(self, row: dict[str, Any], facts: Any, arrays: dict[str, Array]) -> Snapshot:
        """A record holds no code, so an agent gets back that of its own settings."""
        agent = Snapshot.from_record(Record(facts, arrays))
        if not agent.needs_code:
            return agent
        genome = {gene.name: row[f"u_{gene.name}"] for gene in self.config.search_space}
        learner = apply_genes(self.config.learner, express(genome, self.config.search_space))
        innermost = list_learners(learner)[-1]
        code = (
            value
            for name, value in innermost
            if callable(value) and name not in innermost.get_schedules()
        )
        return replace(agent, code=next(code, None))

    def _resolve_key(
        self, species: str | None, generation: int, replicate: int
    ) -> tuple[int, int, str]:
        names = self.species
        if species is None and len(names) > 1:
            raise ConfigError(f"several species evolved; give one of {', '.join(names)}")
        if species not in (None, *names):
            raise ConfigError(unknown("species", species, names))
        key = replicate, generation + self.config.generations * (generation < 0)
        if key not in self.rows:
            raise ConfigError(
                f"generation={generation}, replicate={replicate}: not in this run; see its table"
            )
        return *key, species or names[0]
