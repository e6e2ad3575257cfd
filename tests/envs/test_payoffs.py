"""Custom payoff functions, lotteries, networks, and per-player results."""

import itertools
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from own_code import Bandit, Exp3
from rlmg_agents import DQN, PPO, QLearning, Rule, Simulation, Training, simulate
from rlmg_baselines import analysis, draw_sweep
from rlmg_baselines.cli import main
from rlmg_baselines.sweeps import Group, fates, sweep
from rlmg_envs import ConfigError, MinorityGame, Pinned, Random, Strategies
from rlmg_envs.compiled.threads import thread_limit
from rlmg_envs.testing import check_game


def braess(loads):
    upper, lower, crossing = loads / 100
    return -1 - np.array([upper + crossing, lower + crossing, crossing])


@pytest.mark.parametrize(("epsilon", "cost"), [(0.01, 1.643), (0.05, 1.661), (0.2, 1.730)])
@pytest.mark.slow
def test_braess_matches_the_reference(epsilon, cost):
    game = MinorityGame(n_agents=100, n_resources=3, payoff=braess, observation="none")
    drivers, result = QLearning(alpha=0.7, gamma=0, epsilon=epsilon, initial_range=(-2, -2)), []
    for seed in range(4):
        roads = Simulation(game, drivers, seed)
        roads.run(10_000)
        result.append(-analysis.mean_payoff(roads.run(10_000, wealth=True).wealth, 10_000))
    assert np.mean(result) == pytest.approx(cost, rel=0.01)


class Returning(Rule):
    """Returns with probability 1 / the last load, and otherwise picks another restaurant."""

    def memory(self, n_states, n_actions):
        return np.array([-1, n_actions])

    def choose(self, memory, load, rng):
        if memory[0] < 0:
            memory[0] = rng.integers(int(memory[1]))
        elif rng.random() * load >= 1:
            memory[0] = (memory[0] + rng.integers(1, int(memory[1]))) % memory[1]
        return int(memory[0])


@pytest.mark.parametrize(
    ("diners", "share"), [(Random(), 1 - 1 / np.e), (Returning(), 0.796)], ids=str
)
def test_the_restaurants_match_the_reference(diners, share):
    game = MinorityGame(n_agents=1000, n_resources=1000, payoff="lottery", observation="crowd")
    run = simulate(game, diners, 600, seed=0)
    assert analysis.utilisation(run.attendance[100:]) == pytest.approx(share, abs=0.01)
    assert run.wealth.sum() == np.count_nonzero(run.attendance)


def test_lottery_fills_each_resource_uniformly():
    game = MinorityGame(n_agents=25, capacities=(7.9, 9), payoff="lottery")
    wealth = simulate(game, [(Pinned(), 20), (Pinned(resource=1), 5)], 2000, seed=0).wealth
    assert (wealth[:20].sum(), set(wealth[20:])) == (7 * 2000, {2000})
    assert stats.chisquare(wealth[:20]).pvalue > 0.01


@pytest.mark.parametrize(
    ("n", "predictability", "frozen"),
    [(255, 0.031, 0.565), (127, 0.149, 0.446), (63, 0.274, 0.297)],
)
@pytest.mark.integration
def test_strategy_players_match_the_reference(n, predictability, frozen):
    result = []
    for seed in range(24):
        game = Simulation(MinorityGame(n_agents=n), Strategies(memory=7), seed)
        game.run(64_000)
        run = game.run(64_000, policy_changes=True)
        result.append(
            (
                analysis.predictability(run.attendance, 7) / n,
                analysis.frozen_fraction(run.policy_changes),
            )
        )
    assert np.mean(result, axis=0) == pytest.approx([predictability, frozen], rel=0.08)


GRAPHS = {
    "lattice": {"network": "lattice", "n_agents": 49, "degree": 8},
    "small world": {"network": "small_world", "n_agents": 50, "rewiring": 0.3},
    "scale free": {"network": "scale_free", "n_agents": 70},
    "directed": {"network": nx.gnp_random_graph(37, 0.6, seed=0, directed=True)},
}


