"""A command never refuses an option that only its own preset has set."""

from dataclasses import replace

import pandas as pd
import pytest

from rlmg_baselines.cli import evolve, main, train
from rlmg_envs import ConfigError

pytestmark = pytest.mark.integration


def parse_settings(module, command_line):
    parsed = []
    replace(module.main, run=lambda settings, context: parsed.append(settings))(
        command_line.split()
    )
    return parsed[0]


@pytest.mark.parametrize(("module", "flags"), [(train, ""), (evolve, "--make-env CartPole-v1")])
def test_gamma_zero_drops_the_tuned_options(module, flags):
    learner = parse_settings(module, f"{flags} --gamma 0").learner
    assert (learner.gamma, learner.n_step, learner.target_period, learner.double) == (
        0,
        1,
        0,
        False,
    )
    assert parse_settings(module, f"{flags} --gamma 0.5").learner.n_step == 3
    with pytest.raises(ConfigError, match="n_step=3 would do nothing"):
        parse_settings(module, f"{flags} --gamma 0 --n-step 3")


def test_evolve_takes_one_species():
    assert parse_settings(evolve, "--species mouse").species == ("mouse",)


def test_evaluate_reports_game_metrics(tmp_path):
    flags = "--game matrix_game --players player=always_cooperate --ticks 5 --n-worlds 2"
    assert main(["evaluate", *flags.split(), "--out", str(tmp_path)]) == 0
    scores = pd.read_csv(tmp_path / "scores.csv").set_index(["species", "measure"])
    assert scores.loc[("game", "cooperation"), "mean"] == 1
