"""Predator and prey, with agents hawk_0, ... mouse_0, ... The options are `PredatorPrey`'s."""

from rlmg_envs.adapters.module import Constructors
from rlmg_envs.arena.games import PredatorPrey
from rlmg_envs.arena.worlds import ArenaWorlds

_make = Constructors[ArenaWorlds](PredatorPrey)
batch_env, parallel_env, env, raw_env = _make.batch_env, _make.parallel_env, _make.env, _make.env
