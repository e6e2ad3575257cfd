"""Slow, obvious versions of the rules, which share no code with the kernels."""

import math
from itertools import permutations, product

import numpy as np


def offset(game, start, end):
    """The shortest way from one point to another on the torus."""
    laps = -game.world_size, 0, game.world_size
    return np.array([min((gap + lap for lap in laps), key=abs) for gap in (end - start).tolist()])


def wall_sides(game):
    """Every side of every wall, with copies two laps round in each direction."""
    for wall, lap in product(game.walls, product(range(-2, 3), repeat=2)):
        left, bottom, right, top = np.add(wall, game.world_size * np.tile(lap, 2))
        corners = np.array([(left, bottom), (right, bottom), (right, top), (left, top)])
        yield from zip(corners, np.roll(corners, 1, axis=0), strict=True)


def _cross(u, v):
    return u[0] * v[1] - u[1] * v[0]


def crosses_wall(sides, start, step):
    return any(
        _cross(step, a - start) * _cross(step, b - start) <= 0
        and _cross(b - a, start - a) * _cross(b - a, start + step - a) <= 0
        for a, b in sides
    )


def inside_wall(game, point):
    return any(w[0] <= point[0] <= w[2] and w[1] <= point[1] <= w[3] for w in game.walls)


def kinds(game):
    """Each body's row of the table."""
    return [kind for kind in game.table for _ in range(kind.capacity)]


def _first_edge(game, kind):
    width = kind.cone_angle or 360 / game.n_cones
    spread = width * game.n_cones
    return width, -width / 2 if math.isclose(spread, 360) else -spread / 2


def _nearest_in_wedge(a, b, low, high):
    """The distance from the origin to the part of segment ab between two bearings."""
    for normal in (low + math.pi / 2, high - math.pi / 2):
        inward = np.array([math.cos(normal), math.sin(normal)])
        depth_a, depth_b = a @ inward, b @ inward
        if depth_a < 0 and depth_b < 0:
            return math.inf
        if min(depth_a, depth_b) < 0:
            cut = a + (b - a) * depth_a / (depth_a - depth_b)
            a, b = (cut, b) if depth_a < 0 else (a, cut)
    along = np.clip(-a @ (b - a) / max((b - a) @ (b - a), 1e-300), 0, 1)
    return np.linalg.norm(a + along * (b - a))


def vision(game, positions, headings):
    """Every animal's observation in one world. Cones must be under 180 degrees if there are walls."""
    rows, sides = kinds(game), list(wall_sides(game))
    values = np.zeros((len(headings), game.n_cones, len(game.channels)))
    bodies = np.flatnonzero(~np.isnan(positions[:, 0]))
    for animal in bodies[bodies < len(headings)]:
        here, heading, radius = positions[animal], headings[animal], rows[animal].vision_radius
        width, first = _first_edge(game, rows[animal])
        nearest = np.full(values.shape[1:], np.inf)
        close = [(a, b) for a, b in sides if np.linalg.norm(a - here) <= radius + game.world_size]
        for body in bodies:
            step = offset(game, here, positions[body])
            distance = np.linalg.norm(step)
            if body == animal or distance > radius or crosses_wall(close, here, step):
                continue
            bearing = math.degrees(math.atan2(step[1], step[0])) - heading if distance else 0
            cone = int((bearing - first) % 360 // width)
            if cone < game.n_cones:
                cell = cone, game.channels.index(rows[body].name)
                nearest[cell] = min(nearest[cell], distance)
        for cone, (a, b) in product(range(game.n_cones), close):
            low, high = np.radians(heading + first + width * np.array([cone, cone + 1]))
            distance = _nearest_in_wedge(a - here, b - here, low, high)
            nearest[cone, 0] = min(nearest[cone, 0], distance)
        values[animal] = np.where(nearest <= radius, 1 - nearest / (2 * radius), 0)
    return values.reshape(len(headings), -1)


def patch(game, point):
    """The row and column of the grass under a point."""
    side = game.world_size / round(game.world_size / game.patch_size)
    return tuple((point[::-1] % game.world_size // side).astype(int))


def ecosystem_vision(game, positions, headings, energies, grass):
    cones = vision(game, positions, headings).reshape(len(headings), game.n_cones, -1)
    senses, side = np.zeros((len(headings), 2)), game.world_size / len(grass)
    for animal, kind in enumerate(kinds(game)):
        if not np.isnan(headings[animal]):
            width, first = _first_edge(game, kind)
            for cone in range(game.n_cones):
                angle = math.radians(headings[animal] + first + width * (cone + 0.5))
                there = positions[animal] + side * np.array([math.cos(angle), math.sin(angle)])
                cones[animal, cone, -1] = grass[patch(game, there)] / game.grass_limit
            senses[animal, 0] = min(energies[animal] / game.animals[kind.name].breeding_energy, 1)
            senses[animal, 1] = grass[patch(game, positions[animal])] / game.grass_limit
    return np.hstack([cones.reshape(len(headings), -1), senses])


def move(game, positions, headings, actions):
    positions, headings, sides = positions.copy(), headings.copy(), list(wall_sides(game))
    for animal, (action, kind) in enumerate(zip(actions.tolist(), kinds(game), strict=False)):
        turn, speed = (
            action if game.actions == "continuous" else [(1, -1), (-1, -1), (0, 1)][action]
        )
        headings[animal] += turn * kind.turn
        angle = math.radians(headings[animal])
        step = kind.stride * (speed + 1) / 2 * np.array([math.cos(angle), math.sin(angle)])
        if step.any() and not crosses_wall(sides, positions[animal], step):
            positions[animal] = (positions[animal] + step) % game.world_size
    return positions, headings % 360


def pairs_in_reach(game, positions):
    """Every (hunter, prey) that could make a capture."""
    rows, sides, pairs = kinds(game), list(wall_sides(game)), []
    for hunter, prey in permutations(np.flatnonzero(~np.isnan(positions[:, 0])), 2):
        if rows[prey].name in rows[hunter].eats:
            step = offset(game, positions[hunter], positions[prey])
            is_near = np.linalg.norm(step) <= rows[hunter].capture_radius
            if is_near and not crosses_wall(sides, positions[hunter], step):
                pairs.append((hunter, prey))
    return pairs


def minority_payoffs(game, tick, choices):
    """What each player earns in one round, before any delay."""
    capacities = game.capacities or [game.n_agents / game.n_resources] * game.n_resources
    for start, later in game.capacity_schedule:
        capacities = later if tick >= start else capacities
    spare_capacity = [capacities[choice] - list(choices).count(choice) for choice in choices]
    if game.payoff == "linear":
        return [item / game.n_agents for item in spare_capacity]
    return [1 if item >= 0 else 0 if game.payoff == "binary" else -1 for item in spare_capacity]


def q_update(config, table, state, action, reward, next_state, alpha, gamma, epsilon):
    row = table[next_state]
    worth = row.max()
    if config.target == "expected" and config.temperature:
        weights = np.exp((row - row.max()) / config.temperature)
        worth = weights @ row / weights.sum()
    elif config.target == "expected":
        worth = (1 - epsilon) * row.max() + epsilon * row.mean()
    table[state, action] = (1 - alpha) * table[state, action] + alpha * (reward + gamma * worth)
