"""What users' code relies on in every interface, beyond what the checkers see."""

import copy
import pickle
import random
import subprocess
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import SubprocVecEnv

from rlmg_agents import DQN, QLearning, evolve, simulate, train
from rlmg_envs import (
    Fleer,
    Forage,
    MinorityGame,
    PredatorPrey,
    Random,
    Strategies,
    forage_v0,
    minority_game_v0,
    predator_prey_v0,
)
from rlmg_envs.adapters.sb3 import SB3VecEnv
from rlmg_envs.core.registry import TASKS

pytestmark = pytest.mark.integration

MODULES = {MinorityGame: minority_game_v0, PredatorPrey: predator_prey_v0, Forage: forage_v0}
LIVELY = {
    MinorityGame: {"n_agents": 7, "reward_delay": 1},
    PredatorPrey: {"world_size": 6},
    Forage: {"n_mice": 2, "world_size": 9},
}
N_STEPS = 25
ACTIONS = np.random.default_rng(0).integers(2, size=(N_STEPS, 20))


def outcomes(env, n_steps=20):
    return [env.step(tick % 2)[:4] for tick in range(n_steps)]


@pytest.mark.parametrize("game", MODULES)
def test_batch_parallel_and_aec_play_the_same_episode(game):
    module, options = MODULES[game], LIVELY[game] | {"max_cycles": N_STEPS}
    worlds, parallel, turns = (
        module.batch_env(3, **options),
        module.parallel_env(**options),
        module.env(**options),
    )
    agents, script = (
        worlds.agents,
        ACTIONS[:, : worlds.n_agents] * (1 if game is MinorityGame else 2),
    )
    expected = [(worlds.reset(seed=4)[0], np.zeros(len(agents)), False)]
    expected += [
        (s.observations[0], s.rewards[0], s.truncated.all())
        for s in (worlds.step([row] * 3) for row in script)
    ]
    assert [over for *_, over in expected] == [False] * N_STEPS + [True]
    assert any(rewards.any() for _, rewards, _ in expected)

    np.testing.assert_equal(list(parallel.reset(seed=4)[0].values()), list(expected[0][0]))
    for row, (observations, rewards, over) in zip(script, expected[1:], strict=True):
        step = [list(part.values()) for part in parallel.step(dict(zip(agents, row, strict=True)))]
        np.testing.assert_equal(
            step[:4],
            [list(observations), list(rewards), [False] * len(agents), [over] * len(agents)],
        )
    turns.reset(seed=4)
    for index, _ in enumerate(turns.agent_iter()):
        tick, seat = divmod(index, len(agents))
        observations, rewards, over = expected[tick]
        np.testing.assert_equal(turns.last()[:4], (observations[seat], rewards[seat], False, over))
        turns.step(None if over else script[tick, seat])
    assert parallel.agents == turns.agents == []
    np.testing.assert_array_equal(turns.state(), worlds.state()[0])


@pytest.mark.parametrize("task", [task for task, (game, _) in TASKS.items() if game in MODULES])
def test_single_vector_sb3_and_parallel_envs_play_the_same_episodes(task):
    game, species = TASKS[task]
    options = LIVELY[game] | {"max_cycles": N_STEPS}
    single, vector, sb3 = (
        gymnasium.make(task, **options),
        gymnasium.make_vec(task, 3, **options),
        SB3VecEnv(task, 3, **options),
    )
    parallel, agent = (
        MODULES[game].parallel_env(species=species, n_seats=1, **options),
        f"{species}_0",
    )
    assert type(vector).__name__ == "SeatVectorEnv"
    sb3.seed(4)
    starts = [
        single.reset(seed=4)[0],
        vector.reset(seed=4)[0][0],
        sb3.reset()[0],
        parallel.reset(seed=4)[0][agent],
    ]
    for _ in range(2):
        np.testing.assert_equal(starts[1:], starts[:1] * 3)
        total = 0
        for tick, action in enumerate(ACTIONS[:, 0] * (single.action_space.n - 1), 1):
            expected = single.step(action)[:4]
            total += expected[1]
            assert expected[2:] == (False, tick == N_STEPS)
            np.testing.assert_equal([part[0] for part in vector.step([action] * 3)[:4]], expected)
            np.testing.assert_equal(
                [part[agent] for part in parallel.step({agent: action})[:4]], expected
            )
            observations, rewards, dones, (info, *_) = sb3.step(np.full(3, action))
            last = info["terminal_observation"] if dones[0] else observations[0]
            np.testing.assert_equal(
                (last, rewards[0], False, info.get("TimeLimit.truncated", False)), expected
            )
        assert (info["episode"]["r"], info["episode"]["l"]) == (total, N_STEPS)
        fresh, *rest, _ = vector.step([0] * 3)
        assert not np.any(rest)
        starts = [single.reset()[0], fresh[0], observations[0], parallel.reset()[0][agent]]


