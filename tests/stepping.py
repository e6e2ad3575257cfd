"""A hand-written loop over the public `step`, `act` and `learn`: the reference for the rollout loop."""

import numpy as np

from rlmg_agents import Training
from rlmg_envs import Transition


def step_by_hand(game, players, ticks, seed=0, n_worlds=1):
    """Returns the populations, and the rewards ``[tick, world, agent]``."""
    training = Training(game, players, seed, n_worlds=n_worlds)
    worlds, observations, rewards = training.worlds, training.observations, []
    for _ in range(ticks):
        actions = [
            group.population.act(observations[group.seats.index]) for group in training.groups
        ]
        actions, present = np.concatenate(actions, axis=1), worlds.present()
        step = worlds.step(actions)
        outcome = step.rewards, step.observations, step.terminated, step.truncated
        transition = Transition(observations, actions, *outcome, present)
        for group in training.groups:
            if group.policy.learning:
                group.population.learn(transition.part(group.seats.index))
        rewards.append(step.rewards)
        observations = worlds.restart() if worlds.over else step.observations
    return training.populations, np.array(rewards)


def assert_matches_stepping(game, players, ticks, seed=0, n_worlds=1):
    """Returns the training, which the compiled loop has played."""
    training = Training(game, players, seed, n_worlds=n_worlds, window=ticks).run(ticks)
    assert not training.python_parts
    populations, rewards = step_by_hand(game, players, ticks, seed, n_worlds)
    np.testing.assert_array_equal(training.totals()[0], rewards.cumsum(axis=0)[-1])
    for compiled, stepped in zip(training.populations, populations, strict=True):
        np.testing.assert_equal(compiled.state(), stepped.state())
    return training
