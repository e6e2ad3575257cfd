"""Changing a game's options in the middle of a training."""

import numpy as np
import pytest

from rlmg_agents import Imitation, QLearning, Training, train
from rlmg_envs import (
    ConfigError,
    Ecosystem,
    MatrixGame,
    MinorityGame,
    PredatorPrey,
    Random,
    Strategies,
)

ARENA = PredatorPrey(world_size=8, max_cycles=20)


@pytest.mark.parametrize(
    ("game", "players", "changes"),
    [
        (ARENA, {"hawk": QLearning()}, {"capture_radius": 0.9, "world_size": 6, "max_cycles": 9}),
        (MatrixGame(n_agents=36, network="lattice"), Imitation(), {"network": "small_world"}),
        (MinorityGame(n_agents=9), Strategies(), {"capacities": (2, 7)}),
        (MinorityGame(n_agents=9), QLearning(), {"capacities": (2, 7), "reward_delay": 1}),
    ],
)
def test_change_before_the_first_tick_equals_a_new_training(game, players, changes):
    training = Training(game, players, 0, n_worlds=2)
    training.change_game(**changes)
    expected = train(game.replace(**changes), players, 50, 0, n_worlds=2)
    assert training.run(50).history().equals(expected.history())
    assert not expected.history().equals(train(game, players, 50, 0, n_worlds=2).history())


def test_episodes_after_a_change_equal_those_of_the_new_game():
    def widen_captures(training):
        training.change_game(capture_radius=0.9)

    returns = train(
        ARENA, {}, 80, 0, n_worlds=3, window=40, callback=widen_captures
    ).episode_returns
    before, after = (
        train(game, {}, 80, 0, n_worlds=3).episode_returns
        for game in (ARENA, ARENA.replace(capture_radius=0.9))
    )
    np.testing.assert_array_equal(returns, before[:2] + after[2:])
    assert not np.array_equal(before[2:], after[2:])


def test_game_with_births_starts_its_next_episode():
    training, expected = Training(Ecosystem(), {}, 0), Ecosystem(world_size=32).worlds()
    training.change_game(world_size=32)
    expected.reset(0)
    np.testing.assert_array_equal(training.observations, expected.reset())


def test_abandoned_episode_has_no_return():
    training = train(ARENA, {}, 30, 0, n_worlds=3, window=10)
    training.change_game(capture_radius=0.9)
    assert len(training.run(20).episode_returns) == 2
    np.testing.assert_allclose(training.episode_returns[1], training.totals()[3:].sum(axis=0))


def test_checkpoint_restores_the_options_in_both_directions():
    players = {"hawk": QLearning()}
    training = train(ARENA, players, 15, 0)
    earlier = training.checkpoint()
    training.change_game(capture_radius=0.9)
    resumed = Training(ARENA, players, 0)
    resumed.restore(training.run(5).checkpoint())
    assert resumed.run(40).history().equals(training.run(40).history())
    training.restore(earlier)
    assert training.run(25).history().equals(train(ARENA, players, 40, 0).history())


@pytest.mark.parametrize(
    ("game", "players", "changes", "message"),
    [
        (ARENA, Random(), {"n_mice": 3}, "n_mice=3 would change the agents"),
        (ARENA, Random(), {"actions": "continuous"}, "would change the spaces"),
        (ARENA, Random(), {"max_cycles": None}, "whether episodes end"),
        (ARENA, Random(), {"radius": 1}, "unknown PredatorPrey option"),
        (ARENA, QLearning(), {"cone_angle": 25}, "table's states"),
        ("CartPole-v1", Random(), {"gravity": 1}, "needs a game"),
    ],
)
def test_refused_change_leaves_the_training_as_it_was(game, players, changes, message):
    training = train(game, players, 5, 0)
    with pytest.raises(ConfigError, match=message):
        training.change_game(**changes)
    assert training.run(5).history().equals(train(game, players, 10, 0).history())
