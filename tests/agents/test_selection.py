"""Natural selection, its measures and its studies' judges."""

import numpy as np
import pandas as pd
import pytest

from rlmg_agents import (
    DQN,
    PPO,
    Gene,
    NaturalSelection,
    QLearning,
    Training,
    evaluate,
    evolve,
    load,
    track,
    train,
)
from rlmg_agents.runs.files import Record
from rlmg_baselines import analysis, load_run
from rlmg_baselines.cli import main
from rlmg_baselines.report.claims import Verdict
from rlmg_baselines.studies.ecosystem import brain_price, confusion
from rlmg_envs import ConfigError, Ecosystem, MinorityGame, PredatorPrey, Random, Seats
from rlmg_envs.core.policy import Newborn

GAME = Ecosystem(
    world_size=12,
    n_start={"hawk": 2, "mouse": 8},
    n_most={"hawk": 3, "mouse": 14},
    breeding_energy={"mouse": 1.5},
    regrowth=0.03,
)
SHAPES = (
    Gene(name="layers", low=1, high=3, step=1, integer=True),
    Gene(name="first_width", low=2, high=20, step=6, integer=True),
    Gene(name="batch_size", low=2, high=18, step=4, integer=True),
)
SELECTIONS = {
    "dqn": NaturalSelection(learner=DQN.tuned(memory_size=20, epsilon_decay=0.9), genome=SHAPES),
    "tabular": NaturalSelection(
        learner=QLearning(), genome=[Gene(name="alpha", low=0.1, high=0.9, step=0.1)]
    ),
}


@pytest.mark.parametrize("selection", SELECTIONS.values(), ids=SELECTIONS)
def test_a_run_resumes_exactly(selection, tmp_path):
    def start():
        return Training(GAME.replace(max_cycles=40), {"mouse": selection}, 0, n_worlds=2, window=20)

    whole, resumed = start().run(60), start()
    start().run(31).checkpoint().write(tmp_path / "saved")
    resumed.restore(Record.read(tmp_path / "saved"))
    np.testing.assert_equal(resumed.run(29).checkpoint().arrays, whole.checkpoint().arrays)
    pd.testing.assert_frame_equal(resumed.history(), whole.history())
    assert "episode ended" in set(resumed.population("mouse").lives().cause)


def test_any_learner_can_be_selected_with_continuous_actions():
    learner, genome = PPO(shared=False, rollout=4), SHAPES[1:2]
    game, selection = (
        GAME.replace(actions="continuous"),
        NaturalSelection(learner=learner, genome=genome),
    )
    lives = train(game, {"mouse": selection}, 30, seed=0).population("mouse").lives()
    assert lives.generation.max() > 0
    assert lives.groupby("first_width").parameters.first().is_monotonic_increasing


def test_every_individual_is_recorded_with_its_parent():
    training = train(GAME, NaturalSelection(), 150, seed=0, n_worlds=2)
    lives = training.population().lives()
    children = lives[lives.parent >= 0]
    parents = lives.loc[children.parent].set_index(children.index)
    assert len(children) == training.totals("births").sum() == lives.children.sum() > 20
    assert len(lives) - len(children) == 20
    assert not lives.duplicated(["world", "species", "number"]).any()
    assert children[["world", "species"]].equals(parents[["world", "species"]])
    assert (children.generation == parents.generation + 1).all()
    assert ((parents.born < children.born) & ~(parents.died <= children.born)).all()
    assert set(children.first_width - parents.first_width) == {-2, -1, 0, 1, 2}
    assert (lives.parameters == 30 * lives.first_width + 3).all()
    for cause in "starved", "caught":
        assert (lives.cause == cause).sum() == training.totals(cause).sum()
    assert (lives.died.fillna(150) - lives.born).sum() == training.totals("ticks_lived").sum()
    living = lives[(lives.cause == "alive") & (lives.species == "mouse")]
    assert training.history().mouse_parameters.iloc[-1] == pytest.approx(living.parameters.mean())


def test_price_is_charged_per_parameter_and_tick():
    game = GAME.replace(animals={"mouse": GAME.animals["mouse"]})
    training = train(game, NaturalSelection(price=1e-5), 40, seed=0)
    lives = training.population().lives()
    assert set(lives.cause) == {"alive"}
    assert lives.born.max() > 0
    costs = (40 - lives.born) * (0.01 + 1e-5 * lives.parameters)
    assert training.worlds.flows()["spent"] == pytest.approx([costs.sum()])


@pytest.mark.parametrize("inherits", [True, False])
def test_child_has_parent_weights_only_with_inherit_weights(inherits):
    selection = NaturalSelection(genome=SHAPES[2:], learner=DQN(), inherit_weights=inherits)
    training = Training(GAME, {"mouse": selection}, 0)
    while not training.run(1).totals("births").any():
        pass
    lives, pool = (
        training.population("mouse").lives(),
        training.population("mouse")._trackers[0].pool,
    )
    child, parent = (pool.weights(seat - 3) for seat in lives.seat[[8, lives.parent[8]]])
    assert all(np.array_equal(child[name], parent[name]) for name in child) == inherits