def test_a_shared_policy_plays_the_whole_species():
    sb3, worlds = (
        SB3VecEnv("rlmg/Mouse-v0", 2, shared=True, others=Random()),
        predator_prey_v0.batch_env(2),
    )
    sb3.seed(0)
    np.testing.assert_array_equal(sb3.reset(), worlds.reset(0)[:, 10:].reshape(20, 36))
    before = worlds.headings[:, 10:]
    sb3.step(np.arange(20) % 2)
    rotation = (sb3.worlds.headings[:, 10:] - before) % 360
    np.testing.assert_allclose(rotation.ravel(), [20, 340] * 10)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))], ids=["copy", "pickle"]
)
@pytest.mark.parametrize(
    ("task", "options"),
    [
        (
            "rlmg/MinorityGame-v0",
            {
                "observation": "loads",
                "others": [(Strategies(), 50), (QLearning(observation="history"), None)],
            },
        ),
        ("rlmg/Hawk-v0", {"world_size": 8, "others": {"mouse": DQN()}}),
        ("rlmg/Forage-v0", {"render_mode": "human"}),
    ],
)
def test_a_copy_continues_identically_and_unseeded_fresh_copies_diverge(clone, task, options):
    env = gymnasium.make(task, **options)
    twins = [clone(env), clone(env)]
    for twin in twins:
        twin.reset()
    assert not np.array_equal(*(twin.unwrapped.worlds.state() for twin in twins))
    env.reset(seed=0)
    outcomes(env, 5)
    twin = clone(env)
    np.testing.assert_equal(outcomes(twin), outcomes(env))
    np.testing.assert_equal(twin.unwrapped.worlds.state(), env.unwrapped.worlds.state())


def test_an_aec_env_can_be_pickled_in_mid_cycle():
    env = predator_prey_v0.env()
    env.reset(seed=0)
    env.step(2)
    twin = pickle.loads(pickle.dumps(env))
    for _ in range(50):
        env.step(2)
        twin.step(2)
    np.testing.assert_equal(twin.last(), env.last())


def test_vector_seeds():
    vector, single = gymnasium.make_vec("rlmg/Hawk-v0", 50), gymnasium.make("rlmg/Hawk-v0")
    states = []
    for seed in 0, 1, None:
        vector.reset(seed=seed)
        states += [state.tobytes() for state in vector.worlds.state()]
    assert len(set(states)) == 150
    vector.reset(seed=list(range(100, 150)))
    single.reset(seed=107)
    np.testing.assert_array_equal(vector.worlds.state()[7], single.unwrapped.worlds.state()[0])


def test_the_vector_wrappers_accept_it():
    vector = gymnasium.wrappers.vector.RecordEpisodeStatistics(
        gymnasium.make_vec("rlmg/Forage-v0", 4, max_cycles=3)
    )
    vector.reset(seed=0)
    infos = [vector.step(vector.action_space.sample())[4] for _ in range(7)]
    assert [info["episode"]["l"].tolist() for info in infos if "episode" in info] == [[3] * 4] * 2


