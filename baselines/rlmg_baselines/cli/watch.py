"""``rlmg watch``."""

from functools import singledispatch
from typing import Annotated, Self

import numpy as np
import pygame
from pydantic import Field

from rlmg_agents import Training
from rlmg_agents.training.environment import EnvironmentConfig
from rlmg_baselines.cli.command import NOWHERE, Command, Context
from rlmg_baselines.cli.evaluate import Rollout, new_file
from rlmg_envs import Game, Seats
from rlmg_envs.adapters.display import Window, agent_number
from rlmg_envs.arena.settings import Arena
from rlmg_envs.arena.types import FORWARD, LEFT, RIGHT
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, Count
from rlmg_envs.rendering.animation import FRAMES_PER_SECOND
from rlmg_envs.wrappers.factory import create_worlds

_GIF_TICKS, _WINDOW_TICKS, _WINDOW_FPS = 250, 10**7, 15


class Rendering(EnvironmentConfig, Rollout):
    ticks: Count | None = None  # type: ignore[assignment]
    """Ticks to play. By default 250 for a GIF, and until the window is closed."""
    focus: str | None = None
    """An agent whose cones and observation are drawn, such as hawk_0."""
    steer: str | None = None
    """An agent that you steer: left and right turn, and otherwise it goes forward. In games
    other than the arena, the keys cycle through the actions."""
    fps: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Frames a second. By default 15 in a window, and 25 in a GIF."""


class _Keyboard:
    """A policy for one agent, in which the arrow keys cycle through the actions."""

    def join(self, seats: Seats) -> Self:
        self._n_actions, self._action = seats.n_actions, 0
        return self

    def act(self, observations: Array) -> Array:
        new_keys = {event.key for event in pygame.event.get(pygame.KEYDOWN)}
        return np.array([[self._choose(new_keys)]])

    def _choose(self, new_keys: set[int]) -> int:
        self._action += (pygame.K_RIGHT in new_keys) - (pygame.K_LEFT in new_keys)
        return self._action % self._n_actions


class _Steering(_Keyboard):
    def _choose(self, new_keys: set[int]) -> int:
        pressed_keys = pygame.key.get_pressed()
        left, right = (
            key in new_keys or pressed_keys[key] for key in (pygame.K_LEFT, pygame.K_RIGHT)
        )
        return FORWARD if left == right else LEFT if left else RIGHT


@singledispatch
def _create_keyboard_policy(game: Game | None) -> _Keyboard:
    return _Keyboard()


_create_keyboard_policy.register(Arena, lambda game: _Steering())


def run(settings: Rendering, context: Context) -> None:
    worlds, players = create_worlds(settings.environment), dict(settings.players)
    focus = agent_number(worlds, settings.focus or settings.steer)
    if (steered := agent_number(worlds, settings.steer)) is not None:
        name, seats = next(pair for pair in worlds.species.items() if steered in pair[1])
        rest, before = (worlds.scripted() | players)[name], steered - seats.start
        players[name] = [(rest, before), (_create_keyboard_policy(settings.game), 1), (rest, None)]
    rollout = Training(settings.environment, players, settings.seed)
    if context.out != NOWHERE:
        _record(rollout, focus, settings, context)
        return
    pygame.display.init()
    if pygame.display.get_driver() == "offscreen":
        raise ConfigError("there is no display to open a window on; give --out FILE.gif")
    window = Window(f"rlmg: {worlds.name}", settings.fps or _WINDOW_FPS)
    for _ in rollout.play(settings.ticks or _WINDOW_TICKS):
        window.show(rollout.render(focus))
        if window.dismissed:
            break
        pygame.event.get(exclude=pygame.KEYDOWN if steered is not None else None)
    window.close()


def _record(rollout: Training, focus: int | None, settings: Rendering, context: Context) -> None:
    if settings.steer:
        raise ConfigError("--steer needs a window; leave out --out")
    path, fps = new_file(context.out, "watch.gif"), settings.fps or FRAMES_PER_SECOND
    rollout.record(path, settings.ticks or _GIF_TICKS, focus, fps, context.bars("frames"))
    print(f"Saved: {path}")


main = Command(
    "watch",
    Rendering(),
    run,
    out_help="Write watch.gif there, or the .gif file named, instead of opening a window.",
)
