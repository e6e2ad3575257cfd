"""A user's own games, rules and learners implement the same interfaces as ours."""

import copy
import subprocess
import sys
import textwrap

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo import test as checks
from scipy import stats

from own_code import (
    PRICING,
    Bandit,
    Bandits,
    Exp3,
    Piles,
    PilesWorlds,
    PlainQ,
    Pricing,
    Race,
    Steer,
)
from rlmg_agents import (
    DQN,
    PPO,
    Learners,
    QLearning,
    SelfPlay,
    Simulation,
    Training,
    evaluate,
    simulate,
    train,
)
from rlmg_agents.testing import check_learner
from rlmg_envs import (
    ConfigError,
    Constructors,
    Forage,
    Individuals,
    MinorityGame,
    PredatorPrey,
    Random,
    register,
)
from rlmg_envs.adapters.sb3 import SB3VecEnv
from rlmg_envs.compiled.threads import thread_limit
from rlmg_envs.minority.worlds import MinorityWorlds
from rlmg_envs.testing import check_game
from stepping import assert_matches_stepping

pytestmark = pytest.mark.integration

OWN_GAMES = Pricing(), Race(), Steer(), Piles()


def named(config):
    return type(config).__name__


@pytest.mark.parametrize(
    "game", [*OWN_GAMES, MinorityGame(n_agents=7), PredatorPrey(), Forage()], ids=named
)
def test_games_pass_check_game(game):
    check_game(game, steps=40)


@pytest.mark.parametrize(
    "learner",
    [
        QLearning(),
        DQN(),
        DQN(shared=True),
        PPO(rollout=8),
        SelfPlay(learner=PPO(rollout=8), period=9),
        Exp3(),
        PlainQ(),
        Bandit(),
    ],
    ids=named,
)
def test_learners_pass_check_learner(learner):
    check_learner(learner)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"arrays": lambda self: {}}, "beside others|restored checkpoint"),
        ({"observe": lambda self: self.piles}, "earlier step's arrays"),
        ({"observe": lambda self: self.piles + 5}, "outside Discrete"),
        ({"_terminated": lambda self: np.random.rand(self.n_worlds, 3) < 0.1}, "global"),  # noqa: NPY002
    ],
)
def test_check_game_detects_protocol_violations(override, message):
    class Flawed(Piles):
        def worlds(self, n_worlds=1):
            return type("Worlds", (PilesWorlds,), override)(self, n_worlds)

    with pytest.raises(AssertionError, match=message):
        check_game(Flawed())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"learn": lambda self, transition: None}, "nothing was learnt"),
        ({"rng": property(lambda self: np.random.default_rng())}, "two trainings"),
        ({"restore": lambda self, state: None}, "restored checkpoint"),
        ({"freeze": lambda self, epsilon: None}, "continue to learn"),
    ],
)
def test_check_learner_detects_protocol_violations(override, message):
    population = type("FlawedBandits", (Bandits,), override)

    class FlawedBandit(Bandit):
        def join(self, seats):
            return population(self, seats)

    with pytest.raises(AssertionError, match=message):
        check_learner(FlawedBandit())


@pytest.mark.slow
def test_q_learners_collude_as_published():
    assert PRICING["profit_gains"](Pricing(), n_runs=40).mean() == pytest.approx(0.849, abs=0.05)


@pytest.mark.parametrize("game", OWN_GAMES, ids=named)
def test_a_registered_game_has_every_interface(game):
    make, task = Constructors(type(game)), f"rlmg/{named(game)}-v0"
    checks.parallel_seed_test(make.parallel_env, num_cycles=20)
    checks.render_test(make.env)
    check_env(gymnasium.make(task).unwrapped)
    assert len(train(gymnasium.make(task, max_cycles=5), Random(), 20, seed=0).episode_returns) >= 4


def test_a_name_that_is_taken_is_refused():
    with pytest.raises(ConfigError, match="has the name of"):
        register(type("Forage", (Piles,), {"__module__": __name__}))


