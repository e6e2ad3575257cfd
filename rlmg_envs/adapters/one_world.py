"""What PettingZoo's two interfaces share: one world, whose agents have names."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from rlmg_envs.adapters.display import METADATA, Display
from rlmg_envs.base.arrays import Array
from rlmg_envs.core.game import Game
from rlmg_envs.core.opponents import OpponentWrapper
from rlmg_envs.core.policy_mapping import PolicyMapping
from rlmg_envs.core.roles import add_padding, has_same_layout, remove_padding
from rlmg_envs.core.spaces import as_actions, blank_actions


def _get_species(agent: str) -> str:
    return agent.rpartition("_")[0]


class _BySpecies(dict[str, spaces.Space[Any]]):
    """Lists some agents' spaces, and has one for any other name in their species."""

    def __init__(self, agents: list[str], by_species: dict[str, spaces.Space[Any]]) -> None:
        self._spaces = {species: copy.copy(space) for species, space in by_species.items()}
        super().__init__({agent: self.__missing__(agent) for agent in agents})

    def __missing__(self, agent: str) -> spaces.Space[Any]:
        return self._spaces[_get_species(agent)]


class OneWorld:
    """`OpponentWrapper` explains ``species``, ``n_seats`` and ``others``."""

    def __init__(
        self,
        game: type[Game],
        *,
        render_mode: str | None = None,
        focus: str | int | None = None,
        species: str | None = None,
        n_seats: int | None = None,
        others: PolicyMapping | None = None,
        **options: Any,
    ) -> None:
        self.worlds = game(**options).worlds()
        self.seated = OpponentWrapper(self.worlds, species, n_seats, others)
        self.display = Display(self.worlds, render_mode, focus)
        self.render_mode = render_mode
        self.metadata = {
            "name": f"{game.name}_v{game.version}",
            "is_parallelizable": True,
            **METADATA,
        }
        self.state_space = self.worlds.state_space
        self._slot_names = [self.worlds.agents[slot] for slot in self.seated.seats]
        self._index_by_name = {agent: slot for slot, agent in enumerate(self._slot_names)}
        species_names = dict.fromkeys(map(_get_species, self._slot_names))
        firsts = {name: self.worlds.species[name].start for name in species_names}
        self._action_spaces = {name: self.worlds.actions_of(i) for name, i in firsts.items()}
        self._observation_spaces = {
            name: self.worlds.get_observation_space(first) for name, first in firsts.items()
        }
        self._is_padded = not all(
            has_same_layout(space, self.seated.observation_space)
            for space in self._observation_spaces.values()
        )
        self._has_roles = any(s != self.worlds.action_space for s in self._action_spaces.values())
        self.possible_agents = self._slot_names.copy()
        """Where agents are born, a reset makes it the founders, and each birth adds a name."""
        self.agents: list[str] = []

    @cached_property
    def observation_spaces(self) -> dict[str, spaces.Space[Any]]:
        return self._copy_spaces(self._observation_spaces)

    @cached_property
    def action_spaces(self) -> dict[str, spaces.Space[Any]]:
        return self._copy_spaces(self._action_spaces)

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    @property
    def max_cycles(self) -> int:
        return self.worlds.max_cycles

    @max_cycles.setter
    def max_cycles(self, steps: int) -> None:
        self.worlds.max_cycles = steps

    def state(self) -> Array:
        return np.asarray(self.worlds.state()[0])

    def render(self) -> Array | None:
        return self.display.render()

    def close(self) -> None:
        self.display.window.close()

    def _refuse_step(self) -> None:
        self.worlds.require_running()
        raise ResetNeeded("all of these agents have left; call reset() to continue")

    def _copy_spaces(self, by_species: dict[str, Any]) -> dict[str, spaces.Space[Any]]:
        """Return separate objects, so that each agent's space can be seeded independently.

        Where agents are born, a species shares one, so that future agents are seeded too.
        """
        if self.worlds.refills:
            return _BySpecies(self._slot_names, by_species)
        return {agent: copy.copy(by_species[_get_species(agent)]) for agent in self._slot_names}

    def _reset_world(self, seed: int | None, options: dict[str, Any] | None) -> Array:
        observations: Array = self.seated.reset(seed, options)[0]
        self.state_space = self.worlds.state_space
        if self.worlds.refills:
            self.agents, self.possible_agents, self._index_by_name = [], [], {}
            self._agent_ids = np.full(len(self._slot_names), -1)
            self._add_newborn()
        else:
            self.agents = self.possible_agents.copy()
        return observations

    def _add_newborn(self) -> None:
        """Add the agents born in the last step, unless that step ended the episode."""
        seats = self.seated.seats
        before, self._agent_ids = (
            self._agent_ids,
            self.worlds.lives()[0, seats.start : seats.stop].copy(),
        )
        for slot in np.flatnonzero((self._agent_ids > before) & (not self.worlds.over)).tolist():
            agent = f"{_get_species(self._slot_names[slot])}_{self._agent_ids[slot]}"
            self._index_by_name[agent] = slot
            self.agents.append(agent)
            self.possible_agents.append(agent)

    @cached_property
    def _valid_actions(self) -> frozenset[int]:
        """The integers that are valid actions for every agent, with no conversion."""
        is_discrete = isinstance(self.worlds.action_space, spaces.Discrete)
        action_spaces: Any = self._action_spaces.values()
        return frozenset(range(min(space.n for space in action_spaces) if is_discrete else 0))

    @cached_property
    def _default_actions(self) -> Array:
        """``[1, agent]``: valid placeholder actions, for agents that have terminated."""
        return blank_actions(self.worlds.action_space, (1, len(self._slot_names)))

    def _validate_action(self, agent: str, action: Any) -> Any:
        """Return ``action`` padded to the batch's space, or raise an error that names ``agent``."""
        if type(action) in (int, np.int64) and action in self._valid_actions:
            return action
        space = self._action_spaces[_get_species(agent)]
        if np.shape(action) != space.shape:
            raise TypeError(f"action {action!r} of {agent}: give one in {space}")
        array = as_actions(space, [action], (1,), lambda _: f" for {agent}")
        return add_padding(array, space, self.worlds.action_space)[0]

    def _unpad(self, agent: str, observation: Array) -> Array:
        """Return one agent's row of the observations in its own space."""
        if not self._is_padded:
            return observation
        space = self._observation_spaces[_get_species(agent)]
        return remove_padding(observation, self.seated.observation_space, space)

    def _split_observations(self, observations: Array) -> dict[str, Any]:
        """`_by_agent`, with each observation in its agent's own space."""
        rows = self._by_agent(observations)
        return (
            {agent: self._unpad(agent, rows[agent]) for agent in rows} if self._is_padded else rows
        )

    def _by_agent(self, values: Any) -> dict[str, Any]:
        """Return the entries of ``values[slot]`` that belong to the current agents, by name."""
        if len(self.agents) == len(values) and not self.worlds.refills:
            return dict(zip(self.agents, values, strict=False))
        return {agent: values[self._index_by_name[agent]] for agent in self.agents}

    def _create_infos(self) -> dict[str, dict[str, Any]]:
        infos = self._by_agent(self.seated.create_infos())
        if self._has_roles and self.worlds.has_masks:
            for agent, info in infos.items():
                action_count = self.worlds.n_actions(self.seated.seats[self._index_by_name[agent]])
                info["action_mask"] = info["action_mask"][:action_count]
        return infos

    def _get_flags(self) -> list[dict[str, bool]]:
        return [self._by_agent(flags[0].tolist()) for flags in self.seated.flags()]
