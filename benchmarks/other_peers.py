"""Published suites, whose tasks resemble ours, and a per-agent torch loop."""

import os
from itertools import pairwise

import numpy as np

from timing import Timing, best, parallel_api_rate, random_genomes, rate


def jaxmarl(n_worlds: int) -> Timing:
    """``simple_tag`` under `vmap`, on one device and split over two. Observations are returned."""
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    import jax
    import jaxmarl

    env = jaxmarl.make("MPE_simple_tag_v3", num_good_agents=10, num_adversaries=10, num_obs=0)

    def timed(compile_step, shape) -> Timing:
        keys = jax.random.split(jax.random.PRNGKey(0), n_worlds).reshape(*shape, 2)
        actions = {
            agent: jax.random.randint(jax.random.PRNGKey(n), shape, 0, 5)
            for n, agent in enumerate(env.agents)
        }
        step, (_, state) = (
            compile_step(jax.vmap(env.step_env)),
            compile_step(jax.vmap(env.reset))(keys),
        )

        def work() -> None:
            nonlocal state
            observations, state, *_ = step(keys, state, actions)
            jax.block_until_ready(observations)

        return rate(work, 20 * n_worlds)

    return best(timed(jax.jit, (n_worlds,)), timed(jax.pmap, (2, n_worlds // 2)))


def _at_best_thread_count(work, units: int) -> Timing:
    import torch

    return best(*(torch.set_num_threads(n) or rate(work, units) for n in (1, 2)))


def vmas(n_worlds: int) -> Timing:
    import vmas

    env = vmas.make_env(
        "simple_tag",
        n_worlds,
        continuous_actions=False,
        num_good_agents=10,
        num_adversaries=10,
        num_landmarks=1,
    )
    actions = env.get_random_actions()
    return _at_best_thread_count(lambda: env.step(actions), 20 * n_worlds)


def magent2() -> Timing:
    from magent2.environments import adversarial_pursuit_v4

    return parallel_api_rate(adversarial_pursuit_v4.parallel_env())


def mpe2() -> Timing:
    from mpe2 import simple_tag_v4

    return parallel_api_rate(
        simple_tag_v4.parallel_env(
            num_good=10, num_adversaries=10, num_obstacles=0, max_cycles=1000
        )
    )


def torch_dqns() -> Timing:
    """Acting, storing and learning on made-up observations, with no environment to step."""
    import torch

    torch.set_flush_denormal(True)
    agents, random = [], np.random.default_rng(0)
    for widths, batch in random_genomes():
        layers = [
            part
            for shape in pairwise(widths)
            for part in (torch.nn.Linear(*shape), torch.nn.ReLU())
        ]
        network = torch.nn.Sequential(*layers[:-1])
        memory = torch.rand(5000, 74) * (torch.rand(5000, 74) < 0.07)
        agents.append((network, torch.optim.Adam(network.parameters(), fused=True), memory, batch))

    def tick() -> None:
        for network, adam, memory, batch in agents:
            with torch.no_grad():
                network(memory[0, :36]).argmax().item()
                memory[random.integers(5000)] = memory[random.integers(5000)]
                rows = memory[torch.randint(5000, (batch,))]
                targets = rows[:, 73] + 0.97 * network(rows[:, 36:72]).amax(1)
            taken = network(rows[:, :36]).gather(1, rows[:, 72:73].long())[:, 0]
            adam.zero_grad()
            torch.nn.functional.mse_loss(taken, targets).backward()
            adam.step()

    return _at_best_thread_count(tick, len(agents))
