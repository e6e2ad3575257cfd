"""Writes the script, notebook and package that own_code_installs.sh runs, from the manual's classes."""

import ast
import re
import sys
from pathlib import Path

import nbformat

STAGES = """
import os
from pathlib import Path

from rlmg_agents import evaluate, evolve, load
from rlmg_agents.runs.jobs import StoredOnly
from rlmg_baselines import load_run
from rlmg_baselines.sweeps import Group, sweep

output_directory, stage = Path(os.environ["OUTPUT_DIRECTORY"]), os.environ["STAGE"]
sweep_directory, evolution_directory = output_directory / "sweep", output_directory / "evolution"
champion_path = output_directory / "champion.safetensors"
evolution = {"game": Commons(), "learner": WinStay(), "ticks": 200, "progress": False}

if stage == "reload":
    assert len(load_run(sweep_directory)) == 6
    evolved = load_run(evolution_directory)
    assert evolved.table.equals(evolve(generations=3, **evolution).table)
    stored_rewards, saved_rewards = (
        evaluate(Commons(), agents, 100, seed=0).totals().tolist()
        for agents in (evolved.champion(), load(champion_path))
    )
    assert stored_rewards == saved_rewards
else:
    sweep(
        {"restlessness": [0.1, 0.5]},
        game=Commons(),
        players=[Group(player=WinStay())],
        rounds=200,
        out=sweep_directory,
        executor=StoredOnly() if stage == "resume" else None,  # It refuses to repeat any run.
        progress=False,
    )
    generation_count = 3 if stage == "resume" else 2
    evolved = evolve(generations=generation_count, out=evolution_directory, **evolution)
    evolved.champion().save(champion_path)
"""


def extract_definitions(manual):
    """Return the imports and classes of the samples in ``manual`` that define its game and rule."""
    samples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    source = "\n".join(item for item in samples if re.search(r"class (Commons|WinStay)\(", item))
    kinds = ast.Import, ast.ImportFrom, ast.ClassDef
    return "\n".join(
        ast.unparse(node) for node in ast.parse(source).body if isinstance(node, kinds)
    )


if __name__ == "__main__":
    definitions = extract_definitions(Path(sys.argv[1]).read_text())
    Path("script.py").write_text(definitions + STAGES)
    cells = [nbformat.v4.new_code_cell(source) for source in (definitions, STAGES)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "notebook.ipynb")
    Path("package").mkdir()
    Path("package/lab.py").write_text(definitions)
    Path("package/pyproject.toml").write_text('[project]\nname = "lab"\nversion = "1.0"\n')
    Path("import_package.py").write_text("from lab import Commons, WinStay" + STAGES)
