"""Grass: square patches that regrow at a steady rate, up to a limit."""

from typing import Any

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.blocks import Block, cast, pick
from rlmg_envs.compiled.jit import inline
from rlmg_envs.compiled.lanes import smaller
from rlmg_envs.compiled.memory import put


@inline
def find_patch(biology: Any, x: Block, y: Block) -> Block:
    """Return the index of the patch that contains ``(x, y)``, for a `BIOLOGY` record ``biology``."""
    scale, last = biology.patches_per_length, biology.n_patches - 1
    row, column = smaller(cast(y * scale, np.int32), last), smaller(cast(x * scale, np.int32), last)
    return cast(row, np.int64) * biology.n_patches + column


@inline
def compute_grass_level(biology: Any, bare_at: Array, patch: Block, tick: int) -> Block:
    """Return the energy in ``patch`` of ``bare_at`` at ``tick``, as a share of ``biology.grass_limit``."""
    return smaller((tick - pick(patch, bare_at)) * biology.ripening, 1.0)


@inline
def graze(biology: Any, bare_at: Array, patch: int, tick: int) -> float:
    """Remove up to ``biology.bite`` from ``patch`` of ``bare_at`` at ``tick``; return the energy."""
    level = compute_grass_level(biology, bare_at, patch, tick)
    taken = min(level, biology.bite / biology.grass_limit)
    put(bare_at, patch, tick - (level - taken) / biology.ripening)
    return float(taken * biology.grass_limit)
