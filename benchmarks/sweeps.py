"""Sweeps of many small runs: ``NUMBA_NUM_THREADS=1 python benchmarks/sweeps.py [CPP_NANOSECONDS]``.

The argument is the time of a round in the C++ reference loop of docs/dilemmas.md on this machine.
"""

import sys
import tempfile
from functools import partial

import numpy as np
from gymnasium import spaces

from dilemmas import time_best
from rlmg_agents import QLearning, train
from rlmg_baselines.sweeps import sweep
from rlmg_envs import MatrixGame, MinorityGame, PlainGame

RUN_COUNT = 400


class RepeatedDilemma(PlainGame):
    """A user's 2 x 2 game, in which each player observes the last joint action."""

    temptation: float = 1.2
    species = {"player": 2}
    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)
    state_space = spaces.Box(0, 1, (2,), np.int64)

    @property
    def payoffs(self):
        return np.array([[1, -0.2], [self.temptation, 0]])

    def start(self, state, rng):
        pass

    def step(self, state, actions, rewards, rng):
        for agent in range(2):
            state[agent] = actions[agent]
            rewards[agent] = self.payoffs[actions[agent], actions[1 - agent]]

    def observe(self, state, observations):
        for agent in range(2):
            observations[agent] = 2 * state[agent] + state[1 - agent]


def measure_attendance(trial, seed):
    return {"attendance": trial.play(seed).attendance[:, 0].mean()}


def time_sweep(grid, **options):
    """Return the seconds for `RUN_COUNT` runs, divided among the points of a one-axis ``grid``."""
    seeds = RUN_COUNT // max(map(len, grid.values()), default=1)
    return time_best(partial(sweep, grid, seeds=seeds, **options), repeat_count=5)


def print_two_players(cpp_nanoseconds):
    temptations = np.linspace(1.01, 1.4, 20)
    matrices = [[[1, -0.2], [temptation, 0]] for temptation in temptations]
    for game, grid in (
        (RepeatedDilemma(), {}),
        (RepeatedDilemma(), {"temptation": temptations}),
        (MatrixGame(payoffs=[[1, -0.2], [1.2, 0]]), {}),
        (MatrixGame(), {"payoffs": matrices}),
    ):
        for rounds in 20_000, 2000:
            seconds = time_sweep(grid, game=game, rounds=rounds, alpha=0.5, epsilon=0.05)
            nanoseconds = 1e9 * seconds / (RUN_COUNT * rounds)
            ratio = f", {nanoseconds / cpp_nanoseconds:.2f}x C++" if cpp_nanoseconds else ""
            name = f"{type(game).__name__}, {20 if grid else 1} points, {rounds:,} rounds"
            print(f"{name}: {nanoseconds:.1f} ns a round{ratio}", flush=True)


def print_minority_game():
    baseline = time_best(
        partial(train, MinorityGame(), QLearning(), 2000, 0, n_worlds=RUN_COUNT), 5
    )
    print(f"101 Q-learners, 2,000 rounds, one train(): {1000 * baseline:.0f} ms")
    for point_count in 1, 20, RUN_COUNT:
        seconds = time_sweep({"epsilon": np.linspace(0.1, 0.4, point_count)}, rounds=2000)
        print(
            f"  sweep of {point_count} points: {1000 * seconds:.0f} ms, {seconds / baseline:.2f}x"
        )


def print_fixed_costs():
    grid = {"epsilon": np.linspace(0.1, 0.4, 20)}

    def store_sweep():
        with tempfile.TemporaryDirectory() as output_directory:
            sweep(grid, seeds=RUN_COUNT // 20, rounds=2, out=output_directory)

    for name, seconds in (
        ("the default measure", time_sweep(grid, rounds=2)),
        ("a measure in Python", time_sweep(grid, rounds=2, measure=measure_attendance)),
        ("the default measure and out=", time_best(store_sweep)),
    ):
        print(f"fixed cost with {name}: {1000 * seconds / RUN_COUNT:.3f} ms a run")


if __name__ == "__main__":
    print_two_players(float(sys.argv[1]) if sys.argv[1:] else None)
    print_minority_game()
    print_fixed_costs()
