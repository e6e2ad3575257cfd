"""Each command, as a user runs it."""

import re
from dataclasses import replace
from importlib import import_module

import pandas as pd
import pygame
import pytest
from PIL import Image

from rlmg_agents import DQN, QLearning, load, simulate, train
from rlmg_agents.runs.run_directory import read_settings
from rlmg_agents.runs.settings import to_json
from rlmg_agents.training.figures import training_figure
from rlmg_baselines.cli import COMMANDS, main, watch
from rlmg_baselines.sb3.baselines import OURS
from rlmg_envs import Fleer, MinorityGame, PredatorPrey

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_scratch_folder")]


def rlmg(line, *more):
    return main([*line.split(), *map(str, more)])


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help(name, capsys):
    with pytest.raises(SystemExit) as stop:
        rlmg(f"{name} --help")
    assert stop.value.code == 0
    assert f"usage: rlmg {name}".strip() in capsys.readouterr().out


def test_simulate_is_the_python_call(tmp_path):
    out = tmp_path / "résultats d'été"
    assert (
        rlmg(
            "simulate --n-agents 60 --n-resources 3 --capacities 10 20 30 --epsilon 0.3 "
            "--rounds 50 --seed 7 --out",
            out,
        )
        == 0
    )
    run = simulate(
        MinorityGame(n_agents=60, n_resources=3, capacities=(10, 20, 30)),
        QLearning(epsilon=0.3),
        50,
        seed=7,
    )
    assert (
        pd.read_csv(out / "attendance.csv", index_col=0).to_numpy().tolist()
        == run.attendance.tolist()
    )


TOML = """\
# Learners among drifters, café au lait
n-agents = 50
rounds = 40

[[players]]
kind = "q_learning"
share = 0.4

[[players]]
kind = "drifting"
p = 0.3

[grid]
epsilon = [0.1, 0.2]
payoff = ["binary", "signed"]
"""


def test_flags_and_a_windows_file_give_the_same_sweep(tmp_path):
    (tmp_path / "my sweep.toml").write_text(TOML, "utf-8-sig", newline="\r\n")
    assert rlmg("sweep --rounds 60 --out a --config", "my sweep.toml") == 0
    assert (
        rlmg(
            "sweep --n-agents 50 --rounds 60 --players q_learning:0.4 drifting --p 0.3 "
            "--grid epsilon=0.1:0.2:2 payoff=binary,signed --out b"
        )
        == 0
    )
    assert (tmp_path / "a/sweep.csv").read_text() == (tmp_path / "b/sweep.csv").read_text()
    assert len(pd.read_csv(tmp_path / "a/sweep.csv")) == 12


def test_train_evaluate_and_watch(tmp_path):
    assert (
        rlmg("train --species hawk --others mouse=fleer --ticks 50 --hidden 8 --no-double --out t")
        == 0
    )
    assert load("t/hawk.safetensors").options[0] == to_json(DQN.tuned(hidden=[8], double=False))
    assert rlmg("evaluate --players hawk=t/hawk.safetensors --ticks 100 --out e") == 0
    scores = pd.read_csv("e/scores.csv").set_index(["species", "measure"])["mean"]
    assert scores["hawk", "reward"] == pytest.approx(scores["mouse", "captures"])
    assert (
        rlmg("watch --players hawk=t/hawk.safetensors --focus hawk_0 --ticks 5 --out hawks.gif")
        == 0
    )
    with Image.open("hawks.gif") as film:
        assert film.n_frames == 5


@pytest.mark.parametrize(
    ("flags", "metric"),
    [
        ("--learner ppo", "entropy"),
        ("--learner self_play --learner.learner dqn --scripted 0.5 --stand-in random", "q_value"),
    ],
)
def test_both_species_learn_in_one_command(flags, metric):
    assert rlmg(f"train {flags} --hidden 8 --n-worlds 8 --n-cones 2 --ticks 70 --out t") == 0
    history = pd.read_csv("t/history.csv")
    assert set(history.dropna(subset=metric).species) == {"hawk", "mouse"}
    assert rlmg("evaluate --n-cones 2 --ticks 2 --players mouse=t/mouse.safetensors") == 0


def test_tensorboard_holds_the_history_once():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    line = "train --game minority_game --learner q_learning --ticks 1010 --tensorboard --out t"
    assert rlmg(line) == rlmg(line) == 0
    history, log = pd.read_csv("t/history.csv"), EventAccumulator("t/tensorboard", {"tensors": 0})
    assert {"reward/player", "skill/player"} <= set(log.Reload().Tags()["tensors"])
    for tag in log.Tags()["tensors"]:
        logged = {item.step: make_ndarray(item.tensor_proto) for item in log.Tensors(tag)}
        assert len(logged) == len(log.Tensors(tag))
        assert logged == pytest.approx(dict(history.set_index("tick")[tag.split("/")[0]].dropna()))


