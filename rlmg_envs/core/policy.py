"""`Policy`, the base class of all policies, and its adapter for any object with an ``act`` method."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.stages import Phase, Stage
from rlmg_envs.core.buffers import BufferSlice, Transition
from rlmg_envs.core.encoders import ObservationEncoder
from rlmg_envs.core.players import Seats


class Newborn(NamedTuple):
    """An agent that takes over a slot. The indices count within its policy."""

    world: int
    agent: int
    parent: int | None = None
    """The agent whose learnt values it starts with, if any."""
    config: Any = None
    key: Array | None = None
    """For a pool, whose agents differ: its own learner, and ``[1]``, its own random key."""


class Policy(ABC):
    """Plays some agents in every world. Only `act` has no default."""

    learning = False
    """Whether `learn` is to be called."""
    observation_encoder: ObservationEncoder | None = None
    """The map from its observations to states, if it keeps a table."""
    has_tables = False
    """Whether it has the ``tables``, ``states`` and ``recording_beliefs`` of Q-learners."""
    has_independent_worlds = False
    """Whether it plays each world exactly as it would alone, so that runs can share a batch."""
    kernel_revision = 0
    """Incremented whenever `get_stages` would give other stages."""
    _last_input: tuple[Array, Array | None]

    @abstractmethod
    def act(self, observations: Array) -> Array:
        """Return actions ``[world, agent, ...]`` for ``observations[world, agent, ...]``.

        Add a parameter ``masks`` to receive action masks.
        """

    def learn(self, transition: Transition) -> None:  # noqa: B027
        """Update the policy from one step's ``transition``."""

    def metrics(self) -> dict[str, float]:
        """Return numbers by name, such as a loss, for the history. It has no side effects."""
        return {}

    def state(self) -> dict[str, Array]:
        """Return all that `restore` needs to continue exactly. The arrays may be the live ones."""
        raise ConfigError(
            f"{self.display_name} cannot be checkpointed; subclass Learners, or give it state() "
            "and restore(state)"
        )

    def restore(self, state: dict[str, Array]) -> None:
        """Continue from the ``state`` of a policy that began like this one."""
        self.state()

    def update_config(self, **changes: Any) -> None:
        """Apply ``changes`` to its options in mid-run, keeping all that it has learnt."""
        raise ConfigError(f"the options of {self.display_name} cannot change; start a new run")

    def counting_policy_changes(self) -> AbstractContextManager[Array | None]:
        """Return a context that counts the changes of each greedy policy, as ``[world, agent]``."""
        return nullcontext()

    @property
    def display_name(self) -> str:
        """For reprs and error messages."""
        return type(self).__name__

    @property
    def reads_action_rewards(self) -> bool:
        """Whether its stages read rewards only by `read_rewards`, and observations by an encoder."""
        return False

    def for_evaluation(self, seats: Seats) -> "Policy":
        """Return the policy that controls ``seats`` in `evaluate`. By default, this one."""
        return self

    def track_births(self) -> None:  # noqa: B027
        """Called on joining a game with births: keep what `replace_agent` gives to a newborn."""

    def replace_agent(self, newborn: Newborn) -> None:  # noqa: B027
        """Give a slot to ``newborn``, and forget what its earlier agent has learnt."""

    def reserve_ticks(self, tick_count: int) -> None:  # noqa: B027
        """Before a run: allocate what ``tick_count`` more ticks need, or refuse."""

    def begin_chunk(self, tick_count: int) -> int:
        """Before up to ``tick_count`` ticks: returns how many may run before `end_chunk`."""
        return tick_count

    def end_chunk(self) -> None:  # noqa: B027
        """After some ticks: do any work that falls between ticks, and raise any deferred error."""

    def get_stages(self, part: BufferSlice) -> list[Stage]:
        """Return its stages for a tick of ``part``. By default they call `act` and `learn`."""
        act = partial(self._act_on_buffers, part, accept_masks(self.act))
        functions = {Phase.RECALL: partial(self._read_input, part), Phase.ACT: act}
        if self.learning:
            functions[Phase.LEARN] = partial(self._learn_from_buffers, part)
        return [Stage(call, phase, owner=self.display_name) for phase, call in functions.items()]

    def _read_input(self, part: BufferSlice) -> None:
        self._last_input = part.buffers.observations[part.index].copy(), _read_masks(part)

    def _act_on_buffers(self, part: BufferSlice, act: Callable[[Array, Any], Any]) -> None:
        self._read_input(part)
        actions, target = np.asarray(act(*self._last_input)), part.buffers.actions[part.index]
        if actions.shape != target.shape or actions.dtype.kind not in "iu" + target.dtype.kind:
            raise ValueError(
                f"{self.display_name}.act returned {actions.dtype} of shape {actions.shape}; "
                f"it must return {target.dtype} of shape [world, agent] = {target.shape}"
            )
        environment = part.environment
        target[...] = environment.validate_actions(actions, part.agents) if environment else actions

    def _learn_from_buffers(self, part: BufferSlice) -> None:
        if not self.learning:
            return
        buffers, index, (observations, masks) = part.buffers, part.index, self._last_input
        arrays = buffers.actions, buffers.rewards, buffers.observations
        outcome = [
            array[index].copy() for array in (*arrays, buffers.terminated, buffers.truncated)
        ]
        present = buffers.present[index].copy() if buffers.present.size else None
        fields = observations, *outcome, present, masks, _read_masks(part)
        self.learn(Transition._make(fields))
        for world, agent in np.argwhere(buffers.born[index]).tolist() if buffers.born.size else ():
            parent = int(buffers.inherits_from[index][world, agent])
            local_parent = parent - part.agents.start if parent in part.agents else None
            self.replace_agent(Newborn(world, agent, local_parent))


