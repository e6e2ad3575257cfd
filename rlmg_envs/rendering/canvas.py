"""The colours, text and pixels that the games' pictures share."""

from functools import lru_cache
from typing import TypeAlias

import numpy as np
import pygame

from rlmg_envs.base.arrays import Array

Colour: TypeAlias = tuple[int, int, int]

PAPER, INK, FAINT = (250, 247, 239), (44, 48, 56), (222, 217, 204)
COLOURS: dict[str, Colour] = {
    "hawk": (201, 76, 24),
    "mouse": (36, 106, 176),
    "fruit": (46, 160, 82),
    "grass": (46, 160, 82),
    "poison": (128, 52, 160),
    "wall": (96, 100, 110),
}
HEADER = 40


@lru_cache(maxsize=512)
def _render_text(text: str, colour: Colour, size: int) -> pygame.Surface:
    pygame.font.init()
    return pygame.font.Font(None, size).render(text, True, colour)


def write(
    canvas: pygame.Surface,
    text: str,
    colour: Colour = INK,
    size: int = 22,
    **anchor: tuple[float, float],
) -> pygame.Rect:
    """Draw text at an anchor such as ``midleft=(x, y)``, and return the area that it covers."""
    surface = _render_text(text, colour, size)
    return canvas.blit(surface, surface.get_rect(**anchor))


def blank(width: int, height: int, clock: str) -> pygame.Surface:
    """An empty picture, with the time at the right of its header."""
    canvas = pygame.Surface((width, height))
    canvas.fill(PAPER)
    write(canvas, clock, midright=(width - 12, HEADER / 2))
    return canvas


def pixels(canvas: pygame.Surface) -> Array:
    """``[row, column, RGB]``"""
    data = np.frombuffer(pygame.image.tobytes(canvas, "RGB"), np.uint8)
    return data.reshape(canvas.get_height(), canvas.get_width(), 3).copy()
