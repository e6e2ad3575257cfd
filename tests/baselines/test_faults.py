"""Kills, interrupts, full disks, damaged files and clashing runs lose nothing."""

import errno
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.numpy

from rlmg_agents import Evolution, StorageError, evaluate, evolve, load
from rlmg_agents.runs.run_directory import RunDirectory, read_settings
from rlmg_baselines import single_runs
from rlmg_baselines.cli import main
from rlmg_envs import PredatorPrey

pytestmark = pytest.mark.integration

TINY = Evolution(game=PredatorPrey(n_hawks=3, n_mice=3, world_size=6), generations=3, ticks=20)
FORMAT_1 = Path(__file__).parents[1] / "format_1"


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "rlmg_baselines", *map(str, arguments)],
        stderr=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
    )


def wait_for(process, directory, pattern, count=1):
    while len(list(directory.glob(pattern))) < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def read_contents(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


def test_a_killed_evolution_resumes_to_the_same_bytes(tmp_path):
    flags = [
        "--generations",
        12,
        "--ticks",
        60,
        "--replicates",
        2,
        "--world-size",
        9,
        "--inherit-weights",
    ]
    killed = tmp_path / "killed"
    for pattern, count in ("run.json", 1), ("checkpoints/*", 5), ("champions/*", 21):
        process = (
            start("evolve", "--resume", killed)
            if killed.exists()
            else start("evolve", *flags, "--out", killed)
        )
        wait_for(process, killed, pattern, count)
        process.kill()
        process.communicate()
    assert len(list(killed.glob("checkpoints/r*"))) < 24
    evolve(read_settings(killed), out=killed)
    evolve(read_settings(killed), out=tmp_path / "whole")
    assert read_contents(killed) == read_contents(tmp_path / "whole")


@pytest.mark.parametrize(
    "flags",
    [["sweep", "--rounds", 10**7, "--n-agents", 10**5], ["evolve", "--ticks", 10**6]],
    ids=lambda flags: flags[0],
)
def test_ctrl_c_stops_a_compiled_loop_and_prints_the_resume_command(flags, tmp_path):
    process = start(*flags, "--out", tmp_path / "my run")
    wait_for(process, tmp_path, "*/run.json")
    time.sleep(2)
    process.send_signal(signal.SIGINT)
    message = process.communicate(timeout=60)[1]  # The jobs themselves would take many minutes.
    assert process.returncode == 130
    assert f"rlmg {flags[0]} --resume '{tmp_path / 'my run'}'" in message
    assert "Traceback" not in message


@pytest.mark.parametrize(
    ("flags", "result"),
    [
        (
            ["simulate", "--rounds", "300", "--players", "strategies:0.5", "q_learning"],
            "attendance.csv",
        ),
        (
            ["train", "--ticks", "100", "--n-hawks", "2", "--world-size", "6", "--species", "hawk"],
            "hawk.safetensors",
        ),
    ],
    ids=["simulate", "train"],
)
def test_single_run_resumes_from_its_checkpoint(flags, result, tmp_path, monkeypatch, capsys):
    assert main([*flags, "--out", str(tmp_path / "whole")]) == 0
    keep, kept = RunDirectory.save_checkpoint, []

    def keep_then_fail(directory, name, *record):
        keep(directory, name, *record)
        kept.append(name)
        if len(kept) == 4:
            raise OSError("power cut")

    monkeypatch.setattr(single_runs, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(RunDirectory, "save_checkpoint", keep_then_fail)
    assert main([*flags, "--out", str(tmp_path / "cut")]) == 2
    assert main(["report", str(tmp_path / "cut")]) == 2
    assert "unfinished" in capsys.readouterr().err
    assert main([flags[0], "--resume", str(tmp_path / "cut")]) == 0
    assert (tmp_path / "cut" / result).read_bytes() == (tmp_path / "whole" / result).read_bytes()


@pytest.mark.parametrize("writes_left", [1, 2, 4, 7])
def test_full_disk_leaves_earlier_results_intact(writes_left, tmp_path, monkeypatch):
    allowance = iter(range(writes_left))

    def fsync(file):
        if next(allowance, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(StorageError, match="No space left"):
            evolve(TINY, out=tmp_path / "full")
    assert not list(tmp_path.rglob("*.partial"))
    evolve(TINY, out=tmp_path / "full")
    evolve(TINY, out=tmp_path / "whole")
    assert read_contents(tmp_path / "full") == read_contents(tmp_path / "whole")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a stored file ran code",)


DAMAGE = {
    "truncated": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "one bit flipped": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    "foreign": lambda data: safetensors.numpy.save({"weight": np.zeros(3)}),
    "pickle": lambda data: pickle.dumps(Trap()),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_checkpoint_is_named_and_can_be_redone(damage, tmp_path):
    evolve(TINY, out=tmp_path)
    whole, victim = read_contents(tmp_path), tmp_path / "checkpoints/r00_g001.safetensors"
    victim.write_bytes(damage(victim.read_bytes()))
    damaged = read_contents(tmp_path)
    with pytest.raises(StorageError, match=r"r00_g001\.safetensors is damaged"):
        evolve(TINY, out=tmp_path)
    assert read_contents(tmp_path) == damaged
    victim.unlink()
    evolve(TINY, out=tmp_path)
    assert read_contents(tmp_path) == whole


def test_worker_processes_end_with_a_killed_parent():
    script = (
        "import os, time; from rlmg_baselines.executors import processes\n"
        "with processes() as pool:\n"
        "    print(pool.submit(os.getpid).result(), flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        try:
            # The pipe closes only when every process that inherited it has gone.
            assert parent.communicate(timeout=60)[0] == b""
        finally:
            with suppress(psutil.NoSuchProcess):
                worker.kill()


def test_a_checkpoint_from_another_run_is_refused(tmp_path):
    for seed in 0, 1:
        evolve(TINY, seed=seed, out=tmp_path / str(seed))
    shutil.copy(tmp_path / "1/checkpoints/r00_g002.safetensors", tmp_path / "0/checkpoints")
    with pytest.raises(StorageError, match="another run"):
        evolve(TINY, out=tmp_path / "0")


def test_other_runs_and_other_files_are_never_overwritten(tmp_path, capsys):
    evolve(TINY, out=tmp_path / "run")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/generations.csv").write_text("mine")
    before = read_contents(tmp_path)
    for arguments, message in (
        (["evolve", "--resume", tmp_path / "run", "--ticks", 21], "ticks was 20, and is now 21"),
        (
            ["evolve", "--resume", tmp_path / "run", "--n-mice", 4],
            "game.n_mice was 3, and is now 4",
        ),
        (["sweep", "--out", tmp_path / "run"], "other settings"),
        (["sweep", "--resume", tmp_path / "run"], "another command's run"),
        (["evolve", "--out", tmp_path / "notes"], "already holds generations.csv"),
    ):
        assert main(list(map(str, arguments))) == 2
        assert message in capsys.readouterr().err
    assert read_contents(tmp_path) == before


def test_two_processes_cannot_write_one_run(tmp_path):
    with RunDirectory(tmp_path, TINY):
        second = start("evolve", "--resume", tmp_path)
        assert "another process is writing" in second.communicate()[1]
    assert second.returncode == 2


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 99, "settings": {}}))
    with pytest.raises(StorageError, match="has format 99"):
        evolve(TINY, out=tmp_path)


def test_agents_of_format_1_keep_playing():
    champion = load(FORMAT_1 / "evolve/champions/r00_g001_hawk.safetensors")
    assert evaluate(PredatorPrey(), {"hawk": champion}, 5, seed=0).tick == 5
