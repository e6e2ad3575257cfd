"""Render modes, and the window behind ``human``. pygame is loaded only when something is drawn."""

from typing import Any

import gymnasium

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, unknown, validate_integer
from rlmg_envs.core.game import GameWorlds
from rlmg_envs.rendering.animation import FRAMES_PER_SECOND

METADATA: dict[str, Any] = {"render_modes": ["human", "rgb_array"], "render_fps": FRAMES_PER_SECOND}


class Window:
    """A window that opens at the first frame, and shows frames at a steady rate."""

    def __init__(self, title: str, frames_per_second: int = FRAMES_PER_SECOND) -> None:
        self.title, self.frames_per_second = title, frames_per_second
        self.dismissed = False
        """Whether the user has closed it."""
        self._window: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Window, (self.title, self.frames_per_second)  # A copy opens its own.

    def show(self, frame: Array) -> None:
        import pygame

        if self.dismissed:
            return
        size = frame.shape[1], frame.shape[0]
        if self._window is None:
            if not hasattr(pygame, "Window"):  # Some of Gymnasium's extras install it over ours.
                raise ConfigError(
                    "pygame has replaced pygame-ce, which a window needs; run: "
                    "pip uninstall -y pygame && pip install --force-reinstall pygame-ce"
                )
            pygame.display.init()
            self._window, self._clock = pygame.Window(self.title, size), pygame.time.Clock()
        self._window.get_surface().blit(pygame.image.frombuffer(frame.data, size, "RGB"))
        self._window.flip()
        self._clock.tick(self.frames_per_second)
        if pygame.event.get((pygame.QUIT, pygame.WINDOWCLOSE)):
            self.close()
            self.dismissed = True

    def close(self) -> None:
        if self._window is not None:
            self._window.destroy()
            self._window = None


def agent_number(worlds: Any, agent: str | int | None) -> int | None:
    """Return the index of ``agent``, which is a name, an index or None."""
    if not isinstance(agent, str):
        return None if agent is None else validate_integer("focus", agent, 0, worlds.n_agents - 1)
    if agent not in worlds.agents:
        raise ConfigError(unknown("agent", agent, worlds.agents))
    return int(worlds.agents.index(agent))


class Display:
    """Implements an environment's render ``mode``. ``focus`` is an agent's name or index."""

    def __init__(
        self, worlds: GameWorlds, mode: str | None, focus: str | int | None = None
    ) -> None:
        if mode is not None and mode not in METADATA["render_modes"]:
            raise ConfigError(unknown("render_mode", mode, METADATA["render_modes"]))
        if focus is not None and mode is None:
            raise ConfigError(f"focus={focus} would do nothing; give a render_mode too")
        self.worlds, self.mode, self.focus = worlds, mode, agent_number(worlds, focus)
        self.window = Window(f"rlmg: {worlds.game.name}")

    def refresh(self) -> None:
        """Call after each reset and step: the mode ``human`` draws automatically."""
        if self.mode == "human":
            self.window.show(self.worlds.render(0, self.focus))

    def render(self, world: int = 0) -> Array | None:
        if self.mode is None:
            gymnasium.logger.warn("render() draws nothing without a render_mode; give 'rgb_array'")
        self.refresh()
        return self.worlds.render(world, self.focus) if self.mode == "rgb_array" else None
