"""Results that were finished still open after an interruption at any file write."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
import pytest

from named_game import NamedGame, RewardCounter
from rlmg_agents import Evolution, QLearning, StorageError, evolve
from rlmg_agents.runs.run_directory import read_settings
from rlmg_baselines import load_run, single_runs
from rlmg_baselines.cli import baseline, main
from rlmg_baselines.report import evolution, html
from rlmg_envs import MinorityGame

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_scratch_folder")]
FORMAT_1 = Path(__file__).parents[1] / "format_1"
CONFIG = Evolution(game=MinorityGame(n_agents=9), learner=QLearning(), ticks=20, generations=2)


@pytest.fixture
def capture_states(monkeypatch):
    """Return a function that runs a command, and yields `run` as a kill at each write would leave it."""
    monkeypatch.setattr(html, "encoded", lambda figure, kind: b"")
    monkeypatch.setattr(evolution, "_FRAMES", 1)
    monkeypatch.setattr(baseline, "processes", lambda: ThreadPoolExecutor(1))
    indices = count()

    def capture(command_line):
        states = []

        def copy_state(*_):
            states.append(shutil.copytree("run", Path(f"state_{next(indices)}")))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", copy_state)
            assert main(command_line.split()) == 0
        copy_state()
        return states

    return capture


def load_table(run_directory):
    result = load_run(run_directory)
    if isinstance(result, list):
        return pd.DataFrame({"seed": result[0].seeds["memory"]})
    return result if isinstance(result, pd.DataFrame) else result.table


def count_checkpoints(run_directory):
    return len(list(Path(run_directory).glob("checkpoints/*.safetensors")))


@pytest.mark.parametrize(
    "command_line",
    [
        "simulate --n-agents 9 --rounds 20",
        "sweep --n-agents 9 --rounds 20 --seeds 1 --grid epsilon=0.1,0.2 --draw sigma",
        "train --game minority_game --n-agents 9 --learner q_learning --ticks 20",
        "baseline --tasks rlmg/MinorityGame-v0 --algorithms scripted --seeds 2",
        pytest.param("reproduce challet_zhang --quick", marks=pytest.mark.slow),
    ],
    ids=lambda command_line: command_line.split()[0],
)
def test_run_opens_from_its_last_checkpoint_on(command_line, capture_states):
    states = capture_states(f"{command_line} --out run")
    expected = load_table("run")
    states += capture_states(f"{command_line.split()[0]} --resume run")
    states += capture_states("report run")
    unfinished = [state for state in states if count_checkpoints(state) < count_checkpoints("run")]
    assert 2 <= len(unfinished) < len(states) - 6
    for state in states[len(unfinished) :]:
        pd.testing.assert_frame_equal(load_table(state), expected)
    for state in unfinished:
        with pytest.raises(StorageError, match=r"unfinished|holds no run"):
            load_run(state)
    assert main([*command_line.split(), "--out", str(unfinished[-1])]) == 0
    pd.testing.assert_frame_equal(load_table(unfinished[-1]), expected)


def test_killed_evolve_command_opens_every_finished_generation(capture_states):
    classes = "--game named_game:NamedGame --learner named_game:RewardCounter --species _a"
    states = capture_states(f"evolve {classes} --ticks 2 --generations 1 --out run")
    states += capture_states("evolve --resume run --generations 3")
    expected, finished_counts = load_table("run"), set()
    for state in states:
        if finished_count := len(list(state.glob("checkpoints/r00_*"))):
            pd.testing.assert_frame_equal(load_table(state), expected[: 2 * finished_count])
            finished_counts.add((finished_count, read_settings(state).generations))
            if (finished_count, read_settings(state).generations) == (2, 3):
                partly_extended = state
    assert finished_counts == {(1, 1), (1, 3), (2, 3), (3, 3)}
    assert main(["report", str(partly_extended)]) == 0
    assert len(pd.read_csv(partly_extended / "generations.csv")) == 4
    assert main(["evolve", "--resume", "run", "--generations", "1"]) == 0
    pd.testing.assert_frame_equal(load_table("run"), expected)


def test_evolution_whose_game_holds_a_function_has_a_report(capture_states):
    class CallbackGame(NamedGame):
        callback: Any = None

        def worlds(self, n_worlds=1):
            self.callback()
            return super().worlds(n_worlds)

    game = CallbackGame(callback=lambda: None)
    evolve(game=game, learner=RewardCounter(), species=["_a"], generations=1, ticks=1, out="run")
    capture_states("report run")
    assert "evolution_scores" in str(list(Path("run/figures").iterdir()))


def test_outdated_sweep_opens_while_it_is_redone(capture_states):
    shutil.copytree(FORMAT_1 / "sweep", "run")
    old_table = load_table("run")
    states = capture_states("sweep --resume run --draw sigma")
    for state in states[:-1]:
        pd.testing.assert_frame_equal(load_table(state), old_table)
    assert not load_table("run").equals(old_table)
    assert main(["sweep", "--resume", str(states[2]), "--draw", "sigma"]) == 0
    pd.testing.assert_frame_equal(load_table(states[2]), load_table("run"))


@pytest.mark.parametrize("write_index", range(10))
def test_ctrl_c_at_each_write_of_an_extension(write_index, monkeypatch):
    config = CONFIG.replace(replicates=2)
    expected = evolve(config, generations=4).table
    finished = evolve(config, out="run").table
    write_indices = count()

    def interrupt(file_descriptor):
        if next(write_indices) == write_index:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", interrupt)
        with pytest.raises(KeyboardInterrupt):
            evolve(config, generations=4, out="run")
    for table in load_table("run"), pd.read_csv("run/generations.csv"):
        pd.testing.assert_frame_equal(
            table.query("generation < 2").reset_index(drop=True), finished
        )
    pd.testing.assert_frame_equal(evolve(config, out="run").table, finished)
    pd.testing.assert_frame_equal(evolve(config, generations=4, out="run").table, expected)


def test_abandoned_extension_keeps_its_finished_generations():
    def interrupt(done, total):
        if done == 5:
            raise KeyboardInterrupt

    expected = evolve(CONFIG, generations=5)
    evolve(CONFIG, generations=3, out="run")
    with pytest.raises(KeyboardInterrupt):
        evolve(CONFIG, generations=1000, out="run", progress=interrupt)
    assert read_settings(Path("run")).generations == 1000
    assert load_run("run").learner() == expected.learner()
    pd.testing.assert_frame_equal(
        evolve(CONFIG, generations=3, out="run").table, expected.table[:27]
    )
    pd.testing.assert_frame_equal(load_table("run"), expected.table)
    assert read_settings(Path("run")).generations == 5


def test_resumed_simulation_keeps_its_episode_ends(capture_states, monkeypatch, capsys):
    monkeypatch.setattr(single_runs, "CHECKPOINT_SECONDS", -1)
    states = capture_states("simulate --n-agents 9 --rounds 20 --max-cycles 2 --out run")
    assert "over 5 episode ends" in capsys.readouterr().out
    assert main(["simulate", "--resume", str(states[2])]) == 0  # After the first checkpoint.
    for state in Path("run"), states[2]:
        assert load_run(state).episode_ends.tolist() == list(range(2, 21, 2))
        episodes = pd.read_csv(state / "attendance.csv").episode
        assert episodes.tolist() == [index // 2 for index in range(20)]
