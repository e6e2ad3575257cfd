"""Genes, fitness and selection against their formulas, and the loop in every setting."""

import functools
import json
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpe2 import simple_adversary_v3

from rlmg_agents import (
    DQN,
    DQN_GENES,
    PPO,
    Evolution,
    Gene,
    Learner,
    Learners,
    QLearning,
    StorageError,
    Training,
    evaluate,
    evolve,
    load,
    train,
)
from rlmg_agents.evolution import selection
from rlmg_agents.evolution.breeding import breed_species, simulate_drift
from rlmg_agents.evolution.costs import CostModel
from rlmg_agents.evolution.trials import Trials
from rlmg_agents.genes import draw_genome, express, mutate
from rlmg_agents.runs.files import Record
from rlmg_agents.runs.run_directory import read_settings
from rlmg_baselines import load_run
from rlmg_baselines.cli import main
from rlmg_envs import Config, ConfigError, Forage, MinorityGame, PredatorPrey

TESTS = Path(__file__).parents[1]
TINY = Evolution(game=PredatorPrey(world_size=8), generations=3, ticks=30)


def test_the_papers_genes_and_largest_cost():
    highest = {gene.name: gene.high for gene in DQN_GENES}
    assert express(highest, DQN_GENES) == {
        "gamma": 0.9999**1024,
        "learning_rate": 0.002 ** (1 / 1.5),
        "batch_size": 256,
        "layers": 5,
        "first_width": 128,
        "later_width": 128,
        "epsilon_decay": 0.99995**1024,
    }
    assert CostModel(Evolution(), PredatorPrey().worlds(), "hawk").maximum == 80_259
    shape = {"layers": 4, "first_width": 40, "later_width": 20}
    assert DQN().with_genes(shape).hidden == (40, 20, 20)


