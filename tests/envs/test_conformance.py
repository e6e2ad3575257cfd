"""The ecosystem's own checkers, with warnings as errors."""

import warnings
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import gymnasium
import pettingzoo
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo import test as checks
from pettingzoo.test.state_test import state_test
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from rlmg_agents import DQN, QLearning
from rlmg_envs import Strategies, ecosystem_v0, forage_v0, minority_game_v0, predator_prey_v0

IS_OLD = not hasattr(pettingzoo, "make")
MODES = "own", "history", "attendance", "loads"
WALLS = {"walls": [(3, 3, 20, 4)]}
STEERING = {"actions": "continuous"}
TEEMING = {
    "world_size": 8,
    "n_start": {"hawk": 2, "mouse": 6},
    "n_most": {"hawk": 4, "mouse": 10},
    "breeding_energy": {"hawk": 5, "mouse": 2},
    "living_cost": {"hawk": 0.1},
    "capture_radius": 0.8,
    "handling_ticks": 2,
    "regrowth": 0.1,
}
"""An ecosystem in which animals are born and die within 30 ticks."""
GAMES = {
    **{mode: (minority_game_v0, {"n_agents": 11, "observation": mode}) for mode in MODES},
    "three resources": (minority_game_v0, {"n_resources": 3}),
    "predator_prey": (predator_prey_v0, {}),
    "walls": (predator_prey_v0, WALLS),
    "hawks only": (predator_prey_v0, {"species": "hawk"}),
    "steering": (predator_prey_v0, STEERING),
    "ecosystem": (ecosystem_v0, TEEMING),
    "steering mice": (ecosystem_v0, {"species": "mouse", **TEEMING, **STEERING}),
    "forage": (forage_v0, {}),
    "foragers": (forage_v0, {"n_mice": 3, **WALLS}),
}
TASKS = {
    **{mode: ("rlmg/MinorityGame-v0", {"observation": mode}) for mode in MODES},
    "among learners": (
        "rlmg/MinorityGame-v0",
        {"others": [(QLearning(), 60), (Strategies(), None)]},
    ),
    "forage": ("rlmg/Forage-v0", {}),
    "steering": ("rlmg/Forage-v0", STEERING),
    "one life": ("rlmg/EcosystemMouse-v0", TEEMING),
    "one steering life": ("rlmg/EcosystemHawk-v0", TEEMING | STEERING),
    "hawk": ("rlmg/Hawk-v0", {}),
    "mouse": ("rlmg/Mouse-v0", {}),
    "against dqns": ("rlmg/Hawk-v0", {"others": {"mouse": DQN()}, **WALLS}),
}


@contextmanager
def strictly():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        # An animal may have nothing in sight.
        warnings.filterwarnings("ignore", "Observation numpy array is all zeros")
        if IS_OLD:  # It objects to np.int64, which is what a Discrete space holds.
            warnings.filterwarnings("ignore", "Observation is not a NumPy array")
        yield


@pytest.mark.parametrize(("module", "options"), GAMES.values(), ids=GAMES)
def test_pettingzoo(module, options):
    options = {"max_cycles": 30} | options
    env, parallel_env = partial(module.env, **options), partial(module.parallel_env, **options)
    with strictly():
        checks.api_test(env(), num_cycles=40)
        checks.parallel_api_test(parallel_env(), num_cycles=40)
        checks.seed_test(env, num_cycles=40)
        checks.parallel_seed_test(parallel_env, num_cycles=40)
        state_test(env(), parallel_env())
        checks.max_cycles_test(SimpleNamespace(env=env, parallel_env=parallel_env))
        checks.render_test(env)
        if not IS_OLD:  # It takes what step() returns, None, for an observation, so fails for all.
            checks.bombardment_test(env(), cycles=20)


@pytest.mark.parametrize(("task", "options"), TASKS.values(), ids=TASKS)
def test_gymnasium_and_sb3(task, options):
    with strictly():
        check_env(gymnasium.make(task, **options).unwrapped)
        sb3_check_env(gymnasium.make(f"rlmg_envs:{task}", **options))


@pytest.mark.skipif(IS_OLD, reason="PettingZoo has a registry from 1.27")
@pytest.mark.parametrize("name", ["minority_game", "predator_prey", "forage", "ecosystem"])
def test_the_pettingzoo_registry(name):
    assert isinstance(pettingzoo.make("aec", f"rlmg/{name}-v0"), pettingzoo.AECEnv)
    assert pettingzoo.make("parallel", f"rlmg/{name}-v0", max_cycles=7).max_cycles == 7
