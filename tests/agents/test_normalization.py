"""PPO and DQN learn equally from observations and rewards in any units."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlmg_agents import DQN, PPO, Training, evaluate, load, train
from rlmg_agents.networks.normalization import COUNT, MEAN, SCALE, VARIANCE
from rlmg_agents.runs.files import Record
from rlmg_envs import ConfigError, Forage, Game, GameWorlds, Seats, Transition
from rlmg_envs.compiled.rng import generator

LEARNERS = {
    "ppo": PPO(rollout=32, hidden=(16,), learning_rate=0.01, gamma=0.5),
    "dqn": DQN.tuned(hidden=(16,), batch_size=16, learning_rate=0.003, gamma=0.5, huber=True),
}
all_learners = pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)


class ThresholdWorlds(GameWorlds):
    """The better action says whether the observation is above its midpoint."""

    def __init__(self, game, n_worlds):
        super().__init__(game, n_worlds, {"agent": 1}, 2)
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.signals = np.zeros((n_worlds, 1))

    def arrays(self):
        return {"signals": self.signals}

    def observe(self):
        return self.game.offset + self.game.scale * self.signals[..., None]

    def _begin(self, keys):
        self.signals[:] = generator(keys).uniform(-1, 1, self.signals.shape)
        return self.observe()

    def _advance(self, actions):
        is_correct = actions == (self.signals > 0)
        self.signals[:] = generator(self.keys, self.tick).uniform(-1, 1, self.signals.shape)
        return self.observe(), self.game.reward_offset + self.game.reward_scale * is_correct

    def _state(self):
        return self.game.scale * self.signals


class Threshold(Game):
    offset: float = 0.0
    scale: float = 1.0
    reward_offset: float = 0.0
    reward_scale: float = 1.0

    def worlds(self, n_worlds=1):
        return ThresholdWorlds(self, n_worlds)


KELVIN = Threshold(offset=300, scale=10, reward_offset=-50, reward_scale=1000)
GAMES = [
    Threshold(scale=1000),
    Threshold(offset=1e9, reward_offset=1e9),
    Threshold(offset=3e-12, scale=1e-12, reward_scale=1e-8),
    Threshold(scale=1e15, reward_offset=-1e18, reward_scale=1e15),
]


def measure_accuracy(game, learner):
    policy = train(game, learner, 320, seed=0, n_worlds=4).trained().frozen(0)
    worlds = game.worlds(1000)
    observations = worlds.reset(1)
    actions = policy.join(Seats(worlds, range(1), worlds.keys)).act(observations)
    return np.mean(actions == (worlds.signals > 0))


@pytest.mark.parametrize(
    "learner",
    [
        *LEARNERS.values(),
        LEARNERS["ppo"].replace(critic="state"),
        LEARNERS["dqn"].replace(device="cpu:0"),
    ],
    ids=[*LEARNERS, "state", "torch"],
)
def test_accuracy_is_independent_of_units(learner):
    expected = measure_accuracy(Threshold(), learner)
    assert expected > 0.92
    for game in GAMES if learner in LEARNERS.values() else GAMES[-1:]:
        assert measure_accuracy(game, learner) == pytest.approx(expected, abs=0.02)


@all_learners
def test_episodic_training_is_independent_of_reward_scale(learner):
    def play_episodes(scale):
        env = gymnasium.make("CartPole-v1")
        env = gymnasium.wrappers.TransformReward(env, lambda reward: scale * reward)
        return np.ravel(train(env, learner, 400, seed=0).episode_returns) / scale

    # A power of two changes no rounding, so the runs are identical.
    np.testing.assert_array_equal(play_episodes(2.0**-27), play_episodes(1.0))


class Corridor(gymnasium.Env):
    """Action 0 continues and action 1 terminates. Both pay the same reward."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, reward):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.reward, action == 1, False, {}


@pytest.mark.parametrize(("reward", "expected"), [(100, [200, 100]), (-100, [-150, -100])])
def test_q_values_solve_the_bellman_equation_in_reward_units(reward, expected):
    learner = DQN(hidden=(), gamma=0.5, epsilon=1, epsilon_decay=1, learning_rate=0.01)
    population = train(Corridor(reward), learner, 800, seed=0).population()
    np.testing.assert_allclose(population.values(np.zeros((1, 1), int))[0, 0], expected, rtol=0.02)
    assert population.metrics()["q_value"] == pytest.approx(np.mean(expected), rel=0.05)


def test_temperature_is_in_reward_units():
    learner = DQN(hidden=(), gamma=0, temperature=1000, learning_rate=0.01)
    training = train(KELVIN, learner, 50, seed=0, n_worlds=2000)
    observations = np.full((2000, 1, 1), 309.0)
    values = training.population().values(observations)[0, 0]
    expected = 1 / (1 + np.exp((values[0] - values[1]) / 1000))
    assert training.population().act(observations).mean() == pytest.approx(expected, abs=0.03)


