"""A batch environment for some of a game's agents, in which other policies control the rest."""

from collections.abc import Mapping
from typing import Any

from gymnasium.error import ResetNeeded

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, unknown, validate_integer
from rlmg_envs.compiled.rng import Seed
from rlmg_envs.core.curriculum import reconfigure_worlds
from rlmg_envs.core.events import EventCounter
from rlmg_envs.core.game import GameWorlds
from rlmg_envs.core.policy_mapping import PolicyMapping, seating
from rlmg_envs.core.roles import remove_padding
from rlmg_envs.core.rollout import Rollout


class OpponentWrapper:
    """Exposes the first ``n_seats`` agents of ``species``, or all of it; by default, every agent.

    ``others`` control the rest, and are scripted by default. Their configs join anew at each seeded
    reset, so that the seed determines the episode. Between those, learners continue to learn.
    """

    events: EventCounter
    """Those of the exposed agents, after the first reset."""

    def __init__(
        self,
        worlds: GameWorlds,
        species: str | None = None,
        n_seats: int | None = None,
        others: PolicyMapping | None = None,
    ) -> None:
        self.worlds, self.seats = worlds, range(worlds.n_agents)
        if species is not None or n_seats is not None:
            species = species or next(iter(worlds.species))
            if species not in worlds.species:
                raise ConfigError(unknown("species", species, worlds.species))
            self.seats = worlds.species[species]
            if n_seats is not None:
                self.seats = self.seats[: validate_integer("n_seats", n_seats, 1, len(self.seats))]
        self._index = slice(None), slice(self.seats.start, self.seats.stop)
        is_part = len(self.seats) < worlds.n_agents
        self.observation_space: Any = (
            worlds.get_observation_space(self.seats.start) if is_part else worlds.observation_space
        )
        self.action_space: Any = (
            worlds.actions_of(self.seats.start) if is_part else worlds.action_space
        )
        """The exposed spaces. They are padded if the agents' spaces differ."""
        self._assignments = []
        if is_part:
            self._assignments = seating(worlds, {} if others is None else others, self.seats)
        elif others is not None:
            raise ConfigError(
                "others= has no agents to control; select yours with species= or n_seats="
            )
        else:
            worlds.check_options([])
        self.others: Rollout | None = None
        """The other players, after the first reset."""

    def reset(self, seed: Seed = None, options: Mapping[str, Any] | None = None) -> Array:
        """Start an episode in every world, and return the exposed agents' observations.

        Any game options in ``options`` apply from now on. PettingZoo requires ignoring other keys.
        """
        fields = type(self.worlds.game).model_fields
        if changes := {name: value for name, value in (options or {}).items() if name in fields}:
            remaining_groups = self.others.groups if self.others and seed is None else []
            reconfigure_worlds(self.worlds, changes, [group.policy for group in remaining_groups])
        observations = self.worlds.reset(seed)
        if self._assignments and (seed is not None or self.others is None):
            self.others = None  # If the new players cannot join, the old ones must not continue.
            self.others = Rollout(
                self.worlds, self._assignments, self.worlds.keys, auto_reset=False
            )
        return self._start_from(observations)

    def restart(self, which: Array, again: bool = False) -> Array:
        return self._start_from(self.worlds.restart(which, again))

    def _start_from(self, observations: Array) -> Array:
        if self.others:
            self.others.write_start(observations)
        self.events = EventCounter(self.worlds, self.seats)
        return self.unpad(self._select(observations))

    def step(self, actions: Any) -> tuple[Array, Array]:
        """Apply ``actions[world, agent]``, and return the exposed observations and rewards."""
        self.worlds.require_running()
        return self.advance(self.worlds.checked(actions, self.seats))

    def advance(self, actions: Array) -> tuple[Array, Array]:
        """`step`, for actions that the game has `checked`."""
        observations, rewards = self.play(actions)
        return self.unpad(self._select(observations)), self._select(rewards)

    def play(self, actions: Array) -> tuple[Array, Array]:
        """`advance`, with all agents' results. With other players, these are the live buffers."""
        if not self._assignments:
            outcome = self.worlds.advance(actions)
            self.events.count_step()
            return outcome
        if self.others is None:
            raise ResetNeeded("the other players have not joined; call reset() before step()")
        buffers = self.worlds.buffers
        buffers.actions[self._index] = actions
        self.others.run()
        self.events.count_step()
        return buffers.observations, buffers.rewards

    def flags(self) -> tuple[Array, Array]:
        """Return the exposed agents' ``terminated`` and ``truncated``."""
        terminated, truncated = self.worlds.flags()
        return self._select(terminated), self._select(truncated)

    def masks(self) -> Array | None:
        """Return ``[world, agent, action]`` as int8, the dtype of Gymnasium and PettingZoo."""
        masks = self.worlds.masks()
        return (
            None if masks is None else masks[self._index][..., : self.action_space.n].astype("i1")
        )

    def create_infos(self) -> list[dict[str, Any]]:
        """Return the ``info`` of each world and agent: the last step's events, and any action mask."""
        infos, masks = self.events.create_infos(), self.masks()
        if masks is not None:
            for info, mask in zip(infos, masks.reshape(len(infos), -1), strict=True):
                info["action_mask"] = mask
        return infos

    def unpad(self, observations: Array) -> Array:
        """Return the exposed agents' padded ``observations`` in their own space."""
        return remove_padding(observations, self.worlds.observation_space, self.observation_space)

    def _select(self, values: Array) -> Array:
        return values[self._index].copy() if self._assignments else values
