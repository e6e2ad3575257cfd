"""The settings that the arena's games share."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rlmg_envs.arena.table import Kind
from rlmg_envs.base.config import Probability, unknown
from rlmg_envs.core.game import Game

Length = Annotated[float, Field(ge=1e-6, le=1e9)]
Cones = Annotated[int, Field(ge=1, le=3600)]
Angle = Annotated[float, Field(ge=1e-3, le=360)]
Turn = Annotated[float, Field(gt=0, le=180)]
Wall = tuple[float, float, float, float]
_MAX_WRAP_COUNT = 8
_TRAITS = "turn", "stride", "vision_radius", "cone_angle", "team_reward"


class Arena(Game):
    """A torus with walls, on which the kinds in a `table` move, see and eat each other."""

    world_size: Length = 33.0
    """The side of the square world, whose opposite edges meet."""
    actions: Literal["discrete", "continuous"] = "discrete"
    """Left, right or forward; or a turn and a speed, each from -1 to 1."""
    n_cones: Cones = 12
    """Cones of vision."""
    walls: tuple[Wall, ...] = ()
    """Rectangles (left, bottom, right, top) inside the world."""

    @model_validator(mode="after")
    def _validate_geometry(self) -> Self:
        size, animals = self.world_size, [kind for kind in self.table if kind.stride]
        for kind in animals:
            if kind.n_cones * kind.cone_degrees > 360 + 1e-9:
                raise ValueError(
                    f"{kind.n_cones} cones of {kind.cone_degrees} degrees exceed the circle; "
                    "lower n_cones or cone_angle"
                )
            if kind.stride > size:
                raise ValueError(
                    f"stride={kind.stride} laps the world; give at most world_size={size}"
                )
            if kind.capture_radius >= size / 2**0.5:
                raise ValueError(
                    f"capture_radius={kind.capture_radius} covers all of world_size={size}, which "
                    "leaves no free position; enlarge the world"
                )
            if self.walls and kind.vision_radius > _MAX_WRAP_COUNT * size:
                raise ValueError(
                    f"vision_radius={kind.vision_radius}: with walls, give at most "
                    f"{_MAX_WRAP_COUNT * size}"
                )
        for wall in self.walls:
            if not (0 <= wall[0] < wall[2] <= size and 0 <= wall[1] < wall[3] <= size):
                raise ValueError(
                    f"walls has {wall}; give (left, bottom, right, top) with "
                    f"0 <= left < right <= {size} and 0 <= bottom < top <= {size}"
                )
        if not sum(kind.n_start for kind in animals):
            raise ValueError("the world has no animals; give at least one")
        return self

    @property
    @abstractmethod
    def table(self) -> tuple[Kind, ...]:
        """The kinds of body, in the order of their indices: animals before items."""

    @property
    def channels(self) -> tuple[str, ...]:
        """What each cone reports, in order."""
        return ("wall",) * bool(self.walls) + tuple(self.bodies)

    @property
    def bodies(self) -> dict[str, int]:
        """The maximum number of bodies of each kind, by name."""
        return {kind.name: kind.capacity for kind in self.table}


class SteadyArena(Arena):
    """An arena with fixed populations, as whatever is caught reappears elsewhere."""

    tally_names: ClassVar[tuple[str, str]] = "captures", "captures"
    """The metric names of the points gained and the points lost."""

    turn: Turn | dict[str, Turn] = 20.0
    """Degrees turned by actions 0 (left) and 1 (right). One value, or one by species."""
    stride: Length | dict[str, Length] = 0.4
    """Distance covered by action 2 (forward). One value, or one by species."""
    capture_radius: Length = 0.5
    """Prey at this distance or nearer is caught."""
    vision_radius: Length | dict[str, Length] = 7.0
    """How far animals see. One value, or one by species."""
    cone_angle: Angle | dict[str, Angle] | None = None
    """Degrees in a cone, perhaps by species. By default the cones share out the full circle."""
    team_reward: Probability | dict[str, Probability] = 0.0
    """The part of a reward that is shared evenly within the species. One value, or one by species."""

    @model_validator(mode="after")
    def _validate_species_names(self) -> Self:
        species = [kind.name for kind in self.table if kind.stride and kind.capacity]
        for trait in _TRAITS:
            if isinstance(supplied := getattr(self, trait), dict):
                for name in supplied.keys() - species:
                    raise ValueError(f"{trait} has an {unknown('species', name, species)}")
        return self

    def unused(self) -> dict[str, str]:
        if any(kind.team_reward and kind.capacity > 1 for kind in self.table):
            return {}
        return {"team_reward": "it needs a share above 0, for a species of more than one"}

    def create_animal_kind(self, name: str, count: int, **fields: Any) -> Kind:
        """Return the table row for ``count`` animals called ``name``, with further ``fields``.

        A trait that is given by species, but not for this one, has its default.
        """
        for trait in _TRAITS:
            supplied, default = getattr(self, trait), type(self).model_fields[trait].default
            fields[trait] = supplied.get(name, default) if isinstance(supplied, dict) else supplied
        return Kind(
            name, count, count, capture_radius=self.capture_radius, n_cones=self.n_cones, **fields
        )

    @abstractmethod
    def format_scores(self, gained: int, lost: int) -> dict[str, str]:
        """Return the header's captions by kind, for the total rewards ``gained`` and ``lost``."""
