"""The base class of imitation rules, and the Fermi, best-neighbour and death-birth rules."""

import math
from abc import ABC, abstractmethod
from typing import Any, Literal, Self

from pydantic import model_validator

from rlmg_agents.imitation.policy import ImitationPolicy
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import Config, Positive, Probability
from rlmg_envs.core.players import Seats

_TIE_TOLERANCE = 1e-12  # Equal payoffs, summed in different orders, may differ by rounding.


class ImitationRule(Config, ABC):
    """Subclass it with options and `select_model`, which is compiled as in `PlainGame`."""

    update_order: Literal["random_sequential", "synchronous"] = "random_sequential"
    """In a round, as many single updates as there are players, each from the present payoffs; or
    all at once, from the last round's rewards."""
    mutation_rate: Probability = 0.0
    """The probability that an update gives a uniformly random action instead."""
    initial_shares: tuple[Probability, ...] | None = None
    """The share of players who start with each action. By default each picks at random."""

    @model_validator(mode="after")
    def _validate_shares(self) -> Self:
        if self.initial_shares is not None and abs(sum(self.initial_shares) - 1) > 1e-6:
            raise ValueError(f"initial_shares={self.initial_shares}: the shares must add up to 1")
        return self

    @property
    def is_pairwise(self) -> bool:
        """Whether the candidates are the player and one random neighbour, rather than all of them."""
        return False

    @abstractmethod
    def select_model(self, actions: Array, payoffs: Array, rng: Any) -> int:
        """Return the index of the candidate whose action a player copies.

        Index 0 of ``actions`` and ``payoffs`` is the player itself, and the rest are its
        neighbours. It is called only if their actions differ. ``rng`` gives random numbers.
        """

    def join(self, seats: Seats) -> ImitationPolicy:
        """Return a policy that applies this rule to the agents in ``seats``."""
        return ImitationPolicy(self, seats)


class Imitation(ImitationRule):
    """Players who copy a neighbour's action by its payoff. Without a graph, all are neighbours."""

    rule: Literal["fermi", "best", "death_birth"] = "fermi"
    """Copy a random neighbour with a probability that rises with its advantage; the highest-paid of
    the player and its neighbours; or a neighbour in proportion to its fitness."""
    noise: Positive = 0.5
    """K in the Fermi rule's probability, 1 / (1 + exp((own payoff - its payoff) / K))."""
    selection_strength: Probability = 0.1
    """w in the death-birth rule's fitness, 1 - w + w * payoff."""

    def unused(self) -> dict[str, str]:
        rules = {"noise": "fermi", "selection_strength": "death_birth"}
        return {name: f"give rule={rule!r}" for name, rule in rules.items() if rule != self.rule}

    @property
    def is_pairwise(self) -> bool:
        return self.rule == "fermi"

    @property
    def _copies_best(self) -> bool:
        return self.rule == "best"

    def select_model(self, actions: Array, payoffs: Array, rng: Any) -> int:
        if self.is_pairwise:
            exponent = min((payoffs[0] - payoffs[1]) / self.noise, 700.0)
            return int(rng.random() * (1 + math.exp(exponent)) < 1)
        if self._copies_best:
            return self._select_best(payoffs, rng)
        return self._select_by_fitness(payoffs, rng)

    def _select_best(self, payoffs: Array, rng: Any) -> int:
        """A player keeps its action in a tie. A tie between neighbours is broken at random."""
        best, tie_count = 0, 0
        for index in range(1, len(payoffs)):
            advantage = payoffs[index] - payoffs[best]
            tolerance = _TIE_TOLERANCE * (abs(payoffs[index]) + 1)
            if advantage > tolerance:
                best, tie_count = index, 1
            elif best and advantage >= -tolerance:
                tie_count += 1
                best = index if rng.integers(tie_count) == 0 else best
        return best

    def _select_by_fitness(self, payoffs: Array, rng: Any) -> int:
        strength, total = self.selection_strength, 0.0
        for index in range(1, len(payoffs)):
            fitness = 1 - strength + strength * payoffs[index]
            if fitness < -_TIE_TOLERANCE:
                raise ValueError(
                    "a fitness 1 - w + w * payoff is negative; lower selection_strength"
                )
            total += fitness
        if total <= _TIE_TOLERANCE:
            return int(rng.integers(1, len(payoffs)))
        remaining = rng.random() * total
        for index in range(1, len(payoffs) - 1):
            remaining -= 1 - strength + strength * payoffs[index]
            if remaining < 0:
                return index
        return len(payoffs) - 1
