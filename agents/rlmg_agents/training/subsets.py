"""A live view of the agents that a population has in one species."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from rlmg_agents.learners import Learners, Snapshot
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, validate_integer
from rlmg_envs.core.rollout import PolicyGroup


def freeze_agents(group: PolicyGroup, agents: range) -> Snapshot:
    """Return a frozen copy of those of ``agents`` that ``group`` plays."""
    first = group.seats.agents.start
    part: Snapshot = group.population.snapshot(
        slice(max(0, agents.start - first), agents.stop - first)
    )
    return part.frozen()


class PopulationSubset(Learners):
    """Some consecutive agents of ``population``, numbered from 0.

    It has the population's `arrays` as attributes, such as ``tables``, and the methods that take an
    ``agent`` or ``agents``, such as ``weights``. It cannot play or be frozen apart from the other agents.
    """

    _population: Learners
    _indices: range

    def __init__(self, population: Learners, indices: range) -> None:
        agents = population.seats.agents[indices.start : indices.stop]
        seats = replace(population.seats, agents=agents)
        vars(self).update(_population=population, _indices=indices, seats=seats)
        vars(self).update(config=population.config)

    @property
    def learning(self) -> bool:  # type: ignore[override]
        return self._population.learning

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._population, name)
        if not inspect.ismethod(member):
            return self._select(member) if self._is_by_agent(member) else member
        parameter = next(iter(inspect.signature(member).parameters), None)
        if parameter == "agents":
            return partial(member, slice(self._indices.start, self._indices.stop))
        if parameter != "agent":
            self._refuse(name)
        return partial(self._call_for_agent, member)

    def __setattr__(self, name: str, values: Any) -> None:
        array = getattr(self._population, name)
        if not self._is_by_agent(array):
            self._refuse(name)
        self._select(array)[...] = values
        setattr(self._population, name, array)

    def act(self, observations: Array, masks: Array | None = None) -> NoReturn:
        self._refuse("act")

    def learn(self, transition: Any) -> NoReturn:
        self._refuse("learn")

    def freeze(self, epsilon: float | None = None) -> NoReturn:
        self._refuse("freeze")

    @property
    def diverged(self) -> Array:
        return self._population.diverged[self._indices]

    def metrics(self) -> dict[str, float]:
        return self._population.metrics()

    def arrays(self) -> dict[str, Array]:
        return {name: self._select(array) for name, array in self._population.arrays().items()}

    def snapshot(self, agents: slice = slice(None), memory: bool = False) -> Snapshot:
        indices = self._indices[agents]
        return self._population.snapshot(slice(indices.start, indices.stop), memory)

    def inherited_state(self, agents: range) -> list[dict[str, Array]]:
        return self._population.inherited_state(self._indices[agents.start : agents.stop])

    def inherit(self, offspring: Mapping[int, dict[str, Array]]) -> None:
        self._population.inherit(
            {self._indices[agent]: state for agent, state in offspring.items()}
        )

    def _is_by_agent(self, value: Any) -> bool:
        return getattr(value, "shape", ())[1:2] == self._population.seats.shape[1:]

    def _select(self, array: Array) -> Array:
        return array[:, self._indices.start : self._indices.stop] if array.shape[1] > 1 else array

    def _call_for_agent(self, method: Any, agent: int = 0, *arguments: Any, **options: Any) -> Any:
        index = validate_integer("agent", agent, 0, len(self._indices) - 1)
        return method(self._indices[index], *arguments, **options)

    def _refuse(self, name: str) -> NoReturn:
        raise ConfigError(
            f"{name} applies to a whole population, and this one also plays another species; use "
            "population() with no species, or give each species its own learner in a dict"
        )
