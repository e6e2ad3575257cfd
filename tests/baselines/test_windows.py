"""Behaviour that is specific to Windows, tested with mocks."""

import errno
import io
import subprocess
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pandas as pd
import pytest

from rlmg_agents import QLearning, StorageError, evolve
from rlmg_agents.evolution import loop
from rlmg_agents.runs import files, jobs
from rlmg_baselines import executors
from rlmg_baselines.cli import command, main, simulate
from rlmg_baselines.cli.console import show_table
from rlmg_envs import MinorityGame

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_scratch_folder")]
WINDOWS = SimpleNamespace(platform="win32")


@pytest.fixture
def open_files(monkeypatch):
    """File names that cannot be replaced, with the number of attempts that are denied."""
    denial_counts, replace = {}, Path.replace

    def replace_unless_open(source, target):
        if denial_counts.get(target.name):
            denial_counts[target.name] -= 1
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    monkeypatch.setattr(files, "_RETRY_DELAYS", (0, 0))
    return denial_counts


def test_evolve_finishes_while_its_table_is_open(open_files, monkeypatch):
    monkeypatch.setattr(loop, "_MIN_TABLE_INTERVAL", 0)
    options = {"game": MinorityGame(n_agents=9), "learner": QLearning(), "ticks": 20, "out": "run"}
    evolve(generations=1, **options)
    open_files["generations.csv"] = 1000
    with pytest.warns(UserWarning, match="generations.csv is open in another program"):
        table = evolve(generations=3, **options).table
    pd.testing.assert_frame_equal(pd.read_csv("run/generations.new.csv"), table)
    open_files.clear()
    evolve(generations=3, **options)
    pd.testing.assert_frame_equal(pd.read_csv("run/generations.csv"), table)
    assert not Path("run/generations.new.csv").exists()


def test_replacing_an_open_file_is_retried_and_then_refused(open_files):
    open_files["data"] = 2
    files.write_atomically(Path("data"), "first")
    open_files["data"] = 3
    with pytest.raises(StorageError, match="open in another program"):
        files.write_atomically(Path("data"), "second")
    assert [path.read_text() for path in Path().iterdir()] == ["first"]


def test_waiting_for_jobs_has_a_timeout(monkeypatch):
    timeouts, wait = [], jobs.wait

    def time_out_once(futures, timeout=None, return_when=None):
        timeouts.append(timeout)
        return wait(futures if len(timeouts) > 1 else [], timeout, return_when)

    monkeypatch.setattr(jobs, "wait", time_out_once)
    assert jobs.run_jobs([jobs.Job("job", files.Record)]) == [files.Record()]
    assert len(timeouts) >= 2
    assert all(0 < timeout < 1 for timeout in timeouts)


def test_process_pool_stays_within_61_workers(monkeypatch):
    monkeypatch.setattr(executors, "sys", WINDOWS)
    monkeypatch.setattr(executors, "MAX_THREADS", 128)
    monkeypatch.setattr(executors, "ProcessPoolExecutor", pool_class := Mock())
    with executors.processes():
        assert pool_class.call_args.args[0] == 61


def test_resume_command_has_windows_quotes(monkeypatch):
    monkeypatch.setattr(command, "sys", WINDOWS)
    monkeypatch.setattr(command.Command, "_execute", Mock(side_effect=KeyboardInterrupt))
    Path("my run").mkdir()
    with pytest.raises(KeyboardInterrupt, match=r'rlmg simulate --resume "my run"$'):
        simulate.main(["--out", "my run"])
    arguments = ["runs\\a", "C:\\my runs\\", 'say \\"a b"', ""]
    assert command.quote_arguments(arguments) == subprocess.list2cmdline(arguments)
    assert command.quote_arguments(["R&D", "a=1,2"]) == '"R&D" "a=1,2"'


@pytest.mark.parametrize("encoding", ["cp932", "gbk", "cp1252"])
def test_redirected_output_survives_any_code_page(encoding, monkeypatch):
    def print_results(*arguments, **options):
        show_table(pd.DataFrame({"R²": ["\N{MINUS SIGN}1 ≥ ✓"]}), "R² ≥ 0.9")

    stdout = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr("sys.stdout", stdout)
    monkeypatch.setattr(command.Command, "_execute", print_results)
    assert main(["simulate", "--out", "run"]) == 0
    stdout.seek(0)
    assert "\\u2713" in stdout.read()
