"""The shapes of hawks, mice, fruit and poison: different in outline as well as in colour."""

from functools import lru_cache

import pygame

from rlmg_envs.rendering.canvas import INK, Colour

_UNIT = 64  # Shapes are drawn large, within two units of the centre, and shrunk to smooth them.
_HALF_HAWK = [(1.15, 0), (0.8, 0.2), (0.45, 0.24), (0.62, 0.85), (0.2, 1.45), (-0.45, 1.8)]
_HALF_HAWK += [(-0.2, 1.0), (-0.25, 0.26), (-0.6, 0.2), (-1.2, 0.48), (-1.3, 0)]
_TAIL = [(-0.7, 0), (-1.1, 0.22), (-1.45, 0.1), (-1.7, -0.2), (-1.9, -0.25)]


def _to_pixels(x: float, y: float) -> tuple[float, float]:
    return (2 + x) * _UNIT, (2 + y) * _UNIT


@lru_cache
def _draw_shape(kind: str, colour: Colour) -> pygame.Surface:
    """Facing along the x axis."""
    shape = pygame.Surface((4 * _UNIT, 4 * _UNIT), pygame.SRCALPHA)
    shape.fill((*colour, 0))

    def draw_disc(x: float, y: float, radius: float, fill: Colour = colour) -> None:
        pygame.draw.circle(shape, fill, _to_pixels(x, y), radius * _UNIT)

    if kind == "hawk":
        for side in (1, -1):
            pygame.draw.polygon(shape, colour, [_to_pixels(x, side * y) for x, y in _HALF_HAWK])
        pygame.draw.polygon(
            shape,
            (250, 200, 60),
            [_to_pixels(1.4, 0), _to_pixels(0.95, 0.16), _to_pixels(0.95, -0.16)],
        )
    elif kind == "mouse":
        pygame.draw.lines(shape, colour, False, [_to_pixels(*point) for point in _TAIL], _UNIT // 7)
        pygame.draw.ellipse(shape, colour, (_to_pixels(-0.85, -0.48), (1.4 * _UNIT, 0.96 * _UNIT)))
        pygame.draw.polygon(
            shape, colour, [_to_pixels(0.3, 0.38), _to_pixels(1.15, 0), _to_pixels(0.3, -0.38)]
        )
        draw_disc(1.12, 0, 0.1, INK)
        for side in (1, -1):
            draw_disc(0.42, side * 0.48, 0.27)
            draw_disc(0.44, side * 0.5, 0.15, (245, 180, 190))
    elif kind == "fruit":
        draw_disc(0, 0, 0.45)
        draw_disc(-0.14, -0.14, 0.12, (190, 235, 190))
    else:
        for side in (1, -1):
            pygame.draw.line(
                shape,
                colour,
                _to_pixels(-0.38, -0.38 * side),
                _to_pixels(0.38, 0.38 * side),
                _UNIT // 3,
            )
    return shape


@lru_cache(maxsize=2048)
def create_sprite(kind: str, colour: Colour, degrees: int, side: int) -> pygame.Surface:
    """Return the shape of ``kind`` in ``colour``, ``side`` pixels wide, at ``degrees`` anticlockwise."""
    large = pygame.transform.smoothscale(_draw_shape(kind, colour), (3 * side, 3 * side))
    rotated = pygame.transform.rotate(large, degrees)
    return pygame.transform.smoothscale(
        rotated, (rotated.get_width() // 3, rotated.get_height() // 3)
    )
