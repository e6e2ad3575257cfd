"""A game's metrics, samples of its state and of its players' memory, and ``stop_on_termination``."""

import numpy as np
import pytest

from own_games import Cells, Market, Voters
from rlmg_agents import PPO, QLearning, Simulation, Training, simulate, train
from rlmg_agents.training.figures import curves_of
from rlmg_baselines.report.runs import describe_game
from rlmg_baselines.sweeps import Trial
from rlmg_envs import ConfigError, MinorityGame, Random

GAME = Voters(n_agents=9)


class PythonRandom:
    def __init__(self):
        self.random = np.random.default_rng(0)

    def act(self, observations):
        return self.random.integers(2, size=observations.shape)


def test_run_has_metrics_states_and_memories():
    options = {"choices": True, "states": range(0, 41, 10), "memories": [0, 40], "snapshots": [40]}
    run = simulate(Voters(n_agents=100), QLearning(), 40, seed=0, **options)
    support = run.choices.mean(axis=1)
    np.testing.assert_array_equal(run.metrics["support"], support)
    np.testing.assert_array_equal(run.table["odd_support"][:2], [support[0], np.nan])
    assert run.states.rounds.tolist() == [0, 10, 20, 30, 40]
    np.testing.assert_array_equal(run.states["opinions"][1:], run.choices[9::10])
    tables = run.memories[0]["tables"]
    assert (run.states["opinions"].dtype, tables.dtype) == (np.int8, np.float32)
    np.testing.assert_allclose(tables[1], run.snapshots[40].tables, rtol=1e-6)
    assert (tables[0] != tables[1]).any()


def test_history_has_window_means_without_nan_and_resumes():
    game = Voters(n_agents=100)
    training = Training(game, QLearning(), seed=[0, 1], n_worlds=2, window=20).run(30)
    resumed = Training(game, QLearning(), seed=[0, 1], n_worlds=2, window=20)
    resumed.restore(training.checkpoint())
    history = resumed.run(30).history()
    support = np.stack(
        [simulate(game, QLearning(), 60, seed).metrics["support"] for seed in (0, 1)]
    )
    windows = support.reshape(2, 3, 20)
    np.testing.assert_allclose(history["support"], windows.mean(axis=(0, 2)))
    np.testing.assert_allclose(history["odd_support"], windows[..., ::2].mean(axis=(0, 2)))
    np.testing.assert_allclose(resumed.metrics["support"], windows.mean(axis=2).T)
    assert ("support", "game") in curves_of(history)


@pytest.mark.parametrize("create_players", [QLearning, PythonRandom])
def test_stop_on_termination_keeps_the_final_state_and_continues_exactly(
    create_players,
):
    expected = simulate(GAME, create_players(), 3000, seed=0)
    end = expected.episode_ends[0]
    simulation = Simulation(GAME, create_players(), seed=0)
    run = simulation.run(3000, stop_on_termination=True, states=[0])
    assert len(run.table) == simulation.round == end > 1
    assert run.states.rounds.tolist() == [0, end]
    assert np.ptp(run.states["opinions"][-1]) == 0
    np.testing.assert_array_equal(simulation.run(3000 - end).attendance, expected.attendance[end:])


def test_time_limit_does_not_stop_a_run():
    game = Voters(n_agents=100, max_cycles=5)
    assert len(simulate(game, Random(), 12, seed=0, stop_on_termination=True).table) == 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stop_on_termination": True}, "can terminate"),
        ({"states": True}, "list or range"),
        ({"states": [11]}, "at most 10"),
        ({"memories": [1]}, "needs players with arrays"),
    ],
)
def test_invalid_recording_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        simulate(MinorityGame(), Random(), 10, **options)


def test_figure_and_report_name_the_metrics_and_the_actions_of_each_role():
    run = simulate(Cells(), Random(), 50, seed=0)
    metric, red, blue = run.plot().axes[:3]
    assert metric.get_ylabel() == "count"
    for axes, species in (red, "red"), (blue, "blue"):
        assert (
            tuple(text.get_text() for text in axes.get_yticklabels()) == Cells.action_names[species]
        )
    metrics, choices = describe_game(Cells(), Trial(game=Cells(), rounds=50), run).tables.values()
    assert metrics["mean"].item() == run.metrics["count"][25:].mean()
    assert choices["action"].tolist() == ["rest", "divide", "die", "rest", "divide"]


@pytest.mark.slow
def test_learners_get_the_spaces_of_their_roles():
    learner = PPO(rollout=16, learning_rate=0.01)
    players = {"buyer": QLearning(gamma=0), "seller": Random(), "maker": learner}
    training = train(Market(), players, 1000, seed=0, n_worlds=4, window=500)
    assert not training.python_parts
    assert training.population("buyer").tables.shape == (4, 2, 3, 3)
    rewards = training.history().groupby("species").mean_reward.last()
    assert rewards["buyer"] > 1.8
    assert rewards["maker"] > 4.5
    assert rewards["seller"] == pytest.approx(0.5, abs=0.03)
