"""Foraging, with agents mouse_0, mouse_1, ... The options are `Forage`'s."""

from rlmg_envs.adapters.module import Constructors
from rlmg_envs.arena.games import Forage
from rlmg_envs.arena.worlds import ArenaWorlds

_make = Constructors[ArenaWorlds](Forage)
batch_env, parallel_env, env, raw_env = _make.batch_env, _make.parallel_env, _make.env, _make.env
