"""Third-party environments: finite observations, masks, turns, vector environments and seeds."""

from functools import cache
from itertools import product

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from pettingzoo import ParallelEnv
from pettingzoo.classic.tictactoe.tictactoe import raw_env as tictactoe

from rlmg_agents import DQN, QLearning, evaluate, train
from rlmg_envs import ConfigError, Individuals, Random


def test_cliff_walking_is_played_perfectly_and_reported_so():
    learner = QLearning(alpha=0.5, gamma=1, epsilon=0.2)
    trained = train(gymnasium.make("CliffWalking-v1"), learner, 20_000, seed=0).trained()
    history = evaluate(gymnasium.make("CliffWalking-v1"), trained, 1300, seed=1).history()
    assert history[["episodes", "episode_return"]].to_numpy().tolist() == [[100, -13]]


def best_values(env):
    """By value iteration on the environment's own table of moves."""
    moves, values = env.unwrapped.P, np.zeros(env.observation_space.n)
    for _ in range(40):
        values = [
            max(
                reward + values[after] * (not ends)
                for [(_, after, reward, ends)] in moves[s].values()
            )
            for s in moves
        ]
    return values


class Umpire(gymnasium.Wrapper):
    """Refuses a masked action, and notes where each episode starts."""

    def reset(self, **options):
        observations, self.info = self.env.reset(**options)
        self.starts = [*getattr(self, "starts", []), observations]
        return observations, self.info

    def step(self, action):
        assert self.info["action_mask"][action]
        *step, self.info = self.env.step(action)
        return *step, self.info


TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi"))


def test_taxi_is_played_perfectly_and_never_against_its_mask():
    learner = QLearning(alpha=1, gamma=1, initial_range=(21, 21), epsilon=0.2)
    training = train(Umpire(gymnasium.make(TAXI)), learner, 60_000, seed=0)
    env = Umpire(gymnasium.make(TAXI))
    returns = np.ravel(evaluate(env, training.trained(), 3000, seed=1).episode_returns)
    # Masked actions keep their first value, 21, so any target that counted them would show here.
    np.testing.assert_array_equal(returns, np.take(best_values(env), env.starts[: len(returns)]))


@pytest.mark.parametrize(
    "players",
    [Random(), QLearning(temperature=5, target="expected"), QLearning(target="expected"), DQN()],
    ids=["random", "softmax", "expected", "dqn"],
)
def test_no_policy_takes_a_masked_action(players):
    assert train(Umpire(gymnasium.make(TAXI)), players, 500, seed=0).totals().sum() >= -500 * 10


def blackjack_value(hits):
    """The exact worth of a policy ``hits(total, dealer's card, usable ace)``; None plays the best."""
    cards = [(min(card, 10), 1 / 13) for card in range(1, 14)]

    def total(hard, ace):
        return hard + 10 * (ace and hard <= 11)

    @cache
    def stick(mine, hard, ace):
        if total(hard, ace) >= 17:
            return 1 if hard > 21 else np.sign(mine - total(hard, ace))
        return sum(p * stick(mine, hard + card, ace or card == 1) for card, p in cards)

    @cache
    def play(hard, ace, shown):
        if hard > 21:
            return -1
        stay = stick(total(hard, ace), shown, shown == 1)
        hit = sum(p * play(hard + card, ace or card == 1, shown) for card, p in cards)
        if hits is None:
            return max(stay, hit)
        return hit if hits(total(hard, ace), shown, total(hard, ace) > hard) else stay

    deals = product(cards, repeat=3)
    return sum(p * q * r * play(a + b, 1 in (a, b), shown) for (a, p), (b, q), (shown, r) in deals)


@pytest.mark.slow
def test_blackjack_is_played_nearly_perfectly():
    def make():
        return gymnasium.make("Blackjack-v1", sab=False)

    training = train(
        make(), QLearning(alpha=0.1, gamma=1, epsilon=1, initial_range=(0, 0)), 20_000, 0
    )
    for alpha in 0.03, 0.01:
        training.population().update_config(alpha=alpha)
        training.run(50_000)
    (table,) = training.population().tables[0]
    assert table.shape == (704, 2)
    learnt = blackjack_value(
        lambda mine, shown, ace: table[mine + 32 * (shown + 11 * ace)].argmax()
    )
    assert learnt > blackjack_value(None) - 0.015
    result = np.mean(evaluate(make(), training.trained(), 15_000, seed=1).episode_returns)
    assert result == pytest.approx(learnt, abs=0.03)


