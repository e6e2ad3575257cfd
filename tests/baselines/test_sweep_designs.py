"""Sweeps over points, random graphs and several worlds, and their curves."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from rlmg_agents import PPO, Imitation, QLearning, simulate, train
from rlmg_agents.runs.settings import fingerprint, fingerprint_replicates, to_minimal_json
from rlmg_baselines import analysis, draw_sweep, load_run
from rlmg_baselines.cli import main
from rlmg_baselines.sweeps import Group, Trial, batches, measures, rewards, sweep, trials
from rlmg_envs import ConfigError, Drifting, MatrixGame, MinorityGame, Pinned, Strategies

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
TRIAL = Trial(game=MinorityGame(n_agents=101), rounds=40)


def report_options(trial, seed):
    learner, noise = trial.players[0].player, np.random.default_rng(seed).random()
    return {"product": learner.alpha * learner.epsilon * learner.gamma, "noise": noise}


def test_points_are_crossed_with_the_grid_and_keep_their_seeds():
    design = pd.DataFrame(stats.qmc.Sobol(2, rng=0).random(4), columns=["alpha", "epsilon"])
    table = sweep({"gamma": [0.1, 0.5]}, points=design, measure=report_options, out="run")
    assert len(table) == 4 * 2 * 3
    np.testing.assert_allclose(table["product"], table.alpha * table.epsilon * table.gamma)
    pd.testing.assert_frame_equal(load_run("run"), table)
    last = sweep(design.iloc[-1].to_dict() | {"gamma": 0.5}, measure=report_options)
    assert last.seed.tolist() == table.seed.tolist()[-3:]
    assert [axes.get_xlabel() for axes in draw_sweep(table, "noise").axes] == [*table][:3]


def test_points_come_from_csv_and_toml():
    Path("design.csv").write_text("epsilon,network\n0.1,ring\n0.2,ring\n0.2,none\n")
    rows = [(0.1, "ring"), (0.2, "ring"), (0.2, "none")]
    Path("design.toml").write_text(
        "".join(f'[[points]]\nepsilon = {value}\nnetwork = "{name}"\n' for value, name in rows[:2])
    )
    for flag, file, count in ("--points", "design.csv", 3), ("--config", "design.toml", 2):
        arguments = [flag, file, "--seeds", "1", "--rounds", "4", "--draw", "sigma"]
        assert main(["sweep", *arguments, "--out", f"run{count}"]) == 0
        table = load_run(f"run{count}")
        assert list(zip(table.epsilon, table.network, strict=True)) == rows[:count]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": [{"alpha": 0.1}, {"gamma": 0.1}]}, "same options"),
        ({"points": np.ones((2, 2))}, "list of dicts"),
        ({"points": [{"alpha": 0.1}], "grid": {"alpha": [0.2]}}, "both points and grid"),
        ({"points": [{"alpha": 0.1}], "alpha": 0.2}, "overruled"),
        ({"resample_graphs": True}, "would do nothing"),
        ({"n_worlds": 2}, "measure=rewards"),
    ],
)
def test_inconsistent_sweep_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        sweep(**options)


def test_resample_graphs_varies_graph_by_replicate():
    def report_graph(trial, seed):
        return {"checksum": trial.game.graph().targets @ trial.game.graph().sources}

    grid = {"network": ["small_world", "ring"]}
    for resample_graphs, expected in (False, [1, 1]), (True, [3, 1]):
        table = sweep(grid, measure=report_graph, resample_graphs=resample_graphs)
        assert table.groupby("network", sort=False).checksum.nunique().tolist() == expected


def test_a_run_averages_its_worlds():
    row = sweep({}, TRIAL, seeds=1, measure=rewards, n_worlds=3, discard=0).iloc[0]
    training = train(TRIAL.game, QLearning(), 40, int(row.seed), n_worlds=3)
    assert row.reward == pytest.approx(training.totals().mean() / 40)


def report_run(trial, seed):
    run = trial.play(seed, policy_changes=True)
    arrays = run.group_attendance, run.wealth, run.switches, run.policy_changes, run.episode_ends
    return {"digest": np.concatenate([np.ravel(a) for a in (*arrays, *run.metrics.values())])}


MIX = [Group(count=4), Group(player=Strategies(), count=4), Group(player=Drifting())]
LATTICE = MatrixGame(n_agents=25, network="lattice")
BATCHED_SWEEPS = {
    "minority": (
        {"capacity_shares": [(0.5, 0.5), (0.7, 0.3)], "epsilon": [0.1, 0.3], "n_agents": [11, 20]},
        Trial(game=MinorityGame(max_cycles=15), players=MIX, rounds=40),
    ),
    "lattice": (
        {"payoffs": [[[1, 0], [temptation, 0]] for temptation in (1.1, 1.5)]},
        Trial(game=LATTICE, players=[Group(share=0.4), Group(player=Imitation())], rounds=40),
    ),
}


@pytest.mark.parametrize("measure", [rewards, report_run])
@pytest.mark.parametrize("name", BATCHED_SWEEPS)
def test_batched_runs_give_the_results_of_single_runs(name, measure, monkeypatch):
    run_counts, combine = [], trials.combine_runs
    for module in trials, measures:
        monkeypatch.setattr(
            module, "combine_runs", lambda runs: (combine(runs), run_counts.append(len(runs)))[0]
        )
    table = sweep(*BATCHED_SWEEPS[name], seeds=3, measure=measure, out="run")
    assert sum(run_counts) == len(table) >= 6 * len(run_counts)
    monkeypatch.setattr(batches, "_MAX_WORLD_COUNT", 1)
    expected = sweep(*BATCHED_SWEEPS[name], seeds=3, measure=measure)
    pd.testing.assert_frame_equal(table, expected, check_exact=True)
    pd.testing.assert_frame_equal(load_run("run"), table)


@pytest.mark.parametrize("schedule", [(), [(3000, (60, 41))]])
def test_batch_summary_equals_the_per_simulation_analysis(schedule):
    trial = Trial(game=MinorityGame(capacity_schedule=schedule), rounds=4000)
    grid = {"capacities": [(50.5, 50.5), (70, 31)], "epsilon": [0, 0.3]}
    for row in sweep(grid, trial, seeds=2).itertuples():
        game = trial.game.replace(capacities=json.loads(row.capacities))
        attendance = simulate(game, QLearning(epsilon=row.epsilon), 4000, row.seed).attendance[
            2000:
        ]
        capacity = game.capacity(np.arange(2000, 4000))[:, 0]
        expected = [
            analysis.sigma(attendance, capacity),
            analysis.autocorrelation(analysis.swings(attendance, capacity)),
            analysis.omega(attendance, capacity).mean(),
            analysis.binder_cumulant(analysis.omega(attendance, capacity, 100)),
        ]
        np.testing.assert_array_equal(
            [row.sigma, row.autocorrelation, row.omega, row.binder], expected
        )


def test_sweep_interrupted_within_a_batch_resumes():
    def interrupt(done, total):
        if done == 150:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep({}, TRIAL, seeds=160, out="run", progress=interrupt)
    assert 150 <= len(list(Path("run").rglob("summary_*"))) < 160
    table = sweep({}, TRIAL, seeds=160, out="run")
    pd.testing.assert_frame_equal(table, sweep({}, TRIAL, seeds=160), check_exact=True)


def test_replicate_fingerprints_equal_single_fingerprints():
    expected = [fingerprint(to_minimal_json(TRIAL), 7, index) for index in range(3)]
    assert fingerprint_replicates(3, TRIAL, 7) == expected


def test_a_shared_network_is_not_batched():
    assert batches._count_worlds(Trial(players=[Group(player=PPO())], rounds=40)) == 1


def test_curves_follow_x_and_by_with_confidence_intervals():
    table = sweep({"alpha": [0.1, 0.2, 0.3], "epsilon": [0.1, 0.2]}, measure=report_options)
    (axes,) = draw_sweep(table, "noise", x="epsilon", by="alpha").axes
    assert [line.get_label() for line in axes.lines] == [f"alpha = 0.{n}" for n in (1, 2, 3)]
    samples, band = table.noise[:3], axes.collections[0].get_paths()[0].vertices
    expected = stats.ttest_1samp(samples, 0).confidence_interval()
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 0.1, 1]), expected)
    with pytest.raises(ConfigError, match="did you mean 'alpha'"):
        draw_sweep(table, by="alpa")


def test_third_party_environment_is_swept():
    trial = Trial(make_env="CartPole-v1", players=[Group(player=Pinned())], rounds=200, n_worlds=2)
    table = sweep({"resource": [0, 1]}, trial, seeds=1, out="run")
    assert table.reward.tolist() == [1, 1]
    assert table.episode_return.between(8, 11).all()  # A constant push topples the pole so soon.
    pd.testing.assert_frame_equal(load_run("run"), table)


def test_trial_takes_players_as_train_does():
    learner = QLearning(alpha=0.5)
    assert Trial(players=learner) == Trial(players=[Group(player=learner)])
    assert Trial(players={"player": learner}).players == (Group(species="player", player=learner),)
