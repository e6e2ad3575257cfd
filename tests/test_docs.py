"""The docs' samples and the examples run, and the docs' tables and links are true."""

import re
import runpy
import shlex
import typing
from pathlib import Path

import pytest

import rlmg_agents
import rlmg_envs
from rlmg_agents import DQN, PPO, Evolution, Imitation, QLearning, SelfPlay
from rlmg_baselines import analysis, sweeps
from rlmg_baselines.cli import main
from rlmg_baselines.cli.flags import attribute_docstrings
from rlmg_envs import Ecosystem, Forage, MatrixGame, MinorityGame, PredatorPrey, Species

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_scratch_folder")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples_run_and_links_resolve(page, tmp_path):
    """Blocks marked `python`, `sh` and `toml` are run. Long jobs are marked `console`."""
    text, names = page.read_text("utf-8"), {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            (tmp_path / "sample.toml").write_text(code)
            command = code.split()[2] if code.startswith("# rlmg") else "sweep"
            assert main([command, "--config", "sample.toml"]) == 0
        elif language == "sh":
            for line in code.splitlines():
                assert main(shlex.split(line, comments=True)[1:]) == 0
    for target in re.findall(r"\]\((?!https:)([^)#]+)", text):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize(
    ("page", "configs"),
    [
        ("minority-game", [MinorityGame]),
        ("predator-prey", [PredatorPrey]),
        ("dilemmas", [MatrixGame, Imitation]),
        ("graphs", [MatrixGame]),
        ("forage", [Forage]),
        ("ecosystem", [Ecosystem, Species]),
        ("learners", [QLearning]),
        ("dqn", [DQN]),
        ("ppo", [PPO, SelfPlay]),
        ("evolution", [Evolution]),
    ],
)
def test_the_stated_defaults_are_the_real_ones(page, configs):
    tables = (ROOT / f"docs/{page}.md").read_text("utf-8").split("| option | default |")[1:]
    for config, table in zip(configs, tables, strict=True):
        stated = dict(
            re.findall(r"^\| `(\w+)` \| `(.*?)` \|", table.split("\n\n")[0], re.MULTILINE)
        )
        assert len(stated) > 4
        assert stated == {name: repr(getattr(config(), name)) for name in stated}


def test_every_public_class_and_function_has_a_docstring_and_every_option_too():
    for module in rlmg_envs, rlmg_agents, sweeps, analysis:
        for member in filter(callable, map(vars(module).get, module.__all__)):
            if typing.get_origin(member):
                continue  # An alias of a type can have none.
            assert member.__doc__, member
            if isinstance(member, type) and issubclass(member, rlmg_envs.Config):
                assert not member.model_fields.keys() - attribute_docstrings(member), member


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    assert [
        name for name in rlmg_envs.__all__ + rlmg_agents.__all__ if f"`{name}`" not in text
    ] == []


# Each least value is well above random play: 17.5 captures, 11 fruit, or 0 reward.
@pytest.mark.parametrize(
    ("example", "minimum"),
    [
        ("quick_start", {"trained": 120}),
        ("sb3_forage", {"PPO": 30}),
        ("shared_policy", {"shared policy": 100}),
        ("custom_agent", {"actor-critic": 22, "own network": 22}),
        ("torchrl_hawks", {"after": 150}),
    ],
)
@pytest.mark.slow
def test_the_examples_learn(example, minimum, capsys):
    import torch

    torch.set_num_threads(1)
    runpy.run_path(str(ROOT / f"examples/{example}.py"))
    printed = dict(re.findall(r"^(.+): (-?\d+) ", capsys.readouterr().out, re.MULTILINE))
    assert all(int(printed[name]) >= value for name, value in minimum.items()), printed