class Observed(gymnasium.Env):
    """Shows samples of any space, and takes only 32-bit seeds."""

    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        np.random.RandomState(seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


@pytest.mark.parametrize(
    ("space", "n_states"),
    [
        (spaces.MultiDiscrete([5, 5]), 25),
        (spaces.MultiBinary(3), 8),
        (spaces.Dict(a=spaces.Discrete(3, start=4), b=spaces.Tuple([spaces.MultiBinary(2)])), 12),
        (spaces.Box(-1, 1, (2,), np.int8), 9),
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", [np.int64(1), 2**60])
def test_a_finite_observation_has_one_state_for_each_value(space, n_states, seed):
    learners = train(Observed(space), QLearning(initial_range=(0, 0)), 400, seed).population()
    assert learners.tables.shape[2] == n_states
    assert learners.tables.any(axis=3).all()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(0, 255, (84, 84, 3), np.uint8), r"10\^16472 states.*DQN"),
        (spaces.Dict(mission=spaces.Text(9), facing=spaces.Discrete(4)), "Text.*FilterObservation"),
    ],
)
def test_an_observation_that_cannot_be_used_is_refused(space, message):
    with pytest.raises(ConfigError, match=message):
        train(Observed(space), QLearning(), 1)


class Unannounced(ParallelEnv):
    """Has no possible_agents, and keeps a mask in each observation."""

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(3), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.clock = ["a_0", "a_1"], 0
        return self.observe_all(), {}

    def observe_all(self):
        observations = {
            "observation": self.clock % 3,
            "action_mask": np.arange(3) != self.clock % 3,
        }
        return dict.fromkeys(self.agents, observations)

    def step(self, actions):
        assert self.clock % 3 not in actions.values()
        self.clock += 1
        return self.observe_all(), dict.fromkeys(actions, 1.0), {}, {}, {}


def test_a_parallel_environment_with_masks_and_no_possible_agents():
    assert train(Unannounced(), QLearning(epsilon=0.5), 200, 0).population().tables.shape == (
        1,
        2,
        3,
        3,
    )


@pytest.mark.slow
def test_tictactoe_is_learnt_with_no_illegal_move():
    """The raw environment asserts that each move is legal."""
    learner = QLearning(alpha=0.2, gamma=1, epsilon=0.3, initial_range=(0, 0))
    for seat, chance in (0, 0.3), (1, -0.3):  # What random play earns there.

        def assign_players(players, seat=seat):
            return [(players, 1), (Random(), 1)][:: 1 - 2 * seat]

        trained = train(tictactoe(), assign_players(learner), 30_000, seed=0).trained()
        returns = np.array(
            evaluate(tictactoe(), assign_players(trained), 3000, seed=1).episode_returns
        )
        assert not returns.sum(axis=2).any()
        assert returns[:, 0, seat].mean() > chance + 0.35


class RecordingAgent:
    def __init__(self):
        self.diary = []

    def act(self, observation, mask=None):
        return int(np.argmax(mask)) if mask is not None else 0

    def learn(self, *transition):
        self.diary.append(transition)


def test_transition_is_delivered_after_the_opponent_moves():
    first, second = RecordingAgent(), RecordingAgent()
    train(tictactoe(), Individuals([first, second]), 7, seed=0)  # The first wins with 0, 2, 4, 6.
    summary = [
        [
            (observations.sum(), action, reward, after.sum(), ends)
            for observations, action, reward, after, ends, _ in diary
        ]
        for diary in (first.diary, second.diary)
    ]
    assert summary[0] == [(0, 0, 0, 2, 0), (2, 2, 0, 4, 0), (4, 4, 0, 6, 0), (6, 6, 1, 7, 1)]
    assert summary[1] == [(1, 1, 0, 3, 0), (3, 3, 0, 5, 0), (5, 5, -1, 7, 1)]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_copies_of_a_vector_environment_are_worlds(mode):
    env = gymnasium.make_vec("CartPole-v1", 3, "sync", {"autoreset_mode": mode})
    diarist = RecordingAgent()
    training = train(env, Individuals([diarist]), 100, seed=0)
    returns = np.ravel(training.episode_returns)
    assert len(returns) > 20
    assert set(returns) <= {8, 9, 10, 11}  # Pushing one way fells the pole that soon.
    assert len(diarist.diary) == training.totals().sum()
    for observations, _, _, after, terminated, _ in diarist.diary:
        assert after[0] == pytest.approx(observations[0] + 0.02 * observations[1], abs=1e-6)
        assert terminated == (abs(after[2]) > np.radians(12))


def test_our_own_vector_environment_trains_agents_for_its_game():
    training = train(
        gymnasium.make_vec("rlmg/MinorityGame-v0", 4, max_cycles=10), QLearning(), 33, 0
    )
    assert np.shape(training.episode_returns) == (3, 4, 1)
    other = gymnasium.make("rlmg/MinorityGame-v0", observation="history", memory=1)
    with pytest.raises(ConfigError, match="trained on a minority game"):
        evaluate(other, training.trained(), 1)
