"""Scoring a generation: individuals are assigned to the agents of as many environments as needed."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from rlmg_agents.evolution.config import Evolution
from rlmg_agents.evolution.evaluation import FitnessEvaluation, open_worlds
from rlmg_agents.evolution.search_space import wraps_learner
from rlmg_agents.learners import Learner, Snapshot
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, unknown
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.threads import MAX_THREADS, thread_limit, threads_for
from rlmg_envs.core.policy_mapping import PolicyMapping, get_spaces
from rlmg_envs.core.worlds import Worlds

_DEFAULT_POPULATION = 16
_COPIES_PER_BATCH = 32  # Enough to share a tick's overhead; more would only hold more memory.
_BYTES_PER_INDIVIDUAL = 4000
_BATCH_MICROSECONDS = 1e9  # A batch always repays a thread.


@dataclass
class Individual:
    """One member of a generation, as a ``fitness`` function sees it after its training."""

    species: str
    """Its species' name."""
    learner: Learner
    """Its settings."""
    parameters: int
    """The size that it is charged for."""
    inherited_state: dict[str, Array] | None = field(default=None, repr=False)
    """What it inherits, and after its training, what it passes on."""
    scores: list[float] = field(default_factory=list)
    """One for each agent that it played."""
    diverged: bool = False
    """Whether its outputs became NaN or too large."""
    snapshot: Callable[[], Snapshot] = field(init=False, repr=False)
    """Returns a copy of it that can continue to learn."""

    @property
    def score(self) -> float:
        """Its total reward or, where episodes end, the mean return of its late ones."""
        return sum(self.scores) / len(self.scores)

    @property
    def agent(self) -> Snapshot:
        """What it has learnt, frozen, to play anywhere."""
        return self.snapshot().frozen()


class _Batch(NamedTuple):
    """The individuals that train together, by species and in agent order."""

    members: dict[str, list[Individual]]
    copy_count: int
    seed: int
    is_last: bool


class _Result(NamedTuple):
    """What one agent of a batch adds to its ``individual``."""

    individual: Individual
    score: float
    diverged: bool
    inherited_state: dict[str, Array] | None
    snapshot: Callable[[], Snapshot]


