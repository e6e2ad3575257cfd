"""Asking one saved agent for actions."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from rlmg_agents.standalone.interface import InterfaceWorlds, list_parts
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, validate_integer
from rlmg_envs.compiled.rng import world_keys
from rlmg_envs.core.players import Seats
from rlmg_envs.core.policy import accept_masks
from rlmg_envs.wrappers.encoding import find_action_mask, strip_action_mask


def _get_batch_shape(space: Any, observation: Any) -> tuple[int, ...]:
    """Return the leading axes that ``observation`` has beyond those of ``space``: none, or one."""
    try:
        parts = [(part.shape, np.shape(values)) for part, values in list_parts(space, observation)]
    except (LookupError, TypeError):
        raise ValueError(f"observation={observation!r:.80}: give one in {space}") from None
    batch_shape: tuple[int, ...] = parts[0][1][:1] * (len(parts[0][1]) > len(parts[0][0]))
    for expected, shape in parts:
        if shape != batch_shape + expected or 0 in batch_shape:
            raise ValueError(f"observation has shape {shape}; give {expected}, or a batch of those")
    return batch_shape


class Predictor:
    """One ``agent`` of a ``snapshot``, with its own episode memory and random ``seed``.

    ``agent`` is an index among the saved agents, or a species, which stands for its first.
    """

    def __init__(self, snapshot: Any, agent: int | str | None, seed: int | None) -> None:
        if snapshot.interface is None:
            raise ConfigError(
                "these agents were saved without their spaces; save them again, with "
                "evaluate(environment, load(path), ticks=1).trained().save(path)"
            )
        worlds = InterfaceWorlds(snapshot.interface, 1)
        if agent is None and len(worlds.species) > 1:
            raise ConfigError(
                f"these are several species; give agent= one of {list(worlds.species)}"
            )
        if isinstance(agent, str):
            if agent not in worlds.species:
                raise ConfigError(
                    f"agent={agent!r}: give an index from 0 to {worlds.n_agents - 1}, or one of the "
                    f"species {list(worlds.species)}"
                )
            agent = worlds.species[agent].start
        index = validate_integer("agent", agent or 0, 0, worlds.n_agents - 1)
        self.spaces, self._seed = worlds.agent_spaces[index], seed
        population = self._join(snapshot.frozen(), worlds)
        single = population.snapshot(slice(index, index + 1)).frozen(snapshot.epsilon)
        interface = snapshot.interface | {"species": single.interface["species"]}
        self._snapshot = replace(single, interface=interface)
        self._has_epsilon = population.has_epsilon
        self._populations: dict[bool, Any] = {}
        self._population: Any = None
        members = next(agents for agents in worlds.species.values() if index in agents)
        self._memory_owners = members if population.has_episode_memory else range(0)

    def require_separate_memory(self, observation: Any) -> None:
        """Refuse a single ``observation`` that could belong to any of several agents with memory."""
        owners = self._memory_owners
        if len(owners) > 1 and not _get_batch_shape(
            self.spaces.observations, strip_action_mask(observation)
        ):
            raise ConfigError(
                f"each of these {len(owners)} agents has its own memory; give agent= an index from "
                f"{owners[0]} to {owners[-1]}, or all their observations as one batch"
            )

    def predict(
        self,
        observation: Any,
        deterministic: bool = True,
        *,
        mask: Any = None,
        episode_start: Any = False,
    ) -> Any:
        """Return the action for ``observation``, or the actions for a batch. See `Snapshot.predict`."""
        mask = find_action_mask(observation, None) if mask is None else mask
        observation = strip_action_mask(observation)
        batch_shape = _get_batch_shape(self.spaces.observations, observation)
        row_count = batch_shape[0] if batch_shape else 1
        inputs = self._convert_observations(observation, batch_shape)
        masks = None if mask is None else self._validate_masks(mask, batch_shape)
        if np.shape(episode_start) not in ((), batch_shape):
            raise ValueError(
                f"episode_start has shape {np.shape(episode_start)}; give one bool, or {batch_shape}"
            )
        population = self.get_population(row_count, deterministic)
        population.begin_episodes(np.resize(episode_start, (row_count, 1)).astype(bool))
        actions = np.asarray(accept_masks(population.act)(inputs, masks))[:, 0]
        actions = (actions + self.spaces.first_action).astype(self.spaces.actions.dtype)
        return actions if batch_shape else actions[0] if actions.ndim > 1 else actions.item()

    def get_population(self, row_count: int, deterministic: bool) -> Any:
        """Return the agent in ``row_count`` worlds. Another count than the last clears its memory."""
        previous, is_greedy = self._population, bool(deterministic) and self._has_epsilon
        if previous is not None and previous.seats.shape[0] != row_count:
            previous, self._populations = None, {}
        if is_greedy not in self._populations:
            snapshot = self._snapshot.frozen(0) if is_greedy else self._snapshot
            worlds = InterfaceWorlds(snapshot.interface, row_count)
            self._populations[is_greedy] = self._join(snapshot, worlds)
        self._population = self._populations[is_greedy]
        if previous not in (None, self._population):
            self._population.restore(previous.state())
        return self._population

    def _join(self, snapshot: Any, worlds: InterfaceWorlds) -> Any:
        keys = world_keys(self._seed, worlds.n_worlds)
        return snapshot.transferable().join(Seats(worlds, range(worlds.n_agents), keys))

    def _convert_observations(self, observation: Any, batch_shape: tuple[int, ...]) -> Array:
        """Return the policy's inputs, ``[row, 1, ...]``."""
        space, shape = self.spaces.observations, self.spaces.inputs.shape
        if not self.spaces.is_flattened:
            return np.reshape(observation, (-1, 1, *shape))
        rows = (
            list(iterate(batch_space(space, *batch_shape), observation))
            if batch_shape
            else [observation]
        )
        inputs = np.zeros((len(rows), 1, *shape), self.spaces.inputs.dtype)
        inputs[:, 0, : spaces.flatdim(space)] = [spaces.flatten(space, row) for row in rows]
        return inputs

    def _validate_masks(self, mask: Any, batch_shape: tuple[int, ...]) -> Array:
        space, masks = self.spaces.actions, np.asarray(mask) != 0
        if not isinstance(space, spaces.Discrete):
            raise ValueError(f"mask is for Discrete actions, and these are {space}; leave it out")
        if masks.shape != (*batch_shape, space.n) or not masks.any(axis=-1).all():
            raise ValueError(
                f"mask={mask!r:.60}: give the shape {(*batch_shape, int(space.n))}, with some action allowed"
            )
        return np.reshape(masks, (-1, 1, int(space.n)))
