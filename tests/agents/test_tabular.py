"""Q-learners against a plain reference, and `simulate` against stepping and the reference table."""

import numpy as np
import pytest
from scipy.special import softmax

import references
from rlmg_agents import QLearning, Simulation, Training, load, simulate
from rlmg_baselines import analysis
from rlmg_envs import (
    ConfigError,
    Drifting,
    MinorityGame,
    Pinned,
    PredatorPrey,
    Random,
    Seats,
    Strategies,
    Transition,
)
from rlmg_envs.compiled.threads import thread_limit
from stepping import assert_matches_stepping

SIGMAS = [
    (10_000, 2, 0.3, 0.01, 0.0113),
    (10_000, 2, 0.3, 0.05, 0.0247),
    (10_000, 2, 0.3, 0.1, 0.0324),
    (10_000, 2, 0.3, 0.2, 0.0503),
    (10_000, 2, 0.3, 0.3, 0.0190),
    (10_000, 2, 0.3, 0.5, 0.0237),
    (10_000, 2, 0.3, 0.76, 0.0166),
    (10_000, 2, 0.3, 1, 0.0050),
    (10_000, 2, 0.9, 0.05, 0.0452),
    (10_000, 2, 0.9, 0.2, 0.0347),
    (10_000, 2, 0.9, 0.5, 0.0544),
    (3000, 3, 0.3, 0.05, 0.0220),
    (3000, 3, 0.3, 0.4, 0.0191),
]


@pytest.mark.parametrize(("n", "m", "alpha", "epsilon", "expected"), SIGMAS)
def test_sigma_matches_the_reference_table(n, m, alpha, epsilon, expected):
    game, learners = (
        MinorityGame(n_agents=n, n_resources=m),
        QLearning(alpha=alpha, gamma=0.9, epsilon=epsilon),
    )
    runs = (simulate(game, learners, rounds=20_000, seed=seed) for seed in range(3))
    result = np.mean([analysis.sigma(run.attendance[10_000:], n / m) / n for run in runs])
    assert result == pytest.approx(expected, rel=0.1 if epsilon == 0.01 else 0.05)


def seated(config, n_worlds=1, **options):
    worlds = MinorityGame(**{"n_agents": 19} | options).worlds(n_worlds)
    observations = worlds.reset(0)
    return worlds, observations, config.join(Seats(worlds, range(worlds.n_agents), worlds.keys))


PER_AGENT_VALUES = np.linspace(0.1, 0.9, 19)
CASES = {
    "few states": (QLearning(), {}),
    "many states, one rate each": (
        QLearning(
            alpha=PER_AGENT_VALUES,
            gamma=PER_AGENT_VALUES[::-1],
            epsilon=PER_AGENT_VALUES,
            target="expected",
        ),
        {"n_resources": 11},
    ),
    "shared state, softmax": (
        QLearning(temperature=0.2, target="expected"),
        {"observation": "attendance", "payoff": "signed"},
    ),
}


@pytest.mark.parametrize(("config", "options"), CASES.values(), ids=CASES)
def test_updates_match_the_reference(config, options):
    worlds, observations, learners = seated(config, 2, **options)
    tables = learners.tables
    rates = np.column_stack(
        [np.broadcast_to(item, 19) for item in (config.alpha, config.gamma, config.epsilon)]
    )
    for _ in range(40):
        actions = learners.act(observations)
        step = worlds.step(actions)
        learners.learn(
            Transition(observations, actions, step.rewards, step.observations, *step[2:])
        )
        for offset in np.ndindex(2, 19):
            references.q_update(
                config,
                tables[offset],
                observations[offset],
                actions[offset],
                step.rewards[offset],
                step.observations[offset],
                *rates[offset[1]],
            )
        observations = step.observations
    np.testing.assert_allclose(learners.tables, tables, rtol=1e-9, atol=1e-10)


def test_only_termination_stops_bootstrapping_and_inactive_agents_do_not_learn():
    _, _, learners = seated(
        QLearning(alpha=1, gamma=0.5, initial_table=[[0, 0], [8, 2]]), n_agents=4
    )
    zeros, flags = np.zeros((1, 4), int), np.eye(4, dtype=bool)[:, None]
    learners.learn(Transition(zeros, zeros, zeros + 1.0, zeros + 1, flags[0], flags[1], ~flags[3]))
    assert learners.tables[0, :, 0, 0].tolist() == [1, 5, 5, 0]


