"""Imitation against closed forms, interpreted references and the lattice's reference values."""

from itertools import pairwise

import networkx
import numpy as np
import pytest

from rlmg_agents import Imitation, ImitationRule, QLearning, Simulation, Training, simulate
from rlmg_envs import (
    AlwaysCooperate,
    AlwaysDefect,
    ConfigError,
    Forage,
    MatrixGame,
    MinorityGame,
    PublicGoods,
)
from rlmg_envs.compiled.rng import Purpose, derive
from stepping import step_by_hand

DILEMMA = np.array([[1, -0.2], [1.2, 0]])
LATTICE = {"network": "lattice", "n_agents": 10_000}
DIRECTED = networkx.gnp_random_graph(60, 0.06, seed=0, directed=True)


def get_final_actions(game, players, rounds, world_count):
    training = Training(game, players, 0, n_worlds=world_count, window=rounds).run(rounds)
    return training.worlds.buffers.actions


@pytest.mark.parametrize(
    "payoffs", [DILEMMA, np.array([[3, 1], [0, 2]])], ids=["dilemma", "stag hunt"]
)
def test_fixation_matches_closed_form(payoffs):
    size, world_count, counts = 8, 6000, np.arange(1, 8)
    cooperator = ((counts - 1) * payoffs[0, 0] + (size - counts) * payoffs[0, 1]) / (size - 1)
    defector = (counts * payoffs[1, 0] + (size - counts - 1) * payoffs[1, 1]) / (size - 1)
    expected = 1 / (1 + np.cumprod(np.exp((defector - cooperator) / 2)).sum())
    players = Imitation(noise=2, initial_shares=(1 / size, 1 - 1 / size))
    actions = get_final_actions(
        MatrixGame(payoffs=payoffs, n_agents=size), players, 120, world_count
    )
    assert not np.ptp(actions, axis=1).any()
    assert (actions == 0).mean() == pytest.approx(expected, abs=3 * np.sqrt(expected / world_count))


def crowding(loads):
    return -loads * np.array([1.0, 1.7])


@pytest.mark.parametrize(
    "game",
    [
        MatrixGame(payoffs=[[0, -1, 2], [1.5, 0, -1], [-1, 1, 0.3]], network=DIRECTED),
        PublicGoods(synergy=3.1, network=DIRECTED),
        MinorityGame(n_agents=60, payoff="linear", capacities=(20, 45)),
        MinorityGame(network=DIRECTED, payoff="signed"),
        MinorityGame(network=DIRECTED, payoff=crowding),
    ],
    ids=["matrix", "public goods", "minority", "minority on a graph", "payoff function"],
)
def test_sequential_updates_match_a_loop_over_whole_steps(game):
    """The reference has the same draws, and takes each payoff from a whole step of the game."""
    simulation, worlds, graph = Simulation(game, Imitation(), 0), game.worlds(), game.graph()
    choices = simulation.run(4, choices=True).choices
    worlds.reset(0)
    actions = choices[0].astype(int)
    for tick in range(1, 4):
        for drawn in derive(simulation.worlds.keys, Purpose.CHOICE, 0, tick, np.arange(60)):
            high, low = divmod(int(drawn), 2**32)
            agent = low * 60 >> 32
            neighbors = (
                graph.targets[graph.sources == agent] if graph else np.delete(range(60), agent)
            )
            if len(neighbors):
                model, payoffs = (
                    neighbors[high * len(neighbors) >> 32],
                    worlds.step(actions[None]).rewards[0],
                )
                uniform = derive(np.array([drawn]), 1)[0] / 2**64
                if uniform < 1 / (1 + np.exp((payoffs[agent] - payoffs[model]) / 0.5)):
                    actions[agent] = actions[model]
        np.testing.assert_array_equal(choices[tick], actions)
    assert (choices[0] != choices[-1]).sum() > 5


