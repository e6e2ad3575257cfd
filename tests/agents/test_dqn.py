"""The compiled DQN against torch, and its memory, exploration, saving and divergence."""

import copy
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
import torch
from scipy.special import softmax

from rlmg_agents import DQN, DQN_GENES, DivergedError, EachDQN, Training, evaluate, load, train
from rlmg_agents.dqn import algorithm, updates
from rlmg_agents.genes import draw_genome, express, mutate
from rlmg_envs import ConfigError, Forage, MinorityGame, PredatorPrey, Seats, Transition
from rlmg_envs.base import limits
from rlmg_envs.compiled.rng import derive
from rlmg_envs.compiled.threads import thread_limit
from stepping import assert_matches_stepping

SMALL = PredatorPrey(n_hawks=2, n_mice=2, world_size=7)


def random_genome(seed, **options):
    random = np.random.default_rng(seed)
    genome = mutate(draw_genome(DQN_GENES, random), DQN_GENES, random)
    return DQN().with_genes(express(genome, DQN_GENES)).replace(**options)


def seated(configs, n_worlds=1):
    worlds = SMALL.worlds(n_worlds)
    worlds.reset(0)
    return EachDQN(configs).join(Seats(worlds, range(len(configs)), worlds.keys))


def create_synthetic_trajectory(n_steps, n_agents=1, masked=False):
    """Transitions in one world, with terminations, time limits and unannounced resets."""
    random = np.random.default_rng(0)

    def read_observations():
        return (random.random((1, n_agents, 36)) * (random.random(36) < 0.3)).astype("f4")

    observations = read_observations()
    for step in range(n_steps):
        event, following = np.full((1, n_agents), random.integers(15)), read_observations()
        actions, rewards = (
            random.integers(3, size=(1, n_agents)),
            random.integers(-2, 3, (1, n_agents)),
        )
        masks = random.random((1, n_agents, 3)) < 0.5 if masked and step > 3 else None
        outcome = rewards * 1.0, following, event == 0, event == 1
        yield Transition(observations, actions, *outcome, next_masks=masks)
        observations = read_observations() if event.flat[0] == 2 else following


class TorchDQN:
    """Textbook DQN in float64, which is told only which transitions the kernel drew."""

    def __init__(self, config, module):
        self.config, self.live, self.life = config, module.double(), []
        self.target = copy.deepcopy(self.live) if config.target_period else self.live
        self.losses, self.values = [], []
        self.adam = torch.optim.Adam(self.live.parameters(), config.learning_rate)

    def unroll(self, first):
        last, total = first, 0.0
        while True:
            step = self.life[last]
            total += self.config.gamma ** (last - first) * step.rewards.item()
            ends = (
                step.terminated
                or step.truncated
                or last + 1 in (len(self.life), first + self.config.n_step)
            )
            if ends or not np.array_equal(step.next_observations, self.life[last + 1].observations):
                discount = 0.0 if step.terminated else self.config.gamma ** (last - first + 1)
                start, masks = self.life[first], step.next_masks
                return (
                    start.observations[0, 0],
                    start.actions.item(),
                    total,
                    discount,
                    step.next_observations[0, 0],
                    masks[0, 0] if masks is not None and masks.any() else np.ones(3, bool),
                )
            last += 1

    def learn(self, transition, key):
        self.life.append(transition)
        for _ in range(self.config.gradient_steps):
            self.step(key)

    def step(self, key):
        config, n = self.config, len(self.life)
        draws = derive(key, len(self.losses), np.arange(config.batch_size)) & np.uint64(2**32 - 1)
        slots = (draws * np.uint64(min(n, config.memory_size)) >> np.uint64(32)).tolist()
        rows = [self.unroll(n - 1 - (n - 1 - slot) % config.memory_size) for slot in slots]
        observations, actions, totals, discounts, following, allowed = (
            torch.tensor(np.array(c)) for c in zip(*rows, strict=True)
        )
        with torch.set_grad_enabled(config.residual):
            judged = (self.live if config.double else self.target)(following.double())
            best = judged.masked_fill(~allowed, -np.inf).argmax(1, keepdim=True)
            targets = totals + discounts * self.target(following.double()).gather(1, best)[:, 0]
        loss = torch.nn.functional.huber_loss if config.huber else torch.nn.functional.mse_loss
        self.adam.zero_grad()
        values = self.live(observations.double()).gather(1, actions[:, None])[:, 0]
        loss(values, targets).backward()
        self.losses.append(loss(values, targets).item())
        self.values.append(values.mean().item())
        self.adam.step()
        if config.target_period and len(self.losses) % config.target_period == 0:
            self.target.load_state_dict(self.live.state_dict())