def test_mutation_has_the_papers_sizes_and_stays_in_bounds():
    random, middle = (
        np.random.default_rng(0),
        {gene.name: (gene.low + gene.high) // 2 for gene in DQN_GENES},
    )
    middle["learning_rate"] = 1.2
    steps = pd.DataFrame(mutate(middle, DQN_GENES, random) for _ in range(5000)) - pd.Series(middle)
    np.testing.assert_allclose(
        steps[["gamma", "learning_rate", "batch_size", "epsilon_decay"]].std(),
        [0.2, 0.05, 0.1, 0.2],
        rtol=0.05,
    )
    np.testing.assert_allclose(
        (steps[["layers", "first_width"]] != 0).mean(), [0.7 * 2 / 3, 0.7 * 8 / 9], atol=0.03
    )
    assert set(steps.later_width) == set(range(-4, 5))
    genome = draw_genome(DQN_GENES, random)
    for _ in range(2000):
        genome = mutate(genome, DQN_GENES, random)
        assert all(gene.low <= genome[gene.name] <= gene.high for gene in DQN_GENES)


def test_fitness():
    scores, costs = np.array([-10.0, 0, -5]), np.array([0.5, 0.25, 1])
    scaled = np.array([2, 12, 7]) / 12
    np.testing.assert_allclose(
        selection.compute_fitness(scores, costs, "paper", 1), scaled * [0.5, 0.75, 0]
    )
    np.testing.assert_allclose(
        selection.compute_fitness(scores, costs, "linear", 2), scaled - 2 * costs
    )
    np.testing.assert_allclose(selection.compute_fitness(scores, costs, "none", 1), scaled)
    np.testing.assert_allclose(selection.compute_fitness(scores * 0, costs, "paper", 1), 1 - costs)


@given(st.floats(0, 50), st.floats(0, 0.99), st.sampled_from(["paper", "linear", "none"]))
def test_no_weight_reverses_the_ranking(weight, cost, penalty):
    assert (
        np.diff(selection.compute_fitness(np.arange(4.0), np.full(4, cost), penalty, weight)) > 0
    ).all()


@given(st.integers(1, 500))
def test_the_best_two_fifths_breed_with_falling_shares(n):
    children = np.bincount(selection.select_by_rank(n, n))
    ideal = np.arange(max(1, round(0.4 * n)), 0, -1)
    assert children.sum() == n
    assert np.abs(children - (n * ideal / ideal.sum())[: len(children)]).max() < 1


def test_ranking_and_tournaments():
    random = np.random.default_rng(0)
    assert np.bincount(selection.select_by_rank(10, 10)).tolist() == [4, 3, 2, 1]
    orders = {
        tuple(selection.sort_by_fitness(np.array([1, 9, 1, 2]), np.array([0, 1, 0, 0]), random))
        for _ in range(30)
    }
    assert orders == {(3, 0, 2, 1), (3, 2, 0, 1)}
    shares = np.bincount(selection.select_by_tournament(3, 30_000, 2, random)) / 30_000
    np.testing.assert_allclose(shares, np.array([5, 3, 1]) / 9, atol=0.01)


def families(table):
    """Each species' generation, beside the one before."""
    for _, line in table.groupby(["replicate", "species"]):
        broods = [brood.set_index("individual") for _, brood in line.groupby("generation")]
        yield from zip(broods, broods[1:], strict=False)  # noqa: RUF007


def test_the_table_follows_the_papers_rules():
    table = evolve(TINY, replicates=2).table
    assert len(table) == 2 * 3 * 20
    assert (table.groupby(["replicate", "generation"]).score.sum() == 0).all()
    assert table.score.any()
    for parents, children in families(table):
        spread = np.ptp(parents.score)
        scaled = (parents.score - parents.score.min() + 0.2 * spread) / (1.2 * spread)
        np.testing.assert_allclose(
            parents.fitness, scaled * (1 - (parents.parameters + 100 * parents.batch_size) / 80_259)
        )
        assert children.parent.value_counts().to_dict() == dict(
            zip(parents.fitness.nlargest(4).index, [4, 3, 2, 1], strict=True)
        )
        assert (
            np.abs(children.first_width.to_numpy() - parents.first_width[children.parent]).max()
            <= 4
        )
    pd.testing.assert_frame_equal(table[table.replicate == 0], evolve(TINY).table)


def test_the_penalty_shrinks_networks_and_neutral_selection_ignores_it():
    def last_cost(**options):
        table = evolve(Evolution(generations=8, ticks=1, replicates=3, **options)).table
        return table[table.generation == 7].cost.mean()

    assert last_cost() < 0.6 * min(last_cost(penalty="none"), last_cost(selection="neutral"))


def test_the_elite_pass_unmutated():
    for parents, children in families(evolve(TINY, elite=2, selection="tournament").table):
        np.testing.assert_array_equal(children.u_gamma[:2], parents.sort_values("rank").u_gamma[:2])


@pytest.mark.parametrize("inherit", [False, True])
def test_weights_are_inherited_only_if_asked(inherit):
    config = Evolution(
        game=Forage(), learner=DQN(learning_rate=1e-9), genes=DQN_GENES[:1], generations=2, ticks=5
    )
    evolved = evolve(config, population=1, inherit_weights=inherit)
    parent, child = (
        evolved.champion("mouse", g).arrays["agent_0/weights/0.weight"] for g in range(2)
    )
    assert np.allclose(parent, child, atol=1e-6) == inherit


FIXED_SHAPE = {"genes": (Gene(name="n_step", low=1, high=5, step=1, integer=True),)}
SETTINGS = {
    "foraging": {"game": Forage(n_mice=4)},
    "dqns in the minority game": {"game": MinorityGame(n_agents=5, observation="loads")},
    "tables in the minority game": {
        "game": MinorityGame(),
        "learner": QLearning(),
        "inherit_weights": True,
    },
    "tables in the arena": {"learner": QLearning(), "inherit_weights": True},
    "one species": {"species": ["mouse"], "inherit_weights": True},
    "a population of one": {"game": PredatorPrey(n_hawks=1, n_mice=1), "population": 1},
    "several arenas, with seats left over": {
        "game": PredatorPrey(n_hawks=2, n_mice=3),
        "population": 5,
    },
    "ppo, tested frozen": {"game": Forage(n_mice=3), "learner": PPO(), "test_ticks": 5},
    "a gene of your own, and a cost that cannot vary": FIXED_SHAPE,
}


@pytest.mark.parametrize("options", SETTINGS.values(), ids=SETTINGS)
def test_any_learner_on_any_game(options):
    evolved = evolve(TINY, **options)
    table, trials = evolved.table, Trials(evolved)
    assert table.generation.max() == 2
    assert table.notna().all().all()
    assert (table.groupby(["generation", "species"]).fitness.max() > 0).all()
    assert len(trials.cross_play([0, 2]).dropna()) == 4
    assert set(trials.against_scripted([2]).dropna().species) == set(table.species)
    if "memory" in table:
        assert (table.parameters == 2 * 2**table.memory).all()


def test_an_outside_environment():
    table = evolve(make_env=simple_adversary_v3.parallel_env, generations=2, ticks=30).table
    assert table.groupby("species").size().to_dict() == {"adversary": 2, "agent": 4}
    assert Evolution(make_env=simple_adversary_v3.parallel_env).preset == "strong"


def test_diverged_networks_rank_last_and_are_flagged():
    rates = Gene(name="learning_rate", low=-4, high=8, step=0.1, scale="power", base=10)
    first = (
        evolve(TINY, genes=[rates])
        .table.query("generation == 0 and species == 'hawk'")
        .sort_values("rank")
    )
    assert 0 < first.diverged.sum() < 10
    assert first.diverged.is_monotonic_increasing
    on_merit = evolve(TINY, genes=[rates], generations=1, diverged_last=False).table
    assert on_merit.fitness[on_merit.diverged].min() > 0
    assert evolve(TINY, learner=DQN(learning_rate=1e9), **FIXED_SHAPE).table.diverged.all()


def test_champions_on_disk_play_like_those_in_memory(tmp_path):
    evolved = evolve(TINY, out=tmp_path)
    champions = evolved.champion("hawk"), load(tmp_path / "champions/r00_g002_hawk.safetensors")
    np.testing.assert_array_equal(
        *(evaluate(TINY.game, {"hawk": each}, 50, seed=0).worlds.state() for each in champions)
    )


def test_bad_search_spaces_are_refused_at_once():
    with pytest.raises(ConfigError, match="did you mean 'gamma'"):
        Evolution(genes=[Gene(name="gama", low=0, high=1, step=0.1)])
    with pytest.raises(ConfigError, match="gamma=2"):
        evolve(genes=[Gene(name="gamma", low=0, high=2, step=0.1)])


def test_the_pareto_front():
    assert selection.find_pareto_front([5, 1, 3, 3, 9], [7, 2, 1, 4, 7]).tolist() == [1, 3, 0]


def test_a_champion_does_not_keep_the_whole_crowds_tables_in_memory():
    evolved = evolve(game=MinorityGame(), learner=QLearning(), generations=1, ticks=2)
    table = evolved.champion("player").arrays["tables"]
    assert (table if table.base is None else table.base).nbytes == table.nbytes


def genes_of(**options):
    return {gene.name for gene in Evolution(**options).genes}


def test_a_given_option_is_held_and_its_default_genes_are_dropped():
    everything = genes_of()
    assert genes_of(learner=DQN(gamma=DQN().gamma)) == everything - {"gamma"}
    assert everything - genes_of(learner=DQN(hidden=(8,))) == {
        "layers",
        "first_width",
        "later_width",
    }
    assert genes_of(learner=DQN(temperature=1)) == everything - {"epsilon_decay"}
    assert len(Evolution(learner=DQN(gamma=0.5)).replace(learner=DQN()).genes) == len(everything)
    crowd = {"game": MinorityGame(n_agents=9), "generations": 1, "ticks": 20}
    assert set(evolve(learner=QLearning(memory=5), **crowd).table.parameters) == {2 * 2**5}
    crowd["game"] = MinorityGame(n_agents=9, observation="history", memory=4)
    assert set(evolve(learner=QLearning(), **crowd).table.parameters) == {2 * 2**4}


def test_the_command_holds_a_memory(tmp_path):
    words = "evolve --game minority_game --learner q_learning --generations 1 --ticks 20 --memory 5"
    assert main([*words.split(), "--out", str(tmp_path)]) == 0
    assert set(pd.read_csv(tmp_path / "generations.csv").parameters) == {2 * 2**5}
    assert main(["evolve", "--resume", str(tmp_path), "--generations", "2"]) == 0
    assert len(load_run(tmp_path).table) == 2 * 101
    assert main(["evolve", "--resume", str(tmp_path), "--alpha", str(QLearning().alpha)]) != 0


TABLES = {"game": MinorityGame(n_agents=5), "learner": QLearning(observation="own")}


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"tournament_size": 2}, "tournament_size=2"),
        ({"penalty": "none", "penalty_weight": 2}, "penalty_weight=2"),
        ({"fitness": len, "penalty": "linear"}, "penalty='linear'"),
        ({"rescore": True}, "give an elite"),
        ({"learner": DQN(temperature=1), "genes": DQN_GENES}, "epsilon_decay"),
        ({"learner": DQN(hidden=(8,)), "genes": DQN_GENES[-2:]}, "later_width"),
        ({"learner": DQN(hidden=(8,)), "genes": DQN_GENES}, "hidden=.* is overruled"),
        ({"learner": DQN(gamma=0.5), "genes": DQN_GENES}, "gamma=0.5 is overruled"),
        ({"species": ()}, "species"),
        ({"genes": ()}, "nothing would evolve"),
        ({"make_env": "CartPole-v1", "game": Forage()}, "not both"),
        ({"make_env": "CartPol-v1"}, "Did you mean: `CartPole`"),
        ({"make_env": lambda: 3}, "cannot play in 3"),
        ({"make_env": functools.cache(lambda: gymnasium.make("CartPole-v1"))}, "twice"),
        ({"fitness": lambda one: np.nan}, "returned nan"),
        (TABLES | {"penalty_weight": 2}, "no gene changes the cost"),
        (TABLES | {"learner": QLearning(), "batch_cost": 1}, "no batches"),
        ({"game": None}, "make_env=None"),
    ],
)
def test_what_would_do_nothing_is_refused(options, word):
    with pytest.raises(ConfigError, match=word):
        evolve(generations=1, ticks=2, **options)


