"""Options that differ by world, against each config played alone."""

import numpy as np
import pytest

from rlmg_agents import PPO, Imitation, QLearning, Training
from rlmg_envs import ByWorld, ConfigError, MatrixGame, MinorityGame, PredatorPrey

VALUES = np.linspace(0.1, 0.9, 5).tolist()
CASES = {
    "minority": lambda x: (MinorityGame(capacity_shares=(x, 1 - x)), QLearning(epsilon=x / 2)),
    "pair": lambda x: (MatrixGame(payoffs=[[1, -x], [1 + x, 0]]), QLearning(alpha=x, gamma=x)),
    "imitators": lambda x: (
        MatrixGame(payoffs=[[1, 0], [1 + x, 0]], n_agents=25, network="lattice"),
        Imitation(update_order="random_sequential", mutation_rate=0.1),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_world_plays_as_its_configs_would_alone(case):
    games, players = zip(*map(CASES[case], VALUES), strict=True)
    seeds = list(range(len(VALUES)))
    batch = Training(ByWorld(games), ByWorld(players), seeds, window=50).run(200)
    assert not batch.python_parts
    for world in seeds:
        expected = (
            Training(games[world], players[world], world, window=50).run(200).totals("reward")
        )
        np.testing.assert_array_equal(batch.totals("reward")[:, world], expected[:, 0])


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ([], "one class"),
        ([MinorityGame(), MatrixGame()], "one class"),
        ([MinorityGame(), MinorityGame(n_agents=5)], "n_agents"),
        ([PredatorPrey(), PredatorPrey(world_size=40)], "world_size"),
        ([PPO(), PPO(gamma=0.5)], "gamma"),
        ([QLearning(), QLearning(temperature=1)], "temperature"),
    ],
)
def test_configs_that_cannot_share_a_batch_are_refused(configs, message):
    with pytest.raises(ConfigError, match=message):
        ByWorld(configs)


def test_the_number_of_worlds_must_match():
    with pytest.raises(ConfigError, match="n_worlds=2"):
        Training(MinorityGame(), ByWorld([QLearning()] * 2), n_worlds=3)
    with pytest.raises(ConfigError, match="2 games"):
        Training(ByWorld([MinorityGame()] * 2), QLearning(), n_worlds=3)
