"""The ecosystem as a game."""

from rlmg_envs.arena.players import Instinct
from rlmg_envs.core.players import Players
from rlmg_envs.core.registry import register
from rlmg_envs.ecosystem.settings import EcosystemSettings
from rlmg_envs.ecosystem.worlds import EcosystemWorlds


@register
class Ecosystem(EcosystemSettings):
    """Animals eat grass or each other, pay to live, breed when they have energy to spare, and die."""

    tasks = {"EcosystemHawk": "hawk", "EcosystemMouse": "mouse"}

    def worlds(self, n_worlds: int = 1) -> EcosystemWorlds:
        return EcosystemWorlds(self, n_worlds)

    def scripted(self) -> dict[str, Players]:
        return dict.fromkeys(self.animals, Instinct())
