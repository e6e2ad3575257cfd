import numpy as np
import pygame
import pytest

from rlmg_envs import Ecosystem, Forage, MinorityGame, PredatorPrey, Species, forage_v0
from rlmg_envs.rendering.canvas import COLOURS, HEADER


def centre_of(frame, kind):
    rows, columns = np.nonzero(np.abs(frame[HEADER:].astype(int) - COLOURS[kind]).max(axis=2) < 12)
    return columns.mean(), rows.mean()


def staged(positions):
    worlds = PredatorPrey(n_hawks=1, n_mice=1, world_size=30, walls=[(14, 14, 16, 16)]).worlds()
    worlds.reset(0)
    worlds.place(positions, [0, 90])
    return worlds


def test_objects_are_drawn_at_their_positions_with_y_up():
    frame = staged([[5, 25], [20, 5]]).render()
    for kind, expected in ("hawk", (100, 100)), ("mouse", (400, 500)), ("wall", (300, 300)):
        np.testing.assert_allclose(centre_of(frame, kind), expected, atol=4)


def test_static_objects_keep_their_pixels():
    worlds = staged([[5, 25], [20, 5]])
    before = worlds.render()
    np.testing.assert_array_equal(worlds.render(), before)
    rows, columns = np.nonzero(
        (worlds.step([[2, 0]]) and worlds.render() != before)[HEADER:].any(axis=2)
    )
    distances = np.minimum(np.hypot(columns - 100, rows - 100), np.hypot(columns - 400, rows - 500))
    assert 0 < distances.max() < 40


@pytest.mark.parametrize(
    "game",
    [
        MinorityGame(n_agents=1),
        MinorityGame(n_resources=300),
        PredatorPrey(n_hawks=0, n_cones=100),
        Forage(world_size=3),
        Forage(world_size=1e6),
        Ecosystem(n_start=3000, n_most=3000, world_size=1300),
    ],
    ids=lambda game: repr(game)[:60],
)
def test_odd_games_are_drawn_and_drawing_changes_nothing(game):
    worlds = game.worlds(2)
    worlds.reset(0)
    worlds.step(np.zeros((2, worlds.n_agents), int))
    state = worlds.state()
    plain, focused = worlds.render(1), worlds.render(1, focus=0)
    assert plain.dtype == np.uint8
    assert not np.array_equal(plain, focused)
    np.testing.assert_array_equal(worlds.state(), state)


def test_the_window_shows_the_frame_and_can_be_dismissed():
    env = forage_v0.parallel_env(render_mode="human")
    env.reset(seed=0)
    shown = pygame.surfarray.array3d(env.display.window._window.get_surface()).swapaxes(0, 1)
    np.testing.assert_array_equal(shown, env.worlds.render())
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    for _ in range(2):
        env.step({"mouse_0": 2})
    assert env.display.window.dismissed
    env.close()


def test_ecosystem_frame_shows_grass_animals_and_population_sizes():
    mice = Species(n_start=1, n_most=2, eats={"grass": 1}, breeding_energy=100)
    worlds = Ecosystem(
        animals={"mouse": mice}, world_size=30, patch_size=10, regrowth=0.01
    ).worlds()
    worlds.reset(0)
    worlds.place([[5, 25], [0, 0]], [0, 0])
    for _ in range(100):
        worlds.step([[0, 0]])
    frame = worlds.render()
    np.testing.assert_allclose(centre_of(frame[: HEADER + 600], "mouse"), (100, 100), atol=8)
    reds = frame[HEADER + 20 : HEADER + 600 : 200, 20::200, 0]
    assert (reds > 200).tolist() == [[True, False, False], [False] * 3, [False] * 3]
    assert (frame[HEADER + 600 :, 70:] == COLOURS["mouse"]).all(axis=2).sum() > 50
    assert worlds.render(focus=1).shape[1] > 600  # An empty slot.