OPTIONS = [
    {},
    {},
    {},
    {"target_period": 7},
    {"target_period": 5, "double": True},
    {"n_step": 4},
    {"huber": True},
    {"memory_size": 9, "n_step": 3},
    {"hidden": (), "batch_size": 1},
    {"hidden": (1, 17, 16), "batch_size": 5},
    {"residual": True},
    {"residual": True, "n_step": 3, "huber": True, "batch_size": 21, "masked": True},
    {"masked": True},
    {"target_period": 5, "double": True, "n_step": 3, "masked": True},
    {"target_period": 4, "gradient_steps": 3, "hidden": (3, 20)},
]


@pytest.mark.parametrize(("seed", "options"), list(enumerate(OPTIONS)))
def test_the_update_matches_autograd_and_adam(seed, options):
    options = dict(options)
    masked = options.pop("masked", False)
    config = random_genome(seed, learning_rate=1e-3, **options)
    dqns = seated([config])
    reference, start = TorchDQN(config, dqns.to_torch()), dqns.weights()
    for transition in create_synthetic_trajectory(60, masked=masked):
        dqns.learn(transition)
        reference.learn(transition, dqns._policies["key"])
    # Adam blows rounding up where a gradient is nearly 0, so compare the whole movement.
    for name, expected in reference.live.state_dict().items():
        moved = np.linalg.norm(expected.numpy() - start[name])
        assert np.linalg.norm(dqns.weights()[name] - expected.numpy()) <= 0.01 * moved
    decay_rate = 0.99 ** np.arange(len(reference.losses))[::-1]
    recent = {"loss": reference.losses, "q_value": reference.values}
    expected = {name: np.average(values, weights=decay_rate) for name, values in recent.items()}
    assert dqns.metrics() == pytest.approx(expected, rel=0.01, abs=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target_period": 5, "double": True, "n_step": 3, "huber": True},
        {"residual": True, "batch_size": 20, "gradient_steps": 2},
    ],
)
def test_compiled_and_torch_backends_agree(options):
    compiled, autograd = (
        seated([DQN(device=device, **options)] * 2) for device in ("cpu", "cpu:0")
    )
    assert type(compiled._networks) is not type(autograd._networks)
    for transition in create_synthetic_trajectory(40, 2, masked=True):
        compiled.learn(transition)
        autograd.learn(transition)
    np.testing.assert_allclose(
        compiled.values(transition.observations),
        autograd.values(transition.observations),
        atol=1e-4,
    )


def test_trained_mlp_exports_to_torch():
    dqns = seated([random_genome(0), random_genome(1)], n_worlds=300)
    observations = np.random.default_rng(0).random((300, 2, 36), "f4")
    expected = dqns.to_torch(1)(torch.tensor(observations[:, 1])).detach()
    np.testing.assert_allclose(dqns.values(observations)[:, 1], expected, atol=1e-5)


def test_updating_one_agent_leaves_the_others_untouched():
    dqns = seated([random_genome(seed) for seed in range(3)])
    before = [dqns.weights(agent) for agent in range(3)]
    for transition in create_synthetic_trajectory(10, 3):
        dqns.learn(transition._replace(present=np.array([[False, True, False]])))
    changed = [
        any((dqns.weights(agent)[name] != old).any() for name, old in before[agent].items())
        for agent in range(3)
    ]
    assert changed == [False, True, False]


