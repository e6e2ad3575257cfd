"""The intended network plays, and PPO learns from short runs and short rollouts."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlmg_agents import DQN, PPO, Training, evaluate, evolve, load, train
from rlmg_agents.runs.files import Record
from rlmg_envs import ConfigError, PredatorPrey

GAME = PredatorPrey(n_hawks=2, n_mice=3, world_size=7)


class Bandit(gymnasium.Env):
    """Arm 1 pays 1 with probability 0.8, and arm 0 with probability 0.2."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.np_random.random() < (0.2, 0.8)[action]), True, False, {}


def get_best_arm_probability(policy):
    module = Training(Bandit(), policy, seed=0).population().to_torch()
    return module(torch.ones(1, 1)).softmax(1)[0, 1].item()


@pytest.mark.parametrize(
    "learner", [PPO(rollout=4), DQN(shared=True), DQN()], ids=["ppo", "shared", "separate"]
)
def test_each_species_loads_its_own_policy(learner, tmp_path):
    training = train(GAME, learner, 4, seed=0)
    training.trained().save(tmp_path / "both.safetensors")
    policy = load(tmp_path / "both.safetensors")
    mice = evaluate(GAME, {"mouse": policy}, 1, seed=0).population("mouse")
    for index in range(3):
        np.testing.assert_equal(mice.weights(index), training.population().weights(2 + index))
    everyone = evaluate(GAME.replace(n_hawks=3), policy, 1, seed=0).population()
    np.testing.assert_equal(everyone.weights(2), training.population().weights(0))
    np.testing.assert_equal(everyone.weights(3), training.population().weights(2))
    with pytest.raises(ConfigError, match=r"none for 'agent'.*trained\(species\)"):
        Training(Bandit(), policy.transferable())


def test_shared_policies_saved_without_species_names_follow_the_game_order():
    training = train(GAME, PPO(rollout=4), 4, seed=0)
    arrays = dict(training.trained().arrays)
    del arrays["species"]
    mice = Training(GAME, {"mouse": replace(training.trained(), arrays=arrays)}).population("mouse")
    np.testing.assert_equal(mice.weights(0), training.population().weights(2))


def test_each_ppo_update_draws_new_torch_noise():
    samples = []

    def record_noise(module, inputs):
        if module.training:
            samples.append(torch.rand(1).item())

    def build_network(shape, output_count):
        module = torch.nn.Linear(*shape, output_count)
        module.register_forward_pre_hook(record_noise)
        return module

    train(Bandit(), PPO(network=build_network, rollout=4, epochs=1), 20, seed=0)
    assert len(samples) == len(set(samples)) == 10  # Five updates, of an actor and a critic.


@pytest.mark.parametrize("seed", range(4))
def test_one_step_rollouts_learn_the_better_arm(seed):
    policy = train(Bandit(), PPO(rollout=1, hidden=(8,)), 600, seed).trained()
    assert get_best_arm_probability(policy) > 0.8


def test_run_shorter_than_a_rollout_is_learned_from():
    training = train(Bandit(), PPO(), 900, seed=0)
    assert training.population().rollout > 900
    probability = get_best_arm_probability(training.trained())
    assert probability > 0.55
    training.population().freeze()
    assert get_best_arm_probability(training.trained()) == probability


@pytest.mark.parametrize("is_loaded", [False, True])
def test_short_runs_snapshots_and_checkpoints_equal_an_uninterrupted_run(is_loaded, tmp_path):
    learner = PPO(rollout=20)
    if is_loaded:
        learner = train(GAME, learner, 20, seed=1).population().snapshot()
    unbroken, first, second = (Training(GAME, learner, seed=0) for _ in range(3))
    update_counts = first.trained().arrays["n_updates"]
    assert (first.run(7).trained().arrays["n_updates"] > update_counts).all()
    first.checkpoint().write(tmp_path / "checkpoint")
    second.restore(Record.read(tmp_path / "checkpoint"))
    np.testing.assert_equal(second.trained().arrays, first.trained().arrays)
    expected = unbroken.run(30).checkpoint().arrays
    for training in first, second:
        np.testing.assert_equal(training.run(23).checkpoint().arrays, expected)
        assert (training.trained().arrays["n_rollouts"] == 1 + is_loaded).all()


def test_evolution_trials_shorter_than_a_rollout_are_learned_from():
    options = {"make_env": Bandit, "generations": 1, "population": 2, "ticks": 200, "seed": 0}
    champion = evolve(learner=PPO(), **options).champion()
    assert champion.arrays["n_rollouts"].item() == 4
    with pytest.raises(ConfigError, match="rollout=200 leaves no update"):
        evolve(learner=PPO(rollout=200), **options)