def test_statistics_match_numpy_for_active_agents():
    worlds, random = KELVIN.worlds(50), np.random.default_rng(0)
    worlds.reset(0)
    population = DQN(hidden=()).join(Seats(worlds, range(1), worlds.keys))
    observations, rewards = random.normal(7, 3, (2, 4, 50, 1))
    terminated, present = random.random((2, 4, 50, 1)) < 0.6
    for tick in range(4):
        inputs, actions = observations[tick, ..., None], np.zeros((50, 1), int)
        flags = terminated[tick], np.zeros((50, 1), bool), present[tick]
        population.learn(Transition(inputs, actions, rewards[tick], inputs, *flags))
    columns = observations[present], rewards[present & ~terminated], rewards[present & terminated]
    expected = [[len(column), column.mean(), column.var()] for column in columns]
    np.testing.assert_allclose(
        population.weights()["statistics"][[COUNT, MEAN, VARIANCE]].T, expected
    )


def test_scale_follows_only_large_changes_after_the_warmup():
    worlds, random = KELVIN.worlds(5000), np.random.default_rng(0)
    worlds.reset(0)
    population = PPO(hidden=()).join(Seats(worlds, range(1), worlds.keys))
    zeros, scales = np.zeros((5000, 1), int), []
    for deviation in 1, 2, 1000:
        inputs = random.normal(0, deviation, (5000, 1, 1))
        population.learn(Transition(inputs, zeros, zeros, inputs, zeros, zeros))
        scales.append(population.weights()["statistics"][SCALE, 0])
    # A third of the samples have a deviation of 1000, so the running estimate is 1 / 1000.
    assert scales == pytest.approx([3**-0.5, 3**-0.5, 4 / 1000], rel=0.03)


@all_learners
def test_checkpoint_resumes_exactly(learner, tmp_path):
    first, second = (Training(KELVIN, learner, seed=0, n_worlds=2) for _ in range(2))
    first.run(45).checkpoint().write(tmp_path / "checkpoint")
    second.restore(Record.read(tmp_path / "checkpoint"))
    np.testing.assert_equal(second.run(30).trained().arrays, first.run(30).trained().arrays)


@all_learners
def test_statistics_are_saved_frozen_inherited_and_exported(learner, tmp_path):
    training = train(KELVIN, learner, 64, seed=0, n_worlds=4)
    parent, path = training.population(), tmp_path / "policy.safetensors"
    parent.save(path)
    frozen = evaluate(Threshold(), load(path), 20, seed=1, n_worlds=4).population()
    child, clone = (Training(KELVIN, learner, seed=2, n_worlds=4).population() for _ in range(2))
    child.inherit({0: parent.inherited_state(range(1))[0]})
    clone.set_weights(0, parent.weights())
    observations = np.array([285.0, 299, 304, 1e6]).reshape(4, 1, 1)
    expected = parent.to_torch()(torch.tensor(observations[:, 0])).detach().numpy()
    for population in frozen, child, clone:
        np.testing.assert_equal(population.weights(), parent.weights())
        outputs = population.values if isinstance(learner, DQN) else population._outputs
        np.testing.assert_allclose(outputs(observations)[:, 0], expected, rtol=1e-4, atol=1e-4)
    with pytest.raises(ConfigError, match="statistics has shape"):
        clone.set_weights(0, {"statistics": np.zeros(3)})


def test_weights_without_statistics_take_raw_observations():
    """This is also how a file from before the statistics were stored is loaded."""
    population = Training(KELVIN, DQN(hidden=()), seed=0).population()
    population.set_weights(0, {"0.weight": np.array([[1.0], [2.0]]), "0.bias": np.zeros(2)})
    assert population.values(np.full((1, 1, 1), 300.0)).tolist() == [[[300, 600]]]
    assert not any("statistics" in name for name in population.snapshot().arrays)
    loaded = Training(KELVIN, population.snapshot(), seed=0)
    assert loaded.population().values(np.full((1, 1, 1), 300.0)).tolist() == [[[300, 600]]]
    assert "statistics" not in loaded.run(3).population().weights()


def test_built_in_games_are_standardized_only_under_modifying_wrappers():
    def has_statistics(environment):
        return "statistics" in Training(environment, DQN(hidden=()), 0).population().weights()

    assert not has_statistics(Forage())
    assert not has_statistics(gymnasium.make("rlmg/Forage-v0"))
    assert has_statistics(gymnasium.wrappers.ClipReward(gymnasium.make("rlmg/Forage-v0"), 0, 1))


class Chain(gymnasium.Env):
    """Each step costs 1 until the far end. Action 0 returns to the start, so a random walk stays there."""

    observation_space, action_space = spaces.Discrete(15), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position = self.position + 1 if action else 0
        return self.position, -1.0, self.position == 14, False, {}


def test_dqn_explores_while_all_rewards_are_equal():
    learner = DQN(hidden=(), learning_rate=0.03, epsilon=0.02, epsilon_decay=1)
    assert all(train(Chain(), learner, 3000, seed).episode_returns for seed in range(3))


@pytest.mark.slow
def test_dqn_solves_acrobot_in_a_few_episodes():
    learner = DQN.tuned(epsilon_decay=0.998, gamma=0.99, learning_rate=2e-3)
    returns = [
        train("Acrobot-v1", learner, 4000, seed).episode_returns[-3:] for seed in range(10, 15)
    ]
    assert np.mean(returns) > -250
