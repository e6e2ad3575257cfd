"""A training's or a simulation's results belong to the right agents, ticks and episodes."""

import gymnasium
import networkx
import numpy as np
import pytest
from gymnasium import spaces

from own_code import Bandit, Race
from rlmg_agents import (
    DQN,
    DQN_GENES,
    PPO,
    TABULAR_GENES,
    NaturalSelection,
    QLearning,
    Rule,
    SelfPlay,
    Training,
    evaluate,
    simulate,
    train,
)
from rlmg_agents.training import scores
from rlmg_envs import ConfigError, Ecosystem, MinorityGame, Pinned, PlainGame, PredatorPrey, Random
from rlmg_envs.base import limits

ARENA = PredatorPrey(n_hawks=2, n_mice=3, world_size=5)
ECOSYSTEM = Ecosystem(
    world_size=12,
    n_start={"hawk": 2, "mouse": 8},
    n_most={"hawk": 3, "mouse": 14},
    breeding_energy={"mouse": 1.5},
    regrowth=0.03,
)


@pytest.mark.parametrize(("learner", "name"), [(QLearning(), "tables"), (Bandit(), "values")])
def test_population_of_a_species_has_only_its_agents(learner, name):
    training = train(ARENA, learner, 20, seed=0, n_worlds=2)
    expected = np.copy(getattr(training.population(), name))
    mice = training.population("mouse")
    np.testing.assert_array_equal(getattr(mice, name), expected[:, 2:])
    np.testing.assert_array_equal(mice.snapshot().arrays[name], expected[:, 2:])
    setattr(mice, name, 7)
    expected[:, 2:] = 7
    np.testing.assert_array_equal(getattr(training.population(), name), expected)
    with pytest.raises(ConfigError, match="also plays another species"):
        mice.freeze()


def test_population_of_a_species_numbers_its_networks_from_zero():
    training = Training(ARENA, DQN(hidden=(4,)), seed=0)
    np.testing.assert_equal(
        training.population("mouse").weights(1), training.population().weights(3)
    )
    with pytest.raises(ConfigError, match="agent=2"):
        training.population("hawk").weights(2)


