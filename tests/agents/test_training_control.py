"""Callbacks, evaluation by episodes, and learning curves against a chosen opponent."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

from rlmg_agents import QLearning, evaluate, train
from rlmg_baselines import load_run
from rlmg_baselines.cli import main
from rlmg_envs import ConfigError, MinorityGame, Pinned, Random

MINORITY_GAME = MinorityGame(n_agents=9)


def test_callback_follows_each_window_and_changes_no_result():
    ticks, reports = [], []
    training = train(
        MINORITY_GAME,
        QLearning(),
        350,
        seed=0,
        window=100,
        callback=lambda training: ticks.append(training.tick),
        progress=lambda done, total: reports.append((done, total)),
    )
    assert ticks == [100, 200, 300]
    assert reports[-1] == (350, 350)
    assert reports == sorted(reports)
    assert training.history().equals(
        train(MINORITY_GAME, QLearning(), 350, 0, window=100).history()
    )


def test_callback_stops_the_run_by_returning_false():
    def is_unfinished(training):
        return training.history().tick.max() < 200

    assert train(MINORITY_GAME, QLearning(), 900, window=100, callback=is_unfinished).tick == 200


class Timer(gymnasium.Env):
    """Pays 1 in each step. The first seed is the length of every episode."""

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.length, self.step_count = seed or self.length, 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return 0, 1.0, self.step_count == self.length, False, {}


def test_n_episodes_are_shared_evenly_so_that_short_ones_are_not_favoured():
    result = evaluate(Timer, Random(), seed=[2, 10, 7], n_episodes=7, n_worlds=3)
    assert sorted(np.ravel(result.episode_returns)) == [2, 2, 2, 7, 7, 10, 10]
    assert result.tick == 20
    assert result.history()[["episodes", "episode_return"]].to_numpy().tolist() == [[7, 40 / 7]]


def test_n_episodes_of_a_game_have_its_default_length():
    result = evaluate(MINORITY_GAME, Random(), seed=0, n_episodes=4, n_worlds=2)
    assert (result.tick, len(result.episode_returns)) == (2000, 4)
    assert np.sum(result.episode_returns) == result.totals().sum()


class Pennies(ParallelEnv):
    """A zero-sum game of one step: player_0 wins if both actions are equal."""

    possible_agents, metadata = ["player_0", "player_1"], {}

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents.copy()
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        reward = 1.0 if actions["player_0"] == actions["player_1"] else -1.0
        rewards = {"player_0": reward, "player_1": -reward}
        return dict.fromkeys(self.agents, 0), rewards, dict.fromkeys(self.agents, True), {}, {}


@pytest.mark.parametrize("seat", [0, 1])
@pytest.mark.parametrize(("action", "expected"), [(0, 1), (1, -1)])
def test_skill_is_measured_on_the_learners_side_against_the_opponent(seat, action, expected):
    players = [(QLearning(epsilon=0.5), 1), (Pinned(resource=0), 1)][:: 1 - 2 * seat]
    options = {"window": 100, "skill_ticks": 5, "skill_opponent": Pinned(resource=action)}
    row = train(Pennies, players, 100, seed=0, n_worlds=2, **options).history().iloc[seat]
    assert (row.skill, row.skill_return) == (1000 * expected, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: evaluate(MINORITY_GAME, Random()), "exactly one"),
        (lambda: evaluate(MINORITY_GAME, Random(), 5, n_episodes=5), "exactly one"),
        (lambda: evaluate(MINORITY_GAME, Random(), n_episodes=0), "n_episodes=0"),
        (lambda: train(MINORITY_GAME, Random(), 1, callback=3), "callback=3"),
        (lambda: train(MINORITY_GAME, Random(), 1, skill_opponent=Random()), "give skill_ticks"),
        (lambda: train(Timer, Random(), 1, 1, skill_ticks=1, skill_opponent=Random()), "one agent"),
        (
            lambda: train(MINORITY_GAME, Random(), 1, skill_ticks=1, skill_opponent="x"),
            "cannot play",
        ),
    ],
)
def test_bad_control_option_is_refused(call, message):
    with pytest.raises(ConfigError, match=message):
        call()


def test_resuming_with_more_ticks_equals_one_training_with_the_first_windows(tmp_path, monkeypatch):
    monkeypatch.setattr("rlmg_baselines.cli.train.write_report", lambda *arguments: None)
    words = (
        "train --game minority_game --n-agents 9 --learner q_learning --ticks 110 --skill-ticks 5"
    )
    assert main([*words.split(), "--out", str(tmp_path)]) == 0
    for ticks, status in (160, 0), (233, 0), (200, 2):
        assert main(["train", "--resume", str(tmp_path), "--ticks", str(ticks)]) == status
    expected = train(MINORITY_GAME, QLearning(), 233, seed=0, window=5, skill_ticks=5).history()
    assert load_run(tmp_path).history().equals(expected)