@pytest.mark.parametrize("payoff", ["signed", "linear"])
@pytest.mark.parametrize("options", GRAPHS.values(), ids=GRAPHS)
def test_local_winning_matches_a_plain_reference(options, payoff):
    game = MinorityGame(**options, n_resources=3, observation="crowd", payoff=payoff)
    graph, n, worlds = game.graph(), game.n_agents, game.worlds(2)
    near = np.eye(n, dtype=int)
    near[graph.sources, graph.targets] = 1
    worlds.reset(0)
    for actions in np.random.default_rng(0).integers(3, size=(5, 2, n)):
        observations, rewards, *_ = worlds.step(actions)
        loads = (near * (actions[:, :, None] == actions[:, None])).sum(axis=2)
        np.testing.assert_array_equal(observations, loads)
        spare_capacity = (near.sum(axis=1) - 3 * loads) / (3 * near.sum(axis=1))
        np.testing.assert_allclose(
            rewards,
            spare_capacity if payoff == "linear" else np.where(spare_capacity < 0, -1, 1),
            atol=1e-12,
        )


def test_payoff_function_reads_neighbourhood_loads():
    game = MinorityGame(**GRAPHS["directed"], n_resources=3, payoff=braess, observation="crowd")
    graph, worlds = game.graph(), game.worlds(2)
    adjacency = np.eye(game.n_agents, dtype=int)
    adjacency[graph.sources, graph.targets] = 1
    worlds.reset(0)
    for actions in np.random.default_rng(0).integers(3, size=(3, 2, game.n_agents)):
        observations, rewards, *_ = worlds.step(actions)
        loads = adjacency @ np.eye(3, dtype=int)[actions]
        for result, expected in (
            (observations, loads),
            (rewards, np.apply_along_axis(braess, 2, loads)),
        ):
            np.testing.assert_allclose(
                result, np.take_along_axis(expected, actions[..., None], 2)[..., 0]
            )


def test_lottery_fills_the_capacity_of_each_clique():
    cliques = nx.disjoint_union(nx.complete_graph(8), nx.complete_graph(4))
    game = MinorityGame(network=cliques, payoff="lottery", capacity_shares=(0.4, 0.6))
    wealth = simulate(game, Pinned(), 2000, seed=0).wealth
    assert (wealth[:8].sum(), wealth[8:].sum()) == (3 * 2000, 1 * 2000)
    assert stats.chisquare(wealth[:8]).pvalue > 0.01


def test_graphs_are_the_ones_named_however_they_are_given():
    def links(**options):
        graph = MinorityGame(**options).graph()
        return set(zip(graph.sources.tolist(), graph.targets.tolist(), strict=True))

    torus = nx.grid_2d_graph(5, 5, periodic=True)
    assert links(network="lattice", n_agents=25) == links(network=torus)
    assert links(network=torus) == links(
        network=nx.to_scipy_sparse_array(torus) + sparse.eye_array(25)
    )
    assert links(network="ring", n_agents=9) == links(network=nx.circulant_graph(9, [1, 2]))
    assert links(network=nx.Graph([(2, 0), (1, 2)])) == {(0, 2), (2, 0), (1, 2), (2, 1)}
    moved = links(network="small_world", n_agents=5000) - links(network="ring", n_agents=5000)
    assert len(moved) / 20_000 == pytest.approx(0.1, abs=0.01)
    degrees = MinorityGame(network="scale_free", n_agents=20_000).graph().degrees
    for k in 2, 4, 10:  # The share with k links or more is 6 / (k (k + 1)).
        assert np.mean(degrees >= k) == pytest.approx(6 / (k * (k + 1)), rel=0.1)


def test_a_complete_graph_repeats_the_plain_game():
    options = {"n_agents": 40, "payoff": "linear", "capacity_schedule": [(50, (9.5, 30))]}
    players = [(Strategies(), 7), (QLearning(observation="crowd"), None)]
    plain, complete = (
        simulate(MinorityGame(**options, network=network), players, 200, seed=0, choices=True)
        for network in (None, nx.complete_graph(40))
    )
    np.testing.assert_equal(vars(plain), vars(complete))


