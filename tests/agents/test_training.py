"""Learners reach the reference values in built-in games, and learn in third-party environments."""

import gymnasium
import numpy as np
import pytest
from mpe2 import simple_adversary_v3, simple_v3
from pettingzoo import ParallelEnv

from rlmg_agents import DQN, QLearning, Training, evaluate, train
from rlmg_agents.runs.files import Record
from rlmg_envs import (
    Chaser,
    ConfigError,
    Fleer,
    Forage,
    Individuals,
    MinorityGame,
    PredatorPrey,
    Random,
    Strategies,
)


def late_captures(players, seed):
    """Per 1,000 ticks, in the last 5,000 of 30,000."""
    return (
        train(PredatorPrey(), players, 30_000, seed, window=5000)
        .totals("captures")[-1, 0, :10]
        .sum()
        / 5
    )


@pytest.mark.parametrize(
    ("players", "minimum", "maximum"),
    [({}, 165 * 0.85, 165 * 1.15), ({"hawk": DQN()}, 200, np.inf), ({"mouse": DQN()}, 0, 40)],
    ids=["chaser", "learning hawks", "learning mice"],
)
@pytest.mark.slow
def test_captures_match_the_reference(players, minimum, maximum):
    assert minimum <= np.median([late_captures(players, seed) for seed in range(3)]) <= maximum


def per_thousand(game, players, measure, agent=slice(None)):
    return evaluate(game, players, 1000, seed=0, n_worlds=128).totals(measure)[0][:, agent].mean()


def test_random_and_scripted_players_match_the_reference():
    assert 10 * per_thousand(PredatorPrey(), Random(), "captures") == pytest.approx(17.5, rel=0.1)
    assert per_thousand(Forage(), Random(), "fruit") == pytest.approx(11, rel=0.1)
    assert per_thousand(Forage(), {}, "fruit") > 3 * per_thousand(Forage(), {}, "poison") > 0
    assert per_thousand(PredatorPrey(), {"hawk": Chaser(), "mouse": Fleer()}, "captures") < 4


@pytest.mark.slow
def test_the_dqn_learns_to_forage():
    runs = [train(Forage(), DQN.tuned(), 50_000, seed, window=10_000) for seed in range(5)]
    fruit, poison = (
        np.array([run.totals(name)[-1].sum() / 10 for run in runs]) for name in ("fruit", "poison")
    )
    assert np.median(fruit) >= 65
    assert np.median(fruit / (fruit + poison)) >= 0.85


def test_q_learners_learn_to_hunt():
    hawks = train(
        PredatorPrey(), {"hawk": QLearning(alpha=0.1, initial_range=(0, 0.01))}, 30_000, seed=0
    ).trained()
    assert per_thousand(PredatorPrey(), {"hawk": hawks}, "captures") > 2 * 1.75


def mean_return(env, players, ticks):
    return np.mean(evaluate(env, players, ticks, seed=1).episode_returns)


@pytest.mark.parametrize(
    ("make", "learner", "ticks", "target"),
    [
        (
            lambda: gymnasium.make("FrozenLake-v1", is_slippery=False),
            QLearning(initial_range=(1, 1)),
            5000,
            0.9,
        ),
        (
            lambda: gymnasium.make("FrozenLake-v1", is_slippery=False),
            DQN.tuned(epsilon=1, epsilon_decay=0.9998),
            10_000,
            0.9,
        ),
        (lambda: gymnasium.make("CartPole-v1"), DQN.tuned(gamma=0.99), 15_000, 100),
        (
            lambda: gymnasium.make("CartPole-v1"),
            QLearning(
                alpha=0.1,
                gamma=0.99,
                bins=(1, 1, 6, 8),
                bounds=[(-2.4, 2.4), (-3, 3), (-0.21, 0.21), (-2, 2)],
            ),
            30_000,
            100,
        ),
        (simple_v3.parallel_env, DQN.tuned(gamma=0.9), 5000, -12),
        (
            simple_v3.env,
            QLearning(
                alpha=0.1,
                epsilon=0.3,
                bins=(3, 3, 5, 5),
                bounds=[(-1, 1)] * 2 + [(-2, 2)] * 2,
                initial_range=(0, 0),
            ),
            40_000,
            -33,
        ),
    ],
    ids=["lake table", "lake dqn", "pole dqn", "pole table", "mpe dqn", "mpe table"],
)
@pytest.mark.slow
def test_learning_in_third_party_environments(make, learner, ticks, target):
    trained = train(make(), learner, ticks, seed=0).trained()
    assert mean_return(make(), trained, 2500) > target > mean_return(make(), Random(), 2500)


