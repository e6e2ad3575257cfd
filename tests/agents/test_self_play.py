"""Self-play: who plays where, who learns from what, and resuming."""

import gymnasium
import numpy as np
import pytest
from pettingzoo.classic.tictactoe.tictactoe import env as tictactoe

from rlmg_agents import DQN, PPO, Learner, Learners, QLearning, SelfPlay, Training, evaluate, train
from rlmg_envs import ConfigError, MinorityGame, Pinned, PredatorPrey, Random, Strategies

SMALL = PredatorPrey(n_hawks=2, n_mice=3, world_size=7)


class Ageing(Learner):
    """Its action tells how many ticks it has learnt from: 0 for fewer than ten, or else 1."""

    def join(self, seats):
        return Agers(self, seats)


class Agers(Learners):
    def __init__(self, config, seats):
        super().__init__(config, seats)
        self.age, self.transitions = np.zeros((1, 1), int), []

    def act(self, observations):
        return np.full(self.seats.shape, int(self.age.item() >= 10))

    def learn(self, transition):
        self.age += 1
        self.transitions.append(transition)

    def arrays(self):
        return {"age": self.age}


def collect_transitions(training):
    """``[tick, world, agent]``: the actions played, and who learnt from them."""
    trajectories = [league.learners.transitions for league in training.populations]
    return (
        np.concatenate(
            [[getattr(step, name) for step in trajectory] for trajectory in trajectories], axis=2
        )
        for name in ("actions", "present")
    )


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("n_worlds", [1, 10])
def test_opponents_play_their_share_of_worlds_against_one_side_of_learners(apart, n_worlds):
    config = SelfPlay(
        learner=Ageing(), past=0.3, scripted=0.2, stand_in=Pinned(resource=2), period=1, versions=5
    )
    players = dict.fromkeys(("hawk", "mouse"), config) if apart else config
    actions, learnt = collect_transitions(train(SMALL, players, 1000, seed=0, n_worlds=n_worlds))
    hawks, mice = learnt[..., 0], learnt[..., 2]
    assert (learnt == np.repeat(np.stack([hawks, mice], axis=2), [2, 3], axis=2)).all()
    assert (hawks | mice).all()
    assert [hawks.mean(), mice.mean()] == pytest.approx([0.75, 0.75], abs=0.04)
    assert (actions == 2).any(axis=2).mean() == pytest.approx(0.2, abs=0.04)
    assert (actions[10:][learnt[10:]] == 1).all()
    assert (actions[10:20] == 0).any() or n_worlds == 1


def test_the_versions_kept_span_every_age():
    league = train(SMALL, SelfPlay(learner=Ageing(), period=2), 1000, seed=0).population()
    ages = np.array([version.arrays["age"].item() for version in league.versions.values()])
    assert (len(ages), ages[0], ages[-1]) == (8, 0, 1000)
    assert np.diff(np.log(ages + 2)).max() < 2 * np.log(501) / 7


@pytest.mark.parametrize(
    ("game", "options"),
    [
        (SMALL, {"learner": PPO(rollout=4)}),
        (SMALL, {"learner": DQN.tuned(shared=True)}),
        (MinorityGame(n_agents=5), {"learner": QLearning(), "stand_in": Strategies()}),
    ],
)
def test_it_resumes_exactly(game, options):
    config = SelfPlay(scripted=0.3, period=5, versions=3, **options)
    first, second = (Training(game, config, seed=0, n_worlds=8) for _ in range(2))
    second.restore(first.run(23).checkpoint())
    np.testing.assert_equal(second.run(20).checkpoint().arrays, first.run(20).checkpoint().arrays)
    assert first.trained().kind == first.population().learners.snapshot().kind


@pytest.mark.slow
def test_self_play_learns_tictactoe():
    trained = train(tictactoe(), SelfPlay(), 25_000, seed=0).trained()
    games = evaluate(tictactoe(), [(Random(), 1), (trained, 1)], 3000, seed=1)
    returns = np.array(games.episode_returns)[:, 0]
    assert not returns.sum(axis=1).any()
    assert returns[:, 1].mean() > 0.2  # Random play, moving second, gets -0.3.


def test_invalid_settings_are_refused():
    with pytest.raises(ConfigError, match="needs opponents"):
        train(gymnasium.make("CartPole-v1"), SelfPlay(), 1)
    with pytest.raises(ConfigError, match="give a stand_in"):
        train(tictactoe(), SelfPlay(scripted=0.1), 1)
    with pytest.raises(ConfigError, match="at most 1"):
        SelfPlay(past=0.6, scripted=0.6)
    with pytest.raises(ConfigError, match="would do nothing"):
        SelfPlay(scripted=0, stand_in=Random())
