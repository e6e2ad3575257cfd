"""Reset options, events, time limits in the spec, and Stable-Baselines3's masks and seeds."""

import random
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch

from rlmg_agents import QLearning, evaluate
from rlmg_baselines.saved import SB3Model
from rlmg_envs import ConfigError, Forage, predator_prey_v0
from rlmg_envs.adapters.sb3 import SB3Policy, SB3VecEnv

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    "make_env",
    [
        predator_prey_v0.parallel_env,
        predator_prey_v0.env,
        lambda **options: gymnasium.make("rlmg/Hawk-v0", **options),
        lambda **options: gymnasium.make_vec("rlmg/Hawk-v0", 2, **options),
    ],
    ids=["parallel", "aec", "single", "vector"],
)
def test_reset_options_give_the_episodes_of_that_game(make_env):
    def get_states(env, options):
        env.reset(seed=0)
        states = []
        for reset_options in options, None:
            env.reset(options=reset_options)
            states.append(env.unwrapped.worlds.positions)
        return states

    env = make_env()
    expected = get_states(make_env(world_size=7), None)
    np.testing.assert_array_equal(get_states(env, {"world_size": 7, "unknown": 1}), expected)
    with pytest.raises(ConfigError, match="n_mice=3 would change the agents"):
        env.reset(options={"n_mice": 3})


def test_other_players_continue_learning_under_new_options():
    env = gymnasium.make("rlmg/Hawk-v0", others={"mouse": QLearning()}).unwrapped
    env.reset(seed=0)
    mice = env.seated.others.groups[-1].population
    for world_size in 9, 8:
        env.reset(options={"world_size": world_size, "max_cycles": 3})
        assert [env.step(2)[3] for _ in range(3)] == [False, False, True]
    assert mice.tick == 6


def test_sb3_reset_takes_options_for_all_worlds():
    env = SB3VecEnv("rlmg/Forage-v0", 2)
    env.set_options({"max_cycles": 1})
    env.reset()
    assert env.step(np.zeros(2, int))[2].all()
    env.set_options([{"max_cycles": 5}, {}])
    with pytest.raises(ConfigError, match="one dict for all"):
        env.reset()


CROWDED = {"world_size": 5, "n_fruit": 20, "n_poison": 20, "max_cycles": 15}


@pytest.mark.parametrize("n_mice", [1, 3])
def test_events_in_gymnasium_and_sb3_infos_add_up_to_the_rewards(n_mice):
    options = CROWDED | {"n_mice": n_mice}
    single, vector = (
        gymnasium.make("rlmg/Forage-v0", **options),
        gymnasium.make_vec("rlmg/Forage-v0", 4, **options),
    )
    sb3 = SB3VecEnv("rlmg/Forage-v0", 4, shared=True, **options)
    assert single.reset(seed=0)[1] == {"fruit": 0, "poison": 0}
    vector.reset(seed=0), sb3.seed(0), sb3.reset()
    steps = []
    for _ in range(40):
        _, reward, _, truncated, info = single.step(2)
        steps.append((reward, info["fruit"], info["poison"]))
        if truncated:
            single.reset()
        _, rewards, _, _, infos = vector.step(np.full(4, 2))
        steps += zip(rewards, infos["fruit"], infos["poison"], strict=True)
        _, rewards, _, infos = sb3.step(np.full(sb3.num_envs, 2))
        steps += [(r, i["fruit"], i["poison"]) for r, i in zip(rewards, infos, strict=True)]
    rewards, fruit, poison = np.transpose(steps)
    assert min(fruit.sum(), poison.sum()) > 10
    np.testing.assert_array_equal(rewards, fruit - poison)


def test_events_in_pettingzoo_infos_add_up_to_the_rewards():
    env, capture_count = predator_prey_v0.parallel_env(world_size=5, max_cycles=30), 0
    env.reset(seed=0)
    while env.agents:
        _, rewards, _, _, infos = env.step(dict.fromkeys(env.agents, 2))
        assert infos == {agent: {"captures": abs(reward)} for agent, reward in rewards.items()}
        capture_count += infos["hawk_0"]["captures"]
    assert capture_count


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 1000), ({"max_cycles": 1500}, 1500), ({"max_episode_steps": 7}, 7)],
)
def test_spec_reports_the_time_limit(options, expected):
    env = gymnasium.make("rlmg/Forage-v0", **options)
    assert gymnasium.make(env.spec).unwrapped.worlds.max_cycles == expected
    assert gymnasium.wrappers.TimeAwareObservation(env).observation_space.high[-1] == expected
    vector = gymnasium.make_vec("rlmg/Forage-v0", 2, **options)
    assert vector.spec.max_episode_steps == expected
    assert gymnasium.make_vec(vector.spec).worlds.max_cycles == expected


def test_sb3_vec_env_and_single_env_report_masks():
    env, single = SB3VecEnv("rlmg/Forage-v0", 2), gymnasium.make("rlmg/Forage-v0").unwrapped
    action_count = env.action_space.n
    assert env.action_masks().tolist() == [[True] * action_count] * 2
    masks = np.eye(2, action_count, dtype=bool)
    env.worlds.masks = single.worlds.masks = lambda: masks[:, None]
    env.reset()
    for infos in env.reset_infos, env.step(np.arange(2))[3]:
        np.testing.assert_array_equal([info["action_mask"] for info in infos], masks)
    assert env.has_attr("action_masks")
    np.testing.assert_array_equal(np.stack(env.env_method("action_masks")), masks)
    np.testing.assert_array_equal(single.action_masks(), masks[0])


def make_model(algorithm):
    options = {"buffer_size": 10} if algorithm == "DQN" else {}
    env = SB3VecEnv("rlmg/Forage-v0", 2)
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=0, device="cpu", **options)
    model.exploration_rate = 0.5
    return model


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
@pytest.mark.parametrize("deterministic", [False, True])
def test_sb3_policy_takes_no_masked_action(algorithm, deterministic):
    model, generator = make_model(algorithm), np.random.default_rng(0)
    observations = generator.random((100, 2, *model.observation_space.shape), np.float32)
    masks = np.arange(model.action_space.n) != generator.integers(3, size=(100, 2, 1))
    actions = SB3Policy(model, deterministic).act(observations, masks)
    assert np.take_along_axis(masks, actions[..., None], axis=2).all()


def test_sb3_samples_follow_the_seed_and_leave_global_generators_unchanged(tmp_path):
    def get_global_states():
        return torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()  # noqa: NPY002

    def play(players, seed=0):
        return evaluate(Forage(), players, 20, seed, n_worlds=2).observations

    model = make_model("PPO")
    model.save(tmp_path / "model.zip")
    saved, exploring = SB3Model("PPO", tmp_path / "model.zip"), SB3Policy(make_model("DQN"))
    random.random()  # So that reseeding with the model's seed would show.
    states, expected = get_global_states(), play(SB3Policy(model))
    with ThreadPoolExecutor(2) as executor:
        np.testing.assert_equal(list(executor.map(play, [saved] * 3)), [expected] * 3)
    np.testing.assert_equal(play(exploring), play(exploring))
    np.testing.assert_equal(get_global_states(), states)
    populations = (evaluate(Forage(), saved, 1, seed).population() for seed in (0, 1))
    observations = np.zeros((100, 1, *model.observation_space.shape), np.float32)
    assert not np.array_equal(*(population.act(observations) for population in populations))
