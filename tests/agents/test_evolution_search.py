"""An evolution mutates or is refused, ranks only finite scores, and scales linearly."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TransformReward

from rlmg_agents import DQN, DQN_GENES, Evolution, Gene, Learner, Learners, evolve
from rlmg_agents.evolution import loop
from rlmg_envs import ConfigError


class Bandit(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, True, False, {}


class Idle(Learner):
    rate: float = 0.1
    rank: int = 1
    genes = (Gene(name="rate", low=-100, high=100, step=0.1),)

    def join(self, seats):
        return Idlers(self, seats)


class Idlers(Learners):
    def act(self, observations):
        return np.zeros(self.seats.shape, int)

    def learn(self, transition):
        pass

    def arrays(self):
        return {}


CONFIG = Evolution(make_env=Bandit, learner=Idle(), generations=3, ticks=4, population=2)


@pytest.mark.parametrize("population", [1, 2])
@pytest.mark.parametrize("preset", ["strong", "tuning"])
def test_population_no_larger_than_the_preset_elite_mutates(preset, population):
    table = evolve(CONFIG, preset=preset, population=population).table
    assert table.rate.nunique() == population + 2


def test_elite_that_fills_the_population_is_refused():
    with pytest.raises(ConfigError, match="elite=3 would leave none of a population of 3"):
        evolve(CONFIG, population=3, elite=3)


def test_learner_that_holds_every_gene_is_refused(tmp_path):
    learner = evolve(CONFIG).learner()
    with pytest.raises(ConfigError, match="nothing would evolve"):
        evolve(CONFIG, learner=learner, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_gene_named_like_a_result_column_is_refused():
    with pytest.raises(ConfigError, match="gene='rank' is also a column"):
        evolve(CONFIG, genes=[Gene(name="rank", low=1, high=9, step=1, integer=True)])


def test_gene_overrules_a_tuned_default_but_not_a_given_option():
    genes = [*DQN_GENES, Gene(name="n_step", low=1, high=8, step=1, integer=True)]
    options = {"make_env": Bandit, "genes": genes, "generations": 1, "ticks": 2}
    assert evolve(population=4, **options).table.n_step.nunique() > 1
    assert Evolution(learner=DQN.tuned(), **options).genes == tuple(genes)
    for learner in DQN(n_step=3), DQN.tuned(n_step=4):
        with pytest.raises(ConfigError, match=r"n_step=\d is overruled"):
            Evolution(learner=learner, **options)


@pytest.mark.parametrize("reward", [np.nan, np.inf])
def test_non_finite_reward_is_an_error(reward):
    with pytest.raises(ValueError, match=f"reward={reward}"):
        evolve(CONFIG, make_env=lambda: TransformReward(Bandit(), lambda _: reward))


@pytest.mark.parametrize("generations", [30, 300])
def test_table_writing_grows_linearly_with_generations(generations, tmp_path, monkeypatch):
    """On a simulated clock, where a generation takes 1 s and writing a row 0.1 s."""
    elapsed = {"generations": 0, "rows": 0}

    def count_rows(table):
        elapsed["rows"] += len(table)
        return ""

    def count_generations(done, total):
        elapsed["generations"] = done

    monkeypatch.setattr(loop, "format_csv", count_rows)
    monkeypatch.setattr(loop, "monotonic", lambda: elapsed["generations"] + elapsed["rows"] / 10)
    monkeypatch.setattr("os.fsync", lambda file_descriptor: None)
    evolve(CONFIG, generations=generations, out=tmp_path, progress=count_generations)
    final_row_count = CONFIG.population * generations
    assert final_row_count < elapsed["rows"] < 3 * final_row_count
