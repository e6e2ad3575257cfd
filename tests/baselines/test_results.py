"""Results show themselves, and long calls their progress."""

import io
import re
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from rlmg_agents import DQN_GENES, QLearning, Training, evolve, simulate, track, train
from rlmg_agents.evolution.figures import genes_figure
from rlmg_agents.runs import progress
from rlmg_baselines.sweeps import sweep
from rlmg_envs import ConfigError, Ecosystem, Forage, MinorityGame

pytestmark = pytest.mark.integration

GAME_AND_PLAYERS = MinorityGame(), QLearning()
CALLS = {
    "rounds": lambda **shown: simulate(*GAME_AND_PLAYERS, 300, seed=0, snapshots=[100], **shown),
    "ticks": lambda **shown: train(
        *GAME_AND_PLAYERS, 300, seed=0, window=100, skill_ticks=5, **shown
    ),
    "runs": lambda **shown: sweep({"epsilon": [0.1, 0.2]}, rounds=50, **shown),
    "generations": lambda **shown: evolve(
        game=GAME_AND_PLAYERS[0], learner=GAME_AND_PLAYERS[1], generations=3, ticks=20, **shown
    ),
    "samples": lambda **shown: track(Training(Ecosystem(), {}, seed=0), 6, every=2, **shown),
}


@pytest.mark.parametrize(
    ("unit", "words", "n_rows"),
    [
        ("rounds", "300 rounds, 101 players", 300),
        ("ticks", "tick 300 of MinorityGame, with 101 QLearning", 3),
        ("generations", "3 generations; the champion player scores", 303),
        ("samples", "3 samples of 1 x (128 hawk, 512 mouse)", 3 * 190),
    ],
)
def test_a_result_has_a_short_repr_a_table_and_a_plot(unit, words, n_rows):
    result = CALLS[unit]()
    assert words in repr(result)
    assert len(repr(result)) < 200
    assert len(result.table) == pytest.approx(n_rows, rel=0.05)
    assert result.plot()._repr_png_().startswith(b"\x89PNG")


def test_a_sweep_plots_itself_and_is_otherwise_a_plain_table():
    table = CALLS["runs"]()
    assert table.plot().axes[0].get_xlabel() == "epsilon"
    assert table.plot(x="seed", y="sigma").get_xlabel() == "seed"
    assert table.plot.scatter("sigma", "volatility").get_ylabel() == "volatility"
    assert type(table[table.epsilon > 0.1]) is pd.DataFrame


@pytest.mark.parametrize("gene", DQN_GENES, ids=lambda gene: gene.name)
def test_gene_axis_ascends_and_has_round_ticks_at_their_values(gene):
    row = {"generation": 0, "replicate": 0, "species": "hawk", f"u_{gene.name}": gene.low}
    figure = genes_figure(pd.DataFrame([row | {"parameters": 1}]), (gene,))
    figure.draw_without_rendering()
    axes, exact = figure.axes[0], gene.model_copy(update={"rounded": False})
    assert gene.express(axes.get_ylim()[0]) <= gene.express(axes.get_ylim()[1])
    assert len(axes.get_yticks()) >= 3
    for position, text in zip(axes.get_yticks(), axes.get_yticklabels(), strict=True):
        assert re.fullmatch(r"0\.9+[58]?|0\.0*[125]|\d+", text.get_text())
        assert exact.express(position) == pytest.approx(float(text.get_text()), rel=1e-4)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("unit", CALLS)
def test_progress_is_a_bar_in_a_terminal_or_on_request(unit, monkeypatch):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(progress, "_LOG_INTERVAL_SECONDS", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    progress.is_nested.set(False)  # A test that interrupts every line can leave it set.
    CALLS[unit]()  # Any notice of compilation comes now.

    def written(stream, **shown):
        monkeypatch.setattr("sys.stderr", stream)
        CALLS[unit](**shown)
        return stream.getvalue()

    for bar in written(Terminal()), written(io.StringIO(), progress=True):
        assert set(re.findall(r"(\w+): +\d+%", bar)) == {unit}  # And none from calls inside it.
    assert written(io.StringIO()) == written(Terminal(), progress=False) == ""
    heard = []
    assert written(Terminal(), progress=lambda *counts: heard.append(counts)) == ""
    assert heard[-1][0] == heard[-1][1]
    assert (np.diff(np.array(heard)[:, 0]) >= 0).all()


def test_other_values_of_progress_are_refused():
    with pytest.raises(ConfigError, match="give True, False or a function"):
        CALLS["rounds"](progress="yes")
    with pytest.raises(ConfigError, match="give True, False or a function"):
        next(Training(MinorityGame(), {}).play(1, progress="yes"))


def test_tutorial_runs_and_matches_its_text(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / "examples/tutorial.ipynb", 4)
    nbclient.execute(notebook, cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 7
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    captures = dict(map(str.split, printed.splitlines()))
    assert int(captures["trained"]) > int(captures["scripted"]) > 100


def test_recording_a_gif_changes_no_result(tmp_path):
    filmed, plain = (Training(Forage(), QLearning(), seed=0) for _ in range(2))
    for name, options in {"a.png": {}, "a.gif": {"fps": 0}, "b.gif": {"ticks": 10**12}}.items():
        with pytest.raises(ConfigError):
            filmed.record(tmp_path / name, **options)
    assert filmed.tick == 0
    filmed.record(tmp_path / "film.gif", ticks=6)
    assert [path.name for path in tmp_path.iterdir()] == ["film.gif"]
    assert Image.open(tmp_path / "film.gif").n_frames > 3
    assert np.array_equal(filmed.population().tables, plain.run(6).population().tables)


def test_species_tables_override_or_extend_the_defaults():
    game = Ecosystem(animals={"hawk": {}, "mouse": {"n_start": 7}, "fox": {"eats": {"hawk": 1}}})
    defaults = Ecosystem().animals
    assert game.animals["hawk"] == defaults["hawk"]
    assert game.animals["mouse"] == defaults["mouse"].replace(n_start=7)
    assert game.animals["fox"].eats == {"hawk": 1}
