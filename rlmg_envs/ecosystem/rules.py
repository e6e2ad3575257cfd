"""A tick of an ecosystem: move, eat, pay the living cost, die, breed, regrow, observe."""

from typing import NamedTuple

import numpy as np

from rlmg_envs.arena.hunting import capture_prey
from rlmg_envs.arena.moving import BIRTH, GRASS, draw_heading, move_animals
from rlmg_envs.arena.rules import ArenaState
from rlmg_envs.arena.space import (
    count_indexed,
    get_channel,
    list_living,
    update_grid,
    wrap_coordinate,
)
from rlmg_envs.arena.types import (
    ATTACKERS,
    BODY,
    CAUGHT,
    KEPT,
    NEAR,
    RAYS,
    Grid,
    Layout,
    Scratch,
    X,
    Y,
)
from rlmg_envs.arena.vision import claim_slots, observe_slots
from rlmg_envs.arena.walls import touches_wall
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.atomics import LINE
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import as_int, inline
from rlmg_envs.compiled.lanes import LANES, convert
from rlmg_envs.compiled.memory import fill, get, load, put, store
from rlmg_envs.compiled.rng import Key, below, draw, unit
from rlmg_envs.compiled.stages import StageKernel
from rlmg_envs.ecosystem.grass import compute_grass_level, find_patch, graze
from rlmg_envs.ecosystem.types import (
    BIRTHS,
    CENSUS_PERIOD,
    EATEN,
    GRAZED,
    LIVED,
    LOST,
    N_CENSUSES,
    REFUSED_BIRTHS,
    SPENT,
    STARVED,
    Life,
)


class EcosystemState(NamedTuple):
    """The kernel state of an ecosystem's stages."""

    arena: ArenaState
    biology: Array
    life: Life
    terminated: Array
    active: Array
    born: Array


class World(NamedTuple):
    """One world's part of every array."""

    layout: Layout
    biology: Array
    positions: Array
    headings: Array
    tallies: Array
    waits: Array
    life: Life
    key: Key


@inline
def _select_world(ecosystem: EcosystemState, index: int) -> World:
    layout, state = ecosystem.arena.layout, ecosystem.arena.bodies
    biology, lives = ecosystem.biology, ecosystem.life
    life = Life(
        lives.clocks[index],
        lives.energies[index],
        lives.upkeeps[index],
        lives.numbers[index],
        lives.parents[index],
        lives.fates[index],
        lives.n_numbered[index],
        lives.bare_at[index],
        lives.flows[index],
        lives.censuses[index],
    )
    arrays = state.positions[index], state.headings[index], state.tallies[index], state.waits[index]
    return World(
        layout, biology, arrays[0], arrays[1], arrays[2], arrays[3], life, state.keys[index]
    )


@inline
def _register_animal(world: World, animal: int, parent: int, energy: float) -> None:
    life, channel = world.life, world.layout.channels[animal]
    life.numbers[animal], life.parents[animal] = life.n_numbered[channel], parent
    life.n_numbered[channel] += 1
    life.energies[animal], life.upkeeps[animal] = energy, 0
    if world.waits.size:
        world.waits[animal] = 0


@inline
def _remove_animal(world: World, animal: int, fate: int, rewards: Array) -> None:
    life = world.life
    life.flows[LOST] += life.energies[animal]
    rewards[animal] -= life.energies[animal]
    life.energies[animal], life.numbers[animal], life.fates[animal] = 0, -1, fate
    world.positions[X, animal] = world.positions[Y, animal] = np.nan
    world.tallies[fate, animal] += 1


@inline
def _transfer_meals(world: World, living: Array, caught: Array, rewards: Array) -> None:
    """A meal is never more than the energy of its prey, which `_update_energies` then removes."""
    energies = world.life.energies
    for prey in living:
        if get(caught, prey):
            hunter = as_int(caught[prey]) - 1
            rules = world.layout.rules[get_channel(world.layout, hunter)]
            meal = min(rules.diet[world.layout.channels[prey]], energies[prey])
            energies[prey] -= meal
            energies[hunter] += meal
            rewards[prey] -= meal
            rewards[hunter] += meal


