"""A user's compiled code gives the interpreter's result, or is refused with its method and line."""

import random  # noqa: F401  An unused import must not count as a global generator.
import sys
from collections import Counter
from types import ModuleType

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from generated_code import (
    GeneratedGame,
    capture,
    compare_generated_game,
    compare_generated_rule,
    define_game,
    play_branch,
)
from own_code import Race
from rlmg_envs import ConfigError, PlainGame
from rlmg_envs.compiled.plain import Returns, compile_methods
from rlmg_envs.compiled.plain_rng import RandomStream
from rlmg_envs.core import plain_kernels
from rlmg_envs.core.plain_worlds import InterpretedWorlds
from rlmg_envs.testing import check_game, compare_with_interpreted

STATE = np.array([0.1, 2.675, 1, 3], np.float32)
EQUAL_RESULTS = {
    "rewards[0] = 2 ** -self.depth": 0.125,
    "rewards[0] = state[2 ** (self.depth - 2)]": 1,
    "rewards[0] = state[0] == 0.1": 1,
    "rewards[0] = float(state[0]) == 0.1": 0,
    "rewards[0] = round(self.rate * 0 + 0.285, 2)": 0.28,
    "rewards[0] = round(self.depth * 0 + 0.125, 2) + round(self.depth * 0 + 2.665, 2)": 0.12 + 2.67,
    "rewards[0] = (self.depth > 0) + (self.rate > 0)": 2,
    "rewards[0] = (((state > 0) + (state > 1)) * 2.0).sum()": 8,
    "rewards[0] = -self.depth >> 70": -1,
    "rewards[0] = state.flat[-1]": 3,
    "state[1:] = state[:-1]; rewards[0] = state[3]": 1,
    "cells = np.arange(-5, 35); rewards[0] = cells.sum() + np.count_nonzero(cells)": 580 + 39,
    "rewards[0] = (np.arange(40) > 9).mean() + np.mean(state[2:])": 0.75 + 2,
    "state[-self.depth] = 7; rewards[0] = state[1] + state[-1]": 10,
    "state[:] = rewards[:1]; rewards[:] = actions; rewards[0] = state.sum() + 1": 1,
    "rewards[0] = 1; return self.depth > 0": 1,  # The other branches return None.
    "state[2:] = 1; state[1] = 1; state[2:] += state[1:3]; rewards[0] = state[3]": 2,
    "rewards[0] = len(np.unique(rng.normal(np.zeros(4), 1.0)))": 4,
}
RUNTIME_ERRORS = {
    "state.flat[10**9] = 1": IndexError,
    "rewards[0] = state[self.depth + 1]": IndexError,
    "state[-self.depth - 2] = 1": IndexError,
    "state[:] = rewards": ValueError,
    "rewards[0] = state[rewards == 0].sum()": IndexError,
    "rewards[0] = 1 / (self.depth - 3)": ZeroDivisionError,
    "rewards[0] = math.log(self.depth - 4)": ValueError,
    "rewards[0] = math.exp(self.depth * 1000)": OverflowError,
    "rewards[0] = int(self.rate * 1e308 * 10)": OverflowError,
    "rewards[0] = 1 << -self.depth": ValueError,
    "rewards[0] = np.power(2, -self.depth)": ValueError,
    "actions[0] = self.depth * 2**62": OverflowError,
    "rewards[0] = rng.integers(self.depth - 3)": ValueError,
    "rewards[0] = divmod(1000, min(7, np.uint8(3)))[0]": OverflowError,
    "state += rewards": ValueError,
    "assert self.depth < 0, 'too deep'": AssertionError,
}


@pytest.fixture(scope="module")
def branches():
    """Each statement's index and line, in one game, and that game's two implementations."""
    statements = [*EQUAL_RESULTS, *RUNTIME_ERRORS]
    game, spans = define_game([[statement] for statement in statements], np.float32)
    locations = {
        statement: (index, spans[index].start) for index, statement in enumerate(statements)
    }
    return locations, (InterpretedWorlds(game), game.worlds())


@pytest.mark.parametrize(("statement", "expected"), EQUAL_RESULTS.items())
def test_compiled_statement_equals_interpreted(branches, statement, expected):
    locations, both = branches
    interpreted, compiled = (play_branch(worlds, locations[statement][0], STATE) for worlds in both)
    assert compiled == interpreted
    assert compiled[0] == expected


