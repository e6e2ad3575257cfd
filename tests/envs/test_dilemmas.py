"""Matrix games and public goods against dense NumPy references, and their scripted players."""

import gymnasium
import networkx
import numpy as np
import pytest
from scipy import sparse

from rlmg_agents import QLearning, Simulation, simulate
from rlmg_baselines.sweeps import Group, Trial, sweep
from rlmg_envs import (
    AlwaysCooperate,
    AlwaysDefect,
    ConfigError,
    MatrixGame,
    MemoryOne,
    PublicGoods,
    Random,
    TitForTat,
    WinStayLoseShift,
    multiply_sparse,
    pack_sparse,
    public_goods_v0,
)
from rlmg_envs.testing import check_game

PAYOFFS = np.array([[1, -0.2], [1.2, 0]])
THREE_ACTIONS = np.array([[0, -1, 2], [1.5, 0, -1], [-1, 1, 0.3]])
DIRECTED = networkx.gnp_random_graph(21, 0.15, seed=0, directed=True)
GRAPHS = {"lattice": {"network": "lattice", "n_agents": 225}, "directed": {"network": DIRECTED}}


def play_random_steps(game):
    """Yield actions, observations, rewards and the cooperation, each by world."""
    worlds = game.worlds(2)
    worlds.reset(0)
    for actions in np.random.default_rng(0).integers(game.action_count, size=(4, 2, game.n_agents)):
        observations, rewards, *_ = worlds.step(actions)
        np.testing.assert_allclose(worlds.buffers.world_metrics[:, 0], (actions == 0).mean(axis=1))
        yield actions, observations, rewards


@pytest.mark.parametrize("payoffs", [PAYOFFS, THREE_ACTIONS], ids=len)
@pytest.mark.parametrize("options", [*GRAPHS.values(), {"n_agents": 7}], ids=[*GRAPHS, "mixed"])
def test_matrix_game_matches_reference(options, payoffs):
    game = MatrixGame(payoffs=payoffs, observation="neighbors", **options)
    adjacency = game.graph().to_sparse().toarray() if game.network else 1 - np.eye(7)
    digits = (adjacency.sum(axis=1).max() + 1) ** np.arange(len(payoffs) - 1)
    for actions, observations, rewards in play_random_steps(game):
        expected = (adjacency * payoffs[actions[:, :, None], actions[:, None]]).sum(axis=2)
        np.testing.assert_allclose(rewards, expected / (1 if game.network else 6), atol=1e-12)
        counts = adjacency @ np.eye(len(payoffs))[actions]
        np.testing.assert_array_equal(observations, counts[..., :-1] @ digits)


def test_weighted_matrix_game_matches_reference():
    club = networkx.karate_club_graph()
    game, weights = (
        MatrixGame(payoffs=PAYOFFS, network=club, weighted=True),
        networkx.to_numpy_array(club),
    )
    for actions, observations, rewards in play_random_steps(game):
        expected = (weights * PAYOFFS[actions[:, :, None], actions[:, None]]).sum(axis=2)
        np.testing.assert_allclose(rewards, expected, atol=1e-12)
        np.testing.assert_array_equal(observations, actions)


def test_two_players_observe_joint_actions_with_the_latest_lowest():
    history = np.zeros((2, 2), int)
    for actions, observations, rewards in play_random_steps(
        MatrixGame(payoffs=THREE_ACTIONS, memory=2)
    ):
        history = history % 9 * 9 + 3 * actions + actions[:, ::-1]
        np.testing.assert_array_equal(observations, history)
        np.testing.assert_array_equal(rewards, THREE_ACTIONS[actions, actions[:, ::-1]])


