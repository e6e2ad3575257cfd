"""PPO against a plain torch one, on any number of threads, saved, resumed and at work."""

import copy
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo.classic.tictactoe.tictactoe import env as tictactoe
from scipy import stats
from scipy.special import expit, softmax

from rlmg_agents import PPO, DivergedError, Training, evaluate, load, train
from rlmg_agents.networks.modules import as_module
from rlmg_agents.runs.files import Record
from rlmg_envs import ConfigError, Forage, PredatorPrey, Random, Seats, Transition
from rlmg_envs.compiled.rng import derive, world_keys
from rlmg_envs.compiled.threads import thread_limit
from rlmg_envs.core.worlds import Worlds

SMALL = PredatorPrey(n_hawks=2, n_mice=2, world_size=7)
BOX = spaces.Box(np.float32([-2, 0, 1, -np.inf]), np.float32([2, 0.5, np.inf, np.inf]))
SIZES = [3, 1, 17, 2]
CENTRE, REACH = np.array([0, 0.25, 2, 0]), np.array([2, 0.25, 1, 1])


class SyntheticWorlds(Worlds):
    """Noise, with deaths, time limits, absences, unannounced resets, and perhaps masks."""

    observation_space, is_normalized = spaces.Box(0, 1, (19,)), True
    actions_of = ended = reset = step = None

    def __init__(self, n_worlds, actions, masked=False):
        self.n_worlds, self.species, self.masked = n_worlds, {"one": range(2)}, masked
        self.actions_of, self.random = lambda agent=0: actions, np.random.default_rng(0)
        self.seats = Seats(self, range(2), world_keys(0, n_worlds))
        self.current = self.random.random((n_worlds, 3), "f4")

    def state(self):
        return self.current

    def life(self, population, ticks):
        random, shape = self.random, self.seats.shape

        def read_observations():
            return random.random((*shape, 19), "f4") * (random.random((*shape, 19)) < 0.4)

        observations = read_observations()
        for _ in range(ticks):
            masks = random.random((*shape, self.n_actions())) < 0.6 if self.masked else None
            actions, before = population.act(observations, masks), self.current
            event, following = random.integers(12, size=shape), read_observations()
            self.current = random.random(before.shape, "f4")
            rewards = 30 + 10 * random.normal(size=shape) + 20 * observations[..., 0]
            ends = event == 0, event == 1
            yield (
                Transition(observations, actions, rewards, following, *ends, event != 2, masks),
                before,
            )
            observations = np.where((event == 2)[..., None], observations, following)
            observations = np.where((event == 3)[..., None], read_observations(), observations)


