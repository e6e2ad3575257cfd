"""Species names stay text in paths, CSV files and figures, and reward tables name their units."""

import csv
import io
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

from named_game import NAMES, NamedGame, RewardCounter
from rlmg_agents import evolve, load, train
from rlmg_agents.evolution.trials import Trials
from rlmg_agents.runs.escaping import format_csv, make_file_stems
from rlmg_agents.runs.run_directory import RunDirectory
from rlmg_agents.training.figures import tracks_figure
from rlmg_baselines import load_run
from rlmg_baselines.cli import main
from rlmg_baselines.report.evolution import tabulate_first_and_last, trials_figure
from rlmg_baselines.sweeps import Group, Trial, sweep

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_scratch_folder")]


def get_rendered_text(figure):
    """Return all the text that a figure draws. Text that is parsed as mathtext is split up."""
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    return svg.getvalue()


def find_formulas(path):
    cells = [cell for row in csv.reader(Path(path).read_text().splitlines()) for cell in row]
    return [cell for cell in cells if cell.startswith("=")]


def test_file_stems_are_portable_and_distinct():
    kept = ["hawk", "wolf pack", "v1.2", "species_0", "鷹"]
    replaced = ["../up", "C:\\x", "a/b", "a:b", "CON", "nul.x", "Ant", "ant", "", ".", "x" * 300]
    stems = make_file_stems(kept + replaced)
    assert [stems[name] for name in kept] == kept
    assert len({stem.casefold() for stem in stems.values()}) == len(stems)
    for name in replaced:
        assert stems[name].replace("_", "").isalnum()
        assert 8 <= len(stems[name]) < 50


def test_csv_escapes_formulas_and_leaves_numbers():
    table = pd.DataFrame(
        {"=name": ["@a", "-b", "c"], "value": [-1.5, 2, 3], "mixed": [-1, "+x", 2]}
    )
    assert format_csv(table) == "'=name,value,mixed\n'@a,-1.5,-1\n'-b,2.0,'+x\nc,3.0,2\n"


def test_train_and_evaluate_commands(tmp_path, capsys):
    game = "--game named_game:NamedGame --ticks 4"
    assert main(f"train {game} --learner named_game:RewardCounter --out a/b/c/run".split()) == 0
    assert "mean_reward: per agent and tick" in capsys.readouterr().out
    saved = list(tmp_path.rglob("*_*.safetensors"))
    assert {path.parent for path in saved} == {tmp_path / "a/b/c/run"}
    assert sorted(load(path).arrays["totals"].min() for path in saved) == [4, 12, 20, 28, 36]
    assert main(f"evaluate {game} --n-worlds 2 --out scores.csv".split()) == 0
    assert find_formulas("a/b/c/run/history.csv") == find_formulas("scores.csv") == []
    scores = pd.read_csv("scores.csv").query("species == '$5_$10'")
    assert scores.set_index("unit")["mean"].to_dict() == {
        "per agent and 1,000 ticks": 5500,
        "per agent and tick": 5.5,
    }


def test_training_and_tracks_figures():
    figure = train(NamedGame(), RewardCounter(), 4, seed=0, window=2).plot()
    (axes,) = figure.axes
    assert axes.get_ylabel() == "mean reward\n(per agent and tick)"
    assert [line.get_ydata()[0] for line in axes.lines] == [1.5, 3.5, 5.5, 7.5, 9.5]
    tracks = tracks_figure(np.arange(2), dict.fromkeys(NAMES, np.zeros((2, 1, 2))))
    for text in map(get_rendered_text, (figure, tracks)):
        assert all(f"{name}</text>" in text for name in NAMES)


def test_evolution_files_and_figures(tmp_path):
    options = {"game": NamedGame(), "learner": RewardCounter(), "inherit_weights": True}
    evolve(generations=2, ticks=3, out="a/b/run", **options)
    evolved = load_run("a/b/run")
    for index, name in enumerate(NAMES):
        assert list(evolved.champion(name).arrays) == ["totals"]
        assert evolved.champion(name).arrays["totals"].item() == 2 * 3 * (2 * index + 2)
    with RunDirectory("a/b/run", evolved.config) as run_directory:
        trials = Trials(evolved, run_directory)
        matches = trials_figure(trials.against_scripted([0]), trials.cross_play([0]))
    directories = {path.parent for path in tmp_path.rglob("*.safetensors")}
    assert directories == {tmp_path / "a/b/run/checkpoints", tmp_path / "a/b/run/champions"}
    assert find_formulas("a/b/run/generations.csv") == []
    for figure in matches, *map(evolved.plot, ("scores", "genes", "front", "lineage")):
        assert "$5_$10" in get_rendered_text(figure)
    assert evolved.plot().axes[0].get_ylabel() == "score\n(reward per agent in 3 ticks)"


def test_sweep_csv_and_figure():
    trial = Trial(game=NamedGame(), players=[Group(player=RewardCounter(), species="_a")], rounds=2)
    table = sweep({"species": NAMES[1:3]}, trial, seeds=1, out="run")
    assert find_formulas("run/sweep.csv") == []
    text = get_rendered_text(table.plot())
    assert ">$5_$10</text>" in text
    assert ">$5 $10 reward</text>" in text


def test_gene_means_agree_between_table_and_figure():
    evolved = evolve(game=NamedGame(), learner=RewardCounter(), generations=2, ticks=1)
    means = tabulate_first_and_last(evolved)[1].set_index("mean")
    (line,) = (line for line in evolved.plot("genes").axes[0].lines if line.get_label() == "=1+1")
    plotted = 0.9999 ** (2 ** line.get_ydata())
    assert means.loc[
        "rate", ["=1+1, generation 0", "=1+1, generation 1"]
    ].tolist() == pytest.approx(plotted, rel=1e-12)
