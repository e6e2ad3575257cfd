"""Walls are closed rectangles. They stop movement, sight and capture."""

from typing import TypeAlias

from rlmg_envs.arena.types import GAP, Layout
from rlmg_envs.compiled.blocks import Block
from rlmg_envs.compiled.jit import as_int, inline
from rlmg_envs.compiled.lanes import Lanes, absolute, fused, larger, smaller, where
from rlmg_envs.compiled.memory import get

Sides: TypeAlias = tuple[float, float, float, float]
"""A wall's left, bottom, right and top, relative to a point."""

FAR = 1e30


@inline
def find_wall_list(layout: Layout, x: float, y: float) -> int:
    """Return the first entry of ``layout.walls`` for the cell that contains ``(x, y)``."""
    rules = layout.rules[0]
    scale, last = rules.wall_cells_per_length, rules.n_wall_cells - 1
    wall_cell = min(int(y * scale), last) * rules.n_wall_cells + min(int(x * scale), last)
    return as_int(get(layout.wall_starts, wall_cell))


@inline
def get_gap(layout: Layout, entry: int) -> float:
    """Return a lower bound on the distance from its cell to ``entry`` of ``layout.walls``."""
    return float(get(layout.walls, 5 * entry + GAP))


@inline
def compute_sides(layout: Layout, entry: int, x: float, y: float) -> Sides:
    """Return the sides of ``entry`` of ``layout.walls``, relative to ``(x, y)``."""
    walls, offset = layout.walls, 5 * entry
    return (
        get(walls, offset) - x,
        get(walls, offset + 1) - y,
        get(walls, offset + 2) - x,
        get(walls, offset + 3) - y,
    )


@inline
def compute_clearance(sides: Sides, dx: Block, dy: Block) -> Block:
    """Return a positive value if the segment to ``(dx, dy)`` misses the wall with ``sides``.

    This is the separating axis test, on x, on y and on the segment's normal.
    """
    left, bottom, right, top = sides
    run, rise, width, height = absolute(dx), absolute(dy), right - left, top - bottom
    axis_gap = larger(
        absolute(dx - (left + right)) - run - width, absolute(dy - (bottom + top)) - rise - height
    )
    normal_distance = absolute(fused(dx, bottom + top, dy * -(left + right)))
    return larger(axis_gap, normal_distance - fused(run, height, rise * width))


@inline
def touches_wall(layout: Layout, x: float, y: float, dx: float, dy: float) -> bool:
    """Return whether the segment from ``(x, y)`` by ``(dx, dy)`` touches a wall of ``layout``."""
    if not layout.has_walls:
        return False
    entry = find_wall_list(layout, x, y)
    while get_gap(layout, entry) <= abs(dx) + abs(dy):
        if compute_clearance(compute_sides(layout, entry, x, y), dx, dy) <= 0:
            return True
        entry += 1
    return False


@inline
def invert_direction(direction: Lanes) -> Lanes:
    """Return a finite reciprocal of ``direction``, which keeps `intersect_rays` free of NaNs."""
    return 1.0 / (direction + 1 / FAR)


@inline
def intersect_rays(sides: Sides, inverse_x: Lanes, inverse_y: Lanes) -> Lanes:
    """Return each ray's distance to the wall with ``sides``, or `FAR` if it misses.

    ``inverse_x`` and ``inverse_y`` are the reciprocals of the rays' directions.
    """
    left, bottom, right, top = sides
    at_left, at_right = inverse_x * left, inverse_x * right
    at_bottom, at_top = inverse_y * bottom, inverse_y * top
    enter = larger(smaller(at_left, at_right), smaller(at_bottom, at_top))
    leave = smaller(larger(at_left, at_right), larger(at_bottom, at_top))
    return where(larger(enter, 0.0) <= leave, larger(enter, 0.0), FAR)
