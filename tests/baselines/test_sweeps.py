import multiprocessing
import os
import socket
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rlmg_agents import QLearning, evolve, simulate
from rlmg_baselines import analysis, load_run
from rlmg_baselines.cli import main
from rlmg_baselines.executors import cluster
from rlmg_baselines.options import adjusted
from rlmg_baselines.sweeps import Group, Trial, sweep
from rlmg_envs import ConfigError, Drifting, MinorityGame, Pinned, Strategies

LOCAL = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
GRID = {"epsilon": np.array([0.1, 0.5]), "n_agents": [50, 101]}


def test_a_row_can_be_redone_from_its_seed():
    row = sweep(GRID, rounds=200, alpha=0.9).iloc[-1]
    run = simulate(
        MinorityGame(n_agents=101), QLearning(alpha=0.9, epsilon=0.5), 200, seed=int(row.seed)
    )
    assert row.sigma == analysis.sigma(run.attendance[100:], 50.5)


def test_seeds_depend_on_the_point_alone():
    whole = sweep(GRID, rounds=200)
    part = sweep({"n_agents": [101], "epsilon": [0.9, 0.1]}, rounds=200, seeds=2)
    assert len(whole.merge(part)) == 2
    assert whole.seed.nunique() == 12
    assert not set(whole.seed) & set(sweep(GRID, rounds=200, seed=1).seed)


def test_only_missing_points_are_redone(tmp_path):
    played = []

    def last_round(trial, seed):
        played.append(seed)
        return {
            "last": trial.play(seed).attendance[-1, 0],
            "first_rounds": trial.play(seed).attendance[:3],
        }

    first = sweep(GRID, rounds=50, measure=last_round, out=tmp_path)
    next((tmp_path / "checkpoints").iterdir()).unlink()
    again = sweep(GRID, rounds=50, measure=last_round, out=tmp_path, assume_unchanged=True)
    pd.testing.assert_frame_equal(again, first)
    assert len(played) == 13
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "sweep.csv"), first.drop(columns="first_rounds")
    )


def test_options_find_their_owner():
    trial = Trial(
        players=[
            Group(player=Strategies(), share=0.5),
            Group(player=Drifting()),
            Group(player=Drifting(), count=1),
        ]
    )
    changed = adjusted(
        trial, {"memory": 5, "players.0.memory": 2, "period": 9, "players.2.p": 0.7, "share": 0.1}
    )
    assert (changed.game.memory, changed.players[0].player.memory) == (5, 2)
    assert adjusted(trial, {"memory": 5}).players[0].player.memory == 5
    assert adjusted(Trial(), {"memory": 5}).players[0].player.memory is None
    assert [(g.player.p, g.player.period) for g in changed.players[1:]] == [(0.2, 9), (0.7, 9)]
    assert adjusted(changed, {"memory": 5}).play(0).group_attendance[0].sum(axis=1).tolist() == [
        10,
        90,
        1,
    ]
    with pytest.raises(ConfigError, match="did you mean 'period'"):
        adjusted(trial, {"perod": 1})


def test_a_path_overrules_a_bare_name():
    def epsilon(trial, seed):
        return {"played": trial.players[0].player.epsilon}

    path, bare = {"players.0.epsilon": [0.5, 0.9]}, {"epsilon": [0.01]}
    for grid in path | bare, bare | path:
        assert sweep(grid, measure=epsilon, seeds=1).played.tolist() == [0.5, 0.9]


@pytest.mark.parametrize(
    "make", [pd.Series, pd.Index, np.array, iter, tuple, lambda xs: dict.fromkeys(xs).keys()]
)
def test_any_collection_is_an_axis(make):
    epsilons = np.linspace(0, 1, 101).tolist()
    table = sweep({"epsilon": make(epsilons)}, seeds=1, measure=lambda trial, seed: {})
    assert table.epsilon.tolist() == epsilons


def test_a_grid_over_schedules_or_over_players():
    schedules = [(), ((5, (90, 11)),), [[5, np.array([11, 90])], [9, [20, 81]]]]
    table = sweep({"capacity_schedule": schedules}, rounds=600, seeds=1)
    np.testing.assert_allclose(table.mean_attendance, [50, 90, 20], atol=8)
    table = sweep({"player": [Pinned(), Pinned(resource=1)]}, rounds=10, seeds=1)
    assert table[["player", "mean_attendance"]].to_numpy().tolist() == [
        ["Pinned", 101],
        ["Pinned(resource=1)", 0],
    ]


