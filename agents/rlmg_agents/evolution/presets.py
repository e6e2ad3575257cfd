"""The defaults that each preset of an evolution changes: its options, and its genes."""

import math
from typing import Any

from rlmg_agents.dqn.config import DQN
from rlmg_agents.evolution.search_space import list_learners
from rlmg_agents.genes import Gene
from rlmg_agents.learners import Learner
from rlmg_agents.ppo.config import PPO
from rlmg_envs.core.game import Game

TUNED_DQN = DQN.tuned()
_SEARCH = {
    "learner": TUNED_DQN,
    "penalty": "log",
    "penalty_weight": 0.1,
    "batch_cost": 0.0,
    "elite": 2,
    "crossover": 1.0,
    "adaptive_steps": True,
}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "strong": _SEARCH | {"inherit_weights": True},
    "tuning": _SEARCH | {"rescore": True, "surrogate": True},
}
_SIZE_GENES = (
    Gene(name="layers", low=2, high=4, step=1, integer=True, rate=0.3),
    Gene(name="first_width", low=3, high=7, step=0.4, scale="power", rounded=True),
    Gene(name="later_width", low=3, high=7, step=0.4, scale="power", rounded=True),
)
# These contain the ranges that RL Baselines3 Zoo searches.
_PPO_TUNING_GENES = (
    Gene(name="gamma", low=0, high=10, step=0.7, scale="horizon", base=0.9999),
    Gene(name="learning_rate", low=-5, high=-2, step=0.2, scale="power", base=10),
    Gene(name="entropy_bonus", low=-8, high=-1, step=0.5, scale="power", base=10),
    Gene(name="batch_size", low=5, high=9, step=0.4, scale="power", rounded=True),
    Gene(name="layers", low=2, high=3, step=1, integer=True, rate=0.3),
    Gene(name="first_width", low=4, high=8, step=0.4, scale="power", rounded=True),
    Gene(name="later_width", low=4, high=8, step=0.4, scale="power", rounded=True),
)
_PPO_EXTRA_GENES = (
    Gene(name="epochs", low=0, high=4.33, step=0.4, scale="power", rounded=True),
    Gene(name="gae_lambda", low=0.8, high=1, step=0.02),
    Gene(name="clip", low=0.1, high=0.4, step=0.03),
    Gene(name="max_grad_norm", low=0.3, high=2, step=0.15),
)
_ROLLOUT_GENE = Gene(name="rollout", low=3, high=11, step=0.5, scale="power", rounded=True)
_MINIMUM_UPDATE_COUNT = 4


def get_preset_genes(preset: str, learner: Learner, game: Game | None, ticks: int) -> list[Gene]:
    """Return the genes of ``learner`` under ``preset``, for trainings of ``ticks`` in ``game``."""
    genes, innermost = list(learner.default_genes(game)), list_learners(learner)[-1]
    replacements: tuple[Gene, ...] = () if preset == "paper" else _SIZE_GENES
    if preset == "tuning" and isinstance(innermost, PPO):
        replacements = _PPO_TUNING_GENES
        genes += [gene for gene in _PPO_EXTRA_GENES if gene.name not in innermost.unused()]
        high = min(_ROLLOUT_GENE.high, math.log2(ticks / _MINIMUM_UPDATE_COUNT))
        genes += [_ROLLOUT_GENE.replace(high=high)] if high > _ROLLOUT_GENE.low else []
    by_name = {gene.name: gene for gene in replacements}
    return [by_name.get(gene.name, gene) for gene in genes]