@pytest.mark.parametrize(
    "learner",
    [
        QLearning(),
        Bandit(),
        DQN.tuned(hidden=(4,), batch_size=4),
        SelfPlay(learner=PPO(hidden=(4,), rollout=8), period=10),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_restore_rewinds_to_a_checkpoint_in_memory(learner):
    def start_training():
        return Training(ARENA.replace(max_cycles=15), learner, 1, window=10, n_worlds=3)

    training, expected = start_training().run(21), start_training().run(50)
    checkpoint = training.checkpoint()
    for _ in range(2):
        training.run(40).restore(checkpoint)
        assert training.tick == 21
    np.testing.assert_equal(training.run(29).checkpoint().arrays, expected.checkpoint().arrays)
    assert training.history().equals(expected.history())


def test_history_has_the_mean_reward_per_agent_and_tick():
    training = train(MinorityGame(n_agents=9), Random(), 25, seed=0, n_worlds=3, window=10)
    expected = training.totals().mean(axis=(1, 2)) / [10, 10, 5]
    np.testing.assert_allclose(training.history()["mean_reward"], expected)


@pytest.mark.parametrize("labels", [["2", "0", "1", "3"], [4, 3, 2, 1], [(0, 1), (0, 0), "a", 7]])
def test_player_table_is_indexed_by_node_label(labels):
    graph = networkx.empty_graph(labels)
    graph.add_edge(labels[0], labels[3])
    players = [(Pinned(resource=0), 1), (Pinned(resource=1), None)]
    table = simulate(MinorityGame(network=graph), players, 5, seed=0).player_table
    # Only the linked pair, which is on different resources, is within its share of the capacity.
    assert table["wealth"].to_dict() == dict(zip(labels, [5, 0, 0, 5], strict=True))


def test_edge_of_weight_zero_is_no_link():
    graph = networkx.Graph([(0, 1, {"weight": 0}), (1, 2, {"weight": 2}), (2, 3)])
    for network in graph, networkx.to_scipy_sparse_array(graph):
        assert MinorityGame(network=network).graph().degrees.tolist() == [0, 1, 2, 1]


@pytest.mark.parametrize(
    ("game", "expected"),
    [
        (MinorityGame(n_agents=5, max_cycles=4), [4, 8]),
        (Race(risk=0, goal=7), None),
        (MinorityGame(n_agents=5), []),
    ],
)
def test_run_shows_its_episodes(game, expected):
    players = Pinned(resource=1)
    run = simulate(game, players, 10, seed=0)
    if isinstance(game, Race):  # Its random start decides between 3 and 4 rounds.
        training = Training(game, players, seed=0)
        counts = [len(training.episode_returns) for _ in training.play(10)]
        expected = (np.flatnonzero(np.diff(counts, prepend=0)) + 1).tolist()
        assert len(expected) >= 2
    assert run.episode_ends.tolist() == expected
    assert (f"{len(expected)} episodes" in repr(run)) == bool(expected)
    if expected:
        assert run.table["episode"][expected[0] - 1 : expected[0] + 1].tolist() == [0, 1]


@pytest.mark.parametrize(
    "options",
    [
        {"learner": QLearning()},
        {"learner": QLearning(alpha=0.5), "genome": TABULAR_GENES[1:3]},
        {"learner": PPO()},
        {"genome": DQN_GENES},
    ],
)
def test_natural_selection_adapts_its_defaults(options):
    selection = NaturalSelection(**options)
    lives = train(ECOSYSTEM, {"mouse": selection}, 3, seed=0).population("mouse").lives()
    assert selection.genome
    assert all(lives[gene.name].nunique() > 1 for gene in selection.genome)


def test_lineage_table_has_only_the_selected_species():
    training = train(ECOSYSTEM, NaturalSelection(), 3, seed=0)
    assert set(training.population().lives()["species"]) == {"hawk", "mouse"}
    assert set(training.population("mouse").lives()["species"]) == {"mouse"}


class TitForTat(Rule):
    def memory(self, n_states, n_actions):
        return np.zeros(1)

    def choose(self, memory, state, rng):
        return int(memory[0])

    def update(self, memory, state, action, reward, next_state, terminated):
        memory[0] = next_state


class Dilemma(PlainGame):
    species = {"me": 1, "rival": 1}
    observation_space = action_space = spaces.Discrete(2)
    state_space = spaces.Box(0, 1, (2,), np.int64)
    payoffs = np.array([[3.0, 0.0], [5.0, 1.0]])

    def scripted(self):
        return {"rival": TitForTat()}

    def start(self, state, rng):
        pass

    def step(self, state, actions, rewards, rng):
        state[0], state[1] = actions[0], actions[1]
        rewards[0] = self.payoffs[actions[0], actions[1]]

    def observe(self, state, observations):
        observations[0], observations[1] = state[1], state[0]


@pytest.mark.parametrize("play", [train, evaluate])
@pytest.mark.parametrize("rival", [{}, {"rival": TitForTat()}], ids=["left out", "named"])
def test_scripted_rule_is_never_frozen(play, rival):
    result = play(Dilemma(), {"me": Pinned(resource=1), **rival}, 100, seed=0)
    assert result.totals()[0, 0, 0] == 5 + 99


def test_scripted_rule_is_not_the_trained_population():
    training = train(Dilemma(), {"me": QLearning()}, 10, seed=0, skill_ticks=5, window=10)
    assert training.trained().kind == "q_learning"
    assert training.history().set_index("species")["skill"].notna().to_dict() == {
        "me": True,
        "rival": False,
    }


class StepCounter(Rule):
    blind = True

    def memory(self, n_states, n_actions):
        return np.zeros(1)

    def choose(self, memory, state, rng):
        return 2

    def update(self, memory, state, action, reward, next_state, terminated):
        memory[0] += 1


@pytest.mark.parametrize(
    ("learner", "name"), [(QLearning(), "tables"), (Bandit(), "values"), (StepCounter(), "memory")]
)
def test_newborn_starts_with_initial_state(learner, name):
    game = ECOSYSTEM.replace(living_cost={"mouse": 0.03}, regrowth=0.2)
    training = Training(game, {"mouse": learner}, seed=0, n_worlds=2)
    population, mice = training.population("mouse"), training.worlds.species["mouse"]
    initial = population.arrays()[name].copy()
    was_alive = was_used = training.worlds.present()[:, mice]
    reuse_count = 0
    for _ in training.play(250):
        is_alive, current = training.worlds.present()[:, mice], population.arrays()[name]
        is_reused = is_alive & ~was_alive & was_used
        np.testing.assert_array_equal(current[is_reused], initial[is_reused])
        was_alive, was_used, reuse_count = (
            is_alive,
            was_used | is_alive,
            reuse_count + is_reused.sum(),
        )
    assert reuse_count > 3
    assert (current[is_alive] != initial[is_alive]).any()


def test_simulate_records_continuous_actions():
    game = ARENA.replace(actions="continuous")
    run = simulate(game, PPO(hidden=(4,), rollout=8), 20, seed=0, choices=True)
    assert run.choices.shape == (20, 5, 2)
    np.testing.assert_allclose(run.mean_actions, run.choices.mean(axis=1), atol=1e-6)
    assert list(run.table) == ["mean_action_0", "mean_action_1"]
    expected = train(game, PPO(hidden=(4,), rollout=8), 20, seed=0).totals()[0, 0]
    np.testing.assert_array_equal(run.wealth, expected)
    assert run.plot().axes[0].get_ylabel() == "mean action"


def test_history_survives_an_episode_log_that_outgrows_memory(monkeypatch):
    def start_training():
        return Training(Race(goal=1), Random(), 0, n_worlds=50, window=40)

    expected = start_training().run(100)
    assert len(expected.episode_returns) > 50
    monkeypatch.setattr(scores, "_SMALL_LOG_BYTES", 0)
    monkeypatch.setattr(scores, "memory_left", lambda: 200_000)
    resumed = start_training()
    resumed.restore(start_training().run(70).checkpoint())
    assert resumed.run(30).history().equals(expected.history())
    with pytest.raises(ConfigError, match="episode_return column of history"):
        _ = resumed.episode_returns


def test_natural_selection_refuses_too_many_worlds_at_once(monkeypatch):
    monkeypatch.setattr(limits, "memory_left", lambda: 400_000_000)
    with pytest.raises(ConfigError, match="natural selection in 300 worlds"):
        Training(Ecosystem(), {"mouse": NaturalSelection()}, 0, n_worlds=300)


class ScalarEnv(gymnasium.Env):
    """Its observation is a scalar `Box`, and its reward is the action."""

    observation_space = spaces.Box(0, 1, ())

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, seed=None, options=None):
        return np.float32(0.5), {}

    def step(self, action):
        return np.float32(0.5), float(action), False, False, {}


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [((2, 3), (2, 3)), ((-np.inf, np.inf), (-1, 1)), ((5, np.finfo(np.float32).max), (5, 7))],
)
def test_random_player_samples_a_scalar_or_unbounded_box(bounds, expected):
    actions = train(ScalarEnv(spaces.Box(*bounds, ())), Random(), 300, seed=0, window=1).totals()
    assert (actions.min(), actions.max()) == pytest.approx(expected, abs=0.05)


def test_q_learner_bins_a_scalar_box():
    training = train(ScalarEnv(spaces.Discrete(2)), QLearning(), 3, seed=0)
    assert training.population().tables.shape == (1, 1, 6, 2)