def test_global_random_state_is_neither_read_nor_changed():
    def results(global_seed):
        def global_state():
            return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()  # noqa: NPY002

        for seed in random.seed, np.random.seed, torch.manual_seed:
            seed(global_seed)
        before, unseeded = global_state(), forage_v0.batch_env()
        unseeded.reset()
        result = [
            simulate(MinorityGame(), QLearning(), 20, seed=0).attendance,
            train(Forage(), DQN(device="cpu:0"), 5, seed=0).population().weights(),
            evolve(generations=2, ticks=5).table.to_csv(),
        ]
        np.testing.assert_equal(global_state(), before)
        return result, unseeded.state()

    (first, state), (second, _), (_, again) = results(0), results(1), results(0)
    np.testing.assert_equal(first, second)
    assert not np.array_equal(state, again)


def test_returned_arrays_are_writable():
    def play(vandal):
        env, observations = predator_prey_v0.parallel_env(species="mouse", world_size=9), []
        returned = env.reset(seed=0)
        for _ in range(10):
            observations.append(copy.deepcopy(returned))
            if vandal:
                returned[0]["mouse_0"].fill(9)
                returned[-1]["mouse_0"]["note"] = 1
                for part in returned:
                    part.clear()
            returned = env.step(dict.fromkeys(env.agents, 2))
        return observations

    np.testing.assert_equal(play(True), play(False))


def test_max_cycles_can_be_assigned():
    env = forage_v0.parallel_env()
    env.max_cycles = 2
    env.reset(seed=0)
    assert [env.step({"mouse_0": 0})[3]["mouse_0"] for _ in range(2)] == [False, True]


def test_others_may_be_scripted_saved_or_learning():
    def headings(others):
        env = gymnasium.make("rlmg/Hawk-v0", others=others, max_cycles=30).unwrapped
        env.reset(seed=0)
        outcomes(env, 30)
        env.reset()
        outcomes(env, 30)
        return env.worlds.headings.tobytes(), env.seated.others.groups[-1].population

    mice = train(PredatorPrey(), {"mouse": DQN()}, 10, seed=0).population()
    results = [
        headings(others)
        for others in (
            None,
            {"mouse": Fleer()},
            {"mouse": mice.frozen()},
            {"mouse": mice.snapshot()},
        )
    ]
    assert len({state for state, _ in results}) == 4
    assert [int(dqns.snapshot().arrays["n_updates"][0]) for _, dqns in results[2:]] == [10, 70]


def busy_env():
    """Enough learners that each step wants a second thread."""
    return gymnasium.make("rlmg_envs:rlmg/Hawk-v0", others=DQN(hidden=(128, 128)), max_cycles=4)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_subprocess_vector_envs_after_the_parent_has_used_threads(method):
    local = busy_env()
    local.reset(seed=0)
    expected = outcomes(local, 2)[-1][0]
    vector = gymnasium.vector.AsyncVectorEnv([busy_env], context=method)
    vector.reset(seed=0)
    np.testing.assert_array_equal([vector.step([action])[0][0] for action in (0, 1)][-1], expected)
    vector.close()
    sb3 = SubprocVecEnv([partial(busy_env)], start_method=method)
    sb3.seed(0)
    sb3.reset()
    np.testing.assert_array_equal([sb3.step([action])[0][0] for action in (0, 1)][-1], expected)
    sb3.close()


def test_the_games_load_no_learners_torch_or_pygame():
    script = (
        "import sys, gymnasium; env = gymnasium.make('rlmg_envs:rlmg/Hawk-v0'); env.reset(); env.step(0)\n"
        "print([name for name in ('rlmg_agents', 'torch', 'pygame', 'pandas') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_sb3_model_with_continuous_actions_controls_any_agents():
    from stable_baselines3 import PPO as SB3PPO

    from rlmg_agents import evaluate
    from rlmg_envs import PredatorPrey
    from rlmg_envs.adapters.sb3 import SB3Policy

    model = SB3PPO("MlpPolicy", gymnasium.make("rlmg/Hawk-v0", actions="continuous"), seed=0)
    policy = SB3Policy(model, deterministic=True)
    played = evaluate(PredatorPrey(actions="continuous"), {"hawk": policy}, 2, seed=0, n_worlds=3)
    observations = played.observations[:, :10]
    model_action, _ = model.predict(observations[2, 7], deterministic=True)
    np.testing.assert_allclose(policy.act(observations)[2, 7], model_action, atol=1e-6)
