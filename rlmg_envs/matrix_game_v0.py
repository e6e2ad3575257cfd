"""A symmetric matrix game, with agents player_0, player_1, ... The options are `MatrixGame`'s."""

from rlmg_envs.adapters.module import Constructors
from rlmg_envs.core.game import GameWorlds
from rlmg_envs.dilemmas.matrix_game import MatrixGame

_make = Constructors[GameWorlds](MatrixGame)
batch_env, parallel_env, env, raw_env = _make.batch_env, _make.parallel_env, _make.env, _make.env