@pytest.mark.parametrize("shared", [False, True])
def test_n_step_returns_follow_one_agent_across_inactive_ticks(shared):
    worlds, random = SMALL.worlds(3), np.random.default_rng(0)
    worlds.reset(0)
    config = DQN(n_step=3, gamma=1, batch_size=512, shared=shared)
    dqns = config.join(Seats(worlds, range(2), worlds.keys))
    observations, no = np.zeros((3, 2, 36), "f4"), np.zeros((3, 2), bool)
    rewards, counts = 4.0 ** np.arange(6).reshape(3, 2), np.zeros((3, 2), int)
    for _ in range(20):
        present = random.random((3, 2)) < 0.4
        counts += present
        dqns.learn(Transition(observations, no.astype(int), rewards, observations, no, no, present))
    batch = algorithm.make_batch(512, 36, 3)
    updates._sample_batch(
        dqns._policies[0], dqns._replay.memory[0], dqns._normalizer.statistics[0], batch
    )
    separate = np.s_[:] if shared else np.s_[:, 0]
    returns = batch.steps[algorithm.RETURNS]
    assert set(returns) == {n * reward for reward in rewards[separate].flat for n in (1, 2, 3)}
    # Only an agent's last two steps have fewer than three rewards ahead of them.
    whole = (counts[separate] - 2).sum() / counts[separate].sum()
    assert np.mean(returns % 3 == 0) == pytest.approx(whole, abs=0.07)


@pytest.mark.parametrize(
    ("options", "chances"),
    [({"epsilon": 0.6}, [0.3, 0, 0.7]), ({"temperature": 0.5}, softmax([0, -np.inf, 1]))],
)
def test_a_masked_action_is_never_chosen(options, chances):
    dqns = seated([DQN(hidden=(), **options)], 8000)
    dqns.set_weights(0, {"0.bias": np.array([0, 1, 0.5])})
    masks = np.broadcast_to([1, 0, 1], (8000, 1, 3))
    result = np.bincount(dqns.act(np.zeros((8000, 1, 36)), masks)[:, 0]) / 8000
    assert result[1] == 0
    np.testing.assert_allclose(result, chances, atol=0.02)


def test_frozen_without_epsilon_is_greedy_even_with_a_temperature():
    dqns, observations = seated([DQN(hidden=(), temperature=5)], 500), np.zeros((500, 1, 36))
    dqns.set_weights(0, {"0.bias": np.array([0, 1, 0.5])})
    assert set(dqns.frozen(0).join(dqns.seats).act(observations).flat) == {1}
    still_soft = dqns.frozen().join(dqns.seats)
    assert np.mean(still_soft.act(observations) == 1) < 0.5
    assert still_soft.snapshot().join(dqns.seats).configs == dqns.configs


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1, "epsilon": 0.2},
        {"temperature": 1, "epsilon_decay": 0.9},
        {"temperature": 1, "epsilon_min": 0.2},
        {"epsilon_decay": 1, "epsilon_min": 0.2},
        {"epsilon": 0.01, "epsilon_decay": 0.9},
        {"network": lambda shape, n: torch.nn.Linear(*shape, n), "hidden": (8,)},
        {"target_period": 5, "residual": True},
        {"target_period": 1},
        {"gamma": 0, "n_step": 3},
    ],
)
def test_an_option_that_would_do_nothing_is_refused(options):
    with pytest.raises(ConfigError, match=f"{list(options)[-1]}=.* would do nothing"):
        DQN(**options)


def test_shared_network_serves_one_species_of_any_size():
    training = train(SMALL, DQN(shared=True, gradient_steps=2), 10, seed=0, n_worlds=3)
    dqns = training.population()
    assert dqns.state()["n_stored"].tolist() == [60, 60]
    assert dqns.state()["n_updates"].tolist() == [20, 20]
    np.testing.assert_equal(dqns.weights(2), dqns.weights(3))
    assert (dqns.weights(1)["0.bias"] != dqns.weights(2)["0.bias"]).any()
    mice = evaluate(PredatorPrey(), {"mouse": training.trained("mouse")}, 1).population("mouse")
    np.testing.assert_equal(mice.weights(9), dqns.weights(2))


