"""Large records, memory shared by concurrent jobs, and the notice of compilation."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rlmg_agents.runs.files import Record, StorageError
from rlmg_agents.runs.jobs import Job, run_jobs
from rlmg_agents.runs.progress import Reporting
from rlmg_envs import ConfigError
from rlmg_envs.base import limits
from rlmg_envs.base.terminal import compilation_times
from rlmg_envs.compiled.jit import kernel


def test_record_with_a_header_over_100_mb_reads_back(tmp_path):
    path, name = tmp_path / "record", "x" * 100_000_001
    Record({"count": 3}, {name: np.arange(3)}).write(path)
    record = Record.read(path)
    path.unlink()
    assert (record.facts, record.arrays[name].tolist()) == ({"count": 3}, [0, 1, 2])


def test_every_corrupted_byte_is_detected_or_harmless(tmp_path):
    path, values = tmp_path / "record", np.arange(6.0).reshape(2, 3)
    Record({"count": 3}, {"values": values}).write(path)
    content, detected_count = path.read_bytes(), 0
    for offset in range(len(content)):
        for replacement in b"9", b"-", b"\xff":
            path.write_bytes(content[:offset] + replacement + content[offset + 1 :])
            try:
                record = Record.read(path)
            except StorageError:
                detected_count += 1
            else:
                assert record.facts == {"count": 3}
                np.testing.assert_array_equal(record.arrays["values"], values, strict=True)
    assert detected_count > 2.9 * len(content)


class MockMemory:
    """400 MB, of which a job's allocations never show as resident."""

    def __init__(self, job_count):
        self.allocations, self.peak_bytes = {}, 0
        self._all_started = threading.Barrier(job_count)
        self._started = set()

    def run_job(self, index, requests):
        is_first_attempt = index not in self._started
        self._started.add(index)
        if is_first_attempt:
            self._all_started.wait(60)
        try:
            for byte_count in requests:
                limits.require_memory(byte_count, "a table", "use fewer")
                self.allocations[index] = self.allocations.get(index, 0) + byte_count
                self.peak_bytes = max(self.peak_bytes, sum(list(self.allocations.values())))
                threading.Event().wait(0.02)  # Lets the other jobs overlap with this one.
            return Record({"index": index})
        finally:
            self.allocations.pop(index, None)


@pytest.fixture
def run_four_jobs(monkeypatch):
    monkeypatch.setattr(limits, "memory_left", lambda: 400e6)
    monkeypatch.setattr(limits.gc, "collect", lambda: None)

    def run(requests):
        memory = MockMemory(4)
        jobs = [Job(str(n), lambda n=n: memory.run_job(n, requests)) for n in range(4)]
        with ThreadPoolExecutor(4) as executor:
            records = run_jobs(jobs, executor=executor)
        assert [record.facts["index"] for record in records] == [0, 1, 2, 3]
        return memory.peak_bytes

    return run


@pytest.mark.parametrize("requests", [[260e6], [150e6], [90e6, 90e6, 200e6]])
def test_concurrent_jobs_stay_within_the_memory_limit(requests, run_four_jobs):
    assert sum(requests) <= run_four_jobs(requests) <= 400e6


def test_job_that_cannot_fit_alone_is_refused(run_four_jobs):
    with pytest.raises(ConfigError, match=r"a table would need about 0\.5 GB"):
        run_four_jobs([500e6])


def test_jobs_that_fit_together_overlap(monkeypatch):
    monkeypatch.setattr(limits, "memory_left", lambda: 400e6)
    barrier = threading.Barrier(4)

    def reserve_and_wait():
        limits.require_memory(90e6, "a table", "use fewer")
        return Record({"arrival": barrier.wait(60)})

    with ThreadPoolExecutor(4) as executor:
        records = run_jobs([Job(str(n), reserve_and_wait) for n in range(4)], executor=executor)
    assert {record.facts["arrival"] for record in records} == {0, 1, 2, 3}


def test_nested_job_does_not_wait_for_its_parent(monkeypatch):
    monkeypatch.setattr(limits, "memory_left", lambda: 400e6)

    def run_nested(depth):
        limits.require_memory(300e6, "a table", "use fewer")
        return run_jobs([Job("job", lambda: run_nested(depth - 1))])[0] if depth else Record()

    assert run_nested(2) == Record()


class Terminal(io.StringIO):
    def isatty(self):
        return True


def increment(value):
    return value + 1


@pytest.mark.parametrize(("stream_class", "expected_count"), [(Terminal, 1), (io.StringIO, 0)])
def test_compilation_is_announced_once(stream_class, expected_count, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr("sys.stderr", stream := stream_class())
    compilation_times.clear()
    assert [kernel(increment)(1) for _ in range(2)] == [2, 2]
    assert stream.getvalue().count("compiling") == stream.getvalue().count("\n") == expected_count


def test_estimate_excludes_compile_time(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    monkeypatch.setattr("sys.stderr", stream := Terminal())
    with Reporting(True, "runs") as report:
        report(0, 100)
        clock[0] += 30
        compilation_times.append(clock[0])
        report(1, 100)
        clock[0] += 1
        report(2, 100)
    assert "2/100 [00:01<01:38" in stream.getvalue()
