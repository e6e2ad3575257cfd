"""Evolution as a tuner: several worlds, self-play, threads, and the recommendation."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from rlmg_agents import (
    PPO,
    Evolution,
    Gene,
    Learner,
    Learners,
    LinearSchedule,
    QLearning,
    SelfPlay,
    evolve,
    train,
)
from rlmg_agents.evolution import population
from rlmg_agents.evolution.recommendation import estimate_importance
from rlmg_baselines.cli import main
from rlmg_envs import ConfigError, Forage, MinorityGame


class NoisyTarget(gymnasium.Env):
    """Episodes of one step. The reward is highest for action 30, and has noise of deviation 1."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(50)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, -abs(action - 30) + self.np_random.normal(), True, False, {}


class Constant(Learner):
    action: int = 0
    decoy: float = 0.5
    genes = (
        Gene(name="action", low=0, high=49, step=4, integer=True),
        Gene(name="decoy", low=0, high=1, step=0.2),
    )

    def join(self, seats):
        return ConstantPolicy(self, seats)


class ConstantPolicy(Learners):
    def act(self, observations):
        return np.full(self.seats.shape, self.config.action)

    def learn(self, transition):
        pass

    def arrays(self):
        return {}


SEARCH = Evolution(
    make_env=NoisyTarget, learner=Constant(), preset="tuning", generations=4, ticks=2
)
DECOY = Constant.genes[1]


@pytest.mark.parametrize("is_vector", [False, True])
def test_individual_score_is_the_mean_over_its_worlds(is_vector):
    def make_vector():
        return gymnasium.vector.SyncVectorEnv([NoisyTarget] * 16, autoreset_mode="SameStep")

    options = {"make_env": make_vector} if is_vector else {"n_worlds": 16}
    table = evolve(SEARCH, population=40, generations=1, **options).table
    assert (table.score + abs(table.action - 30)).std() == pytest.approx(1 / 4, rel=0.3)


def test_score_in_several_worlds_of_a_game_is_that_of_train():
    game, seeds = Forage(world_size=6), []
    evaluate = population.PopulationEvaluator.evaluate

    def record_seed(evaluator, members, seed):
        seeds.append(seed)
        return evaluate(evaluator, members, seed)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(population.PopulationEvaluator, "evaluate", record_seed)
        options = {"population": 1, "generations": 1, "ticks": 60, "n_worlds": 3}
        evolved = evolve(game=game, learner=QLearning(), **options)
    expected = train(game, evolved.learner(), 60, seeds[0], n_worlds=3).totals().mean()
    assert evolved.table.score.item() == expected != 0


def test_threads_change_no_result(monkeypatch):
    game = MinorityGame(n_agents=5)
    config = Evolution(game=game, learner=QLearning(), population=23, generations=2, ticks=50)
    tables = []
    for thread_count in 1, 3:
        monkeypatch.setattr(population, "threads_for", lambda *_, count=thread_count: count)
        tables.append(evolve(config).table)
    pd.testing.assert_frame_equal(*tables)


def test_self_play_evolves_the_genes_of_its_learner_and_is_scored_frozen():
    learner = SelfPlay(learner=QLearning(gamma=0.5, observation="own"), period=10)
    options = {"game": MinorityGame(n_agents=5), "learner": learner, "generations": 2, "ticks": 40}
    past = Gene(name="past", low=0.1, high=0.9, step=0.1)
    assert {gene.name for gene in Evolution(**options).genes} == {"alpha", "epsilon"}
    evolved = evolve(genes=[*Evolution(**options).genes, past], n_worlds=2, **options)
    result = evolved.learner()
    assert (result.period, result.learner.gamma) == (10, 0.5)
    assert (result.past, result.learner.alpha) != (learner.past, learner.learner.alpha)
    assert evolved.score_unit == "reward per agent in 10 ticks"
    with pytest.raises(ConfigError, match="test_ticks=0"):
        evolve(test_ticks=0, **options)


def test_schedule_is_held_and_its_parameters_can_evolve():
    learner = QLearning(alpha=LinearSchedule(start=0.5, end=0, ticks=30), observation="own")
    config = Evolution(game=MinorityGame(n_agents=5), learner=learner, generations=2, ticks=30)
    assert evolve(config).learner().alpha == learner.alpha
    start = Gene(name="alpha.start", low=0.6, high=1, step=0.1)
    assert evolve(config, genes=[start]).learner().alpha.start >= 0.6


def test_tuning_genes_of_ppo_include_a_rollout_that_fits_the_training():
    def get_bounds(**options):
        genes = Evolution(preset="tuning", **options).genes
        return {gene.name: gene.extremes() for gene in genes}

    bounds = get_bounds(learner=PPO())
    assert (bounds["rollout"], bounds["epochs"]) == ([8, 2048], [1, 20])
    assert get_bounds(learner=SelfPlay(), ticks=400)["rollout"] == [8, 100]
    assert "rollout" not in get_bounds(learner=PPO(rollout=5))


def test_recommendation_finds_the_gene_that_matters_and_its_code_runs():
    result = evolve(SEARCH).recommend()
    assert abs(result.learner.action - 30) <= 2
    scores = result.table.set_index("settings")
    assert scores.low["default"] < -30 < scores.high["default"]
    assert scores.score["difference"] == pytest.approx(30 - abs(result.learner.action - 30))
    assert "score higher than the defaults" in result.verdict
    assert result.genes.gene.tolist() == ["action", "decoy"]
    assert (result.genes.p_value < 0.01).tolist() == [True, False]
    namespace = {"NoisyTarget": NoisyTarget}
    exec(result.code, namespace)
    assert namespace["training"].population().config == result.learner


@pytest.mark.parametrize(
    ("genes", "verdict"),
    [
        ([DECOY], "cannot be told apart"),
        ([Gene(name="action", low=1, high=9, step=1, integer=True)], "higher"),
        ([Gene(name="action", low=-9, high=-1, step=1, integer=True)], "keep the defaults"),
    ],
)
def test_verdict_follows_the_interval_of_the_difference(genes, verdict):
    assert verdict in evolve(SEARCH, genes=genes, generations=1).recommend(n_seeds=3).verdict


@pytest.mark.slow
def test_command_reports_the_recommendation(tmp_path, capsys):
    words = "evolve --make-env FrozenLake-v1 --learner q_learning --preset tuning --n-worlds 2"
    sizes = "--generations 1 --ticks 20 --population 4"
    assert main([*words.split(), *sizes.split(), "--out", str(tmp_path)]) == 0
    for text in capsys.readouterr().out, (tmp_path / "report.html").read_text("utf-8"):
        assert "Retrained on 10 new seeds" in text
        assert "players, ticks=20, n_worlds=2, seed=0)" in text


def test_importance_finds_the_relevant_gene_with_two_individuals_per_gene():
    genes = [Gene(name=f"gene_{index}", low=0, high=1, step=0.1) for index in range(12)]
    values = np.random.default_rng(0).random((24, 12))
    table = pd.DataFrame(values, columns=[f"u_{gene.name}" for gene in genes])
    shares, p_values = estimate_importance(
        table.assign(replicate=0, generation=0, score=values[:, 5] + 0.1 * values[::-1, 0]), genes
    ).T
    assert shares.argmax() == 5
    assert p_values[5] < 0.001
