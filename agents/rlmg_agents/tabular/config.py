"""The settings of tabular Q-learners."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, model_validator

from rlmg_agents.genes import Gene
from rlmg_agents.learners import EPSILON_DECAY_OPTIONS, Learner
from rlmg_agents.tabular.discretisers import Bins, Discretiser, OwnDiscretiser
from rlmg_agents.tabular.policy import (
    PER_AGENT_OPTIONS,
    PER_WORLD_OPTIONS,
    QLearners,
    validate_per_agent,
)
from rlmg_envs.base.config import (
    ConfigError,
    Count,
    Probability,
)
from rlmg_envs.core.encoders import ObservationEncoder
from rlmg_envs.core.game import Game
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy_mapping import Mix

TABULAR_GENES = (
    Gene(name="alpha", low=0.01, high=1, step=0.05),
    Gene(name="gamma", low=0, high=0.99, step=0.05),
    Gene(name="epsilon", low=-4, high=0, step=0.2, scale="power", base=10),
    Gene(name="memory", low=1, high=8, step=1, integer=True, rate=0.7),
)

_Value = Annotated[float, Field(ge=-1e100, le=1e100)]
_MAXIMUM_STATE_COUNT = 2**31


class QLearning(Learner):
    """Q-learners with one table each. alpha, gamma, epsilon and memory may differ by player."""

    genes = TABULAR_GENES
    decay_options = EPSILON_DECAY_OPTIONS

    alpha: Probability | tuple[Probability, ...] = 0.3
    """Learning rate."""
    gamma: Probability | tuple[Probability, ...] = 0.9
    """Discount."""
    epsilon: Probability | tuple[Probability, ...] = 0.1
    """The probability of a uniformly random action, which may be the greedy one."""
    epsilon_decay: Probability = 1.0
    """Epsilon is multiplied by this each round."""
    epsilon_min: Probability = 0.0
    """The lower bound of epsilon's decay."""
    temperature: Annotated[float, Field(ge=1e-100)] | None = None
    """If given, choose by softmax at this temperature instead."""
    target: Literal["max", "expected"] = "max"
    """Q-learning, or expected SARSA."""
    initial_range: tuple[_Value, _Value] = (0.0, 1.0)
    """Tables start uniform in this range."""
    initial_table: tuple[tuple[_Value, ...], ...] | None = None
    """If given, everyone starts with this table [state][action] instead."""
    observation: Literal["own", "history", "attendance", "crowd", "none"] | None = None
    """What they observe in the minority game. By default, the game's observation."""
    memory: Count | tuple[Count, ...] | None = None
    """Rounds of history that they observe. By default, the game's."""
    bins: Count | tuple[Count, ...] | None = None
    """For vector observations: bins along each component."""
    bounds: tuple[tuple[float, float], ...] | None = None
    """For vector observations: (low, high) of each component, if not the space's own."""
    discretiser: Any = Field(default=None, exclude=True)
    """Your own: a callable from observations to states, with an n_states attribute."""

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if self.initial_range[0] > self.initial_range[1]:
            raise ValueError(f"initial_range={self.initial_range}: give (low, high)")
        if self.initial_table and len(set(map(len, self.initial_table))) > 1:
            raise ValueError(f"initial_table={self.initial_table}: give rows of equal length")
        if self.discretiser is not None and not isinstance(self.discretiser, Discretiser):
            raise ValueError(f"discretiser={self.discretiser!r}: give a callable with n_states")
        return self

    def unused(self) -> dict[str, str]:
        unused = {}
        if self.epsilon_decay == 1:
            unused["epsilon_min"] = "give an epsilon_decay below 1"
        elif not callable(self.epsilon) and np.max(self.epsilon) <= self.epsilon_min:
            unused["epsilon_decay"] = "give an epsilon above epsilon_min"
        if self.temperature is not None:
            unused |= dict.fromkeys(
                ("epsilon", "epsilon_decay", "epsilon_min"), "leave out temperature"
            )
        if self.initial_table is not None:
            unused["initial_range"] = "give either it or initial_table"
        if self.discretiser is not None:
            names = "observation", "memory", "bins", "bounds"
            unused |= dict.fromkeys(names, "give either it or a discretiser")
        return unused | super().unused()

    def get_batch_key(self) -> Hashable:
        names = [name for name in PER_WORLD_OPTIONS if isinstance(getattr(self, name), float)]
        return self.get_key_without(names), *names

    def join(self, seats: Seats) -> QLearners:
        return QLearners(self, seats)

    def get_encoder(self, seats: Seats) -> ObservationEncoder:
        """Return the encoder that maps the observations of ``seats`` to table rows."""
        if isinstance(self.memory, tuple):
            validate_per_agent("memory", self.memory, seats)
        encoder = seats.worlds.get_encoder(seats.agents, self.observation, self.memory)
        if self.discretiser is not None:
            encoder = OwnDiscretiser(self.discretiser)
        elif self.bins or self.bounds or encoder is None:
            is_vector = not isinstance(seats.observation_space, spaces.Discrete)
            if is_vector and not (self.observation or self.memory):
                encoder = Bins(seats.observation_space, self.bins, self.bounds)
            else:
                name = "bins" if self.bins else "bounds"
                self.refuse_unused(
                    name, getattr(self, name), "is for vectors, and these are numbered"
                )
        assert encoder is not None
        if encoder.n_states > _MAXIMUM_STATE_COUNT:
            raise ConfigError(
                f"a table of about 10^{math.log10(encoder.n_states):.0f} states would need over "
                "16 GB of memory; give a shorter memory, fewer bins or a discretiser, or use DQN()"
            )
        return encoder

    def default_genes(self, game: Game | None) -> tuple[Gene, ...]:
        observes_history = (
            game and "history" in game.views and self.observation in (None, "history")
        )
        genes = super().default_genes(game)
        return tuple(gene for gene in genes if observes_history or gene.name != "memory")

    def with_genes(self, values: Mapping[str, float]) -> Self:
        config = (
            self.replace(observation=self.observation or "history") if "memory" in values else self
        )
        return config.replace(**values)

    def size(self, seat: Seats) -> dict[str, int]:
        return {"parameters": self.get_encoder(seat).n_states * seat.n_actions}

    @classmethod
    def create_mix(cls, learners: Sequence[Self]) -> Mix:
        first = learners[0]
        names = [name for name in PER_AGENT_OPTIONS if getattr(first, name) is not None]
        names = [name for name in names if name not in first.get_schedules()]
        if len({tuple(v for name, v in learner if name not in names) for learner in learners}) > 1:
            return super().create_mix(learners)
        unused = first.unused()
        values = {
            n: [getattr(learner, n) for learner in learners] for n in names if n not in unused
        }
        # A gene at its bound may have left an option without effect.
        return first.with_leniency(True).replace(**values).with_leniency(first.is_lenient)