@pytest.mark.parametrize(
    "options",
    [{"network": "lattice"}, {"payoff": "lottery"}],
    ids=str,
)
def test_threads_stepping_and_checkpoints_change_nothing(options):
    def start():
        return Simulation(MinorityGame(n_agents=10_000, **options), QLearning(), seed=0)

    with thread_limit(1):
        alone = start().run(200, wealth=True, choices=True)
    np.testing.assert_equal(vars(start().run(200, wealth=True, choices=True)), vars(alone))
    stepped, restored = start(), start()
    np.testing.assert_array_equal(
        [stepped.run(1, choices=True).choices[0] for _ in range(9)], alone.choices[:9]
    )
    restored.restore(stepped.checkpoint())
    np.testing.assert_array_equal(restored.run(191).attendance, alone.attendance[9:])


@pytest.mark.parametrize(
    "options",
    [
        GRAPHS["scale free"],
        {"payoff": "lottery", "n_agents": 5},
        {"payoff": braess, "n_resources": 3},
    ],
    ids=["network", "lottery", "function"],
)
def test_each_kind_of_game_passes_check_game(options):
    game = MinorityGame(**options, observation="crowd")
    check_game(game, 12)
    assert pickle.loads(pickle.dumps(game.worlds())).reset(0).min() >= 1


@pytest.mark.parametrize(
    "players",
    [[(QLearning(epsilon=0.3), 12), (Exp3(), 3), (Pinned(), 2)], [(Bandit(), 15), (Pinned(), 2)]],
    ids=["compiled", "stepped"],
)
def test_per_player_results_follow_from_the_choices(players):
    game = MinorityGame(n_agents=17, n_resources=3, payoff="linear")
    run = simulate(game, players, 150, seed=0, choices=True, policy_changes=True)
    loads = np.take_along_axis(run.attendance, run.choices, axis=1)
    np.testing.assert_allclose(run.wealth, ((17 / 3 - loads) / 17).sum(axis=0))
    np.testing.assert_array_equal(
        run.switches, np.count_nonzero(np.diff(run.choices, axis=0), axis=0)
    )
    assert analysis.frozen_fraction(run.policy_changes[run.groups[-1]]) == 1


@pytest.mark.parametrize(
    "learner", [QLearning(), DQN(hidden=(4,), learning_rate=0.1)], ids=["table", "dqn"]
)
def test_a_policy_changes_when_a_greedy_choice_does(learner):
    def greedy(learners):
        if hasattr(learners, "tables"):
            return learners.tables[0].argmax(axis=2)
        return np.stack(
            [learners.values(np.full((1, 5), s))[0].argmax(axis=1) for s in (0, 1)], axis=1
        )

    stepped = Training(MinorityGame(n_agents=5), learner, seed=0)
    observations = [greedy(stepped.population())] + [
        greedy(stepped.population()) for _ in stepped.play(60)
    ]
    changes = np.diff(observations, axis=0).any(axis=2)
    result = simulate(
        MinorityGame(n_agents=5), learner, 60, seed=0, policy_changes=True
    ).policy_changes
    assert changes.any()
    # A network is looked at as it acts, so the last round's lesson is not counted.
    np.testing.assert_array_equal(
        result, changes[: None if hasattr(learner, "alpha") else -1].sum(axis=0)
    )


def test_ppo_players_have_per_player_results():
    run = simulate(
        MinorityGame(n_agents=5), PPO(hidden=(4,), rollout=8), 40, seed=0, policy_changes=True
    )
    assert run.wealth.sum() == run.attendance.min(axis=1).sum()
    assert 0 < run.policy_changes.max() <= 4


def test_the_measures_have_their_closed_forms():
    assert [analysis.gini(item) for item in ([3, 3, 3], [0, 0, 0], [0, 0, 0, 8])] == [0, 0, 0.75]
    assert analysis.gini(np.random.default_rng(0).exponential(size=10**5)) == pytest.approx(
        0.5, abs=0.005
    )
    assert np.isnan(analysis.gini([-1, 5]))
    in_turn = np.tile([[7, 3], [3, 7]], (50, 1))
    assert analysis.predictability(in_turn, 1) == pytest.approx(16)
    assert analysis.predictability(
        in_turn, 1, group=np.tile([[2, 0], [0, 2]], (50, 1))
    ) == pytest.approx(4)
    # Without the correction these would be 0.25 or more.
    for shares in [0.5, 0.5], [0.6, 0.3, 0.1]:
        noise = np.random.default_rng(0).multinomial(101, shares, 2000)
        assert analysis.predictability(noise, 6, np.multiply(shares, 101)) / 101 == pytest.approx(
            0, abs=0.03
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": "lattice"}, "square such as 121"),
        ({"network": "ring", "degree": 3}, "even number"),
        ({"network": nx.path_graph(3), "n_agents": 4}, "does not fit"),
        ({"network": [[0, 1], [1, 0]]}, "sparse matrix"),
        ({"payoff": lambda loads: 1.0}, "one number for each resource"),
        ({"payoff": np.negative}, "plain function"),
        ({"payoff": braess, "capacities": (3, 4)}, "would do nothing"),
    ],
)
def test_impossible_games_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        MinorityGame(**options).worlds()


