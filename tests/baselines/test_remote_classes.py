"""Classes of a script or notebook work on Dask, in a spawn pool and in AsyncVectorEnv."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from rlmg_baselines.executors import _require_same_release

pytestmark = pytest.mark.integration

LEARNER = """
import numpy as np
from rlmg_agents import Gene, Learner, Learners, evaluate, evolve
from rlmg_baselines import load_run
from rlmg_envs import MinorityGame

class Threshold(Learner):
    level: float = 0.5
    genes = (Gene(name="level", low=0, high=1, step=0.2),)

    def join(self, seats):
        return Thresholds(self, seats)

class Thresholds(Learners):
    def act(self, observations):
        return (self.rng.random(self.seats.shape) < self.config.level).astype(int)

    def learn(self, transition):
        pass

    def arrays(self):
        return {"unused": np.zeros((1, 1))}

def compare_with_threads(executor):
    game, original_method = MinorityGame(n_agents=9), Thresholds.act
    options = {"game": game, "learner": Threshold(), "generations": 2, "ticks": 20}
    results = evolve(**options), evolve(**options, executor=executor, out="run"), load_run("run")
    assert all(result.table.equals(results[0].table) for result in results)
    rewards = [evaluate(game, item.champion(), 20, seed=0).totals().tolist() for item in results]
    assert rewards[0] == rewards[1] == rewards[2]
    assert Thresholds.act is original_method
"""
DASK = """
import subprocess, sys
from distributed import Client, LocalCluster
from rlmg_baselines.executors import cluster

with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as scheduler:
    address = scheduler.scheduler_address
    flags = "--nthreads=1 --no-nanny --no-dashboard --host=127.0.0.1 --dashboard-address=127.0.0.1:0"
    worker = subprocess.Popen([sys.executable, "-m", "dask", "worker", address, *flags.split()])
    try:
        with Client(address) as client:
            client.wait_for_workers(1, timeout=120)
        with cluster(address) as executor:
            compare_with_threads(executor)
    finally:
        worker.kill()
"""
SPAWN_POOL = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
    compare_with_threads(pool)
"""
ASYNC_VECTOR_ENV = """
import gymnasium
from rlmg_envs import MinorityGame, register

@register
class Small(MinorityGame):
    n_agents: int = 9

results = []
for mode, options in ("sync", {}), ("async", {"context": "spawn"}):
    env = gymnasium.make_vec("rlmg/Small-v0", 1, mode, options)
    env.reset(seed=0)
    results.append([env.step([1])[1].item() for _ in range(20)])
    env.close()
assert results[0] == results[1] and len(set(results[0])) > 1
"""


@pytest.mark.slow
def test_champion_of_a_script_class_evolved_on_dask_plays(tmp_path):
    (tmp_path / "experiment.py").write_text(LEARNER + DASK)
    subprocess.run([sys.executable, "experiment.py"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "source", [LEARNER + SPAWN_POOL, ASYNC_VECTOR_ENV], ids=["pool", "AsyncVectorEnv"]
)
def test_notebook_class_works_in_a_spawned_process(source, tmp_path):
    # As in a notebook, __main__ has no file for a child process to import.
    subprocess.run([sys.executable, "-c", source], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("results", "message"),
    [({"version": "0.1.0"}, "one has 0.1.0"), ({"hash_sources": "0"}, "different source code")],
)
def test_cluster_with_another_release_is_refused(results, message, monkeypatch):
    def version(name):
        return "0.3.0"

    def run(function, argument):
        return {"worker": results.get(function.__name__) or function(argument)}

    monkeypatch.setattr("rlmg_baselines.executors.version", version)
    client = SimpleNamespace(run=run, run_on_scheduler=lambda function, value: function(value))
    with pytest.raises(ConnectionError, match=message):
        _require_same_release(client, "tcp://scheduler")
