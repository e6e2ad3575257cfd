"""The minority game's rules and scripted players, against obvious references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import references
from rlmg_agents import simulate
from rlmg_envs import Drifting, MinorityGame, Pinned, Random, Seats, Strategies, Transition


@st.composite
def games(draw):
    n, m = draw(st.integers(1, 40)), draw(st.sampled_from([2, 3, 11]))
    capacities = st.tuples(*[st.integers(0, n + 1)] * m).filter(lambda item: sum(item) > 1)
    return MinorityGame(
        n_agents=n,
        n_resources=m,
        capacities=draw(st.none() | capacities),
        capacity_schedule=[
            (start, draw(capacities | st.just((0,) * m)))
            for start in (2, 3, 7)[: draw(st.integers(0, 3))]
        ],
        payoff=draw(st.sampled_from(["binary", "signed", "linear"])),
        reward_delay=draw(st.integers(0, 1)),
    )


@given(games())
def test_rewards_match_the_reference(game):
    worlds, random = game.worlds(2), np.random.default_rng(0)
    worlds.reset(0)
    earned = [np.zeros((2, game.n_agents))]
    for tick in range(10):
        actions = random.integers(game.n_resources, size=(2, game.n_agents))
        observations, rewards, *_ = worlds.step(actions)
        earned.append([references.minority_payoffs(game, tick, world) for world in actions])
        np.testing.assert_allclose(rewards, earned[-1 - game.reward_delay])
        np.testing.assert_array_equal(observations, actions)


def play(rounds, **options):
    worlds = MinorityGame(n_agents=len(rounds[0]), **options).worlds()
    worlds.reset(0)
    return [worlds.step([choices]) for choices in rounds][-1]


def test_an_exact_tie_lets_everyone_win():
    assert play([[0, 0, 1, 1]]).rewards.tolist() == [[1, 1, 1, 1]]


def test_observations():
    rounds = [[0, 0, 1], [1, 1, 2], [0, 2, 2]]  # The least loaded are 2, 0 and 1.
    assert play(rounds, n_resources=3, observation="history").observations.tolist() == [
        [2 * 9 + 0 + 1] * 3
    ]
    assert play([[0, 1, 0]], observation="attendance").observations.tolist() == [[2, 2, 2]]
    loads = play(rounds, n_resources=3, observation="loads", memory=2).observations
    np.testing.assert_allclose(loads[0, 1], [0, 0, 1, 1 / 3, 0, 2 / 3, 0, 2 / 3, 1 / 3])


def test_loads_are_a_players_own_resource_then_the_latest_rounds():
    worlds = MinorityGame(n_agents=20, n_resources=19, observation="loads", memory=2).worlds(3)
    worlds.reset(0)
    choices = np.random.default_rng(0).integers(19, size=(2, 3, 20))
    observations = [worlds.step(actions).observations for actions in choices][-1]
    before, current = np.eye(19)[choices]
    shares = [np.repeat(item.mean(axis=1, keepdims=True), 20, axis=1) for item in (current, before)]
    np.testing.assert_allclose(observations, np.concatenate([current, *shares], axis=2), atol=1e-7)


def test_a_tie_for_least_loaded_is_drawn_fairly():
    worlds = MinorityGame(n_agents=3, n_resources=4, observation="history", memory=1).worlds(6000)
    worlds.reset(0)
    observations = worlds.step(np.ones((6000, 3), int)).observations[:, 0]
    np.testing.assert_allclose(
        np.bincount(observations) / 6000, [1 / 3, 0, 1 / 3, 1 / 3], atol=0.025
    )


def test_the_starting_split():
    observations = (
        MinorityGame(n_agents=1000, n_resources=3, initial_split=(0.1, 0, 0.9)).worlds().reset(0)
    )
    assert np.bincount(observations[0]).tolist() == [100, 0, 900]
    uniform = MinorityGame(n_agents=9000, n_resources=3).worlds().reset(0)
    np.testing.assert_allclose(np.bincount(uniform[0]), 3000, rtol=0.05)


def test_pinned_random_and_drifting_players():
    players = [(Pinned(resource=2), 7), (Random(), 3000), (Drifting(p=0.1, period=50), None)]
    run = simulate(MinorityGame(n_agents=5007, n_resources=3), players, 150, seed=0)
    pinned, random, drifting = run.group_attendance.swapaxes(0, 1)
    assert (pinned == [0, 0, 7]).all()
    np.testing.assert_allclose(random.mean(axis=0), 1000, rtol=0.01)
    expected = [[0.1, 0.45, 0.45], [0.9, 0.05, 0.05], [0.1, 0.45, 0.45]]
    np.testing.assert_allclose(drifting.reshape(3, 50, 3).mean(axis=1) / 2000, expected, atol=0.005)


@pytest.mark.parametrize(("m", "n_strategies"), [(2, 2), (3, 5)])
def test_strategy_players_follow_a_best_scoring_table(m, n_strategies):
    worlds = MinorityGame(n_agents=21, n_resources=m, observation="history", memory=2).worlds()
    observations = worlds.reset(0)
    population = Strategies(memory=2, n_strategies=n_strategies).join(
        Seats(worlds, range(21), worlds.keys)
    )
    advice = np.moveaxis(population.rule.lookup_actions, -1, 1).reshape(-1, m**2, n_strategies)[:21]
    scores = np.zeros((21, n_strategies))
    for _ in range(60):
        actions, offered = population.act(observations), advice[:, observations[0, 0]]
        best = scores == scores.max(axis=1, keepdims=True)
        assert (best & (offered == actions.T)).any(axis=1).all()
        step = worlds.step(actions)
        population.learn(
            Transition(observations, actions, step.rewards, step.observations, *step[2:])
        )
        scores += np.bincount(actions[0], minlength=m)[offered] <= 21 / m
        observations = step.observations
