"""Colouring and scaling the array that a game's ``render_frame`` returns, with a title and a legend."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pygame
from numpy.typing import ArrayLike
from PIL import Image, ImageColor

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.rendering.canvas import HEADER, PAPER, blank, pixels, write
from rlmg_envs.rendering.palette import CATEGORY_COLOURS, VALUE_COLOURS

IMAGE_SIZE = 500
"""The largest width or height of a scaled image, in pixels."""
_MARGIN, _LEGEND_ROW_HEIGHT, _LEGEND_COLUMNS, _MAX_LEGEND_ENTRIES = 16, 24, 4, 20


def scale_image(image: Array) -> Array:
    """Return the RGB ``image`` at up to `IMAGE_SIZE`, with cells of equal size if it is enlarged."""
    if factor := IMAGE_SIZE // max(image.shape[:2]):
        return image.repeat(factor, axis=0).repeat(factor, axis=1)
    reduced = Image.fromarray(image)
    reduced.thumbnail((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.NEAREST, reducing_gap=None)
    return np.asarray(reduced)


def fit_image(image: Array, size: int) -> Array:
    """Return the RGB ``image`` centred in a square of ``size`` pixels."""
    content, square = Image.fromarray(image), Image.new("RGB", (size, size), PAPER)
    content.thumbnail((size - 2 * _MARGIN,) * 2)
    square.paste(content, ((size - content.width) // 2, (size - content.height) // 2))
    return np.asarray(square)


def draw_frame(
    frame: ArrayLike,
    title: str,
    clock: str,
    categories: Sequence[str] | Mapping[str, str] = (),
    value_range: tuple[float, float] | None = None,
    draw_nodes: Callable[[Array], Array] | None = None,
) -> Array:
    """Return an RGB picture of ``frame``.

    Args:
        frame: ``[row, column]`` of integer categories or float values, or ``[row, column, RGB]``.
            With ``draw_nodes`` it may be ``[node]``.
        title: the text at the top left.
        clock: the text at the top right.
        categories: the names of categories 0, 1, ..., or a CSS colour by name, for the legend.
        value_range: the values at the ends of the colour scale. By default 0 and 1, or the
            frame's extremes where they lie outside.
        draw_nodes: makes the image of a graph from ``colours[node, RGB]``.
    """
    values = np.asarray(frame)
    is_rgb = values.ndim == 3 and values.shape[2] == 3
    is_grid = values.ndim == 2 or (values.ndim == 1 and draw_nodes is not None)
    if values.dtype.kind not in "biuf" or not values.size or not (is_rgb or is_grid):
        raise ConfigError(
            f"render_frame returned {values.dtype} of shape {values.shape}; return numbers as "
            "[row, column] or [row, column, RGB], or as [node] in a game on a graph"
        )
    palette, limits = _get_palette(categories), None
    if is_rgb:
        scaled = values * 255 if values.dtype.kind in "bf" and values.max() <= 1 else values
        colours = np.clip(scaled, 0, 255).astype(np.uint8)
    elif categories or (value_range is None and values.dtype.kind != "f"):
        colours = palette[values.astype(np.int64) % len(palette)]
    else:
        finite = values[np.isfinite(values)]
        low, high = limits = value_range or (finite.min(initial=0), finite.max(initial=1))
        levels = np.nan_to_num(np.clip((values - float(low)) / (high - low or 1), 0, 1))
        colours = VALUE_COLOURS[np.rint(levels * (len(VALUE_COLOURS) - 1)).astype(np.int64)]
        colours[np.isnan(values)] = PAPER
    image = draw_nodes(colours) if draw_nodes and values.ndim == 1 else scale_image(colours)

    names = list(categories)[:_MAX_LEGEND_ENTRIES]
    legend_rows = 1 if limits else -(-len(names) // _LEGEND_COLUMNS)
    legend_top = HEADER + len(image) + _MARGIN // 2
    height = legend_top + legend_rows * _LEGEND_ROW_HEIGHT + _MARGIN // 2
    canvas = blank(IMAGE_SIZE + 2 * _MARGIN, height, clock)
    write(canvas, title, size=24, midleft=(_MARGIN, HEADER / 2))
    _paste_image(canvas, image, (canvas.get_width() - image.shape[1]) // 2, HEADER)
    if limits:
        _draw_colour_bar(canvas, legend_top, *limits)
    for index, name in enumerate(names):
        row, column = divmod(index, _LEGEND_COLUMNS)
        left = _MARGIN + column * IMAGE_SIZE // min(len(names), _LEGEND_COLUMNS)
        swatch = pygame.Rect(left, legend_top + row * _LEGEND_ROW_HEIGHT + 4, 16, 16)
        canvas.fill(palette[index % len(palette)].tolist(), swatch)
        write(canvas, name, size=20, midleft=(swatch.right + 6, swatch.centery))
    return pixels(canvas)


def _get_palette(categories: Sequence[str] | Mapping[str, str]) -> Array:
    if not isinstance(categories, Mapping) or not categories:
        return CATEGORY_COLOURS
    try:
        return np.array([ImageColor.getrgb(name)[:3] for name in categories.values()], np.uint8)
    except (ValueError, TypeError, AttributeError):
        raise ConfigError(
            f"categories {categories!r:.80}: give each a CSS colour, such as 'green' or '#2e9e52'"
        ) from None


def _paste_image(canvas: pygame.Surface, image: Array, left: int, top: int) -> None:
    canvas.blit(pygame.surfarray.make_surface(image.swapaxes(0, 1)), (left, top))


def _draw_colour_bar(canvas: pygame.Surface, top: int, low: float, high: float) -> None:
    bar = np.tile(VALUE_COLOURS.repeat(6, axis=0), (16, 1, 1))
    left = (canvas.get_width() - bar.shape[1]) // 2
    _paste_image(canvas, bar, left, top + 4)
    write(canvas, f"{low:.3g}", size=20, midright=(left - 6, top + 12))
    write(canvas, f"{high:.3g}", size=20, midleft=(left + bar.shape[1] + 6, top + 12))
