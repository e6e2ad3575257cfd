"""The public goods game on a graph."""

from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces
from pydantic import model_validator

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import NonNegative
from rlmg_envs.core.registry import register
from rlmg_envs.core.vector_functions import combine_rows, copy_vector, multiply_sparse, pack_sparse
from rlmg_envs.dilemmas.base import Dilemma

_CONTRIBUTIONS = np.array([1.0, 0.0])


@register
class PublicGoods(Dilemma):
    """Each node hosts a group of itself and its neighbours, whose pot is multiplied and shared.

    A cooperator pays 1 into the pot of each of its groups.
    """

    synergy: NonNegative = 4.0
    """The factor by which each pot is multiplied."""
    observation: Literal["own", "neighbors", "none"] = "own"
    """A player's own last action; how many of its neighbours cooperated; or nothing."""

    @model_validator(mode="after")
    def _require_network(self) -> Self:
        if self.network is None:
            raise ValueError("network=None: PublicGoods is played on a graph; give one")
        return self

    @property
    def observation_space(self) -> "spaces.Discrete[Any]":  # type: ignore[override]
        sizes = {"own": 2, "neighbors": self.degrees.max() + 1, "none": 1}
        return spaces.Discrete(sizes[self.observation])

    @property
    def state_space(self) -> spaces.Dict:  # type: ignore[override]
        """``pots`` are by host. ``sums`` are a player's share of all pots, and its group count."""
        return self.create_state_space(pots=(self.n_agents,), sums=(2, self.n_agents))

    @property
    def coefficients(self) -> Array:
        return np.array([[self.synergy, self.synergy], -_CONTRIBUTIONS])

    @property
    def constant_sums(self) -> Array:
        return self._reverse_graph.degrees + 1.0

    def step(self, state: Any, actions: Array, rewards: Array, rng: Any) -> None:
        """Store ``actions`` in ``state``, and fill in ``rewards``. ``rng`` is not used."""
        copy_vector(actions, state.actions)
        multiply_sparse(self._packed_members, state.actions, state.pots, _CONTRIBUTIONS)
        multiply_sparse(self._packed_shares, state.pots, state.sums[0])
        combine_rows(self.coefficients, state.actions, state.sums, rewards)

    def switch_action(self, state: Any, actions: Array, agent: int, action: int) -> None:
        change, shares = float(actions[agent] - action), state.sums[0]
        self._distribute(shares, agent, change)
        for edge in range(self._reverse_offsets[agent], self._reverse_offsets[agent + 1]):
            self._distribute(shares, self._reverse_targets[edge], change)

    def _distribute(self, shares: Array, host: int, amount: float) -> None:
        share = amount / (self.degrees[host] + 1)
        shares[host] += share
        for member in self.get_neighbors(host):
            shares[member] += share

    def observe(self, state: Any, observations: Array) -> None:
        if self._observes_own:
            copy_vector(state.actions, observations)
        elif self._observes_neighbors:
            multiply_sparse(self._packed_adjacency, state.actions, observations, _CONTRIBUTIONS)

    @cached_property
    def _members(self) -> Any:
        """``[host, member]``"""
        from scipy import sparse

        return self._graph.to_sparse(weighted=False) + sparse.eye_array(self.n_agents)

    @cached_property
    def _packed_members(self) -> Array:
        return pack_sparse(self._members)

    @cached_property
    def _packed_shares(self) -> Array:
        return pack_sparse(self._members.T.multiply(1 / (self.degrees + 1)))

    @property
    def _observes_own(self) -> bool:
        return self.observation == "own"

    @property
    def _observes_neighbors(self) -> bool:
        return self.observation == "neighbors"
