"""A row of an arena's table, which is all that kernels, players and pictures know of a game."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rlmg_envs.base.arrays import Array


@dataclass(frozen=True)
class Kind:
    """A species of animal or, with no stride, a kind of stationary item."""

    name: str
    capacity: int
    """The maximum number of bodies."""
    n_start: int
    eats: Mapping[str, float] = field(default_factory=dict)
    """The value of one meal, by kind."""
    max_captures: int = 1
    """The maximum number of captures in a tick."""
    stride: float = 0
    turn: float = 0
    capture_radius: float = 0
    vision_radius: float = 1
    n_cones: int = 1
    cone_angle: float | None = None
    confusion_radius: float | None = None
    handling_ticks: int = 0
    team_reward: float = 0

    @property
    def cone_degrees(self) -> float:
        """The width of one cone, in degrees."""
        return self.cone_angle or 360 / self.n_cones

    @property
    def has_full_view(self) -> bool:
        """Whether the cones cover the full circle."""
        return self.n_cones * self.cone_degrees > 360 - 1e-9

    @property
    def first_edge(self) -> float:
        """Degrees leftwards from the heading to the right edge of cone 0.

        A full circle starts with the cone ahead. A fan is centred, and starts on the right.
        """
        return -self.cone_degrees * (1 if self.has_full_view else self.n_cones) / 2

    @property
    def bearings(self) -> Array:
        """``[cone]``: degrees leftwards from the heading to its middle, in (-180, 180]."""
        centres = self.first_edge + self.cone_degrees * (np.arange(self.n_cones) + 0.5)
        return np.asarray(180 - (180 - np.round(centres, 9)) % 360)
