"""Each feature through each interface, at small, odd and large sizes: ``python benchmarks/features.py``.

A cell is nanoseconds per agent-step for a whole call, with its setup: the fastest of three.
"""

import runpy
import timeit
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

from rlmg_agents import DQN, PPO, Imitation, LinearSchedule, QLearning, evaluate, simulate, train
from rlmg_baselines.sweeps import Trial, sweep
from rlmg_envs import Constructors, Forage, MatrixGame, PublicGoods

EXAMPLES = Path(__file__).parent.parent / "examples"
Trust = runpy.run_path(str(EXAMPLES / "own_trust.py"))["Trust"]
WolfSheep = runpy.run_path(str(EXAMPLES / "own_wolf_sheep.py"))["WolfSheep"]
SIDES = 5, 23, 201
SCHEDULE = LinearSchedule(start=0.01, end=0.001, ticks=10**5)


def create_lattice(game_class, side: int):
    return game_class(n_agents=side**2, network="lattice")


def create_scale_free(side: int):
    return PublicGoods(n_agents=side**2, network="scale_free")


GAMES = {
    "matrix game, lattice": (partial(create_lattice, MatrixGame), QLearning()),
    "the same, with a schedule": (partial(create_lattice, MatrixGame), QLearning(alpha=SCHEDULE)),
    "public goods, scale-free": (create_scale_free, QLearning()),
    "imitators, lattice": (partial(create_lattice, PublicGoods), Imitation()),
    "trust game": (lambda side: Trust(n_pairs=side**2 // 2), QLearning()),
    "wolf-sheep": (lambda side: WolfSheep(side=2 * side), {"sheep": QLearning()}),
}
LEARNERS = {
    "PPO": PPO(),
    "PPO, with a schedule": PPO(learning_rate=SCHEDULE),
    "PPO, 4 frames": PPO(frame_stack=4),
    "PPO, recurrent": PPO(recurrent=True),
    "DQN": DQN(),
    "DQN, 4 frames": DQN(frame_stack=4),
}


def measure_cost(work, step_count: int) -> str:
    seconds = min(timeit.repeat(work, number=1, repeat=3))
    return f"{float(f'{seconds * 1e9 / step_count:.2g}'):,g}"


def step_batch(game, ticks: int) -> None:
    worlds = game.worlds()
    worlds.reset(0)
    actions = np.zeros((1, worlds.n_agents), np.int64)
    for _ in range(ticks):
        worlds.reset() if worlds.over else worlds.step(actions)


def step_parallel_env(game, ticks: int) -> None:
    options = {name: getattr(game, name) for name in game.model_fields_set}
    env = Constructors(type(game)).parallel_env(**options)
    env.reset(seed=0)
    for _ in range(ticks):
        env.step(dict.fromkeys(env.agents, 0)) if env.agents else env.reset()


def measure_game(game, players) -> list[str]:
    agent_count = game.worlds().n_agents
    ticks = min(5000, 4_000_000 // agent_count)
    trial = Trial(game=game, players=players, rounds=ticks // 4)
    short_ticks = ticks // 10
    calls = [
        (partial(simulate, game, players, ticks, 0), ticks),
        (partial(train, game, players, ticks, 0), ticks),
        (partial(sweep, {}, trial, seeds=4), ticks),
        (partial(step_batch, game, short_ticks), short_ticks),
        (partial(step_parallel_env, game, short_ticks // 4), short_ticks // 4),
    ]
    return [measure_cost(work, count * agent_count) for work, count in calls]


def call_predict(policy, observation, count: int) -> None:
    for _ in range(count):
        policy.predict(observation)


def measure_learner(environment, learner, observation) -> list[str]:
    cells = []
    for world_count in 1, 7, 100:
        ticks = max(80, 2100 // world_count)
        work = partial(train, environment, learner, ticks, 0, n_worlds=world_count)
        cells.append(measure_cost(work, ticks * world_count))
    policy = work().trained()
    cells.append(measure_cost(partial(evaluate, environment, policy, 300, 0, n_worlds=7), 2100))
    return [*cells, measure_cost(partial(call_predict, policy, observation, 200), 200)]


if __name__ == "__main__":
    print("| game | agents | simulate | train | sweep | batch_env | parallel_env |")
    for name, (create_game, players) in GAMES.items():
        for game in map(create_game, SIDES):
            cells = name, f"{game.worlds().n_agents:,}", *measure_game(game, players)
            print(f"| {' | '.join(cells)} |", flush=True)
    print("\n| learner | environment | 1 world | 7 worlds | 100 worlds | evaluate | predict |")
    for env_id, environment in ("rlmg/Forage-v0", Forage()), ("CartPole-v1", "CartPole-v1"):
        observation, _ = gymnasium.make(env_id).reset(seed=0)
        for name, learner in LEARNERS.items():
            cells = name, env_id, *measure_learner(environment, learner, observation)
            print(f"| {' | '.join(cells)} |", flush=True)
