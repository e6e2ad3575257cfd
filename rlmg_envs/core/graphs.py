"""A graph as sorted adjacency lists, its conversion from other libraries, and the named families."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.base.limits import require_memory

_BYTES_PER_EDGE = 64


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Node ``sources[k]`` has ``targets[k]`` as a neighbour. Sorted, with no repeats or self-loops."""

    node_count: int
    sources: Array
    targets: Array
    weights: Array
    """``[edge]``: all 1 in an unweighted graph."""
    labels: tuple[Hashable, ...] | None = None
    """``[node]``: its label in the user's graph. None if the labels are 0 to N - 1."""

    def __repr__(self) -> str:
        return f"Graph of {self.node_count:,} nodes"

    @classmethod
    def from_edges(
        cls,
        node_count: int,
        sources: ArrayLike,
        targets: ArrayLike,
        weights: ArrayLike | None = None,
        directed: bool = False,
    ) -> Self:
        """Return the graph of ``node_count`` nodes with edges from ``sources`` to ``targets``.

        Unless it is ``directed``, each edge is added in both directions. The ``weights`` of
        repeated edges are summed. Self-loops and edges of weight 0 are dropped.
        """
        ends = np.array([sources, targets], np.int64).reshape(2, -1)
        values = np.ones(ends.shape[1]) if weights is None else np.asarray(weights, np.float64)
        is_edge = (ends[0] != ends[1]) & (values != 0)
        ends, values = ends[:, is_edge], values[is_edge]
        if not directed:
            ends, values = np.hstack([ends, ends[::-1]]), np.tile(values, 2)
        codes = ends[0] * node_count + ends[1]
        order = np.argsort(codes)
        codes = codes[order]
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        totals = np.ones(len(starts)) if weights is None else np.add.reduceat(values[order], starts)
        sorted_sources, sorted_targets = np.divmod(codes[starts], max(node_count, 1))
        return cls(node_count, sorted_sources, sorted_targets, totals)

    @classmethod
    def from_object(cls, network: Any) -> Self:
        """Convert ``network``, a networkx graph or a SciPy sparse matrix, importing neither library."""
        if hasattr(network, "tocoo") and network.shape == network.shape[:1] * 2:
            matrix = network.tocoo()
            return cls.from_edges(
                matrix.shape[0], matrix.row, matrix.col, matrix.data, directed=True
            )
        if not hasattr(network, "is_directed"):
            raise ConfigError(
                f"network={network!r:.60}: give a networkx graph, a square SciPy sparse matrix, "
                "the path of an edge list, ring, lattice, small_world or scale_free"
            )
        is_numbered = set(network) == set(range(len(network)))
        indices = {node: node if is_numbered else index for index, node in enumerate(network)}
        edges = [
            (indices[source], indices[target], weight if isinstance(weight, Real) else 1)
            for source, target, weight in network.edges(data="weight", default=1)
        ]
        sources, targets, weights = np.array(edges, np.float64).reshape(-1, 3).T
        graph = cls.from_edges(len(network), sources, targets, weights, network.is_directed())
        return graph if is_numbered else replace(graph, labels=tuple(network))

    def to_sparse(self, weighted: bool = True) -> Any:
        """Return the adjacency matrix as a SciPy sparse array: the weights if ``weighted``, else ones."""
        from scipy import sparse

        values = self.weights if weighted else np.ones(len(self.targets))
        return sparse.csr_array((values, self.targets, self.offsets), (self.node_count,) * 2)

    def permute_nodes(self, order: Array) -> Self:
        """Return the same graph, in which node ``index`` is this one's ``order[index]``."""
        indices, labels = np.argsort(order), self.labels or range(self.node_count)
        edges = indices[self.sources], indices[self.targets], self.weights
        graph = self.from_edges(self.node_count, *edges, directed=True)
        return replace(graph, labels=tuple(labels[node] for node in order.tolist()))

    @cached_property
    def degrees(self) -> Array:
        """``[node]``: its number of neighbours."""
        return np.bincount(self.sources, minlength=self.node_count)

    @cached_property
    def offsets(self) -> Array:
        """``[node + 1]``: the index of each node's first edge, and then the edge count."""
        return np.concatenate([[0], np.cumsum(self.degrees)])


@lru_cache(2)  # A sweep asks for the same graph in each trial.
def generate_graph(family: str, node_count: int, degree: int, rewiring: float, seed: int) -> Graph:
    """Return a graph of the named ``family``, in which ``degree`` is the mean number of neighbours."""
    require_memory(
        _BYTES_PER_EDGE * node_count * degree, f"a graph of {node_count:,} players", "use fewer"
    )
    if family == "lattice":
        return _generate_lattice(node_count, degree)
    if degree % 2 or degree >= node_count:
        raise ConfigError(f"degree={degree}: give an even number below n_agents={node_count}")
    rng = np.random.default_rng(seed)
    if family == "scale_free":
        return _generate_scale_free(node_count, degree // 2, rng)
    sources = np.repeat(np.arange(node_count), degree // 2)
    targets = (sources + np.tile(np.arange(1, degree // 2 + 1), node_count)) % node_count
    if family == "small_world":  # Watts-Strogatz, but an edge that repeats another is dropped.
        is_rewired = rng.random(len(sources)) < rewiring
        shifts = rng.integers(1, node_count, is_rewired.sum())
        targets[is_rewired] = (sources[is_rewired] + shifts) % node_count
    return Graph.from_edges(node_count, sources, targets)


def _generate_lattice(node_count: int, degree: int) -> Graph:
    side = math.isqrt(node_count)
    if side**2 != node_count or side < 3 or degree not in (4, 8):
        raise ConfigError(
            f"a lattice of n_agents={node_count} and degree={degree}: give a square such as "
            f"{max(side + 1, 3) ** 2}, and 4 or 8"
        )
    grid = np.arange(node_count).reshape(side, side)
    shifts = [(0, 1), (1, 0), (1, 1), (1, -1)][: degree // 2]
    targets = [np.roll(grid, shift, (0, 1)) for shift in shifts]
    return Graph.from_edges(node_count, [grid] * len(shifts), targets)


def _generate_scale_free(node_count: int, edges_per_node: int, rng: np.random.Generator) -> Graph:
    """Barabasi-Albert: each new node attaches to earlier ones in proportion to their degrees."""
    ends = [end for node in range(edges_per_node) for end in (edges_per_node, node)]
    for node in range(edges_per_node + 1, node_count):
        targets: set[int] = set()
        while len(targets) < edges_per_node:
            targets.add(ends[int(rng.random() * len(ends))])
        ends += [end for target in sorted(targets) for end in (node, target)]
    return Graph.from_edges(node_count, ends[::2], ends[1::2])
