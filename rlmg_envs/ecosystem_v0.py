"""The ecosystem, whose agents hawk_0, ..., mouse_0, ... are born and die. The options are `Ecosystem`'s."""

from rlmg_envs.adapters.module import Constructors
from rlmg_envs.ecosystem.game import Ecosystem
from rlmg_envs.ecosystem.worlds import EcosystemWorlds

_make = Constructors[EcosystemWorlds](Ecosystem)
batch_env, parallel_env, env, raw_env = _make.batch_env, _make.parallel_env, _make.env, _make.env
