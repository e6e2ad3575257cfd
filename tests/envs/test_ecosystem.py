"""The ecosystem against a slow reference, its energy balance, and births through every interface."""

from collections import Counter

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import references
from rlmg_agents import QLearning, Training, track, train
from rlmg_agents.runs.settings import from_json, to_json
from rlmg_baselines import analysis
from rlmg_envs import ConfigError, Ecosystem, Species, ecosystem_v0
from rlmg_envs.adapters.sb3 import SB3VecEnv
from rlmg_envs.compiled.threads import thread_limit
from rlmg_envs.testing import check_game

LEFT = 0
MOUSE = Species(n_start=14, n_most=20, breeding_energy=1, living_cost=0.04, vision_radius=2)
HAWK = Species(
    n_start=3,
    n_most=5,
    eats={"mouse": 0.6},
    breeding_energy=1.5,
    living_cost=0.06,
    capture_radius=0.7,
)
FOX = HAWK.replace(eats={"hawk": 2, "vole": 0.3, "grass": 0.05}, stride=0.5, cone_angle=20)
SMALL = Ecosystem(animals={"hawk": HAWK, "mouse": MOUSE}, world_size=8, regrowth=0.05)
GAMES = {
    "small": SMALL,
    "walls": SMALL.replace(walls=[(1, 1, 1.2, 6)], actions="continuous", patch_size=1.5),
    "grid": SMALL.replace(
        world_size=11, vision_radius={"hawk": 2, "mouse": 1.5}, n_most={"hawk": 30, "mouse": 50}
    ),
    "food web": SMALL.replace(
        animals={"vole": MOUSE.replace(n_start=5), "fox": FOX, "hawk": HAWK, "mouse": MOUSE}
    ),
}


def any_actions(worlds, random):
    shape = worlds.n_worlds, worlds.n_agents
    if worlds.action_space.shape:
        return random.uniform(-1, 1, (*shape, 2)).astype(np.float32)
    return random.choice(3, shape, p=[0.15, 0.15, 0.7])


