"""The arena's kernels against brute force, and its rules in staged scenes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import references
from rlmg_agents import QLearning
from rlmg_envs import Chaser, Fleer, Forage, Instinct, PredatorPrey, Seats
from rlmg_envs.arena import layout
from rlmg_envs.base.config import ConfigError
from rlmg_envs.compiled.threads import thread_limit
from stepping import assert_matches_stepping

LEFT, RIGHT, FORWARD = range(3)
WALLS = ((1, 1, 1.1, 6), (3, 4, 7, 5), (0, 7.5, 8, 8))
MAZE = [(x, y, x + 0.5 + y / 5, y + 0.3) for x in (0, 3.5, 7) for y in (0.1, 3, 6, 9.6)]
BY_SPECIES = {
    "stride": {"hawk": 0.3, "mouse": 0.6},
    "turn": {"mouse": 50},
    "vision_radius": {"hawk": 2.5, "mouse": 1.5},
    "cone_angle": {"hawk": 10},
}
GAMES = {
    "default": PredatorPrey(),
    "crowded": PredatorPrey(n_hawks=7, n_mice=33, world_size=6),
    "walls": PredatorPrey(n_hawks=4, n_mice=5, world_size=8, walls=WALLS, capture_radius=1),
    "grid": PredatorPrey(n_hawks=30, n_mice=40, world_size=12, vision_radius=2, n_cones=20),
    "sparse grid": PredatorPrey(n_hawks=30, n_mice=40, world_size=18, vision_radius=1.5),
    "maze": PredatorPrey(n_hawks=3, n_mice=3, world_size=10, walls=MAZE, vision_radius=2),
    "by species": PredatorPrey(n_hawks=17, n_mice=19, world_size=8, walls=WALLS[:1], **BY_SPECIES),
    "steering": PredatorPrey(
        n_hawks=30, n_mice=40, world_size=13, actions="continuous", **BY_SPECIES
    ),
    "dense": PredatorPrey(n_hawks=30, n_mice=70, world_size=9, vision_radius=4, n_cones=5),
    "far sight": PredatorPrey(n_hawks=40, n_mice=45, world_size=12, vision_radius=50),
    "lone forager": Forage(walls=WALLS, n_fruit=40, n_poison=40, world_size=20, n_cones=17),
    "wide cones": PredatorPrey(n_hawks=3, n_mice=3, world_size=5, n_cones=1),
    "forage": Forage(n_mice=3, world_size=12),
    "forage walls": Forage(n_mice=2, n_fruit=9, n_poison=9, world_size=8, walls=WALLS, n_cones=4),
    "forage grid": Forage(n_mice=64, n_fruit=20, n_poison=20, world_size=14, vision_radius=2.5),
    "few foragers": Forage(n_mice=6, world_size=14, vision_radius=2, n_cones=4, cone_angle=None),
}


def scene(game, positions, headings, n_worlds=1):
    worlds = game.worlds(n_worlds)
    worlds.reset(0)
    return worlds, worlds.place(positions, headings)


@pytest.mark.parametrize("game", GAMES.values(), ids=GAMES)
def test_moves_captures_and_vision_match_brute_force(game):
    worlds, random = game.worlds(), np.random.default_rng(0)
    observations = worlds.reset(1)
    n_hunters = next(iter(game.bodies.values()))
    first_poison = sum(game.bodies.values()) - game.bodies.get("poison", 0)
    for tick in range(25):
        positions, headings = worlds.positions[0], worlds.headings[0]
        assert not any(references.inside_wall(game, point) for point in positions)
        if tick % 8 == 0:
            np.testing.assert_allclose(
                observations[0], references.vision(game, positions, headings), atol=1e-6
            )
        actions = random.choice(3, worlds.n_agents, p=[0.15, 0.15, 0.7])
        if game.actions == "continuous":
            actions = random.uniform(-1, 1, (worlds.n_agents, 2)).astype(np.float32)
        moved, new_headings = references.move(game, positions, headings, actions)
        observations, rewards, *_ = worlds.step(actions[None])
        np.testing.assert_allclose(worlds.headings[0], new_headings, atol=1e-9)

        pairs = references.pairs_in_reach(game, moved)
        caught = set(np.flatnonzero(np.abs(worlds.positions[0] - moved).max(axis=1) > 1e-9))
        assert caught <= {prey for _, prey in pairs}
        hunters = rewards[0, :n_hunters]
        assert set(np.flatnonzero(hunters)) <= {hunter for hunter, _ in pairs}
        assert hunters.sum() == sum(-1 if prey >= first_poison else 1 for prey in caught)
        if isinstance(game, PredatorPrey):
            assert set(hunters) <= {0, 1}
            assert all(hunters[hunter] or prey in caught for hunter, prey in pairs)
            assert list(rewards[0, n_hunters:]) == [
                -(p in caught) for p in range(n_hunters, len(moved))
            ]
        else:
            assert caught == {prey for _, prey in pairs}
        assert not caught & {p for _, p in references.pairs_in_reach(game, worlds.positions[0])}


@pytest.mark.parametrize(
    "name", ["dense", "far sight", "by species", "maze", "forage grid", "forage walls"]
)
def test_sorted_and_unsorted_grids_give_identical_steps(name, monkeypatch):
    def run_steps(cell_count):
        monkeypatch.setattr(layout, "_count_cells", lambda *_: cell_count)
        worlds, random = GAMES[name].worlds(3), np.random.default_rng(0)
        worlds.reset(0)
        return [
            worlds.step(actions) for actions in random.integers(3, size=(30, 3, worlds.n_agents))
        ]

    np.testing.assert_equal(run_steps(0), run_steps(5))


@given(st.floats(-100, 100), st.floats(-100, 100), st.sampled_from(["default", "grid", "forage"]))
def test_shifting_the_torus_changes_no_observation(dx, dy, name):
    worlds = GAMES[name].worlds(3)
    observations = worlds.reset(2)
    shifted = worlds.place(np.add(worlds.positions, [dx, dy]), worlds.headings)
    np.testing.assert_allclose(shifted, observations, atol=1e-6)


def test_a_grid_hides_nothing_from_animals_on_its_lines():
    game, random = GAMES["few foragers"], np.random.default_rng(0)
    for _ in range(10):
        positions, headings = random.uniform(0, 14, (206, 2)), random.uniform(0, 360, 6)
        positions[:6] = np.nextafter(2.0 * random.integers(1, 7, (6, 2)), random.choice([0, 14]))
        expected = references.vision(game, positions, headings)
        np.testing.assert_allclose(scene(game, positions, headings)[1][0], expected, atol=1e-6)


@given(st.sampled_from([1e3, 1e6, 1e9]), st.sampled_from([5, 80]), st.floats(0, 1), st.floats(0, 1))
def test_cluster_observations_are_independent_of_world_size(size, species_size, x, y):
    random, population = np.random.default_rng(0), {"n_hawks": species_size, "n_mice": species_size}
    positions, headings = (
        random.integers(640, size=(2 * species_size, 2)) / 64,
        random.uniform(0, 360, 2 * species_size),
    )
    small, vast = PredatorPrey(**population), PredatorPrey(**population, world_size=size)
    far_off = positions + np.round([x * size - 5, y * size - 5])
    np.testing.assert_allclose(
        scene(vast, far_off, headings)[1], scene(small, positions, headings)[1], atol=1e-6
    )


def test_a_body_at_exactly_the_vision_radius_is_seen_and_one_just_beyond_is_not():
    game = PredatorPrey(n_hawks=1, n_mice=2)
    _, observations = scene(game, [[1, 5], [27, 5], [8.0001, 5]], [0] * 3)
    assert observations[0, 0].reshape(12, 3)[[6, 0], 2].tolist() == pytest.approx([0.5, 0])


def test_two_animals_on_one_spot_see_each_other_straight_ahead():
    _, observations = scene(PredatorPrey(n_hawks=1, n_mice=1), [[3, 3], [3, 3]], [77, 200])
    assert [list(np.flatnonzero(item)) for item in observations[0]] == [[2], [1]]
    assert observations.max() == 1
    _, observations = scene(Forage(n_mice=2, n_fruit=0, n_poison=0), [[3, 3], [3, 3]], [77, 200])
    assert [list(np.flatnonzero(item)) for item in observations[0]] == [[3], [3]]


def test_cones_count_leftwards_and_a_fan_starts_on_the_right():
    _, observations = scene(PredatorPrey(n_hawks=1, n_mice=1), [[5, 5], [5, 8.5]], [0, 0])
    assert observations[0, 0].reshape(12, 3)[3, 2] == 0.75
    _, observations = scene(Forage(n_fruit=1, n_poison=1), [[5, 5], [8, 4], [8, 6]], [0])
    assert list(np.flatnonzero(observations)) == [0 * 3 + 1, 2 * 3 + 2]


@pytest.mark.parametrize(("n_hawks", "n_mice"), [(3, 1), (1, 3)])
def test_no_index_is_favoured_in_contention(n_hawks, n_mice):
    ring, centre = [[5.25, 5], [4.75, 5], [5, 5.25]], [[5, 5]]
    positions = ring + centre if n_hawks == 3 else centre + ring
    worlds, _ = scene(PredatorPrey(n_hawks=n_hawks, n_mice=n_mice), positions, [0] * 4, 3000)
    rewards = worlds.step(np.zeros((3000, 4), int)).rewards
    assert (np.abs(rewards).sum(axis=1) == 2).all()
    shares = np.abs(rewards).mean(axis=0)
    np.testing.assert_allclose(shares[:3] if n_hawks == 3 else shares[1:], 1 / 3, atol=0.03)


def test_a_thin_wall_stops_movement_sight_and_capture():
    game = PredatorPrey(n_hawks=1, n_mice=1, walls=((5, 0, 5.01, 33),))
    worlds, observations = scene(game, [[4.9, 5], [5.1, 5]], [0, 180])
    assert not observations[..., 1::3].any()
    assert not observations[..., 2::3].any()
    assert not worlds.step([[FORWARD, FORWARD]]).rewards.any()
    np.testing.assert_array_equal(worlds.positions[0], [[4.9, 5], [5.1, 5]])


def test_capture_at_exactly_the_radius_counts_across_the_boundary():
    worlds, _ = scene(PredatorPrey(n_hawks=1, n_mice=1), [[0.25, 5], [32.75, 5]], [0, 0])
    assert worlds.step([[LEFT, LEFT]]).rewards.tolist() == [[1, -1]]


@pytest.mark.parametrize("game", [PredatorPrey(), Forage()], ids=["predator_prey", "forage"])
def test_first_step_has_no_reward(game):
    worlds = game.worlds(2000)
    worlds.reset(0)
    assert not worlds.step(np.full((2000, worlds.n_agents), FORWARD)).rewards.any()


@pytest.mark.parametrize(
    ("n_worlds", "species_size", "size"), [(600, 10, 10), (3, 500, 33), (1, 500, 33)]
)
def test_the_thread_count_changes_nothing(n_worlds, species_size, size):
    def play(n_threads):
        game = PredatorPrey(n_hawks=species_size, n_mice=species_size, world_size=size, walls=WALLS)
        worlds, random = game.worlds(n_worlds), np.random.default_rng(0)
        worlds.reset(0)
        with thread_limit(n_threads):
            return [
                worlds.step(item)
                for item in random.integers(3, size=(10, n_worlds, 2 * species_size))
            ]

    np.testing.assert_equal(play(1), play(2))


def test_the_compiled_loop_plays_as_stepping_does():
    game = PredatorPrey(n_hawks=5, n_mice=19, world_size=9, walls=WALLS[:1], max_cycles=70)
    players = {"hawk": Chaser(), "mouse": [(QLearning(), 17), (Fleer(), None)]}
    training = assert_matches_stepping(game, players, 200, n_worlds=40)
    assert training.totals("captures").sum() > 1000


def test_world_with_no_free_position_is_refused():
    with pytest.raises(ConfigError, match="no free position"):
        PredatorPrey(walls=((0, 0, 33, 33),)).worlds().reset(0)
    with pytest.raises(ConfigError, match="no free position"):
        PredatorPrey(n_hawks=500, world_size=2).worlds().reset(0)


def test_a_world_that_fills_up_in_a_step_is_left_as_it_was():
    game = PredatorPrey(n_hawks=4, n_mice=1, world_size=1.4)
    worlds, _ = scene(game, [[0, 0], [0.7, 0], [0, 0.7], [0.7, 0.7], [0.1, 0]], [0] * 5)
    before = worlds.state()
    with pytest.raises(ConfigError, match="no free position"):
        worlds.step([[LEFT] * 5])
    np.testing.assert_array_equal(worlds.state(), before)
    assert worlds.tick == 0


def test_a_confused_hawk_succeeds_one_time_in_as_many_as_it_sees_near_its_target():
    game = PredatorPrey(
        n_hawks=1, n_mice=6, confusion_radius=2, cone_angle={"hawk": 15}, walls=[(6, 5.4, 7, 5.5)]
    )
    # The target; two beside it; and one each that is too far, behind the hawk, or behind the wall.
    mice = [[5.4, 5], [6, 4.5], [7, 5], [8, 5], [4, 5], [6.9, 5.7]]
    worlds, _ = scene(game, [[5, 5], *mice], [-20] + [0] * 6, 3000)
    rewards = worlds.step(np.full((3000, 7), LEFT)).rewards
    np.testing.assert_allclose(rewards.mean(axis=0), [1 / 3, -1 / 3, 0, 0, 0, 0, 0], atol=0.03)


def test_a_hawk_waits_after_an_attack_whether_or_not_it_succeeds():
    game = PredatorPrey(n_hawks=1, n_mice=2, confusion_radius=1, handling_ticks=2)
    positions, caught = [[5, 5], [5.2, 5], [5.3, 5]], []
    worlds, _ = scene(game, positions, [0] * 3, 400)
    for _ in range(7):
        worlds.place(positions, [0] * 3)
        caught.append(worlds.step(np.full((400, 3), LEFT)).rewards[:, 0].mean())
    assert np.flatnonzero(caught).tolist() == [0, 3, 6]
    np.testing.assert_allclose(caught[::3], 0.5, atol=0.1)


def test_a_team_shares_its_part_of_the_rewards():
    game = PredatorPrey(n_hawks=2, n_mice=2, team_reward={"hawk": 0.5})
    worlds, _ = scene(game, [[5, 5], [15, 5], [5.2, 5], [25, 5]], [0] * 4)
    assert worlds.step([[LEFT] * 4]).rewards.tolist() == [[0.75, 0.25, -1, 0]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"stride": {"hwak": 1}}, "did you mean 'hawk'"),
        ({"stride": {"hawk": 1}, "n_hawks": 0}, "unknown species"),
        ({"stride": {"mouse": 34}}, "laps the world"),
        ({"cone_angle": {"mouse": 31}}, "exceed the circle"),
        ({"team_reward": 1, "n_hawks": 1, "n_mice": 1}, "would do nothing"),
        ({"confusion_radius": 1, "n_mice": 1}, "would do nothing"),
    ],
)
def test_bad_traits_are_refused(options, words):
    with pytest.raises(ConfigError, match=words):
        PredatorPrey(**options)


@pytest.mark.parametrize("players", [Chaser(), Instinct()], ids=repr)
def test_scripted_players_make_the_same_moves_with_either_kind_of_action(players):
    def positions(actions):
        worlds = PredatorPrey(world_size=12, actions=actions, **BY_SPECIES).worlds(2)
        observations = worlds.reset(0)
        seated = players.join(Seats(worlds, range(20), worlds.keys))
        for _ in range(50):
            observations = worlds.step(seated.act(observations)).observations
        assert worlds.tallies()["captures"].sum() > 10
        return worlds.positions

    np.testing.assert_allclose(positions("continuous"), positions("discrete"), atol=1e-9)
