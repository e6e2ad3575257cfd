"""The wolf-sheep and trust examples."""

import runpy

import numpy as np
import pytest

from own_code import EXAMPLES
from rlmg_agents import QLearning, train
from rlmg_baselines.sweeps import Group, sweep
from rlmg_envs import Pinned
from rlmg_envs.testing import check_game

WolfSheep = runpy.run_path(str(EXAMPLES / "own_wolf_sheep.py"), run_name="own_wolf_sheep")[
    "WolfSheep"
]
Trust = runpy.run_path(str(EXAMPLES / "own_trust.py"), run_name="own_trust")["Trust"]
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("game", [WolfSheep(side=8), Trust(n_pairs=2)], ids=lambda game: game.name)
def test_example_passes_check_game(game):
    check_game(game, steps=45)


def test_learning_sheep_eat_more_than_random_sheep():
    def measure_meal(players):
        training = train(WolfSheep(side=30), players, 1000, seed=0, window=500)
        sheep = training.history().query("species == 'sheep'").iloc[-1]
        return sheep.reward / sheep.sheep / sheep.grass

    assert measure_meal({"sheep": QLearning(gamma=0.5)}) > 1.2 * measure_meal({})


def test_sweep_of_the_trust_game_has_its_payoffs_and_metrics():
    players = [
        Group(player=Pinned(resource=2), species="investor"),
        Group(player=Pinned(resource=1), species="trustee"),
    ]
    table = sweep({"multiplier": [3, 6]}, game=Trust(), players=players, rounds=10, seeds=1)
    columns = ["investor_reward", "trustee_reward", "coins_sent", "share_returned"]
    np.testing.assert_allclose(table[columns], [[0, 4, 2, 1 / 3], [2, 8, 2, 1 / 3]])
