"""The methods of ``rng``: compiled draws equal interpreted ones, and follow SciPy's distributions."""

from itertools import permutations

import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from rlmg_envs import PlainGame
from rlmg_envs.compiled.plain_rng import RandomStream
from rlmg_envs.core.plain_worlds import InterpretedWorlds

SAMPLE_COUNT = 4000
WEIGHTS = np.array([0.5, 0.0, 0.2, 0.3])
ORDERS = [9 * first + 3 * second + third for first, second, third in permutations(range(3))]
DISTRIBUTIONS = [
    stats.uniform(-1, 4),
    stats.poisson(2.5),
    stats.poisson(40),
    stats.binom(12, 0.8),
    stats.binom(300, 0.3),
    stats.rv_discrete(values=(range(4), WEIGHTS)),
    stats.rv_discrete(values=([-1, 1], [0.5, 0.5])),
    stats.rv_discrete(values=(ORDERS, [1 / 6] * 6)),
    # The second of two draws without replacement.
    stats.rv_discrete(values=([0, 2, 3], [19 / 56, 2 / 7, 3 / 8])),
]


class Sampler(PlainGame):
    species = {"player": 1}
    observation_space = action_space = spaces.Discrete(1)
    state_space = spaces.Box(-np.inf, np.inf, (len(DISTRIBUTIONS),), np.float64)

    def start(self, state, rng):
        state[0] = rng.uniform(-1, 3)
        state[1], state[2] = rng.poisson(np.array([2.5, 40.0]))
        state[3], state[4] = rng.binomial(12, 0.8), rng.binomial(300, p=0.3)
        state[5], state[6] = rng.choice(4, p=WEIGHTS), rng.choice((-1, 1))
        order = rng.permutation(3)
        state[7] = 9 * order[0] + 3 * order[1] + order[2]
        state[8] = rng.choice(4, len(order) - 1, replace=False, p=WEIGHTS)[1]

    def step(self, state, actions, rewards, rng):
        pass

    def observe(self, state, observations):
        pass


def draw_states(worlds):
    worlds.reset(0)
    return worlds.state()


@pytest.fixture(scope="module")
def samples():
    return draw_states(Sampler().worlds(SAMPLE_COUNT))


def test_compiled_draws_equal_interpreted_draws(samples):
    np.testing.assert_allclose(draw_states(InterpretedWorlds(Sampler(), 50)), samples[:50])


@pytest.mark.parametrize("index", range(len(DISTRIBUTIONS)))
def test_draws_follow_their_distribution(samples, index):
    values = np.sort(samples[:, index])
    empirical = np.searchsorted(values, values, side="right") / SAMPLE_COUNT
    distance = np.abs(empirical - DISTRIBUTIONS[index].cdf(values)).max()
    assert distance < stats.kstwo.isf(0.001, SAMPLE_COUNT)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("poisson", (-1,)),
        ("binomial", (3, 1.5)),
        ("binomial", (2.5, 0.5)),
        ("choice", (0,)),
        ("choice", (3, None, True, WEIGHTS)),
        ("choice", (2, None, True, [0.5, 0.6])),
        ("choice", (4, 4, False, WEIGHTS)),
        ("choice", (4, 5, False)),
    ],
)
def test_invalid_parameters_raise(name, arguments):
    with pytest.raises(ValueError, match="rng"):
        getattr(RandomStream(0), name)(*arguments)
