"""Any input to a config, a step or a command gives a correct result or a clear error."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rlmg_agents import (
    DQN,
    PPO,
    DivergedError,
    Evolution,
    QLearning,
    SelfPlay,
    evolve,
    simulate,
    train,
)
from rlmg_envs import (
    Chaser,
    ConfigError,
    Drifting,
    Ecosystem,
    Forage,
    MinorityGame,
    Pinned,
    PredatorPrey,
    Seats,
    Species,
    Strategies,
    Transition,
    minority_game_v0,
    predator_prey_v0,
)

NASTY = [
    np.nan,
    np.inf,
    -np.inf,
    -1,
    0,
    0.5,
    1,
    2,
    1e-300,
    1e300,
    10**15,
    10**30,
    None,
    True,
    "x",
    (),
    (0, np.nan),
    (1, 0),
    [[1, 2]],
]
SMALL_ARENA = PredatorPrey(n_hawks=2, n_mice=2)


def in_arena(game):
    observations = train(game, {}, 3, seed=0).observations
    assert ((observations >= 0) & (observations <= 1)).all()


def in_minority_game(players, game=None):
    game = game or MinorityGame(n_agents=2)
    assert (simulate(game, players, 3, seed=0).attendance.sum(axis=1) == game.n_agents).all()


def in_evolution(config):
    small = {"game": SMALL_ARENA, "generations": 2, "ticks": 2}
    table = evolve(
        config,
        **{name: value for name, value in small.items() if name not in config.model_fields_set},
    ).table
    assert np.isfinite(table.fitness).all()


USES = {
    PredatorPrey: in_arena,
    Forage: in_arena,
    Ecosystem: in_arena,
    Species: lambda mice: in_arena(Ecosystem(animals={"mouse": mice})),
    MinorityGame: lambda game: in_minority_game(QLearning(), game),
    QLearning: in_minority_game,
    Strategies: in_minority_game,
    Drifting: in_minority_game,
    Pinned: in_minority_game,
    DQN: lambda config: train(SMALL_ARENA, config, 3, seed=0),
    PPO: lambda config: train(SMALL_ARENA, config.replace(rollout=config.rollout or 2), 3, seed=0),
    SelfPlay: lambda config: train(SMALL_ARENA, config, 3, seed=0),
    Evolution: in_evolution,
}


@pytest.mark.parametrize("kind", USES)
@pytest.mark.slow
def test_every_option_of_every_config(kind):
    for name in kind.model_fields:
        for value in NASTY:
            if name.endswith("ticks") and value == 10**15:  # Valid, and merely long.
                continue
            try:
                USES[kind](kind(**{name: value}))
            except (ConfigError, DivergedError) as error:
                message = str(error)
                assert "\n" not in message, (name, value)
                assert any(word in message for word in (name, "GB of memory", "give", "enlarge")), (
                    name,
                    value,
                )
    with pytest.raises(ConfigError, match="did you mean"):
        kind(**{f"{name}s": 1})


@settings(max_examples=60)
@given(
    world_size=st.floats(0.5, 60),
    lengths=st.tuples(*[st.floats(0.01, 12)] * 3),
    counts=st.tuples(st.integers(0, 70), st.integers(0, 70), st.integers(1, 40)),
    corner=st.none() | st.floats(0, 0.9),
)
def test_any_arena_plays_or_is_refused(world_size, lengths, counts, corner):
    options = dict(
        zip(
            ("stride", "capture_radius", "vision_radius", "n_hawks", "n_mice", "n_cones"),
            lengths + counts,
            strict=True,
        )
    )
    walls = () if corner is None else [(corner * world_size, 0, world_size, world_size / 2)]
    try:
        training = train(PredatorPrey(world_size=world_size, walls=walls, **options), {}, 5, seed=0)
    except ConfigError:
        return
    assert training.worlds.state_space.contains(training.worlds.state()[0])
    assert training.totals().sum() == 0


@settings(max_examples=200)
@given(
    st.sampled_from([(2, 4), (2, 4), (2, 4), (4, 2), (4,), (), (2, 4, 1), (0, 4)]).flatmap(
        lambda shape: (
            arrays.arrays(arrays.scalar_dtypes(), shape)
            | arrays.arrays(
                arrays.integer_dtypes() | arrays.unsigned_integer_dtypes(),
                shape,
                elements=st.integers(0, 2),
            )
        )
    ),
    st.sampled_from([SMALL_ARENA, MinorityGame(n_agents=4, n_resources=3)]),
)
def test_any_action_array(actions, game):
    worlds = game.worlds(2)
    worlds.reset(0)
    twin, awkward = copy.deepcopy(worlds), np.stack([actions, actions], axis=-1)[..., 0]
    awkward.flags.writeable = False
    if actions.shape == (2, 4) and actions.dtype.kind in "iu" and np.isin(actions, range(3)).all():
        np.testing.assert_equal(worlds.step(awkward), twin.step(actions.tolist()))
    else:
        with pytest.raises((ValueError, TypeError), match="give"):
            worlds.step(awkward)
    np.testing.assert_equal((worlds.arrays(), worlds.tick), (twin.arrays(), twin.tick))


@pytest.mark.parametrize(
    "action",
    [3, -1, 2**70, 1.0, np.nan, "1", None, True, np.True_, [1], np.array([1, 2])],
    ids=repr,
)
def test_a_bad_action_changes_nothing_in_any_interface(action):
    parallel, turns = predator_prey_v0.parallel_env(), predator_prey_v0.env()
    single = gymnasium.make("rlmg/Hawk-v0").unwrapped
    good = dict.fromkeys(parallel.possible_agents, 2)
    for env, fine, bad in (
        (parallel, good, good | {"mouse_3": action}),
        (turns, 2, action),
        (single, 2, action),
    ):
        env.reset(seed=0)
        twin = copy.deepcopy(env)
        with pytest.raises((ValueError, TypeError), match="mouse_3" if env is parallel else "give"):
            env.step(bad)
        for _ in range(20):
            np.testing.assert_equal(env.step(fine), twin.step(fine))
        np.testing.assert_equal(env.worlds.state(), twin.worlds.state())


def test_missing_and_unknown_agents_are_named():
    env = minority_game_v0.parallel_env(n_agents=2)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="no action for player_1"):
        env.step({"player_0": 0})
    with pytest.raises(ValueError, match="unknown agent 'player_2'"):
        env.step({"player_0": 0, "player_1": 0, "player_2": 0})
    with pytest.raises(TypeError, match="give a dict"):
        env.step([0, 0])


@pytest.mark.parametrize(
    ("make", "action"),
    [
        (lambda: minority_game_v0.batch_env(n_agents=1, max_cycles=1), [[0]]),
        (lambda: minority_game_v0.parallel_env(n_agents=1, max_cycles=1), {"player_0": 0}),
        (lambda: gymnasium.make("rlmg/Hawk-v0", max_cycles=1).unwrapped, 0),
    ],
)
def test_a_step_before_reset_or_after_the_end(make, action):
    env = make()
    with pytest.raises(ResetNeeded, match="before step"):
        env.step(action)
    env.reset()
    env.step(action)
    with pytest.raises(ResetNeeded, match="ended after 1"):
        env.step(action)


@pytest.mark.parametrize("seed", [-1, 1.5, "1", 2**128, True, [1, 2]])
def test_a_bad_seed_leaves_the_episode_running(seed):
    worlds = SMALL_ARENA.worlds()
    observations = worlds.reset(0)
    with pytest.raises(ValueError, match="seed"):
        worlds.reset(seed)
    np.testing.assert_array_equal(worlds.observe(), observations)


@pytest.mark.parametrize(
    "job",
    [
        lambda: simulate(MinorityGame(n_agents=10**11), QLearning(), 1),
        lambda: simulate(MinorityGame(observation="history", memory=60), QLearning(), 1),
        lambda: simulate(MinorityGame(), QLearning(), 10**13),
        lambda: predator_prey_v0.batch_env(10**10),
        lambda: train(SMALL_ARENA, DQN(hidden=(10**6, 10**6)), 1),
    ],
)
def test_a_job_too_big_for_memory_is_refused_with_the_estimate(job):
    with pytest.raises(ConfigError, match=r"would need (about|over) [\d.e+]+ GB"):
        job()


@pytest.mark.parametrize("learner", [DQN(), QLearning()], ids=["dqn", "table"])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("actions", [[0, 2]]),
        ("actions", [[0.0, 1.0]]),
        ("rewards", [[np.nan, 0]]),
        ("next_observations", [[-1, 0]]),
        ("observations", [[0]]),
    ],
)
def test_invalid_transition_changes_no_state(learner, field, value):
    population, zeros = (
        train(MinorityGame(n_agents=2), learner, 2, seed=0).population(),
        np.zeros((1, 2), int),
    )
    before = population.snapshot(memory=True).arrays
    with pytest.raises((ValueError, TypeError), match=r"give|made for"):
        population.learn(Transition(*[zeros] * 6)._replace(**{field: np.array(value)}))
    np.testing.assert_equal(population.snapshot(memory=True).arrays, before)


def test_no_step_follows_a_reset_that_the_others_could_not_join():
    env = gymnasium.make("rlmg/Hawk-v0", others=Strategies()).unwrapped
    with pytest.raises(ConfigError):
        env.reset(seed=0)
    with pytest.raises(ResetNeeded):
        env.step(0)


def test_players_from_another_game_are_refused():
    worlds = Forage().worlds()
    worlds.reset(0)
    with pytest.raises(ConfigError, match="minority game only"):
        Strategies().join(Seats(worlds, range(1), worlds.keys))
    with pytest.raises(ConfigError, match="this game lacks"):
        train(MinorityGame(), Chaser(), 1)
    watchers = train(MinorityGame(), QLearning(observation="history"), 1).population()
    with pytest.raises(ConfigError, match="board of another game"):
        train(MinorityGame(), watchers, 1)
