"""The arrays and records of the arena's kernels.

A world holds *bodies*, kind by kind. The leading ones are *animals*, which move and see; the rest,
if any, are items. A body whose position is NaN is absent. A *slot* is a body's index in the `Grid`,
and a *sighting* is one body or wall within one animal's vision radius.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.references import Flag

LEFT, RIGHT, FORWARD = range(3)
X, Y = range(2)

MAX_CHANNELS = 32

RULES = np.dtype(
    [
        # The same in every record.
        ("size", "f8"),
        ("max_capture_radius", "f8"),
        ("max_range", "f8"),  # Of any animal's vision, capture or stride.
        ("max_stride", "f8"),
        ("steps_per_length", "f8"),  # The grid has 2**32 steps along each side.
        ("cells_per_length", "f8"),
        ("wall_cells_per_length", "f8"),
        ("n_wall_cells", "i8"),  # Along each side.
        ("n_animals", "i8"),
        ("n_bodies", "i8"),
        ("n_cones", "i8"),
        ("n_channels", "i8"),
        ("n_cells", "i8"),  # Along each side of the grid; 0 if it is unsorted.
        # Specific to the kind.
        ("stride", "f8"),
        ("capture_radius", "f8"),
        ("vision_radius", "f8"),
        ("inverse_diameter", "f8"),  # 1 / (2 * vision_radius).
        ("diameters_per_step", "f8"),  # One step of the grid, times inverse_diameter.
        ("squared_step_limit", "f4"),  # (vision_radius * RADIUS_MARGIN, in steps) ** 2.
        ("needs_fractions", "i8"),  # Whether a step exceeds the precision of an observation.
        ("turn", "f8"),  # In radians.
        ("turn_cos", "f8"),
        ("turn_sin", "f8"),
        ("cones_per_radian", "f8"),
        ("heading_cone", "f8"),  # Cones from the right edge of cone 0 to the heading.
        ("fan_end", "f8"),  # The number of cones; infinite if they make a full circle.
        ("confusion_radius", "f8"),  # 0 for no confusion.
        ("handling_ticks", "i8"),
        ("max_captures", "i8"),  # In one tick; 0 if it hunts nothing.
        ("edges_offset", "i8"),  # Where its part of `Layout.edges` starts.
        ("first", "i8"),  # The range of its bodies.
        ("end", "i8"),
        ("n_start", "i8"),
        ("group_end", "i8"),  # The end of the following animals with the same movement and vision.
        ("first_prey", "i8"),  # A range that covers all that it eats.
        ("end_prey", "i8"),
        ("first_adversary", "i8"),  # A range that covers its prey and its predators.
        ("end_adversary", "i8"),
        ("diet", "f8", MAX_CHANNELS),  # The reward for a capture, by channel; 0 if not prey.
    ],
    align=True,
)
KindRules: TypeAlias = Any
"""One record of `RULES`, whose fields a kernel reads as attributes."""


class Layout(NamedTuple):
    """The constant arrays of a game."""

    rules: Array
    """``[channel]``: the `RULES` as they apply to each kind. A record is cheap to pass."""
    channels: Array
    """``[body]``: its observation channel. Walls have channel 0."""
    edges: Array
    """``[channel, 2, padded(n_cones + 1)]``: each edge's cosine and sine, from the heading."""
    walls: Array
    """``[entry, 5]``: left, bottom, right, top and GAP; or empty.

    The world is divided into square cells. Each lists the walls in range of it, with their periodic
    copies, by increasing GAP from the cell. An infinite GAP ends the list.
    """
    wall_starts: Array
    """``[cell + 1]``: the first entry of each cell's list in `walls`."""
    has_walls: Flag
    has_confusion: Flag


GAP = 4


class State(NamedTuple):
    """The arrays that change in an episode. Their names are stored in checkpoints."""

    keys: Array
    """``[world]``"""
    positions: Array
    """``[world, 2, body]``"""
    headings: Array
    """``[world, 2, animal]``: unit vectors."""
    tallies: Array
    """``[world, tally, animal]``: what the game counts, such as points gained and points lost."""
    waits: Array
    """``[world, animal]``: ticks until it can attack again. Empty without handling_ticks."""


class Grid(NamedTuple):
    """The spatial index of one world's bodies. See `space`."""

    integers: Array
    """``[4, slot]``: X and Y in integer steps, then the BODY and its CHANNEL."""
    fractions: Array
    """``[2, slot]``: the fractional part of X and Y."""
    cell_starts: Array
    """``[cell + 1]``: the first slot of each cell's bodies."""
    has_gaps: Flag
    """Whether bodies can be absent."""
    is_sorted: Flag
    """Whether the slots are in any order but the bodies' own."""
    is_tiled: Flag
    """Whether distance tests pair 4 animals with 4 bodies, not 1 with 16. Never if `is_sorted`."""
    needs_fractions: Flag
    """Whether any kind of animal has ``needs_fractions`` in its `RULES`."""


BODY, CHANNEL = 2, 3


class Scratch(NamedTuple):
    """One thread's buffers."""

    grid: Grid
    lists: Array
    """``[N_LISTS, ...]``: the int32 lists named below."""
    sightings: Array
    """``[N_SIGHTING_ROWS, ...]``: the float32 lists of vision, named below."""
    vision_indices: Array
    """``[N_INDEX_ROWS, ...]``: the int32 lists of vision, named below."""


N_LISTS = 5
SPANS, NEAR, ATTACKERS, CAUGHT, KEPT = range(N_LISTS)
N_SIGHTING_ROWS = 6
ALONG, ACROSS, STEPS_X, STEPS_Y, RAYS, SIDES = range(N_SIGHTING_ROWS)
"""Each sighting's offset in its observer's frame and, with walls, in grid steps; the value at each cone
edge of one observer; and four sides for each wall in range of each observer."""
N_INDEX_ROWS = 4
TARGETS, ENTRIES, WALL_ENDS, SIGHTING_ENDS = range(N_INDEX_ROWS)
"""For each sighting, the flat index of its observation in cone 0. For each slot of a pass, the start of
its list in `Layout.walls`, the end of its walls in SIDES, and the end of its tile's sightings."""
SLOTS_PER_PASS, SIGHTINGS_PER_PASS = 32, 512
"""A pass of vision ends after this many slots or sightings of bodies, so that its lists stay in cache."""