def test_the_training_figure_draws_no_curve_twice():
    history = train(PredatorPrey(), {}, 300, seed=0, window=100).history()
    figure, caption = training_figure(history)
    assert [len(axes.lines) for axes in figure.axes] == [1]
    assert "mouse's reward is minus hawk's reward" in caption


@pytest.mark.parametrize(
    "lines",
    ['"players.1.p" = 0.9', "players.1.p = 0.9", "[grid]\nplayers.1.p = [0.9]", "grid.p = [0.9]"],
)
def test_a_path_in_a_file(lines, tmp_path):
    (tmp_path / "paths.toml").write_text(f'payoff = "Binary"\nrounds = 100\n{lines}')
    assert rlmg("sweep --players q_learning:0 drifting --config paths.toml --out run") == 0
    assert pd.read_csv("run/sweep.csv").mean_attendance.mean() == pytest.approx(91, abs=1)


def test_a_sweep_by_species_measures_each():
    line = "sweep --game predator_prey --rounds 400 --seeds 1 --players hawk=chaser mouse=random"
    assert rlmg(f"{line} --grid players.1.player=random,fleer --out run") == 0
    row = pd.read_csv("run/sweep.csv").set_index("players.1.player").loc["Fleer"]
    played = train(PredatorPrey(), {"mouse": Fleer()}, 400, int(row.seed), window=200)
    assert row.hawk_reward == pytest.approx(played.totals()[1, 0, :10].mean() / 200)
    assert row.hawk_reward == pytest.approx(row.mouse_captures)


def test_arrow_keys_steer(monkeypatch):
    keys, headings = [pygame.K_LEFT, pygame.K_LEFT, pygame.K_RIGHT, pygame.K_UP], []

    def show(window, frame):
        headings.append(matches[0].worlds.headings[0, 11])
        if keys:
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=keys.pop(0)))

    matches, training = [], watch.Training
    monkeypatch.setattr(
        watch, "Training", lambda *arguments: matches.append(training(*arguments)) or matches[0]
    )
    monkeypatch.setattr(watch.Window, "show", show)
    assert rlmg("watch --steer mouse_1 --ticks 5") == 0
    assert (pd.Series(headings).diff().round()[1:] % 360).tolist() == [20, 20, 340, 0]


GENES = """
[[genes]]
name = "layers"
high = 2

[[genes]]
name = "n_step"
low = 1
high = 3
step = 1
integer = true
"""


def test_evolve_takes_genes_from_a_file_and_holds_a_given_option(tmp_path):
    (tmp_path / "genes.toml").write_text(GENES)
    assert (
        rlmg(
            "evolve --game forage --generations 2 --ticks 10 --batch-size 7 --config genes.toml --out run"
        )
        == 0
    )
    table = pd.read_csv("run/generations.csv")
    assert (len(table), set(table.layers), set(table.batch_size), set(table.n_step)) == (
        2 * 16,
        {2},
        {7},
        {1, 2, 3},
    )
    assert read_settings(tmp_path / "run").game != PredatorPrey()


@pytest.mark.slow
def test_every_baseline_runs_on_every_task(tmp_path):
    assert rlmg("baseline --steps 1200 --seeds 1 --out run") == 0
    table = pd.read_csv("run/baselines.csv")
    assert len(table.dropna().groupby(["task", "algorithm"])) == 4 * (len(OURS) + 3)
    assert len(list(tmp_path.glob("run/tensorboard/*/events.*"))) == 4 * 3
    for who in (
        "run/agents/Forage-v0_sb3_PPO_0.safetensors",
        "PPO:run/agents/Forage-v0_sb3_PPO_0.zip",
    ):
        assert rlmg(f"evaluate --game forage --ticks 10 --players mouse={who}") == 0


