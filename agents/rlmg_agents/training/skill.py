"""The learning curve against fixed opponents: frozen learners are tested after each window."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from rlmg_agents.training.runner import Runner
from rlmg_agents.training.subsets import freeze_agents
from rlmg_envs.base.config import ConfigError
from rlmg_envs.core.game import Game
from rlmg_envs.core.policy_mapping import Mix, PolicySpec, overlap, seating
from rlmg_envs.core.rollout import PolicyGroup
from rlmg_envs.core.scripted import Random
from rlmg_envs.core.worlds import Worlds
from rlmg_envs.wrappers.factory import Environment, create_worlds, is_factory

Opponents: TypeAlias = PolicySpec | Mapping[str, PolicySpec]
"""One policy for all other agents, or one for each species."""

_GAME_WORLD_COUNT = 16


class SkillTest:
    """Plays ``tick_count`` ticks of ``environment`` from the same seed each time.

    ``worlds`` are those of the training. Species that ``opponents`` leave out are scripted, or random.
    """

    def __init__(
        self, environment: Environment, worlds: Worlds, tick_count: int, opponents: Opponents | None
    ) -> None:
        self._tick_count, self._species = tick_count, worlds.species
        self._is_game = isinstance(environment, Game)
        if not (self._is_game or is_factory(environment)):
            raise ConfigError(
                f"skill_ticks={tick_count} needs further copies of the environment; give a game, an "
                "id, or a function that makes the environment"
            )
        if opponents is not None and worlds.n_agents == 1:
            raise ConfigError(f"{worlds.name} has one agent, so leave out skill_opponent")
        if not isinstance(opponents, Mapping):
            opponents = {} if opponents is None else dict.fromkeys(worlds.species, opponents)
        self._opponents = (
            dict.fromkeys(worlds.species, Random()) | worlds.scripted() | {**opponents}
        )
        seating(worlds, self._opponents)  # Validate the mapping before the first window.
        self._worlds = create_worlds(
            environment, _GAME_WORLD_COUNT if self._is_game else worlds.n_worlds
        )

    def measure(self, species: str, group: PolicyGroup, agents: range) -> dict[str, float]:
        """Return one agent's reward per 1,000 ticks and, where episodes end, its mean return.

        ``agents`` are those of ``group`` in ``species``. They fill it, or half if it is the only one.
        """
        members = self._species[species]
        middle = max(1, len(members) // 2) if len(self._species) == 1 else len(members)
        if self._is_game:
            sides = [(members[:middle], agents)]
        else:  # The order of moves may matter, so each policy is tested on the side that it learned.
            halves = members[:middle], members[middle:]
            sides = [(half, overlap(half, agents)) for half in halves if overlap(half, agents)]
        results = [
            self._play(species, side, freeze_agents(group, tested)) for side, tested in sides
        ]
        return {name: float(np.mean([row[name] for row in results])) for name in results[0]}

    def _play(self, species: str, side: range, policy: PolicySpec) -> dict[str, float]:
        opponent, offset = self._opponents[species], side.start - self._species[species].start
        mix: Mix = [(opponent, offset), (policy, len(side)), (opponent, None)]
        runner = Runner(
            self._worlds, self._opponents | {species: mix}, 0, 1, self._tick_count, False
        )
        scores = runner.collect_scores(self._tick_count)
        result = {"skill": scores.get_totals("reward")[0][:, side].mean() * 1000 / self._tick_count}
        if self._worlds.episodic:
            returns = scores.get_episodes()[2][:, side]
            result["skill_return"] = returns.mean() if returns.size else np.nan
        return result
