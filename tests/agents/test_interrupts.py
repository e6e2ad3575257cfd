"""A training or a simulation that is interrupted anywhere continues to the same result."""

import signal
import sys
from contextlib import contextmanager, suppress

import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from own_code import Bandit, Bandits, Race
from rlmg_agents import DQN, QLearning, Simulation, Training
from rlmg_agents.training import runner
from rlmg_envs import ConfigError, MinorityGame, PredatorPrey, Strategies
from rlmg_envs.compiled.program import Program

TICKS = 24
PLAYERS = [(Strategies(), 4), (QLearning(), None)]
TRAININGS = {
    "networks": lambda: (
        PredatorPrey(n_hawks=2, n_mice=2, world_size=3, max_cycles=10),
        {"hawk": DQN(hidden=(4,), n_step=2), "mouse": QLearning()},
    ),
    "tables": lambda: (Race(), QLearning()),
    "outside": lambda: (gymnasium.make("CartPole-v1"), DQN(hidden=(4,))),
}


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(runner, "_CHUNK_SECONDS", 1e-9)


@contextmanager
def ctrl_c_at(*lines):
    """Press Ctrl-C as Python reaches these lines of ours, counted from here."""
    line_count = [0]

    def trace(frame, event, argument):
        if not frame.f_globals.get("__name__", "").startswith("rlmg_"):
            return None
        line_count[0] += 1
        if line_count[0] in lines:
            signal.raise_signal(signal.SIGINT)
        return trace

    sys.settrace(trace)
    try:
        yield line_count
    finally:
        sys.settrace(None)


def play_with_stops(run, shares, n_lines):
    """Each stop comes that share of the way through the lines that a whole run takes."""
    for share in shares:
        if run.tick < TICKS:
            with ctrl_c_at(int(share * n_lines)), suppress(KeyboardInterrupt):
                run.run(TICKS - run.tick)
    return run


def run_uninterrupted(make):
    make().run(TICKS)  # Compiles.
    with ctrl_c_at() as n_lines:
        whole = make()
        before = n_lines[0]
        result = whole.run(TICKS)
    return whole, result, n_lines[0] - before


SHARES = st.lists(st.floats(0, 1), min_size=1, max_size=4)


def check_throughout(check):
    """With drawn stops, and with evenly spaced ones, as the draws may all fall close together."""
    given(SHARES)(check)()
    for share in np.linspace(0, 1, 11):
        check([share])


@pytest.mark.parametrize("setting", TRAININGS.values(), ids=TRAININGS)
def test_a_training_survives_ctrl_c_anywhere(setting):
    def make():
        return Training(*setting(), seed=0, window=7)

    whole, _, n_lines = run_uninterrupted(make)
    stops = set()

    def check(shares):
        cut = play_with_stops(make(), shares, n_lines)
        stops.add(cut.tick)
        if 0 < cut.tick < TICKS:
            pd.testing.assert_frame_equal(cut.history(), make().run(cut.tick).history())
        if cut.tick < TICKS:
            cut.run(TICKS - cut.tick)
        pd.testing.assert_frame_equal(cut.history(), whole.history(), check_exact=True)
        np.testing.assert_equal(
            *([item.state() for item in run.populations] for run in (cut, whole))
        )

    check_throughout(check)
    assert len(stops) > 3


def test_a_simulation_survives_ctrl_c_anywhere():
    def make():
        return Simulation(MinorityGame(n_agents=20, reward_delay=1), PLAYERS, 0, keep_scores=True)

    whole, run, n_lines = run_uninterrupted(make)
    stops = set()

    def check(shares):
        cut = play_with_stops(make(), shares, n_lines)
        stops.add(played := cut.round)
        if played < TICKS:
            np.testing.assert_array_equal(
                cut.run(TICKS - played).attendance, run.attendance[played:]
            )
        np.testing.assert_equal(cut.checkpoint().arrays, whole.checkpoint().arrays)

    check_throughout(check)
    assert len(stops) > 3


def test_ctrl_c_while_compiling_plays_nothing(monkeypatch):
    game = Simulation(MinorityGame(), QLearning(), seed=0)
    with monkeypatch.context() as patch:
        patch.setattr(Program, "prepare", lambda *arguments: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            game.run(20_000)
    assert game.round == 0
    np.testing.assert_array_equal(
        game.run(9).attendance, Simulation(MinorityGame(), QLearning(), 0).run(9).attendance
    )


def test_second_ctrl_c_stops_immediately_and_invalidates_the_run():
    training = Training(*TRAININGS["networks"](), seed=0).run(2)
    record = training.checkpoint()
    with ctrl_c_at() as line_count:
        training.run(TICKS)
    middle = line_count[0] // 2
    with ctrl_c_at(middle, middle + 1), pytest.raises(KeyboardInterrupt):
        training.run(TICKS)
    for use in training.history, training.checkpoint, lambda: training.run(1):
        with pytest.raises(RuntimeError, match="middle of a tick"):
            use()
    training.restore(record)
    assert training.run(1).tick == 3


@given(st.sampled_from(["act", "learn"]), st.integers(0, TICKS - 1))
def test_a_training_survives_an_exception_in_a_users_player(method, moment):
    def make(failing):
        class Flaky(Bandit):
            def join(self, seats):
                population, calls = Bandits(self, seats), iter(range(2 * TICKS))
                sound = getattr(population, method)

                def sometimes(argument):
                    if next(calls) == failing:
                        raise OSError("a passing fault")
                    return sound(argument)

                setattr(population, method, sometimes)
                return population

        players = [(QLearning(), 3), (Flaky(), 2), (Bandit(), 2)]
        return Training(MinorityGame(n_agents=7, max_cycles=5), players, seed=0, window=7)

    cut, whole = make(moment), make(None).run(TICKS)
    with pytest.raises(OSError, match="passing"):
        cut.run(TICKS)
    assert cut.tick == moment
    if method == "learn":
        with pytest.raises(ConfigError, match="play one more"):
            cut.checkpoint()
    np.testing.assert_equal(cut.run(TICKS - moment).checkpoint().arrays, whole.checkpoint().arrays)
