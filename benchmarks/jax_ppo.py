"""PPO at the settings of `ours.ppo`, as PureJaxRL writes it: one `jit` of `scan` inside `scan`.

It steps no environment: observations and rewards come from a table. It is timed in several forms,
and the fastest counts.
"""

import os
from itertools import pairwise, product

import numpy as np

from timing import Timing, best, rate

N_SEATS, ROLLOUT, BATCH, EPOCHS = 256, 32, 1024, 4
GAMMA, LAMBDA, CLIP, BONUS = 0.99, 0.9, 0.2, 0.01


def _form(n_devices: int, generator: str) -> Timing:
    """With several devices, each has a share of the seats, and they average their gradients."""
    import jax
    import jax.numpy as jnp
    import optax

    random, n_seats = np.random.default_rng(0), N_SEATS // n_devices
    shape = 64, n_seats, 36
    table = jnp.array(random.random(shape) * (random.random(shape) < 0.07), jnp.float32)
    adam = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(1e-3))

    def newborn(n_outputs):
        return [
            (jnp.array(random.uniform(-1, 1, shape) / shape[0] ** 0.5), jnp.zeros(shape[1]))
            for shape in pairwise((36, 64, 64, n_outputs))
        ]

    def forward(layers, values):
        for weights, bias in layers[:-1]:
            values = jax.nn.relu(values @ weights + bias)
        return values @ layers[-1][0] + layers[-1][1]

    def of_taken(logs, actions):
        return (logs * jax.nn.one_hot(actions, 3)).sum(axis=-1)

    def loss(networks, batch):
        (actor, critic), (seen, actions, old, advantages, returns) = networks, batch
        logs = jax.nn.log_softmax(forward(actor, seen))
        ratio = jnp.exp(of_taken(logs, actions) - old)
        gain = jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantages)
        entropy = -(jnp.exp(logs) * logs).sum(axis=1)
        return jnp.mean((forward(critic, seen)[:, 0] - returns) ** 2 - gain - BONUS * entropy)

    def descend(carry, batch):
        networks, moments = carry
        gradient = jax.grad(loss)(networks, batch)
        gradient = jax.lax.pmean(gradient, "device") if n_devices > 1 else gradient
        steps, moments = adam.update(gradient, moments)
        return (optax.apply_updates(networks, steps), moments), None

    def iteration(carry):
        networks, moments, seen, key = carry
        key, acting, shuffling = jax.random.split(key, 3)

        def tick(seen, draws):
            noise, row = draws
            logs = jax.nn.log_softmax(forward(networks[0], seen))
            actions = (logs + noise).argmax(axis=1)
            return table[row], (
                seen,
                actions,
                of_taken(logs, actions),
                of_taken(seen[:, :3], actions),
            )

        def look_back(later, errors):
            return (errors + GAMMA * LAMBDA * later,) * 2

        def epoch(carry, key):
            order = jax.random.permutation(key, ROLLOUT * n_seats).reshape(-1, BATCH // n_devices)
            batches = [each.reshape(-1, *each.shape[2:])[order] for each in steps]
            return jax.lax.scan(descend, carry, batches)

        noise = jax.random.gumbel(acting, (ROLLOUT, n_seats, 3))
        rows = jax.random.randint(acting, (ROLLOUT,), 0, len(table))
        seen, (path, actions, old, rewards) = jax.lax.scan(tick, seen, (noise, rows))
        values = forward(networks[1], jnp.concatenate([path, seen[None]]).reshape(-1, 36))
        values = values.reshape(ROLLOUT + 1, n_seats)
        errors = rewards + GAMMA * values[1:] - values[:-1]
        _, advantages = jax.lax.scan(look_back, jnp.zeros(n_seats), errors, reverse=True)
        standard = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        steps = path, actions, old, standard, advantages + values[:-1]
        keys = jax.random.split(shuffling, EPOCHS)
        return *jax.lax.scan(epoch, (networks, moments), keys)[0], seen, key

    def start(key):
        return networks, adam.init(networks), table[0], key

    networks, key = (newborn(3), newborn(1)), jax.random.key(0, impl=generator)
    if n_devices > 1:
        run, carry = (
            jax.pmap(iteration, "device"),
            jax.pmap(start)(jax.random.split(key, n_devices)),
        )
    else:
        run, carry = jax.jit(iteration, donate_argnums=0), start(key)

    def work() -> None:
        nonlocal carry
        carry = jax.block_until_ready(run(carry))

    return rate(work, ROLLOUT * N_SEATS)


def ppo() -> Timing:
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    return best(*(_form(*form) for form in product((1, 2), ("threefry2x32", "unsafe_rbg"))))