@pytest.mark.parametrize(("statement", "error"), RUNTIME_ERRORS.items())
def test_runtime_error_names_method_and_line(branches, statement, error):
    locations, (interpreted, compiled) = branches
    index, line = locations[statement]
    assert isinstance(capture(play_branch, interpreted, index, STATE)[0], error)
    with pytest.raises(error, match=rf"in Game.step \(generated.py, line {line}\)"):
        play_branch(compiled, index, STATE)


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("self.depth = 1", "assigns to the attribute depth"),
        ("global total; total = 1", "assigns to the global total"),
        ("self.table[0, 0] = 1", "writes to an array that is an option"),
        ("self.table.flat[0] = 1", "writes to an array that is an option"),
        ("counts = self.counts; counts += 1", "writes to an array that is an option"),
        ("np.fill_diagonal(self.table, 0)", "writes to an array that is an option"),
        ("return 1.0, False", "return only a bool"),
        ("return rewards[0]", "return only a bool"),
        ("rewards[0] = (state[0] > 0) + (state[1] > 0)", "two bools"),
        ("rewards[0] = ~(self.depth > 0)", "use 'not'"),
        ("actions += 0.5", "floats into an array of int64"),
        ("rewards[0] = np.random.random()", "global generator"),
        ("rewards[0] = self.missing(state)", "self.missing is not a method"),
        ("rewards[0] = rng.zipf(2)", "zipf"),
    ],
)
def test_statement_is_refused_with_method_and_line(statement, reason):
    game, spans = define_game([[statement]])
    location = rf"^Game.step \(generated.py, line {spans[0].start}\) cannot be compiled: .*{reason}"
    with pytest.raises(ConfigError, match=location):
        game.worlds()


def define_subclass(**members):
    defaults = {"step": lambda self, state, actions, rewards, rng: None, "__module__": __name__}
    defaults["state_space"] = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    return type("Game", (GeneratedGame,), defaults | members)


def increment_default(totals=np.zeros(1)):  # noqa: B008
    totals[0] += 1
    return totals[0]


def make_counter():
    count = 0

    def step(self, state, actions, rewards, rng):
        nonlocal count
        count += 1

    return step


def catch_error(self, state, actions, rewards, rng):
    try:
        rewards[0] = 1 / state[0]
    except Exception:
        rewards[0] = 0


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"observe": lambda self, state, output: state.copy()}, "Game.observe .* return nothing"),
        ({"observe": lambda self, state: None}, "Game.observe .* must take self and 2 arguments"),
        (
            {"step": lambda s, *arguments: increment_default() > 0},
            "^increment_default .* a default",
        ),
        ({"step": make_counter()}, "closure variable count"),
        ({"step": catch_error}, "try and with"),
        ({"pair": (1, 2), "step": lambda s, *arguments: len(s.pair * 2) > 2}, "tuple or list"),
        ({"masks": lambda self: None}, "Game.masks would never be called"),
        ({"tallies": lambda self: None}, "Game.tallies would never be called"),
        ({"_picture": lambda self: None}, "Game._picture would never be called"),
        ({"scriptd": lambda self: None}, "did you mean 'scripted'"),
    ],
)
def test_method_is_refused(members, message):
    with pytest.raises(ConfigError, match=message):
        define_subclass(**members)().worlds()


INSTALLED_HELPERS = """
import numpy as np
WEIGHTS = np.arange(200_000.0)

def get_rate(game):
    return game.rate

def compute_factorial(count):
    return 1 if count < 2 else count * compute_factorial(count - 1)

def compute_payoff(game):
    return get_rate(game) + compute_factorial(4) + WEIGHTS[game.depth]
"""


