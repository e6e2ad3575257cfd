"""The batch interface: many worlds, stepped together on arrays. Every other interface adapts it."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.rng import Seed
from rlmg_envs.compiled.stages import Phase, Stage
from rlmg_envs.core.buffers import BufferSlice, StepBuffers
from rlmg_envs.core.buffers import Transition as Transition
from rlmg_envs.core.encoders import DiscreteEncoder, ObservationEncoder, ProductEncoder
from rlmg_envs.core.spaces import ActionSpace


class Step(NamedTuple):
    """What a step returns. Every array is new, and shaped ``[world, agent, ...]``."""

    observations: Array
    rewards: Array
    terminated: Array
    truncated: Array


class Worlds(ABC):
    """A batch environment, which maps arrays of actions to arrays of outcomes."""

    n_worlds: int
    species: dict[str, range]
    """The agent indices of each species, in order."""
    observation_space: spaces.Space[Any]
    """The space of one agent's observation."""
    name = "an environment"
    """For the repr of a run."""
    meaning: str | None = None
    """What observations and actions stand for. Saved agents are refused where it differs."""
    playing_epsilon = 0.0
    """The probability of a random action that keeps frozen agents from getting stuck."""
    is_normalized = False
    """Whether observations and rewards are of order 1 already, so that networks need not rescale them."""
    refills = False
    """Whether slots can start empty, and be taken by newborn agents."""
    restores_episodes = True
    """Whether `restore` continues the running episodes. If not, it starts new ones."""
    world_metric_names: tuple[str, ...] = ()
    """The name of each column of ``buffers.world_metrics``."""
    over = True
    """Whether some world's episode has ended, so that `restart` must come before the next step."""
    ended_agents: Array = np.zeros((0, 0), bool)
    """Where the agents of one world have separate episodes, ``[world, agent]``: whose has just ended."""
    kernel_revision = 0
    """Incremented whenever `get_stages` would give other stages."""
    state_revision = 0
    """Incremented whenever compiled rules' state is changed outside a rollout."""

    @property
    def episodic(self) -> bool:
        """Whether an episode can ever end."""
        return True

    @property
    def n_agents(self) -> int:
        return sum(map(len, self.species.values()))

    @abstractmethod
    def actions_of(self, agent: int = 0) -> ActionSpace:
        """Return the action space of ``agent``. A discrete one starts at 0."""

    def get_observation_space(self, agent: int = 0) -> spaces.Space[Any]:
        """Return the space of the observations that the policy of ``agent`` is given."""
        return self.observation_space

    def get_native_spaces(self, agent: int = 0) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
        """Return the observation and action spaces of ``agent``, as the environment's user sees them."""
        return self.get_observation_space(agent), self.actions_of(agent)

    def n_actions(self, agent: int | None = None) -> int:
        """Return the number of discrete actions of ``agent``, or the maximum over all agents."""
        if agent is None:
            return max(self.n_actions(agents.start) for agents in self.species.values())
        space = self.actions_of(agent)
        if not isinstance(space, spaces.Discrete):
            raise ConfigError(f"these players need Discrete actions, not {space}; try PPO()")
        return int(space.n)

    @abstractmethod
    def reset(self, seed: Seed = None) -> Array:
        """Start an episode in every world, and return observations ``[world, agent, ...]``."""

    @abstractmethod
    def step(self, actions: Any) -> Step:
        """Play ``actions[world, agent]``. Worlds never reset by themselves."""

    @abstractmethod
    def ended(self) -> Array:
        """Return ``[world]``: whether each world's episode has ended."""

    def restart(self) -> Array:
        """Start the next episode where one has ended, and return all worlds' observations."""
        return self.reset()

    def play(self, observations: Array, actions: Array) -> Transition:
        """Apply ``actions``, and return the `Transition` from ``observations``."""
        present, masks = self.present(), self.masks()
        next_observations, rewards, terminated, truncated = self.step(actions)
        outcome = rewards, next_observations, terminated, truncated
        return Transition(observations, actions, *outcome, present, masks, self.masks())

    def present(self) -> Array | None:
        """Return ``[world, agent]``: whether each agent acts in the next step, or None if all do."""
        return None

    def masks(self) -> Array | None:
        """Return ``[world, agent, action]``: the actions allowed next, or None if all are."""
        return None

    def tallies(self) -> dict[str, Array]:
        """Return each agent's event counts in this episode, ``[world, agent]``, by name."""
        return {}

    def scripted(self) -> dict[str, Any]:
        """Return, for each species, the players of the agents that no other policy is given."""
        return {}

    def get_encoder(
        self, agents: range, observation: str | None = None, memory: Any = None
    ) -> ObservationEncoder | None:
        """Return the game's map from the observations of ``agents`` to states, or None.

        A game may offer another ``observation`` than its own by name, over ``memory`` rounds.
        """
        if observation or memory:
            raise ConfigError(
                f"observation={observation!r}, memory={memory}: this game offers no choice of "
                "observation; leave both out"
            )
        space = self.get_observation_space(agents.start)
        if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
            return ProductEncoder(space)
        return DiscreteEncoder(space) if isinstance(space, spaces.Discrete) else None

    def check_options(self, encoders: list[ObservationEncoder]) -> None:  # noqa: B027
        """Refuse options of the game that have no effect on policies with these ``encoders``."""

    def validate_actions(self, actions: Array, agents: range) -> Array:
        """Return a Python policy's ``actions[world, agent]`` for ``agents``, validated for a step."""
        return actions

    def state(self) -> Array:
        """Return the global state, ``[world, ...]``."""
        raise ConfigError("this environment has no state(); use what the agents observe")

    def render(self, world: int = 0, focus: int | None = None) -> Array:
        """Return an RGB image of one ``world``. ``focus`` is an agent whose view is drawn as well."""
        raise ConfigError("only games are drawn here; call the environment's own render()")

    def checkpoint(self) -> dict[str, Array]:
        """Return all that `restore` needs to continue exactly."""
        raise ConfigError("a third-party environment cannot be checkpointed; save the population")

    def restore(self, saved: dict[str, Array]) -> None:
        """Continue from the ``saved`` `checkpoint` of worlds that began like these."""
        self.checkpoint()

    @cached_property
    def buffers(self) -> StepBuffers:
        """The arrays that a rollout's stages share."""
        shape, action_space = (self.n_worlds, self.n_agents), self.actions_of()
        buffers = StepBuffers.allocate(
            shape, self.observation_space, action_space, has_absences=True
        )
        if isinstance(action_space, spaces.Discrete):  # Masks may first appear in mid-episode.
            buffers.allocate_masks([self.n_actions(agent) for agent in range(self.n_agents)])
        return buffers

    def select_buffers(self, part: BufferSlice) -> BufferSlice:
        """Return ``part`` with the arrays that fit the spaces of its agents."""
        return part

    def create_conversion_stages(self, part: BufferSlice) -> list[Stage]:
        """Return the stages that copy between `buffers` and what `select_buffers` gives ``part``."""
        return []

    @property
    def metric_names(self) -> tuple[str, ...]:
        """The name of each row of ``buffers.metrics``. Rows with one name are added."""
        return tuple(self.tallies())

    @property
    def action_totals(self) -> Array | None:
        """``[world, action]``, if the stages need the actions counted before each step."""
        return None

    @property
    def action_rewards(self) -> Array | None:
        """``[world, action]``, if an agent's reward is its action's entry after each step.

        The `Phase.REWARD` stages must then do nothing that an encoder or a later tick needs.
        """
        return None

    def get_stages(self) -> list[Stage]:
        """Return its stages for a tick. By default they call `play` and `restart`."""
        buffers = self.buffers
        transitions: list[Transition] = []

        def play_step() -> None:
            transitions[:] = [self.play(buffers.observations.copy(), buffers.actions.copy())]

        def write_outcome() -> None:
            buffers.actions[...] = transitions[0].actions  # In turn-based play, earlier moves.
            buffers.write_outcome(transitions[0])
            buffers.ended[...] = self.over and self.ended()
            self._write_status()

        def restart_ended() -> None:
            ended = buffers.ended.copy()
            self.write_start(self.restart())
            buffers.ended[...] = ended  # The following stages run for these worlds.

        owner = type(self).__name__
        return [
            Stage(play_step, Phase.STEP, owner=owner),
            Stage(write_outcome, Phase.STEP, owner=owner),
            Stage(restart_ended, Phase.RESET, owner=owner),
        ]

    def write_start(self, observations: Array) -> None:
        """Fill the buffers after a reset or a restore, given the ``observations`` then."""
        self.buffers.write_observations(observations)
        self.buffers.write_masks(self.masks())
        self._write_status()

    def _write_status(self) -> None:
        buffers, active = self.buffers, self.present()
        buffers.active[...] = True if active is None else active
        if tallies := self.tallies():
            if not buffers.metrics.size:
                buffers.metrics = np.zeros((self.n_worlds, len(tallies), self.n_agents))
            np.stack(list(tallies.values()), axis=1, out=buffers.metrics)