@inline
def _update_energies(
    world: World, living: Array, scratch: Scratch, key: Key, rewards: Array
) -> int:
    """Graze, pay the living cost, and remove the dead. List the breeders in ``ATTACKERS``; count them.

    The order has a random start and direction, so that no index has priority for grass.
    """
    life, n_living, slot_count, parent_count = world.life, len(living), len(rewards), 0
    random_bits, grazed, spent, tick = draw(key, GRASS), 0.0, 0.0, world.life.clocks[0]
    cursor = as_int(below(random_bits, np.uint64(n_living)))
    step = 1 if unit(random_bits) < 0.5 else n_living - 1
    for _ in range(n_living):
        cursor += step - n_living * (cursor + step >= n_living)
        animal = as_int(get(living, cursor))
        offset = LIVED * slot_count + animal
        put(world.tallies, offset, get(world.tallies, offset) + 1)
        if get(scratch.lists[CAUGHT], animal):
            scratch.lists[CAUGHT, animal] = 0
            _remove_animal(world, animal, EATEN, rewards)
            continue
        biology, bite = world.biology[get_channel(world.layout, animal)], 0.0
        if biology.bite:
            x, y = get(world.positions, animal), get(world.positions, slot_count + animal)
            bite = graze(biology, life.bare_at, find_patch(biology, x, y), tick)
        energy = get(life.energies, animal) + bite
        cost = min(biology.living_cost + get(life.upkeeps, animal), energy)
        put(life.energies, animal, energy - cost)
        put(rewards, animal, get(rewards, animal) + bite - cost)
        grazed, spent = grazed + bite, spent + cost
        if cost == energy:
            _remove_animal(world, animal, STARVED, rewards)
        elif energy - cost >= biology.breeding_energy:
            scratch.lists[ATTACKERS, parent_count] = animal
            parent_count += 1
    life.flows[GRAZED] += grazed
    life.flows[SPENT] += spent
    return parent_count


@inline
def _create_offspring(world: World, parents: Array, scratch: Scratch, key: Key) -> None:
    """Each child takes its species' first free index, a stride from its parent and facing away."""
    life, layout, positions = world.life, world.layout, world.positions
    search_offsets = scratch.lists[NEAR]
    fill(search_offsets[: len(layout.rules)], 0)
    for parent_index in parents:
        parent = as_int(parent_index)
        rules, channel = layout.rules[get_channel(layout, parent)], layout.channels[parent]
        child = rules.first + as_int(search_offsets[channel])
        while child < rules.end and (life.numbers[child] >= 0 or life.fates[child]):
            child += 1
        search_offsets[channel] = child - rules.first
        if child == rules.end:
            world.tallies[REFUSED_BIRTHS, parent] += 1
            continue
        world.tallies[BIRTHS, parent] += 1
        child_energy = life.energies[parent] * world.biology[channel].child_share
        life.energies[parent] -= child_energy
        _register_animal(world, child, parent, child_energy)
        draw_heading(world.headings, child, draw(draw(key, BIRTH), child))
        x, y = positions[X, parent], positions[Y, parent]
        dx, dy = rules.stride * world.headings[X, child], rules.stride * world.headings[Y, child]
        if not touches_wall(layout, x, y, dx, dy):
            x, y = wrap_coordinate(x + dx, rules.size), wrap_coordinate(y + dy, rules.size)
        positions[X, child], positions[Y, child] = x, y


