"""A DQN's settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from rlmg_agents.dqn.pool import DQNPool
from rlmg_agents.dqn.population import DQNs
from rlmg_agents.genes import Gene
from rlmg_agents.learners import EPSILON_DECAY_OPTIONS, DecayOptions
from rlmg_agents.networks.config import NetworkLearner
from rlmg_envs.base.config import ConfigError, Count, Natural, Probability
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy_mapping import Mix

DQN_GENES = (
    Gene(name="gamma", low=0, high=10, step=0.2, scale="horizon", base=0.9999),
    Gene(name="learning_rate", low=0.85, high=1.5, step=0.05, scale="root", base=0.002),
    Gene(name="batch_size", low=5, high=8, step=0.1, scale="power", rounded=True),
    Gene(name="layers", low=2, high=5, step=1, integer=True, rate=0.7),
    Gene(name="first_width", low=36, high=128, step=4, integer=True, rate=0.7),
    Gene(name="later_width", low=16, high=128, step=4, integer=True, rate=0.7),
    Gene(name="epsilon_decay", low=0, high=10, step=0.2, scale="horizon", base=0.99995),
)
"""Rasmussen and Gurkan's seven genes. ``layers`` counts linear layers, the output included."""


class DQN(NetworkLearner):
    """Deep Q-learners. The defaults are the evolution paper's plain rule; see also `DQN.tuned`."""

    genes: ClassVar[tuple[Gene, ...]] = DQN_GENES
    decay_options: ClassVar[DecayOptions] = EPSILON_DECAY_OPTIONS

    batch_size: Count = 64
    """Transitions in a gradient step."""
    gradient_steps: Annotated[int, Field(ge=1, le=10_000)] = 1
    """Gradient steps in each tick."""
    epsilon: Probability = 0.5
    """The chance of a random action at the start."""
    epsilon_decay: Probability = 0.9997
    """Epsilon is multiplied by this each tick."""
    epsilon_min: Probability = 0.01
    """Where the decay stops."""
    temperature: Annotated[float, Field(ge=1e-100)] | None = None
    """If given, choose by softmax at this temperature, not by epsilon."""
    target_period: Natural = 0
    """Gradient steps between refreshes of a target network; 0 for none."""
    double: bool = False
    """Double DQN: the live network picks the next action, and the target network values it."""
    residual: bool = False
    """Let the gradient flow through the target too, as the evolution paper's code does."""
    n_step: Annotated[int, Field(ge=1, le=1000)] = 1
    """Rewards summed before bootstrapping."""
    huber: bool = False
    """Use the Huber loss, not the squared error."""
    memory_size: Count = 1_000_000
    """Transitions kept; the oldest go first. A run takes only the room that it can fill."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.double and not self.target_period:
            raise ValueError("double=True needs a target network; set target_period, say to 100")
        return self

    def unused(self) -> dict[str, str]:
        unused = super().unused()
        if self.epsilon_decay == 1 or not self.epsilon:
            unused["epsilon_min"] = "epsilon does not decay, so leave it out"
        if (
            not callable(self.epsilon)
            and self.epsilon <= self.epsilon_min
            and self.epsilon_decay < 1
        ):
            unused["epsilon_decay"] = f"epsilon is already at epsilon_min={self.epsilon_min}"
        if self.temperature:
            remedy = "a temperature replaces epsilon, so give only one of them"
            unused |= dict.fromkeys(("epsilon", "epsilon_decay", "epsilon_min"), remedy)
        if self.target_period:
            unused["residual"] = "a target network has no gradient, so give target_period=0"
        if self.target_period == 1:
            unused["target_period"] = "the target would never lag, so give 0 or more than 1"
        if not self.gamma:
            remedy = "gamma=0 ignores the future, so leave it out"
            unused |= dict.fromkeys(("n_step", "target_period", "double", "residual"), remedy)
        return unused

    @classmethod
    def tuned(cls, **changes: Any) -> Self:
        """Return the config that did best across the built-in tasks, with ``changes`` applied.

        docs/dqn.md has the measurements.
        """
        tuning = {"target_period": 100, "double": True, "n_step": 3}
        return cls(**(changes if changes.get("gamma") == 0 else tuning | changes))

    def join(self, seats: Seats) -> DQNs:
        return DQNs([self], seats)

    def size(self, seat: Seats) -> dict[str, int]:
        return self.join(seat).size()

    def create_pool(self, seats: Seats) -> DQNPool | None:
        """Return a pool of DQNs up to this size for ``seats``, or None if they are not compiled."""
        is_plain = self.frame_stack == 1 and not self.get_schedules()
        is_compiled = not self.network and self.device == "cpu"
        return DQNPool(self, seats) if is_plain and is_compiled else None

    @classmethod
    def create_mix(cls, learners: Sequence[Self]) -> Mix:
        if len({learner.frame_stack for learner in learners}) > 1:  # Their inputs differ in size.
            return [(EachDQN([learner], mask_diverged=True), 1) for learner in learners]
        return EachDQN(learners, mask_diverged=True)


@dataclass(frozen=True)
class EachDQN:
    """DQNs with separate configs, one for each agent."""

    configs: Sequence[DQN]
    """In the order of the agents."""
    mask_diverged: bool = False
    """Flag a diverged network and let its agent act at random, instead of raising an error."""

    def join(self, seats: Seats) -> DQNs:
        """Return a population with one DQN for each agent in ``seats``."""
        if len(self.configs) != len(seats.agents):
            raise ConfigError(
                f"got {len(self.configs)} DQNs for {len(seats.agents)} agents; give one per agent"
            )
        if any(config.shared for config in self.configs):
            raise ConfigError(
                "shared=True would do nothing, as each agent has its own DQN; leave it out"
            )
        return DQNs(self.configs, seats, self.mask_diverged)