class TorchPPO:
    """Textbook PPO in float64, which is told only how the kernel shuffles."""

    def __init__(self, config, ppos, agent):
        self.config, self.key = config, ppos._policies["key"][[0 if config.shared else agent]]
        self.networks = []
        for role in "actor.", "critic.":
            role_weights = {
                n.removeprefix(role): w for n, w in ppos.weights(agent).items() if role in n
            }
            shapes = [w.shape for w in role_weights.values() if w.ndim > 1]
            widths = config.widths(shapes[0][1], shapes[-1][0])
            self.networks.append(as_module(widths, role_weights).double())
        self.adams = [torch.optim.Adam(n.parameters(), config.learning_rate) for n in self.networks]
        self.steps, self.returns = [], []

    def compute_outputs(self, role, inputs, rows, is_next=False):
        return self.networks[role](inputs[rows])

    def require_same_movement(self, initial_weights, weights, tolerance):
        """Adam amplifies rounding where a gradient is nearly 0, so compare the whole movement."""
        for role, network in zip(("actor", "critic"), self.networks, strict=True):
            for name, expected in network.state_dict(prefix=f"{role}.").items():
                movement = np.linalg.norm(expected.numpy() - initial_weights[name])
                assert np.linalg.norm(weights[name] - expected.numpy()) <= tolerance * movement

    def judge(self, outputs, actions, masks):
        if actions.ndim == 1:
            policy = torch.distributions.Categorical(logits=outputs.masked_fill(~masks, -np.inf))
            return policy.log_prob(actions), policy.entropy()
        if not actions.is_floating_point():
            parts = outputs.split(SIZES if outputs.shape[1] == sum(SIZES) else 2, dim=1)
            policies = [torch.distributions.Categorical(logits=part) for part in parts]
            logs = (
                policy.log_prob(taken) for policy, taken in zip(policies, actions.T, strict=True)
            )
            return sum(logs), sum(policy.entropy() for policy in policies)
        mean, raw = outputs.chunk(2, dim=1)
        policy = torch.distributions.Normal(mean, 1e-3 + raw.sigmoid())
        scaled = (actions - torch.tensor(CENTRE)) / torch.tensor(REACH)
        distance, logs = (scaled - mean) / policy.stddev, policy.log_prob(scaled)
        logs = torch.where(actions <= torch.tensor(BOX.low), torch.special.log_ndtr(distance), logs)
        logs = torch.where(
            actions >= torch.tensor(BOX.high), torch.special.log_ndtr(-distance), logs
        )
        return logs.sum(1), policy.entropy().sum(1)

    def hear(self, index, step, before, after):
        """The state of a step that follows on from another is the one that the other ended in."""
        states = (before, after) if self.config.critic == "state" else ([], [])
        earlier = next((item for item in self.steps[::-1] if item["place"] == index), None)
        masks = step.masks if step.masks is not None and step.masks.any() else np.array([True])
        new = {"place": index, "step": step, "masks": np.resize(masks, np.shape(step.masks) or 1)}
        new |= {"now": np.r_[step.observations, states[0]], "follower": None}
        new["next"] = np.r_[step.next_observations, states[1]]
        if earlier and not (earlier["step"].terminated or earlier["step"].truncated):
            is_same = np.array_equal(earlier["step"].next_observations, step.observations)
            earlier["follower"], new["now"] = (
                (new, earlier["next"]) if is_same else (None, new["now"])
            )
        self.steps.append(new)

    def scale(self):
        if not self.returns:
            return 0.0, 1.0
        weights = 0.9 ** np.arange(len(self.returns))[::-1]
        mean = np.average([item.mean() for item in self.returns], weights=weights)
        squares = [((item - mean) ** 2).mean() for item in self.returns]
        return mean, np.average(squares, weights=weights) ** 0.5

    def minibatches(self, n):
        count = -(-n // self.config.batch_size)
        for epoch in range(self.config.epochs):
            order = []
            for step, bits in enumerate(derive(self.key, len(self.returns), epoch, np.arange(n))):
                other = (int(bits) % 2**32 * (step + 1)) >> 32
                order.append(step)
                order[step], order[other] = order[other], order[step]
            yield from (order[k * n // count : (k + 1) * n // count] for k in range(count))

    def update(self):
        config, steps, (mean, spread) = self.config, self.steps, self.scale()
        current, following, masks = (
            torch.tensor(np.array([item[name] for item in steps]))
            for name in ("now", "next", "masks")
        )
        current, following = current.double(), following.double()
        actions = torch.tensor(np.array([item["step"].actions for item in steps]))
        with torch.no_grad():
            rows = list(range(len(steps)))
            values = mean + spread * self.compute_outputs(1, current, rows)[:, 0]
            ahead = mean + spread * self.compute_outputs(1, following, rows, is_next=True)[:, 0]
            old = self.judge(self.compute_outputs(0, current[:, :19], rows), actions, masks)[0]
        for item, value, later in list(zip(steps, values.tolist(), ahead.tolist(), strict=True))[
            ::-1
        ]:
            error = item["step"].rewards + config.gamma * later * ~item["step"].terminated - value
            carried = item["follower"]["advantage"] if item["follower"] else 0
            item["advantage"] = error + config.gamma * config.gae_lambda * carried
        advantages = torch.tensor([item["advantage"] for item in steps])
        self.returns.append((advantages + values).numpy())
        mean, spread = self.scale()
        targets = (advantages + values - mean) / spread
        advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
        results = []
        for adam in self.adams if config.halving else ():
            n_earlier = len(self.returns) - 1
            adam.param_groups[0]["lr"] = config.learning_rate / (1 + n_earlier / config.halving)
        for rows in self.minibatches(len(steps)):
            logs, entropy = self.judge(
                self.compute_outputs(0, current[:, :19], rows), actions[rows], masks[rows]
            )
            ratio = (logs - old[rows]).exp()
            clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
            loss = -torch.min(ratio * advantages[rows], clipped * advantages[rows])
            squares = (self.compute_outputs(1, current, rows)[:, 0] - targets[rows]) ** 2
            objectives = loss - config.entropy_bonus * entropy, squares
            for network, adam, objective in zip(self.networks, self.adams, objectives, strict=True):
                adam.zero_grad()
                objective.mean().backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), config.max_grad_norm)
                adam.step()
            drift, is_far = ratio - 1 - ratio.log(), (ratio != clipped).double()
            results.append(
                torch.stack([loss, entropy, drift, is_far, squares * spread**2]).detach()
            )
        names = "policy_loss", "entropy", "kl", "clip_fraction", "value_loss"
        self.metrics = dict(zip(names, torch.cat(results, 1).mean(1).tolist(), strict=True))
        self.steps = []


CASES = {
    "plain": (spaces.Discrete(3), {}),
    "masks": (spaces.Discrete(20), {"masked": True, "entropy_bonus": 0.2, "halving": 2}),
    "one each": (spaces.Discrete(2), {"shared": False, "hidden": (17, 3, 33), "clip": 0.02}),
    "state": (spaces.Discrete(5), {"critic": "state", "hidden": (), "max_grad_norm": 100}),
    "pieces": (spaces.Discrete(3), {"n_worlds": 100, "batch_size": 900, "clip": 0.05}),
    "box": (BOX, {"entropy_bonus": 0.1, "gae_lambda": 0.75, "batch_size": 39}),
    "multi-discrete": (spaces.MultiDiscrete(SIZES), {"entropy_bonus": 0.1}),
    "multi-binary": (spaces.MultiBinary(3), {}),
    "torch": (spaces.Discrete(4), {"device": "cpu:0", "masked": True, "critic": "state"}),
    "torch box": (BOX, {"device": "cpu:0", "shared": False, "halving": 1}),
}


@pytest.mark.parametrize(("space", "options"), CASES.values(), ids=CASES)
def test_the_update_matches_a_plain_torch_ppo(space, options):
    options = {"rollout": 10, "batch_size": 37, "epochs": 3} | options
    worlds = SyntheticWorlds(options.pop("n_worlds", 6), space, options.pop("masked", False))
    config = PPO(**options)
    ppos = config.join(worlds.seats)
    reference, start, clipped = TorchPPO(config, ppos, 1), ppos.weights(1), []
    for tick, (transition, before) in enumerate(worlds.life(ppos, 60), 1):
        ppos.learn(transition)
        for index in zip(*np.nonzero(transition.present), strict=True):
            if config.shared or index[1] == 1:
                reference.hear(
                    index, transition.part(index), before[index[0]], worlds.current[index[0]]
                )
        if tick % config.rollout == 0:
            reference.update()
            clipped.append(reference.metrics["clip_fraction"])
    assert max(clipped) > 0 or config.clip == PPO().clip
    reference.require_same_movement(start, ppos.weights(1), 0.01)
    if config.shared:
        assert ppos.metrics() == pytest.approx(reference.metrics, rel=0.01, abs=1e-4)


def test_it_samples_from_its_softmax_among_the_allowed_actions():
    ppos = PPO(hidden=()).join(SyntheticWorlds(4000, spaces.Discrete(4)).seats)
    ppos.set_weights(0, {"actor.0.bias": np.array([0, 3, 1, -1])})
    observations, masks = np.zeros((4000, 2, 19)), np.broadcast_to([1, 0, 1, 1], (4000, 2, 4))
    results = np.bincount(ppos.act(observations, masks).flat) / 8000
    np.testing.assert_allclose(results, softmax([0, -np.inf, 1, -1]), atol=0.02)
    assert results[1] == 0
    assert set(ppos.frozen(0).join(ppos.seats).act(observations, masks).flat) == {2}
    assert set(ppos.frozen().join(ppos.seats).act(observations, masks).flat) == {0, 2, 3}


def test_multi_discrete_components_are_sampled_independently():
    ppos = PPO(hidden=()).join(SyntheticWorlds(4000, spaces.MultiDiscrete([2, 3])).seats)
    ppos.set_weights(0, {"actor.0.bias": np.array([0, 1, 1, 0, -1])})
    observations = np.zeros((4000, 2, 19))
    frequencies = np.bincount((ppos.act(observations) @ [3, 1]).flat) / 8000
    expected = np.outer(softmax([0, 1]), softmax([1, 0, -1])).ravel()
    np.testing.assert_allclose(frequencies, expected, atol=0.02)
    assert (ppos.frozen(0).join(ppos.seats).act(observations) == [1, 0]).all()


def test_it_samples_from_its_gaussian_and_clips():
    ppos = PPO(hidden=()).join(SyntheticWorlds(4000, BOX).seats)
    means, raw = np.array([0.5, -0.8, -0.5, 7]), np.array([0, 1, 2, -1])
    ppos.set_weights(0, {"actor.0.bias": np.r_[means, raw]})
    observations = np.zeros((4000, 2, 19))
    actions = ppos.act(observations).reshape(-1, 4)
    assert all(map(BOX.contains, actions))
    levels = np.linspace(0.05, 0.95, 10)[:, None]
    quantiles = CENTRE + REACH * stats.norm(means, expit(raw)).ppf(levels)
    expected = np.clip(quantiles, BOX.low, BOX.high)
    np.testing.assert_allclose(np.quantile(actions, levels[:, 0], axis=0), expected, atol=0.06)
    assert np.abs(np.corrcoef(actions.T) - np.eye(4)).max() < 0.05
    greedy = ppos.frozen(0).join(ppos.seats).act(observations)
    np.testing.assert_allclose(greedy[7, 1], CENTRE + REACH * means, atol=1e-6)


def test_exploration_noise_is_correlated_over_its_period_until_frozen():
    ppos = PPO(hidden=(), noise_period=4).join(SyntheticWorlds(4000, BOX).seats)
    frozen, observations = ppos.frozen().join(ppos.seats), np.zeros((4000, 2, 19))
    noise, frozen_noise = (
        np.array([policy.act(observations)[..., 3].ravel() for _ in range(5)])
        for policy in (ppos, frozen)
    )
    np.testing.assert_allclose(noise.std(axis=1), 0.5, atol=0.02)
    expected = [np.mean([max(1 - lag / period, 0) for period in (1, 2, 4)]) for lag in range(5)]
    np.testing.assert_allclose(np.corrcoef(noise)[0], expected, atol=0.04)
    np.testing.assert_allclose(np.corrcoef(frozen_noise), np.eye(5), atol=0.04)


def test_the_thread_count_changes_nothing():
    """More threads than cores, too, so that helpers come late and leave early."""
    script = """
from rlmg_agents import PPO, train
from rlmg_envs import PredatorPrey
from rlmg_envs.compiled.threads import thread_limit
for n_threads in 1, 2, 3, 8:
    with thread_limit(n_threads):
        players = {"hawk": PPO(rollout=8, batch_size=1300), "mouse": PPO(rollout=9, shared=False)}
        arrays = train(PredatorPrey(), players, 40, seed=0, n_worlds=32).checkpoint().arrays
    print(hash(b"".join(array.tobytes() for array in arrays.values())))
"""
    environment = os.environ | {"NUMBA_NUM_THREADS": "8"}
    hashes = subprocess.check_output([sys.executable, "-c", script], env=environment).split()
    assert hashes == hashes[:1] * 4


def dropping(shape, n_outputs):
    layers = torch.nn.Linear(*shape, 8), torch.nn.Dropout(), torch.nn.Linear(8, n_outputs)
    return torch.nn.Sequential(*layers)


@pytest.mark.parametrize(
    "options", [{}, {"critic": "state", "shared": False}, {"network": dropping}]
)
def test_it_resumes_exactly_in_mid_rollout(options, tmp_path):
    game, config = SMALL.replace(max_cycles=7), PPO(rollout=10, **options)
    first, second = (Training(game, config, seed=0, n_worlds=20, window=10) for _ in range(2))
    first.run(24).checkpoint().write(tmp_path / "kept")
    second.restore(Record.read(tmp_path / "kept"))
    np.testing.assert_equal(second.run(26).checkpoint().arrays, first.run(26).checkpoint().arrays)
    assert second.history().equals(first.history())
    assert first.history().entropy.between(0.5, np.log(3)).all()


def test_copy_is_independent_during_a_critic_update():
    training = train(PredatorPrey(), {"hawk": PPO()}, 32, seed=0, n_worlds=16)
    twin = copy.deepcopy(training)
    np.testing.assert_equal(twin.run(40).checkpoint().arrays, training.run(40).checkpoint().arrays)


def test_saved_policy_controls_any_number_of_agents(tmp_path):
    training = train(SMALL, PPO(rollout=5, critic="state"), 10, seed=0)
    trained = training.population()
    assert (trained.weights(1)["actor.0.bias"] != trained.weights(2)["actor.0.bias"]).any()
    training.trained("mouse").save(tmp_path / "mouse.safetensors")
    saved = load(tmp_path / "mouse.safetensors")
    mice = evaluate(PredatorPrey(), {"mouse": saved}, 10).population("mouse")
    np.testing.assert_equal(mice.weights(9), trained.weights(2))
    observations = torch.rand(3, 36)
    assert torch.equal(mice.to_torch()(observations), trained.to_torch(3)(observations))
    again = train(SMALL, {"mouse": load(tmp_path / "mouse.safetensors", learning=True)}, 5)
    assert again.population().state()["n_rollouts"] == 3
    with pytest.raises(ConfigError, match="same spaces"):
        train(Forage(), saved.transferable(), 1)


def test_invalid_settings_are_refused():
    with pytest.raises(ConfigError, match="lower rollout"):
        train(SMALL, PPO(rollout=10**12), 1)
    with pytest.raises(ConfigError, match=r"no state\(\)"):
        train(gymnasium.make("CartPole-v1"), PPO(critic="state"), 1)
    with pytest.raises(DivergedError, match="Lower learning_rate"):
        train(SMALL, PPO(learning_rate=1e6, rollout=5), 100, seed=0)
    players = PPO.create_mix(
        [PPO(learning_rate=rate, rollout=5) for rate in (1e-3, 1e20, 1e-3, 1e-3)]
    )
    populations = train(SMALL, players, 30, seed=0).populations
    assert [item.diverged.item() for item in populations] == [False, True, False, False]


def test_trained_hawks_outscore_the_chaser():
    with thread_limit(1):
        hawks = train(PredatorPrey(), {"hawk": PPO()}, 1500, seed=0, n_worlds=16).trained()
    ours, chasers = (
        evaluate(PredatorPrey(), players, 1000, seed=1, n_worlds=8).history().reward[0]
        for players in ({"hawk": hawks}, {})
    )
    assert ours > 1.3 * chasers


@pytest.mark.parametrize(
    ("task", "ticks", "minimum"), [("CartPole-v1", 50_000, 475), ("Pendulum-v1", 100_000, -300)]
)
@pytest.mark.slow
def test_the_defaults_solve_classic_control(task, ticks, minimum):
    trained = train(gymnasium.make(task), PPO(), ticks, seed=0).trained()
    assert np.mean(evaluate(gymnasium.make(task), trained, 4000, seed=1).episode_returns) > minimum


def test_it_beats_random_play_at_tictactoe():
    """An illegal move would lose at once."""
    trained = train(tictactoe(), [(PPO(), 1), (Random(), 1)], 20_000, seed=0).trained()
    games = evaluate(tictactoe(), [(trained.frozen(0), 1), (Random(), 1)], 2000, seed=1)
    returns = np.array(games.episode_returns)[:, 0]
    assert not returns.sum(axis=1).any()
    assert returns[:, 0].mean() > 0.7
