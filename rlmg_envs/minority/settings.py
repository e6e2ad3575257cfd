"""The minority game's settings."""

from collections.abc import Callable, Hashable, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import (
    ConfigError,
    Count,
    NonNegative,
    Probability,
)
from rlmg_envs.compiled.references import as_constant
from rlmg_envs.core.game import FOREVER
from rlmg_envs.core.graph_options import GraphOptions, Network
from rlmg_envs.minority.rules import VIEWS, Rules, get_max_memory

_SHARE_OPTIONS = "capacity_shares", "initial_split"
_REWARDS_BY_PAYOFF = {
    "binary": (1.0, 0.0, 0.0),
    "signed": (1.0, -1.0, 0.0),
    "linear": (0.0, 0.0, 1.0),
}


class MinoritySettings(GraphOptions):
    """The options of `MinorityGame`, and the values derived from them."""

    views = VIEWS

    n_agents: Count = 101
    """Players."""
    n_resources: Annotated[int, Field(ge=2, le=2**20)] = 2
    """Resources."""
    capacities: tuple[NonNegative, ...] | None = None
    """One for each resource, in players. By default n_agents / n_resources, unrounded."""
    capacity_shares: tuple[Probability, ...] | None = None
    """Or each capacity as a share of n_agents."""
    capacity_schedule: tuple[tuple[Count, tuple[NonNegative, ...]], ...] = ()
    """(round, capacities) pairs in ascending order, each effective from its round."""
    payoff: Literal["binary", "signed", "linear", "lottery"] | Callable[[Array], Any] = "binary"
    """1 or 0; +1 or -1; (capacity - attendance) / n_agents; 1 for those whom a resource serves, up to
    its capacity and by lot; or your function from loads[resource] to payoffs[resource]."""
    reward_delay: Annotated[int, Field(ge=0, le=1)] = 0
    """With 1, each round pays the rewards of the round before."""
    observation: Literal["own", "history", "attendance", "loads", "crowd", "none"] = "own"
    """Own last resource; the last least-loaded resources; the last attendance of resource 0; a
    vector of own resource and recent loads; the load of its own resource; or nothing."""
    memory: Count = 3
    """Rounds covered by the history and loads observations."""
    initial_split: tuple[Probability, ...] | None = None
    """The share of players who start on each resource. By default each picks at random."""
    network: Network = None
    """Each player then plays among its neighbours: a named family, an edge-list file, a networkx
    graph or a SciPy sparse matrix."""

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        lists = [
            *self._list_capacities(),
            *((name, getattr(self, name)) for name in _SHARE_OPTIONS),
        ]
        for name, values in lists:
            if values is not None and len(values) != self.n_resources:
                raise ValueError(f"{name} has {values}; give {self.n_resources}, one a resource")
        if self.capacity_shares and max(self.capacity_shares) * self.n_agents < 1:
            raise ValueError(
                f"capacity_shares={self.capacity_shares} leaves no winners; give larger shares"
            )
        if self.initial_split and abs(sum(self.initial_split) - 1) > 1e-6:
            raise ValueError(f"initial_split={self.initial_split}: the shares must add up to 1")
        rounds = [start for start, _ in self.capacity_schedule]
        if rounds != sorted(set(rounds)):
            raise ValueError(f"capacity_schedule has rounds {rounds}; list them in rising order")
        if self.observation not in ("loads", "crowd"):
            self.n_states(self.observation, self.memory)
        return self

    def _list_capacities(self) -> list[tuple[str, Sequence[float] | None]]:
        """Return each list of capacities that counts players, with the name of its option."""
        scheduled = [("capacity_schedule", capacities) for _, capacities in self.capacity_schedule]
        return [("capacities", self.capacities), *scheduled]

    def validate_effects(self) -> None:
        for name, values in self._list_capacities():
            is_closed = name == "capacity_schedule" and not any(values or ())
            if (
                values
                and not is_closed
                and (max(values) < 1 or (sum(values) < 1.001 and self.n_agents > 2))
            ):
                remedy = "leaves room for hardly anybody; count players, or give capacity_shares"
                self.refuse_unused(name, values, remedy)
        super().validate_effects()

    def unused(self) -> dict[str, str]:
        remedies = {"capacity_shares": "give either it or capacities"} if self.capacities else {}
        if callable(self.payoff):
            names = "capacities", "capacity_shares", "capacity_schedule"
            remedies |= dict.fromkeys(names, "your payoff function decides who does well")
        return super().unused() | remedies

    def n_states(self, observation: str, memory: int) -> int:
        """Return the number of values of the discrete ``observation``, with ``memory`` past rounds."""
        if observation == "none":
            return 1
        if observation == "crowd":
            return (
                self.n_agents if (graph := self.graph()) is None else int(graph.degrees.max()) + 1
            ) + 1
        if observation == "own":
            return self.n_resources
        if observation == "history":
            if memory > (maximum := get_max_memory(self.n_resources)):
                raise ConfigError(
                    f"memory={memory}: {self.n_resources}**{memory} histories cannot be numbered; "
                    f"give at most {maximum}"
                )
            return int(self.n_resources**memory)
        if self.n_resources != 2:
            raise ConfigError(
                f"observation='attendance' needs 2 resources, not {self.n_resources}; "
                "use 'history' or 'loads'"
            )
        return self.n_agents + 1

    def capacity(self, rounds: Any) -> Array:
        """Return the capacities ``[..., resource]`` in ``rounds``, a round's index or an array."""
        rules, rounds = self.rules(), np.mod(rounds, self.max_cycles or FOREVER)
        return np.asarray(rules.capacities[np.searchsorted(rules.starts, rounds, side="right") - 1])

    def crowd_measures(self, attendance: Array) -> dict[str, float]:
        """Return ``crowd_sigma``: sigma/N of resource 0 in the second half of ``attendance``."""
        rounds = np.arange(len(attendance) // 2, len(attendance))
        sigma = np.sqrt(np.mean((attendance[rounds, 0] - self.capacity(rounds)[:, 0]) ** 2))
        return {"crowd_sigma": float(sigma / self.n_agents)}

    def get_batch_key(self) -> Hashable:
        return self.get_key_without(("capacities", "capacity_shares"))

    def rules(self) -> Rules:
        """Return the settings in the form that the kernels read."""
        n, m = self.n_agents, self.n_resources
        # Rounding keeps a share such as 0.57 of 100 from falling just short of 57.
        share_capacities = tuple(round(share * n, 9) for share in self.capacity_shares or ())
        periods = [
            (0, self.capacities or share_capacities or (n / m,) * m),
            *self.capacity_schedule,
        ]
        win_reward, loss_reward, slack_reward = _REWARDS_BY_PAYOFF.get(
            str(self.payoff), _REWARDS_BY_PAYOFF["binary"]
        )
        return Rules(
            n_agents=n,
            n_resources=as_constant(m),
            starts=np.array([start for start, _ in periods]),
            capacities=np.array([capacities for _, capacities in periods], np.float64),
            periods_per_world=0,
            win_reward=win_reward,
            loss_reward=loss_reward,
            slack_reward=slack_reward / n,
            is_delayed=bool(self.reward_delay),
            history_span=m ** get_max_memory(m),
        )
