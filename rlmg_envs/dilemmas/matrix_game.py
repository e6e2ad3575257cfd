"""A symmetric matrix game between two players, in a well-mixed population or on a graph."""

import math
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, field_validator, model_validator

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, Count
from rlmg_envs.core.graph_options import Network
from rlmg_envs.core.registry import register
from rlmg_envs.core.vector_functions import combine_rows, copy_vector, multiply_sparse, pack_sparse
from rlmg_envs.dilemmas.base import Dilemma

_MAX_ACTIONS, _MAX_OBSERVATION_BITS = 100, 31


@register
class MatrixGame(Dilemma):
    """Each player takes one action against all its co-players, and earns ``payoffs[own][other]``.

    On a graph it earns the sum over its neighbours, and otherwise the mean over all other players.
    """

    payoffs: tuple[tuple[float, ...], ...] = ((3.0, 0.0), (5.0, 1.0))
    """A square matrix, by own action and then the other's: [[R, S], [T, P]] for two actions."""
    n_agents: Annotated[int, Field(ge=2, le=2**62)] = 2
    """Players. A graph or a file sets it."""
    network: Network = None
    """Who plays with whom: a named family, an edge-list file, a networkx graph or a SciPy sparse
    matrix. By default everyone meets everyone."""
    weighted: bool = False
    """Whether each payoff is multiplied by the weight of its edge."""
    observation: Literal["joint", "own", "neighbors", "none"] | None = None
    """The last joint actions of two players; a player's own last action; how many co-players took
    each action; or nothing. By default joint for two players without a network, and else own."""
    memory: Count = 1
    """Rounds of joint actions that a player observes."""

    @field_validator("payoffs", mode="before")
    @classmethod
    def _unwrap_matrix(cls, rows: Any) -> Any:
        """A flag's values are listed, so a whole matrix arrives as the only row."""
        is_wrapped = isinstance(rows, list) and len(rows) == 1 and np.array(rows, object).ndim == 3
        return rows[0] if is_wrapped else rows

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if not 2 <= len(self.payoffs) <= _MAX_ACTIONS or {*map(len, self.payoffs)} != {
            len(self.payoffs)
        }:
            raise ValueError(
                f"payoffs={self.payoffs!r:.60}: give a square matrix of 2 to {_MAX_ACTIONS} rows"
            )
        if self.observation == "joint" and not self._is_pair:
            raise ValueError("observation='joint' needs n_agents=2 and no network; give another")
        return self

    def unused(self) -> dict[str, str]:
        remedies = super().unused()
        if not self._observes_joint:
            remedies["memory"] = "give two players and observation='joint'"
        if isinstance(self.network, str | None):
            remedies["weighted"] = "give a graph or a file with weights as the network"
        return remedies

    @property
    def action_count(self) -> int:
        return len(self.payoffs)

    @property
    def observation_space(self) -> "spaces.Discrete[Any]":  # type: ignore[override]
        return spaces.Discrete(self._observation_count)

    @property
    def state_space(self) -> spaces.Dict:  # type: ignore[override]
        """``sums`` are the co-players who took each action but the last, and then all of them.

        Without a graph they are one column, of the players who took each action.
        """
        shape = self.action_count, self.n_agents if self.network else 1
        return self.create_state_space(sums=shape, histories=(2,))

    @property
    def coefficients(self) -> Array:
        columns = self._matrix.T
        return np.vstack([columns[:-1] - columns[-1], columns[-1]])

    @property
    def constant_sums(self) -> Array:
        return np.asarray(self._weights.sum(axis=1), np.float64) if self.network else np.zeros(1)

    def step(self, state: Any, actions: Array, rewards: Array, rng: Any) -> None:
        """Store ``actions`` in ``state``, and fill in ``rewards``. ``rng`` is not used."""
        if self._is_pair:
            for agent in range(2):
                state.actions[agent] = actions[agent]
                rewards[agent] = self.compute_payoff(state, actions, agent)
                joint = actions[agent] * self.action_count + actions[1 - agent]
                if self.memory > 1:
                    earlier = int(state.histories[agent]) * self.action_count**2
                    joint += earlier % self._observation_count
                state.histories[agent] = joint
            return
        copy_vector(actions, state.actions)
        if self._has_network:
            for action in range(self.action_count - 1):
                indicator = self._identity[action]
                multiply_sparse(self._packed_weights, state.actions, state.sums[action], indicator)
            combine_rows(self.coefficients, state.actions, state.sums, rewards)
            return
        for action in range(self.action_count):
            state.sums[action, 0] = 0
        for action in actions:
            state.sums[action, 0] += 1
        for agent in range(self.n_agents):
            rewards[agent] = self.compute_payoff(state, actions, agent)

    def compute_payoff(self, state: Any, actions: Array, agent: int) -> Any:
        action = actions[agent]
        if self._has_network:
            return self._combine_sums(state, action, agent)
        if self._is_pair:
            return self._matrix[action, actions[1 - agent]]
        total = 0.0
        for other in range(self.action_count):
            total += self._matrix[action, other] * (state.sums[other, 0] - (other == action))
        return total / (self.n_agents - 1)

    def switch_action(self, state: Any, actions: Array, agent: int, action: int) -> None:
        if not self._has_network:
            state.sums[actions[agent], 0] -= 1
            state.sums[action, 0] += 1
            return
        for other in range(self.action_count - 1):
            change = self._identity[other, action] - self._identity[other, actions[agent]]
            for edge in range(self._reverse_offsets[agent], self._reverse_offsets[agent + 1]):
                weight = self._reverse_weights[edge] if self.weighted else 1.0
                state.sums[other, self._reverse_targets[edge]] += weight * change

    def observe(self, state: Any, observations: Array) -> None:
        if self._observes_joint:
            for agent in range(2):
                observations[agent] = int(state.histories[agent])
        elif self._observes_own:
            copy_vector(state.actions, observations)
        elif self._observes_neighbors and self._has_network:
            multiply_sparse(self._packed_adjacency, state.actions, observations, self._digit_values)
        elif self._observes_neighbors:
            total = 0.0
            for action in state.actions:
                total += self._digit_values[action]
            for agent in range(self.n_agents):
                observations[agent] = int(total - self._digit_values[state.actions[agent]])

    @property
    def _has_network(self) -> bool:
        return self.network is not None

    @property
    def _is_pair(self) -> bool:
        return self.n_agents == 2 and self.network is None

    @property
    def _observes_joint(self) -> bool:
        return self._is_pair and self.observation in ("joint", None)

    @property
    def _observes_own(self) -> bool:
        return self.observation in ("own", None) and not self._observes_joint

    @property
    def _observes_neighbors(self) -> bool:
        return self.observation == "neighbors"

    @property
    def _count_base(self) -> int:
        """One more than the largest number of co-players."""
        return int(self.degrees.max()) + 1 if self.network else self.n_agents

    @property
    def _observation_count(self) -> int:
        base, digit_count = self.action_count, int(self._observes_own)
        if self._observes_joint:
            digit_count = 2 * self.memory
        elif self._observes_neighbors:
            base, digit_count = self._count_base, self.action_count - 1
        if digit_count * math.log2(base) > _MAX_OBSERVATION_BITS:
            raise ConfigError(
                f"these options give {base}**{digit_count} observations, above the limit of "
                f"2**{_MAX_OBSERVATION_BITS}; give a shorter memory, or observation='own'"
            )
        return int(base**digit_count)

    @property
    def _digit_values(self) -> Array:
        """``[action]``: what a co-player adds to a count observation. The last action adds nothing."""
        base = float(self._count_base if self._observes_neighbors else 1)
        return np.append(base ** np.arange(self.action_count - 1), 0)

    @property
    def _matrix(self) -> Array:
        return np.array(self.payoffs, np.float64)

    @property
    def _identity(self) -> Array:
        return np.eye(self.action_count)

    @cached_property
    def _weights(self) -> Any:
        return self._graph.to_sparse(self.weighted)

    @cached_property
    def _packed_weights(self) -> Array:
        return pack_sparse(self._weights)

    @property
    def _reverse_weights(self) -> Array:
        return self._reverse_graph.weights
