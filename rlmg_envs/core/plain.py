"""The base classes of games whose rules are plain Python for one world, and are compiled."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.plain import refuse_ignored_methods
from rlmg_envs.compiled.plain_records import get_slice
from rlmg_envs.core.agent_slots import BORN_AFRESH, BORN_INHERITING
from rlmg_envs.core.game import Game, GameWorlds
from rlmg_envs.core.graph_options import GraphOptions
from rlmg_envs.core.graphs import Graph
from rlmg_envs.core.plain_worlds import OPTIONAL_METHODS, PlainWorlds
from rlmg_envs.core.spaces import ActionSpace, ObservationSpace

_OPTIONAL_METHODS = "scripted", "crowd_measures", *OPTIONAL_METHODS
_UNSUPPORTED_METHODS = {
    "reset": "name it start(state, rng)",
    "tallies": "give metric_names and compute_metrics(state, metrics)",
    **dict.fromkeys(
        ("masks", "action_mask", "action_masks"), "name it compute_action_masks(state, masks)"
    ),
    **dict.fromkeys(("_picture", "render"), "name it render_frame(state)"),
    **dict.fromkeys(("lives", "_terminated"), "call add_agent() and remove_agent() in step()"),
}


def _has_only_floats(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_has_only_floats, value))
    return isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype.kind == "f")


class PlainGame(Game):
    """Subclass it with options, the four attributes, and ``start``, ``step`` and ``observe``.

    All methods but `render_frame` are compiled. In them ``self`` is read-only, and has the options,
    the other methods, and any property or class attribute that is a number, text or an array.
    Each attribute may be a property.
    """

    species: ClassVar[dict[str, int]]
    """The number of agents of each species; where agents are born, the maximum."""
    observation_space: ClassVar[ObservationSpace | Mapping[str, ObservationSpace]]
    action_space: ClassVar[ActionSpace | Mapping[str, ActionSpace]]
    """One agent's space, or one by species."""
    state_space: ClassVar[spaces.Box | spaces.Dict]
    """All that changes in a world. ``state`` is an array, or has one for each key of a Dict."""
    metric_names: ClassVar[Sequence[str]] = ()
    """The name of each value that `compute_metrics` fills in."""
    category_names: ClassVar[Sequence[str] | Mapping[str, str]] = ()
    """The names of the integers of `render_frame`, or a CSS colour by name."""
    value_range: ClassVar[tuple[float, float] | None] = None
    """The values of `render_frame` at the ends of the colour scale."""

    @abstractmethod
    def start(self, state: Any, rng: Any) -> None:
        """Fill in ``state``, which is zeros, for a new episode. ``rng`` gives random numbers."""

    @abstractmethod
    def step(self, state: Any, actions: Array, rewards: Array, rng: Any) -> bool | None:
        """Apply ``actions[agent]`` to ``state``, and fill in ``rewards[agent]``, which is zeros.

        ``rng`` gives random numbers. Return True to terminate the episode.
        """

    @abstractmethod
    def observe(self, state: Any, observations: Array) -> None:
        """Fill in ``observations[agent]``, which is zeros, from ``state``."""

    def compute_metrics(self, state: Any, metrics: Array) -> None:
        """Optional: fill in ``metrics[index]``, which is zeros, from ``state`` after a step."""

    def compute_action_masks(self, state: Any, masks: Array) -> None:
        """Optional: set ``masks[agent, action]`` to False where ``state`` forbids that action."""

    def compute_payoff(self, state: Any, actions: Array, agent: int) -> float:
        """Optional: return what ``agent`` earns from ``actions`` in ``state``. `step` can call it.

        Imitators call it between steps, to update in random sequence.
        """
        raise NotImplementedError

    def switch_action(self, state: Any, actions: Array, agent: int, action: int) -> None:
        """Optional: update any sums in ``state`` that `compute_payoff` reads.

        It is called between steps, just before ``actions[agent]`` changes to ``action``.
        """

    def render_frame(self, state: Any) -> ArrayLike | None:
        """Optional: return ``state`` as a 2-D array of categories or values, or as RGB.

        On a graph it may have one entry for each node. None gives the default picture.
        """
        return None

    def remove_agent(self, state: Any, agent: int) -> None:
        """In `start` or `step`: clear ``state.alive[agent]``, which terminates its episode."""
        state.alive[agent] = False
        state._births[agent] = 0

    def add_agent(self, state: Any, parent: int, inherit: bool = False) -> int:
        """In `step`: reserve a vacant slot in the species of ``parent`` for its child.

        ``state.alive`` is set when the step ends. With ``inherit``, the child starts with what
        ``parent`` has learnt. Returns the child's index, or -1 if no slot is vacant.
        """
        species = self._species_indices[parent]
        first, stop = state._next_slots[species], self._species_stops[species]
        for slot in range(first, stop):
            if not (state.alive[slot] or state._active[slot]):
                state._next_slots[species] = slot + 1
                state._births[slot] = BORN_INHERITING if inherit else BORN_AFRESH
                state._parents[slot] = parent % len(state.alive)
                return slot
        state._next_slots[species] = stop
        return -1

    @property
    def _species_indices(self) -> Array:
        return np.repeat(np.arange(len(self.species)), list(self.species.values()))

    @property
    def _species_stops(self) -> Array:
        return np.cumsum(list(self.species.values()))

    def worlds(self, n_worlds: int = 1) -> GameWorlds:
        refuse_ignored_methods(type(self), PlainGame, _OPTIONAL_METHODS, _UNSUPPORTED_METHODS)
        return PlainWorlds(self, n_worlds)

    def get_batch_key(self) -> Hashable:
        """Return a key that ignores float options, unless they change the spaces or scripted players."""
        names = type(self).model_fields.keys() - GraphOptions.model_fields
        floats = {name for name in names if _has_only_floats(getattr(self, name))}
        fixed = self.species, self.observation_space, self.action_space, self.state_space
        return self.get_key_without(floats), repr((fixed, self.metric_names, self.scripted()))

    def get_node_renderer(self, focus: int | None) -> Callable[[Array], Array] | None:
        """Return what draws ``colours[node]`` with the agent ``focus`` marked, if there is a graph."""
        return None

    @classmethod
    def has_own_method(cls, name: str) -> bool:
        """Return whether this class overrides the method ``name`` of `PlainGame`."""
        return getattr(cls, name) is not getattr(PlainGame, name)


