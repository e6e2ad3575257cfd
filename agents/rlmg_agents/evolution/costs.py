"""What a learner costs as one agent of a species, relative to the extremes within the genes' bounds."""

import numpy as np

from rlmg_agents.evolution.config import Evolution
from rlmg_agents.evolution.search_space import apply_genes, list_corners
from rlmg_agents.learners import Learner
from rlmg_envs.base.arrays import Array
from rlmg_envs.core.players import Seats
from rlmg_envs.core.worlds import Worlds


class CostModel:
    def __init__(self, config: Evolution, worlds: Worlds, species: str) -> None:
        keys = np.zeros(worlds.n_worlds, np.uint64)
        self._config, self._seat = config, Seats(worlds, worlds.species[species][:1], keys)
        self.minimum, self.maximum = (self._find_extreme_cost(end) for end in (0, 1))
        largest, reasons = apply_genes(config.learner, list_corners(config.search_space)[1]), {}
        if not self.measure_size(largest)["batch_size"]:
            reasons["batch_cost"] = "this learner has no batches"
        if self.minimum == self.maximum:
            names = ["penalty_weight", "batch_cost"] + ["penalty"] * (config.penalty != "none")
            reasons |= dict.fromkeys(names, "no gene changes the cost")
        for name in filter(config.differs_from_preset, reasons):
            config.refuse_unused(
                name, getattr(config, name), f"would do nothing, as {reasons[name]}"
            )

    def measure_size(self, learner: Learner) -> dict[str, float]:
        """Return the size columns of ``learner`` in the table."""
        size = {"layers": 0, "parameters": 0, "batch_size": 0}
        size |= learner.with_leniency(True).size(self._seat)
        return size | {"cost": size["parameters"] + self._config.batch_cost * size["batch_size"]}

    def normalize(self, costs: Array) -> Array:
        """Scale ``costs`` to at most 1. If cost cannot vary they are 0, or all fitness would be."""
        if self.minimum == self.maximum:
            return np.zeros(len(costs))
        if self._config.penalty == "log":
            lowest = max(self.minimum, 1)
            return np.asarray(np.log(np.maximum(costs, 1) / lowest) / np.log(self.maximum / lowest))
        return np.minimum(costs / self.maximum, 1)

    def _find_extreme_cost(self, end: int) -> float:
        """Return the minimum (``end=0``) or maximum cost, trying each gene's other bound in turn."""
        base, genes, select = self._config.learner, self._config.search_space, (min, max)[end]
        values = list_corners(genes)[end]
        extreme = self.measure_size(apply_genes(base, values))["cost"]
        for gene in genes:
            candidate = values | {gene.name: gene.extremes()[1 - end]}
            cost = select(extreme, self.measure_size(apply_genes(base, candidate))["cost"])
            if cost != extreme:
                values, extreme = candidate, cost
        return extreme
