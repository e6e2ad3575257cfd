"""A run directory returns its own results or none, and every earlier format opens."""

import functools
import json
import re
import shutil
import subprocess
import sys
import threading
import tracemalloc
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from gymnasium import spaces

from rlmg_agents import QLearning, StorageError, evolve, load, simulate, train
from rlmg_agents.runs.files import Record
from rlmg_agents.runs.run_directory import RunDirectory, read_settings
from rlmg_baselines import load_run
from rlmg_baselines.cli import main
from rlmg_baselines.cli import train as train_command
from rlmg_baselines.sweeps import Group, Trial, sweep
from rlmg_envs import ConfigError, MinorityGame, Pinned, Random
from rlmg_envs.base.code import digest

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_scratch_folder")]
TESTS = Path(__file__).parents[1]
MINORITY_GAME = MinorityGame(n_agents=9)
SMALL = {"rounds": 10, "seeds": 1}


def rlmg(line):
    return main(line.split())


@pytest.fixture
def module(monkeypatch, tmp_path):
    """Writes a user's module, as if for a new process."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def write(name, source):
        Path(f"{name}.py").write_text(source)
        names.add(name)
        for item in names:
            sys.modules.pop(item, None)
        sys.path_importer_cache.clear()

    yield write
    for name in names:
        sys.modules.pop(name, None)


def defined(source):
    names = {"__name__": "notebook"}
    exec(source, names)
    return names["f"]


EDITS = {
    "a constant": "def f(trial, seed): return {'x': VALUE}",
    "a global": "K = VALUE\ndef f(trial, seed): return {'x': K}",
    "a default": "def f(trial, seed, k=VALUE): return {'x': k}",
    "a closure": "f = (lambda k: lambda trial, seed: {'x': k})(VALUE)",
    "a helper": "def g(): return VALUE\ndef f(trial, seed): return {'x': g()}",
    "an array": "import numpy\nK = numpy.full(9999, VALUE)\nf = lambda t, s: {'x': K[5000]}",
    "an attribute": "def f(trial, seed): return {'x': f.k}\nf.k = VALUE",
    "a partial": "import functools\nf = functools.partial(lambda k, t, s: {'x': k}, VALUE)",
    "an object": "class F:\n  def __call__(self, t, s): return vars(self)\nf = F(); f.x = VALUE",
    "a file": "open('k.txt', 'w').write('VALUE')\nf = lambda t, s: {'x': int(np.loadtxt('k.txt'))}",
    "an option's default": "from rlmg_envs import Pinned\nclass P(Pinned):\n  resource: int = VALUE"
    "\nf = lambda t, s: {'x': P().resource}",
}


@pytest.mark.parametrize("source", EDITS.values(), ids=EDITS)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_an_edited_measure_never_gets_the_old_numbers(source):
    def run(value, **more):
        measure = defined("import numpy as np\n" + source.replace("VALUE", str(value)))
        return sweep({}, measure=measure, out="run", **SMALL, **more).x.item()

    assert run(1) == run(1) == 1
    with pytest.raises(StorageError, match=r"measure has changed.*assume_unchanged"):
        run(2)
    assert run(2, assume_unchanged=True) == 1


def test_a_module_that_a_function_imports_is_part_of_it(module):
    def f():
        from elsewhere import K

        return K

    result = []
    for value in 1, 1, 2:
        module("elsewhere", f"K = {value}")
        result.append(digest(f))
    assert result[0] == result[1] != result[2]


def test_wrapper_of_a_library_function_is_user_code():
    wrap = functools.wraps(np.testing.assert_equal)
    assert digest(wrap(lambda: 1)) != digest(wrap(lambda: 2))


def test_sampling_a_space_leaves_its_digest():
    space = spaces.Discrete(3)
    before = digest(space)
    space.sample()
    assert before == digest(space) != digest(spaces.Discrete(4))


def test_unhashable_code_needs_assume_unchanged():
    lock = threading.Lock()

    def measure(trial, seed):
        with lock:
            return {"x": 1}

    sweep({}, measure=measure, out="run", **SMALL)
    with pytest.raises(StorageError, match="cannot be compared"):
        sweep({}, measure=measure, out="run", **SMALL)
    assert sweep({}, measure=measure, out="run", assume_unchanged=True, **SMALL).x.item() == 1


def test_a_measure_that_fails_at_once_can_be_corrected():
    with pytest.raises(ZeroDivisionError):
        sweep({}, measure=lambda trial, seed: {"x": 1 / 0}, out="run", **SMALL)
    assert sweep({}, measure=lambda trial, seed: {"x": 1}, out="run", **SMALL).x.item() == 1


def test_a_new_version_of_a_game_is_another_run(monkeypatch, capsys):
    assert rlmg("simulate --rounds 9 --out run") == 0
    assert json.loads(Path("run/run.json").read_text())["rlmg"] == version("rlmg")
    monkeypatch.setattr(MinorityGame, "version", MinorityGame.version + 1)
    assert rlmg("simulate --resume run") == 2
    assert "MinorityGame was at version" in capsys.readouterr().err
    assert rlmg("report run") == rlmg("simulate --resume run --assume-unchanged") == 0


def test_an_overwritten_opponent_makes_a_new_run(capsys):
    small = "--learner q_learning --bins 1 --n-cones 2 --ticks 9"
    line = f"train {small} --others hawk=h.safetensors"
    for seed in 0, 1:
        assert rlmg(f"train {small} --seed {seed} --out hawks{seed}") == 0
        shutil.copy(f"hawks{seed}/hawk.safetensors", "h.safetensors")
        assert rlmg(line) == rlmg(line) == 0
        assert len(list(Path("runs").iterdir())) == seed + 1
        assert rlmg(f"{line} --out named") == 2 * seed
    assert "others.hawk.file has changed" in capsys.readouterr().err


def test_user_class_may_share_a_built_in_name():
    theirs = defined("from rlmg_envs import Pinned\nclass Random(Pinned): pass\nf = Random")

    trial = Trial(players=[Group(player=theirs(resource=1), count=3), Group(player=Random())])
    sweep({}, trial, out="run", **SMALL)
    assert [type(item.player) for item in read_settings(Path("run")).trial.players] == [
        theirs,
        Random,
    ]


def test_opening_a_run_imports_nothing(module, capsys):
    module("trap", "raise SystemExit('a stored file ran code')")
    assert rlmg("simulate --rounds 9 --out run") == 0
    manifest = Path("run/run.json")
    manifest.write_text(manifest.read_text().replace('"QLearning"', '"trap:Rule"'))
    Path("file.toml").write_text('players = "trap:Rule"')
    for line in "report run", "simulate --resume run", "simulate --config file.toml":
        assert rlmg(line) == 2
        assert "--import trap" in capsys.readouterr().err


def test_a_stored_run_never_unpickles_an_sb3_model(capsys):
    shutil.copytree(TESTS / "format_1/train_among_others", "run")
    manifest = Path("run/run.json")
    manifest.write_text(manifest.read_text().replace('"fleer"', '"PPO:trap.zip"'))
    assert rlmg("train --resume run") == 2
    assert "give it again" in capsys.readouterr().err


USER_CODE = """
import numpy as np
from gymnasium import spaces
from rlmg_agents import Learner, Learners
from rlmg_envs import Game, GameWorlds

