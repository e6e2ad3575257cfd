"""The episode clock of every game: when an episode ends, and the key of the next."""

from typing import NamedTuple

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.lanes import LANES, bits
from rlmg_envs.compiled.memory import get, load, put, store
from rlmg_envs.compiled.rng import Purpose, draw
from rlmg_envs.compiled.stages import StageKernel

_GAME = Purpose.GAME.value


class EpisodeState(NamedTuple):
    """The first four arrays are ``[world]``, and the rest are step buffers."""

    ages: Array
    episodes: Array
    world_keys: Array
    episode_keys: Array
    max_cycles: int
    ended: Array
    terminated: Array
    truncated: Array
    active: Array
    present: Array
    born: Array


@StageKernel
def finish_step(state: EpisodeState, span: Span) -> None:
    """Count the step that the game has played, and update who is active and which episodes ended."""
    agent_count, world_start = state.truncated.shape[1], span.world_start
    while not state.active.size and world_start + LANES <= span.world_stop:
        ages = load(state.ages, world_start) + 1  # Sixteen worlds in which no episode ends.
        if bits((ages >= state.max_cycles) | (load(state.ended, world_start) > 0)):
            break
        store(state.ages, world_start, ages)
        world_start += LANES
    for world in range(world_start, span.world_stop):
        age = get(state.ages, world) + 1
        put(state.ages, world, age)
        rows, has_ended = range(world * agent_count, (world + 1) * agent_count), False
        if state.active.size:
            any_active, first = 0, rows.start
            while first + LANES <= rows.stop:  # For a few agents, a masked vector is slower.
                present = load(state.active, first)
                terminated = load(state.terminated, first) & present
                active = present ^ terminated
                if state.born.size:
                    active |= load(state.born, first)
                store(state.present, first, present)
                store(state.terminated, first, terminated)
                store(state.active, first, active)
                any_active, first = any_active | bits(active > 0), first + LANES
            for row in range(first, rows.stop):
                is_present = get(state.active, row)
                is_terminated = get(state.terminated, row) & is_present
                is_active = (is_present ^ is_terminated) | (
                    state.born.size and get(state.born, row)
                )
                put(state.present, row, is_present)
                put(state.terminated, row, is_terminated)
                put(state.active, row, is_active)
                any_active |= is_active
            has_ended = not any_active
        has_ended |= age >= state.max_cycles
        # A store in every tick would make threads contend for this cache line.
        if has_ended != get(state.ended, world):
            put(state.ended, world, has_ended)
        if has_ended:
            for row in rows:
                put(state.truncated, row, get(state.active, row) if state.active.size else 1)


@StageKernel
def begin_episode(state: EpisodeState, span: Span) -> None:
    """Start the clock of the next episode. The game then lays out its world from the new key."""
    agent_count = state.truncated.shape[1]
    for world in range(span.world_start, span.world_stop):
        episode = get(state.episodes, world) + 1
        put(state.episodes, world, episode)
        put(state.ages, world, 0)
        put(state.episode_keys, world, draw(draw(get(state.world_keys, world), _GAME), episode))
        for row in range(world * agent_count, (world + 1) * agent_count):
            put(state.terminated, row, 0)
            put(state.truncated, row, 0)
            if state.active.size:
                put(state.active, row, 1)
