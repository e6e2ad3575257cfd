"""The studies: their judges on synthetic tables, their quick form, and cross-checks of their games."""

from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from rlmg_agents import DQN_GENES
from rlmg_baselines import analysis, studies
from rlmg_baselines.analysis import Estimate
from rlmg_baselines.cli import main
from rlmg_baselines.report import claims
from rlmg_baselines.studies.lab import Lab
from rlmg_baselines.studies.mixed import MIXED, settled
from rlmg_baselines.studies.phase import BASE_TRIAL
from rlmg_baselines.sweeps import Group, Trial, summary, sweep
from rlmg_baselines.sweeps.axes import label_axis
from rlmg_envs import ConfigError, Strategies

pytestmark = pytest.mark.integration

YES, NO, UNSURE = claims.Verdict


@pytest.mark.parametrize(
    ("check", "yes", "no", "unsure"),
    [
        (partial(claims.near, "", target=0, tolerance=3), 0.5, 6, 2),
        (partial(claims.same, "", tolerance=30), 0.5, 3, np.nan),
        (partial(claims.same, "", tolerance=3), 0.5, 3, 1.5),
        (partial(claims.above, ""), 3, -3, 1),
        (partial(claims.below, ""), -3, 3, 1),
        (lambda result: claims.matches([result], [100], 0.05), 101, 110, 104),
        (lambda result: claims.rises([Estimate(0), result, Estimate(20)]), 10, 30, 19),
        (lambda result: claims.falls([Estimate(20), result, Estimate(0)]), 10, 30, 19),
    ],
)
def test_a_check_judges_the_whole_interval(check, yes, no, unsure):
    assert [check(Estimate(value, 1)).verdict for value in (yes, no, unsure)] == [YES, NO, UNSURE]
    assert {check(analysis.mean([value])).verdict for value in (yes, no)} == {UNSURE}


def test_checks_combine():
    yes, no, unsure = checks = [claims.Check(verdict, "") for verdict in claims.Verdict]
    assert [claims.every(yes, item).verdict for item in checks] == [YES, NO, UNSURE]
    assert [claims.some(no, item).verdict for item in checks] == [YES, NO, UNSURE]
    assert (claims.every(no, unsure).verdict, claims.some(yes, unsure).verdict) == (NO, YES)
    assert [claims.cannot_refute(item, "").verdict for item in checks] == [YES, UNSURE, UNSURE]
    assert claims.every().verdict == claims.some().verdict == UNSURE


# Each world below makes up a run's measures from its options. In it, all that the paper says is
# true, but for the claim whose number is `wrong`.


def _sigma(epsilon, jump=0.235, peak=0.5, height=0.03):
    return 0.01 + 0.2 * epsilon if epsilon < jump else height * np.exp(-4 * (epsilon - peak) ** 2)


def jump(run, wrong):
    moved = {0: {"jump": 0.21}, 1: {"peak": 0.9}}.get(wrong, {})
    return {"sigma_over_n": _sigma(run.epsilon, **moved)}


def jump_elsewhere(run, wrong):
    is_smooth = wrong == list(studies.jump_elsewhere.POPULATIONS).index(run.sweep)
    return {"sigma_over_n": np.exp(-4 * run.epsilon) if is_smooth else 2 - (run.epsilon > 0.235)}


def public_goods(run, wrong):
    learners = 0.4 if wrong == 1 else run.synergy / 10
    imitators = 0.9 if wrong == 0 or run.synergy > 3.74 else 0.001
    mixture = (learners + imitators) / 2 + 0.1 * (wrong == 3)
    shares = {"learners": learners, "imitators": imitators, "mixture": mixture}
    return {
        "cooperation": shares[run.sweep],
        "drift": 0.001,
        "last_group": 0.01 if wrong == 2 else 0.2,
    }


def learning_rates(run, wrong):
    def out_of_turn(value, index):  # The ends keep their order, so every step must be tested.
        return {0.5: 0.7, 0.7: 0.5}.get(value, value) if wrong == index else value

    jump = (
        0.3
        - out_of_turn(run.alpha, 0) / 5
        + (run.gamma if wrong == 4 else abs(run.gamma - 0.5)) / 10
    )
    peak = 0.64 - out_of_turn(run.alpha, 1) / 4
    height = 0.01 + (out_of_turn(run.alpha, 2) + out_of_turn(run.gamma, 3)) / 200
    size = 1.3 if wrong == 5 and (run.n_agents, run.epsilon) == (5000, 0.3) else 1
    return {"sigma_over_n": size * _sigma(run.epsilon, jump - 0.013, peak, height)}