class Slots(Game):
    prize: float = 1.0
    "What the last lever pays."
    bias: float = 0.0

    def worlds(self, n_worlds=1):
        return Casino(self, n_worlds, {"gambler": 2}, 3)

class Casino(GameWorlds):
    observation_space = spaces.Discrete(1)
    def arrays(self): return {}
    def _state(self): return np.zeros((self.n_worlds, 1))
    def _begin(self, keys): return np.zeros((self.n_worlds, 2), int)
    def _advance(self, actions): return 0 * actions, self.game.prize * (actions == 2)

class Habit(Learner):
    lever: int = 0
    bias: float = 0.0

    def join(self, seats):
        return Habits(self, seats)

class Habits(Learners):
    def __init__(self, config, seats):
        super().__init__(config, seats)
        self.won = np.zeros(seats.shape)
    def arrays(self): return {"won": self.won}
    def act(self, observations): return np.full(self.seats.shape, self.config.lever)
    def learn(self, transition): self.won += transition.rewards

class Table(Slots):
    players: int = 1

    def worlds(self, n_worlds=1):
        return Casino(self, n_worlds, {"gambler": 2}, self.players)

class Stubborn(Habit):
    lever: int

def doubled(trial, seed):
    return {"twice": 2 * trial.game.prize}
"""


def test_every_command_takes_a_users_classes(module, capsys):
    module("own", USER_CODE)
    game = "--game own:Slots --prize 3"
    assert rlmg(f"train {game} --learner own:Habit --lever 2 --ticks 50 --out t") == 0
    assert load("t/gambler.safetensors").arrays["won"].tolist() == [[150, 150]]
    assert rlmg(f"evaluate {game} --players gambler=t/gambler.safetensors --out e.csv") == 0
    assert pd.read_csv("e.csv")["mean"].tolist() == [3000, 3]
    assert rlmg(f"simulate {game} --players own:Habit --lever 1 --rounds 4 --out s") == 0
    assert load_run("s").attendance.tolist() == [[0, 2, 0]] * 4
    short = "--rounds 4 --seeds 1"
    assert (
        rlmg(f"sweep {game} --players own:Habit:0.5 pinned --grid lever=0,2 {short} --out w") == 0
    )
    assert load_run("w")[["group_0_reward", "group_1_reward"]].to_numpy().tolist() == [
        [0, 0],
        [3, 0],
    ]
    assert rlmg(f"sweep {game} --measure own:doubled {short} --out m") == 0
    assert load_run("m").twice.item() == 6
    assert rlmg("sweep --resume m") == 2
    assert rlmg("sweep --resume m --measure own:doubled") == rlmg("report m") == 0
    with pytest.raises(SystemExit):
        rlmg(f"watch {game} --help")
    assert "What the last lever pays. [1.0]" in capsys.readouterr().out
    assert rlmg(f"train {game} --learner own:Habit --bias 1") == 2
    assert "write game.bias or learner.bias" in capsys.readouterr().err
    assert rlmg(f"train {game} --learner own:Habit --learner.bias 1 --ticks 2 --out b") == 0
    assert (read_settings(Path("b")).game.bias, read_settings(Path("b")).learner.bias) == (0, 1)


def test_help_copes_with_a_class_that_has_no_source(capsys):
    kept = defined("from rlmg_envs import Pinned\nclass f(Pinned):\n  zeal: int = 3\n  'Zeal.'")
    with pytest.raises(SystemExit):
        rlmg("simulate --help")
    assert re.search(rf"--zeal X +\[{kept().zeal}\]", capsys.readouterr().out)


def test_a_users_option_may_have_no_default_or_a_commands_name(module):
    module("own", USER_CODE)
    line = "simulate --game own:Table --game.players 4 --players own:Stubborn --lever 3 --rounds 2"
    assert rlmg(f"{line} --out run") == 0
    assert load_run("run").attendance.tolist() == [[0, 0, 0, 2]] * 2


def test_resume_command_works_in_a_new_process_until_the_code_changes(module, monkeypatch):
    module("own", USER_CODE)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, "save_checkpoint", interrupt)
        with pytest.raises(KeyboardInterrupt, match="--resume run --import own") as stop:
            train_command.main("--game own:Slots --learner own:Habit --ticks 9 --out run".split())  # noqa: SIM905
    advice = str(stop.value).partition("rlmg ")[2]
    # -P leaves the current directory off the path, as the installed command does.
    line = [sys.executable, "-P", "-m", "rlmg_baselines", *advice.split()]
    assert subprocess.run(line, capture_output=True).returncode == 0
    module("own", USER_CODE.replace("actions == 2", "actions == 1"))
    assert rlmg(advice) == 2
    assert rlmg("report run --game own:Slots") == 0


def test_a_checkpoint_is_written_without_a_copy_and_in_the_standard_format():
    big = np.random.default_rng(0).random((2000, 2000))
    arrays = {"big": big, "strided": big[::2].T, "flags": big[0] > 0.5, "none": big[:0]}
    arrays |= {"one": np.array(7, np.uint16), "odd": np.arange(3, dtype=np.int8)}
    tracemalloc.start()
    Record({"a": 1}, arrays).write(Path("file"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < big.nbytes / 10
    for read in Record.read(Path("file")).arrays, safetensors.numpy.load_file("file"):
        for name, array in arrays.items():
            np.testing.assert_array_equal(read[name], array, strict=True)
    with pytest.raises(ConfigError, match="only real numbers"):
        Record({}, {"words": np.array(["a"])}).write(Path("other"))


def read_files(directory):
    return {
        path: (path.stat().st_mtime_ns, path.read_bytes()) for path in Path(directory).rglob("*.*")
    }


def load_stored_run(directory):
    before = read_files(directory)
    result = load_run(directory)
    assert read_files(directory) == before
    return result


def test_load_run_gives_what_a_python_call_returned():
    def measure(trial, seed):
        return {"series": trial.play(seed).attendance, "x": 1 / 3}

    table = sweep({"player": [Pinned(), Random()]}, measure=measure, out="sweep", **SMALL)
    pd.testing.assert_frame_equal(load_stored_run("sweep"), table, check_exact=True)
    evolved = evolve(game=MINORITY_GAME, learner=QLearning(), generations=2, ticks=9, out="evolve")
    pd.testing.assert_frame_equal(load_stored_run("evolve").table, evolved.table, check_exact=True)
    assert digest(load_stored_run("evolve").champion("player")) == digest(
        evolved.champion("player")
    )
    min(Path("sweep/checkpoints").iterdir()).unlink()
    with pytest.raises(StorageError, match="unfinished"):
        load_run("sweep")


def test_load_run_of_a_command_equals_the_python_call():
    assert rlmg("simulate --n-agents 9 --players random:0.34 q_learning --rounds 30 --out a") == 0
    run = simulate(MINORITY_GAME, [(Random(), 3), (QLearning(), None)], 30, seed=0, wealth=False)
    assert digest(load_stored_run("a")) == digest(run)
    assert (
        rlmg("train --game minority_game --n-agents 9 --learner q_learning --ticks 50 --out b") == 0
    )
    whole = train(MINORITY_GAME, QLearning(), 70, seed=0, window=2)
    np.testing.assert_array_equal(load_stored_run("b").run(20).totals(), whole.totals())


def test_importing_the_package_is_cheap():
    script = "import sys, rlmg_baselines.cli; print({'numba', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


STORED = sorted(path.parent for path in TESTS.glob("format_*/*/run.json"))


@pytest.mark.parametrize("run", STORED, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_stored_run_shows_its_stored_numbers(run):
    shutil.copytree(run, "run")
    assert load_stored_run("run") is not None
    (table,) = Path("run").glob("*.csv")
    table.unlink()
    assert rlmg("report run") == 0
    stored = pd.read_csv(run / table.name)
    pd.testing.assert_frame_equal(pd.read_csv(table)[stored.columns], stored)


@pytest.mark.parametrize("name", ["sweep", "sweep_of_unused"])
def test_resuming_a_format_1_sweep_recomputes_changed_measures(name, capsys):
    shutil.copytree(TESTS / "format_1" / name, "run")
    old, first = pd.read_csv("run/sweep.csv"), min(Path("run/checkpoints").iterdir())
    outdated = first.read_bytes()
    assert rlmg("sweep --resume run") == 0
    new = pd.read_csv("run/sweep.csv")
    pd.testing.assert_frame_equal(new[["seed", "sigma"]], old[["seed", "sigma"]])
    assert not np.isclose(new.omega, old.omega).any()
    first.write_bytes(outdated)  # As if it had been stopped halfway.
    assert rlmg("report run") == 2
    assert "unfinished" in capsys.readouterr().err


def test_studies_of_format_1_keep_their_report_and_verdicts(capsys):
    shutil.copytree(TESTS / "format_1/studies/reproduce", "run")
    before = read_files("run")
    (section,) = load_run("run")
    assert [claim.measured for claim in section.claims][1:] == ["M = 6"]
    assert section.tables["challet_zhang_memory"].seed.nunique() == 4
    assert rlmg("report run") == 0
    assert before.items() <= read_files("run").items()
    assert rlmg("reproduce --resume run") == 2
    assert "Reproduction was at version 0" in capsys.readouterr().err


def test_format_1_sweep_with_a_user_measure_needs_assume_unchanged():
    def last_round(trial, seed):
        return {"last": trial.play(seed).attendance[-1, 0]}

    shutil.copytree(TESTS / "format_1/sweep_of_measure", "run")
    old = pd.read_csv("run/sweep.csv")
    call = functools.partial(
        sweep, {"epsilon": [0.5]}, seeds=2, rounds=40, n_agents=9, measure=last_round, out="run"
    )
    with pytest.raises(StorageError, match="measure was not recorded"):
        call()
    pd.testing.assert_frame_equal(call(assume_unchanged=True), old)
