"""Training steps a second of recurrent PPO: ours, sb3-contrib's and a JAX version.

    python benchmarks/recurrent_ppo.py ours|sb3|jax

All have the settings of `jax_ppo`, and an actor and a critic with 64 recurrent units and 64 ReLU units
each. sb3-contrib has only an LSTM. JAX steps no environment. The fastest form of each peer counts.
"""

import os
import sys
from itertools import product

import numpy as np

from jax_ppo import BATCH, BONUS, CLIP, EPOCHS, GAMMA, LAMBDA, N_SEATS, ROLLOUT
from timing import Timing, best, rate

INPUT_COUNT, WIDTH, ACTION_COUNT, SEQUENCE_LENGTH, HAWK_COUNT = 36, 64, 3, 16, 8
STEP_COUNT = ROLLOUT * N_SEATS


def time_ours() -> Timing:
    from rlmg_agents import PPO, Training
    from rlmg_envs import PredatorPrey

    learner = PPO(recurrent=True, rollout=ROLLOUT, epochs=EPOCHS, batch_size=BATCH)
    game = PredatorPrey(n_hawks=HAWK_COUNT)
    training = Training(game, {"hawk": learner}, seed=0, n_worlds=N_SEATS // HAWK_COUNT)
    training.run(20 * ROLLOUT, progress=False)
    return rate(lambda: training.run(ROLLOUT, progress=False), STEP_COUNT)


def time_sb3() -> Timing:
    import torch
    from sb3_contrib import RecurrentPPO

    from rlmg_envs.adapters.sb3 import SB3VecEnv

    env = SB3VecEnv("rlmg/Hawk-v0", N_SEATS // HAWK_COUNT, shared=True, n_hawks=HAWK_COUNT)
    network = {"lstm_hidden_size": WIDTH, "net_arch": [WIDTH], "activation_fn": torch.nn.ReLU}
    options = {"n_steps": ROLLOUT, "batch_size": BATCH, "n_epochs": EPOCHS, "device": "cpu"}
    model = RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=network, **options)
    timings = []
    for thread_count in 1, 2:
        torch.set_num_threads(thread_count)
        timings.append(rate(lambda: model.learn(STEP_COUNT, reset_num_timesteps=False), STEP_COUNT))
    return best(*timings)


def time_jax_form(device_count: int, unroll: int) -> Timing:
    """One `jit` of nested scans. In an update, only the hidden state's product is inside the scan."""
    import jax
    import jax.numpy as jnp
    import optax

    random, seat_count = np.random.default_rng(0), N_SEATS // device_count
    shape = 64, seat_count, INPUT_COUNT
    table = jnp.array(random.random(shape) * (random.random(shape) < 0.07), jnp.float32)
    adam = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(1e-3))

    def create_network(output_count):
        shapes = (INPUT_COUNT, 3 * WIDTH), (WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, output_count)
        return [
            (jnp.array(random.uniform(-1, 1, s) / s[0] ** 0.5), jnp.zeros(s[1])) for s in shapes
        ]

    def apply_layer(layer, inputs):
        outputs = inputs.reshape(-1, inputs.shape[-1]) @ layer[0] + layer[1]
        return outputs.reshape(*inputs.shape[:-1], -1)

    def apply_network(network, hidden, observations, continues):
        """Return the outputs and the hidden states of ``[time, sequence]``."""

        def step_gru(hidden, step):
            hidden = hidden * step[1][:, None]
            inputs, terms = (jnp.split(x, 3, 1) for x in (step[0], apply_layer(network[1], hidden)))
            reset, update = (jax.nn.sigmoid(inputs[gate] + terms[gate]) for gate in (0, 1))
            candidate = jnp.tanh(inputs[2] + reset * terms[2])
            return (candidate + update * (hidden - candidate),) * 2

        steps = apply_layer(network[0], observations), continues
        states = jax.lax.scan(step_gru, hidden, steps, unroll=unroll)[1]
        return apply_layer(network[3], jax.nn.relu(apply_layer(network[2], states))), states

    def select(values, actions):
        return (values * jax.nn.one_hot(actions, ACTION_COUNT)).sum(axis=-1)

    def compute_loss(networks, hidden, batch):
        observations, continues, actions, old, advantages, returns = batch
        logits, values = (
            apply_network(*pair, observations, continues)[0]
            for pair in zip(networks, hidden, strict=True)
        )
        logs = jax.nn.log_softmax(logits)
        ratio = jnp.exp(select(logs, actions) - old)
        gain = jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantages)
        entropy = -(jnp.exp(logs) * logs).sum(axis=-1)
        return jnp.mean((values[..., 0] - returns) ** 2 - gain - BONUS * entropy)

    def run_iteration(carry):
        networks, moments, observation, hidden, key = carry
        key, action_key, order_key = jax.random.split(key, 3)

        def play_tick(carry, draws):
            (observation, state), (noise, row, continues) = carry, draws
            logits, states = apply_network(networks[0], state, observation[None], continues[None])
            logs = jax.nn.log_softmax(logits[0])
            actions = (logs + noise).argmax(axis=1)
            rewards = select(observation[:, :ACTION_COUNT], actions)
            return (table[row], states[0]), (
                observation,
                states[0],
                actions,
                select(logs, actions),
                rewards,
            )

        def accumulate_advantage(later, step):
            return (step[0] + GAMMA * LAMBDA * step[1] * later,) * 2

        def split_windows(array):
            windows = array.reshape(-1, SEQUENCE_LENGTH, *array.shape[1:]).swapaxes(0, 1)
            return windows.reshape(SEQUENCE_LENGTH, -1, *array.shape[2:])

        def run_minibatch(carry, windows):
            batch = [array[:, windows] for array in steps]
            gradient = jax.grad(compute_loss)(carry[0], [state[windows] for state in starts], batch)
            gradient = jax.lax.pmean(gradient, "device") if device_count > 1 else gradient
            changes, moments = adam.update(gradient, carry[1])
            return (optax.apply_updates(carry[0], changes), moments), None

        def run_epoch(carry, key):
            order = jax.random.permutation(key, len(starts[0]))
            return jax.lax.scan(run_minibatch, carry, order.reshape(STEP_COUNT // BATCH, -1))

        noise = jax.random.gumbel(action_key, (ROLLOUT, seat_count, ACTION_COUNT))
        rows = jax.random.randint(action_key, (ROLLOUT,), 0, len(table))
        continues = (jax.random.uniform(action_key, (ROLLOUT + 1, seat_count)) > 0.001) * 1.0
        (observation, _), (path, actor_states, actions, old, rewards) = jax.lax.scan(
            play_tick, (observation, hidden[0]), (noise, rows, continues[:-1])
        )
        inputs = jnp.concatenate([path, observation[None]])
        values, critic_states = apply_network(networks[1], hidden[1], inputs, continues)
        errors = rewards + GAMMA * continues[1:] * values[1:, :, 0] - values[:-1, :, 0]
        advantages = jax.lax.scan(
            accumulate_advantage, jnp.zeros(seat_count), (errors, continues[1:]), reverse=True
        )[1]
        standardized = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        returns = advantages + values[:-1, :, 0]
        steps = list(
            map(split_windows, (path, continues[:-1], actions, old, standardized, returns))
        )
        states = actor_states, critic_states[:-1]
        starts = [
            split_windows(jnp.concatenate([first[None], later[:-1]]))[0]
            for first, later in zip(hidden, states, strict=True)
        ]
        trained = jax.lax.scan(run_epoch, (networks, moments), jax.random.split(order_key, EPOCHS))[
            0
        ]
        return *trained, observation, [state[-1] for state in states], key

    def create_carry(key):
        hidden = [jnp.zeros((seat_count, WIDTH)) for _ in networks]
        return networks, adam.init(networks), table[0], hidden, key

    networks, key = (create_network(ACTION_COUNT), create_network(1)), jax.random.key(0)
    if device_count > 1:
        run = jax.pmap(run_iteration, "device")
        carry = jax.pmap(create_carry)(jax.random.split(key, device_count))
    else:
        run, carry = jax.jit(run_iteration, donate_argnums=0), create_carry(key)

    def train_rollout() -> None:
        nonlocal carry
        carry = jax.block_until_ready(run(carry))

    timing = rate(train_rollout, STEP_COUNT)
    print(f"  {device_count} devices, unroll={unroll}: {timing['rate']:,.0f}", flush=True)
    return timing


def time_jax() -> Timing:
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    return best(*(time_jax_form(*form) for form in product((1, 2), (1, SEQUENCE_LENGTH))))


if __name__ == "__main__":
    timing = {"ours": time_ours, "sb3": time_sb3, "jax": time_jax}[sys.argv[1]]()
    print(f"{sys.argv[1]}: {timing['rate']:,.0f} steps/s")