@pytest.mark.parametrize("options", GRAPHS.values(), ids=GRAPHS)
def test_public_goods_matches_reference(options):
    game = PublicGoods(synergy=3.3, observation="neighbors", **options)
    adjacency = game.graph().to_sparse().toarray()
    for actions, observations, rewards in play_random_steps(game):
        expected, contributions = np.zeros(actions.shape), 1 - actions
        for members in (adjacency + np.eye(game.n_agents)).astype(bool):
            paid = contributions[:, members]
            expected[:, members] += 3.3 * paid.mean(axis=1, keepdims=True) - paid
        np.testing.assert_allclose(rewards, expected, atol=1e-12)
        np.testing.assert_array_equal(observations, contributions @ adjacency.T)


def test_sparse_product_matches_scipy():
    rng = np.random.default_rng(0)
    band = sparse.diags_array(
        [0.5, 2, rng.choice([1, 1, 1, 3], 270)], offsets=[-9, 0, 5], shape=(275, 275)
    )
    matrix, values, result = (
        band + sparse.random_array((275, 275), rng=rng),
        rng.random(275),
        np.empty(275),
    )
    multiply_sparse(pack_sparse(matrix), values, result)
    np.testing.assert_allclose(result, matrix @ values)
    with pytest.raises(ValueError, match=r"values\[n\]"):
        multiply_sparse(pack_sparse(matrix), values[1:], result)


@pytest.mark.parametrize(
    "game", [MatrixGame(), PublicGoods(n_agents=25)], ids=lambda game: game.name
)
def test_dilemma_passes_check_game(game):
    check_game(game, 8)


def test_ids_and_modules_give_the_games():
    env = gymnasium.make("rlmg/MatrixGame-v0", others=TitForTat())
    env.reset(seed=0)
    assert [env.step(action)[1] for action in (0, 1, 1, 0, 0)] == [3, 5, 1, 0, 3]
    assert len(public_goods_v0.parallel_env(n_agents=9).possible_agents) == 9


@pytest.mark.parametrize(
    ("player", "respond"),
    [
        (TitForTat(), lambda actions, other: other),
        (WinStayLoseShift(), lambda actions, other: actions ^ other),
        (MemoryOne(probabilities=(1, 0, 0, 0)), lambda actions, other: actions | other),
    ],
)
def test_scripted_player_responds_to_the_last_round(player, respond):
    run = simulate(
        MatrixGame(max_cycles=20), [(Random(), 1), (player, 1)], 40, seed=0, choices=True
    )
    for other, actions in run.choices.reshape(2, 20, 2).transpose(0, 2, 1):
        assert actions.tolist() == [0, *respond(actions, other)[:-1]]


def test_tit_for_tat_follows_a_random_neighbour():
    players = [(TitForTat(), 1), (AlwaysCooperate(), 3), (AlwaysDefect(), 1)]
    run = Simulation(MatrixGame(network=networkx.star_graph(4)), players, 0).run(4000, choices=True)
    assert run.choices.mean(axis=0) == pytest.approx([0.25, 0, 0, 0, 1], abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("opponents", "expected"),
    [([], [0.103, 0.409]), ([Group(player=TitForTat(), count=1)], [0.025, 0.975])],
)
def test_two_learners_match_the_reference(opponents, expected):
    players = [Group(player=QLearning(alpha=0.5, epsilon=0.05)), *opponents]
    table = sweep(
        {"gamma": [0, 0.9]}, Trial(game=MatrixGame(payoffs=PAYOFFS), players=players), seeds=400
    )
    assert table.groupby("gamma").cooperation.mean().tolist() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("create_game", "message"),
    [
        (lambda: MatrixGame(payoffs=[[1, 2, 3], [4, 5, 6]]), "square matrix"),
        (lambda: MatrixGame(n_agents=3, observation="joint"), "needs n_agents=2"),
        (lambda: MatrixGame(n_agents=3, memory=2), "would do nothing"),
        (lambda: MatrixGame(memory=10**9).worlds(), "above the limit"),
        (lambda: MatrixGame(network="ring", n_agents=9, weighted=True), "would do nothing"),
        (lambda: PublicGoods(network=None), "on a graph"),
    ],
)
def test_impossible_dilemma_is_refused(create_game, message):
    with pytest.raises(ConfigError, match=message):
        create_game()
