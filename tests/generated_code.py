"""Generates games and rules with many branches, and runs each branch interpreted and compiled."""

import math
import random
import re
import warnings
from collections import Counter
from functools import partial
from operator import methodcaller

import numpy as np
from gymnasium import spaces

from rlmg_agents import Rule
from rlmg_envs import ConfigError, MinorityGame, PlainGame
from rlmg_envs.compiled.plain_rng import RandomStream
from rlmg_envs.compiled.rng import Purpose, derive, world_keys
from rlmg_envs.core.plain_worlds import InterpretedWorlds
from rlmg_envs.core.players import Seats

INTEGERS = 0, 1, 2, 3, 7, -1, -5, 63, 100, 2**31, 2**62, -(2**62)
FLOATS = 0.0, 0.1, 0.3, 0.5, -0.5, 1.0, 2.5, -3.75, 2.675, 1e-3, 1e10

HELPERS = """
def scale(value, factor=3):
    return value * factor
"""


class Generator:
    """Random expressions over the given integer and float ``leaves``, as source code."""

    def __init__(self, seed, integer_leaves, float_leaves):
        self.random = random.Random(seed)
        self.leaves = {"i": integer_leaves, "f": float_leaves}

    def make_expression(self, kind, depth):
        """``kind`` is i, f or b, for an integer, a float or a bool."""
        choose = self.random.choice
        if kind != "b" and (depth <= 0 or self.random.random() < 0.1):
            constants = INTEGERS[:9] * 3 + INTEGERS if kind == "i" else FLOATS
            is_constant = self.random.random() < 0.3
            return f"({choose(constants)})" if is_constant else choose(self.leaves[kind])
        template = choose(TEMPLATES[kind]).replace("OP", choose(["<", "<=", "==", "!=", ">"]))
        return re.sub(r"\{(.)\}", lambda m: self.make_expression(m[1], depth - 1), f"({template})")

    def make_branch(self, output):
        """The statements of one branch, which assign to ``output``."""
        kind = self.random.choice("iif")
        template = self.random.choice(STATEMENTS).replace("{k}", f"{{{kind}}}")
        source = re.sub(r"\{(.)\}", lambda match: self.make_expression(match[1], 2), template)
        return source.replace("OUT", output).split("\n")


TEMPLATES = {
    "i": [
        *(
            f"{{i}} {symbol} {{i}}"
            for symbol in ["+", "-", "*"] * 2 + ["//", "%", "&", "|", "^", ">>"]
        ),
        *("{i} << ({i} & 71)", "{i} ** ({i} % 5)", "-{i}", "~{i}", "abs({i})", "{i} + {b}"),
        *("min({i}, {i})", "max({i}, {i})", "int({f})", "round({f})", "math.floor({f})"),
        *("int({i})", "divmod({i}, {i})[1]", "{i} if {b} else {i}", "self.counts[{i} % 7 - 3]"),
        *("rng.integers(-3, 9)", "scale(int({i}))"),
    ],
    "f": [
        *(f"{{f}} {symbol} {{f}}" for symbol in ["+", "-", "*", "/", "//", "%"]),
        *("{f} * {i}", "{i} - {f}", "{i} / {i}", "{f} ** {f}", "{f} ** 2", "2 ** -self.depth"),
        *("-{f}", "abs({f})", "float({f})", "float({i})", "{b} * {f}", "round(float({f}), 2)"),
        *("math.sqrt({f})", "math.exp({f})", "math.log({f})", "max(float({f}), float({f}))"),
        *("self.table[{i} % 3, {i} % 2]", "rng.random()", "rng.normal({f}, 2)"),
    ],
    "b": ["{i} OP {i}", "{f} OP {f}", "not {i}", "{f} OP {f} and {i} OP {i}"],
}
STATEMENTS = [
    *["OUT = {k}"] * 5,
    "value = {k}\nvalue += {k}\nOUT = value",
    "value = int({i})\nif {b}:\n    value = float({f})\nOUT = value * 2",
    "total = 0\nfor index in range(3):\n    total += {i}\nOUT = total",
    "if {b}:\n    sometimes = float({f})\nOUT = sometimes",
]


class GeneratedGame(PlainGame):
    """The first agent's action selects a branch of ``step``."""

    depth: int = 3
    rate: float = 0.3
    counts: np.ndarray = np.array([4, -2, 9])
    table: np.ndarray = np.array([[0.5, -1.25], [3.0, 0.1], [0.0, 7.5]])
    species = {"agent": 2}
    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(1000)

    def start(self, state, rng):
        pass

    def observe(self, state, observations):
        pass


class GeneratedRule(Rule):
    """``memory[0]`` selects a branch of ``choose``."""

    depth: int = 3
    rate: float = 0.3
    counts: np.ndarray = np.array([4, -2, 9])
    table: np.ndarray = np.array([[0.5, -1.25], [3.0, 0.1], [0.0, 7.5]])
    blind = True

    def memory(self, n_states, n_actions):
        return np.zeros(5)


def define_method(header, selector, branches, footer="pass"):
    """A function with one branch for each list of statements, and each branch's line numbers."""
    lines, spans = [*HELPERS.splitlines(), header], []
    for index, statements in enumerate(branches):
        lines.append(f"    if {selector} == {index}:")
        spans.append(range(len(lines) + 1, len(lines) + 1 + len(statements)))
        lines += [f"        {statement}" for statement in statements]
    scope = {"np": np, "math": math, "__name__": __name__}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        exec(compile("\n".join([*lines, f"    {footer}"]), "generated.py", "exec"), scope)
    return scope[re.match(r"def (\w+)", header)[1]], spans


