"""A population under natural selection."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rlmg_agents.learners import Learners, Snapshot
from rlmg_agents.runs.files import Record
from rlmg_agents.selection.lineage import (
    BORN,
    CAUSES,
    CHILDREN,
    COLUMNS,
    DIED,
    GENERATION,
    PARAMETERS,
    SEAT,
    LineageTracker,
)
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.base.limits import require_memory
from rlmg_envs.core.game import GameWorlds
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy_mapping import overlap
from rlmg_envs.core.worlds import Transition

if TYPE_CHECKING:
    import pandas as pd


class Lineages(Learners):
    """Each world evolves apart from the others, and a new episode starts from new founders."""

    def __init__(self, config: Any, seats: Seats) -> None:
        super().__init__(config, seats)
        worlds, agents = seats.worlds, seats.agents
        if not (isinstance(worlds, GameWorlds) and worlds.refills):
            raise ConfigError(
                "natural selection needs births; give it an Ecosystem() or a game that calls "
                "add_agent(), or use evolve"
            )
        if not worlds.has_upkeep and config.price not in (
            0,
            type(config).model_fields["price"].default,
        ):
            remedy = f"would do nothing, as {worlds.name} does not read state.upkeep; leave it out"
            config.refuse_unused("price", config.price, remedy)
        self._species = {
            name: members
            for name, members in worlds.species.items()
            if agents.start <= members.start < agents.stop
        }
        if [seat for members in self._species.values() for seat in members] != list(agents):
            raise ConfigError(
                "a child may get any index of its species; give natural selection all its agents"
            )
        self.tick = 0
        self._trackers: list[LineageTracker] = []
        for world in range(seats.shape[0]):
            self._trackers.append(
                LineageTracker(config, seats.in_worlds(slice(world, world + 1)), worlds)
            )
            if world == 0:
                self._require_memory(self._trackers[0].pool.estimate_bytes(1))

    def reserve_ticks(self, tick_count: int) -> None:
        estimate_bytes = self._trackers[0].pool.estimate_bytes
        self._require_memory(estimate_bytes(self.tick + tick_count) - estimate_bytes(self.tick))

    def _require_memory(self, bytes_per_world: int) -> None:
        world_count = self.seats.shape[0]
        require_memory(
            world_count * bytes_per_world,
            f"natural selection in {world_count:,} worlds",
            "lower n_worlds, n_most or the learner's memory_size",
        )

    def act(self, observations: Array, masks: Array | None = None) -> Array:
        actions = []
        for world, tracker in enumerate(self._trackers):
            tracker.update(self.tick)
            world_masks = None if masks is None else masks[world : world + 1]
            actions.append(tracker.pool.act(observations[world : world + 1], world_masks))
        return np.concatenate(actions)

    def learn(self, transition: Transition) -> None:
        self.tick += 1
        for world, tracker in enumerate(self._trackers):
            tracker.pool.learn(transition.part(slice(world, world + 1)))
            tracker.update(self.tick)

    def lives(self, agents: slice = slice(None)) -> pd.DataFrame:
        """Return a row for each individual so far at the indices ``agents``.

        ``parent`` is the index of another row, or -1 for a founder.
        ``born`` and ``died`` count this population's ticks. Each gene has a column, of its option's values.
        """
        import pandas as pd

        genes, tables, row_offset = self.config.genome, [], 0
        for world, tracker in enumerate(self._trackers):
            lives = pd.DataFrame(tracker.table[:, : len(COLUMNS)], columns=COLUMNS)
            lives = lives.astype({name: int for name in COLUMNS if name != "died"})
            lives["parent"] += row_offset * (lives["parent"] >= 0)
            lives["cause"] = np.array(CAUSES)[lives["cause"]]
            ends = [members.stop for members in self._species.values()]
            species = np.array(list(self._species))[np.searchsorted(ends, lives["seat"], "right")]
            lives.insert(0, "species", species)
            lives.insert(0, "world", world)
            for gene, values in zip(genes, tracker.table[:, len(COLUMNS) :].T, strict=True):
                lives[gene.name] = list(map(gene.express, values))
            tables.append(lives)
            row_offset += len(lives)
        table = pd.concat(tables, ignore_index=True)
        return table[table["seat"].isin(self.seats.agents[agents])]

    def metrics(self) -> dict[str, float]:
        """Return means over the living agents. With several species, each name has a prefix."""
        living = np.vstack([item.table[np.isnan(item.table[:, DIED])] for item in self._trackers])
        result: dict[str, float] = {}
        for name, seats in self._species.items():
            columns = living[np.isin(living[:, SEAT], seats)].T
            values = {"generation": columns[GENERATION], "parameters": columns[PARAMETERS]}
            for gene, raw in zip(self.config.genome, columns[len(COLUMNS) :], strict=True):
                values[gene.name] = np.array(list(map(gene.express, raw)))
            prefix = f"{name}_" * (len(self._species) > 1)
            result |= {
                prefix + key: float(item.mean()) for key, item in values.items() if len(item)
            }
        return result

    def snapshot(self, agents: slice = slice(None), memory: bool = False) -> Snapshot:
        """Return one of ``agents``: the living one with the most children, or else the last to die."""
        if memory:
            raise ConfigError(
                "memory=True: natural selection saves no stored experience; leave it out"
            )
        selected = self.seats.agents[agents]
        if sum(bool(overlap(selected, item)) for item in self._species.values()) > 1:
            raise ConfigError("these are several species; name one, as in trained('mouse')")

        def rank_candidate(candidate: tuple[LineageTracker, int]) -> tuple[float, ...]:
            row = candidate[0].table[candidate[0].rows[candidate[1]]]
            return np.nan_to_num(row[DIED], nan=np.inf), row[CHILDREN], -row[BORN]

        chosen = range(self.seats.shape[1])[agents]
        candidates = [(item, n) for item in self._trackers for n in chosen if item.rows[n] >= 0]
        if not candidates:
            raise ConfigError("no agent of this species has lived, so there is none to copy")
        tracker, agent = max(candidates, key=rank_candidate)
        return tracker.pool.snapshot_agent(agent)

    def freeze(self, epsilon: float | None = None) -> None:
        raise ConfigError(
            "natural selection cannot be frozen in place; use its frozen() copy instead"
        )

    def state(self) -> dict[str, Array]:
        record = Record(arrays={"tick": np.array([self.tick])})
        for world, tracker in enumerate(self._trackers):
            record.add(f"world_{world}", tracker.state())
        return record.arrays

    def restore(self, state: dict[str, Array]) -> None:
        self.tick = int(state["tick"][0])
        for world, tracker in enumerate(self._trackers):
            tracker.restore(Record(arrays=state).part(f"world_{world}"))