def test_vector_worlds_that_end_apart_play_the_episodes_of_single_ones():
    def episodes(steps):
        """(observation, reward, terminated) for each real step."""
        return [
            (int(observations), float(reward), bool(done)) for observations, reward, done in steps
        ]

    others = {
        "tortoise": Individuals([type("Walker", (), {"act": lambda self, observations: 0})()])
    }
    vector = gymnasium.make_vec("rlmg/Race-v0", 3, others=others)
    sb3 = SB3VecEnv("rlmg/Race-v0", 3, others=others)
    single = gymnasium.make("rlmg/Race-v0", others=others)
    for env in vector, single:
        env.reset(seed=4)
    sb3.seed(4)
    sb3.reset()
    alone, native, stable, resting = [], [], [], False
    for _ in range(60):
        alone.append(single.step(1)[:3])
        if alone[-1][2]:
            single.reset()
        step = [part[0] for part in vector.step(np.ones(3, int))[:3]]
        assert not resting or step[1:] == [0, False]
        native += [] if resting else [step]
        resting = step[2]
        observations, reward, done, info = (part[0] for part in sb3.step(np.ones(3, int)))
        assert not info.get("TimeLimit.truncated")
        stable.append((info.get("terminal_observation", observations), reward, done))
    assert sum(done for _, _, done in native) > 5
    assert episodes(native) == episodes(alone)[: len(native)]
    np.testing.assert_allclose(episodes(stable), episodes(alone), atol=1e-6)


@pytest.mark.parametrize(
    ("game", "players"),
    [
        (Race(), QLearning()),
        (Race(goal=19, max_cycles=9), {"hare": PlainQ()}),
        (
            MinorityGame(n_agents=40, max_cycles=30, reward_delay=1),
            [(Exp3(), 5), (QLearning(), None)],
        ),
    ],
    ids=["terminating", "timed", "minority"],
)
def test_the_compiled_loop_plays_the_same_as_stepping_on_any_threads(game, players):
    def outcome(training):
        learnt = training.population().arrays()
        return training.totals(), training.episode_returns, learnt, training.observations

    shared = assert_matches_stepping(game, players, 300, seed=1, n_worlds=24)
    with thread_limit(1):
        alone = Training(game, players, 1, n_worlds=24, window=300).run(299).run(1)
    assert len(shared.episode_returns) >= 10
    np.testing.assert_equal(outcome(alone), outcome(shared))


def test_a_rule_matches_its_own_python_and_our_q_learner():
    ours, theirs = (
        Training(Race(), item, seed=0) for item in (QLearning(alpha=0.5, epsilon=0), PlainQ())
    )
    ours.population().tables = theirs.population().arrays()["memory"]
    assert len(np.unique(ours.population().tables)) == 80
    np.testing.assert_allclose(
        ours.run(500).population().tables, theirs.run(500).population().arrays()["memory"]
    )


def test_plain_random_numbers_have_their_distributions():
    class Dice(Steer):
        state_space = gymnasium.spaces.Box(-9, 9, (3,), np.float64)

        def start(self, state, rng):
            state[0], state[1], state[2] = rng.random(), rng.normal(1, 2), rng.integers(-2, 3)

        def observe(self, state, observations):
            pass

    worlds = Dice().worlds(20_000)
    worlds.reset(0)
    uniform, normal, whole = worlds.state().T
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert stats.kstest(normal, "norm", (1, 2)).pvalue > 1e-3
    assert stats.chisquare(np.bincount(whole.astype(int) + 2, minlength=5)).pvalue > 1e-3
    assert np.abs(np.corrcoef([uniform, normal, whole]) - np.eye(3)).max() < 0.03


def test_agents_leave_one_by_one_and_never_take_a_masked_action():
    training = train(Piles(), QLearning(gamma=1, epsilon=0.3), 2000, seed=0, n_worlds=4)
    assert training.worlds.overdrawn == 0
    best = -np.ceil(np.arange(1, 12) / 3)
    np.testing.assert_allclose(training.population().tables[0, 0, 3:, 2], best[2:], atol=0.05)
    assert np.mean(evaluate(Piles(), training.trained(), 3000, 0).episode_returns) == pytest.approx(
        best.mean(), abs=0.1
    )