class PopulationEvaluator:
    """Trains and scores generations of ``config``. ``worlds`` is one copy of its environment.

    Where agents are left over in the last copy, some individuals play two.
    """

    def __init__(self, config: Evolution, worlds: Worlds) -> None:
        if worlds.refills:
            raise ConfigError(
                f"evolve() requires a fixed set of agents, and {worlds.name} reuses agent indices; "
                "give train() a NaturalSelection() instead"
            )
        for name in config.species or ():
            if name not in worlds.species:
                raise ConfigError(unknown("species", name, worlds.species))
        self._config, self.is_episodic = config, worlds.episodic
        self.agent_counts = {
            name: len(agents)
            for name, agents in worlds.species.items()
            if name in (config.species or worlds.species)
        }
        size = config.population or _DEFAULT_POPULATION * (max(self.agent_counts.values()) == 1)
        self.sizes = {name: size or count for name, count in self.agent_counts.items()}
        """The number of individuals of each species that evolves."""
        total = sum(self.sizes.values())
        require_memory(total * _BYTES_PER_INDIVIDUAL, f"{total:,} individuals", "give fewer")
        self._copy_count = max(-(-self.sizes[s] // n) for s, n in self.agent_counts.items())
        # One population for all species lets its threads share out all the work.
        spaces = [get_spaces(worlds, agents.start) for agents in worlds.species.values()]
        self._is_one_population = len(self.sizes) == len(spaces) == spaces.count(spaces[0])

    def evaluate(self, members: Mapping[str, list[Individual]], seed: int) -> dict[str, float]:
        """Train and score all ``members``, and return the game's mean crowd measures."""
        measures = []
        for results, crowd_measures in self._run_batches(self._create_batches(members, seed)):
            measures.append(crowd_measures)
            for individual, score, diverged, inherited_state, snapshot in results:
                individual.scores.append(score)
                individual.diverged |= diverged
                individual.inherited_state, individual.snapshot = inherited_state, snapshot
        return {name: float(np.mean([row[name] for row in measures])) for name in measures[0]}

    def _create_batches(self, members: Mapping[str, list[Individual]], seed: int) -> list[_Batch]:
        config, copy_count = self._config, self._copy_count
        random, indices = np.random.default_rng([seed, 1]), {}
        for species, agent_count in self.agent_counts.items():
            order = np.arange(self.sizes[species])
            order = random.permutation(order) if copy_count > 1 else order  # It separates siblings.
            indices[species] = np.resize(order, (copy_count, agent_count))
        # Self-play divides the agents of one environment into sides.
        step = 1 if config.game or wraps_learner(config.learner) else _COPIES_PER_BATCH
        return [
            _Batch(
                {
                    s: [members[s][i] for i in indices[s][first : first + step].flat]
                    for s in indices
                },
                min(step, copy_count - first),
                int(random.integers(2**63)) if first else seed,
                first + step >= copy_count,
            )
            for first in range(0, copy_count, step)
        ]

    def _run_batches(
        self, batches: list[_Batch]
    ) -> Iterator[tuple[list[_Result], dict[str, float]]]:
        """Compiled batches release the GIL, so they run on all the threads that this one may use."""
        thread_count = threads_for(len(batches), _BATCH_MICROSECONDS)
        if thread_count == 1 or not self._can_run_in_parallel(batches[0]):
            yield from map(self._run_batch, batches)
            return
        with thread_limit(threads_for(MAX_THREADS, _BATCH_MICROSECONDS) // thread_count):
            contexts = [copy_context() for _ in batches]
        with ThreadPoolExecutor(thread_count, "rlmg-evolution") as pool:
            yield from pool.map(
                lambda context, batch: context.run(self._run_batch, batch), contexts, batches
            )

    def _can_run_in_parallel(self, batch: _Batch) -> bool:
        config = self._config
        has_repeats = any(
            self.sizes[s] < self._copy_count * n for s, n in self.agent_counts.items()
        )
        if not config.game or (config.inherit_weights and has_repeats):
            return False  # A repeated individual continues from its earlier batch.
        with open_worlds(config, config.n_worlds) as worlds:
            return not FitnessEvaluation(config, worlds, self._get_players(batch), 0).python_parts

    def _run_batch(self, batch: _Batch) -> tuple[list[_Result], dict[str, float]]:
        config = self._config
        with open_worlds(config, config.n_worlds, batch.copy_count) as worlds:
            run = FitnessEvaluation(config, worlds, self._get_players(batch), batch.seed)
            members: dict[int, Individual] = {}
            for species, row in batch.members.items():
                members |= zip(worlds.species[species], row, strict=True)
            for population, agents, indices in run.placements:
                inherited = zip(indices, (members[a].inherited_state for a in agents), strict=True)
                if offspring := {index: state for index, state in inherited if state}:
                    population.inherit(offspring)
            run.train()
            states: dict[int, dict[str, Array]] = {}
            for population, agents, indices in run.placements if config.inherit_weights else ():
                states |= zip(agents, population.inherited_state(indices), strict=True)
            scores = run.compute_scores().tolist()
        results = []
        for population, agents, indices in run.placements:
            diverged = population.diverged.tolist()
            for agent, index in zip(agents, indices, strict=True):
                # Most of a crowd need no snapshot, but a population may hold whole replay memories.
                snapshot = partial(population.snapshot, slice(index, index + 1))
                if not batch.is_last:
                    snapshot = partial(lambda copy: copy, snapshot())
                outcome = scores[agent], diverged[index], states.get(agent), snapshot
                results.append(_Result(members[agent], *outcome))
        return results, run.crowd_measures

    def _get_players(self, batch: _Batch) -> PolicyMapping:
        create_mix = type(self._config.learner).create_mix
        learners = {s: [member.learner for member in row] for s, row in batch.members.items()}
        if self._is_one_population:
            return create_mix([learner for row in learners.values() for learner in row])
        return {species: create_mix(row) for species, row in learners.items()}
