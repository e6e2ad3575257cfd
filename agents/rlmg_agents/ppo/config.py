"""PPO's settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rlmg_agents.genes import Gene
from rlmg_agents.learners import DecayOptions
from rlmg_agents.networks.config import NetworkLearner
from rlmg_agents.ppo.population import PPOs
from rlmg_envs.base.config import Count, NonNegative, Positive, Probability
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy_mapping import Mix

PPO_GENES = (
    Gene(name="gamma", low=0, high=7, step=0.3, scale="horizon", base=0.999),
    Gene(name="learning_rate", low=-4, high=-2, step=0.1, scale="power", base=10),
    Gene(name="entropy_bonus", low=-4, high=-1, step=0.2, scale="power", base=10),
    Gene(name="batch_size", low=5, high=8, step=0.2, scale="power", rounded=True),
    Gene(name="layers", low=2, high=4, step=1, integer=True, rate=0.7),
    Gene(name="first_width", low=16, high=128, step=4, integer=True, rate=0.7),
    Gene(name="later_width", low=16, high=128, step=4, integer=True, rate=0.7),
)


class PPO(NetworkLearner):
    """Proximal policy optimisation, for Discrete, MultiDiscrete, MultiBinary or Box actions."""

    genes: ClassVar[tuple[Gene, ...]] = PPO_GENES
    decay_options: ClassVar[DecayOptions] = {"learning_rate": {"halving": None}}

    hidden: tuple[Count, ...] = (64, 64)
    """Widths of the hidden ReLU layers, in the actor and in the critic."""
    gamma: Probability = 0.99
    """Discount."""
    shared: bool = True
    """Share one policy among all its agents of a species, instead of one policy per agent."""
    rollout: Count | None = None
    """Ticks between updates. By default enough for 8 minibatches, and at least 32."""
    batch_size: Count | None = None
    """The most steps in a minibatch. By default an eighth of a rollout's, and at least 256."""
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 4
    """Passes through each rollout."""
    halving: Count | None = None
    """If given, the learning rate falls as 1 / (1 + rollouts so far / halving)."""
    gae_lambda: Probability = 0.9
    """How far an advantage trusts later rewards over the critic."""
    clip: Positive = 0.2
    """How far the ratio of an action's new and old probabilities may go from 1 and still count."""
    entropy_bonus: NonNegative = 0.01
    """The weight of the policy's entropy in its objective."""
    max_grad_norm: Positive = 0.5
    """Each network's gradient is cut to this length."""
    noise_period: Annotated[int, Field(ge=1, le=2**20)] | None = None
    """Ticks over which continuous exploration is correlated. By default 32; in built-in games, 1."""
    critic: Literal["observation", "state"] = "observation"
    """With "state", the critic sees the whole world's state() as well as the agent's observation."""
    recurrent: bool = False
    """Make the first hidden layer a GRU, which remembers the episode."""
    sequence_length: Annotated[int, Field(ge=1, le=256)] = 16
    """The consecutive steps through which a recurrent policy's gradient flows."""

    @model_validator(mode="after")
    def _validate_recurrence(self) -> Self:
        if self.recurrent and (self.network is not None or self.device != "cpu"):
            raise ValueError(
                "recurrent=True needs the compiled network; leave out network and device, or use "
                "frame_stack"
            )
        if self.recurrent and not self.hidden:
            raise ValueError("recurrent=True makes hidden[0] a GRU, and hidden=(); give a width")
        return self

    @property
    def recurrent_width(self) -> int:
        return self.hidden[0] if self.recurrent else 0

    def unused(self) -> dict[str, str]:
        unused = super().unused()
        if not self.recurrent:
            unused["sequence_length"] = "give recurrent=True"
        if not self.gamma:
            unused["gae_lambda"] = "gamma=0 ignores the future, so leave it out"
        return unused

    def join(self, seats: Seats) -> PPOs:
        return PPOs([self], seats)

    def size(self, seat: Seats) -> dict[str, int]:
        return self.join(seat).size()

    @classmethod
    def create_mix(cls, learners: Sequence[Self]) -> Mix:
        return [(_Benching(learner), 1) for learner in learners]


@dataclass(frozen=True)
class _Benching:
    """A policy for one trial of an evolution. If it diverges, it is flagged and acts at random."""

    config: PPO

    def join(self, seats: Seats) -> PPOs:
        return PPOs([self.config], seats, mask_diverged=True, is_single_run=True)