@pytest.mark.parametrize(
    ("options", "row", "expected"),
    [
        ({"epsilon": 0.3}, [0, 2, 1], [0.1, 0.8, 0.1]),
        ({"epsilon": 0}, [2, 1, 2], [0.5, 0, 0.5]),
        ({"epsilon": 0}, [0, 0, 0], [1 / 3] * 3),
        ({"temperature": 0.7}, [0, 2, 1], softmax(np.array([0, 2, 1]) / 0.7)),
        ({"temperature": 1e-3}, [0, 2, 1], [0, 1, 0]),
    ],
)
def test_choices_follow_the_policy(options, row, expected):
    _, observations, learners = seated(
        QLearning(initial_table=[row] * 3, **options), n_agents=40_000, n_resources=3
    )
    np.testing.assert_allclose(
        np.bincount(learners.act(observations)[0], minlength=3) / 40_000, expected, atol=0.008
    )


def test_epsilon_decays_to_its_floor():
    config = QLearning(
        alpha=0, epsilon=0.8, epsilon_decay=0.5, epsilon_min=0.15, initial_table=[[1, 0], [1, 0]]
    )
    run = simulate(MinorityGame(n_agents=50_000), config, 5, seed=0)
    np.testing.assert_allclose(
        2 * run.attendance[:, 1] / 50_000, [0.8, 0.4, 0.2, 0.15, 0.15], atol=0.012
    )


GAME = MinorityGame(n_agents=620, reward_delay=1, capacity_schedule=[(30, (200, 420))])
MIX = [
    (QLearning(observation="history", memory=(1, 3, 2, 5) * 5), 20),
    (Strategies(), 21),
    (Drifting(period=7), 9),
    (Pinned(), 3),
    (QLearning(epsilon_decay=0.99), None),
]


def test_simulate_plays_the_same_game_as_stepping():
    assert_matches_stepping(GAME, MIX, 80, seed=3)
    whole, stepped = Simulation(GAME, MIX, seed=3, keep_scores=True), Training(GAME, MIX, seed=3)
    attendance = [stepped.worlds.board.attendance[0].copy() for _ in stepped.play(80)]
    np.testing.assert_array_equal(whole.run(80).attendance, attendance)
    np.testing.assert_array_equal(whole.scores, stepped.totals()[0, 0])
    np.testing.assert_array_equal(whole.populations[-1].tables, stepped.populations[-1].tables)


def test_a_game_in_parts_or_from_a_checkpoint_is_the_same_game():
    parts, restored = Simulation(GAME, MIX, seed=1), Simulation(GAME, MIX, seed=1)
    pieces = [parts.run(rounds).attendance for rounds in (1, 20, 14)]
    restored.restore(parts.checkpoint())
    pieces.append(restored.run(25).attendance)
    np.testing.assert_array_equal(
        np.concatenate(pieces), simulate(GAME, MIX, 60, seed=1).attendance
    )


def test_the_thread_count_changes_nothing():
    def attendance(n_threads):
        with thread_limit(n_threads):
            game = GAME.replace(n_agents=9001, capacity_schedule=())
            return simulate(game, MIX, 3000, seed=0).group_attendance

    np.testing.assert_array_equal(attendance(1), attendance(2))


def test_changes_take_effect_and_keep_what_was_learnt():
    game = Simulation(MinorityGame(n_agents=4000), QLearning(epsilon=0.05), seed=0)
    game.run(300)
    tables = game.snapshot().tables
    game.change_players(epsilon=1, alpha=0)
    assert analysis.volatility(game.run(2000).attendance, 4000) == pytest.approx(0.25, rel=0.1)
    np.testing.assert_array_equal(game.snapshot().tables, tables)
    game.change_players(epsilon=0.05, alpha=0.3)
    game.change_game(capacities=(3000, 1000))
    assert game.run(2000).attendance[1000:, 0].mean() == pytest.approx(3000, rel=0.03)
    with pytest.raises(ConfigError, match="n_agents cannot change"):
        game.change_game(n_agents=5)