def test_replay_buffer_memory_check_counts_only_what_the_run_can_fill(monkeypatch):
    monkeypatch.setattr(limits, "memory_left", lambda: 10**9)
    training = Training(PredatorPrey(), DQN(hidden=(8,)), seed=0, n_worlds=50).run(3)
    with pytest.raises(ConfigError, match=r"1,000,000 transitions .* lower memory_size"):
        training.run(30_000)
    assert training.run(1).tick == 4
    with pytest.raises(ConfigError, match="give at least 60"):
        train(SMALL, DQN.tuned(memory_size=20, shared=True), 1, n_worlds=10)


def test_state_does_not_copy_the_replay_buffer():
    dqns = train(SMALL, DQN(hidden=(), batch_size=1), 100, seed=0, n_worlds=100).population()
    tracemalloc.start()
    written = [np.asarray(array, order="C") for array in dqns.state().values()]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < sum(array.nbytes for array in written) / 20


@pytest.mark.parametrize("options", [{"memory_size": 30}, {"shared": True}, {"device": "cpu:0"}])
def test_it_resumes_exactly_with_masks(options):
    steps = list(create_synthetic_trajectory(40, 2, masked=True))
    config, seats = DQN.tuned(**options), seated([DQN()] * 2).seats
    first, second = config.join(seats), config.join(seats)
    for transition in steps[:21]:
        first.learn(transition)
    second.restore(first.state())
    for transition in steps[21:]:
        first.learn(transition)
        second.learn(transition)
    np.testing.assert_equal(second.state(), first.state())


@pytest.mark.parametrize("memory_size", [7, 100])
def test_format_1_replay_buffer_resumes_exactly(memory_size):
    steps = list(create_synthetic_trajectory(30))
    first, second = (seated([DQN(n_step=3, memory_size=memory_size)]) for _ in range(2))
    for transition in steps[:12]:
        first.learn(transition)
    old = {name: array.copy() for name, array in first.state().items()}
    assert old.pop("latest/0").item() == 11
    old["memory"] = old.pop("memory/0")[None]
    old["memory"][0, 11 % memory_size, -1] = -1
    second.restore(old)
    for transition in steps[12:]:
        first.learn(transition)
        second.learn(transition)
    np.testing.assert_equal(second.weights(), first.weights())


def test_dqn_obeys_taxi_action_masks():
    class Strict(gymnasium.Wrapper):
        def step(self, action):
            assert self.unwrapped.action_mask(self.unwrapped.s)[action]
            return super().step(action)

    training = train(Strict(gymnasium.make("Taxi-v4")), DQN(hidden=(8,)), 500, seed=0)
    assert training.population().state()["forbidden/0"].any(axis=1).mean() > 0.9


def test_exploration():
    observations = np.zeros((8000, 2, 36), "f4")
    dqns = seated(
        [
            DQN(hidden=(), epsilon=0.9, epsilon_decay=0.5, epsilon_min=0.3),
            DQN(hidden=(), temperature=0.5),
        ],
        8000,
    )
    for agent in range(2):
        dqns.set_weights(agent, {"0.bias": np.array([0, 1, 0.5])})
    for epsilon in 0.9, 0.45, 0.3, 0.3:
        greedy, soft = (np.bincount(item) / 8000 for item in dqns.act(observations).T)
        np.testing.assert_allclose(
            greedy, [epsilon / 3, 1 - 2 * epsilon / 3, epsilon / 3], atol=0.02
        )
        np.testing.assert_allclose(soft, softmax([0, 2, 1]), atol=0.02)


def test_the_thread_count_changes_nothing():
    def weights(n_threads):
        with thread_limit(n_threads):
            dqns = train(
                PredatorPrey(), EachDQN([random_genome(n) for n in range(20)]), 30, seed=0
            ).population()
        return [dqns.weights(agent) for agent in range(20)]

    np.testing.assert_equal(weights(1), weights(2))


# Animals here often see nothing, so that only the clock tells where an episode ends.
SPARSE_ARENA = PredatorPrey(n_hawks=3, n_mice=2, world_size=20, max_cycles=70)


@pytest.mark.parametrize("n_worlds", [1, 2])
def test_compiled_loop_learns_as_stepping_does(n_worlds):
    players = {
        "hawk": DQN(shared=True, n_step=3, temperature=0.1, batch_size=8),
        "mouse": DQN.tuned(memory_size=300, batch_size=8),
    }
    training = assert_matches_stepping(SPARSE_ARENA, players, 1000, n_worlds=n_worlds)
    assert training.totals("captures").sum() > 0