@pytest.mark.parametrize("game", GAMES.values(), ids=GAMES)
def test_a_tick_matches_the_slow_reference(game):
    worlds, random, events = game.worlds(), np.random.default_rng(0), Counter()
    observations, names = worlds.reset(1), [kind.name for kind in references.kinds(game)]
    species = [game.animals[name] for name in names]
    for tick in range(40):
        positions, headings = worlds.positions[0], worlds.headings[0]
        energies, grass, was_alive = worlds.energies[0], worlds.grass[0], worlds.present()[0]
        if tick % 10 == 0:
            expected = references.ecosystem_vision(game, positions, headings, energies, grass)
            np.testing.assert_allclose(observations[0], expected, atol=1e-6)
        actions = any_actions(worlds, random)
        moved, new_headings = references.move(game, positions, headings, actions[0])
        observations, rewards, terminated, _ = worlds.step(actions)
        causes, is_alive = worlds.causes_of_death()[0], worlds.present()[0]
        stays = was_alive & is_alive
        np.testing.assert_array_equal(terminated[0], was_alive & ~is_alive)
        np.testing.assert_allclose(worlds.positions[0, stays], moved[stays], atol=1e-9)
        np.testing.assert_allclose(worlds.headings[0, stays], new_headings[stays], atol=1e-9)
        np.testing.assert_allclose(rewards[0, terminated[0]], -energies[terminated[0]], atol=1e-12)

        pairs, caught = (
            references.pairs_in_reach(game, moved),
            set(np.flatnonzero(causes == "caught")),
        )
        assert caught <= {prey for _, prey in pairs}
        assert all(caught & {hunter, *(p for h, p in pairs if h == hunter)} for hunter, _ in pairs)

        fed = [animal for animal in np.flatnonzero(was_alive) if animal not in caught]
        patches = {animal: references.patch(game, moved[animal]) for animal in fed}
        grown, demand = np.minimum(grass + game.regrowth, game.grass_limit), np.zeros_like(grass)
        for animal in fed:
            demand[patches[animal]] += species[animal].eats.get("grass", 0)
        np.testing.assert_allclose(worlds.grass[0], np.maximum(grown - demand, 0), atol=1e-9)

        children = {worlds.parents()[0, c]: c for c in np.flatnonzero(is_alive & ~was_alive)}
        for animal in fed:
            traits, patch = species[animal], patches[animal]
            bite = traits.eats.get("grass", 0)
            bites = [bite] if demand[patch] <= grown[patch] or not bite else [0, bite]
            prey = [p for h, p in pairs if h == animal and p in caught]
            meals = [
                0,
                *(min(traits.eats[names[p]], energies[p] + 2 * (names[p] == "hawk")) for p in prey),
            ]
            minimum, maximum = (
                energies[animal] + f(bites) + f(meals) - traits.living_cost for f in (min, max)
            )
            energy = energies[animal] + rewards[0, animal]
            assert max(minimum, 0) - 1e-9 <= energy <= max(maximum, 0) + 1e-9
            assert (causes[animal] == "starved") == (energy < 1e-12)
            seats = worlds.species[names[animal]]
            is_full = (was_alive | is_alive)[seats].all()
            assert (animal in children) == (energy >= traits.breeding_energy) or is_full
            gift = traits.child_share * energy * (animal in children)
            assert worlds.energies[0, animal] == pytest.approx(energy - gift)
            if (child := children.get(animal)) is not None:
                assert child in seats
                assert worlds.energies[0, child] == pytest.approx(gift)
                gap = np.linalg.norm(
                    references.offset(game, moved[animal], worlds.positions[0, child])
                )
                assert gap == pytest.approx(traits.stride) or (game.walls and not gap)
                assert not references.inside_wall(game, worlds.positions[0, child])
        events.update([*causes, *["born"] * len(children)])
    assert min(events["born"], events["starved"], events["caught"]) > 0


@given(st.sampled_from(list(GAMES)), st.integers(0, 999), st.floats(0, 0.1), st.floats(0, 1))
def test_energy_is_accounted_for(name, seed, upkeep, team_reward):
    worlds, random = (
        GAMES[name].replace(team_reward=team_reward).worlds(2),
        np.random.default_rng(seed),
    )
    worlds.reset(seed)
    worlds.charge(1, worlds.species["mouse"].start, upkeep)
    before, earned, eaten = worlds.energies.sum(axis=1), 0, 0
    while not worlds.over and worlds.tick < 60:
        grown = np.minimum(worlds.grass + worlds.game.regrowth, worlds.game.grass_limit)
        earned += worlds.step(any_actions(worlds, random)).rewards.sum(axis=1)
        eaten += (grown - worlds.grass).sum(axis=(1, 2))
    change, flows = worlds.energies.sum(axis=1) - before, worlds.flows()
    np.testing.assert_allclose(flows["grazed"] - flows["spent"] - flows["lost"], change, atol=1e-9)
    np.testing.assert_allclose([earned, flows["grazed"]], [change, eaten], atol=1e-9)
    assert ((worlds.energies > 0) == worlds.present()).all()


def test_energy_gain_is_limited_by_the_prey_and_upkeep_is_charged():
    hawk = HAWK.replace(n_start=1, n_most=1, eats={"mouse": 9}, breeding_energy=50)
    worlds = SMALL.replace(
        animals={"hawk": hawk, "mouse": MOUSE.replace(n_start=1, n_most=1)}
    ).worlds()
    worlds.reset(0)
    worlds.place([[1, 1], [1.2, 1]], [0, 0])
    worlds.charge(0, 0, 0.25)
    meal = worlds.energies[0, 1]
    np.testing.assert_allclose(worlds.step([[LEFT] * 2]).rewards, [[meal - 0.06 - 0.25, -meal]])


