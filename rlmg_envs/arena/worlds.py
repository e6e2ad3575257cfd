"""The arena's batch environments: their base class, and that of games with fixed populations."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from rlmg_envs.arena import moving, rules
from rlmg_envs.arena.encoder import NearestConeEncoder
from rlmg_envs.arena.layout import create_layout, create_scratch
from rlmg_envs.arena.settings import Arena, SteadyArena
from rlmg_envs.arena.types import State
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, validate_integer
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.atomics import LINE
from rlmg_envs.compiled.stages import Phase, Split, Stage
from rlmg_envs.compiled.threads import MAX_THREADS, ScratchPool
from rlmg_envs.core.buffers import BufferSlice
from rlmg_envs.core.encoders import ObservationEncoder
from rlmg_envs.core.kernel_worlds import KernelWorlds
from rlmg_envs.core.spaces import ActionSpace

_MICROSECONDS_PER_BODY, _MICROSECONDS_PER_ANIMAL, _MICROSECONDS_PER_SIGHTING = 0.001, 0.02, 0.001
_SHARED_VISION_MICROSECONDS = 40  # From this cost of a tick, threads share a lone world.
_MAX_VALUE_COUNT = 2**31 - 1


class TorusWorlds(KernelWorlds):
    """``n_worlds`` worlds of the arena ``game``, with ``n_tallies`` counters for each animal.

    An observation is the cones, and then ``n_extra_values`` more values. ``extra_bytes`` is a
    subclass's memory for each world, for the memory check.
    """

    game: Arena
    is_normalized = True
    playing_epsilon = 0.05  # In a static world, a greedy policy can oscillate indefinitely.

    def __init__(
        self,
        game: Arena,
        n_worlds: int,
        n_tallies: int,
        n_extra_values: int = 0,
        extra_bytes: float = 0,
    ) -> None:
        self.table, self.channels = game.table, game.channels
        animals = [kind for kind in self.table if kind.stride]
        counts = {kind.name: kind.capacity for kind in animals}
        n_animals, n_bodies = sum(counts.values()), sum(game.bodies.values())
        n_worlds = validate_integer("n_worlds", n_worlds)
        n_values = game.n_cones * len(self.channels) + n_extra_values
        require_memory(
            n_worlds * (48 * n_bodies + (80 + 8 * n_values) * n_animals + extra_bytes)
            + 256 * n_bodies,
            f"{n_worlds:,} x {n_bodies:,} animals and items in a world of size {game.world_size:g}",
            "use fewer of them, or fewer worlds",
        )
        if n_animals * n_values > _MAX_VALUE_COUNT:
            raise ConfigError(
                f"{n_animals:,} animals would observe over {_MAX_VALUE_COUNT:,} values in one world; "
                "use fewer animals or cones"
            )
        actions: ActionSpace = spaces.Discrete(3)
        if game.actions == "continuous":
            actions = spaces.Box(-1, 1, (2,), np.float32)
        super().__init__(game, n_worlds, counts, actions)
        widths = " and ".join(dict.fromkeys(f"{kind.cone_degrees:g}" for kind in animals))
        self.meaning = (
            f"an arena with {game.n_cones} cones of {widths} degrees for {', '.join(self.channels)}"
        )
        self.observation_space = spaces.Box(0, 1, (n_values,), np.float32)
        self._layout = create_layout(game, self.refills)
        self._bodies = self._allocate_state(n_tallies)
        self._scratch = ScratchPool(partial(create_scratch, self._layout, self.refills))
        self._is_full, self._may_fill_up = np.zeros(n_worlds, bool), _may_fill_up(game)
        if self.is_compiled:
            self.buffers.metrics = self._bodies.tallies
        in_sight = n_bodies * min(1, math.pi * (animals[0].vision_radius / game.world_size) ** 2)
        self._microseconds = n_bodies * _MICROSECONDS_PER_BODY + n_animals * (
            _MICROSECONDS_PER_ANIMAL + in_sight * _MICROSECONDS_PER_SIGHTING
        )
        """The estimated cost of one tick of one world."""

    @property
    def is_compiled(self) -> bool:
        """A step that may find no free position must be checked, and undone, from Python."""
        return super().is_compiled and not self._may_fill_up

    @property
    def positions(self) -> Array:
        """``[world, body, 2]``, as a copy: the agents in order, then any items. NaN if absent."""
        self.require_reset("positions")
        return self._bodies.positions.swapaxes(1, 2).copy()

    @property
    def headings(self) -> Array:
        """``[world, agent]``: degrees anticlockwise from the x axis. NaN if absent."""
        self.require_reset("headings")
        cos, sin = self._bodies.headings.swapaxes(0, 1)
        is_empty = np.isnan(self._bodies.positions[:, 0, : self.n_agents])
        return np.where(is_empty, np.nan, np.degrees(np.arctan2(sin, cos)) % 360)

    def place(self, positions: Any, headings: Any) -> Array:
        """Set ``positions`` and ``headings``, and return the observations ``[world, agent, value]``.

        Each has the shape of the property of its name, with or without the world axis. Absent
        agents stay absent, whatever values they are given.
        """
        coordinates, angles = (
            np.asarray(positions, np.float64),
            np.radians(headings, dtype=np.float64),
        )
        before = self.positions
        for name, supplied, current in (
            ("positions", coordinates, before),
            ("headings", angles, self.headings),
        ):
            fits = supplied.shape in (current.shape, current.shape[1:])
            if not (fits and (np.isfinite(supplied) | np.isnan(current)).all()):
                raise ValueError(
                    f"{name} of shape {supplied.shape}: give finite values of shape {current.shape}"
                )
        size, coordinates = self.game.world_size, np.where(np.isnan(before), np.nan, coordinates)
        angles = np.nan_to_num(angles)
        # The second modulo is needed because -1e-20 % size equals size.
        self._bodies.positions[:] = coordinates.swapaxes(-1, -2) % size % size
        self._bodies.headings[:] = np.stack([np.cos(angles), np.sin(angles)], axis=-2)
        self.state_revision += 1
        return self.observe()

    def observe(self) -> Array:
        """Return the current observations ``[world, agent, value]``."""
        self.require_reset("observe")
        return super().observe()

    def get_encoder(
        self, agents: range, observation: str | None = None, memory: Any = None
    ) -> ObservationEncoder | None:
        return super().get_encoder(agents, observation, memory) or NearestConeEncoder(self.game)

    def arrays(self) -> dict[str, Array]:
        return {name: array for name, array in self._bodies._asdict().items() if array.size}

    @abstractmethod
    def _get_kernels(self, state: rules.ArenaState) -> tuple[tuple[Any, ...], Any, Any]:
        """Return the subclass's kernel state, its step kernel and its parallel vision kernel."""

    def _create_arena_stages(self) -> list[Stage]:
        buffers, microseconds = self.buffers, self.n_worlds * self._microseconds
        is_shared = self.n_worlds == 1 and microseconds >= _SHARED_VISION_MICROSECONDS
        queue = np.zeros(MAX_THREADS * LINE if is_shared else 0, np.int64)
        arrays = self.ages, self._is_full, buffers.actions, buffers.rewards, buffers.observations
        shared = rules.ArenaState(self._layout, self._bodies, self._scratch, *arrays, queue, False)
        stages = [Stage(rules.reset_bodies, Phase.RESET, shared)]
        for phase in Phase.REFRESH, Phase.STEP:
            state, step, observe = self._get_kernels(
                shared._replace(is_stepping=phase is Phase.STEP)
            )
            stages.append(Stage(step, phase, state, Split.WORLDS, microseconds * (not is_shared)))
            if is_shared:
                stages.append(Stage(observe, phase, state, Split.PARTS, microseconds))
        for kind in self.table:
            if kind.stride and kind.team_reward and kind.name in self.species:
                part = BufferSlice(buffers, range(self.n_worlds), self.species[kind.name])
                flat = part.flatten(buffers.rewards), part.flatten(buffers.active)
                team = rules.TeamState(float(kind.team_reward), part.stride, *flat)
                stages.append(
                    part.create_stage(rules.share_rewards, Phase.STEP, team, 2, Split.WORLDS)
                )
        return stages

    def _advance(self, actions: Array) -> tuple[Array, Array]:
        with self._restore_if_full():
            return super()._advance(actions)

    def _run_reset(self, keys: Array, which: Array) -> Array:
        with self._restore_if_full():
            return super()._run_reset(keys, which)

    @contextmanager
    def _restore_if_full(self) -> Iterator[None]:
        backup = {name: a.copy() for name, a in self.arrays().items() if self._may_fill_up}
        yield
        if self._is_full.any():
            self._is_full[:] = False
            for name, array in backup.items():
                self.arrays()[name][...] = array
            raise ConfigError(
                f"no free position was found in {moving.MAX_SPAWN_ATTEMPTS:,} tries: walls and "
                f"capture ranges fill world_size={self.game.world_size}; enlarge it, or use fewer "
                "hunters or walls"
            )

    def _allocate_state(self, n_tallies: int) -> State:
        n_waits = self.n_agents * any(kind.handling_ticks for kind in self.table)
        return State(
            keys=self.episode_keys,
            positions=np.full((self.n_worlds, 2, len(self._layout.channels)), np.nan),
            headings=np.zeros((self.n_worlds, 2, self.n_agents)),
            tallies=np.zeros((self.n_worlds, n_tallies, self.n_agents), np.int64),
            waits=np.zeros((self.n_worlds, n_waits), np.int64),
        )

    def _state(self) -> Array:
        coordinates = self.positions.reshape(self.n_worlds, -1) / self.game.world_size
        return np.hstack([coordinates, self.headings / 360], dtype=np.float32)


