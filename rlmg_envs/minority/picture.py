"""A picture of one minority game: each resource's load against its capacity, and recent history."""

import numpy as np
import pygame

from rlmg_envs.base.arrays import Array
from rlmg_envs.minority.settings import MinoritySettings
from rlmg_envs.rendering.canvas import COLOURS, FAINT, HEADER, INK, Colour, blank, pixels, write

_WIDTH, _HEIGHT = 720, 400
_BARS = pygame.Rect(52, HEADER + 24, 228, 280)
_HISTORY = pygame.Rect(310, _BARS.top, 392, _BARS.height)
_WON, _LOST, _NEUTRAL = COLOURS["fruit"], COLOURS["hawk"], (130, 135, 145)
LINES: list[Colour] = [COLOURS["mouse"], (214, 150, 30), COLOURS["poison"], (20, 150, 150)]
_MAX_LABEL_COUNT = 8


def draw(
    game: MinoritySettings, tick: int, loads: Array, past: Array, n_rounds: int, note: str
) -> Array:
    """Return an RGB image of ``game`` at ``tick``, with ``loads[resource]``, and ``note`` in its title.

    ``past[round, resource]`` has up to ``n_rounds`` loads as shares, the latest first.
    """
    capacities = game.capacity(max(tick - 1, 0))
    typical_load = max(game.rules().capacities.max(), game.n_agents / game.n_resources)
    top = min(game.n_agents, 4 * np.ceil(max(typical_load / 2, 2)))
    if callable(game.payoff):  # A payoff function has no capacities.
        capacities, top = 0 * capacities, game.n_agents

    def height(players: Array) -> Array:
        return np.asarray(_BARS.bottom - _BARS.height * np.minimum(players / top, 1))

    canvas = blank(_WIDTH, _HEIGHT, f"round {tick:,}")
    is_plain = game.network is None and game.payoff in ("binary", "signed", "linear")
    winners = f"{loads[loads <= capacities].sum():,} of {game.n_agents:,} players win"
    title = (winners if is_plain else f"all {game.n_agents:,} players") + note
    write(canvas, title, size=24, midleft=(_BARS.left, HEADER / 2))
    for players in np.linspace(0, top, 5):
        y = float(height(players))
        for area in (_BARS, _HISTORY):
            pygame.draw.line(canvas, FAINT, (area.left, y), (area.right, y))
        write(
            canvas,
            f"{players:.0f}" if top < 1e5 else f"{players:.0e}",
            size=17,
            midright=(_BARS.left - 6, y),
        )
    colours = [(_WON if wins else _LOST) if is_plain else _NEUTRAL for wins in loads <= capacities]
    _draw_bars(canvas, loads, colours, height(loads), height(capacities))

    past = past * game.n_agents
    x_positions = _HISTORY.right - np.arange(len(past)) * _HISTORY.width / (n_rounds - 1)
    for resource, colour in enumerate(LINES[: 1 if game.n_resources == 2 else game.n_resources]):
        level = float(height(capacities[resource]))
        pygame.draw.line(canvas, INK, (_HISTORY.left, level), (_HISTORY.right, level))
        if len(past) > 1:
            pygame.draw.aalines(
                canvas, colour, False, np.c_[x_positions, height(past[:, resource])].tolist()
            )
        write(
            canvas,
            f"resource {resource}",
            colour,
            18,
            midleft=(_HISTORY.left + 98 * resource, _BARS.top - 12),
        )
    write(canvas, f"the last {n_rounds} rounds", size=19, center=(_HISTORY.centerx, _HEIGHT - 20))
    write(
        canvas,
        "load" + " against capacity" * bool(capacities.any()),
        size=19,
        center=(_BARS.centerx, _HEIGHT - 20),
    )
    return pixels(canvas)


def _draw_bars(
    canvas: pygame.Surface, loads: Array, colours: list[Colour], tops: Array, limits: Array
) -> None:
    pitch = _BARS.width / len(loads)
    for resource, (top, limit) in enumerate(zip(tops, limits, strict=True)):
        left = _BARS.left + resource * pitch
        bar = pygame.Rect(left + 0.15 * pitch, top, max(0.7 * pitch, 1), _BARS.bottom - top)
        canvas.fill(colours[resource], bar)
        pygame.draw.line(canvas, INK, (left + 0.05 * pitch, limit), (left + 0.95 * pitch, limit), 2)
        if len(loads) <= _MAX_LABEL_COUNT:
            write(
                canvas,
                f"{loads[resource]:,}",
                size=19,
                midbottom=(bar.centerx, min(top, limit) - 3),
            )
            write(canvas, str(resource), size=19, center=(bar.centerx, _BARS.bottom + 12))
