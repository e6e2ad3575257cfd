"""The minority game's registered class."""

from rlmg_envs.core.registry import register
from rlmg_envs.minority.settings import MinoritySettings
from rlmg_envs.minority.worlds import MinorityWorlds


@register
class MinorityGame(MinoritySettings):
    """N players each pick one of m resources. A resource wins if attendance is within capacity."""

    tasks = {"MinorityGame": "player"}

    def worlds(self, n_worlds: int = 1) -> MinorityWorlds:
        return MinorityWorlds(self, n_worlds)