def _read_masks(part: BufferSlice) -> Array | None:
    buffers = part.buffers
    if not buffers.has_masks or buffers.masks is None or buffers.action_range is None:
        return None
    return buffers.masks[part.index][..., buffers.action_range[part.agents.start]]


def accept_masks(act: Callable[..., Any], name: str = "masks") -> Callable[[Any, Any], Any]:
    """Return ``act`` as a function of observations and masks, even if it has no parameter ``name``."""
    return partial(_call_act, act, name if name in inspect.signature(act).parameters else None)


def _call_act(act: Callable[..., Any], name: str | None, observations: Any, masks: Any) -> Any:
    if name is None or masks is None:
        return act(observations)
    return act(observations, **{name: masks})


class PolicyAdapter(Policy):
    """Any `Population`. Each optional method that it has replaces the default."""

    _OPTIONAL = "act", "learn", "state", "restore", "metrics", "counting_policy_changes"

    def __init__(self, population: Any, may_learn: bool = True) -> None:
        self.population = population
        methods = {name: getattr(population, name, None) for name in self._OPTIONAL}
        vars(self).update({name: method for name, method in methods.items() if method})
        self._may_learn = may_learn and "learn" in vars(self)

    @property
    def learning(self) -> bool:  # type: ignore[override]
        return self._may_learn and getattr(self.population, "learning", True)

    @property
    def display_name(self) -> str:
        return type(self.population).__name__

    def act(self, observations: Array) -> Array:
        raise ConfigError(f"{self.display_name} has no act(observations); give it that method")

    def for_evaluation(self, seats: Seats) -> Policy:
        freeze = getattr(self.population, "frozen", None)
        population = freeze().join(seats) if freeze and self.learning else self.population
        return population if isinstance(population, Policy) else PolicyAdapter(population, False)


def as_policy(population: Any) -> Policy:
    """Return ``population`` itself if it is a `Policy`, or else its adapter."""
    return population if isinstance(population, Policy) else PolicyAdapter(population)
