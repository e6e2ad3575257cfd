"""A picture of one ecosystem: the animals on their grass, above a plot of their recent numbers."""

import numpy as np
import pygame

from rlmg_envs.arena.picture import FIELD, Scene
from rlmg_envs.base.arrays import Array
from rlmg_envs.core.game import GameWorlds
from rlmg_envs.ecosystem.settings import EcosystemSettings
from rlmg_envs.ecosystem.types import CENSUS_PERIOD, N_CENSUSES
from rlmg_envs.rendering.canvas import FAINT, HEADER, pixels, write

_FOOTER, _MARGIN, _LABELS = 120, 12, 64
_BARE, _LUSH = np.array([244, 238, 218]), np.array([168, 208, 140])
_SHADES = 5  # Few, so that a GIF has little to redraw.


def draw_ecosystem(
    worlds: GameWorlds,
    game: EcosystemSettings,
    world: int,
    focus: int | None,
    grass: Array,
    counts: dict[str, int],
) -> Array:
    """Return an RGB image of ``world`` of ``worlds``, which play ``game``. See `Scene` for ``focus``.

    ``grass`` is its energy by patch, and ``counts`` its living animals by species.
    """
    scene = Scene(worlds, game, world, focus, _FOOTER)
    skip = -(-len(grass) // FIELD)
    heights = np.round(grass[::-skip, ::skip].T / game.grass_limit * _SHADES) / _SHADES
    ground = (_BARE + heights[..., None] * (_LUSH - _BARE)).astype(np.uint8)
    pygame.transform.scale(pygame.surfarray.make_surface(ground), (FIELD, FIELD), scene.field)
    scene.draw_field()
    is_full = {name: count == game.animals[name].n_most for name, count in counts.items()}
    scene.draw_header(
        {name: f"{count:,}" + " (full)" * is_full[name] for name, count in counts.items()}
    )
    _plot_counts(scene, game)
    return pixels(scene.canvas)


def _plot_counts(scene: Scene, game: EcosystemSettings) -> None:
    """Each species has its own scale, from 0 to the peak that is written at the left."""
    latest = int(scene.arrays["clocks"][0]) // CENSUS_PERIOD
    times = np.arange(max(0, latest + 1 - N_CENSUSES), latest + 1)
    area = pygame.Rect(
        _LABELS, HEADER + FIELD + _MARGIN, FIELD - _LABELS - _MARGIN, _FOOTER - 2 * _MARGIN
    )
    pygame.draw.lines(scene.canvas, FAINT, False, [area.topleft, area.bottomleft, area.bottomright])
    xs = area.left + (times - times[0]) * area.width / max(len(times) - 1, N_CENSUSES // 4)
    for row, name in enumerate(game.bodies):
        counts = scene.arrays["censuses"][times % N_CENSUSES, game.channels.index(name)]
        colour, peak = scene.colours[name], int(counts.max())
        write(scene.canvas, f"{peak:,}", colour, 18, topright=(area.left - 6, area.top + 15 * row))
        if len(times) > 1:
            points = np.c_[xs, area.bottom - counts * area.height / max(peak, 1)]
            pygame.draw.lines(scene.canvas, colour, False, points.tolist(), 2)
