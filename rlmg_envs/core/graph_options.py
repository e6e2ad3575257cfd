"""The ``network=`` options, for any game whose agents are the nodes of a graph."""

import os
from collections.abc import Hashable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, Count, Natural, Probability, unknown
from rlmg_envs.core.game import Game
from rlmg_envs.core.graphs import Graph, generate_graph

GraphFamily: TypeAlias = Literal["ring", "lattice", "small_world", "scale_free"]
Network: TypeAlias = GraphFamily | Graph | Path | None


class GraphOptions(Game):
    """The options of a game with one agent on each node of a graph."""

    n_agents: Count = 100
    """Players. A graph or a file sets it."""
    network: Network = "lattice"
    """Who plays with whom: a named family, an edge-list file, a networkx graph or a SciPy sparse
    matrix."""
    degree: Count = 4
    """The mean number of neighbours in a network that is given by name."""
    rewiring: Probability = 0.1
    """The share of a small world's edges that lead to a random node."""
    graph_seed: Natural = 0
    """Decides the edges of a small world or a scale-free network, and a random placement."""
    placement: Literal["ordered", "random"] = "ordered"
    """How players are assigned to nodes. A random placement intermixes several groups."""
    directed: bool = False
    """Whether a line of an edge-list file makes only its target a neighbour of its source."""

    def __init__(self, /, **options: Any) -> None:
        graph = None
        if "network" in options:
            defers_reading = self.is_lenient and "n_agents" in options  # The file may be gone.
            options["network"] = network = _convert_network(options["network"])
            if isinstance(network, Graph):
                graph = network
            elif isinstance(network, Path) and not defers_reading:
                graph = _read_file(network, options.get("directed") is True)
        super().__init__(**({"n_agents": graph.node_count} if graph else {}) | options)
        if graph:
            vars(self)["_file_graph"] = graph  # Copies and worker processes then need no file.
            if "n_agents" not in options:  # So that replace() can take a graph of another size.
                self.model_fields_set.discard("n_agents")
            self._validate_node_count(graph)

    def _validate_node_count(self, graph: Graph) -> None:
        if graph.node_count != self.n_agents:
            raise ConfigError(f"n_agents={self.n_agents} does not fit the {graph}; leave it out")

    def unused(self) -> dict[str, str]:
        remedies = super().unused()
        if not isinstance(self.network, str):
            remedies["degree"] = "give a network by name"
        if not isinstance(self.network, Path):
            remedies["directed"] = "give an edge-list file as the network"
        if self.network != "small_world":
            remedies["rewiring"] = "give network='small_world'"
        if self.network not in ("small_world", "scale_free") and self.placement != "random":
            remedies["graph_seed"] = (
                "give a small_world, a scale_free network or placement='random'"
            )
        if self.network is None:
            remedies["placement"] = "give a network"
        return remedies

    def graph(self) -> Graph | None:
        """Return the graph, whose node ``index`` is that agent's, or None without a ``network``."""
        return self._permuted_graph if self.placement == "random" else self._get_ordered_graph()

    @cached_property
    def _node_order(self) -> Array:
        """``[agent]``: its node in the ordered graph."""
        if self.placement == "ordered":
            return np.arange(self.n_agents)
        return np.random.default_rng([self.graph_seed, 1]).permutation(self.n_agents)

    @cached_property
    def _permuted_graph(self) -> Graph | None:
        graph = self._get_ordered_graph()
        return graph and graph.permute_nodes(self._node_order)

    def _get_ordered_graph(self) -> Graph | None:
        if isinstance(self.network, str):
            options = self.n_agents, self.degree, self.rewiring, self.graph_seed
            return generate_graph(self.network, *options)
        if callable(self.network):  # A stored run has only the graph's name; this raises.
            self.network()
        return self._file_graph if isinstance(self.network, Path) else self.network

    @cached_property
    def _file_graph(self) -> Graph:
        """The graph in the file, which a stored run reads only when it is needed."""
        assert isinstance(self.network, Path)
        graph = _read_file(self.network, self.directed)
        self._validate_node_count(graph)
        return graph

    @property
    def agent_labels(self) -> tuple[Hashable, ...] | None:
        graph = self.graph()
        return graph.labels if graph else None

    @cached_property
    def _node_positions(self) -> Array:
        from rlmg_envs.rendering.graphs import compute_layout  # Loads pygame and SciPy.

        graph = self._get_ordered_graph() or Graph.from_edges(self.n_agents, [], [])
        family = self.network if isinstance(self.network, str) else None
        layout = compute_layout(self.n_agents, graph.sources, graph.targets, family, graph.labels)
        return np.asarray(layout[self._node_order])

    def draw_nodes(self, colours: Array, focus: int | None = None) -> Array:
        """Return an RGB image of the graph with ``colours[node]``, and a ring around node ``focus``."""
        from rlmg_envs.rendering.graphs import draw_graph

        graph = self.graph() or Graph.from_edges(self.n_agents, [], [])
        return draw_graph(self._node_positions, graph.sources, graph.targets, colours, focus)


def _convert_network(network: Any) -> Any:
    """Return ``network`` as None, the name of a family, a `Path` or a `Graph`."""
    families = get_args(GraphFamily)
    if network is None or isinstance(network, Graph):
        return network
    if not isinstance(network, str | os.PathLike):
        return Graph.from_object(network)
    if isinstance(network, str) and network.casefold() in families:
        return network.casefold()
    return Path(network).expanduser()


def _read_file(path: Path, directed: bool) -> Graph:
    from rlmg_envs.core.edge_lists import read_edge_list  # Loads pandas.

    if not (path.suffix or path.parent.name or os.path.exists(path)):  # noqa: PTH110
        raise ConfigError(unknown("network or file", str(path), get_args(GraphFamily)))
    return read_edge_list(path, directed)
