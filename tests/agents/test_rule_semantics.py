"""A `Rule` under action masks, with genes that change its memory, and in an infinite loop."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from own_code import Exp3, Piles
from rlmg_agents import Gene, Rule, Training, evolve, simulate
from rlmg_agents.testing import check_learner, compare_with_interpreted
from rlmg_envs import ConfigError, MinorityGame
from rlmg_envs.compiled.plain_rng import RandomStream


class Window(Rule):
    """Writes each of its weights into its memory, and always takes the last action."""

    length: int = 5
    genes = (Gene(name="length", low=5, high=7, step=1, integer=True),)
    blind = True

    @property
    def weights(self):
        return np.arange(1.0, self.length + 1)

    def memory(self, n_states, n_actions):
        return np.full((2, self.length), n_actions - 1)

    def choose(self, memory, state, rng):
        return int(memory[0, -1])

    def update(self, memory, state, action, reward, next_state, terminated):
        for index in range(memory.shape[1]):
            memory[1, index] = self.weights[index] * len(self.weights)


def test_rule_plays_no_masked_action():
    training = Training(Piles(), Window(), seed=0, n_worlds=4)
    population, worlds = training.population(), training.worlds
    steps = []
    for _ in training.play(100):
        masks = worlds.masks()
        steps.append((population.act(worlds.observe(), masks), masks))
    assert worlds.overdrawn == 0
    actions, masks = map(np.array, zip(*steps, strict=True))
    assert set(actions[masks[..., 2]]) == {2}
    assert set(actions[masks.sum(axis=-1) == 2]) == {0, 1}


def test_agents_of_one_population_have_memories_of_different_sizes():
    lengths, game = [7, 5, 6], MinorityGame(n_agents=3)
    mix = Window.create_mix([Window(length=length) for length in lengths])
    population = Training(game, mix, seed=0, n_worlds=2).run(1).population()
    expected = [[[1] * length, np.arange(1, length + 1) * length] for length in lengths]
    inherited = population.inherited_state(range(3))
    np.testing.assert_equal([item["memory"].tolist() for item in inherited], expected)
    for agents, seat_count in (slice(1, 2), 3), (slice(1, 3), 1), (slice(None), 3):
        players = [(population.snapshot(agents), seat_count), (Window(), None)]
        restored = Training(game, players, seed=0).populations[0]
        np.testing.assert_array_equal(
            restored.inherited_state(range(1))[0]["memory"], expected[agents][0]
        )
    population.inherit({1: {"memory": np.zeros((2, 5))}, 2: {"memory": np.zeros((2, 5))}})
    assert [item["memory"].any() for item in population.inherited_state(range(3))] == [
        True,
        False,
        True,
    ]


def test_size_gene_evolves_and_pays_for_its_memory():
    game = MinorityGame(n_agents=9)
    table = evolve(game=game, learner=Window(), generations=2, ticks=1, seed=0).table
    assert table.length.nunique() > 1
    np.testing.assert_array_equal(table.parameters, 2 * table.length)


def test_update_config_cannot_change_the_memory_shape():
    with pytest.raises(ConfigError, match=r"shape \(2, 6\)"):
        Training(Piles(), Window(), seed=0).population().update_config(length=6)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("learn", "name it update"), ("udpate", "mean 'update'"), ("on_start", "mean 'start'")],
)
def test_ignored_method_is_refused(name, remedy):
    members = {"memory": Window.memory, "choose": Window.choose, name: lambda self: None}
    rule = type("Misspelt", (Rule,), members | {"__module__": __name__})()
    with pytest.raises(ConfigError, match=f"Misspelt.{name} would never be called.*{remedy}"):
        simulate(MinorityGame(), rule, 5)


def test_check_learner_reports_a_difference_from_python(monkeypatch):
    compare_with_interpreted(Window(), Piles(), 20)
    monkeypatch.setattr(RandomStream, "random", lambda self: 0.0)
    with pytest.raises(AssertionError, match=r"Exp3.choose gives action = 0 in Python, and 1 when"):
        check_learner(Exp3())


INFINITE_LOOP = """
import signal
import numpy as np
from rlmg_agents.training.interrupts import HeldInterrupt
from rlmg_envs.compiled.jit import kernel
from rlmg_envs.compiled.atomics import read

signal.signal(signal.SIGINT, signal.default_int_handler)

@kernel
def spin(flag):
    while read(flag, 0, 0) == 0:
        pass

spin(np.ones(1, np.int64))
scope = {"__name__": "rlmg_agents.caller", "spin": spin, "flag": np.zeros(1, np.int64)}
with HeldInterrupt():
    exec("print(flush=True); spin(flag)", scope)
"""


def test_second_ctrl_c_ends_an_infinite_compiled_loop():
    command = [sys.executable, "-c", INFINITE_LOOP]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(2)
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == 130
            assert b"infinite loop" in child.stderr.read()
        finally:
            child.kill()