def test_a_folder_is_tied_to_its_environment_and_fitness(tmp_path):
    options = {
        "learner": QLearning(),
        "population": 3,
        "generations": 1,
        "ticks": 9,
        "out": tmp_path,
    }
    table = evolve(make_env=lambda: gymnasium.make("FrozenLake-v1"), **options).table
    with pytest.raises(StorageError, match="make_env has changed"):
        evolve(make_env=lambda: gymnasium.make("CliffWalking-v1"), **options)
    with pytest.raises(StorageError, match="fitness"):
        evolve(make_env=lambda: gymnasium.make("FrozenLake-v1"), fitness=lambda one: 1, **options)
    pd.testing.assert_frame_equal(load_run(tmp_path).table, table)
    assert main(["report", str(tmp_path)]) == 0
    assert (tmp_path / "figures/evolution_scores.png").exists()


def files(folder):
    paths = (path for path in folder.rglob("*") if path.suffix in (".csv", ".safetensors"))
    return {path.name: path.read_bytes() for path in paths if path.parent.name != "checkpoints"}


def test_more_generations_extend_a_run(tmp_path):
    config = Evolution(make_env="CartPole-v1", population=5, ticks=40, inherit_weights=True)
    for generations in 1, 2, 4:
        evolve(config, generations=generations, out=tmp_path / "grown")
    evolve(config, generations=4, out=tmp_path / "whole")
    assert files(tmp_path / "grown") == files(tmp_path / "whole")
    assert load_run(tmp_path / "grown").table.generation.max() == 3
    assert evolve(config, generations=3, out=tmp_path / "grown").table.generation.max() == 2
    assert files(tmp_path / "grown") == files(tmp_path / "whole")
    with pytest.raises(StorageError, match="ticks was 40"):
        evolve(config, generations=5, ticks=41, out=tmp_path / "grown")
    assert read_settings(tmp_path / "grown").generations == 4