def test_pooled_dqn_learns_exactly_as_a_standalone_one():
    worlds = PredatorPrey(n_hawks=2, world_size=8).worlds()
    observations, seats = worlds.reset(0), Seats(worlds, range(2), worlds.keys)
    pool, small = (
        DQN(hidden=(40, 20), batch_size=20).create_pool(seats),
        DQN(hidden=(5,), batch_size=3),
    )
    for tick in range(40):
        if tick == 10:  # Its room has been used.
            pool.replace_agent(Newborn(0, 1, None, small, worlds.keys))
            alone = pool.snapshot_agent(1).join(Seats(worlds, range(1, 2), worlds.keys))
            alone._policies["key"], first = pool._policies["key"][1], alone.weights()
        step = worlds.play(observations, np.full((1, 12), tick % 3))
        observations = step.next_observations
        pool.learn(step.part(np.s_[:, :2]))
        if tick >= 10:
            alone.learn(step.part(np.s_[:, 1:2]))
    np.testing.assert_equal(pool.weights(1), alone.weights())
    assert not np.array_equal(first["2.bias"], alone.weights()["2.bias"])
    with pytest.raises(ValueError, match="exceed the capacity"):
        pool.replace_agent(Newborn(0, 1, None, DQN(hidden=(41,)), worlds.keys))


def test_the_best_animal_can_be_saved_and_played(tmp_path):
    training = train(GAME, NaturalSelection(), 60, seed=0)
    training.trained("mouse").save(tmp_path / "mouse")
    lives = training.population().lives().query("species == 'mouse' and cause == 'alive'")
    best = lives.sort_values(["children", "born"], ascending=[False, True]).iloc[0]
    played = evaluate(GAME, {"mouse": load(tmp_path / "mouse")}, 5, seed=0).population("mouse")
    assert played.size()["parameters"] == best.parameters
    with pytest.raises(ConfigError, match="name one"):
        training.trained()


def test_the_command_line_takes_traits_and_its_run_can_be_opened(tmp_path):
    words = "train --game ecosystem --learner natural_selection --species mouse --ticks 4 --out"
    traits = "--stride 0.6 --animals.mouse.n-start 9 --n-most 50 --price 0.001"
    assert main([*words.split(), str(tmp_path), *traits.split()]) == 0
    training = load_run(tmp_path)
    assert [(kind.stride, kind.capacity) for kind in training.worlds.table] == [(0.6, 50)] * 2
    assert len(training.population("mouse").lives()) == 9
    assert main(["evaluate", "--stride", "hawk=0.3", "mouse=40"]) == 2
    assert main(["evaluate", "--stride", "hawk=0.3", "mouse=0.2", "--ticks", "2"]) == 0


def test_invalid_settings_are_refused():
    with pytest.raises(ConfigError, match="needs births"):
        Training(PredatorPrey(), NaturalSelection())
    with pytest.raises(ConfigError, match="NaturalSelection"):
        evolve(game=GAME, generations=1, ticks=1)
    with pytest.raises(ConfigError, match="all its agents"):
        Training(GAME, {"mouse": [(NaturalSelection(), 5), (Random(), None)]})
    with pytest.raises(ConfigError, match="shared=False"):
        NaturalSelection(learner=PPO(shared=True))
    with pytest.raises(ConfigError, match="overruled by genes"):
        NaturalSelection(learner=DQN(learning_rate=0.5), genome=NaturalSelection().genome)
    with pytest.raises(ConfigError, match="no positions"):
        track(Training(MinorityGame(), Random()), 1)


def test_tracks_are_the_positions_at_their_ticks():
    tracks, plain = track(Training(GAME, {}, 0).run(3), 10, every=5), Training(GAME, {}, 0).run(13)
    assert tracks.ticks.tolist() == [8, 13]
    np.testing.assert_equal(tracks.positions[-1], plain.worlds.positions)
    np.testing.assert_equal(tracks.of("mouse").numbers[-1], plain.worlds.numbers()["mouse"])


def test_flocking_in_a_known_scene_and_at_random():
    positions, headings = (
        [[0.5, 5], [9.5, 5], [np.nan] * 2, [5, 1], [5, 1]],
        [10, 100, np.nan, 0, 180],
    )
    assert analysis.neighbour_distance(positions, 10) == pytest.approx(0.5)
    assert analysis.alignment(positions, headings, 10) == pytest.approx(0.5**0.5 / 2)
    assert np.isnan(analysis.neighbour_distance(positions[1:3], 10))
    random = np.random.default_rng(0)
    positions, headings = random.uniform(0, 10, (50, 400, 2)), random.uniform(0, 360, (50, 400))
    assert analysis.neighbour_distance(positions, 10).mean() == pytest.approx(0.25, rel=0.02)
    assert analysis.alignment(positions, headings, 10).mean() == pytest.approx(2 / np.pi, rel=0.02)
    with pytest.raises(ValueError, match="holds all positions"):
        analysis.neighbour_distance(positions, 5)


@pytest.mark.parametrize("lag", [10, -7])
def test_cycles_of_sines_and_of_noise(lag):
    phases, noise = np.arange(2000) * np.pi / 20, np.random.default_rng(0).normal(0, 0.1, (2, 2000))
    result = analysis.cycles(*noise + np.sin([phases, phases - lag * np.pi / 20]))
    assert result == pytest.approx((40, 0.96, lag, 0.98), abs=0.02)
    assert analysis.cycles(*noise).regularity < 0.1
    assert np.isnan([analysis.cycles(phases, phases), analysis.cycles(noise[0], 0 * phases)]).all()


@pytest.mark.parametrize(
    ("effect", "verdict"), [(1, Verdict.REPRODUCED), (-1, Verdict.NOT_REPRODUCED)]
)
def test_study_verdicts_follow_the_data(effect, verdict):
    noise = np.random.default_rng(0).normal(0, 0.1, 24)
    prices = pd.DataFrame(
        {
            "price": np.repeat(brain_price.PRICES, 8),
            "parameters": noise - effect * (np.arange(24) // 8),
        }
    )
    flocks = {
        name: pd.DataFrame({"distance": noise - shift, "alignment": noise + shift})
        for name, shift in (("control", 0), ("confusion", effect))
    }
    result = [*brain_price.judge({"prices": prices}), *confusion.judge(flocks)]
    assert [claim.check.verdict for claim in result] == [verdict] * 4