@inline
def _record_counts(world: World) -> None:
    life = world.life
    if life.clocks[0] % CENSUS_PERIOD == 0:
        census = life.censuses[life.clocks[0] // CENSUS_PERIOD % N_CENSUSES]
        for channel in range(len(census)):
            rules, count = world.layout.rules[channel], 0
            for animal in range(rules.first, rules.end):
                count += get(life.numbers, animal) >= 0
            census[channel] = count


@inline
def _apply_life_cycle(world: World, scratch: Scratch, rewards: Array) -> None:
    """The part of a tick between movement and vision."""
    life, rules, positions = world.life, world.layout.rules[0], world.positions
    life.clocks[0] += 1
    fill(life.fates, 0)
    fill(rewards, 0)
    key, living = draw(world.key, life.clocks[0]), scratch.lists[KEPT]
    living = living[: list_living(positions, rules.n_bodies, living)]
    update_grid(rules, world.layout.channels, positions, rules.n_bodies, scratch)
    if capture_prey(world.layout, positions, world.headings, world.waits, scratch, key):
        _transfer_meals(world, living, scratch.lists[CAUGHT], rewards)
    parent_count = _update_energies(world, living, scratch, key, rewards)
    _create_offspring(world, scratch.lists[ATTACKERS][:parent_count], scratch, key)
    _record_counts(world)


@inline
def _write_grass_and_energy(
    world: World, scratch: Scratch, animal: int, observations: Array
) -> None:
    """The grass a patch away in the middle of each cone, the animal's energy, and the grass here."""
    channel = get_channel(world.layout, animal)
    rules, biology, life = world.layout.rules[channel], world.biology[channel], world.life
    edges, offset, tick = world.layout.edges, animal * observations.shape[1], life.clocks[0]
    x, y = get(world.positions, animal), get(world.positions, rules.n_bodies + animal)
    cos, sin = get(world.headings, animal), get(world.headings, rules.n_bodies + animal)
    dx = biology.patch_size * (cos * biology.middle_cos - sin * biology.middle_sin)
    dy = biology.patch_size * (sin * biology.middle_cos + cos * biology.middle_sin)
    levels, cone_count, channel_count = scratch.sightings[RAYS], rules.n_cones, rules.n_channels
    for cone in range(0, cone_count, LANES):
        edge = rules.edges_offset + cone
        edge_cos = convert(load(edges, edge), np.float64)
        edge_sin = convert(load(edges, edge + edges.shape[2]), np.float64)
        sample_x = wrap_coordinate(x + dx * edge_cos - dy * edge_sin, rules.size)
        sample_y = wrap_coordinate(y + dy * edge_cos + dx * edge_sin, rules.size)
        patches = find_patch(biology, sample_x, sample_y)
        store(levels, cone, compute_grass_level(biology, life.bare_at, patches, tick))
    for cone in range(cone_count):
        offset += channel_count
        put(observations, offset - 1, get(levels, cone))
    put(observations, offset, min(get(life.energies, animal) / biology.breeding_energy, 1.0))
    put(
        observations,
        offset + 1,
        compute_grass_level(biology, life.bare_at, find_patch(biology, x, y), tick),
    )


@inline
def _observe_slots(
    world: World, grid: Grid, scratch: Scratch, observations: Array, start: int, stop: int
) -> None:
    """For the animals from ``start`` to ``stop`` in the grid."""
    observe_slots(world.layout, grid, world.headings, scratch, observations, start, stop)
    for animal in grid.integers[BODY, start:stop]:
        _write_grass_and_energy(world, scratch, as_int(animal), observations)


@StageKernel
def create_founders(state: EcosystemState, span: Span) -> None:
    """Set the initial animals' IDs and energies, and the grass, of ``state`` in the worlds of ``span``."""
    for world_index in range(span.world_start, span.world_stop):
        world, active = _select_world(state, world_index), state.active[world_index]
        life, key = world.life, draw(world.key, 0)
        fill(life.clocks, 0)
        fill(life.energies, 0)
        fill(life.upkeeps, 0)
        fill(life.numbers, -1)
        fill(life.parents, -1)
        fill(life.fates, 0)
        fill(life.n_numbered, 0)
        fill(life.flows, 0)
        fill(life.censuses, 0)
        fill(active, 0)
        for channel in range(len(world.biology)):
            rules, maximum = world.layout.rules[channel], world.biology[channel].breeding_energy
            for animal in range(rules.first, rules.first + rules.n_start):
                energy = maximum * (0.25 + unit(draw(draw(key, BIRTH), animal)) / 2)
                _register_animal(world, animal, as_int(-1), energy)
                active[animal] = 1
        for patch in range(len(life.bare_at)):
            life.bare_at[patch] = -unit(draw(draw(key, GRASS), patch)) / world.biology[0].ripening
        _record_counts(world)


@StageKernel
def step_ecosystem(state: EcosystemState, span: Span) -> None:
    """Step the worlds of ``span`` if ``state.arena.is_stepping``, and write their observations."""
    arena, scratch = state.arena, state.arena.scratch[span.thread]
    for world_index in range(span.world_start, span.world_stop):
        if arena.is_full[world_index]:  # Its reset has failed, and left animals without positions.
            return
        world, observations = _select_world(state, world_index), arena.observations[world_index]
        rules, life, first = world.layout.rules[0], world.life, world_index * len(observations)
        if arena.is_stepping:
            move_animals(world.layout, world.positions, world.headings, arena.actions[world_index])
            _apply_life_cycle(world, scratch, arena.rewards[world_index])
            for animal in range(len(observations)):
                is_alive = get(life.numbers, animal) >= 0
                was_alive = get(state.active, first + animal)
                put(state.terminated, first + animal, get(life.fates, animal) != 0)
                put(state.born, first + animal, is_alive & (was_alive == 0))
            for animal in range(len(observations)):
                if get(life.fates, animal):
                    fill(observations[animal], 0)
        else:
            fill(observations, 0)
        update_grid(rules, world.layout.channels, world.positions, rules.n_bodies, scratch)
        fill(arena.queue, 0)
        if not arena.queue.size:
            stop = count_indexed(rules, scratch.grid)
            _observe_slots(world, scratch.grid, scratch, observations, as_int(0), stop)


@StageKernel
def observe_in_parallel(state: EcosystemState, span: Span) -> None:
    """Observe as ``span.part`` in the only world of ``state``, from thread 0's grid."""
    arena, world = state.arena, _select_world(state, as_int(0))
    grid, queue = arena.scratch[0].grid, arena.queue[: span.part_count * LINE]
    while True:
        start, stop = claim_slots(queue, span.part, world.layout, grid)
        if start == stop:
            return
        _observe_slots(world, grid, arena.scratch[span.thread], arena.observations[0], start, stop)