def test_best_neighbour_rule_matches_nowak_and_may():
    game = MatrixGame(payoffs=[[1, 0], [1.35, 0]], network="lattice", n_agents=400)
    players = Imitation(rule="best", update_order="synchronous", initial_shares=(0.9, 0.1))
    grids = simulate(game, players, 12, seed=0, choices=True).choices.reshape(-1, 20, 20)

    def stack_neighborhoods(grid):
        return np.array(
            [grid, *(np.roll(grid, shift, axis) for shift in (1, -1) for axis in (0, 1))]
        )

    for grid, result in pairwise(grids):
        payoffs = (stack_neighborhoods(grid)[1:] == 0).sum(axis=0) * np.where(grid, 1.35, 1)
        best = stack_neighborhoods(payoffs).argmax(axis=0)
        np.testing.assert_array_equal(result, np.choose(best, stack_neighborhoods(grid)))
    assert 0.1 < grids[-1].mean() < 0.9


def test_death_birth_and_mutation_have_their_probabilities():
    game = MatrixGame(payoffs=[[2, 2], [8, 8]], network=networkx.star_graph(3))
    imitator = Imitation(
        rule="death_birth", selection_strength=0.5, mutation_rate=0.2, update_order="synchronous"
    )
    players = [(imitator, 1), (AlwaysCooperate(), 2), (AlwaysDefect(), 1)]
    defection = simulate(game, players, 20_000, seed=0, choices=True).choices[:, 0].mean()
    assert defection == pytest.approx(0.8 * 4.5 / (4.5 + 2 * 1.5) + 0.2 / 2, abs=0.012)


class Conformist(ImitationRule):
    """Copies a neighbour with the commonest action, of two."""

    def select_model(self, actions, payoffs, rng):
        for index in range(len(actions)):
            if actions[index] == (2 * actions.sum() > len(actions)):
                return index
        return -1


def test_custom_rule_is_compiled():
    simulation = Simulation(
        PublicGoods(network="ring", n_agents=30), Conformist(update_order="synchronous"), 0
    )
    before, after = simulation.run(2, choices=True).choices
    assert after.tolist() == (sum(np.roll(before, shift) for shift in range(-2, 3)) > 2).tolist()
    assert not simulation.python_parts


def test_mixed_groups_match_after_stepping_and_restore():
    game = PublicGoods(n_agents=400, placement="random")
    players = [
        (Imitation(), 150),
        (QLearning(), 100),
        (Imitation(noise=2), 140),
        (AlwaysDefect(), None),
    ]
    expected = simulate(game, players, 30, seed=0, choices=True).choices
    first, second = Simulation(game, players, 0), Simulation(game, players, 0)
    stepped = [first.run(1, choices=True).choices[0] for _ in range(10)]
    second.restore(first.checkpoint())
    np.testing.assert_array_equal([*stepped, *second.run(20, choices=True).choices], expected)


@pytest.mark.parametrize("update_order", ["random_sequential", "synchronous"])
def test_direct_calls_agree_with_the_compiled_loop(update_order):
    game = PublicGoods(max_cycles=3)
    players = Imitation(
        rule="best" if update_order == "synchronous" else "fermi",
        update_order=update_order,
        mutation_rate=0.2,
    )
    training = Training(game, players, 0, n_worlds=2, window=1).run(10)
    np.testing.assert_array_equal(training.totals(), step_by_hand(game, players, 10, 0, 2)[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "noise", "expected"),
    [
        *(
            (PublicGoods(synergy=synergy, **LATTICE), 0.5, share)
            for synergy, share in [(3.6, 0), (4, 0.51), (4.5, 0.75), (5.9, 1)]
        ),
        *(
            (MatrixGame(payoffs=[[1, 0], [temptation, 0]], **LATTICE), 0.1, share)
            for temptation, share in [(1.005, 0.576), (1.025, 0.325), (1.06, 0)]
        ),
    ],
)
def test_lattice_matches_the_reference(game, noise, expected):
    run = simulate(game, Imitation(noise=noise), 4000, seed=0, wealth=False)
    assert run.metrics["cooperation"][2000:].mean() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("game", "options", "message"),
    [
        (Forage(), {}, "update_order='synchronous'"),
        (MatrixGame(), {"initial_shares": (0.2, 0.3, 0.5)}, "one for each action"),
        (MatrixGame(), {"rule": "best", "noise": 1}, "would do nothing"),
        (MatrixGame(n_agents=3000), {"rule": "best"}, "at most 2,000"),
    ],
)
def test_impossible_imitation_is_refused(game, options, message):
    with pytest.raises(ConfigError, match=message):
        Simulation(game, Imitation(**options))
