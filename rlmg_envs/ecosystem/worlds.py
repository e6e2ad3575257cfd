"""The ecosystem's batch environment."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rlmg_envs.arena.rules import ArenaState
from rlmg_envs.arena.worlds import TorusWorlds
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, validate_integer
from rlmg_envs.compiled.stages import Phase, Stage
from rlmg_envs.ecosystem import rules
from rlmg_envs.ecosystem.settings import GRASS, EcosystemSettings
from rlmg_envs.ecosystem.types import BIOLOGY, FLOWS, N_CENSUSES, N_EXTRA_VALUES, TALLIES, Life

_BYTES_PER_SLOT, _BYTES_PER_PATCH = 160, 8


class EcosystemWorlds(TorusWorlds):
    """``n_worlds`` worlds of the ecosystem ``game``.

    A species has ``n_most`` agent slots, which births reuse. An empty slot observes zeros, earns
    nothing, and has its action ignored.
    """

    game: EcosystemSettings
    has_upkeep = True

    def __init__(self, game: EcosystemSettings, n_worlds: int = 1) -> None:
        slot_count, n_patches = sum(game.bodies.values()), game.n_patches**2
        extra_bytes = _BYTES_PER_SLOT * slot_count + (_BYTES_PER_PATCH + 4) * n_patches
        super().__init__(game, n_worlds, len(TALLIES), N_EXTRA_VALUES, extra_bytes)
        self.meaning = f"{self.meaning}, with energy"
        self._biology, self._life = _create_biology(game), self._allocate_life()
        self.state_space = spaces.Box(0, 1, (4 * slot_count + n_patches,), np.float32)

    @property
    def energies(self) -> Array:
        """``[world, agent]``, as a copy; 0 in empty slots."""
        self.require_reset("energies")
        return self._life.energies.copy()

    @property
    def grass(self) -> Array:
        """``[world, row, column]``: the energy in each patch. Row 0 is at y = 0."""
        self.require_reset("grass")
        side, grown = self.game.n_patches, self._life.clocks - self._life.bare_at
        energies: Array = np.minimum(grown * self.game.regrowth, self.game.grass_limit)
        return energies.reshape(-1, side, side)

    def lives(self) -> Array:
        return self._life.numbers

    def parents(self) -> Array:
        """Return ``[world, agent]``: the slot of each agent's parent at its birth; -1 for a founder."""
        return self._life.parents

    def numbers(self) -> dict[str, Array]:
        """Return the number of living animals ``[world]``, by species."""
        self.require_reset("numbers")
        return {
            name: self.buffers.active[:, agents.start : agents.stop].sum(axis=1)
            for name, agents in self.species.items()
        }

    def causes_of_death(self) -> Array:
        """Return ``[world, agent]``: "starved" or "caught" for deaths in the last step, else ""."""
        self.require_reset("causes_of_death")
        return np.array(["", *TALLIES[1:]])[self._life.fates]

    def flows(self) -> dict[str, Array]:
        """Return the episode's energy ``grazed``, ``spent`` and ``lost`` in captures, each ``[world]``.

        The first less the others is the change in the animals' energy since the episode began.
        """
        self.require_reset("flows")
        return dict(zip(FLOWS, self._life.flows.T.copy(), strict=True))

    def charge(self, world: int, agent: int, upkeep: float) -> None:
        """Make ``agent`` of ``world`` spend ``upkeep`` more energy in each remaining tick of its life."""
        self.require_reset("charge")
        world = validate_integer("world", world, 0, self.n_worlds - 1)
        agent = validate_integer("agent", agent, 0, self._shape[1] - 1)
        if not 0 <= upkeep < math.inf:
            raise ConfigError(f"upkeep={upkeep}: give a finite energy, from 0 up")
        self._life.upkeeps[world, agent] = upkeep

    def tallies(self) -> dict[str, Array]:
        """Return counts ``[world, agent]`` by name, over a slot's animals. A birth is the parent's."""
        self.require_reset("tallies")
        return dict(zip(TALLIES, self._bodies.tallies.swapaxes(0, 1).copy(), strict=True))

    def arrays(self) -> dict[str, Array]:
        return super().arrays() | self._life._asdict()

    def _get_kernels(self, state: ArenaState) -> tuple[tuple[Any, ...], Any, Any]:
        flags = self.buffers.terminated, self.buffers.active, self.buffers.born
        ecosystem = rules.EcosystemState(state, self._biology, self._life, *flags)
        return ecosystem, rules.step_ecosystem, rules.observe_in_parallel

    def _create_rule_stages(self) -> list[Stage]:
        stages = self._create_arena_stages()
        return [*stages, Stage(rules.create_founders, Phase.RESET, stages[1].state)]

    def _allocate_life(self) -> Life:
        n_worlds, n_channels = self.n_worlds, len(self.channels)
        return Life(
            clocks=np.zeros((n_worlds, 1), np.int64),
            energies=np.zeros(self._shape),
            upkeeps=np.zeros(self._shape),
            numbers=np.full(self._shape, -1),
            parents=np.full(self._shape, -1),
            fates=np.zeros(self._shape, np.uint8),
            n_numbered=np.zeros((n_worlds, n_channels), np.int64),
            bare_at=np.zeros((n_worlds, self.game.n_patches**2)),
            flows=np.zeros((n_worlds, len(FLOWS))),
            censuses=np.zeros((n_worlds, N_CENSUSES, n_channels), np.int32),
        )

    def _terminated(self) -> Array:
        return self._life.fates.astype(bool)

    def _state(self) -> Array:
        fullness = self.energies / self._biology["breeding_energy"][self._layout.channels]
        grass = self.grass.reshape(self.n_worlds, -1) / self.game.grass_limit
        parts = [np.nan_to_num(super()._state()), np.minimum(fullness, 1), grass]
        return np.hstack(parts, dtype=np.float32)

    def _picture(self, world: int, focus: int | None) -> Array:
        from rlmg_envs.ecosystem.picture import draw_ecosystem

        numbers = {name: int(counts[world]) for name, counts in self.numbers().items()}
        return draw_ecosystem(self, self.game, world, focus, self.grass[world], numbers)


def _create_biology(game: EcosystemSettings) -> Array:
    records = np.zeros(len(game.channels), BIOLOGY)
    records["n_patches"], records["grass_limit"] = game.n_patches, game.grass_limit
    records["patch_size"] = game.world_size / game.n_patches
    records["patches_per_length"] = game.n_patches / game.world_size
    records["ripening"] = game.regrowth / game.grass_limit
    for kind in game.table:
        record, species = records[game.channels.index(kind.name)], game.animals[kind.name]
        middle = math.radians(kind.cone_degrees / 2)
        record["middle_cos"], record["middle_sin"] = math.cos(middle), math.sin(middle)
        record["bite"] = species.eats.get(GRASS, 0)
        for trait in "living_cost", "breeding_energy", "child_share":
            record[trait] = getattr(species, trait)
    return records
