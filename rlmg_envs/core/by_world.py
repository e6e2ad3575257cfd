"""Numeric options that differ between the worlds of one batch."""

from collections.abc import Iterable
from typing import Any

from rlmg_envs.base.array_options import make_comparable
from rlmg_envs.base.config import Config, ConfigError
from rlmg_envs.core.game import GameWorlds
from rlmg_envs.core.players import Population, Seats


class ByWorld:
    """One of ``configs`` for each world, in place of a game or of players.

    They must have equal `Config.get_batch_key`. Each world plays as its own config would alone.
    """

    def __init__(self, configs: Iterable[Config]) -> None:
        self.configs: list[Any] = list(configs)
        first = self.configs[0] if self.configs else None
        if not isinstance(first, Config) or {*map(type, self.configs)} != {type(first)}:
            raise ConfigError(f"ByWorld({self.configs!r:.60}): give games or players of one class")
        distinct = {id(config): config for config in self.configs}.values()
        self._is_uniform = all(config == first for config in distinct)
        key = first.get_batch_key()
        for config in distinct:
            if config.get_batch_key() != key:
                names = [
                    name
                    for name in type(first).model_fields
                    if make_comparable(getattr(first, name))
                    != make_comparable(getattr(config, name))
                ]
                raise ConfigError(
                    f"the worlds of one batch cannot differ so in {', '.join(names)} of "
                    f"{type(first).__name__}; give those configs separate runs, or use sweep()"
                )

    def worlds(self) -> GameWorlds:
        """Return the batch environment, if the configs are games."""
        worlds = self.configs[0].worlds(len(self.configs))
        if not self._is_uniform:
            worlds.set_world_configs(self.configs)
        return worlds  # type: ignore[no-any-return]

    def join(self, seats: Seats) -> Population:
        """Return the policy of ``seats``, if the configs are players."""
        if len(self.configs) != seats.shape[0]:
            raise ConfigError(
                f"ByWorld has {len(self.configs)} configs for {seats.shape[0]} worlds; give "
                f"n_worlds={len(self.configs)}"
            )
        policy = self.configs[0].join(seats)
        if not self._is_uniform:
            policy.set_world_configs(self.configs)
        return policy  # type: ignore[no-any-return]
