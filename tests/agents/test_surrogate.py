"""The Gaussian process of an evolution, against closed forms and a noisy function."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rlmg_agents import Evolution, Gene, Learner, Learners, evolve
from rlmg_agents.evolution.surrogate import HISTORY_SIZE, Surrogate, fit_surrogate
from rlmg_agents.runs.files import Record
from rlmg_envs import ConfigError

GENES = tuple(Gene(name=name, low=-2, high=2, step=0.2) for name in "abcdef")


class NoisyBowl(gymnasium.Env):
    """Episodes of one step. The reward peaks where the first three actions are 1."""

    observation_space, action_space = spaces.Discrete(1), spaces.Box(-2, 2, (6,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 2 * self.np_random.normal() - np.square(action[:3] - 1).sum(), True, False, {}


class Point(Learner):
    genes = GENES
    a: float = 0
    b: float = 0
    c: float = 0
    d: float = 0
    e: float = 0
    f: float = 0

    def join(self, seats):
        return PointPolicy(self, seats)


class PointPolicy(Learners):
    def act(self, observations):
        return np.full((*self.seats.shape, 6), [getattr(self.config, g.name) for g in GENES])

    def learn(self, transition):
        pass

    def arrays(self):
        return {}


SEARCH = Evolution(
    make_env=NoisyBowl, learner=Point(), preset="tuning", population=8, generations=5, ticks=1
)


def test_prediction_from_one_individual_has_a_closed_form():
    model = Surrogate(GENES[:1], np.zeros((1, 1)), np.array([3.0]), np.log([1, 2, 1]))
    mean, deviation = model.predict(np.array([[1.6]]))  # One length scale away.
    covariance = 1 + np.exp(-0.5)
    assert mean.item() == pytest.approx(3 * covariance / 3, rel=1e-3)
    assert deviation.item() ** 2 == pytest.approx(2 - covariance**2 / 3, rel=1e-3)


def test_fit_finds_the_relevant_gene_and_the_noise():
    random = np.random.default_rng(0)
    genomes = random.uniform(-2, 2, (150, 6))
    fitness = np.sqrt(2) * np.sin(np.pi / 2 * genomes[:, 2]) + random.normal(size=150)
    *odds, _, noise = np.exp(fit_surrogate(GENES, genomes, fitness)["parameters"])
    assert odds.pop(2) > 5 * max(odds)
    assert noise == pytest.approx(0.5, abs=0.12)


def test_mutation_climbs_the_model_and_the_recommendation_ignores_a_lucky_score():
    random = np.random.default_rng(0)
    genomes = random.uniform(-2, 2, (150, 6))
    fitness = 2 * random.normal(size=150) - np.square(genomes[:, :3] - 1).sum(axis=1)
    genomes[0], fitness[0] = -1, fitness.max() + 1
    model = Surrogate(GENES, **fit_surrogate(GENES, genomes, fitness))
    child = model.mutate(dict.fromkeys("abcdef", 0.0), GENES, random)
    assert sum(child[name] for name in "abc") > 1.5  # One blind mutation has a deviation of 0.35.
    assert sum((model.recommend_genome()[name] - 1) ** 2 for name in "abc") < 1  # Lucky: 12.


def test_surrogate_changes_the_children_and_the_recommendation():
    guided, blind = (evolve(SEARCH, generations=2, surrogate=value) for value in (True, False))
    assert guided.table[:8].equals(blind.table[:8])
    assert (guided.table.a[10:] != blind.table.a[10:]).all()
    assert guided.learner(generation=0) != blind.learner(generation=0)


def test_extended_run_has_the_same_bytes_and_a_bounded_history(tmp_path):
    config = SEARCH.replace(population=70, generations=3)
    expected = evolve(config, out=tmp_path / "whole")
    evolve(config, generations=2, out=tmp_path / "extended")
    assert evolve(config, out=tmp_path / "extended").learner() == expected.learner()
    whole, extended = (
        Record.read(tmp_path / name / "checkpoints" / "r00_g002.safetensors").arrays
        for name in ("whole", "extended")
    )
    np.testing.assert_equal(whole, extended)
    assert len(whole["history/agent/genomes"]) == HISTORY_SIZE


def test_neutral_selection_has_no_surrogate():
    assert not SEARCH.replace(selection="neutral").surrogate
    with pytest.raises(ConfigError, match="surrogate=True would do nothing"):
        SEARCH.replace(selection="neutral", surrogate=True)
