"""What the social dilemmas share.

Action 0 cooperates. The games are written as a user would write them: as a `GraphGame`, with the
public vector functions for the sums over neighbours.
"""

from abc import abstractmethod
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.core.graphs import Graph
from rlmg_envs.core.plain import GraphGame
from rlmg_envs.core.vector_functions import pack_sparse


@lru_cache(maxsize=4)  # The points of a sweep share one, as spaces are slow to build and compare.
def _create_state_space(
    action_count: int, agent_count: int, **shapes: tuple[int, ...]
) -> spaces.Dict:
    boxes: dict[str, spaces.Space[Any]] = {
        name: spaces.Box(-np.inf, np.inf, shape, np.float64) for name, shape in shapes.items()
    }
    boxes["actions"] = spaces.Box(0, action_count - 1, (agent_count,), np.int8)
    return spaces.Dict(boxes)


class Dilemma(GraphGame):
    """A repeated game whose payoff on a graph is linear in some sums over each neighbourhood.

    Player ``agent`` earns ``coefficients[:, action] @ state.sums[:, agent]``. The last sum is constant.
    """

    metric_names = ("cooperation",)

    @property
    def action_count(self) -> int:
        """The number of actions."""
        return 2

    @property
    def action_space(self) -> "spaces.Discrete[Any]":  # type: ignore[override]
        return spaces.Discrete(self.action_count)

    @property
    def action_names(self) -> tuple[str, ...]:  # type: ignore[override]
        numbered = tuple(f"action {action}" for action in range(self.action_count))
        return ("cooperate", "defect") if self.action_count == 2 else numbered

    def create_state_space(self, **shapes: tuple[int, ...]) -> spaces.Dict:
        """Return the space of the last actions, and of float arrays of these ``shapes``."""
        return _create_state_space(self.action_count, self.n_agents, **shapes)

    @property
    @abstractmethod
    def coefficients(self) -> Array:
        """``[sum, action]``"""

    @property
    @abstractmethod
    def constant_sums(self) -> Array:
        """``[agent]``: the last row of ``state.sums``."""

    def start(self, state: Any, rng: Any) -> None:
        """Fill in ``state`` as if every player had cooperated. ``rng`` is not used."""
        state.sums[-1][:] = self.constant_sums

    def compute_payoff(self, state: Any, actions: Array, agent: int) -> Any:
        return self._combine_sums(state, actions[agent], agent)

    def _combine_sums(self, state: Any, action: int, agent: int) -> float:
        total = 0.0
        for index in range(len(self.coefficients)):
            total += self.coefficients[index, action] * state.sums[index, agent]
        return total

    def compute_metrics(self, state: Any, metrics: Array) -> None:
        is_binary = self.action_count == 2  # A sum is several times faster than a count.
        defector_count = state.actions.sum() if is_binary else np.count_nonzero(state.actions)
        metrics[0] = (self.n_agents - defector_count) / self.n_agents

    @cached_property
    def _graph(self) -> Graph:
        return self.graph() or Graph.from_edges(self.n_agents, [], [])

    @cached_property
    def _packed_adjacency(self) -> Array:
        return pack_sparse(self._graph.to_sparse(weighted=False))

    @cached_property
    def _reverse_graph(self) -> Graph:
        """In it, an agent's neighbours are those whose payoffs its action enters."""
        graph = self._graph
        return Graph.from_edges(self.n_agents, graph.targets, graph.sources, graph.weights, True)

    @property
    def _reverse_offsets(self) -> Array:
        return self._reverse_graph.offsets.astype(np.int32)

    @property
    def _reverse_targets(self) -> Array:
        return self._reverse_graph.targets.astype(np.int32)
