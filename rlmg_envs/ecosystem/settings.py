"""An ecosystem's settings: a table of species, and the grass."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from rlmg_envs.arena.settings import Angle, Arena, Cones, Length, Turn
from rlmg_envs.arena.table import Kind
from rlmg_envs.arena.types import MAX_CHANNELS
from rlmg_envs.base.config import Config, ConfigError, Natural, Probability, unknown

GRASS = "grass"
Energy = Annotated[float, Field(ge=1e-9, le=1e9)]
_HUNTING = "capture_radius", "confusion_radius", "handling_ticks"
_RESERVED = GRASS, "wall", "kind"
_MAX_SPECIES_COUNT, _MAX_CAPACITY = MAX_CHANNELS - 2, 10**9


class Species(Config):
    """One row of an ecosystem's table. The defaults are the mouse's."""

    n_start: Annotated[int, Field(ge=1, le=_MAX_CAPACITY)] = 150
    """Animals at the start."""
    n_most: Annotated[int, Field(ge=1, le=_MAX_CAPACITY)] = 512
    """The largest number. Births that it prevents are counted, as refused_births."""
    eats: dict[str, Energy] = {GRASS: 0.1}
    """The most energy in a bite of grass, or in a meal of each species."""
    living_cost: Annotated[float, Field(ge=0, le=1e9)] = 0.01
    """Energy spent in each tick."""
    breeding_energy: Energy = 3.0
    """At this energy an animal has a child."""
    child_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The part of its energy that goes to the child."""
    stride: Length = 0.3
    """Distance covered by a move forward."""
    turn: Turn = 30.0
    """Degrees in a turn."""
    vision_radius: Length = 3.0
    """How far it sees other animals."""
    cone_angle: Angle | None = None
    """Degrees in a cone. By default the cones share out the full circle."""
    capture_radius: Length = 0.5
    """Prey at this distance or nearer is attacked."""
    confusion_radius: Length | None = None
    """If given, an attack succeeds one time in N, for N prey in sight this near to its target."""
    handling_ticks: Natural = 0
    """Ticks after an attack in which it cannot make another."""
    team_reward: Probability = 0.0
    """The part of a reward that is shared evenly among the living of the species."""

    @model_validator(mode="after")
    def _validate_capacity(self) -> Self:
        if self.n_start > self.n_most:
            raise ValueError(f"n_start={self.n_start} exceeds n_most={self.n_most}; raise n_most")
        return self

    @property
    def hunts(self) -> bool:
        """Whether it eats any animals."""
        return bool(self.eats.keys() - {GRASS})

    def unused(self) -> dict[str, str]:
        unused = {} if self.n_most > 1 else {"team_reward": "a team needs n_most above 1"}
        return unused if self.hunts else unused | dict.fromkeys(_HUNTING, "it eats no animals")


HAWK = Species(
    n_start=40,
    n_most=128,
    eats={"mouse": 1.0},
    living_cost=0.03,
    breeding_energy=5.0,
    stride=0.5,
    vision_radius=4.0,
    handling_ticks=17,
)


class EcosystemSettings(Arena):
    """All of `Ecosystem` but its worlds and players."""

    world_size: Length = 64.0
    """The side of the square world, whose opposite edges meet."""
    n_cones: Cones = 8
    """Cones of vision."""
    animals: Annotated[dict[str, Species], Field(max_length=_MAX_SPECIES_COUNT)] = {
        "hawk": HAWK,
        "mouse": Species(),
    }
    """The species by name. Their agents are indexed in alphabetical order of species."""
    patch_size: Length = 2.0
    """The side of a patch of grass, as nearly as divides the world."""
    grass_limit: Energy = 1.0
    """The most energy that a patch holds."""
    regrowth: Energy = 0.004
    """Energy that a patch gains in a tick."""

    def __init__(self, /, **options: Any) -> None:
        """Take ``options``. One of `Species` changes the table, with one value or a dict by species."""
        default = type(self).model_fields["animals"].default
        if isinstance(supplied := options.get("animals"), dict):  # Such as a TOML file's tables.
            options["animals"] = {
                name: default.get(name, Species()).replace(**species)
                if isinstance(species, dict)
                else species
                for name, species in supplied.items()
            }
        if traits := {name: options.pop(name) for name in Species.model_fields if name in options}:
            options["animals"] = _apply_traits(options.get("animals", default), traits)
        super().__init__(**options)

    @model_validator(mode="after")
    def _validate_table(self) -> Self:
        foods = [*self.animals, GRASS]
        for name, species in self.animals.items():
            if name in _RESERVED or not re.fullmatch(r"[A-Za-z]\w*", name):
                raise ValueError(
                    f"animals has {name!r}; name a species by a word, but not {', '.join(_RESERVED)}"
                )
            for food in species.eats.keys() - foods:
                raise ValueError(
                    f"{name} eats an {unknown('food', food, foods)} (animals is the whole table, "
                    "so list each species; an empty table gives our hawk or mouse)"
                )
        if self.patch_size > self.world_size:
            raise ValueError(
                f"patch_size={self.patch_size} exceeds world_size={self.world_size}; lower it"
            )
        return self

    def unused(self) -> dict[str, str]:
        if any(GRASS in species.eats for species in self.animals.values()):
            return {}
        return dict.fromkeys(("patch_size", "grass_limit", "regrowth"), "nobody eats grass")

    @property
    def n_patches(self) -> int:
        """The number of grass patches along each side."""
        return round(self.world_size / self.patch_size)

    @property
    def table(self) -> tuple[Kind, ...]:
        same = "n_start", "eats", "stride", "turn", "vision_radius", "cone_angle", "team_reward"
        return tuple(
            Kind(
                name,
                species.n_most,
                n_cones=self.n_cones,
                **{trait: getattr(species, trait) for trait in same + _HUNTING * species.hunts},
            )
            for name, species in sorted(self.animals.items())
        )

    @property
    def channels(self) -> tuple[str, ...]:
        return *super().channels, GRASS


def _apply_traits(table: Mapping[str, Any], traits: dict[str, Any]) -> dict[str, Species]:
    rows = {
        name: row if isinstance(row, Species) else Species(**row) for name, row in table.items()
    }
    changes: dict[str, dict[str, Any]] = {name: {} for name in rows}
    for trait, supplied in traits.items():
        if trait == "eats" and not all(isinstance(diet, dict) for diet in dict(supplied).values()):
            raise ConfigError(f"eats={supplied}: say who eats it, as {{'hawk': {supplied}}}")
        if not isinstance(supplied, dict):
            affected = [name for name, row in rows.items() if trait not in row.unused()]
            supplied = dict.fromkeys(affected or rows, supplied)
        for name, value in supplied.items():
            if name not in rows:
                raise ConfigError(f"{trait} has an {unknown('species', name, rows)}")
            changes[name][trait] = value
    return {name: row.replace(**changes[name]) for name, row in rows.items()}