def oscillations(run, wrong):
    ordered = 0.99 if run.epsilon > 0.235 else 0.01
    return {
        "period_two": 0.5 if wrong == 0 else ordered,
        "switches": 1 if wrong == 1 else 10,
        "line": 0.9 if wrong == 2 else ordered,
    }


def first_order(run, wrong):
    dips = {1: [0.01], 2: [0.23]}.get(wrong, [0.01, 0.23])
    loop = np.full(25, 0.02), np.full(25, 0.04)
    return {
        "omega": run.epsilon if wrong == 0 else 0.1 + 0.8 * (run.epsilon > 0.235),
        "omegas": np.array([1.0] + [0.1 if run.epsilon in dips else 1] * 9),
        "lifetime": run.n_agents - 4900 if wrong == 3 else np.exp(run.n_agents / 2000),
        **dict(zip(("falling", "rising"), loop[:: -1 if wrong == 4 else 1], strict=True)),
        "gap": run.n_agents**-0.5 if wrong == 5 else 0.03,
    }


def beliefs(run, wrong):
    shares = np.tile([0.9, 0.02, 0.02, 0.06] if wrong == 0 else [0.48, 0.02, 0.02, 0.48], (3000, 1))
    shares[50, 2] = 0.1 if wrong == 1 else 0.5
    return {"shares": shares}


def small_epsilon(run, wrong):
    split = run.initial_split[0]
    best = -5 if run.initial_table is None else -3.5 - 0.75 * run.initial_table[0][0]
    best = -4 if wrong == 1 else best + (wrong == 2) * (run.initial_table is None) * split
    level = (0.01 if wrong == 0 else 0.001) * (2 - split if wrong == 3 else 1 + split)
    return {"sigma_over_n": level * (1 + abs(np.log10(run.epsilon) - best))}


def large_epsilon(run, wrong):
    x = (1 - run.epsilon) * run.n_agents**0.5
    power = (x / 8) ** (2.4 + 0.15 * (wrong == 3) * (run.alpha == 0.5))
    return {
        "density": np.array([1, 1.1 if wrong == 0 else 0.1, 1]),
        "kl": (np.exp(x) if wrong == 2 else power) * (run.n_agents if wrong == 1 else 1),
        "omega": min(1, 5 * (1 - run.epsilon) if wrong == 4 else x / 31),
    }


def adaptation(run, wrong):
    target = min(1, (0.5 - 0.2 * (1 - run.share)) / run.share)
    return {"rho": target, "rho_after": target if wrong == 0 else 1 - target}


def phase_diagram(run, wrong):
    decisive = max(run.p, 1 - run.p) * (1 - run.share) > (0.6 if wrong == 0 else 0.5)
    return {"one_sided": float(decisive), "kappa": run.epsilon if wrong == 1 else 1.1 - run.epsilon}


def transient(run, wrong):
    length = round(5000 * run.epsilon if wrong == 0 else 8 / run.epsilon)
    shares = np.where(np.arange(4000) < 2000 + length, 1, run.epsilon / 2)
    return {"shares": shares + (0.03 if wrong == 1 else 0) + run.n_agents**-0.5}


def challet_zhang(run, wrong):
    return {"volatility": 1 + abs(vars(run)["players.memory"] - (7 if wrong == 0 else 5.4))}


def softmax(run, wrong):
    factor = 2 if run.temperature == {0: 0.1, 1: 0.356, 2: 0.005}.get(wrong) else 1
    return {"volatility": factor * studies.softmax.PUBLISHED.get(run.temperature, 1)}


def synergy(run, wrong):
    published = studies.synergy.CALM | studies.synergy.HERDING
    changed = {0: {0.51: 0.009}, 1: {0.93: 1}, 2: {0.81: 0.1}}.get(wrong, {})
    return {"volatility": (published | changed)[run.share]}


