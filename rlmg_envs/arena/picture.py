"""A picture of one arena: y points up, and whatever crosses an edge shows on both sides."""

from itertools import cycle, product

import numpy as np
import pygame

from rlmg_envs.arena.settings import Arena, SteadyArena
from rlmg_envs.arena.sprites import create_sprite
from rlmg_envs.arena.table import Kind
from rlmg_envs.base.arrays import Array
from rlmg_envs.core.game import GameWorlds
from rlmg_envs.rendering.canvas import (
    COLOURS,
    FAINT,
    HEADER,
    INK,
    PAPER,
    Colour,
    blank,
    pixels,
    write,
)

FIELD, _PANEL = 600, 232
_GROUND = (238, 241, 224)
_FALLBACK_COLOURS = (128, 52, 160), (176, 128, 0), (20, 140, 140), (200, 60, 130), (70, 70, 70)
_SPRITE_UNITS = 2.5  # A sprite's width, in world units.
_MAX_LABEL_COUNT, _MAX_SPRITE_COUNT = 60, 5000


class Scene:
    """The canvas for ``world`` of ``worlds``, which play ``game``.

    ``focus`` is an agent whose observation is drawn too. ``footer`` pixels are left under the
    field.
    """

    def __init__(
        self, worlds: GameWorlds, game: Arena, world: int, focus: int | None, footer: int = 0
    ) -> None:
        self._worlds, self._game, self._world, self._focus = worlds, game, world, focus
        clock = f"tick {worlds.ages[world]:,}"
        self.canvas = blank(FIELD + _PANEL * (focus is not None), HEADER + FIELD + footer, clock)
        self.field = self.canvas.subsurface(0, HEADER, FIELD, FIELD)
        self.arrays = {name: array[world] for name, array in worlds.arrays().items()}
        fallback_colours = cycle(_FALLBACK_COLOURS)
        self.colours = {name: COLOURS.get(name) or next(fallback_colours) for name in game.channels}
        self._table, self._scale = game.table, FIELD / game.world_size
        self._rows = np.repeat(np.arange(len(self._table)), list(game.bodies.values()))
        self._points = self.arrays["positions"].T * [self._scale, -self._scale] + [0, FIELD]
        self._side = int(np.clip(_SPRITE_UNITS * self._scale, 8, 110))

    def draw_field(self) -> None:
        """Draw the walls, the bodies and the focus agent's cones over the field's background."""
        game, focus = self._game, self._focus
        headings = np.degrees(np.arctan2(*self.arrays["headings"][::-1]))
        if focus is not None:
            observations = self._worlds.observe()[self._world, focus]
            observations = observations[: game.n_cones * len(self.colours)].reshape(
                game.n_cones, -1
            )
            kind = self._table[self._rows[focus]]
            if not np.isnan(self._points[focus, 0]):
                self._draw_cones(kind, self._points[focus], headings[focus], observations)
            _draw_observation(self.canvas, self.colours, self._worlds.agents[focus], observations)
        for left, bottom, right, top in np.reshape(game.walls, (-1, 4)) * self._scale:
            area = left, FIELD - top, max(right - left, 2), max(top - bottom, 2)
            self.field.fill(COLOURS["wall"], area)
        self._draw_bodies(headings)

    def draw_labels(self, scores: Array) -> None:
        """Write each non-zero value of ``scores[animal]`` beside its animal, if there are few."""
        for animal in np.flatnonzero(scores) if len(scores) <= _MAX_LABEL_COUNT else ():
            corner = self._points[animal] + [self._side / 2, -self._side / 2]
            x, y = np.clip(corner, 12, FIELD - 12)
            colour = self.colours[self._table[self._rows[animal]].name]
            write(self.field, f"{scores[animal]:+d}", colour, 17, center=(x, y))

    def draw_header(self, entries: dict[str, str]) -> None:
        """Write the captions ``entries``, by kind, each beside that kind's sprite."""
        kinds, gap = {kind.name: kind for kind in self._table}, min(164, 470 // len(entries))
        for index, (name, caption) in enumerate(entries.items()):
            x, shape = (
                26 + gap * index,
                self._get_sprite(kinds[name], 0, 34 if kinds[name].stride else 56),
            )
            self.canvas.blit(shape, shape.get_rect(center=(x, HEADER / 2)))
            write(self.canvas, caption, self.colours[name], 24, midleft=(x + 20, HEADER / 2))

    def _get_sprite(self, kind: Kind, degrees: int, side: int) -> pygame.Surface:
        hunts = any(other.stride and other.name in kind.eats for other in self._table)
        shape = ("hawk" if hunts else "mouse") if kind.stride else kind.name
        return create_sprite(shape, self.colours[kind.name], degrees, side)

    def _draw_bodies(self, headings: Array) -> None:
        bodies = np.flatnonzero(~np.isnan(self._points[:, 0]))[::-1]
        rows, points = self._rows[bodies], self._points[bodies]
        if len(bodies) > _MAX_SPRITE_COUNT:
            colours = np.array([self.colours[kind.name] for kind in self._table])
            dots = pygame.surfarray.pixels3d(self.field)
            for shift in product((0, 1), repeat=2):
                dots[tuple((points.astype(int) + shift).T % FIELD)] = colours[rows]
            return
        rotations = np.zeros(len(self._rows), int)
        rotations[: len(headings)] = np.round(headings / 5).astype(int) % 72 * 5
        for row, degrees, point in zip(
            rows, rotations[bodies].tolist(), points.tolist(), strict=True
        ):
            shape = self._get_sprite(self._table[row], degrees, self._side)
            for centre in _list_wrapped_points(point, self._side / 2):
                self.field.blit(shape, shape.get_rect(center=centre))

    def _draw_cones(self, kind: Kind, centre: Array, heading: float, observations: Array) -> None:
        """Outline every cone, and tint it out to the nearest thing of each kind."""
        overlay = pygame.Surface(self.field.get_size(), pygame.SRCALPHA)
        radius, names = min(kind.vision_radius * self._scale, 2 * FIELD), list(self.colours)
        has_distance = {"wall", *self._game.bodies}
        for origin, cone in product(_list_wrapped_points(centre, radius), range(kind.n_cones)):
            rotations = kind.first_edge + kind.cone_degrees * np.linspace(cone, cone + 1, 17)
            angles = np.radians(heading + rotations)
            arc = radius * np.c_[np.cos(angles), -np.sin(angles)]
            wedge = [origin, *(origin + arc).tolist()]
            pygame.draw.polygon(overlay, (255, 255, 255, 150), wedge)
            for channel in np.argsort(observations[cone]):
                if observations[cone, channel] and names[channel] in has_distance:
                    near = (origin + arc * 2 * (1 - observations[cone, channel])).tolist()
                    tint = *self.colours[names[channel]], 70
                    pygame.draw.polygon(overlay, tint, [origin, *near])
            pygame.draw.lines(overlay, (*INK, 60), True, wedge)
        self.field.blit(overlay, (0, 0))


def draw_steady(worlds: GameWorlds, game: SteadyArena, world: int, focus: int | None) -> Array:
    """Return an RGB image of ``world`` of ``worlds``, which play ``game``. See `Scene` for ``focus``."""
    scene = Scene(worlds, game, world, focus)
    scene.field.fill(_GROUND)
    scene.draw_field()
    gained, lost = scene.arrays["tallies"]
    scene.draw_labels(gained - lost)
    scene.draw_header(game.format_scores(gained.sum(), lost.sum()))
    return pixels(scene.canvas)


def _list_wrapped_points(point: Array | list[float], margin: float) -> list[tuple[float, ...]]:
    """A point, and its copies across the edges that come within ``margin`` of the field."""
    coordinates = (
        [c + shift for shift in (-FIELD, 0, FIELD) if -margin < c + shift < FIELD + margin]
        for c in point
    )
    return list(product(*coordinates))


def _draw_observation(
    canvas: pygame.Surface, colours: dict[str, Colour], agent: str, observations: Array
) -> None:
    """A grid of the observation's values: a row for each cone, a column for each kind."""
    left, top = FIELD + 48, HEADER + 62
    width, height = (_PANEL - 58) / observations.shape[1], min(42, (FIELD - 76) / len(observations))
    write(canvas, f"{agent} sees", center=(FIELD + _PANEL / 2, HEADER + 16))
    write(canvas, "cone", size=18, center=(left - 22, top - 12))
    for channel, kind in enumerate(colours):
        write(canvas, kind, colours[kind], 18, center=(left + (channel + 0.5) * width, top - 12))
    for (cone, channel), value in np.ndenumerate(observations):
        cell = pygame.Rect(
            left + channel * width, top + cone * height, width - 3, max(height - 3, 1)
        )
        canvas.fill(pygame.Color(FAINT).lerp(list(colours.values())[channel], float(value)), cell)
        if height >= 16:
            if channel == 0:
                write(canvas, str(cone), size=18, center=(left - 22, cell.centery))
            if value:
                write(canvas, f"{value:.2f}", PAPER, 20, center=cell.center)
