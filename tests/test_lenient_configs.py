"""Stored and intermediate configs accept ineffective options; all other configs refuse them."""

import pickle

import pytest

from rlmg_agents import DQN, QLearning
from rlmg_agents.evolution.search_space import apply_genes
from rlmg_agents.runs.settings import from_json, to_json
from rlmg_baselines.options import adjusted
from rlmg_baselines.sweeps import Group, Trial
from rlmg_envs import ConfigError


def test_stored_config_stays_lenient_when_copied():
    stored = from_json(to_json(QLearning()) | {"epsilon_min": 0.05})
    assert pickle.loads(pickle.dumps(stored)).replace(alpha=0.5).epsilon_min == 0.05
    with pytest.raises(ConfigError, match="alpha=2"):
        stored.replace(alpha=2)
    with pytest.raises(ConfigError, match=r"epsilon_min=0\.05 would do nothing"):
        stored.with_leniency(False).replace(alpha=0.5)


def test_leniency_does_not_outlast_a_derivation():
    at_bound = apply_genes(DQN(n_step=3), {"gamma": 0})
    trial = adjusted(Trial(), {"players": [Group(player=DQN())], "n_step": 3})
    for learner in at_bound, trial.players[0].player, DQN(n_step=3).with_changes(gamma=0):
        with pytest.raises(ConfigError, match="n_step=3 would do nothing"):
            learner.replace(gamma=0)