class MadeUpLab(Lab):
    def __init__(self, world):
        super().__init__(section=None, run_directory=None)
        self.world = world

    def sweep(self, name, trial, grid, measure=None, seeds=3, **options):
        defaults = {"n_agents": 10_000, "alpha": 0.3, "gamma": 0.9, "epsilon": 0.02, "p": 0.2}
        rows = []
        labels = product(*(label_axis(list(axis)) for axis in grid.values()))
        for values, row in zip(product(*grid.values()), labels, strict=True):
            point = dict(zip(grid, values, strict=True))
            result = self.world(SimpleNamespace(sweep=name, **defaults | options | point))
            for replicate, noise in enumerate(np.linspace(0.9999, 1.0001, seeds)):
                noisy = {name: value * noise for name, value in result.items()}
                rows.append(dict(zip(grid, row, strict=True), replicate=replicate) | noisy)
        return pd.DataFrame(rows)


@pytest.mark.parametrize(
    "study",
    [
        item
        for item in [*studies.CHOICES["minority"], studies.jump_elsewhere, studies.public_goods]
        if hasattr(item, "judge")
    ],
    ids=studies.name_of,
)
def test_each_claim_holds_where_it_is_true_and_fails_where_it_is_false(study, monkeypatch):
    theory = np.where(np.arange(4000) < 2400, 1, 0.01)
    monkeypatch.setattr(analysis, "mean_field_share", lambda *_, **__: theory)

    def verdicts(wrong):
        tables = study.run(MadeUpLab(partial(globals()[studies.name_of(study)], wrong=wrong)))
        return [claim.check.verdict for claim in study.judge(tables)]

    true = verdicts(None)
    assert set(true) == {YES}
    assert [verdicts(index)[index] for index in range(len(true))] == [NO] * len(true)


def _create_individuals(gap):
    """Mice's genes are `gap` beyond hawks' in the published direction, and sizes halve with it."""
    table = pd.DataFrame(
        product(range(8), range(4), ("hawk", "mouse")),
        columns=["replicate", "generation", "species"],
    )
    noise = np.random.default_rng(0).normal(0, 0.01, len(table))
    sides = {"layers": 1, "batch_size": 1, "gamma": -1, "learning_rate": -1}
    for gene in DQN_GENES:
        side = sides.get(gene.name, 100 * (gap < 0))
        table[f"u_{gene.name}"] = noise + gap * side * (table.species == "mouse")
    return table.assign(parameters=2 ** (12 - gap + noise), diverged=False)


@pytest.mark.parametrize(("gap", "verdict"), [(1, YES), (-1, UNSURE)])
def test_short_evolutions_can_confirm_a_finding_but_not_refute_it(gap, verdict):
    lives = pd.concat(
        _create_individuals(gap * weight).assign(weight=weight) for weight in (0, 1, 4)
    )
    assert [c.check.verdict for c in studies.evolution_penalty.judge({"lives": lives})] == [verdict]


@pytest.mark.parametrize(
    ("gap", "diverged", "verdict"), [(1, False, YES), (-1, False, NO), (-1, True, UNSURE)]
)
def test_full_evolutions_settle_a_finding_unless_they_diverge(gap, diverged, verdict):
    tables = {
        "selected": _create_individuals(gap).assign(diverged=diverged),
        "neutral": _create_individuals(0),
    }
    assert [c.check.verdict for c in studies.evolution_replicates.judge(tables)] == [verdict] * 6


def _random_genomes(gradients):
    """Mice's fitness has these standardised slopes on their genes, and each arena its own level."""
    random, indices = np.random.default_rng(0), product(range(200), ("hawk", "mouse"), range(10))
    table = pd.DataFrame(indices, columns=["replicate", "species", "individual"])
    table["fitness"] = random.normal(
        0, np.sqrt(1 - np.square([*gradients.values()]).sum()), len(table)
    )
    for gene in DQN_GENES:
        value = random.normal(size=len(table))
        table[f"u_{gene.name}"] = gene.high * value
        table["fitness"] += gradients.get(gene.name, 0) * value * (table.species == "mouse")
    return table.assign(fitness=5 * table.fitness + table.replicate, diverged=False)


def test_selection_gradients_are_recovered_and_verdicts_do_not_depend_on_divergence():
    def verdicts(lives):
        return [c.check.verdict for c in studies.evolution_gradients.judge({"authors": lives})]

    gradients = {"layers": 0.3, "batch_size": -0.3, "gamma": -0.3, "first_width": 0.4}
    lives = _random_genomes(gradients)
    result = studies.evolution_gradients.gradients(lives, "first_width")
    assert (result["hawk"].value, result["mouse"].value) == pytest.approx((0, 0.4), abs=0.05)
    assert result["hawk"].error == pytest.approx((200 * 9) ** -0.5, rel=0.15)
    assert verdicts(lives) == [YES, NO, YES, UNSURE, NO, YES]
    lives["diverged"] = (lives.species == "mouse") & (lives.u_layers > 5)
    lives.loc[lives.diverged, "fitness"] -= 50
    assert verdicts(lives)[0] == UNSURE


