"""Snapshots, files, specs and worker processes get the class that the user gave them."""

import json
import multiprocessing
import pickle
import sys
import types
from concurrent.futures import ProcessPoolExecutor

import gymnasium
import numpy as np
import pytest

from rlmg_agents import Learner, Learners, StorageError, evaluate, load, train
from rlmg_agents.runs.portable import PortableCall
from rlmg_agents.runs.run_directory import RunDirectory
from rlmg_agents.runs.settings import from_json, to_json
from rlmg_agents.runs.sources import digest_sources, list_changed_sources
from rlmg_baselines import load_run
from rlmg_baselines.saved import Saved
from rlmg_baselines.sweeps import Group, sweep
from rlmg_envs import ConfigError, MinorityGame, Pinned
from rlmg_envs.base.config import Config

GAME = MinorityGame(n_agents=9)


def create_learner_class(action):
    class FixedPolicy(Learners):
        def act(self, observations):
            return np.full(self.seats.shape, action)

        def learn(self, transition):
            pass

        def arrays(self):
            return {"unused": np.zeros((1, 1))}

    class Fixed(Learner):
        def join(self, seats):
            return FixedPolicy(self, seats)

    return Fixed


def add_opponents(player):
    """The player earns 1 if it alone takes resource 1, and else 0."""
    return [(player, 1), (Pinned(resource=0), None)]


def evaluate_reward(player):
    return evaluate(GAME, add_opponents(player), 1, seed=0).totals().item(0)


def test_classes_from_one_factory_play_distinct_code(tmp_path):
    learners = []
    for action in 0, 1:
        learners.append(create_learner_class(action)())
        training = train(GAME, add_opponents(learners[-1]), 1, seed=0)
        training.population().save(tmp_path / f"{action}.safetensors")
    assert list(map(evaluate_reward, learners)) == [0, 1]
    assert [evaluate_reward(load(tmp_path / f"{action}.safetensors")) for action in (0, 1)] == [
        0,
        1,
    ]


def test_stored_name_that_matches_none_of_several_classes_is_refused():
    classes = [create_learner_class(action) for action in (0, 1)]
    data = json.loads(json.dumps(to_json(classes[0]())))
    assert evaluate_reward(from_json(data)) == 0
    with pytest.raises(ConfigError, match="several different classes are named"):
        from_json(data | {"kind.digest": "0" * 16})


def test_stored_class_is_superseded_by_an_edit_and_not_by_a_loop_iteration(monkeypatch):
    notebook = types.ModuleType("edited_notebook")
    monkeypatch.setitem(sys.modules, notebook.__name__, notebook)
    notebook.Config, notebook.classes = Config, []
    cell = "for index in 0, 1:\n class Part(Config):\n  K = index\n  def get(self): return self.K"
    exec(cell + "\n classes.append(Part)", vars(notebook))
    stored = json.loads(json.dumps(to_json([cls() for cls in notebook.classes])))
    assert [part.get() for part in from_json(stored)] == [0, 1]
    exec("class Part(Config):\n def get(self): return 5", vars(notebook))
    assert [part.get() for part in from_json(stored)] == [5, 5]


class Experiment(Config):
    parts: tuple = ()


def test_classes_with_one_name_are_separate_sources():
    def get_sources(*actions):
        return digest_sources(
            Experiment(parts=[create_learner_class(item)() for item in actions]), {}
        )

    assert not list_changed_sources(get_sources(0, 1), get_sources(0, 1))
    assert list_changed_sources(get_sources(0, 1), get_sources(2, 1))
    assert list_changed_sources(get_sources(0, 1), get_sources(0, 2))


ACTION = 0


class Opponent(Learner):
    def join(self, seats):
        return create_learner_class(ACTION)().join(seats)


@pytest.mark.parametrize("open_file", [load, lambda path: Saved(file=path)], ids=["load", "Saved"])
def test_class_of_a_saved_opponent_is_a_source(open_file, tmp_path, monkeypatch):
    path = tmp_path / "opponent.safetensors"
    population = train(GAME, add_opponents(Opponent()), 1, seed=0).population()
    population.config = Opponent()
    population.save(path)
    settings = Experiment(parts=[open_file(path)])
    before = digest_sources(settings, {})
    monkeypatch.setitem(globals(), "ACTION", 1)
    assert "parts.0" in " ".join(list_changed_sources(before, digest_sources(settings, {})))


def test_environment_behind_a_gymnasium_id_is_a_source(monkeypatch):
    def get_sources(reward):
        spec = gymnasium.envs.registration.EnvSpec("Own-v0", lambda: reward)
        monkeypatch.setitem(gymnasium.registry, "Own-v0", spec)
        return digest_sources(Experiment(parts=["Own-v0", "CartPole-v1", "rlmg/Hawk-v0"]), {})

    assert not list_changed_sources(get_sources(1), get_sources(1))
    assert list_changed_sources(get_sources(1), get_sources(2)) == ["parts.0 has changed"]


class Biased(Pinned):
    table: np.ndarray = np.zeros(2)


def test_run_with_earlier_digests_resumes_only_if_assumed_unchanged(tmp_path):
    settings = Experiment(parts=[Biased()])
    with RunDirectory(tmp_path, settings):
        manifest = json.loads((tmp_path / "run.json").read_text())
    manifest["sources"] = dict.fromkeys(manifest["sources"], "0123456789abcdef")
    manifest["settings"]["parts"][0]["table"] = {"kind": "Absent", "name": "ndarray"}
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(StorageError, match=r"earlier rlmg.*assume_unchanged"):
        RunDirectory(tmp_path, settings).__enter__()
    with RunDirectory(tmp_path, settings, assume_unchanged=True) as run_directory:
        assert run_directory.path == tmp_path


def measure_table(trial, seed):
    return {"total": trial.players[0].player.table.sum()}


def test_array_option_is_swept_resumed_and_loaded(tmp_path):
    def run_sweep(*tables):
        options = {"players": [Group(player=Biased())], "seeds": 1, "measure": measure_table}
        return sweep({"table": tables}, game=GAME, out=tmp_path, **options)

    tables = np.zeros(2), np.ones((2, 2)), np.arange(3)
    result = run_sweep(*tables)
    assert result.total.tolist() == [0, 4, 3]
    assert result.seed.nunique() == 3
    assert result.equals(run_sweep(*tables))
    assert result.equals(load_run(tmp_path))
    with pytest.raises(StorageError, match="other settings"):
        run_sweep(*tables[:2], np.arange(1, 4))


def test_class_without_a_module_reaches_a_spawned_worker_and_is_not_replaced():
    learner_class = create_learner_class(1)
    original_method = learner_class.join
    job = PortableCall(lambda: to_json(learner_class()))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(job).result()
    assert result == to_json(learner_class())
    assert learner_class.join is original_method


def test_job_that_cannot_be_pickled_is_refused():
    generator = (index for index in range(2))
    with pytest.raises(ConfigError, match=r"another process.*generator"):
        pickle.dumps(PortableCall(lambda: next(generator)))