def test_recording_beliefs_changes_nothing_and_matches_the_snapshots():
    game, learners = MinorityGame(n_agents=500), QLearning(epsilon=0.4)
    run = simulate(game, learners, 200, seed=0, beliefs=True, snapshots=[0, 7])
    np.testing.assert_array_equal(run.attendance, simulate(game, learners, 200, seed=0).attendance)
    for tick, snapshot in run.snapshots.items():
        counts = np.zeros((2, 2))
        for table, state in zip(snapshot.tables, snapshot.states, strict=True):
            counts[state, table[state].argmax()] += 1
        np.testing.assert_array_equal(run.beliefs[tick], counts)
    np.testing.assert_array_equal(run.flows.sum(axis=(0, 2)), run.beliefs.sum(axis=0).ravel())
    assert run.flows[1].sum() / run.flows.sum() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize(("n_agents", "memory"), [(5000, 1), (40, 4)])
def test_beliefs_and_flows_match_a_count_from_every_rounds_tables(n_agents, memory):
    game = MinorityGame(n_agents=n_agents, max_cycles=25)
    players = [(Random(), 7), (QLearning(observation="history", memory=memory), None)]
    run = simulate(game, players, 120, seed=0, beliefs=True)
    slow = simulate(game, players, 120, seed=0, choices=True, snapshots=range(121))
    everyone = np.arange(n_agents - 7)
    modes = np.array(
        [
            2 * s.states + s.tables[everyone, s.states].argmax(axis=1)
            for s in slow.snapshots.values()
        ]
    )
    flows = np.zeros_like(run.flows)
    np.add.at(flows, (1 * (slow.choices[:, 7:] != modes[:-1] % 2), modes[:-1], modes[1:]), 1)
    np.testing.assert_array_equal(run.flows, flows)
    counts = [np.bincount(item, minlength=flows.shape[1]) for item in modes[:-1]]
    np.testing.assert_array_equal(run.beliefs.reshape(120, -1), counts)


def test_saved_tables_load_unchanged(tmp_path):
    learners = (
        Training(MinorityGame(n_agents=19), QLearning(alpha=PER_AGENT_VALUES), seed=0)
        .run(50)
        .population()
    )
    learners.save(tmp_path / "q.safetensors")
    for learning in False, True:
        again = Simulation(
            MinorityGame(n_agents=19), load(tmp_path / "q.safetensors", learning), seed=5
        )
        np.testing.assert_array_equal(again.populations[0].tables, learners.tables)
        again.run(10)
        assert np.array_equal(again.populations[0].tables, learners.tables) != learning


@pytest.mark.parametrize(
    ("players", "message"),
    [
        (QLearning, "cannot play"),
        ([(Random(), 100)], "do not sum to 101"),
        (QLearning(alpha=(0.1, 0.2)), "2 values for 101"),
        (QLearning(initial_table=[[1, 2, 3]]), "does not fit"),
        (QLearning(observation="history", memory=60), "GB of memory"),
        (Strategies(memory=60), "GB of memory"),
        (Pinned(resource=2), "give 0 to 1"),
    ],
)
def test_impossible_players_are_refused(players, message):
    with pytest.raises(ConfigError, match=message):
        simulate(MinorityGame(), players, 10)


@pytest.mark.parametrize(("walls", "kinds"), [((), [1, 2]), ([(1, 1, 9, 9)], [0, 1, 2])])
def test_an_arena_state_names_the_cone_with_the_nearest_of_each_kind(walls, kinds):
    worlds = PredatorPrey(walls=walls).worlds(20)
    observations = worlds.reset(0)[:, 3:15]
    cones = observations.reshape(20, 12, 12, 3)[..., kinds]
    digits = np.where(cones.any(axis=2), cones.argmax(axis=2) + 1, 0)
    np.testing.assert_array_equal(
        QLearning().join(Seats(worlds, range(3, 15), worlds.keys)).states(observations),
        digits @ 13 ** np.arange(len(kinds)),
    )


@pytest.mark.parametrize(
    "options", [{}, {"observation": "attendance"}, {"observation": "history", "memory": 5}]
)
def test_a_block_that_spans_worlds_plays_each_as_it_would_alone(options):
    game, seeds = MinorityGame(n_agents=3, **options), list(range(37))
    learners = QLearning(alpha=(0.1, 0.3, 0.5), epsilon=0.2)
    together = Training(game, learners, seeds, n_worlds=len(seeds))
    together.run(3000)
    assert together.populations[0].spans_worlds
    for world in 0, 5, 16, 36:
        alone = Training(game, learners, world)
        alone.run(3000)
        np.testing.assert_array_equal(
            together.populations[0].tables[world], alone.populations[0].tables[0]
        )
