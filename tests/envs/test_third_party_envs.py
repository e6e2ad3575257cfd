"""Valid environments that use the less common parts of Gymnasium's and PettingZoo's APIs."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

from rlmg_agents import PPO, QLearning, evaluate, train
from rlmg_envs.wrappers.factory import create_worlds


class Counter(gymnasium.Env):
    """Shows the step count, for three steps, and asserts that each action is valid."""

    metadata = {"render_modes": []}
    observation_space = spaces.Discrete(4)

    def __init__(self, action_space=None, reward=1.0, has_masks=False):
        self.action_space = action_space or spaces.Discrete(2)
        self.reward, self.has_masks, self.actions = reward, has_masks, []

    def get_info(self):
        return {"action_mask": np.arange(2) == self.count % 2} if self.has_masks else {}

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, self.get_info()

    def step(self, action):
        assert self.action_space.contains(action)
        assert not self.has_masks or action == self.count % 2
        self.actions.append(np.copy(action))
        if isinstance(action, np.ndarray):
            action *= 0
        self.count += 1
        return self.count, self.reward, False, self.count == 3, self.get_info()


class Recorder:
    """Takes the first allowed action, or a fixed one, and records what it is given to learn from."""

    def __init__(self, action=0):
        self.action, self.transitions = action, []

    def act(self, observations, masks=None):
        if masks is not None:
            return masks.argmax(axis=2)
        return np.full(observations.shape[:2] + np.shape(self.action), self.action)

    def learn(self, transition):
        self.transitions.append(transition)

    def list_steps(self, seat=0):
        return [
            (step.observations[0, seat], step.next_observations[0, seat])
            for step in self.transitions
            if step.present is None or step.present[0, seat]
        ]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("wrapper", [gymnasium.vector.VectorWrapper, DictInfoToList])
def test_vector_env_uses_its_own_autoreset_mode_and_masks(mode, wrapper):
    env = SyncVectorEnv([lambda: Counter(has_masks=True)] * 2, autoreset_mode=mode)
    wrapped, recorder = wrapper(env), Recorder()
    # Before Gymnasium 1.4, a second vector environment overwrites this shared entry.
    env.metadata["autoreset_mode"] = next(other for other in AutoresetMode if other is not mode)
    train(wrapped, recorder, 9, seed=0)
    assert recorder.list_steps()[:6] == [(0, 1), (1, 2), (2, 3)] * 2


@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize(
    "space",
    [spaces.Box(-1, 1, ()), spaces.Box(0, 3, (2, 2), np.float64), spaces.Discrete(3, start=-1)],
    ids=str,
)
def test_ppo_actions_lie_in_the_action_space(space, is_vector):
    env = Counter(space)
    train(SyncVectorEnv([lambda: env]) if is_vector else env, PPO(rollout=5), 20, seed=0)
    assert len(np.unique(env.actions, axis=0)) > 1


def test_vector_actions_have_the_dtype_of_the_space():
    space = spaces.Discrete(3, start=5)
    space.dtype = np.dtype(np.int32)  # Gymnasium 1.2.2 has no dtype argument.
    env = Counter(space)
    train(SyncVectorEnv([lambda: env]), Recorder(2), 1, seed=0)
    assert (env.actions[0], env.actions[0].dtype) == (7, np.int32)


@pytest.mark.parametrize("is_vector", [False, True])
def test_in_place_changes_to_an_action_do_not_reach_the_learner(is_vector):
    env, recorder = Counter(spaces.Box(-1, 1, (1,))), Recorder(np.float32([1]))
    train(SyncVectorEnv([lambda: env]) if is_vector else env, recorder, 1, seed=0)
    assert recorder.transitions[0].actions.item() == 1


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_action_bounds_of_finfo_max_count_as_unbounded(dtype):
    def play_actions(bound):
        env = Counter(spaces.Box(np.array([-bound, 0], dtype), dtype(bound), (2,), dtype))
        train(env, PPO(rollout=5), 12, seed=0)
        return env.actions

    np.testing.assert_array_equal(play_actions(np.finfo(dtype).max), play_actions(np.inf))


class Lingering(ParallelEnv):
    """Agent a is done after two steps and b after three, but neither leaves ``agents``."""

    possible_agents, metadata, render_mode = ["a", "b"], {}, None

    def __init__(self, reward=1.0):
        self.reward = reward

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.count = ["a", "b"], 0
        return dict.fromkeys(self.agents, 0), {"a": {}, "b": {}}

    def step(self, actions):
        self.count += 1
        observations, rewards = dict.fromkeys("ab", self.count), dict.fromkeys("ab", self.reward)
        flags = {"a": self.count >= 2, "b": False}, {"a": False, "b": self.count >= 3}
        return observations, rewards, *flags, {"a": {}, "b": {}}


def test_parallel_env_is_reset_when_all_agents_are_flagged_done():
    recorder = Recorder()
    assert len(train(Lingering(), recorder, 6, seed=0).episode_returns) == 2
    assert recorder.list_steps(0) == [(0, 1), (1, 2)] * 2
    assert recorder.list_steps(1) == [(0, 1), (1, 2), (2, 3)] * 2


def make_turn_based(reward):
    env = parallel_to_aec(Lingering(reward))
    env.metadata["is_parallelizable"] = False
    return env


@pytest.mark.parametrize("reward", [np.nan, -np.inf])
@pytest.mark.parametrize(
    "make_env",
    [
        lambda reward: Counter(reward=reward),
        lambda reward: SyncVectorEnv([lambda: Counter(reward=reward)]),
        Lingering,
        make_turn_based,
    ],
    ids=["single", "vector", "parallel", "turn-based"],
)
def test_non_finite_reward_is_refused(make_env, reward):
    with pytest.raises(ValueError, match=f"reward={reward} for a.*must be finite"):
        train(make_env(reward), Recorder(), 2, seed=0)


class Thermostat(gymnasium.Env):
    """The reward is 1 if the action says whether the temperature is above 300."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(temperature=spaces.Box(290, 310), version=spaces.Box(2, 2))

    def observe(self):
        self.temperature = self.np_random.uniform(290, 310, 1).astype(np.float32)
        return {"temperature": self.temperature, "version": np.float32([2])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        reward = float(action == (self.temperature[0] > 300))
        return self.observe(), reward, False, False, {}


def test_dict_observation_is_binned_within_its_own_bounds():
    policy = train(Thermostat(), QLearning(gamma=0.0, epsilon=0.5), 600, seed=0).trained()
    assert evaluate(Thermostat(), policy, 200, seed=1).totals().sum() == 200


def test_dict_observation_keeps_float64_precision():
    env = Counter()
    env.observation_space = spaces.Dict(time=spaces.Box(1e9, 2e9, dtype=np.float64))
    env.reset = lambda seed: ({"time": np.array([1e9 + 0.5])}, {})
    assert create_worlds(env).reset(0).item() == 1e9 + 0.5
