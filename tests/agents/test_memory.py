"""Recurrent PPO against torch, and what recurrent and frame-stacking policies remember."""

from itertools import compress

import numpy as np
import pytest
import torch
from gymnasium import spaces
from test_ppo import SMALL, SyntheticWorlds, TorchPPO

from rlmg_agents import DQN, PPO, Evolution, Gene, Training, evaluate, evolve, load, train
from rlmg_agents.runs.files import Record
from rlmg_envs import ConfigError, Ecosystem, Species
from rlmg_envs.compiled.rng import derive
from rlmg_envs.compiled.threads import thread_limit

ACTIONS = spaces.Discrete(3)


class TorchRecurrentPPO(TorchPPO):
    """Unrolls torch's GRUCell step by step, and is told only how the windows are shuffled."""

    def __init__(self, config, ppos, agent):
        super().__init__(config, ppos, agent)
        self.last_steps = {}
        """Each agent's last step before this rollout."""

    def update(self):
        for step in self.steps:
            if step["follower"]:
                step["follower"]["previous"] = step
        self.paths = self.list_paths()
        with torch.no_grad():
            for role, network in enumerate(self.networks):
                for path in self.paths:
                    hidden = path[0].get(("hidden", role), self.create_hidden())
                    for step in path:
                        step["hidden", role] = hidden
                        hidden = network(torch.tensor(step["now"][None]).double(), hidden)[1]
                        step["next_hidden", role] = hidden
        self.last_steps |= {step["place"]: step for step in self.steps}
        super().update()

    def create_hidden(self):
        return torch.zeros(1, self.config.hidden[0]).double()

    def list_paths(self):
        """Each starts from the hidden states of the earlier rollout's path that it continues."""
        paths, started = [], set()
        for index, step in enumerate(self.steps):
            step["index"] = index
        for step in self.steps:
            last = None if step["place"] in started else self.last_steps.get(step["place"])
            started.add(step["place"])
            is_running = last and not (last["step"].terminated or last["step"].truncated)
            if is_running and np.array_equal(last["next"], step["now"]):
                step |= {("hidden", role): last["next_hidden", role] for role in (0, 1)}
            if "previous" not in step:
                paths.append([step])
                while paths[-1][-1]["follower"]:
                    paths[-1].append(paths[-1][-1]["follower"])
        is_continued = [("hidden", 0) in path[0] for path in paths]
        continued = sorted(compress(paths, is_continued), key=lambda path: path[0]["place"])
        return continued + [path for path in paths if ("hidden", 0) not in path[0]]

    def compute_outputs(self, role, inputs, rows, is_next=False):
        outputs, hidden, length = [], None, self.config.sequence_length
        for position, row in enumerate(rows):
            step = self.steps[row]
            is_linked = position % length and step.get("previous") is self.steps[rows[position - 1]]
            if is_next or not is_linked:
                hidden = step["next_hidden" if is_next else "hidden", role]
            output, hidden = self.networks[role](inputs[row : row + 1], hidden)
            outputs.append(output)
        return torch.cat(outputs)

    def minibatches(self, step_count):
        order, length = (
            [step["index"] for path in self.paths for step in path],
            self.config.sequence_length,
        )
        windows = [order[start : start + length] for start in range(0, step_count, length)]
        full_count, count = step_count // length, -(-step_count // self.config.batch_size)
        for epoch in range(self.config.epochs):
            draws = derive(self.key, len(self.returns), epoch, np.arange(full_count))
            shuffled = [windows[index] for index in draws.argsort()] + windows[full_count:]
            for part in range(count):
                selected = shuffled[
                    part * len(windows) // count : (part + 1) * len(windows) // count
                ]
                yield [row for window in selected for row in window]


@pytest.mark.parametrize(
    ("world_count", "options"),
    [
        (2, {"hidden": (20, 7, 18), "sequence_length": 6, "batch_size": 25, "rollout": 13}),
        (
            6,
            {
                "hidden": (16,),
                "sequence_length": 3,
                "batch_size": 99,
                "rollout": 13,
                "shared": False,
            },
        ),
    ],
)
def test_recurrent_update_matches_torch_across_resets(world_count, options):
    config, worlds = PPO(recurrent=True, epochs=2, **options), SyntheticWorlds(world_count, ACTIONS)
    ppos = config.join(worlds.seats)
    reference, initial_weights = TorchRecurrentPPO(config, ppos, 1), ppos.weights(1)
    for tick, (transition, _) in enumerate(worlds.life(ppos, 6 * config.rollout), 1):
        ppos.learn(transition)
        for index in zip(*np.nonzero(transition.present), strict=True):
            if config.shared or index[1] == 1:
                reference.hear(index, transition.part(index), None, None)
        if tick % config.rollout == 0:
            reference.update()
    reference.require_same_movement(initial_weights, ppos.weights(1), 1e-3)


def stack_frames(history, frame_count):
    return np.concatenate(([history[0]] * frame_count + history)[-frame_count:])