def test_compiled_loop_reports_divergence():
    training = Training(SPARSE_ARENA, {"hawk": DQN(), "mouse": DQN(learning_rate=1e30)}, seed=0)
    with pytest.raises(DivergedError, match="agent 3"):
        training.run(5000)
    assert training.history()["reward"].notna().all()


def test_a_mutated_genome_is_saved_loaded_and_trained(tmp_path):
    steps = list(create_synthetic_trajectory(40, 2))
    original = seated([random_genome(1, target_period=3, n_step=2), random_genome(2)])
    for transition in steps[:20]:
        original.learn(transition)
    original.save(tmp_path / "dqn.safetensors", memory=True)
    learning, frozen = (
        load(tmp_path / "dqn.safetensors", item).join(original.seats) for item in (True, False)
    )
    saved = original.weights(1)
    for transition in steps[20:]:
        for dqns in original, learning, frozen:
            dqns.learn(transition)
    np.testing.assert_equal(learning.snapshot().arrays, original.snapshot().arrays)
    np.testing.assert_equal(frozen.weights(1), saved)
    with pytest.raises(ConfigError, match="same spaces"):
        train(Forage(), load(tmp_path / "dqn.safetensors"), 1)


def noisy_network(shape, n_actions):
    layers = (
        torch.nn.Linear(shape[0], 8),
        torch.nn.BatchNorm1d(8),
        torch.nn.Dropout(),
        torch.nn.Tanh(),
    )
    return torch.nn.Sequential(*layers, torch.nn.Linear(8, n_actions))


def test_custom_module_is_seeded_and_saved(tmp_path):
    state = torch.get_rng_state()
    first, second = (
        train(SMALL, {"hawk": DQN(network=noisy_network)}, 15, seed=0).population()
        for _ in range(2)
    )
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_equal(first.weights(1), second.weights(1))
    first.save(tmp_path / "own.safetensors")
    with pytest.raises(ConfigError, match="code="):
        load(tmp_path / "own.safetensors").join(first.seats)
    again = load(tmp_path / "own.safetensors", code=noisy_network).join(first.seats)
    np.testing.assert_equal(again.weights(1), first.weights(1))


def test_modules_trained_on_several_threads_are_repeatable():
    def weights(seed):
        return train(SMALL, DQN(network=noisy_network), 15, seed=seed).population().weights()

    state, alone = torch.get_rng_state(), [weights(seed) for seed in range(3)]
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_equal(list(pool.map(weights, range(3))), alone)
    assert torch.equal(state, torch.get_rng_state())


def test_custom_module_has_a_size_and_is_inherited():
    config = DQN(network=noisy_network)
    parents = train(SMALL, config, 5, seed=0).population()
    size = config.size(seated([DQN()]).seats)
    assert size == {"layers": 2, "parameters": 37 * 8 + 16 + 9 * 3, "batch_size": 64}
    assert "layers" not in [gene.name for gene in config.default_genes(SMALL)]
    children = Training(SMALL, DQN.create_mix([config] * 4), seed=1).population()
    children.inherit({0: parents.inherited_state(range(3, 4))[0]})
    np.testing.assert_equal(children.weights(0), parents.weights(3))


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
def test_a_diverged_network_is_reported(device):
    with pytest.raises(DivergedError, match="Lower learning_rate"):
        train(SMALL, DQN(learning_rate=1e6, device=device), 100, seed=0)


def test_masked_diverged_network_does_not_affect_others():
    players = EachDQN([DQN(), DQN(learning_rate=1e20), DQN(), DQN()], mask_diverged=True)
    assert train(SMALL, players, 100, seed=0).population().diverged.tolist() == [
        False,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("observation", ["own", "history", "attendance", "loads"])
def test_dqn_learns_which_resource_has_spare_capacity(observation):
    game = MinorityGame(n_agents=5, capacities=(0, 5), observation=observation)
    assert (
        Training(game, DQN(epsilon_decay=0.99), seed=0, window=200).run(800).totals()[-1].mean()
        > 190
    )