@pytest.mark.slow
def test_every_study_runs_in_its_quick_form_and_gives_no_verdict(tmp_path, capsys):
    assert main(["reproduce", "all", "--quick", "--out", str(tmp_path)]) == 0
    shown = capsys.readouterr().out + (tmp_path / "report.html").read_text("utf-8")
    assert 'class="verdict' not in shown
    assert "  reproduced" not in shown
    assert not (tmp_path / "claims.csv").exists()
    pdfs, pngs = (len(list(tmp_path.glob(f"figures/*.{kind}"))) for kind in ("pdf", "png"))
    assert pdfs == pngs > 25


def test_a_full_study_prints_and_writes_its_verdicts(tmp_path, capsys):
    assert main(["reproduce", "adaptation", "--out", str(tmp_path)]) == 0
    assert "  reproduced" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "claims.csv").verdict.tolist() == [YES]
    assert "1 reproduced" in (tmp_path / "report.html").read_text("utf-8")


def test_the_docs_count_the_verdicts_that_they_list():
    page = (Path(__file__).parents[2] / "docs/reproduction.md").read_text("utf-8")
    listed = [line.split("|")[-2].strip(" *") for line in page.splitlines() if line[:1] == "|"]
    yes, no, unsure = counts = [listed.count(verdict) for verdict in claims.Verdict]
    assert (
        f"Of {sum(counts)} published claims, {yes} are reproduced, {no} are not, and {unsure} are "
        "inconclusive."
    ) in page


def test_no_studies_are_refused():
    with pytest.raises(ConfigError, match="name a study"):
        studies.Reproduction(studies=())


def cross_check(option, expected, column, tolerance, trial=BASE_TRIAL, measure=summary, **options):
    name = "-".join([measure.__name__, column, option])
    return pytest.param(option, expected, column, tolerance, trial, measure, options, id=name)


# No paper publishes these values. They were recorded from a separate implementation of the same
# rules, and guard the games that the studies play. test_tabular.py has those of sigma.
CROSS_CHECKS = [
    cross_check("epsilon", {0.1: -0.2, 0.5: -0.95}, "autocorrelation", {"abs": 0.03}, seeds=1),
    cross_check(
        "reward_delay",
        {0: 0.023, 1: 0.042},
        "sigma_over_n",
        {"rel": 0.08},
        n_agents=5001,
        alpha=0.9,
        epsilon=0.02,
    ),
    cross_check(
        "epsilon", {1e-4: 0.0005}, "sigma_over_n", {"abs": 0.0003}, rounds=60_000, discard=50_000
    ),
    cross_check(
        "epsilon",
        {0.96: 0.018, 0.92: 0.092, 0.84: 0.45},
        "kl",
        {"rel": 0.2},
        measure=studies.large_epsilon.distribution,
        n_agents=2500,
        rounds=105_000,
        discard=5000,
        seeds=1,
    ),
    cross_check(
        "share",
        {0.02: 0.99, 0.2: 0.99, 0.36: 0.99, 0.4: 0.941, 0.5: 0.796, 0.6: 0.696, 0.8: 0.574},
        "rho",
        {"abs": 0.01},
        MIXED,
        settled,
    ),
    cross_check(
        "players.memory",
        {2: 1.38, 3: 0.87, 4: 0.4, 5: 0.089, 6: 0.057, 7: 0.1, 8: 0.147, 10: 0.215},
        "volatility",
        {"rel": 0.15},
        Trial(players=(Group(player=Strategies()),), rounds=40_000),
        seeds=64,
    ),
]


@pytest.mark.parametrize(
    ("option", "expected", "column", "tolerance", "trial", "measure", "options"), CROSS_CHECKS
)
def test_the_games_match_a_separate_implementation(
    option, expected, column, tolerance, trial, measure, options
):
    table = sweep({option: list(expected)}, trial, measure=measure, **options)
    assert table.groupby(option)[column].mean().to_dict() == pytest.approx(expected, **tolerance)
