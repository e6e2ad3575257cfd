"""Named state, helper methods, graphs, roles, masks and births of a `PlainGame`."""

import copy

import gymnasium
import networkx
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from own_games import Cells, Market, Voters
from rlmg_envs import ConfigError, Constructors
from rlmg_envs.core import plain_kernels
from rlmg_envs.testing import check_game

REST, DIVIDE, DIE = range(3)


def start_worlds(game):
    worlds = game.worlds()
    worlds.reset(0)
    return worlds


@pytest.mark.parametrize(
    "game", [Voters(n_agents=9), Cells(), Market()], ids=lambda game: game.name
)
def test_game_passes_check_game(game):
    check_game(game, steps=30)


def test_neighbors_and_weights_match_the_adjacency_matrix_and_compile_once():
    start_worlds(Voters(n_agents=9))
    overload_count = len(plain_kernels.run_game._dispatcher.overloads)
    graph, random = networkx.gnp_random_graph(30, 0.1, 0, directed=True), np.random.default_rng(0)
    for edge in graph.edges:
        graph.edges[edge]["weight"] = random.random()
    actions = random.integers(2, size=30)
    expected = (networkx.to_numpy_array(graph) * (actions[:, None] == actions)).sum(axis=1)
    worlds = copy.deepcopy(start_worlds(Voters(network=graph)))
    np.testing.assert_allclose(worlds.step([actions]).rewards[0], expected)
    np.testing.assert_array_equal(worlds.get_state_fields(0)["opinions"], actions)
    assert len(plain_kernels.run_game._dispatcher.overloads) == overload_count
    assert not start_worlds(Voters(network=None)).step([[1] * 99 + [0]]).rewards.any()


def test_births_and_deaths_update_slots_parents_and_flags():
    worlds = start_worlds(Cells())
    assert worlds.lives()[0].tolist() == [0, 1, -1, -1, -1, -1, 0, 1, -1, -1]
    assert worlds.masks()[0, [0, 6]].tolist() == [[True, False, True], [True, False, False]]
    worlds.step([[REST] * 10])
    # The slot that agent 0 leaves stays vacant in this step, and vacant slots earn nothing.
    step = worlds.step([[DIE, DIVIDE, *[REST] * 4, DIVIDE, DIVIDE, REST, REST]])
    assert worlds.lives()[0].tolist() == [-1, 1, 2, -1, -1, -1, 0, 1, 2, 3]
    assert worlds.parents()[0, [2, 8, 9]].tolist() == [1, 6, 7]
    assert np.flatnonzero(step.terminated).tolist() == [0]
    assert step.rewards[0].tolist() == [3, 2, 0, 0, 0, 0, 2, 2, 0, 0]
    worlds.step([[REST, DIVIDE, *[REST] * 4, DIVIDE, REST, REST, REST]])  # No blue slot is vacant.
    assert worlds.lives()[0].tolist() == [3, 1, 2, -1, -1, -1, 0, 1, 2, 3]
    assert worlds.buffers.world_metrics.tolist() == [[7]]
    for _ in range(5):
        assert not worlds.over
        worlds.step([[REST] * 10])
    assert worlds.over


def test_each_role_has_its_own_spaces_in_pettingzoo():
    env = Constructors(Market).parallel_env()
    env.reset(seed=0)
    actions = {"buyer_0": 2, "buyer_1": 1, "seller_0": np.float32([0.5]), "maker_0": [1, 4]}
    observations, rewards, *_ = env.step(actions)
    np.testing.assert_equal(observations, actions)
    assert rewards == {"buyer_0": 2, "buyer_1": 1, "seller_0": 0.5, "maker_0": 5}
    for agent, action in [("buyer_0", 3), ("seller_0", [1.5]), ("maker_0", [2, 0])]:
        assert env.action_space(agent) == Market.action_space[agent[:-2]]
        with pytest.raises(ValueError, match=f"for {agent}, which is out of range"):
            env.step(actions | {agent: action})


def test_gymnasium_agent_has_the_spaces_of_its_species():
    env = gymnasium.make("rlmg/Market-v0").unwrapped
    assert (env.observation_space, env.action_space) == (spaces.Discrete(3),) * 2
    check_env(env, skip_render_check=True)
    assert env.step(2)[:2] == (2, 2)


@pytest.mark.parametrize("row", [[0.5, 0], [3, 0], [1, 1]])
def test_batch_step_refuses_a_padded_action_outside_its_species_space(row):
    with pytest.raises(ValueError, match="buyer_0"):
        start_worlds(Market()).step([[row, [0, 0], [0, 0], [0, 0]]])


def test_observation_outside_the_space_of_its_species_raises():
    worlds = start_worlds(Cells())
    worlds.arrays()["state/ages"][0, [0, 6]] = 0, 5
    worlds.step([[REST] * 10])
    worlds.arrays()["state/ages"][0, 0] = 5
    with pytest.raises(ValueError, match="left its observation_space"):
        worlds.step([[REST] * 10])


def test_frames_show_the_state_or_the_graph():
    for game, actions in (Cells(), [DIE] + [REST] * 9), (Voters(network="ring"), [0, 1] * 50):
        worlds = start_worlds(game)
        before = worlds.render()[60:]
        worlds.step([actions])
        assert (worlds.render()[60:] != before).any()


def assign_field(self, state, rng):
    state.ages += 1


def read_missing_field(self, state, rng):
    state.age[0] = 1


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"start": assign_field}, r"state.ages\[:\] = value"),
        ({"start": read_missing_field}, "no field age; its fields are ages, alive"),
        ({"state_space": spaces.Dict(day=spaces.Discrete(3))}, r"shape \(1,\)"),
        ({"state_space": spaces.Box(0, 1, (2,))}, "give a spaces.Dict"),
        ({"action_space": {"red": spaces.Discrete(3)}}, "one for each of"),
        ({"action_space": spaces.MultiDiscrete([2, 2]), "action_names": ()}, "needs Discrete"),
        ({"action_names": ("rest", "divide")}, "give 3 names for red"),
        ({"metric_names": ()}, "both metric_names and compute_metrics"),
        ({"metric_names": ("reward",)}, "other than the columns"),
        ({"metric_names": "count"}, "tuple of strings"),
    ],
)
def test_invalid_game_is_refused(members, message):
    with pytest.raises(ConfigError, match=message):
        type("Game", (Cells,), {"__module__": __name__} | members)().worlds()