class ArenaWorlds(TorusWorlds):
    """``n_worlds`` worlds of ``game``, which is predator/prey or foraging."""

    game: SteadyArena

    def __init__(self, game: SteadyArena, n_worlds: int = 1) -> None:
        super().__init__(game, n_worlds, n_tallies=2)
        n_bodies = len(self._layout.channels)
        self.state_space = spaces.Box(0, 1, (2 * n_bodies + self.n_agents,), np.float32)

    @property
    def metric_names(self) -> tuple[str, ...]:
        return self.game.tally_names if self.is_compiled else super().metric_names

    def tallies(self) -> dict[str, Array]:
        self.require_reset("tallies")
        totals: dict[str, Array] = {}
        for row, name in enumerate(self.game.tally_names):
            totals[name] = totals.get(name, 0) + self._bodies.tallies[:, row]
        return totals

    def _get_kernels(self, state: rules.ArenaState) -> tuple[tuple[Any, ...], Any, Any]:
        return state, rules.step_arena, rules.observe_in_parallel

    def _create_rule_stages(self) -> list[Stage]:
        return self._create_arena_stages()

    def _picture(self, world: int, focus: int | None) -> Array:
        from rlmg_envs.arena.picture import draw_steady

        return draw_steady(self, self.game, world, focus)


def _may_fill_up(game: Arena) -> bool:
    """Whether capture ranges and walls could cover so much that spawning a body fails."""
    eaten = {name for kind in game.table for name in kind.eats}
    hunters = [kind for kind in game.table if kind.eats]
    is_chain = any(kind.name in eaten for kind in hunters)  # Then some also avoid their prey.
    adversary_count = sum(kind.capacity for kind in (game.table if is_chain else hunters))
    covered = adversary_count * math.pi * max(kind.capture_radius for kind in game.table) ** 2
    covered += sum((right - left) * (top - bottom) for left, bottom, right, top in game.walls)
    return covered > 0.99 * game.world_size**2
