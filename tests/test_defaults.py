"""By default a game or learner does what was asked, or refuses; and scores say what happened."""

import resource
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from rlmg_agents import DQN, QLearning, Simulation, evaluate, load, simulate, train
from rlmg_envs import (
    ConfigError,
    Forage,
    MinorityGame,
    Pinned,
    PredatorPrey,
    Random,
    Strategies,
    minority_game_v0,
    predator_prey_v0,
)
from rlmg_envs.base import limits


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: MinorityGame(n_resources=3, capacities=(0.5, 0.3, 0.2)), "capacity_shares"),
        (lambda: MinorityGame(capacities=(1, 0)), "capacity_shares"),
        (lambda: MinorityGame(capacity_schedule=[(9, (0.6, 0.4))]), "capacity_shares"),
        (lambda: MinorityGame(capacities=(60, 40), capacity_shares=(0.6, 0.4)), "either"),
        (lambda: simulate(MinorityGame(memory=12), QLearning(), 1), "observation='own'"),
        (lambda: minority_game_v0.parallel_env(memory=12), "observation='own'"),
        (lambda: simulate(MinorityGame(memory=4), Strategies(), 1), "observation='own'"),
        (lambda: QLearning(temperature=1, epsilon=0.3), "leave out temperature"),
        (lambda: QLearning(epsilon_min=0.05), "epsilon_decay below 1"),
        (lambda: QLearning(epsilon_decay=0.9, epsilon_min=0.5), "above epsilon_min"),
        (lambda: QLearning(initial_range=(0, 2), initial_table=[[1]]), "either"),
        (lambda: simulate(MinorityGame(), QLearning(bins=4), 1), "is for vectors"),
        (lambda: train(Forage(), QLearning(memory=2), 1), "no choice of observation"),
        (lambda: predator_prey_v0.parallel_env(focus="hawk_0"), "render_mode"),
        (lambda: gymnasium.make("rlmg/Forage-v0", others=Random()), "no agents to control"),
        (
            lambda: gymnasium.make("rlmg/Hawk-v0", n_hawks=1, others={"hawk": Random()}),
            "no unassigned agents",
        ),
        (lambda: gymnasium.make("rlmg/Forage-v0", max_cycles=5, max_episode_steps=9), "disagree"),
        (
            lambda: train(gymnasium.make("FrozenLake-v1"), Random(), 1, skill_ticks=5),
            "further copies",
        ),
        (
            lambda: Simulation(MinorityGame(), QLearning(temperature=1)).change_players(epsilon=0),
            "temp",
        ),
    ],
)
def test_an_option_that_would_do_nothing_or_something_else_is_refused(job, message):
    with pytest.raises(ConfigError, match=message):
        job()


def test_capacities_as_shares_and_choices_in_any_case():
    game = MinorityGame(n_agents=100, capacity_shares=(0.57, 0.43), payoff="Signed")
    assert (game.capacity(0).tolist(), game.payoff) == ([57, 43], "signed")


@pytest.mark.parametrize(
    ("options", "length"),
    [({}, 1000), ({"max_episode_steps": 2500}, 2500), ({"max_cycles": 1200}, 1200)],
    ids=str,
)
def test_every_gymnasium_interface_keeps_the_time_limit(options, length):
    task = "rlmg/MinorityGame-v0"
    single = gymnasium.make(task, **options)
    vectors = [
        gymnasium.make_vec(task, 1, mode, **options) for mode in ("vector_entry_point", "sync")
    ]
    for env in single, gymnasium.make(single.spec), *vectors:
        env.reset(seed=0)
        action = env.action_space.sample()
        assert next(step for step in range(1, 3000) if env.step(action)[3]) == length


def test_gymnasiums_own_seeds_are_taken():
    env = gymnasium.make("rlmg/Hawk-v0")
    np.testing.assert_array_equal(env.reset()[0], env.reset(seed=env.np_random_seed)[0])
    first, second = (gymnasium.make_vec("rlmg/Hawk-v0", 2) for _ in range(2))
    for vector in first, second:
        vector.reset(seed=[1, None])
    positions = [vector.worlds.positions for vector in (first, second)]
    assert (positions[0] == positions[1]).all(axis=(1, 2)).tolist() == [True, False]


def test_a_game_that_is_given_max_cycles_has_episodes():
    training = train(PredatorPrey(max_cycles=200), {}, 700, seed=0)
    assert np.shape(training.episode_returns) == (3, 1, 20)
    assert training.worlds.tick == 100
    assert train(PredatorPrey(), {}, 1100, seed=0).episode_returns == []


