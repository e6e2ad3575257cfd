"""The minority game, with agents player_0, player_1, ... The options are `MinorityGame`'s."""

from rlmg_envs.adapters.module import Constructors
from rlmg_envs.minority.game import MinorityGame
from rlmg_envs.minority.worlds import MinorityWorlds

_make = Constructors[MinorityWorlds](MinorityGame)
batch_env, parallel_env, env, raw_env = _make.batch_env, _make.parallel_env, _make.env, _make.env