def test_grazing_favours_no_index():
    mice = Species(n_start=3, n_most=3, eats={"grass": 9}, breeding_energy=99)
    worlds = Ecosystem(animals={"mouse": mice}, world_size=2).worlds(1500)
    worlds.reset(0)
    winners = worlds.step(np.zeros((1500, 3), int)).rewards.argmax(axis=1)
    np.testing.assert_allclose(np.bincount(winners) / 1500, 1 / 3, atol=0.04)


def test_a_species_at_its_largest_number_is_reported():
    roomy, full = (
        train(SMALL.replace(n_most={"mouse": maximum}), {}, 50, seed=0).history()
        for maximum in (200, 14)
    )
    assert roomy.set_index("species").refused_births["mouse"] == 0
    assert full.set_index("species").refused_births["mouse"] > 0


def test_a_world_ends_when_it_is_empty_and_the_others_go_on():
    hawks = Ecosystem(animals={"hawk": Species(n_start=2, n_most=2, eats={}, living_cost=0.1)})
    worlds = hawks.worlds(2)
    worlds.reset(0)
    due = np.ceil(worlds.energies.max(axis=1) / 0.1)
    while not worlds.over:
        assert not worlds.step(np.zeros((2, 2), int)).truncated.any()
    assert (worlds.tick, worlds.ended().tolist()) == (due.min(), (due == due.min()).tolist())
    assert not worlds.ended().all()
    worlds.restart()
    assert worlds.numbers()["hawk"][due.argmin()] == 2
    assert worlds.episodes.sum() == 1


@pytest.mark.parametrize("name", ["walls", "grid"])
def test_ecosystem_passes_check_game(name):
    check_game(GAMES[name].replace(handling_ticks=2, confusion_radius=1), steps=45)


def test_threads_that_share_one_world_change_nothing():
    game = Ecosystem(world_size=300, n_start=3000, n_most=5000)

    def play(n_threads, n_worlds):
        worlds = game.worlds(n_worlds)
        with thread_limit(n_threads):
            worlds.reset([4] * n_worlds)
            steps = [worlds.step(np.full((n_worlds, 10_000), tick % 3)) for tick in range(20)]
        return [part[0] for part in steps[-1]]

    np.testing.assert_equal(play(2, 1), play(1, 1))
    np.testing.assert_equal(play(2, 1), play(2, 2))


def test_pettingzoo_names_are_unique_and_deaths_are_reported():
    options = dict(SMALL) | {"max_cycles": 60}
    worlds, env, turns = (
        SMALL.worlds(),
        ecosystem_v0.parallel_env(**options),
        ecosystem_v0.env(**options),
    )
    worlds.reset(3), env.reset(3), turns.reset(3)
    random, ended, n_founders = np.random.default_rng(0), [], len(env.agents)

    def seats():
        lives = worlds.lives()[0]
        return {
            f"{worlds.agents[n].split('_')[0]}_{lives[n]}": n for n in np.flatnonzero(lives >= 0)
        }

    while env.agents:
        actions, seat_of = any_actions(worlds, random), seats()
        assert set(env.agents) == set(turns.agents) == seat_of.keys()
        chosen = {agent: int(actions[0, seat]) for agent, seat in seat_of.items()}
        observations, rewards, terminated, truncated, _ = env.step(chosen)
        step = worlds.step(actions)
        seat_of |= seats() if worlds.tick < 60 else {}
        assert observations.keys() == rewards.keys() == terminated.keys() == seat_of.keys()
        for _ in chosen:
            turns.step(chosen[turns.agent_selection])
        for agent, seat in seat_of.items():
            expected = [part[0, seat] for part in step[:3]]
            np.testing.assert_equal(
                [observations[agent], rewards[agent], terminated[agent]], expected
            )
            np.testing.assert_equal([turns.observe(agent), turns.rewards[agent]], expected[:2])
        leaving = [agent for agent in seat_of if terminated[agent] or truncated[agent]]
        for _ in leaving:
            assert turns.agent_selection in leaving
            turns.step(None)
        ended += leaving
    assert sorted(ended) == sorted(env.possible_agents) == sorted(set(turns.possible_agents))
    assert len(ended) > max(n_founders, worlds.n_agents)


