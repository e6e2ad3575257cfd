"""Every point of a sweep has its own label, in the table, the CSV file and the stored run."""

import shutil
from pathlib import Path

import networkx
import numpy as np
import pandas as pd
import pytest

from rlmg_agents import QLearning, StorageError, train
from rlmg_baselines import draw_sweep, load_run
from rlmg_baselines.cli import main
from rlmg_baselines.sweeps import Group, Trial, rewards, sweep
from rlmg_envs import ConfigError, MinorityGame, Pinned

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
GRAPHS = [networkx.cycle_graph(20), networkx.complete_graph(20), networkx.star_graph(19)]


def make_payoffs():
    return [lambda loads, scale=scale: -scale * loads for scale in (1, 2, 3)]


def make_snapshots():
    return [train(MinorityGame(), QLearning(), 2, seed=seed).trained() for seed in range(3)]


def describe_trial(trial, seed):
    return {"player_count": trial.game.n_agents}


@pytest.mark.parametrize(
    ("axis", "make_values", "expected_labels"),
    [
        ("network", lambda: GRAPHS, ["Graph[0]", "Graph[1]", "Graph[2]"]),
        ("network", lambda: [networkx.to_scipy_sparse_array(GRAPHS[0])], ["csr_array"]),
        ("network", lambda: [None, "ring"], ["none", "ring"]),
        ("payoff", make_payoffs, ["lambda[0]", "lambda[1]", "lambda[2]"]),
        ("player", make_snapshots, ["Snapshot[0]", "Snapshot[1]", "Snapshot[2]"]),
        ("capacities", lambda: [(40, 61), (61, 40), None], ["[40, 61]", "[61, 40]", "none"]),
        ("players.0.observation", lambda: [None, "none"], ["none[0]", "none[1]"]),
    ],
)
def test_each_value_is_a_group(axis, make_values, expected_labels):
    table = sweep({axis: make_values()}, seeds=2, measure=describe_trial, out="run")
    for source in table, pd.read_csv("run/sweep.csv"):
        assert source.groupby(axis).size().to_dict() == dict.fromkeys(expected_labels, 2)
    pd.testing.assert_frame_equal(load_run("run"), table)
    assert len(draw_sweep(table).axes[0].get_xticks()) == len(expected_labels)


def test_labels_index_the_axis():
    def get_payoff(trial, seed):
        return {"value": trial.game.payoff(1)}

    sweep({"payoff": make_payoffs()}, seeds=1, measure=get_payoff, out="run")
    assert load_run("run").set_index("payoff").value.to_dict() == {
        f"lambda[{index}]": -1 - index for index in range(3)
    }


def test_none_among_numbers_leaves_the_numbers():
    table = sweep({"temperature": [None, 0.5]}, seeds=1, measure=describe_trial)
    assert table.groupby("temperature").size().to_dict() == {"none": 1, 0.5: 1}


def test_sweep_on_a_fixed_graph_loads_and_reports():
    trial = Trial(game=MinorityGame(network=GRAPHS[0]))
    table = sweep({"reward_delay": [0, 1]}, trial, measure=describe_trial, out="run")
    pd.testing.assert_frame_equal(load_run("run"), table)
    assert main(["report", "run"]) == 0
    shutil.rmtree("run/checkpoints")
    with pytest.raises(StorageError, match="unfinished"):
        load_run("run")


def test_axis_named_like_a_column_is_refused():
    class Seeded(Pinned):
        seed: int = 0

    trial = Trial(players=[Group(player=Seeded())])
    with pytest.raises(ConfigError, match="grid='seed' is also a column"):
        sweep({"seed": [1, 2]}, trial, measure=describe_trial)
    table = sweep({"players.seed": [1, 2]}, trial, seeds=1, measure=describe_trial)
    assert table["players.seed"].tolist() == [1, 2]


def test_built_in_measure_resumes_by_name(capsys):
    command_line = "sweep --n-agents 9 --rounds 20 --measure fates --draw gini --out run"
    assert main(command_line.split()) == 0
    expected = load_run("run")
    min(Path("run/checkpoints").iterdir()).unlink()
    assert main(["sweep", "--resume", "run", "--draw", "gini"]) == 0
    pd.testing.assert_frame_equal(load_run("run"), expected)
    assert "per agent and tick: mean_payoff." in capsys.readouterr().out


def test_only_built_in_measures_have_units():
    grid = {"epsilon": [0.1, 0.2]}
    built_in = sweep(grid, rounds=20, seeds=1, measure=rewards)
    assert built_in.plot().axes[0].get_ylabel() == "reward\n(per agent and tick)"
    custom = sweep(grid, seeds=1, measure=lambda trial, seed: {"reward": 1})
    assert custom.plot().axes[0].get_ylabel() == "reward"


def test_array_axis_keeps_its_dtype():
    class Weighted(Pinned):
        weights: np.ndarray = np.zeros(2)

    def get_item_size(trial, seed):
        return {"item_size": trial.players[0].player.weights.itemsize}

    grid = {"weights": np.eye(2, dtype=np.int8)}
    table = sweep(grid, Trial(players=[Group(player=Weighted())]), measure=get_item_size, out="run")
    assert table.groupby("weights").item_size.max().to_dict() == {"[1, 0]": 1, "[0, 1]": 1}
    pd.testing.assert_frame_equal(load_run("run"), table)
