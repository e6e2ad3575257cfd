"""A loaded policy's `predict` and `to_torch` act as it does in its environment."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from test_ppo import SMALL

from rlmg_agents import DQN, PPO, QLearning, evaluate, load, train
from rlmg_envs import ConfigError, MinorityGame

VECTOR = spaces.Box(100, 300, (2, 2))
MASKED = spaces.Dict(
    cell=spaces.Discrete(3, start=5),
    pair=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
    action_mask=spaces.MultiBinary(4),
)
SHIFTED = spaces.Discrete(4, start=-1)


class RandomEnv(gymnasium.Env):
    """Random observations and rewards. It logs each episode start, observation and action."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space, self.log = observation_space, action_space, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_start = True
        return self.observe(), {}

    def step(self, action):
        self.log.append((self.is_start, self.observation, action))
        self.is_start = False
        return self.observe(), self.np_random.normal(), self.np_random.random() < 0.2, False, {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.observation = self.observation_space.sample()
        if isinstance(self.observation, dict):
            self.observation["action_mask"][self.np_random.integers(4)] = 1
        return self.observation


def create_ppo(**options):
    return PPO(rollout=10, hidden=(20, 8), learning_rate=0.01, **options)


CASES = {
    "box": (create_ppo(), VECTOR, spaces.Box(np.float32([-2, 5]), np.float32([2, np.inf]))),
    "gru": (create_ppo(recurrent=True, frame_stack=2), VECTOR, SHIFTED),
    "multi-discrete": (create_ppo(), VECTOR, spaces.MultiDiscrete([[2, 3]], start=[[1, -1]])),
    "dqn": (DQN(frame_stack=3), MASKED, SHIFTED),
    "table": (QLearning(), spaces.Discrete(6, start=2), SHIFTED),
}


def play_saved_policy(learner, observation_space, action_space, tmp_path):
    """Return the loaded policy, and the episode starts, observations and actions of greedy play."""
    env = RandomEnv(observation_space, action_space)
    train(env, learner, 40, seed=0).trained().save(tmp_path / "policy")
    env.log.clear()
    policy = load(tmp_path / "policy")
    evaluate(env, policy.frozen(0), 30, seed=1)
    assert len({str(action) for _, _, action in env.log}) > 1
    return policy, env.log


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_predict_and_module_reproduce_greedy_play(case, tmp_path):
    policy, log = play_saved_policy(*case, tmp_path)
    learner, observation_space, action_space = case
    module, batched = policy.to_torch(), policy.create_predictor()
    has_memory = isinstance(learner, PPO | DQN) and learner.frame_stack > 1
    for is_start, observation, expected in log:
        action = policy.predict(observation, deterministic=True, episode_start=is_start)
        assert action in action_space
        np.testing.assert_equal(action, expected)
        batch = concatenate(
            observation_space, [observation] * 2, create_empty_array(observation_space, 2)
        )
        np.testing.assert_equal(batched.predict(batch, episode_start=[is_start] * 2)[1], expected)
        tensors = torch.utils._pytree.tree_map(torch.tensor, batch)
        masks = tensors["action_mask"] if isinstance(batch, dict) else None
        if has_memory:
            state = module.create_state(2) if is_start else state  # noqa: F821
            actions, state = module(tensors, state, masks)
        else:
            actions = module(tensors, masks)
        np.testing.assert_allclose(actions[1], expected, atol=1e-5)


def test_sampling_follows_seed_and_mask_and_keeps_the_memory(tmp_path):
    policy, log = play_saved_policy(*CASES["gru"], tmp_path)
    predictors = [policy.create_predictor(seed=0) for _ in range(2)]
    first, second = (
        [predictor.predict(log[0][1], False, mask=[1, 0, 1, 0]) for _ in range(40)]
        for predictor in predictors
    )
    assert first == second
    assert set(first) == {-1, 1}
    for index, (is_start, observation, expected) in enumerate(log):
        action = policy.predict(observation, deterministic=index % 2, episode_start=is_start)
        assert action == expected or not index % 2


@pytest.mark.filterwarnings("ignore")
def test_onnx_export_reproduces_greedy_play(tmp_path):
    from onnx.reference import ReferenceEvaluator

    policy, log = play_saved_policy(*CASES["gru"], tmp_path)
    module = policy.to_torch()
    arguments = torch.zeros(1, 2, 2), module.create_state(1)
    model = ReferenceEvaluator(torch.onnx.export(module, arguments, dynamo=True).model_proto)
    for is_start, observation, expected in log:
        state = module.create_state(1).numpy() if is_start else state  # noqa: F821
        actions, state = model.run(None, {"observations": observation[None], "state": state})
        assert actions == [expected]


@pytest.mark.parametrize("learner", [QLearning(), PPO(shared=False, rollout=5)], ids=["q", "ppo"])
def test_each_saved_agent_of_a_game_predicts_its_own_action(learner):
    training = train(SMALL, learner, 30, seed=0, n_worlds=2)
    policy, observations = training.trained(), np.random.default_rng(0).random((20, 4, 36), "f4")
    population = evaluate(SMALL, policy.frozen(0), 1).population()
    expected = np.concatenate([population.act(row[None]) for row in observations])
    for agent, index in (1, 1), ("mouse", 2), (3, 3):
        np.testing.assert_equal(
            policy.predict(observations[:, index], agent=agent), expected[:, index]
        )
    with pytest.raises(ConfigError, match="several species"):
        policy.predict(observations[0, 0])


def test_table_of_another_observation_is_given_its_state():
    training = train(
        MinorityGame(n_agents=3), QLearning(observation="history", memory=3), 5, seed=0
    )
    expected = training.population().tables[0, 2].argmax(axis=1)
    np.testing.assert_equal(training.trained().predict(np.arange(8), agent=2), expected)


def test_invalid_prediction_request_is_refused(tmp_path):
    policy, log = play_saved_policy(*CASES["gru"], tmp_path)
    observation = log[0][1]
    for arguments, message in [
        ({"observation": observation.ravel()}, r"give \(2, 2\), or a batch"),
        ({"observation": observation * np.nan}, "give finite numbers"),
        ({"mask": [0, 0, 0, 0]}, "with some action allowed"),
        ({"episode_start": [True, False]}, "episode_start has shape"),
        ({"agent": 1}, "agent=1: give at most 0"),
        ({"agent": "fox"}, "agent='fox': give an index from 0 to 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            policy.predict(**{"observation": observation} | arguments)
    old = replace(policy, interface=None)
    with pytest.raises(ConfigError, match="saved without their spaces"):
        old.predict(observation)
    assert evaluate(RandomEnv(VECTOR, SHIFTED), old, 1).trained().predict(observation) == log[0][2]
    with pytest.raises(ConfigError, match="no torch form"):
        train(SMALL, QLearning(), 1).trained("hawk").to_torch()


def test_agents_with_memory_cannot_share_it_by_accident():
    policy = train(SMALL, {"hawk": PPO(frame_stack=2, rollout=5)}, 6, seed=0).trained()
    observations = np.zeros((2, 36), np.float32)
    for agent in None, "hawk":
        with pytest.raises(ConfigError, match="index from 0 to 1, or all their observations"):
            policy.predict(observations[0], agent=agent)
    assert policy.predict(observations)[1] == policy.predict(observations[1], agent=1)
    with pytest.raises(ConfigError, match="agent='hawk_0': give an index from 0 to 1"):
        policy.predict(observations[0], agent="hawk_0")