def test_a_format_1_run_with_default_genes_opens_and_is_extended(tmp_path):
    folder = shutil.copytree(TESTS / "format_1/evolve", tmp_path / "run")
    before = pd.read_csv(folder / "generations.csv")
    evolve(read_settings(folder), generations=3, out=folder)
    after = load_run(folder).table
    pd.testing.assert_frame_equal(after[: len(before)], before)
    assert len(after) > len(before)
    manifest = json.loads((TESTS / "format_1/evolve/run.json").read_text())
    manifest["settings"]["genes"] = None
    (folder / "run.json").write_text(json.dumps(manifest))
    assert read_settings(folder).genes == DQN_GENES


class Countdown(gymnasium.Env):
    """An episode lasts one step more than its first action, and the nth pays n on each step."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(50)
    episode = 0

    def reset(self, seed=None, options=None):
        self.episode, self.left = self.episode + 1, None
        return 0, {}

    def step(self, action):
        self.left = action if self.left is None else self.left - 1
        return 0, self.episode, self.left == 0, False, {}


class Stubborn(Learner):
    """A NumPy learner, which counts its steps."""

    action: int = 0
    genes = (Gene(name="action", low=0, high=49, step=5, integer=True),)

    def join(self, seats):
        return Stubborns(self, seats)


class Stubborns(Learners):
    def __init__(self, config, seats):
        super().__init__(config, seats)
        self.steps = np.zeros(seats.shape)

    def act(self, observations):
        return np.full(self.seats.shape, self.config.action)

    def learn(self, transition):
        self.steps += 1

    def arrays(self):
        return {"steps": self.steps}


def test_each_copy_has_its_own_episodes_and_the_late_ones_are_scored():
    options = {"make_env": Countdown, "learner": Stubborn(), "generations": 1, "ticks": 40}
    table = evolve(population=70, **options).table
    assert table.action.max() >= 40
    for length, score in zip(table.action + 1, table.score, strict=True):
        late = [n * length for n in range(1, 41) if 20 < n * length <= 40]
        assert score == pytest.approx(np.mean(late) if late else 40)


def test_a_test_is_played_frozen_and_children_go_on_from_their_parents():
    options = {"make_env": Countdown, "learner": Stubborn(action=1), "inherit_weights": True}
    evolved = evolve(generations=3, ticks=10, test_ticks=4, **options)
    assert len(evolved.table) == 3 * 16
    assert set(evolved.table.score) == {2 * 7.5}  # The sixth episode had just begun.
    assert evolved.champion().arrays["steps"].item() == 30


def test_a_fitness_of_your_own_decides_who_breeds():
    def fitness(individual):
        assert individual.agent.arrays["steps"].item() == 2
        return -abs(individual.learner.action - 30)

    options = {
        "make_env": Countdown,
        "learner": Stubborn(),
        "ticks": 2,
        "population": 40,
        "preset": "tuning",
    }
    evolved = evolve(generations=6, fitness=fitness, **options)
    assert (evolved.table.fitness == -abs(evolved.table.action - 30)).all()
    assert abs(evolved.learner().action - 30) <= 1


def test_everyone_lives_in_several_arenas():
    seen = []
    game = PredatorPrey(n_hawks=2, n_mice=3, world_size=4)
    options = {"game": game, "generations": 1, "ticks": 60, "population": 6}
    table = evolve(fitness=lambda one: seen.append(one) or one.score, **options).table
    assert table.groupby("species").size().to_dict() == {"hawk": 6, "mouse": 6}
    assert [len(one.scores) for one in seen].count(2) == 3
    assert sum(sum(one.scores) for one in seen) == 0 < table.score.max()


def test_the_elite_are_judged_by_all_their_lives():
    table = evolve(TINY, elite=3, rescore=True, generations=4, penalty="none").table
    for parents, children in families(table):
        elders, elite = parents.loc[children.parent[:3]].reset_index(), children[:3]
        total = elders.mean_score * elders.lives + elite.score
        np.testing.assert_allclose(elite.mean_score, total / (elders.lives + 1))
        assert (children.lives[3:] == 1).all()
        assert children.sort_values("rank").mean_score.is_monotonic_decreasing
    assert table.lives.max() > 2


def test_crossover_mixes_the_parents_and_steps_follow_their_spread():
    genes = [Gene(name=name, low=0, high=1, step=0) for name in ("alpha", "gamma")]
    config, random = Evolution(learner=QLearning(), genes=genes), np.random.default_rng(0)
    values = np.resize([0.4, 0.6], 4000)
    rows = [{"species": "x", "rank": n, "u_alpha": u, "u_gamma": u} for n, u in enumerate(values)]

    def children(**options):
        brood = breed_species(config.replace(**options), Record({"rows": rows}), "x", random)
        genomes = pd.DataFrame(child.genome for child in brood)
        return genomes, values[[child.parent for child in brood]]

    mixed, _ = children(crossover=0.8)
    assert (mixed.alpha != mixed.gamma).mean() == pytest.approx(0.8 / 4, abs=0.02)
    mutated, inherited = children(adaptive_steps=True)
    assert (mutated.alpha - inherited).std() == pytest.approx(0.1 / 2, rel=0.05)


def test_neutral_selection_ignores_even_divergence():
    rates = Gene(name="learning_rate", low=-4, high=8, step=0.1, scale="power", base=10)
    brief, long = (evolve(TINY, genes=[rates], selection="neutral", ticks=t).table for t in (1, 30))
    assert (brief.diverged != long.diverged).any()
    pd.testing.assert_series_equal(brief.u_learning_rate, long.u_learning_rate)
    unlived = simulate_drift(TINY.replace(genes=[rates]), {"hawk": 10, "mouse": 10}, replicate=0)
    children = [child for brood in unlived for each in brood.values() for child in each]
    assert [child.genome["learning_rate"] for child in children] == long.u_learning_rate.tolist()


def test_the_front_has_every_agent_whom_nobody_as_small_outscored():
    evolved = evolve(make_env="CartPole-v1", generations=3, ticks=200)
    table, front = evolved.table, evolved.front()
    best = [table.score[table.parameters <= size].max() for size in table.parameters]
    assert set(front.score) == set(best)
    for row in front.itertuples():
        weights = [a for name, a in row.agent.arrays.items() if "/weights/" in name]
        assert sum(each.size for each in weights) == row.parameters


class Tanh(Config):
    width: int = 8

    def __call__(self, shape, n_outputs):
        from torch import nn

        layers = nn.Linear(shape[0], self.width), nn.Tanh(), nn.Linear(self.width, n_outputs)
        return nn.Sequential(*layers)


def test_a_torch_network_evolves_and_pays_for_its_parameters(tmp_path):
    width = Gene(name="network.width", low=2, high=40, step=4, integer=True)
    options = {"learner": DQN(network=Tanh()), "genes": [width], "inherit_weights": True}
    table = evolve(
        make_env="CartPole-v1", population=4, generations=2, ticks=3, out=tmp_path, **options
    ).table
    assert (table.parameters == 7 * table["network.width"] + 2).all()
    assert table.groupby("generation").apply(lambda g: g.parameters.corr(g.fitness)).max() < -0.9
    assert evaluate(gymnasium.make("CartPole-v1"), load_run(tmp_path).champion(), 5).totals() == 5


@pytest.mark.parametrize(
    "words",
    [
        "--game own_game:Pricing --learner q_learning --population 6",
        "--game minority_game --learner own_rule:Exp3 --inherit-weights",
    ],
)
@pytest.mark.slow
def test_your_own_game_and_rule_evolve_from_the_command_line(words, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(TESTS.parent / "examples")])
    brief = "--generations", "2", "--ticks", "50", "--out", str(tmp_path)
    assert main(["evolve", *words.split(), *brief]) == 0
    assert load_run(tmp_path).table.score.nunique() > 2
    assert (tmp_path / "figures/evolution_champions.gif").exists()


def parent_and_child(learner, before, after):
    game = Forage(world_size=6)
    parent = train(game, learner.replace(hidden=before), 40, seed=0).population()
    child = Training(game, learner.replace(hidden=after), seed=1)
    child.population().inherit({0: parent.inherited_state(range(1))[0]})
    return parent, child


@pytest.mark.parametrize("learner", [DQN.tuned(), PPO(rollout=8)], ids=["dqn", "ppo"])
@pytest.mark.parametrize("after", [(6, 5), (9, 7), (6, 5, 5), (8, 20, 9, 9)])
def test_a_child_grows_without_changing_its_function(learner, after):
    import torch

    parent, child = parent_and_child(learner, (6, 5), after)
    seen = torch.randn(50, *child.observations.shape[2:], generator=torch.manual_seed(0))
    old, new = (each.to_torch()(seen).detach() for each in (parent, child.population()))
    np.testing.assert_allclose(new, old, atol=1e-6)
    (left,), (inherited,) = (
        each.inherited_state(range(1)) for each in (parent, child.population())
    )
    assert inherited["n_updates"] == left["n_updates"] > 0
    for name in left.keys() & {"variance/0.weight", "mean/critic.0.weight"}:
        assert left[name].any()
        np.testing.assert_array_equal(inherited[name][:6], left[name])
    output = list(child.run(40).population().to_torch().parameters())[-2]
    assert after[-1] == 5 or output[:, 5:].any(), "the new units must come into use"


@pytest.mark.parametrize(("before", "after"), [((6, 5), (4,)), ((6, 5), (4, 3)), ((), (4,))])
def test_a_smaller_child_keeps_what_fits(before, after):
    parent, child = parent_and_child(DQN(), before, after)
    old, new = parent.weights(), child.population().weights()
    assert np.array_equal(new["0.weight"], old["0.weight"][:4]) == bool(before)
    assert np.array_equal(new.get("4.weight"), old.get("4.weight", np.eye(1))[:, :3]) == (
        after == (4, 3)
    )