def test_species_with_different_spaces():
    training = train(
        simple_adversary_v3.parallel_env(), {"adversary": DQN(), "agent": Random()}, 60, seed=0
    )
    assert training.worlds.species == {"adversary": range(1), "agent": range(1, 3)}
    assert len(training.episode_returns) == 2


class Countdown(ParallelEnv):
    """a_0 is terminated after one step, and a_1 truncated after three. Both see the clock."""

    possible_agents = ("a_0", "a_1")

    def observation_space(self, agent):
        return gymnasium.spaces.Discrete(4, start=10)

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(2, start=5)

    def reset(self, seed=None, options=None):
        self.agents, self.clock = list(self.possible_agents), 10
        return dict.fromkeys(self.agents, 10), {}

    def step(self, actions):
        assert list(actions) == self.agents
        assert set(actions.values()) <= {5, 6}
        self.clock += 1
        self.agents = ["a_1"] if self.clock < 13 else []
        ends = (
            {agent: agent == "a_0" for agent in actions},
            dict.fromkeys(actions, self.clock == 13),
        )
        return dict.fromkeys(actions, self.clock), dict.fromkeys(actions, 1.0), *ends, {}


class RecordingAgent:
    def __init__(self):
        self.diary = []

    def act(self, observation):
        return 1

    def learn(self, observation, action, reward, next_observation, terminated, truncated):
        self.diary.append((observation, next_observation, terminated, truncated))


def test_learners_get_the_true_last_observation_and_nothing_after_leaving():
    early, late = RecordingAgent(), RecordingAgent()
    train(Countdown(), Individuals([early, late]), 4, seed=0)
    assert early.diary == [(10, 11, True, False)] * 2
    assert late.diary == [
        (10, 11, False, False),
        (11, 12, False, False),
        (12, 13, False, True),
        (10, 11, False, False),
    ]


def test_custom_agent_joins_a_population_and_is_frozen_in_evaluation():
    custom = RecordingAgent()
    players = {"hawk": [(Individuals([custom]), 1), (DQN(), None)]}
    train(PredatorPrey(), players, 5, seed=0)
    evaluate(PredatorPrey(), players, 5, seed=0)
    assert len(custom.diary) == 5


def test_evaluation_leaves_a_live_population_as_it_was():
    dqns = train(Forage(), DQN(), 20, seed=0).population()
    before = dqns.snapshot(memory=True).arrays
    evaluate(Forage(), dqns, 20, seed=0)
    np.testing.assert_equal(dqns.snapshot(memory=True).arrays, before)


@pytest.mark.parametrize(
    ("game", "players"),
    [
        (
            PredatorPrey(world_size=12),
            {"hawk": DQN.tuned(), "mouse": [(QLearning(), 5), (Random(), 5)]},
        ),
        (
            MinorityGame(n_agents=9, observation="loads", reward_delay=1),
            [(DQN(), 2), (Strategies(), None)],
        ),
    ],
)
def test_checkpoint_resumes_exactly(game, players, tmp_path):
    whole, restored = (Training(game, players, seed=0, n_worlds=2, window=30) for _ in range(2))
    whole.run(70).checkpoint().write(tmp_path / "latest")
    restored.restore(Record.read(tmp_path / "latest"))
    np.testing.assert_equal(restored.run(50).checkpoint().arrays, whole.run(50).checkpoint().arrays)


def test_unsuitable_environments_are_refused():
    with pytest.raises(ConfigError, match="Discrete actions"):
        train(gymnasium.make("Pendulum-v1"), DQN(), 1)
    with pytest.raises(ConfigError, match="finite bounds"):
        train(gymnasium.make("CartPole-v1"), QLearning(), 1)
    with pytest.raises(ConfigError, match="did you mean 'hawk'"):
        train(PredatorPrey(), {"hawks": DQN()}, 1)
