"""rlmg, through the interfaces that users call."""

import itertools
import runpy
import subprocess
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

from rlmg_agents import DQN, PPO, EachDQN, QLearning, Simulation, Training, simulate, train
from rlmg_envs import Ecosystem, Forage, MinorityGame, PredatorPrey, Strategies, predator_prey_v0
from rlmg_envs.compiled.threads import thread_limit
from timing import Timing, best, parallel_api_rate, random_genomes, rate


def _simulate(game: MinorityGame, players, **options) -> Timing:
    simulation, rounds = Simulation(game, players, seed=0), max(4, 20_000_000 // game.n_agents)
    return rate(lambda: simulation.run(rounds, **options), rounds * game.n_agents)


def q_learners(n_agents: int, n_resources: int) -> Timing:
    return _simulate(
        MinorityGame(n_agents=n_agents, n_resources=n_resources), QLearning(epsilon=0.4)
    )


def with_wealth() -> Timing:
    return _simulate(MinorityGame(n_agents=10_000), QLearning(epsilon=0.4), wealth=True)


def with_beliefs() -> Timing:
    return _simulate(MinorityGame(n_agents=10_000), QLearning(epsilon=0.4), beliefs=True)


def on_network(network: str, n_agents: int = 10_000) -> Timing:
    return _simulate(MinorityGame(n_agents=n_agents, network=network), QLearning(epsilon=0.4))


def braess(n_seeds: int = 64) -> Timing:
    example = _example("braess")
    training = Training(example["ROADS"], example["DRIVERS"], 0, n_worlds=n_seeds, window=10**9)
    return rate(lambda: training.run(2000), 2000 * n_seeds * 100)


def on_one_core() -> Timing:
    with thread_limit(1):
        return q_learners(10_000, 2)


def softmax() -> Timing:
    learners = QLearning(alpha=0.1, temperature=0.3, target="expected", initial_range=(0, 0))
    return _simulate(MinorityGame(observation="attendance"), learners)


def mixed() -> Timing:
    learners = QLearning(alpha=0.1, epsilon=0.01, observation="history")
    return _simulate(
        MinorityGame(n_agents=301, payoff="signed"), [(Strategies(), 150), (learners, None)]
    )


def _example(name: str) -> dict:
    return runpy.run_path(str(Path(__file__).parent.parent / "examples" / f"{name}.py"))


def pricing(n_worlds: int = 1, n_periods: int = 2_000_000) -> Timing:
    """The game of examples/own_game.py, on one core."""
    example = _example("own_game")
    game = example["Pricing"]()
    firms = example["learners"](game)
    with thread_limit(1):
        return rate(
            lambda: train(game, firms, n_periods, 0, n_worlds=n_worlds), n_periods * n_worlds
        )


def exp3(n_threads: int = 2, n_players: int = 10_000) -> Timing:
    """The rule of examples/own_rule.py."""
    game, rule = MinorityGame(n_agents=n_players), _example("own_rule")["Exp3"]()
    with thread_limit(n_threads):
        return rate(lambda: simulate(game, rule, 2000, 0), 2000 * n_players)


def trained_forager() -> Timing:
    training = Training(Forage(), DQN.tuned(), seed=0)
    return rate(lambda: training.run(5000), 5000)


def briefly_trained_forager() -> Timing:
    """A short run, with its setup."""
    return rate(lambda: train(Forage(), DQN.tuned(), 2000, seed=0), 2000)


def scripted_arena() -> Timing:
    training = Training(PredatorPrey(), {}, seed=0, learning=False)
    return rate(lambda: training.run(20_000), 20_000)


def trained_q_learners(n_agents: int = 10_000) -> Timing:
    training = Training(MinorityGame(n_agents=n_agents), QLearning(epsilon=0.4), seed=0)
    return rate(lambda: training.run(2000), 2000 * n_agents)


def sweep() -> Timing:
    from rlmg_baselines import sweeps

    return rate(
        lambda: sweeps.sweep({"epsilon": [0.2, 0.4]}, seeds=4, n_agents=10_000), 8 * 10_000 * 20_000
    )


def bytes_per_player() -> float:
    q_learners(100, 2)
    tracemalloc.start()
    Simulation(MinorityGame(n_agents=10**7), QLearning(), seed=0).run(2)
    return tracemalloc.get_traced_memory()[1] / 10**7


def _stepping(reset, step, shape: tuple[int, ...], units: int) -> Timing:
    script = itertools.cycle(np.random.default_rng(0).integers(3, size=(16, *shape)))
    started = time.perf_counter()
    reset()
    setting_up = time.perf_counter() - started
    timing = rate(lambda: step(next(script)), units)
    return timing | {"first_call": timing["first_call"] + setting_up}


def _batch(game, n_worlds: int, units: int) -> Timing:
    worlds = game.replace(max_cycles=10**9).worlds(n_worlds)
    return _stepping(lambda: worlds.reset(0), worlds.step, (n_worlds, worlds.n_agents), units)


def batch_env(n_worlds: int, **options) -> Timing:
    game = PredatorPrey(**options)
    return _batch(game, n_worlds, n_worlds * (game.n_hawks + game.n_mice))


def _scaled(n_animals: int) -> dict:
    """Options for this many animals at the default density."""
    return {
        "n_hawks": n_animals // 2,
        "n_mice": n_animals // 2,
        "world_size": 33 * (n_animals / 20) ** 0.5,
    }


def big_arena(n_animals: int, **options) -> Timing:
    """20,000 animals in all, on one thread, so that only the size of a world differs."""
    with thread_limit(1):
        return batch_env(20_000 // n_animals, **_scaled(n_animals), **options)


def big_maze(n_animals: int) -> Timing:
    """`big_arena` with three walls for every ten animals."""
    size = _scaled(n_animals)["world_size"]
    corners = np.random.default_rng(0).uniform(0, size - 3, (n_animals * 3 // 10, 2))
    return big_arena(n_animals, walls=np.hstack([corners, np.add(corners, (3, 1))]))


def big_forage(n_items: int, n_mice: int) -> Timing:
    """200,000 items in all, at the default density and on one thread."""
    game = Forage(
        n_mice=n_mice,
        n_fruit=n_items // 2,
        n_poison=n_items // 2,
        world_size=33 * (n_items / 200) ** 0.5,
    )
    with thread_limit(1):
        return _batch(game, 200_000 // n_items, 200_000)


def ecosystem(n_animals: int, n_worlds: int = 1, room: int = 1) -> Timing:
    """Random animals that cannot starve or breed, one to 20 units of area, with ``room`` seats each.

    Hawks attack once, so nearly all live on.
    """
    counts = {"hawk": n_animals // 100, "mouse": n_animals - n_animals // 100}
    game = Ecosystem(
        world_size=(20 * n_animals) ** 0.5,
        n_start=counts,
        n_most={name: room * count for name, count in counts.items()},
        living_cost=0,
        breeding_energy=1e9,
        handling_ticks=10**9,
    )
    return _batch(game, n_worlds, n_worlds * n_animals)


def parallel_env(n_animals: int = 20) -> Timing:
    return parallel_api_rate(predator_prey_v0.parallel_env(**_scaled(n_animals)))


def aec_env(n_animals: int = 20) -> Timing:
    env = predator_prey_v0.env(max_cycles=20, **_scaled(n_animals))

    def episode() -> None:
        env.reset()
        for _ in env.agent_iter():
            env.step(None if env.last()[3] else 2)

    return rate(episode, 20 * n_animals)


def gymnasium_env() -> Timing:
    env = gymnasium.make("rlmg/Hawk-v0", max_cycles=10**9)
    return _stepping(env.reset, env.step, (), 1)


def make_vec() -> Timing:
    env = gymnasium.make_vec("rlmg/Hawk-v0", 256)
    return _stepping(env.reset, env.step, (256,), 256 * 20)


def sb3_vec_env(shared: bool = False) -> Timing:
    from rlmg_envs.adapters.sb3 import SB3VecEnv

    env = SB3VecEnv("rlmg/Hawk-v0", 256, shared=shared)
    return _stepping(env.reset, env.step, (env.num_envs,), 256 * 20)


def dqns() -> Timing:
    """Updates a second, with the arena stepped too, once the memories have outgrown the cache."""
    configs = [DQN(hidden=widths[1:-1], batch_size=batch) for widths, batch in random_genomes()]
    started = time.perf_counter()
    training = Training(PredatorPrey(), EachDQN(configs), seed=0).run(1)
    first_call = time.perf_counter() - started
    training.run(5000)
    return rate(lambda: training.run(50), 50 * len(configs)) | {"first_call": first_call}


def ppo() -> Timing:
    """Steps a second of 256 hawks, in rollouts of 8,192, once they have learnt to hunt."""
    learner = PPO(hidden=(64, 64), rollout=32, epochs=4, batch_size=1024)
    started = time.perf_counter()
    training = Training(PredatorPrey(n_hawks=8), {"hawk": learner}, seed=0, n_worlds=32).run(32)
    first_call = time.perf_counter() - started
    training.run(32 * 50)
    return rate(lambda: training.run(32), 8192) | {"first_call": first_call}


def forage_ppo(n_worlds: int) -> Timing:
    training = Training(Forage(), PPO(), seed=0, n_worlds=n_worlds).run(32_768 // n_worlds)
    return rate(lambda: training.run(8192 // n_worlds), 8192)


def cartpole_ppo() -> Timing:
    training = Training("CartPole-v1", PPO(), seed=0).run(8192)
    return rate(lambda: training.run(2048), 2048)


def cartpole() -> Timing:
    env = gymnasium.make("CartPole-v1")
    env.reset(seed=0)

    def play_steps() -> None:
        for step in range(1000):
            if any(env.step(step % 2)[2:4]):
                env.reset()

    return rate(play_steps, 1000)


def sb3_ppo() -> Timing:
    """The same work through `SB3VecEnv`, with one thread and with two."""
    import stable_baselines3
    import torch

    from rlmg_envs.adapters.sb3 import SB3VecEnv

    model = stable_baselines3.PPO(
        "MlpPolicy",
        SB3VecEnv("rlmg/Hawk-v0", 32, shared=True, n_hawks=8),
        n_steps=32,
        batch_size=1024,
        n_epochs=4,
        policy_kwargs={"net_arch": [64, 64], "activation_fn": torch.nn.ReLU},
        device="cpu",
    )
    work = partial(model.learn, 2 * 8192, reset_num_timesteps=False)
    return best(*(torch.set_num_threads(n) or rate(work, 2 * 8192) for n in (1, 2)))


def sgemm() -> Timing:
    """Updates a second if their useful arithmetic ran at the rate of a large BLAS product."""
    work = 0
    for widths, batch in random_genomes():
        products = [inputs * outputs for inputs, outputs in itertools.pairwise(widths)]
        work += 2 * batch * (4 * sum(products) - products[0])  # The inputs need no gradient.
    matrix = np.random.default_rng(0).random((2048, 2048), np.float32)
    return rate(lambda: matrix @ matrix, 2 * 2048**3 / (work / 20))


def waits() -> dict[str, float]:
    """Seconds for what users wait on, with a warm cache."""
    from rlmg_baselines import analysis

    def python(*arguments: str):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    worlds, big = PredatorPrey().worlds(1024), PredatorPrey(**_scaled(20_000)).worlds()
    series = np.random.default_rng(0).binomial(10_000, 0.5, 10**6)
    training = Training(PredatorPrey(), DQN(), seed=0).run(3000)
    minority = Training(MinorityGame(), QLearning(), seed=0).run(200)
    first_step = (
        "import rlmg_envs as r; w = r.predator_prey_v0.batch_env(); w.reset(); w.step([[0] * 20])"
    )
    jobs = {
        "`rlmg --help`": python("-m", "rlmg_baselines", "--help"),
        "`rlmg evolve --help`": python("-m", "rlmg_baselines", "evolve", "--help"),
        "import, reset and a first step": python("-c", first_step),
        "reset 1,024 worlds": worlds.reset,
        "reset 20,000 animals": big.reset,
        "draw the arena": worlds.render,
        "draw the minority game": minority.render,
        "one tick of `train`, 101 Q-learners": lambda: minority.run(1),
        "checkpoint 20 DQNs after 3,000 ticks, in memory": training.checkpoint,
        "sigma, spectrum, Omega, modes and KL of a million rounds": lambda: (
            analysis.sigma(series, 5000),
            analysis.spectrum(series),
            analysis.omega(series, 5000),
            analysis.period_two_rounds(series, 5000),
            analysis.kl_divergence(series, 10_000),
        ),
    }
    return {name: 1 / rate(job, 1)["rate"] for name, job in jobs.items()}