def test_the_demo_and_its_rebuilt_report(tmp_path, capsys):
    assert rlmg("demo --quick --out demo") == 0
    assert "reproduced" not in capsys.readouterr().out
    assert not (tmp_path / "demo/claims.csv").exists()
    report = tmp_path / "demo/report.html"
    page = report.read_text("utf-8")
    assert len(re.findall('src="data:image', page)) == 7
    assert not re.search('(src|href)="(?!data:|#)', page)
    report.unlink()
    assert rlmg("report demo") == 0
    assert report.read_text("utf-8") == page


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evlove", "did you mean 'evolve'"),
        ("evolve --generatons 3", "did you mean '--generations'"),
        ("evolve --ticks", "expected one argument"),
        ("evolve --ticks 0", "ticks=0"),
        ("evolve --game forrage", "did you mean 'forage'"),
        ("evolve --game forage --n-hawks 3", "unknown option 'n_hawks'"),
        ("evolve --resume nowhere", "holds no run"),
        ("evolve --walls (0,0,33,33)", "no free position"),
        ("simulate --epsilon nan", "finite"),
        ("simulate --epsilon 0,5", "decimals with a point"),
        ("simulate --n-agents 1e11", "GB of memory"),
        ("simulate --observation history --memory 60", "GB of memory"),
        ("simulate --rounds 5 --discard 5", "leaves none"),
        ("simulate --players strategy", "did you mean 'strategies'"),
        ("simulate --config missing.toml", "missing.toml"),
        ("simulate --config broken.toml", "line 1"),
        ("simulate --config empty.toml", "holds no options"),
        ("simulate --config kindless.toml", "has no kind"),
        ("simulate --config wide.toml", "save it as UTF-8"),
        ("sweep --grid epsilom=1,2", "did you mean 'epsilon'"),
        ("sweep --grid epsilon=0.5,2", "epsilon=2"),
        ("sweep --grid epsilon=0:1", "LOW:HIGH:COUNT"),
        ("sweep --grid epsilon", "NAME=VALUE"),
        ("sweep --grid epsilon=0:1:9999 alpha=0:1:9999", "runs; give"),
        ("sweep --grid memory=1,4,12", "observation"),
        ("sweep --grid epsilon=0.1 epsilon=0.9", "given twice"),
        ("sweep --grid epsilon=0.1,0.1", "the same run"),
        ("sweep --grid epsilon=0.1 --epsilon 0.2", "overruled"),
        ("sweep --out table.csv", "must be a directory"),
        ("simulate --rounds 9 --rounds 8", "given twice"),
        ("simulate --config twice.toml", "given twice"),
        ("simulate --game nowhere:Game", "no module nowhere"),
        ("simulate --game json:Game", "unknown name in json"),
        ("simulate --game rlmg_envs:Random", "not a game"),
        ("train --learner chaser", "unknown learner"),
        ("train --others hawk=chaser hawk=random", "given twice"),
        ("train --others hawk=chaser mouse=random", "no species to learn"),
        ("train --species hawk --others hawk=chaser", "that species learns"),
        ("watch --out x.mp4", "a .gif file"),
        ("evaluate --out scores.json", "a .csv file"),
        ("train --species fox", "unknown species 'fox'"),
        ("train --learning-rate 1e9 --ticks 50 --out diverged", "diverged"),
        ("train --out broken.toml", "broken.toml"),
        ("evaluate --players hawk=broken.toml", "damaged"),
        ("evaluate --players hawk=PPO:broken.toml", "not an SB3"),
        ("watch --focus hawk_10", "unknown agent"),
        ("baseline --tasks Hawk-v0", "did you mean 'rlmg/Hawk-v0'"),
        ("reproduce phaze", "did you mean 'phase'"),
        ("report .", "holds no run"),
    ],
)
def test_usage_error_prints_one_message(line, message, tmp_path, capsys):
    (tmp_path / "broken.toml").write_text("epsilon = 0,5")
    (tmp_path / "twice.toml").write_text("n-agents = 9\nn_agents = 7")
    (tmp_path / "empty.toml").write_text("")
    (tmp_path / "kindless.toml").write_text("[[players]]\nshare = 1")
    (tmp_path / "wide.toml").write_text("epsilon = 0.5", "utf-16")
    assert rlmg(line) == 2
    (error_output,) = capsys.readouterr().err.strip().splitlines()
    assert message in error_output
    assert not list(tmp_path.glob("runs/*/run.json"))


ODD_WORDS = "nan", "-1", "0", "1e999", "9" * 30, "", "[1,[2]]", "{1:2}", "a=b", "1j", "b'x'"
ODD_TOML = "inf", "-1", "true", '"x"', "[]", "[1, 'a']", "[[1]]", "{a=1}", "[{a=1}]", "2027-01-02"


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "report"])
def test_no_value_of_any_flag_or_key_gives_a_traceback(name, tmp_path, monkeypatch):
    """Up to the settings; test_bad_input.py takes it from there."""
    module = import_module(f"rlmg_baselines.cli.{name}")
    monkeypatch.setattr(module, "main", replace(module.main, run=lambda settings, context: None))
    parser = module.main._create_parser([])
    monkeypatch.setattr(type(module.main), "_create_parser", lambda command, arguments: parser)
    statuses = set()
    for flag in set(re.findall(r"^  (--[\w-]+)", parser.format_help(), re.MULTILINE)) - {
        "--scheduler"
    }:
        for word in ODD_WORDS:
            statuses.add(main([name, f"{flag}={word}"]))
        for value in ODD_TOML:
            (tmp_path / "odd.toml").write_text(f"{flag[2:]} = {value}")
            statuses.add(main([name, "--config", "odd.toml"]))
    assert statuses == {0, 2}
