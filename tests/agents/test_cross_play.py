"""Cross-play matrices, against closed forms and separate evaluations."""

import numpy as np
import pytest
import scipy
from pettingzoo.classic.rps.rps import parallel_env

from rlmg_agents import evaluate, evaluate_cross_play
from rlmg_envs import Chaser, ConfigError, Fleer, Pinned, PredatorPrey, Random

ARENA = PredatorPrey(world_size=8)
ROCK, PAPER, SCISSORS = (Pinned(resource=action) for action in range(3))


def make_rps():
    return parallel_env(max_cycles=3)


def test_rock_paper_scissors_gives_its_payoff_matrix():
    policies = {"player": {"rock": ROCK, "paper": PAPER, "scissors": SCISSORS}}
    result = evaluate_cross_play(make_rps, policies, n_episodes=4, n_worlds=2)
    expected = 3 * np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])
    np.testing.assert_array_equal(result.scores, expected)
    assert result.scores.loc["paper", "rock"] == 3
    assert result.table.opponent_score.tolist() == (-expected).ravel().tolist()
    np.testing.assert_allclose(result.ratings[["rating", "elo"]], [[0, 1500]] * 3, atol=1e-3)


def test_elo_difference_is_the_log_odds_of_the_wins():
    result = evaluate_cross_play(make_rps(), {"player": [ROCK, PAPER]}, n_episodes=5)
    best, worst = result.ratings.itertuples()
    assert (best.policy, best.rating, worst.rating) == ("1: Pinned", 1.5, -1.5)
    assert best.elo - worst.elo == pytest.approx(400 * np.log10(10.5 / 0.5), abs=0.1)


def test_each_cell_is_an_evaluation_with_students_interval():
    policies = {"hawk": [Chaser(), Random()], "mouse": [Fleer(), Random(), Pinned()]}
    result = evaluate_cross_play(ARENA, policies, 100, seed=1, n_worlds=6)
    match = evaluate(ARENA, {"hawk": Chaser(), "mouse": Pinned()}, 100, seed=1, n_worlds=6)
    samples = 10 * match.totals()[0][:, match.worlds.species["hawk"]].mean(axis=1)
    interval = scipy.stats.ttest_1samp(samples, 0).confidence_interval()
    cell = result.table.set_index(["row", "column"]).loc["0: Chaser", "2: Pinned"]
    np.testing.assert_allclose(cell[["score", "low", "high"]], [samples.mean(), *interval])
    assert result.ratings.groupby("species").policy.first().tolist() == ["0: Chaser", "0: Fleer"]
    np.testing.assert_array_equal(result.plot().axes[0].images[0].get_array(), result.scores)


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ([Chaser()], "give a dict"),
        ({"hawks": [Chaser()]}, "did you mean 'hawk'"),
        ({"hawk": Chaser()}, "give a list"),
        ({"hawk": [Chaser()], "mouse": []}, "give a list"),
        ({"hawk": [Chaser(), "hawk.safetensors"]}, "cannot play"),
    ],
)
def test_bad_policies_are_refused(policies, message):
    with pytest.raises(ConfigError, match=message):
        evaluate_cross_play(ARENA, policies)
