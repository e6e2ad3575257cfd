"""Predator/prey and foraging: two tables for the arena."""

from rlmg_envs.arena.players import Chaser, Forager
from rlmg_envs.arena.settings import Angle, Cones, Length, SteadyArena
from rlmg_envs.arena.table import Kind
from rlmg_envs.arena.worlds import ArenaWorlds
from rlmg_envs.base.config import Count, Natural
from rlmg_envs.core.players import Players
from rlmg_envs.core.registry import register


@register
class PredatorPrey(SteadyArena):
    """Hawks gain a point for each mouse caught. The mouse loses one, and reappears elsewhere."""

    tasks = {"Hawk": "hawk", "Mouse": "mouse"}

    n_hawks: Natural = 10
    """Hawks."""
    n_mice: Natural = 10
    """Mice."""
    confusion_radius: Length | None = None
    """If given, an attack succeeds one time in N, for N mice in sight this near to its target."""
    handling_ticks: Natural = 0
    """Ticks after an attack in which a hawk cannot make another."""

    @property
    def table(self) -> tuple[Kind, ...]:
        hunting = {"confusion_radius": self.confusion_radius, "handling_ticks": self.handling_ticks}
        return (
            self.create_animal_kind("hawk", self.n_hawks, eats={"mouse": 1}, **hunting),
            self.create_animal_kind("mouse", self.n_mice),
        )

    @property
    def channels(self) -> tuple[str, ...]:
        return "wall", "hawk", "mouse"

    def unused(self) -> dict[str, str]:
        unused = super().unused()
        if not (self.n_hawks and self.n_mice):
            unused["handling_ticks"] = "it needs hawks and mice"
        if not self.n_hawks or self.n_mice < 2:
            unused["confusion_radius"] = "it needs a hawk, and more than one mouse"
        return unused

    def format_scores(self, gained: int, lost: int) -> dict[str, str]:
        return {"hawk": f"hawks {gained:+,}", "mouse": f"mice {-lost:+,}"}

    def worlds(self, n_worlds: int = 1) -> ArenaWorlds:
        return ArenaWorlds(self, n_worlds)

    def scripted(self) -> dict[str, Players]:
        return {"hawk": Chaser()}


@register
class Forage(SteadyArena):
    """Mice gain a point for fruit and lose one for poison. What is eaten reappears elsewhere."""

    tasks = {"Forage": "mouse"}
    tally_names = "fruit", "poison"

    n_mice: Count = 1
    """Mice."""
    n_fruit: Natural = 100
    """Pieces of fruit."""
    n_poison: Natural = 100
    """Pieces of poison."""
    n_cones: Cones = 3
    """Cones of vision."""
    cone_angle: Angle | dict[str, Angle] | None = 20.0
    """Degrees in a cone. With None the cones share out the full circle."""

    @property
    def table(self) -> tuple[Kind, ...]:
        eats, max_captures = {"fruit": 1, "poison": -1}, self.n_fruit + self.n_poison
        return (
            self.create_animal_kind("mouse", self.n_mice, eats=eats, max_captures=max_captures),
            Kind("fruit", self.n_fruit, self.n_fruit),
            Kind("poison", self.n_poison, self.n_poison),
        )

    def format_scores(self, gained: int, lost: int) -> dict[str, str]:
        return {"fruit": f"{gained:,} fruit", "poison": f"{lost:,} poison"}

    def worlds(self, n_worlds: int = 1) -> ArenaWorlds:
        return ArenaWorlds(self, n_worlds)

    def scripted(self) -> dict[str, Players]:
        return {"mouse": Forager()}
