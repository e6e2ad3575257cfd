"""The gradient steps on a prepared rollout."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba.types import NoneType

from rlmg_agents.networks import mlp
from rlmg_agents.networks.mlp import BLOCK, WEIGHTS, copy_row, fetch, whole_lanes
from rlmg_agents.networks.perceptrons import Perceptrons
from rlmg_agents.ppo.algorithm import ACTOR, CRITIC, METRICS, loss_gradient
from rlmg_agents.ppo.distributions import Distribution, Scratch
from rlmg_agents.ppo.recurrence import add_sequence_gradient
from rlmg_agents.ppo.rollout import Rollout
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.atomics import LINE
from rlmg_envs.compiled.jit import aligned_zeros, either, inline, kernel
from rlmg_envs.compiled.lanes import LANES, convert, lane_sum
from rlmg_envs.compiled.memory import load, store
from rlmg_envs.compiled.relay import finishes_stage, make_relay, next_piece, open_stage
from rlmg_envs.compiled.rng import derive
from rlmg_envs.compiled.threads import ScratchPool, begin, claim, threads_for

Finish: TypeAlias = Callable[[], Array]
"""Completes an update, and returns the summed metrics, ``[policy, metric]``."""

# A minibatch is cut into pieces by its size alone, and their gradients are added in order. So the
# result is the same whichever threads take them.
_PIECE_ROWS, _MOST_PIECES = 256, 64
_MICROSECONDS_PER_TIMEOUT = 40  # Of estimated work, which a slow processor takes far longer for.


@inline
def _share(step_count: int, part: int, part_count: int, length: int) -> slice:
    """Return one of ``part_count`` parts of ``step_count`` steps, in whole windows of ``length``."""
    count = -(-step_count // length)
    stop = (part + 1) * count // part_count * length
    return slice(part * count // part_count * length, min(stop, step_count))


def _add_step_gradient(
    sequences: None, task: Any, net: Any, workspace: Any, batch: Any, results: Any
) -> None:
    (policy, _, role, share), (weights, layers), (rows, picked) = task, net, batch
    gradient, scratch, sums = results
    width, n_in, hidden = rows.shape[1], layers[0, 1], workspace.activations
    outputs = workspace.outputs[: BLOCK * whole_lanes(layers[-1, 2])].reshape(BLOCK, -1)
    mlp.turn(weights, layers, workspace.turned)
    for first in range(0, len(picked), BLOCK):
        block = picked[first : first + BLOCK]
        for position, row in enumerate(block):
            copy_row(rows, row * width, n_in, workspace.inputs, position)
        for row in picked[first + BLOCK : first + 2 * BLOCK]:
            fetch(rows, row * width, width)
        mlp.forward(weights, layers, workspace.inputs, len(block), hidden, workspace.outputs)
        loss_gradient(policy, role, (rows, block), share, outputs, scratch, sums)
        mlp.backward(layers, workspace, len(block), gradient, first)


add_gradient = either(NoneType, _add_step_gradient, add_sequence_gradient)
"""Write the gradient of the loss on ``batch`` to ``results``, and add to its metrics."""


@inline
def _combine(gradients: Array, longest: float) -> None:
    """Add all into the first, and cut it to a norm."""
    total, squares = gradients[0], convert(0, np.float32)
    for offset in range(0, len(total), LANES):
        slope = load(total, offset)
        for piece in range(1, len(gradients)):
            slope += load(gradients, piece * len(total) + offset)
        store(total, offset, slope)
        squares += slope * slope
    scale = longest / (math.sqrt(lane_sum(squares)) + 1e-6)
    for offset in range(0, len(total) if scale < 1 else 0, LANES):
        store(total, offset, load(total, offset) * scale)


@kernel
def _learn(
    queue: Array, thread: int, scratch: Any, arrays: Any, role: int, rollout: Any, shared: Any
) -> None:
    """Each policy is a chain of minibatches. A thread takes whole chains, and then helps others."""
    workspace, loss_scratch, nets = mlp.Workspace(*scratch[0]), scratch[1], mlp.Store(*arrays)
    (policies, rows, orders, plans), (relay, gradients, sums), n_helped = rollout, shared, 0
    while n_helped < len(policies):
        index = -1 if n_helped else claim(queue, thread, len(policies))
        if index < 0:
            index, n_helped = (thread + n_helped) % len(policies), n_helped + 1
        policy, layers = policies[index], nets.layers[mlp.layers_of(nets, 2 * index + role)]
        net, timeout_count = (nets.numbers[WEIGHTS], layers), 0
        n_steps, n_batches, n_pieces, maximum_timeouts = plans[index]
        while timeout_count <= maximum_timeouts:
            task = next_piece(relay[index], policy.epochs * n_batches, n_pieces)
            timeout_count = timeout_count + 1 if task < 0 else 0
            if task < 0:
                continue
            stage, piece = divmod(task, n_pieces)
            epoch, minibatch = divmod(stage, n_batches)
            length = policy.sequence_length
            picked = orders[index, epoch][_share(n_steps, minibatch, n_batches, length)]
            batch = rows[index], picked[_share(len(picked), piece, n_pieces, length)]
            results = gradients[index, piece], loss_scratch, sums[index, piece]
            add_gradient(
                scratch[2], (policy, index, role, 1 / len(picked)), net, workspace, batch, results
            )
            if finishes_stage(relay[index], n_pieces):
                _combine(gradients[index][:n_pieces], policy.max_grad_norm)
                step = policy.n_updates + stage + 1
                mlp.adam(nets.numbers, layers, gradients[index, 0], policy.learning_rate, step)
                open_stage(relay[index])


def _n_pieces(batch_sizes: Array) -> Array:
    return np.asarray(np.clip(batch_sizes // _PIECE_ROWS, 1, _MOST_PIECES))


class CompiledUpdates:
    """On all cores, even for a single policy.

    The next rollout needs only the actors, so the critics go on learning on other cores meanwhile.
    """

    def __init__(self, networks: Perceptrons, policies: Array, rollout: Rollout) -> None:
        self._networks, self._policies, self._rollout = networks, policies, rollout
        shape = (
            2,
            len(policies),
            int(_n_pieces(policies["batch_size"]).max()),
            networks.gradient_size,
        )
        require_memory(
            4 * math.prod(shape), "the gradients", "use narrower layers or a smaller batch"
        )
        self._gradients = aligned_zeros(shape, np.float32)
        self._scratches = ScratchPool(self._make_scratch), ScratchPool(self._make_scratch)

    def __call__(self, rows: Array, orders: Array, n_steps: Array, n_batches: Array) -> Finish:
        networks, policies = self._networks, self._policies.copy()
        n_pieces = _n_pieces(n_steps // np.maximum(n_batches, 1))
        # A thread that gave up before another's piece was done would leave the rest to that one.
        piece_microseconds = 3 * _PIECE_ROWS * networks.microseconds[ACTOR::2]
        timeout_counts = (piece_microseconds / _MICROSECONDS_PER_TIMEOUT).astype(np.int64)
        plans = np.column_stack([n_steps, n_batches, n_pieces, timeout_counts])
        rollout = policies, rows, orders, plans
        sums = aligned_zeros((*self._gradients.shape[:3], LINE), np.float64)
        n_tasks, passes = int(n_pieces.sum()), 3 * n_steps * policies["epochs"]
        times = (passes @ networks.microseconds.reshape(-1, 2)).tolist()

        def start(role: int, n_threads: int) -> Callable[[], None]:
            scratch = self._scratches[role].take(threads_for(n_threads, times[role]))
            shared = make_relay(len(policies)), self._gradients[role], sums[role]
            return begin(_learn, scratch, networks.store[:], role, rollout, shared)

        def finish() -> Array:
            finish_critics()
            return np.asarray(sums.sum(axis=(0, 2))[:, : len(METRICS)])

        has_spare_cores = threads_for(n_tasks + 1, times[ACTOR]) > n_tasks
        if not has_spare_cores:
            start(ACTOR, n_tasks)()
        finish_critics = start(CRITIC, n_tasks + 1)
        if has_spare_cores:
            start(ACTOR, n_tasks)()
        return finish

    def _make_scratch(self) -> tuple[Any, ...]:
        loss_scratch = self._rollout.distribution.create_scratch()
        return self._networks.make_workspace()[:], loss_scratch, self._rollout.create_scratch()


@kernel
def _compute_gradient(
    policy: Any, role: int, batch: Any, share: float, outputs: Array, scratch: Scratch, sums: Array
) -> None:
    loss_gradient(policy, role, batch, share, outputs, scratch, sums)


class AutogradUpdates:
    """The same steps for `Modules`, one network after another."""

    def __init__(self, networks: Any, policies: Array, distribution: Distribution) -> None:
        self._modules, self._policies = networks.modules, policies
        self._scratch = distribution.create_scratch()

    def __call__(self, rows: Array, orders: Array, n_steps: Array, n_batches: Array) -> Finish:
        sums = np.zeros((len(self._policies), len(METRICS)))
        for network, module in enumerate(self._modules):
            index, role = divmod(network, 2)
            policy, count = self._policies[index], n_batches[index]
            module.set_learning_rate(float(policy["learning_rate"]))
            ends = np.arange(1, count) * n_steps[index] // count
            seed = derive(np.array([module.seed], np.uint64), policy["n_rollouts"]).item()
            with module.own_randomness(seed):
                for order in orders[index, : policy["epochs"] if count else 0, : n_steps[index]]:
                    for picked in np.split(order, ends):
                        batch, share = (rows[index], picked), 1 / len(picked)
                        with module.descending(rows[index, picked], policy["max_grad_norm"]) as out:
                            _compute_gradient(
                                policy, role, batch, share, out, self._scratch, sums[index]
                            )
        return lambda: sums
