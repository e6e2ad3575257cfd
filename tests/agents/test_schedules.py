"""A schedule gives the same run as setting the option by hand before each tick."""

import numpy as np
import pytest
from test_ppo import SMALL

from rlmg_agents import (
    DQN,
    PPO,
    Evolution,
    Learner,
    Learners,
    LinearSchedule,
    QLearning,
    Rule,
    Training,
    evolve,
    load,
    train,
)
from rlmg_envs import ConfigError

FALLING = LinearSchedule(start=0.5, end=0.1, ticks=20)


def compute_rate(tick):
    return 0.01 / (tick + 1)


CASES = {
    "q": (QLearning(), {"alpha": compute_rate, "epsilon": FALLING}),
    "softmax q": (QLearning(), {"temperature": FALLING, "gamma": FALLING}),
    "dqn": (DQN(epsilon_decay=1), {"epsilon": FALLING, "learning_rate": compute_rate}),
    "ppo": (
        PPO(rollout=8, shared=False),
        {"learning_rate": compute_rate, "entropy_bonus": FALLING},
    ),
}


def get_arrays(training):
    return training.population().snapshot().arrays


@pytest.mark.parametrize(("learner", "schedules"), CASES.values(), ids=CASES)
def test_schedule_matches_manual_changes_and_resumes(learner, schedules):
    manual = Training(SMALL, learner, seed=0, n_worlds=2)
    for tick in range(30):
        manual.population().update_config(
            **{name: value(tick) for name, value in schedules.items()}
        )
        manual.run(1)
    options = {name: value for name, value in learner if name in ("rollout", "shared")}
    scheduled, resumed = (
        Training(SMALL, type(learner)(**options, **schedules), seed=0, n_worlds=2) for _ in range(2)
    )
    resumed.restore(scheduled.run(11).checkpoint())
    np.testing.assert_equal(get_arrays(scheduled.run(19)), get_arrays(manual))
    np.testing.assert_equal(get_arrays(resumed.run(19)), get_arrays(manual))


def test_linear_schedule_holds_its_end():
    schedule = LinearSchedule(start=1e-3, end=0, ticks=100)
    assert [schedule(tick) for tick in (0, 50, 100, 999)] == [1e-3, 5e-4, 0, 0]
    assert PPO(learning_rate=schedule).learning_rate == schedule


def test_file_keeps_linear_schedule_and_last_value_of_function(tmp_path):
    train(SMALL, QLearning(alpha=compute_rate, epsilon=FALLING), 10, seed=0).trained().save(
        tmp_path / "q"
    )
    population = Training(SMALL, load(tmp_path / "q", learning=True)).population()
    assert (population.config.alpha, population.config.epsilon, population.tick) == (
        0.001,
        FALLING,
        10,
    )


def test_evolution_with_a_function_is_stored_and_reopened(tmp_path):
    config = Evolution(game=SMALL, learner=QLearning(alpha=compute_rate), generations=2, ticks=5)
    assert evolve(config, out=tmp_path).table.equals(evolve(config, out=tmp_path).table)


class Summing(Rule):
    rate: float = 1.0
    blind = True

    @property
    def double_rate(self):
        return 2 * self.rate

    def memory(self, n_states, n_actions):
        return np.zeros(2)

    def choose(self, memory, state, rng):
        memory[0] += self.rate
        memory[1] += self.double_rate
        return 0


def test_rule_follows_schedule_through_properties_and_snapshots():
    policy = train(SMALL, Summing(rate=FALLING), 3, seed=0).population().snapshot()
    total = sum(map(FALLING, range(5)))
    np.testing.assert_allclose(
        get_arrays(train(SMALL, policy, 2))["memory"][0, 3], [total, 2 * total]
    )
    assert policy.predict(np.zeros(36), agent=3) == 0


class Recording(Learner):
    rate: float = 1.0

    def join(self, seats):
        return Recorders(self, seats)


class Recorders(Learners):
    def __init__(self, config, seats):
        super().__init__(config, seats)
        self.rates = []

    def act(self, observations):
        return np.zeros(self.seats.shape, int)

    def learn(self, transition):
        self.rates.append(self.config.rate)

    def arrays(self):
        return {}


def test_user_learner_reads_scheduled_values_from_its_config():
    first, second = (Training(SMALL, Recording(rate=FALLING), seed=0) for _ in range(2))
    second.restore(first.run(3).checkpoint())
    rates = first.population().rates + second.run(2).population().rates
    assert rates == list(map(FALLING, range(5)))


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: PPO(epochs=FALLING), "epochs of PPO cannot follow a schedule"),
        (lambda: DQN(epsilon_decay=FALLING), "cannot follow a schedule"),
        (lambda: DQN(epsilon=FALLING, epsilon_decay=0.9), "the schedule of epsilon replaces it"),
        (lambda: PPO(learning_rate=FALLING, halving=3), "would do nothing"),
        (lambda: QLearning(alpha=FALLING.replace(end=2)), "alpha gave 2.0 at tick 20"),
        (lambda: QLearning(alpha=lambda tick: "fast"), "give a finite number"),
        (lambda: train(SMALL, QLearning(alpha=lambda tick: 1 - tick / 4), 6), "-0.25 at tick 5"),
        (lambda: Training(SMALL, DQN()).population().update_config(hidden=(4,)), "cannot change"),
    ],
)
def test_invalid_schedule_is_refused(create, message):
    with pytest.raises(ConfigError, match=message):
        create()
