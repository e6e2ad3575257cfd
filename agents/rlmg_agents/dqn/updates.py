"""A tick's gradient steps, for each agent that has just stored a transition."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlmg_agents.dqn.algorithm import Batch, loss_gradient, make_batch, sample
from rlmg_agents.networks import mlp
from rlmg_agents.networks.mlp import TARGET, WEIGHTS, forward
from rlmg_agents.networks.perceptrons import Perceptrons
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.atomics import LINE
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import aligned_zeros, as_int, inline, kernel
from rlmg_envs.compiled.lanes import LANES, padded
from rlmg_envs.compiled.memory import flatten, load, store
from rlmg_envs.compiled.stages import Phase, Split, Stage, StageKernel
from rlmg_envs.compiled.threads import ScratchPool, claim


class _Scratch(NamedTuple):
    workspace: mlp.Workspace
    batch: Batch
    gradient: Array


class _UpdateState(NamedTuple):
    networks: mlp.Store
    scratch: Any
    """A pool of `_Scratch`."""
    agents: Array
    order: Array
    """The agents, costliest first, so that all threads finish together."""
    stores: tuple[Array, Array, Array]
    """All agents' memories, forbidden actions and statistics."""
    queue: Array


@inline
def _update_agent(state: _UpdateState, scratch: _Scratch, index: int) -> None:
    """One agent's gradient steps."""
    nets, stores, agent = state.networks, state.stores, state.agents[index]
    hidden, transposed = scratch.workspace.activations, scratch.workspace.turned
    batch, gradient = scratch.batch, scratch.gradient
    observations, values, live = batch.observations, batch.values, nets.numbers[WEIGHTS]
    inputs, outputs = flatten(observations), flatten(values)
    layers = nets.layers[mlp.layers_of(nets, index)]
    lagging = nets.numbers[TARGET if agent.target_period else WEIGHTS]
    size, part = agent.batch_size, mlp.whole_lanes(agent.batch_size)
    following, judged = inputs[part * observations.shape[1] :], outputs[part * values.shape[1] :]
    n_rows = part + size if agent.residual else size
    for _ in range(agent.gradient_steps):
        if agent.diverged or not agent.open_rows:
            break
        sample(agent, stores[0][index], stores[2][index], batch)
        if not agent.residual:
            forward(lagging, layers, following, size, hidden, judged)
        if agent.double:
            forward(live, layers, following, size, hidden, judged[part * values.shape[1] :])
        forward(live, layers, inputs, n_rows, hidden, outputs)
        loss_gradient(agent, stores[1][index], batch, layers[-1, 2])
        mlp.turn(live, layers, transposed)
        workspace = mlp.Workspace(inputs, outputs, hidden, transposed)
        mlp.backward(layers, workspace, n_rows, gradient, as_int(0))
        mlp.adam(nets.numbers, layers, gradient, agent.learning_rate, agent.n_updates)
        if agent.target_period and agent.n_updates % agent.target_period == 0:
            for offset in range(layers[0, 0], layers[-1, 0] + mlp.extent(layers[-1]), LANES):
                store(lagging, offset, load(live, offset))


@StageKernel
def _update_agents(state: _UpdateState, span: Span) -> None:
    while True:
        task = claim(state.queue[: span.part_count * LINE], span.part, len(state.agents))
        if task < 0:
            return
        _update_agent(state, state.scratch[span.thread], state.order[task])


@kernel
def _sample_batch(agent: Any, rows: Array, statistics: Array, batch: Batch) -> None:
    sample(agent, rows, statistics, batch)


@kernel
def _compute_gradient(agent: Any, forbidden: Array, batch: Batch, n_actions: int) -> None:
    loss_gradient(agent, forbidden, batch, n_actions)


class CompiledUpdates:
    """The threads share out the agents."""

    def __init__(self, networks: Perceptrons, agents: Array, n_inputs: int, n_actions: int) -> None:
        self._networks, self._agents = networks, agents
        self._batch_shape = int(agents["batch_size"].max()), n_inputs, n_actions
        self._costs = 4 * networks.microseconds * agents["batch_size"] * agents["gradient_steps"]
        self._scratch = ScratchPool(self._create_scratch)

    def create_stage(self, stores: tuple[Array, Array, Array], queue: Array) -> Stage:
        order = np.argsort(-self._costs, kind="stable")
        state = _UpdateState(
            self._networks.store, self._scratch, self._agents, order, stores, queue
        )
        split = Split.PARTS if len(order) > 1 else Split.NONE
        return Stage(_update_agents, Phase.LEARN, state, split, float(self._costs.sum()))

    def _create_scratch(self) -> _Scratch:
        gradient = aligned_zeros(self._networks.gradient_size, np.float32)
        return _Scratch(self._networks.make_workspace(), make_batch(*self._batch_shape), gradient)


class AutogradUpdates:
    """The same steps for `Modules`, one agent after another."""

    def __init__(self, networks: Any, agents: Array, n_inputs: int, n_actions: int) -> None:
        self._modules, self._agents, self._n_actions = networks.modules, agents, n_actions
        self._batch = make_batch(int(agents["batch_size"].max()), n_inputs, n_actions)

    def create_stage(self, stores: tuple[Array, Array, Array], queue: Array) -> Stage:
        return Stage(partial(self._update_agents, stores), Phase.LEARN, owner="torch")

    def _update_agents(self, stores: tuple[Array, Array, Array]) -> None:
        for agent, *agent_stores, module in zip(self._agents, *stores, self._modules, strict=True):
            for _ in range(agent["gradient_steps"]):
                if agent["open_rows"] and not agent["diverged"]:
                    with module.own_randomness(int(agent["key"]) ^ int(agent["n_updates"])):
                        self._step(agent, module, *agent_stores)

    def _step(
        self, agent: Any, module: Any, rows: Array, forbidden: Array, statistics: Array
    ) -> None:
        batch, size, period = self._batch, int(agent["batch_size"]), agent["target_period"]
        current, following, judged = np.arange(size) + padded(size) * np.arange(3)[:, None]
        observations, values = batch.observations, batch.values[:, : self._n_actions]
        _sample_batch(agent, rows, statistics, batch)
        module.set_learning_rate(float(agent["learning_rate"]))
        if agent["residual"]:
            current = np.r_[current, following]
        else:
            values[following] = module.predict(
                observations[following], "target" if period else "weights"
            )
        if agent["double"]:
            values[judged] = module.predict(observations[following])
        with module.descending(observations[current]) as outputs:
            values[current] = outputs
            _compute_gradient(agent, forbidden, batch, self._n_actions)
            outputs[:] = values[current]
        if period and agent["n_updates"] % period == 0:
            module.refresh_target()