@pytest.mark.parametrize(
    "config",
    [
        PPO(recurrent=True, frame_stack=2, hidden=(20, 8), rollout=999),
        DQN(frame_stack=3, epsilon=0, shared=True),
    ],
    ids=["gru", "frames"],
)
def test_actions_follow_each_episode_through_absences_and_resets(config):
    worlds = SyntheticWorlds(3, ACTIONS)
    population = config.join(worlds.seats)
    population._policies["temperature"] = 0  # Greedy while it learns.
    histories, module = {}, population.to_torch()
    for transition, _ in worlds.life(population, 40):
        for index in zip(*np.nonzero(transition.present), strict=True):
            step = transition.part(index)
            history = histories.pop(index, [])
            if not (history and np.array_equal(history[-1], step.observations)):
                history = [step.observations]
            hidden = None
            for length in range(1, len(history) + 1):
                inputs = torch.tensor(stack_frames(history[:length], config.frame_stack)[None])
                outputs, hidden = (
                    module(inputs, hidden) if config.recurrent_width else (module(inputs), None)
                )
            assert step.actions == outputs.argmax()
            if not (step.terminated or step.truncated):
                histories[index] = [*history, step.next_observations]
        population.learn(transition)
        module = population.to_torch()


LEARNERS = {
    "gru": PPO(recurrent=True, hidden=(20, 8), rollout=10, batch_size=600),
    "ppo frames": PPO(frame_stack=3, rollout=10, shared=False),
    "dqn frames": DQN(frame_stack=2, hidden=(8,)),
}


@pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)
def test_policy_with_memory_resumes_and_loads_exactly(learner, tmp_path):
    game = SMALL.replace(max_cycles=17)
    first, second = (Training(game, learner, seed=0, n_worlds=30, window=10) for _ in range(2))
    first.run(24).checkpoint().write(tmp_path / "checkpoint")
    second.restore(Record.read(tmp_path / "checkpoint"))
    with thread_limit(1):
        list(second.play(26))
    np.testing.assert_equal(second.checkpoint().arrays, first.run(26).checkpoint().arrays)
    first.trained().save(tmp_path / "agents")
    # A population of other worlds is called from Python, and is given no outcomes.
    foreign = Training(game, first.trained(), seed=1).population()
    expected = evaluate(game, load(tmp_path / "agents"), 40, seed=1).observations
    np.testing.assert_equal(evaluate(game, foreign, 40, seed=1).observations, expected)


def test_wider_and_deeper_child_computes_what_its_recurrent_parent_does():
    parent = train(SMALL, LEARNERS["gru"], 20, seed=0).population()
    child = Training(SMALL, PPO(recurrent=True, hidden=(33, 12, 12)), seed=1).population()
    child.inherit({0: parent.inherited_state(range(1))[0]})
    modules, states = [parent.to_torch(), child.to_torch()], [None, None]
    for observations in torch.rand(5, 2, 36):
        outputs, states = zip(
            *map(torch.nn.Module.__call__, modules, [observations] * 2, states), strict=True
        )
        torch.testing.assert_close(*outputs)


@pytest.mark.parametrize("learner", [PPO(recurrent=True), DQN()], ids=["gru", "dqn"])
def test_policies_with_memory_evolve_their_widths_and_frame_counts(learner):
    genes = [
        Gene(name=name, low=1, high=5, step=2, integer=True) for name in ("first_width", "layers")
    ]
    genes[1] = genes[1].replace(low=2)
    genes.append(Gene(name="frame_stack", low=1, high=3, step=1, integer=True, rate=0.5))
    config = Evolution(game=SMALL, learner=learner, genes=genes, generations=3, ticks=16)
    table = evolve(config.replace(inherit_weights=True)).table
    assert table.frame_stack.nunique() > 1
    assert np.isfinite(table.fitness).all()


def test_newborn_starts_with_an_empty_memory():
    mouse = Species(
        n_start=8, n_most=12, breeding_energy=0.5, living_cost=0.05, eats={"grass": 0.5}
    )
    game = Ecosystem(world_size=5, regrowth=0.05, animals={"mouse": mouse})
    training = Training(game, PPO(recurrent=True, hidden=(20, 8), rollout=10), seed=0, n_worlds=6)
    is_newborn, has_died = np.zeros((2, 6, 12), bool)
    reused_count, buffers = 0, training.worlds.buffers
    for _ in range(60):
        observations, module = training.observations, training.population().to_torch()
        training.run(1)
        expected = module(torch.tensor(observations[is_newborn]))[1].detach()
        hidden = training.population().state()["episode/hidden"][0, ..., :20]
        np.testing.assert_allclose(hidden[is_newborn], expected, atol=1e-5)
        reused_count += (is_newborn & has_died).sum()
        is_newborn, has_died = buffers.born.copy(), has_died | buffers.terminated
    assert reused_count > 5


class Accumulator(torch.nn.Linear):
    total = 0

    def forward(self, inputs):
        self.total = self.total + inputs.mean()
        return super().forward(inputs + self.total)


class LastOutput(torch.nn.GRU):
    def forward(self, inputs):
        outputs = super().forward(inputs)[0]
        return outputs[:, -1] if inputs.ndim == 3 else outputs


def create_torch_gru(shape, output_count):
    return LastOutput(shape[-1], output_count, batch_first=True)


def test_stateful_module_is_given_frames_or_refused():
    with pytest.raises(ConfigError, match="keeps state between calls"):
        Training(SMALL, PPO(network=lambda shape, count: Accumulator(*shape, count)))
    with pytest.raises(ConfigError, match="mixes the rows of a batch"):
        Training(SMALL, DQN(network=create_torch_gru))
    with pytest.raises(ConfigError, match="returned a tuple"):
        Training(SMALL, PPO(network=lambda shape, count: torch.nn.GRU(*shape, count)))
    with pytest.raises(ConfigError, match="needs the compiled network"):
        PPO(recurrent=True, network=create_torch_gru)
    training = train(SMALL, PPO(network=create_torch_gru, frame_stack=3, rollout=4), 4, seed=0)
    assert training.population().state()["n_updates"].all()
