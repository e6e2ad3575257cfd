"""The arrays and records that an ecosystem's kernels add to the arena's."""

from typing import NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array

TALLIES = "ticks_lived", "births", "refused_births", "starved", "caught"
LIVED, BIRTHS, REFUSED_BIRTHS, STARVED, EATEN = range(len(TALLIES))
FLOWS = "grazed", "spent", "lost"
GRAZED, SPENT, LOST = range(len(FLOWS))
N_EXTRA_VALUES = 2
"""After its cones, an animal observes its energy and the grass that it stands on."""
CENSUS_PERIOD, N_CENSUSES = 8, 512

BIOLOGY = np.dtype(
    [
        # The same in every record.
        ("n_patches", "i8"),  # Along each side.
        ("patch_size", "f8"),
        ("patches_per_length", "f8"),
        ("grass_limit", "f8"),
        ("ripening", "f8"),  # Regrowth, as a share of the limit.
        # Specific to the species.
        ("bite", "f8"),
        ("living_cost", "f8"),
        ("breeding_energy", "f8"),
        ("child_share", "f8"),
        ("middle_cos", "f8"),  # From a cone's right edge to its middle.
        ("middle_sin", "f8"),
    ],
    align=True,
)
"""There is a record for each channel. Grass is the last."""


class Life(NamedTuple):
    """Each array is ``[world, ...]``. Kernels also use it for one world, without that axis."""

    clocks: Array
    """``[1]``: ticks since the episode began."""
    energies: Array
    """``[agent]``"""
    upkeeps: Array
    """``[agent]``: energy spent each tick, beyond the species' living cost."""
    numbers: Array
    """``[agent]``: its ID within the species, or -1 if absent."""
    parents: Array
    """``[agent]``: its parent's index at its birth, or -1 for a founder."""
    fates: Array
    """``[agent]``: `STARVED` or `EATEN` if it died in the last tick, else 0."""
    n_numbered: Array
    """``[channel]``: how many of each species there have been."""
    bare_at: Array
    """``[patch]``: the tick from which it has regrown, so that ungrazed patches need no update."""
    flows: Array
    """``[flow]``: energy so far, by `FLOWS`."""
    censuses: Array
    """``[N_CENSUSES, channel]``: a ring buffer of recent population sizes, for the picture."""