def share_of_ones(players, game=None):
    return (
        simulate(game or MinorityGame(n_agents=4000), players, 2, seed=0).attendance[:, 1].mean()
        / 4000
    )


def test_frozen_agents_are_greedy_unless_they_or_the_game_ask():
    for options in {"epsilon": 0.5}, {"temperature": 1}:
        players = QLearning(alpha=0, initial_table=[[1, 0], [1, 0]], **options)
        learners = train(MinorityGame(), players, 2, seed=0).population()
        assert share_of_ones(learners.frozen()) == share_of_ones(learners.frozen(0)) == 0
        assert share_of_ones(learners.frozen(0.2)) == pytest.approx(0.1, abs=0.01)
    runners = train(
        Forage(), QLearning(initial_table=[[0, 0, 1]] * 64, alpha=0), 1, seed=0
    ).trained()
    turns = simulate(Forage(n_mice=100), runners, 100, seed=0).attendance[:, :2].sum()
    assert turns / 10_000 == pytest.approx(0.05 * 2 / 3, abs=0.006)


def test_agents_saved_again_learn_as_first_set_and_keep_every_world(tmp_path):
    game, path = MinorityGame(n_agents=9), tmp_path / "q.safetensors"
    first = train(game, QLearning(alpha=0.7, epsilon=0.3), 50, seed=0, n_worlds=8)
    first.trained().save(path)
    evaluate(game, load(path), 5, seed=1, n_worlds=8).trained().save(path)
    again = train(game, load(path, learning=True), 1, seed=2, n_worlds=8).population()
    assert (again.config.alpha, again.config.epsilon) == (0.7, 0.3)
    changed = (again.tables != first.population().tables).sum(axis=(2, 3))
    assert changed.tolist() == [[1] * 9] * 8


@pytest.mark.parametrize(
    ("learner", "home", "away"),
    [
        (QLearning(), MinorityGame(observation="history", memory=1), MinorityGame()),
        (DQN(), PredatorPrey(), Forage(n_cones=12, cone_angle=None)),
    ],
    ids=["table", "dqn"],
)
def test_agents_are_refused_where_their_inputs_mean_something_else(learner, home, away, tmp_path):
    train(home, learner, 2, seed=0).trained().save(tmp_path / "agents")
    with pytest.raises(ConfigError, match=r"were trained on .* and this is .*transferable"):
        evaluate(away, load(tmp_path / "agents"), 1)
    assert evaluate(away, load(tmp_path / "agents").transferable(), 1).tick == 1


def test_the_history_has_episode_returns_and_a_row_for_each_group():
    pole = train(gymnasium.make("CartPole-v1"), Random(), 900, seed=0, window=300)
    history, lengths = pole.history(), np.ravel(pole.episode_returns)
    windows = (lengths.cumsum() - 1) // 300
    assert history.episode_return.tolist() == pytest.approx(
        [lengths[windows == w].mean() for w in range(3)]
    )
    players = [(Pinned(resource=0), 2), (Pinned(resource=1), 7)]
    history = train(MinorityGame(n_agents=9), players, 10, seed=0).history()
    assert history[["group", "reward"]].to_numpy().tolist() == [[0, 2000], [1, 0]]


def test_the_history_has_the_learners_metrics_and_skill():
    game = PredatorPrey(world_size=9)
    training = train(game, {"hawk": QLearning()}, 60, seed=0, window=30, skill_ticks=20)
    hawks, mice = (rows for _, rows in training.history().groupby("species"))
    test = evaluate(game, {"hawk": training.trained()}, 20, seed=0, n_worlds=16)
    assert hawks.skill.iloc[-1] == pytest.approx(test.history().reward[0] / 10)
    assert hawks.mean_q.iloc[-1] == pytest.approx(training.population().tables.mean())
    assert hawks.skill.notna().all()
    assert mice.skill.isna().all()


def test_memory_guard_respects_the_container_limit(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text("1000000000\n")
    (tmp_path / "own").write_text("0::/job/step\n")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "own")
    with pytest.raises(ConfigError, match="GB of memory"):
        simulate(MinorityGame(n_agents=3 * 10**7), QLearning(), 1)


def test_memory_guard_respects_the_process_limit():
    ended = subprocess.run(
        [sys.executable, "-c", "import rlmg_envs as r; r.MinorityGame(n_agents=10**8).worlds()"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9,) * 2),
        capture_output=True,
        text=True,
    )
    assert "this process can take only 2." in ended.stderr