class GraphGame(PlainGame, GraphOptions):
    """A `PlainGame` with the ``network`` options, and one agent on each node."""

    @property
    def species(self) -> dict[str, int]:  # type: ignore[override]
        """By default, one species."""
        return {"player": self.n_agents}

    def worlds(self, n_worlds: int = 1) -> GameWorlds:
        if sum(self.species.values()) != self.n_agents:
            raise ConfigError(
                f"{type(self).__name__}.species={self.species}: the counts must add up to "
                f"n_agents={self.n_agents}, the number of nodes"
            )
        return super().worlds(n_worlds)

    def get_node_renderer(self, focus: int | None) -> Callable[[Array], Array] | None:
        return partial(self.draw_nodes, focus=focus)

    def get_neighbors(self, agent: int) -> Array:
        """Return the indices of the neighbours of ``agent``, in ascending order."""
        return get_slice(self.neighbor_indices, self._first_edges[agent], self.degrees[agent])

    def get_edge_weights(self, agent: int) -> Array:
        """Return the weight of the edge from ``agent`` to each of its neighbours."""
        return get_slice(self.edge_weights, self._first_edges[agent], self.degrees[agent])

    @property
    def degrees(self) -> Array:
        """``[agent]``: its number of neighbours."""
        return self._adjacency.degrees

    @property
    def neighbor_offsets(self) -> Array:
        """``[agent + 1]``: where its edges begin in `neighbor_indices` and `edge_weights`."""
        return self._adjacency.offsets

    @property
    def neighbor_indices(self) -> Array:
        """``[edge]``: the neighbours of each agent in turn."""
        return self._neighbor_indices

    @property
    def edge_weights(self) -> Array:
        """``[edge]``: all 1 in an unweighted graph."""
        return self._adjacency.weights

    @property
    def _first_edges(self) -> Array:
        return self.neighbor_offsets[:-1]

    @cached_property
    def _neighbor_indices(self) -> Array:
        return self._adjacency.targets.astype(np.int32)

    @cached_property
    def _adjacency(self) -> Graph:
        return self.graph() or Graph.from_edges(self.n_agents, [], [])