def test_a_sweeps_fates_are_those_of_the_same_run_by_hand():
    game = MinorityGame(n_agents=30, n_resources=3)
    groups = [Group(player=Strategies(memory=2), count=10), Group(player=Pinned())]
    row = sweep({}, game=game, players=groups, rounds=400, seeds=1, measure=fates).iloc[0]
    run = simulate(
        game, [(Strategies(memory=2), 10), (Pinned(), 20)], 400, int(row.seed), choices=True
    )
    choices = run.choices[200:]
    wins = np.take_along_axis(run.attendance[200:], choices, 1) <= 10
    assert row.mean_payoff == pytest.approx(wins.mean())
    assert row.group_0_mean_payoff == pytest.approx(wins[:, :10].mean())
    assert row.group_0_switch_rate == pytest.approx((np.diff(choices[:, :10], axis=0) != 0).mean())
    assert (row.group_1_frozen_fraction, row.group_1_utilisation) == (1, pytest.approx(1 / 3))
    assert row.gini == pytest.approx(analysis.gini(wins.sum(axis=0)))
    assert row.predictability == pytest.approx(
        analysis.predictability(run.attendance[200:], 2) / 30
    )
    assert row.sigma == pytest.approx(analysis.sigma(run.attendance[200:], 10))


def test_sweep_without_a_capacity_gives_fates_and_no_sigma():
    table = sweep({}, n_agents=9, n_resources=9, payoff="lottery", rounds=40, seeds=1)
    assert table.utilisation[0] == pytest.approx(table.mean_payoff[0])
    assert "sigma" not in table


def _create_synthetic_sweep(function, **grid):
    rows = [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]
    return pd.DataFrame(r | {"replicate": 0, "seed": 0, "a": 7, "b": function(**r)} for r in rows)


def test_two_options_give_a_heat_map_of_the_measure_chosen():
    table = _create_synthetic_sweep(lambda x, y: x * y, x=[3, 1, 2], y=[10, 100])
    axes, _ = draw_sweep(table, "b").axes
    assert axes.images[0].get_array().tolist() == [[10, 20, 30], [100, 200, 300]]
    assert [item.get_text() for item in axes.get_yticklabels()] == ["10", "100"]
    with pytest.raises(ConfigError, match="'c'"):
        draw_sweep(table, "c")


def test_sweep_over_n_agents_gives_the_scaling_exponent():
    table = _create_synthetic_sweep(
        lambda n_agents, p: n_agents**-p, n_agents=[10, 100, 500], p=[0.5, 1]
    )
    (axes,) = draw_sweep(table, "b").axes
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    assert axes.get_legend_handles_labels()[1] == ["p = 0.5, slope -0.50", "p = 1, slope -1.00"]


def test_the_command_draws_the_measures_that_it_is_asked_for(tmp_path, capsys):
    words = "sweep --n-agents 9 --rounds 40 --seeds 1 --measure fates --grid alpha=0.1,0.2 epsilon=0.1,0.2"
    assert main([*words.split(), "--out", str(tmp_path), "--draw", "gini"]) == 0
    picture = tmp_path / "figures/heat_map.png"
    before = picture.read_bytes()
    assert main(["report", str(tmp_path), "--draw", "mean_payoff"]) == 0
    assert picture.read_bytes() != before
    assert main(["report", str(tmp_path), "--draw", "ginny"]) != 0
    assert "gini" in capsys.readouterr().err