def test_a_subclass_is_the_same_game_everywhere():
    class PaysOne(MinorityWorlds):
        def _advance(self, actions):
            return super()._advance(actions)[0], 1.0 * (actions == 0)

    class Lopsided(MinorityGame):
        def worlds(self, n_worlds=1):
            return PaysOne(self, n_worlds)

    game = Lopsided(n_agents=100)
    attendance = simulate(game, QLearning(), 600, seed=0).attendance[:, 0]
    assert attendance[-100:].mean() == pytest.approx(95, abs=2)
    assert train(game, QLearning(), 600, seed=0).totals().sum() == attendance.sum()


@pytest.mark.parametrize("players", [Bandit(), DQN(hidden=(4,))], ids=named)
def test_any_learner_is_simulated_and_checkpointed(players):
    whole, restored = (Simulation(MinorityGame(n_agents=7), players, seed=0) for _ in range(2))
    whole.run(30)
    restored.restore(copy.deepcopy(whole.checkpoint()))
    np.testing.assert_array_equal(restored.run(40).attendance, whole.run(40).attendance)


def test_players_that_cannot_be_checkpointed_are_refused():
    class Forgetful(Bandits):
        arrays = Learners.arrays

    class Recipe:
        def join(self, seats):
            return Forgetful(Bandit(), seats)

    walker = type("Walker", (), {"act": lambda self, observations: 0})
    for players in Recipe(), Individuals([walker()] * 3):
        with pytest.raises(ConfigError, match=r"cannot be (saved|checkpointed)"):
            train(MinorityGame(n_agents=3), players, 3, seed=0).checkpoint()


def test_edited_rule_is_not_loaded_from_the_cache(tmp_path):
    script = """
        from typing import NamedTuple
        import numpy as np
        from rlmg_agents import Rule, simulate
        from rlmg_envs import MinorityGame
        from rlmg_envs.compiled.jit import implements
        from rlmg_envs.core.block_policy import BlockPolicy, choose_actions, omit_schedule

        def favourite():
            return ACTION

        class Fixed(Rule):
            def memory(self, n_states, n_actions):
                return np.zeros(1)

            def choose(self, memory, state, rng):
                return favourite()

        class Core(NamedTuple):
            unused: int

        omit_schedule(Core)
        implements(choose_actions, Core)(lambda rule, slot, states, *rest: states * 0 + ACTION)

        class Hooked:
            def join(self, seats):
                return BlockPolicy(self, seats, Core(0))

        for players in Fixed(), Hooked():
            print(simulate(MinorityGame(n_agents=9), players, 2).attendance[0, 1])
    """
    for action in 0, 1:
        (tmp_path / "mine.py").write_text(f"ACTION = {action}\n{textwrap.dedent(script)}")
        printed = subprocess.check_output([sys.executable, "mine.py"], cwd=tmp_path, text=True)
        assert printed.split() == [str(9 * action)] * 2


def create_rule_with(**methods):
    return type("Broken", (Exp3,), {"__module__": __name__, **methods})()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (
            create_rule_with(choose=lambda self, memory, state, rng: np.random.randint(2)),  # noqa: NPY002
            "global generator",
        ),
        (create_rule_with(choose=lambda self, memory, state, rng: 0.5), "return an integer"),
        (create_rule_with(choose=lambda self, memory, state, rng: open("x")), "cannot be compiled"),  # noqa: PTH123, SIM115
        (
            create_rule_with(choose=lambda self, memory, state, rng: self.memory(1, 2)),
            "return an integer",
        ),
    ],
)
def test_plain_code_that_cannot_work_is_refused(rule, message):
    with pytest.raises(ConfigError, match=message):
        simulate(MinorityGame(), rule, 5)


def test_rule_error_in_any_thread_invalidates_the_run():
    rule = create_rule_with(
        choose=lambda self, memory, state, rng: int(memory[int(memory[0] > 1) * 7] * 4)
    )
    for seat, (value, error) in enumerate([(2.0, IndexError), (0.9, ValueError)]):
        game = Simulation(MinorityGame(n_agents=20_000), rule, seed=0)
        memory = game.populations[0].arrays()["memory"]
        memory[:], memory[0, -seat] = 0.1, value
        with pytest.raises(error):
            game.run(500)
        with pytest.raises(RuntimeError, match="middle of a tick"):
            game.run(2)
