"""`Lanes` as a 4 x 4 tile in row-major order, which pairs each of four values with each of four others."""

from collections.abc import Callable
from typing import Any

from rlmg_envs.compiled.lanes import LANES, intrinsic, shuffle

TILE_SIDE = 4


def _create_permutation(order: list[int]) -> Callable[..., Any]:
    def typer(typing: Any, values: Any) -> Any:
        return values(values), lambda _, builder, __, args: shuffle(
            builder, args[0], args[0], order
        )

    return intrinsic(typer)


broadcast_rows = _create_permutation([index // TILE_SIDE for index in range(LANES)])
"""Lanes ``a, b, c, d, ...`` as ``a, a, a, a, b, b, b, b, ...``."""
broadcast_columns = _create_permutation([index % TILE_SIDE for index in range(LANES)])
"""Lanes ``a, b, c, d, ...`` as ``a, b, c, d, a, b, c, d, ...``."""