def define_game(branches, dtype=np.float64, shape=(4,)):
    step, spans = define_method(
        "def step(self, state, actions, rewards, rng):", "actions[0]", branches
    )
    members = {"step": step, "state_space": spaces.Box(0, 1, shape, dtype), "__module__": __name__}
    return type("Game", (GeneratedGame,), members)(), spans


def capture(function, *arguments):
    """The result of a call or else its exception, and whether NumPy warned."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return function(*arguments), bool(caught)
        except ConfigError:
            raise
        except Exception as error:
            return error, bool(caught)


def play_branch(worlds, branch, state, seed=0):
    worlds.reset(seed)
    worlds.arrays()["state"][0] = state
    rewards = worlds.step(np.array([[branch, 3]])).rewards
    return [*rewards[0], *worlds.state()[0].ravel()]


def judge(interpreted, compiled, source, lines, tolerance):
    """Assert that a compiled branch agrees, or raises with its line. Return which it was."""
    (expected, has_warned), (actual, _) = interpreted, compiled
    context = f"{source}\ninterpreted: {expected!r}\ncompiled: {actual!r}"
    if not isinstance(actual, Exception):
        assert not isinstance(expected, Exception), context
        np.testing.assert_allclose(actual, expected, rtol=tolerance, err_msg=context)
        return "equal"
    if "NaN or infinite" in str(actual):
        assert isinstance(expected, Exception) or not np.isfinite(expected).all(), context
        return "both failed"
    location = re.search(r"in (\w+\.\w+|scale) \(generated.py, line (\d+)\)", str(actual))
    assert location, context
    assert location[1] == "scale" or int(location[2]) in lines, context
    if has_warned or isinstance(expected, Exception):
        return "both failed"
    # Python has unbounded integers and complex powers, and NumPy wraps silently in a power.
    assert isinstance(actual, OverflowError) or re.search(
        "negative (shift|exp)|power is undefined", str(actual)
    ), context
    return "only compiled raised"


def compile_branches(define, compile_config, branches):
    """Compile ``define(branches)``, after emptying each branch that is refused with its line."""
    counts = Counter()
    while True:
        config, spans = define(branches)
        try:
            return config, compile_config(config), spans, counts
        except ConfigError as error:
            line = int(re.match(r"\w+\.\w+ \(generated.py, line (\d+)\)", str(error))[1])
            [index] = [index for index, span in enumerate(spans) if line in span]
            assert branches[index] != ["pass"]
            branches[index] = ["pass"]
            counts["refused"] += 1


def define_rule(branches):
    header, footer = "def choose(self, memory, state, rng):", "return rng.integers(2)"
    choose, spans = define_method(header, "memory[0]", branches, footer)
    return type("Rule", (GeneratedRule,), {"choose": choose, "__module__": __name__})(), spans


def compare_generated_game(seed, dtype, branch_count, input_count):
    """Count the outcomes of one generated game."""
    is_float = np.dtype(dtype).kind == "f"
    cells = [f"state[{index}]" for index in range(4)]
    generator = Generator(
        seed,
        ["self.depth", "actions[1]", *([] if is_float else cells)],
        ["self.rate", "self.table[1, 1]", *(cells if is_float else [])],
    )
    outputs = ["rewards[0]", "rewards[0]", "state[0]"]
    branches = [
        generator.make_branch(generator.random.choice(outputs)) for _ in range(branch_count)
    ]
    define = partial(define_game, dtype=dtype)
    game, compiled, spans, counts = compile_branches(define, PlainGame.worlds, branches)
    both = InterpretedWorlds(game), compiled
    tolerance = 1e-6 if dtype == np.float32 else 1e-13
    for index, statements in enumerate(branches):
        for trial in range(input_count):
            state = np.array(generator.random.choices(FLOATS if is_float else INTEGERS, k=4))
            state = state.astype(dtype)
            outcomes = [capture(play_branch, worlds, index, state, trial) for worlds in both]
            counts[judge(*outcomes, f"{statements} on {state!r}", spans[index], tolerance)] += 1
    return counts


def compare_generated_rule(seed, branch_count, input_count):
    """Count the outcomes of one generated rule."""
    cells = [f"memory[{index}]" for index in range(2, 5)]
    generator = Generator(seed, ["self.depth", "state", "len(memory)"], ["self.rate", *cells])
    branches = [generator.make_branch("memory[1]") for _ in range(branch_count)]
    seats = Seats(MinorityGame(n_agents=3).worlds(), range(1), world_keys(seed, 1))
    join = methodcaller("join", seats)
    rule, population, spans, counts = compile_branches(define_rule, join, branches)

    def play_interpreted(memory):
        key = derive(seats.keys, Purpose.CHOICE, population.tick, 0)[0]
        return [rule.choose(memory, 0, RandomStream(key)), *memory]

    def play_compiled(memory):
        population.arrays()["memory"][:] = memory
        return [population.act(np.zeros((1, 1), int))[0, 0], *population.arrays()["memory"][0, 0]]

    for index, statements in enumerate(branches):
        for _ in range(input_count):
            memory = np.array([index, 0, *generator.random.choices(FLOATS, k=3)])
            outcomes = [capture(play, memory.copy()) for play in (play_interpreted, play_compiled)]
            counts[judge(*outcomes, f"{statements} on {memory!r}", spans[index], 1e-13)] += 1
    return counts
