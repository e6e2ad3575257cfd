"""The minority games under `jit` and `scan`, in float64 like ours, and the DQNs in float32.

Each is timed in several forms and the fastest counts. None breaks ties between Q-values at random.
"""

from itertools import pairwise, product

import jax
import jax.numpy as jnp
import numpy as np

from timing import Timing, best, random_genomes, rate

GAMMA = 0.9
GENERATORS = "threefry2x32", "unsafe_rbg"


def _scanned(play_round, make_start, n_agents: int, generator: str) -> Timing:
    """``play_round(carry, uniforms)`` gets one float32 draw a player, made for many rounds at once."""
    rounds = max(20, 1_000_000 // n_agents)

    def play(carry, key):
        key, fresh = jax.random.split(key)
        return *jax.lax.scan(
            play_round, carry, jax.random.uniform(fresh, (rounds, n_agents), jnp.float32)
        ), key

    play, carry, key = (
        jax.jit(play, donate_argnums=0),
        make_start(),
        jax.random.key(0, impl=generator),
    )

    def work() -> None:
        nonlocal carry, key
        carry, attendance, key = play(carry, key)
        attendance.block_until_ready()

    return rate(work, rounds * n_agents)


def _explore(uniforms, epsilon, greedy, n_actions):
    """One draw serves twice: below epsilon it is uniform again."""
    return jnp.where(
        uniforms < epsilon, (uniforms * (n_actions / epsilon)).astype(jnp.int32) % n_actions, greedy
    )


def lattice(side: int = 100) -> Timing:
    """Two resources, judged among four neighbours on a torus."""
    jax.config.update("jax_enable_x64", True)
    random = np.random.default_rng(0)

    def play_round(carry, uniforms):
        tables, states = carry  # tables[state][action] is a grid of players.

        def row(chosen):
            return [jnp.where(chosen, tables[1][a], tables[0][a]) for a in range(2)]

        actions = _explore(uniforms.reshape(side, side), 0.4, jnp.less(*row(states)) * 1, 2)
        actions = actions.astype(jnp.int32)
        ones = actions + sum(jnp.roll(actions, shift, axis) for shift in (1, -1) for axis in (0, 1))
        targets = (jnp.where(actions, ones, 5 - ones) <= 2) + GAMMA * jnp.maximum(*row(actions))
        tables = [
            [
                jnp.where((states == s) & (actions == a), 0.7 * old + 0.3 * targets, old)
                for a, old in enumerate(olds)
            ]
            for s, olds in enumerate(tables)
        ]
        return (tables, actions), actions.sum()

    def start():
        tables = [[jnp.array(random.random((side, side))) for _ in "ab"] for _ in "st"]
        return tables, jnp.zeros((side, side), jnp.int32)

    return best(*(_scanned(play_round, start, side**2, generator) for generator in GENERATORS))


def braess(n_seeds: int = 64) -> Timing:
    """100 drivers for each seed, with the seeds as an axis."""
    jax.config.update("jax_enable_x64", True)

    def play_round(values, uniforms):
        upper, lower, crossing = values
        greedy = jnp.where(crossing > jnp.maximum(upper, lower), 2, (lower > upper) * 1)
        routes = _explore(uniforms.reshape(n_seeds, 100), 0.05, greedy.astype(jnp.int32), 3)
        u, d, c = ((routes == route).sum(axis=1, keepdims=True) / 100 for route in range(3))
        costs = 1 + u + c, 1 + d + c, 1 + c
        values = [
            jnp.where(routes == route, 0.3 * values[route] - 0.7 * costs[route], values[route])
            for route in range(3)
        ]
        return values, u * costs[0] + d * costs[1] + c * costs[2]

    def start():
        return [jnp.full((n_seeds, 100), -2.0) for _ in range(3)]

    return best(
        *(_scanned(play_round, start, 100 * n_seeds, generator) for generator in GENERATORS)
    )


def q_learners(n_agents: int, n_resources: int) -> Timing:
    jax.config.update("jax_enable_x64", True)
    m, players, random = n_resources, jnp.arange(n_agents), np.random.default_rng(0)
    options = jnp.arange(m, dtype=jnp.int32)

    def by_indexing(carry, uniforms):
        tables, states, rows = carry
        actions = _explore(uniforms, 0.4, rows.argmax(axis=1).astype(jnp.int32), m)
        attendance = jnp.bincount(actions, length=m)
        targets = (attendance <= n_agents / m)[actions] + GAMMA * tables[players, actions].max(
            axis=1
        )
        updated = 0.7 * rows[players, actions] + 0.3 * targets
        tables = tables.at[players, states, actions].set(
            updated, unique_indices=True, mode="promise_in_bounds"
        )
        return (tables, actions, tables[players, actions]), attendance

    def by_selecting(carry, uniforms):
        tables, states = carry  # tables[state][action] is an array over players.

        def row(chosen):
            return [jax.lax.select_n(chosen, *(tables[s][a] for s in range(m))) for a in range(m)]

        values = row(states)
        top, greedy = values[0], jnp.zeros(n_agents, jnp.int32)
        for action in range(1, m):
            top, greedy = (
                jnp.maximum(top, values[action]),
                jnp.where(values[action] > top, action, greedy),
            )
        actions = _explore(uniforms, 0.4, greedy, m)
        attendance = (actions == options[:, None]).sum(axis=1)
        targets = (attendance <= n_agents / m)[actions] + GAMMA * jnp.stack(row(actions)).max(
            axis=0
        )
        tables = [
            [
                jnp.where(
                    (states == s) & (actions == a), 0.7 * tables[s][a] + 0.3 * targets, tables[s][a]
                )
                for a in range(m)
            ]
            for s in range(m)
        ]
        return (tables, actions), attendance

    def indexing_start():
        tables = random.random((n_agents, m, m))
        return jnp.array(tables), jnp.zeros(n_agents, jnp.int32), jnp.array(tables[:, 0])

    def selecting_start():
        return [
            [jnp.array(random.random(n_agents)) for _ in range(m)] for _ in range(m)
        ], jnp.zeros(n_agents, jnp.int32)

    forms = [(by_indexing, indexing_start)] + [(by_selecting, selecting_start)] * (m <= 8)
    return best(
        *(_scanned(*form, n_agents, generator) for form, generator in product(forms, GENERATORS))
    )


def _blend(tables, state, actions, alpha, targets):
    """For ``tables[state, action, player]``, where all players share the state."""
    row = tables[state]
    return tables.at[state].set(
        jnp.where(actions == jnp.arange(2)[:, None], row + alpha * (targets - row), row)
    )


def softmax() -> Timing:
    jax.config.update("jax_enable_x64", True)

    def chance_of_one(row):
        return jax.nn.sigmoid((row[1] - row[0]) / 0.3)

    def play_round(carry, uniforms):
        tables, state = carry
        actions = uniforms < chance_of_one(tables[state])
        attendance = 101 - actions.sum()
        row = tables[attendance]
        targets = (actions == (attendance > 50)) + GAMMA * (
            row[0] + chance_of_one(row) * (row[1] - row[0])
        )
        return (_blend(tables, state, actions, 0.1, targets), attendance), attendance

    return best(
        *(
            _scanned(play_round, lambda: (jnp.zeros((102, 2, 101)), jnp.int64(50)), 101, each)
            for each in GENERATORS
        )
    )


def mixed() -> Timing:
    jax.config.update("jax_enable_x64", True)
    random = np.random.default_rng(0)
    advice = jnp.array(random.integers(2, size=(8, 2, 150)), jnp.int32)

    def play_round(carry, uniforms):
        tables, scores, history = carry
        offered, row = advice[history], tables[history]
        followed = jnp.where(scores[0] + uniforms[:150] - 0.5 > scores[1], offered[0], offered[1])
        actions = _explore(uniforms[150:], 0.01, row[1] > row[0], 2)
        attendance = followed.sum() + actions.sum()
        winner = attendance <= 150
        following = (2 * history + winner) % 8
        targets = 2.0 * (actions == winner) - 1 + GAMMA * tables[following].max(axis=0)
        return (
            _blend(tables, history, actions, 0.1, targets),
            scores + (offered == winner),
            following,
        ), attendance

    def start():
        return jnp.array(random.random((8, 2, 151))), jnp.zeros((2, 150)), jnp.int64(0)

    return best(*(_scanned(play_round, start, 301, each) for each in GENERATORS))


def dqns() -> Timing:
    """Acting, storing and learning on made-up observations, with no environment to step."""
    import optax

    random, adam, genomes = np.random.default_rng(0), optax.adam(1e-3), random_genomes()
    seen = jnp.array(random.random((20, 36)) * (random.random((20, 36)) < 0.07), jnp.float32)

    def forward(layers, values):
        for weights, bias in layers[:-1]:
            values = jax.nn.relu(values @ weights + bias)
        return values @ layers[-1][0] + layers[-1][1]

    def loss(layers, rows):
        targets = rows[:, 73] + 0.97 * jax.lax.stop_gradient(
            forward(layers, rows[:, 36:72]).max(axis=1)
        )
        taken = (forward(layers, rows[:, :36]) * jax.nn.one_hot(rows[:, 72], 3)).sum(axis=1)
        return jnp.mean((taken - targets) ** 2)

    def tick(agent, observation, batch):
        layers, moments, memory, key, clock = agent
        key, fresh = jax.random.split(key)
        action = forward(layers, observation).argmax()
        memory = memory.at[clock % 5000].set(jnp.r_[observation, observation, action, 0.0])
        rows = memory[jax.random.randint(fresh, (batch,), 0, 5000)]
        steps, moments = adam.update(jax.grad(loss)(layers, rows), moments)
        return (optax.apply_updates(layers, steps), moments, memory, key, clock + 1), action

    def newborn(widths):
        layers = [
            (jnp.array(random.uniform(-1, 1, shape) / shape[0] ** 0.5), jnp.zeros(shape[1]))
            for shape in pairwise(widths)
        ]
        memory = random.random((5000, 74)) * (random.random((5000, 74)) < 0.07)
        return (
            layers,
            adam.init(layers),
            jnp.array(memory, jnp.float32),
            jax.random.key(0),
            jnp.int32(0),
        )

    def everyone(one_tick):
        return lambda agents: tuple(
            zip(
                *(
                    one_tick(agent, row, batch)
                    for agent, row, (_, batch) in zip(agents, rows, genomes, strict=True)
                ),
                strict=True,
            )
        )

    def timed(step) -> Timing:
        agents = tuple(newborn(widths) for widths, _ in genomes)

        def work() -> None:
            nonlocal agents
            agents, actions = step(agents)
            jax.block_until_ready(actions)

        return rate(work, len(genomes))

    rows = list(seen)
    together = jax.jit(everyone(tick), donate_argnums=0)
    return best(timed(together), timed(everyone(jax.jit(tick, static_argnums=2, donate_argnums=0))))
