"""Learners in a user's game with births, and rules that read vectors and masks."""

import numpy as np
import pytest

from own_code import Bandit
from own_games import Cells, Market
from rlmg_agents import DQN, Gene, NaturalSelection, QLearning, Rule, Training, simulate, train
from rlmg_agents.testing import compare_with_interpreted
from rlmg_envs import ConfigError, MinorityGame, Pinned, Random

SELECTIONS = {
    "dqn": NaturalSelection(learner=DQN(hidden=(4,), batch_size=4), price=1e-3),
    "tabular": NaturalSelection(
        learner=QLearning(), genome=[Gene(name="alpha", low=0.1, high=0.9, step=0.1)], price=1e-3
    ),
}


@pytest.mark.parametrize("inherit", [False, True])
@pytest.mark.parametrize(("learner", "name"), [(QLearning(), "tables"), (Bandit(), "values")])
def test_newborn_has_initial_or_inherited_state_and_terminated_agents_stop_learning(
    learner, name, inherit
):
    training = Training(Cells(inherit=inherit), {"blue": learner}, seed=0, n_worlds=2)
    worlds, population, blue = training.worlds, training.population("blue"), slice(6, 10)
    initial = previous = population.arrays()[name].copy()
    birth_count = 0
    for _ in training.play(40):
        current, born = population.arrays()[name].copy(), worlds.buffers.born[:, blue]
        for world, agent in np.argwhere(born):
            parent = worlds.parents()[world, 6 + agent] - 6
            expected = current[world, parent] if inherit else initial[world, agent]
            np.testing.assert_array_equal(current[world, agent], expected)
            birth_count += 1
        if name == "tables":  # Bandit ignores transition.present.
            is_vacant = ~(worlds.buffers.present[:, blue] | born)
            np.testing.assert_array_equal(current[is_vacant], previous[is_vacant])
        previous = current
    assert birth_count > 10


@pytest.mark.parametrize("selection", SELECTIONS.values(), ids=SELECTIONS)
def test_natural_selection_tracks_lineage_charges_upkeep_obeys_masks_and_resumes(selection):
    def start():
        return Training(Cells(), {"blue": selection}, seed=0)

    training, resumed = start(), start()
    worlds, population = training.worlds, training.population("blue")
    for _ in range(30):
        masks = worlds.masks()[0]
        training.run(1)
        actors = 6 + np.flatnonzero(worlds.buffers.present[0, 6:])
        assert masks[actors, worlds.buffers.actions[0, actors]].all()
    resumed.restore(training.checkpoint())
    np.testing.assert_equal(resumed.run(9).checkpoint().arrays, training.run(9).checkpoint().arrays)
    lives = population.lives()
    children, dead = lives[lives.parent >= 0], lives[lives.cause == "died"]
    assert (children.generation.values == lives.generation[children.parent].values + 1).all()
    assert len(children) > 5
    assert set(dead.died - dead.born) == {5}
    buffers, actors = worlds.buffers, 6 + np.flatnonzero(worlds.buffers.present[0, 6:])
    upkeep = 1 + buffers.actions[0, actors] - buffers.rewards[0, actors]
    expected = 1e-3 * lives.groupby("seat").parameters.last()[actors]
    np.testing.assert_allclose(upkeep, expected)


def test_price_is_refused_in_a_game_without_upkeep():
    class FreeCells(Cells):
        def step(self, state, actions, rewards, rng):
            self.add_agent(state, 0)

    with pytest.raises(ConfigError, match=r"does not read state\.upkeep"):
        Training(FreeCells(), {"blue": SELECTIONS["tabular"]})


class MaskReader(Rule):
    """Plays its last allowed action, and counts wrong masks and chances to divide."""

    def memory(self, n_states, n_actions):
        return np.zeros(2)

    def choose(self, memory, state, rng, mask):
        memory[0] += mask[1] != (state > 0)
        return len(mask) - 1 if mask[len(mask) - 1] else 0

    def update(self, memory, state, action, reward, next_state, terminated, next_mask):
        memory[1] += next_mask[1]


def test_rule_reads_the_masks_of_its_species():
    game = Cells()
    run = simulate(game, {"blue": MaskReader(), "red": Pinned()}, 3, 0, choices=True, memories=[3])
    assert run.choices[:, 6].tolist() == [0, 1, 1]
    assert run.memories[1]["memory"][0, 0].tolist() == [0, 3]
    compare_with_interpreted(MaskReader(), game, 10)


class Follower(Rule):
    """Remembers its observations before and after the last step."""

    observes_vectors = True

    def memory(self, n_states, n_actions):
        return np.zeros((2, n_states))

    def choose(self, memory, state, rng):
        return int(state[1] > 0.5) if rng.random() < 0.7 else 1

    def update(self, memory, state, action, reward, next_state, terminated):
        for index in range(len(state)):
            memory[0, index], memory[1, index] = state[index], next_state[index]


def test_rule_reads_vector_observations():
    game = MinorityGame(n_agents=7, observation="loads")
    training = train(game, [(Random(), 2), (Follower(), None)], 5, seed=0, n_worlds=2)
    before, after = training.observations, training.run(1).observations
    assert not training.python_parts
    assert (before != after).any()
    expected = np.stack([before, after], axis=2)[:, 2:]
    np.testing.assert_array_equal(training.population().arrays()["memory"], expected)
    compare_with_interpreted(Follower(), game, 10)
    with pytest.raises(ConfigError, match="array observations"):
        Training(Market(), {"buyer": Follower()})


def test_tables_of_a_species_with_padded_observations_are_snapshotted():
    run = simulate(Market(), {"buyer": QLearning()}, 5, seed=0, snapshots=[5], choices=True)
    assert run.snapshots[5].states.tolist() == run.choices[-1, :2, 0].tolist()
