"""Third-party environments by id or function: copies, mixed spaces, rendering and checkpoints."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from PIL import Image

from rlmg_agents import PPO, Training, evaluate, train
from rlmg_envs import ConfigError, Forage, Random


class Balancer:
    """Pushes the cart towards the side that the pole leans to."""

    def act(self, observations):
        return (observations[..., 2] > 0).astype(int)

    def state(self):
        return {}

    def restore(self, state):
        pass


def make_cartpole(**options):
    return gymnasium.make("CartPole-v1", **options)


def play_alone(seed, tick_count):
    """Return the finished episodes' returns of a plain Gymnasium loop."""
    env, returns = make_cartpole(), [0.0]
    observation, _ = env.reset(seed=seed)
    for _ in range(tick_count):
        observation, reward, terminated, truncated, _ = env.step(int(observation[2] > 0))
        returns[-1] += reward
        if terminated or truncated:
            returns.append(0.0)
            observation, _ = env.reset()
    return returns[:-1]


@pytest.mark.parametrize("factory", ["CartPole-v1", "gymnasium:CartPole-v1", make_cartpole])
def test_each_copy_equals_a_plain_loop_with_its_seed(factory):
    training = train(factory, Balancer(), 200, seed=[3, 4, 5], n_worlds=3)
    expected = [value for seed in (3, 4, 5) for value in play_alone(seed, 200)]
    assert sorted(np.ravel(training.episode_returns)) == sorted(expected)


def test_first_copy_equals_an_instance_and_the_others_differ():
    copies = Training("CartPole-v1", Balancer(), 7, n_worlds=3).observations
    np.testing.assert_array_equal(copies[:1], Training(make_cartpole(), Balancer(), 7).observations)
    assert len(np.unique(copies, axis=0)) == 3


def test_tick_continues_with_the_copy_that_raised():
    step_counts = []

    class FailsOnce(gymnasium.Wrapper):
        def __init__(self):
            super().__init__(make_cartpole())
            self.index = len(step_counts)
            step_counts.append(0)

        def step(self, action):
            if step_counts == [3, 2, 2] and not hasattr(self, "has_failed"):
                self.has_failed = True
                raise OSError
            step_counts[self.index] += 1
            return self.env.step(action)

    training = Training(FailsOnce, Balancer(), 0, n_worlds=3)
    with pytest.raises(OSError):  # noqa: PT011
        training.run(5)
    training.run(5 - training.tick)
    assert step_counts == [5, 5, 5]


class MixedSpaces(ParallelEnv):
    """Each agent has its own spaces. Every action is checked and recorded."""

    metadata = {}
    action_spaces = {
        "box_0": spaces.Box(2, 3, (3,)),
        "wide_0": spaces.Box(-1, 0, (5,), np.float64),
        "discrete_0": spaces.Discrete(4, start=-2),
    }
    possible_agents = list(action_spaces)

    def __init__(self):
        self.actions = []

    def observation_space(self, agent):
        return spaces.Box(0, 1, (len(agent),))

    def action_space(self, agent):
        return self.action_spaces[agent]

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents.copy()
        self.observations = {agent: np.ones(len(agent), np.float32) for agent in self.agents}
        self.infos = {"discrete_0": {"action_mask": np.array([1, 0, 0, 1])}}
        return self.observations, self.infos

    def step(self, actions):
        assert all(self.action_spaces[agent].contains(actions[agent]) for agent in self.agents)
        self.actions.append(actions)
        return self.observations, dict.fromkeys(self.agents, 1.0), {}, {}, self.infos


@pytest.mark.parametrize("players", [Random(), PPO(rollout=5)], ids=["random", "ppo"])
def test_agents_act_in_their_own_spaces(players):
    actions = train(MixedSpaces, players, 30, seed=0, n_worlds=2).worlds.env.actions
    assert {step["discrete_0"] for step in actions} == {-2, 1}
    for agent in "box_0", "wide_0":
        assert np.ptp([step[agent] for step in actions], axis=0).all()


def test_recording_shows_the_environments_own_frames(tmp_path):
    training, env = Training("CartPole-v1", Balancer(), 0), make_cartpole(render_mode="rgb_array")
    env.reset(seed=0)
    assert training.worlds.env.render_mode is None, "some environments step slowly with a mode"
    np.testing.assert_array_equal(training.render(), env.render())
    training.record(tmp_path / "pole.gif", ticks=4)
    with Image.open(tmp_path / "pole.gif") as animation:
        assert animation.size == (600, 400)


def test_restore_keeps_the_scores_and_starts_new_episodes():
    training = train("CartPole-v1", Balancer(), 100, seed=0, window=50)
    resumed = Training("CartPole-v1", Balancer(), 0, window=50)
    resumed.restore(training.checkpoint())
    assert resumed.history().equals(training.history())
    first_length = next(
        length
        for length in range(1, 99)
        if len(resumed.run(1).episode_returns) > len(training.episode_returns)
    )
    assert resumed.episode_returns[-1].item() == first_length


def test_deep_copy_plays_on_independently():
    training = train("CartPole-v1", Balancer(), 30, seed=0, n_worlds=2)
    duplicate = copy.deepcopy(training).run(70)
    np.testing.assert_array_equal(duplicate.observations, training.run(70).observations)


SHARED = make_cartpole()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: evaluate("CartPol-v1", Random(), 1), "Did you mean: `CartPole`"),
        (lambda: evaluate(SHARED, Random(), 1, n_worlds=2), "n_worlds=2 needs a game, an id"),
        (lambda: evaluate(lambda: SHARED, Random(), 1, n_worlds=2), "same environment twice"),
        (lambda: evaluate(Forage, Random(), 1), "give a game such as"),
        (
            lambda: evaluate(lambda: gymnasium.make_vec("CartPole-v1", 3), Random(), 1, n_worlds=2),
            "num_envs=3",
        ),
        (lambda: Training(SHARED, Balancer()).render(), "render_mode='rgb_array'"),
    ],
)
def test_bad_environment_is_refused(call, message):
    with pytest.raises(ConfigError, match=message):
        call()