def test_gymnasium_episode_is_one_lifetime_in_every_interface():
    task, options = "rlmg/EcosystemMouse-v0", dict(SMALL) | {"regrowth": 0.02}
    single, vector = gymnasium.make(task, **options), gymnasium.make_vec(task, 3, **options)
    sb3 = SB3VecEnv(task, 3, **options)
    sb3.seed(2)
    starts = [single.reset(seed=2)[0], vector.reset(seed=2)[0][0], sb3.reset()[0]]
    for _ in range(2):
        np.testing.assert_equal(starts[1:], starts[:1] * 2)
        terminated = False
        while not terminated:
            _, reward, terminated, _ = expected = single.step(LEFT)[:4]
            np.testing.assert_equal([part[0] for part in vector.step([LEFT] * 3)[:4]], expected)
        while not (outcome := sb3.step(np.zeros(3, int)))[2][0]:
            pass
        assert outcome[1][0] == np.float32(reward) < 0
        with pytest.raises(gymnasium.error.ResetNeeded):
            single.step(LEFT)
        starts = [single.reset()[0], vector.step([LEFT] * 3)[0][0], outcome[0][0]]
    with pytest.raises(ConfigError, match="shared=False"):
        SB3VecEnv(task, shared=True)


def test_a_training_resumes_exactly():
    def start():
        return Training(SMALL.replace(max_cycles=25), {"mouse": QLearning()}, 0, n_worlds=2)

    whole, resumed = start().run(60), start()
    resumed.restore(start().run(33).checkpoint())
    np.testing.assert_equal(resumed.run(27).checkpoint().arrays, whole.checkpoint().arrays)


def test_by_default_both_species_last_and_hawks_follow_mice():
    training = Training(Ecosystem(), {}, seed=0)
    tracks = track(training, 20_000, every=25)
    hawks, mice = (tracks.of(name).numbers[:, 0] for name in ("hawk", "mouse"))
    assert min(hawks.min(), mice.min()) > 0
    assert not training.totals("refused_births").any()
    result = analysis.cycles(mice, hawks)
    assert result.regularity > 0.25
    assert result.correlation > 0.5
    assert 0.1 < result.lag / result.period < 0.45


def test_traits_change_the_table_and_its_order_does_not_matter():
    game = Ecosystem(stride=0.2, handling_ticks=3, n_start={"hawk": 5})
    assert [(k.stride, k.handling_ticks, k.n_start) for k in game.table] == [
        (0.2, 3, 5),
        (0.2, 0, 150),
    ]
    assert from_json(to_json(game)) == game
    assert game.replace(animals=dict(reversed(game.animals.items()))).table == game.table


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"eats": {"hawk": {"mice": 1}}}, "unknown food 'mice'"),
        ({"eats": {"grass": 1}}, "say who eats it"),
        ({"stride": {"fox": 1}}, "unknown species 'fox'"),
        ({"n_start": 600}, "raise n_most"),
        ({"handling_ticks": {"mouse": 2}}, "eats no animals"),
        ({"animals": {"grass": Species()}}, "name a species"),
        ({"animals": {}}, "no animals"),
        ({"animals": {"hawk": Species(eats={})}, "regrowth": 1}, "nobody eats grass"),
        ({"patch_size": 65}, "exceeds world_size"),
        ({"world_size": 1e7}, "GB of memory"),
    ],
)
def test_bad_settings_are_refused(options, words):
    with pytest.raises(ConfigError, match=words):
        Ecosystem(**options).worlds()