def test_helpers_of_an_installed_module_compile_from_a_snapshot_without_addresses(monkeypatch):
    helpers = ModuleType("installed_helpers")
    helpers.__file__ = f"{np.__path__[0]}/../installed_helpers.py"
    exec(compile(INSTALLED_HELPERS, helpers.__file__, "exec"), vars(helpers))
    monkeypatch.setitem(sys.modules, helpers.__name__, helpers)

    def step(this, state, actions, rewards, rng):
        rewards[0], rewards[1] = helpers.compute_payoff(this), rng.random()

    game = define_subclass(step=step)(rate=0.5)
    record = compile_methods([game], {"step": Returns.FLAG})
    original_weight, helpers.WEIGHTS[3] = helpers.WEIGHTS[3], 100
    assert compile_methods([game], {"step": Returns.FLAG}).dtype != record.dtype
    helpers.WEIGHTS[3] = original_weight
    worlds = game.worlds()
    helpers.WEIGHTS[3] = 100
    worlds.reset(0)
    assert worlds.step([[0, 0]]).rewards[0, 0] == 0.5 + 24 + 3
    compiled = plain_kernels.run_game._dispatcher.overloads.values()
    assert not any(result.library.has_dynamic_globals for result in compiled)


def get_record_type(source, filename="rules.py", **scope):
    exec(compile(source, filename, "exec"), scope)
    return compile_methods([scope["Owner"]()], {"act": Returns.INTEGER}).dtype


def test_record_type_covers_error_locations_and_ignores_unused_globals():
    source = "class Owner:\n    rate = 1\n    def act(self):\n        return self.rate\n"
    expected = get_record_type(source)
    assert get_record_type(source, rate=5) == get_record_type(source, rate=6) == expected
    assert get_record_type(source.replace("rate = 1", "rate = 2")) == expected
    assert get_record_type(source, "elsewhere/rules.py") == expected
    assert get_record_type(source, "other.py") != expected
    assert get_record_type("\n" + source) != expected
    assert get_record_type(source.replace("):\n", "):\n\n")) != expected


def test_compile_methods_types_nothing():
    source = "class Owner:\n    def act(self):\n        return open('unsupported')\n"
    assert len(get_record_type(source).names) == 1


def test_check_game_reports_a_difference_from_python(monkeypatch):
    game = Race()
    compare_with_interpreted(game, 30)
    monkeypatch.setattr(RandomStream, "normal", lambda self: 0.0)
    with pytest.raises(AssertionError, match=r"Race.step gives .* in Python, and .* when compiled"):
        check_game(game)


def test_environments_of_one_game_have_independent_spaces():
    first, second = (gymnasium.make("rlmg/Race-v0") for _ in range(2))
    for name in "action_space", "observation_space":
        samples = []
        for env in first, second:
            getattr(env, name).seed(0)
        for env in first, second:
            samples.append([getattr(env, name).sample() for _ in range(40)])
        assert samples[0] == samples[1]


def require_mostly_equal(counts):
    assert counts["equal"] > 0.6 * counts.total(), counts
    assert counts["both failed"] > 0, counts


@pytest.mark.parametrize(("seed", "dtype"), [(0, np.int64), (1, np.uint8), (2, np.float32)])
def test_generated_games_agree_with_python(seed, dtype):
    require_mostly_equal(compare_generated_game(seed, dtype, branch_count=25, input_count=8))


def test_generated_rules_agree_with_python():
    require_mostly_equal(compare_generated_rule(0, branch_count=25, input_count=8))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12, 14))
def test_many_generated_programs_agree_with_python(seed):
    dtypes = np.int64, np.int8, np.uint8, np.int32, np.float32, np.float64
    games = (compare_generated_game(10 * seed + i, dtype, 40, 8) for i, dtype in enumerate(dtypes))
    require_mostly_equal(sum(games, Counter()) + compare_generated_rule(seed, 40, 8))


class Harvest(PlainGame):
    """Its loop is one that LLVM 22 vectorizes wrongly."""

    species = {"farmer": 64}
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)
    state_space = spaces.Box(0, 64, (64,), np.float64)

    def start(self, state, rng):
        for index in range(len(state)):
            state[index] = index + 1

    def step(self, state, actions, rewards, rng):
        for index in range(min(len(state), len(actions), len(rewards))):
            crop = -1.0
            if actions[index]:
                crop = state[index]
                state[index] = 0
            rewards[index] = crop

    def observe(self, state, observations):
        pass


def test_conditional_load_precedes_the_store_in_a_long_loop():
    worlds, actions = Harvest().worlds(), np.arange(64) % 2
    worlds.reset(0)
    expected = np.where(actions, np.arange(1, 65), -1)
    np.testing.assert_array_equal(worlds.step([actions]).rewards[0], expected)