def test_an_option_may_need_the_grid_to_take_effect():
    table = sweep({"epsilon_decay": [0.5]}, epsilon=1, epsilon_min=0.9, rounds=200, seeds=1)
    assert table.volatility.item() == pytest.approx(0.25, abs=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"grid": {"epsilon": [0.1, 2]}}, "epsilon=2"),
        ({"grid": {"epsilon": [0.1, 0.2, 0.1]}}, "the same run"),
        ({"grid": {"players.0.alpha": [0.1], "alpha": [0.2, 0.3]}}, "the same run"),
        ({"grid": {"count": [101, 102]}}, "do not sum to"),
        ({"grid": {"epsilon": [0.1]}, "epsilon": 0.2}, "overruled by the grid"),
        ({"grid": [0.1]}, "give a dict"),
        ({"grid": {}, "player": QLearning}, "give a config"),
        ({"grid": {}, "game": "forage"}, "give a game's settings"),
        ({"grid": {}, "species": "fox"}, "unknown species"),
        ({"grid": {}, "out": "table.csv"}, "must be a directory"),
    ],
)
@pytest.mark.usefixtures("in_scratch_folder")
def test_a_bad_grid_is_refused_before_anything_is_written(call, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        sweep(**{"out": "run"} | call)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("result", "message"), [(1.0, "a dict"), ({"seed": 1}, "labels the runs")])
def test_invalid_measure_result_is_refused(result, message):
    with pytest.raises(ConfigError, match=message):
        sweep({}, measure=lambda trial, seed: result)


def test_any_executor_gives_the_same_numbers():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pd.testing.assert_frame_equal(
            sweep(GRID, rounds=200, executor=pool), sweep(GRID, rounds=200)
        )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def dask_cluster(tmp_path):
    """A real scheduler and two workers on loopback, working in a separate directory."""
    port, home = free_port(), tmp_path / "elsewhere"
    address = f"tcp://127.0.0.1:{port}"
    home.mkdir()
    commands = [
        ["scheduler", "--port", str(port)],
        *[["worker", address, "--nthreads", "1", "--no-nanny"]] * 2,
    ]
    members = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *item, *LOCAL], cwd=home, stderr=subprocess.DEVNULL
        )
        for item in commands
    ]
    from distributed import Client

    try:
        with Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, members[1]
    finally:
        for member in members:
            member.kill()
            member.wait()


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_local_numbers(dask_cluster, tmp_path):
    address, victim = dask_cluster
    flags = [
        "--n-agents",
        "2000",
        "--rounds",
        "20000",
        "--grid",
        "epsilon=0.1:0.8:8",
        "--seeds",
        "5",
    ]
    remote = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "rlmg_baselines",
            "sweep",
            *flags,
            "--scheduler",
            address,
            "--out",
            tmp_path / "remote",
        ]
    )
    while remote.poll() is None and len(list(tmp_path.glob("remote/checkpoints/*"))) < 6:
        time.sleep(0.01)
    victim.kill()
    assert len(list(tmp_path.glob("remote/checkpoints/*"))) < 40
    assert remote.wait(120) == 0
    assert main(["sweep", *flags, "--out", str(tmp_path / "local")]) == 0
    assert (tmp_path / "remote/sweep.csv").read_bytes() == (
        tmp_path / "local/sweep.csv"
    ).read_bytes()

    options = {"generations": 2, "ticks": 20, "replicates": 2, "inherit_weights": True}
    with cluster(address) as executor:
        pd.testing.assert_frame_equal(
            evolve(executor=executor, **options).table, evolve(**options).table
        )


def test_a_scheduler_without_rlmg_is_a_clear_error(capsys, tmp_path):
    (site := tmp_path / "site").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "rlmg" not in entry.name:
            (site / entry.name).symlink_to(entry)
    port, how = free_port(), {"cwd": site, "env": os.environ | {"PYTHONPATH": str(site)}}
    line = [sys.executable, "-S", "-m", "dask", "scheduler", "--port", str(port), *LOCAL]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, **how) as scheduler:
        try:
            assert any("Scheduler at" in item for item in scheduler.stderr)
            assert main(["sweep", "--scheduler", f"tcp://127.0.0.1:{port}"]) == 2
        finally:
            scheduler.kill()
    (message,) = capsys.readouterr().err.strip().splitlines()
    assert "install it there" in message


def test_an_unreachable_scheduler_is_a_clear_error(capsys, tmp_path):
    assert (
        main(
            [
                "sweep",
                "--scheduler",
                f"tcp://127.0.0.1:{free_port()}",
                "--out",
                str(tmp_path / "run"),
            ]
        )
        == 2
    )
    assert "no Dask scheduler answered" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def echo(trial, seed):
    return {"twice": 2 * seed, "digits": np.arange(seed % 3)}


def test_bundled_runs_load_in_order(tmp_path):
    def run(directory):
        return sweep(
            {"epsilon": [0.1, 0.2, 0.3]}, seeds=501, measure=echo, out=tmp_path / directory
        )

    table = run("many")
    assert (table.twice == 2 * table.seed).all()
    assert table.digits.map(len).tolist() == (table.seed % 3).tolist()
    files = sorted((tmp_path / "many/checkpoints").iterdir())
    assert len(files) == 501
    files[7].unlink()
    pd.testing.assert_frame_equal(run("many"), table)
    pd.testing.assert_frame_equal(load_run(tmp_path / "many"), table)


def test_run_directory_with_unbundled_checkpoints_opens(tmp_path, monkeypatch):
    table = sweep({"epsilon": [0.1]}, seeds=12, measure=echo, out=tmp_path)
    monkeypatch.setattr("rlmg_agents.runs.jobs._MAX_FILES", 4)
    pd.testing.assert_frame_equal(load_run(tmp_path), table)
