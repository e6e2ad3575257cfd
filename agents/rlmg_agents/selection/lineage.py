"""The agents of one world under natural selection: their policies, and their lineage table."""

from typing import Any

import numpy as np

from rlmg_agents.evolution.search_space import apply_genes, list_corners
from rlmg_agents.genes import Genome, draw_genome, express, mutate
from rlmg_agents.runs.files import Record
from rlmg_agents.selection.pool import PolicyPool
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.rng import Purpose, derive, generator
from rlmg_envs.core.game import GameWorlds
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy import Newborn

COLUMNS = (
    "episode",
    "seat",
    "number",
    "parent",
    "generation",
    "born",
    "died",
    "cause",
    "children",
    "parameters",
)
EPISODE, SEAT, NUMBER, PARENT, GENERATION, BORN, DIED, CAUSE, CHILDREN, PARAMETERS = range(
    len(COLUMNS)
)
"""An individual's row has these columns, then its raw gene values. ``PARENT`` is a row, or -1."""
CAUSES = "alive", "starved", "caught", "episode ended", "died"
_ALIVE, _EPISODE_ENDED = 0, 3


class LineageTracker:
    _episode: int

    def __init__(self, config: Any, seats: Seats, worlds: GameWorlds) -> None:
        self._config, self._seats, self._worlds = config, seats, worlds
        self._world, self._agent_slice = seats.index[0].start, seats.index[1]
        self._largest = apply_genes(config.learner, list_corners(config.genome)[1])
        self._clear()
        self.update(0)

    @property
    def table(self) -> Array:
        """``[individual, column]``"""
        return self._table[: self._row_count]

    def update(self, tick: int) -> None:
        """Record the deaths since the last call, and give each newborn its policy."""
        worlds, world = self._worlds, self._world
        numbers, episode = worlds.lives()[world, self._agent_slice], int(worlds.episodes[world])
        is_new_episode, self._episode = episode != self._episode, episode
        changed = np.flatnonzero((numbers != self._numbers) | is_new_episode)
        if len(dead := changed[self._numbers[changed] >= 0]):
            causes = worlds.causes_of_death()[world, self._agent_slice][dead]
            self._table[self.rows[dead], DIED] = tick
            self._table[self.rows[dead], CAUSE] = [
                CAUSES.index(cause) if cause else _EPISODE_ENDED for cause in causes
            ]
        self._numbers[:] = numbers
        for agent in changed[numbers[changed] >= 0].tolist():
            self._add_newborn(agent, tick)

    def state(self) -> dict[str, Array]:
        arrays = {"book": self.table, "rows": self.rows, "numbers": self._numbers}
        record = Record(arrays=arrays | {"episode": np.array([self._episode])})
        record.add("nursery", self.pool.state())
        return record.arrays

    def restore(self, state: dict[str, Array]) -> None:
        self._clear()
        self._table, self._row_count = state["book"].copy(), len(state["book"])
        self.rows[:], self._numbers[:] = state["rows"], state["numbers"]
        self._episode = int(state["episode"][0])
        for agent in np.flatnonzero(self.rows >= 0).tolist():
            self._replace_agent(agent, self._table[self.rows[agent]])
        self.pool.restore(Record(arrays=state).part("nursery"))

    def _clear(self) -> None:
        agent_count = self._seats.shape[1]
        self.pool: PolicyPool = self._largest.create_pool(self._seats) or PolicyPool(self._seats)
        self._table = np.zeros((agent_count, len(COLUMNS) + len(self._config.genome)))
        self.rows = np.full(agent_count, -1)
        """``[agent]``: the row of the latest individual with that index."""
        self._numbers, self._row_count, self._episode = np.full(agent_count, -1), 0, -1

    def _add_newborn(self, agent: int, tick: int) -> None:
        config, seat = self._config, self._agent_slice.start + agent
        if self._row_count == len(self._table):
            self._table = np.vstack([self._table, np.zeros_like(self._table)])
        row, self.rows[agent] = self._table[self._row_count], self._row_count
        row[[EPISODE, SEAT, NUMBER, BORN]] = self._episode, seat, self._numbers[agent], tick
        row[[PARENT, DIED, CAUSE]] = -1, np.nan, _ALIVE
        self._row_count += 1
        parent = int(self._worlds.parents()[self._world, seat]) - self._agent_slice.start
        random = generator(self._derive_key(row), Purpose.GAME)
        if parent < 0:
            genome = draw_genome(config.genome, random)
        else:
            parent_row = self._table[self.rows[parent]]
            row[PARENT], row[GENERATION] = self.rows[parent], parent_row[GENERATION] + 1
            parent_row[CHILDREN] += 1
            genome = mutate(self._get_genome(parent_row), config.genome, random)
        row[len(COLUMNS) :] = list(genome.values())
        self._replace_agent(agent, row, parent if parent >= 0 and config.inherit_weights else None)
        row[PARAMETERS] = self.pool.count_parameters(agent)
        if self._worlds.has_upkeep:
            self._worlds.charge(self._world, seat, config.price * row[PARAMETERS])

    def _replace_agent(self, agent: int, row: Array, parent: int | None = None) -> None:
        learner = apply_genes(
            self._config.learner, express(self._get_genome(row), self._config.genome)
        )
        self.pool.replace_agent(Newborn(0, agent, parent, learner, self._derive_key(row)))

    def _get_genome(self, row: Array) -> Genome:
        names = (gene.name for gene in self._config.genome)
        return dict(zip(names, row[len(COLUMNS) :].tolist(), strict=True))

    def _derive_key(self, row: Array) -> Array:
        return derive(self._seats.keys, Purpose.BIRTH, *map(int, row[[EPISODE, SEAT, NUMBER]]))
