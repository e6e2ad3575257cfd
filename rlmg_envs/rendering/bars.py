"""The default rendering of a game: a bar for each element of its state."""

import numpy as np
import pygame
from gymnasium import spaces

from rlmg_envs.base.arrays import Array
from rlmg_envs.rendering.canvas import COLOURS, FAINT, HEADER, blank, pixels, write

_AREA = pygame.Rect(20, HEADER + 20, 440, 220)
_MAX_LABELLED_BARS = 12


def draw(title: str, clock: str, state: Array, space: spaces.Box) -> Array:
    canvas, values = blank(_AREA.right + 20, _AREA.bottom + 20, clock), state.ravel().astype(float)
    write(canvas, f"{title}: the state", size=24, midleft=(_AREA.left, HEADER / 2))
    low = np.where(space.bounded_below, space.low, min(0, values.min())).ravel()
    high = np.where(space.bounded_above, space.high, values.max()).ravel()
    shares, pitch = (values - low) / np.where(high > low, high - low, 1), _AREA.width / len(values)
    for index, (value, share) in enumerate(zip(values, np.clip(shares, 0, 1), strict=True)):
        bar = pygame.Rect(
            _AREA.left + (index + 0.1) * pitch, _AREA.top, max(1, 0.8 * pitch), _AREA.height
        )
        canvas.fill(FAINT, bar)
        bar.height = round(share * _AREA.height)
        bar.bottom = _AREA.bottom
        canvas.fill(COLOURS["mouse"], bar)
        if len(values) <= _MAX_LABELLED_BARS:
            write(canvas, f"{value:.4g}", size=19, midbottom=(bar.centerx, bar.top - 2))
    return pixels(canvas)
