"""Recurrent PPO: truncated backpropagation through time.

A rollout's paths are laid end to end and cut into *windows* of ``sequence_length`` steps, which are
shuffled in place of single steps. The first step of a window or a path takes the hidden state that
was computed when the rollout closed, and no gradient flows into that.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from rlmg_agents.networks import gru, mlp
from rlmg_agents.networks.backend import Networks
from rlmg_agents.networks.gru import HEAD, Recurrence
from rlmg_agents.networks.mlp import BLOCK, copy_row, fetch, whole_lanes
from rlmg_agents.networks.perceptrons import Perceptrons
from rlmg_agents.ppo.algorithm import N_ROWS, N_STEPS, loss_gradient
from rlmg_agents.ppo.distributions import Distribution
from rlmg_agents.ppo.rollout import Rollout
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.jit import aligned_zeros, as_int, inline, kernel
from rlmg_envs.compiled.lanes import LANES, convert, padded
from rlmg_envs.compiled.matmul import ADDED, PLAIN, multiply, multiply_dense
from rlmg_envs.compiled.memory import load, store
from rlmg_envs.compiled.program import Program
from rlmg_envs.compiled.rng import derive

_WINDOWS_PER_BLOCK = 16


class _Block(NamedTuple):
    """One thread's buffers for some windows, with a row for each step, in the order of time."""

    rows: Array
    """The rollout's row of each step."""
    is_linked: Array
    """Whether it continues the step before it in its window."""
    starts: Array
    """``[time + 1]``: the first step of each time."""
    inputs: Array
    gates: Array
    hidden_terms: Array
    hidden: Array
    next_hidden: Array
    gradient: Array
    """In `next_hidden`."""
    carried: Array
    """The gradient in the `hidden` of one time."""


@inline
def _forward(
    block: _Block, net: Any, workspace: Any, batch: Any, recurrence: Any, length: int
) -> None:
    """Run the GRU along the windows of ``length`` steps in ``batch``. Only the last may be shorter."""
    (weights, layers), (rows, picked), (stored, successors) = net, batch, recurrence
    unit_count, activations, count = layers[1, 1], workspace.activations, 0
    width, gate_width = whole_lanes(unit_count), whole_lanes(3 * unit_count)
    for time in range(length):
        start = count
        for index in range(time, len(picked), length):
            row, is_linked = (
                picked[index],
                time > 0 and successors[picked[index - 1]] == picked[index],
            )
            block.rows[count], block.is_linked[count] = row, is_linked
            copy_row(rows, row * rows.shape[1], layers[0, 1], block.inputs, count)
            fetch(rows, picked[min(index + 1, len(picked) - 1)] * rows.shape[1], rows.shape[1])
            if is_linked:
                earlier = block.starts[time - 1] + count - start
                copy_row(block.next_hidden, earlier * width, unit_count, block.hidden, count)
            else:
                copy_row(stored, row * stored.shape[1], unit_count, block.hidden, count)
            count += 1
        block.starts[time], block.starts[time + 1], row_count = start, count, count - start
        inputs, hidden = (
            block.inputs[start * whole_lanes(layers[0, 1]) :],
            block.hidden[start * width :],
        )
        gates, hidden_terms = (
            block.gates[start * gate_width :],
            block.hidden_terms[start * gate_width :],
        )
        mlp.forward(weights, layers[:1], inputs, row_count, activations, gates)
        next_hidden = block.next_hidden[start * width :]
        gru.advance(net, row_count, gates, hidden_terms, hidden, next_hidden)


@inline
def _backward(block: _Block, unit_count: int, transposed: Array, length: int) -> None:
    """Turn the gradient in each next hidden state into those in the input and hidden terms."""
    width, gate_width, carried = whole_lanes(unit_count), whole_lanes(3 * unit_count), block.carried
    for time in range(length - 1, -1, -1):
        start, stop = block.starts[time], block.starts[time + 1]
        later_count = block.starts[time + 2] - stop if time + 1 < length else 0
        for window in range(stop - start):
            is_linked = window < later_count and block.is_linked[stop + window]
            for offset in range(window * width, (window + 1) * width, LANES):
                total = load(block.gradient, start * width + offset)
                store(carried, offset, total + load(carried, offset) if is_linked else total)
        gates, hidden_terms = (
            block.gates[start * gate_width :],
            block.hidden_terms[start * gate_width :],
        )
        hidden = block.hidden[start * width :]
        gru.backpropagate_gates(unit_count, stop - start, gates, hidden_terms, hidden, carried)
        shape = stop - start if time else 0, 3 * unit_count, width
        multiply_dense(
            hidden_terms, gate_width, as_int(1), transposed, carried, shape, as_int(ADDED)
        )


@inline
def _add_hidden_weight_gradient(
    block: _Block, unit_count: int, row_count: int, gradient: Array, adds: bool
) -> None:
    """`mlp.backward` for the GRU's second layer, whose inputs have no zeros to skip."""
    width, gate_width = whole_lanes(unit_count), whole_lanes(3 * unit_count)
    shape, ending = (unit_count, row_count, gate_width), ADDED if adds else PLAIN
    multiply_dense(block.hidden, as_int(1), width, block.hidden_terms, gradient, shape, ending)
    for column in range(gate_width * unit_count, gate_width * (unit_count + 1), LANES):
        total = load(gradient, column) if adds else convert(0, np.float32)
        for offset in range(column % gate_width, row_count * gate_width, gate_width):
            total += load(block.hidden_terms, offset)
        store(gradient, column, total)


def add_sequence_gradient(
    sequences: Any, task: Any, net: Any, workspace: Any, batch: Any, results: Any
) -> None:
    """`updates.add_gradient` for a GRU. ``sequences`` is from `RecurrentRollout.create_scratch`."""
    (policy, index, role, share), (weights, layers), (rows, picked) = task, net, batch
    (gradient, scratch, sums), block = results, _Block(*sequences[2])
    recurrence = sequences[0][role, index], sequences[1][index]
    activations, transposed, head = workspace.activations, workspace.turned, layers[HEAD:]
    unit_count, width, length = layers[1, 1], whole_lanes(layers[1, 1]), policy.sequence_length
    outputs = workspace.outputs[: BLOCK * whole_lanes(layers[-1, 2])].reshape(BLOCK, -1)
    errors = activations[0] if len(head) > 1 else workspace.outputs  # Of the head's first layer.
    error_width, head_start = whole_lanes(head[0, 2]), 0
    for depth in range(1, len(head)):
        head_start += whole_lanes(head[depth, 1]) * whole_lanes(head[depth, 2])
    head_transposed = transposed[head_start:]
    mlp.turn(weights, layers, transposed)
    for first in range(0, len(picked), _WINDOWS_PER_BLOCK * length):
        steps = picked[first : first + _WINDOWS_PER_BLOCK * length]
        _forward(block, net, workspace, (rows, steps), recurrence, length)
        for start in range(0, len(steps), BLOCK):
            count, inputs = min(BLOCK, len(steps) - start), block.next_hidden[start * width :]
            mlp.forward(weights, head, inputs, count, activations, workspace.outputs)
            selected = rows, block.rows[start : start + count]
            loss_gradient(policy, role, selected, share, outputs, scratch, sums)
            buffers = mlp.Workspace(inputs, workspace.outputs, activations, transposed)
            mlp.backward(head, buffers, count, gradient, first + start)
            target, shape = block.gradient[start * width :], (count, head[0, 2], width)
            multiply(errors, error_width, as_int(1), head_transposed, target, shape, as_int(PLAIN))
        _backward(block, unit_count, head_transposed[width * error_width :], length)
        buffers = mlp.Workspace(block.inputs, block.gates, activations, transposed)
        mlp.backward(layers[:1], buffers, len(steps), gradient, first)
        _add_hidden_weight_gradient(
            block, unit_count, len(steps), gradient[layers[1, 3] :], first > 0
        )


@kernel
def _list_paths(successors: Array, first_rows: Array, steps: Array) -> None:
    """Fill ``steps`` with the row before each step, path by path."""
    count = 0
    for row in first_rows:
        while successors[row] < len(successors) - 1:
            steps[count], row, count = row, successors[row], count + 1


class RecurrentRollout(Rollout):
    """A rollout with the hidden states of both networks, each with ``unit_count`` units.

    An unfinished path's last row is the next rollout's first, and takes its hidden states along.
    """

    def __init__(
        self, policies: Array, distribution: Distribution, length: int, unit_count: int
    ) -> None:
        seat_count = len(distribution.choices) * int(policies["n_seats"].max())
        # The last row takes the hidden state after the end of a path.
        super().__init__(policies, distribution, length, seat_count + 1)
        shape = 2, *self._rows.shape[:2], padded(unit_count)
        require_memory(4 * int(np.prod(shape)), "the hidden states", "lower rollout or hidden[0]")
        self._hidden, self._unit_count = aligned_zeros(shape, np.float32), unit_count
        self._successors = np.zeros(shape[1:3], np.int64)
        self._initial_hidden = np.zeros_like(self._hidden[:, :, :seat_count])

    def create_scratch(self) -> tuple[Array, Array, tuple[Array, ...]]:
        length, unit_count = int(self._policies["sequence_length"].max()), self._unit_count
        row_count = _WINDOWS_PER_BLOCK * length + LANES
        widths = int(self._policies["choice_start"][0]), *[3 * unit_count] * 2, *[unit_count] * 4
        indices = (np.zeros(row_count, np.int64) for _ in range(3))
        buffers = (aligned_zeros(row_count * padded(width), np.float32) for width in widths)
        return self._hidden, self._successors, (*indices, *buffers)

    def close(
        self, networks: Networks, statistics: Array, clock: Array
    ) -> tuple[Array, Array, Array]:
        counts, last_rows = self._counts.copy(), self._last_rows.copy()
        unfinished = []
        for index, (first, seat_count) in enumerate(self._policies[["first_seat", "n_seats"]]):
            befores, afters = self._steps[index, :, : counts[index, N_STEPS]]
            self._successors[index] = self._successors.shape[1] - 1
            self._successors[index, befores] = afters
            self._hidden[:, index, : counts[index, N_ROWS]] = 0
            seats = last_rows[:, first : first + seat_count]
            ends = seats[seats >= 0]
            unfinished.append((ends, self._rows[index, ends]))
            seats[seats >= 0] = np.arange(len(ends))
        self._hidden[:, :, : self._initial_hidden.shape[2]] = self._initial_hidden
        result = super().close(networks, statistics, clock)
        self._last_rows[:], self._initial_hidden[:] = last_rows, 0
        for index, (ends, rows) in enumerate(unfinished):
            self._rows[index, : len(ends)], self._counts[index, N_ROWS] = rows, len(ends)
            self._initial_hidden[:, index, : len(ends)] = self._hidden[:, index, ends]
            self._shuffle_windows(index, counts[index, N_STEPS])
        return result

    def arrays(self) -> dict[str, Array]:
        return super().arrays() | {"initial_hidden": self._initial_hidden}

    def _predict_rows(self, networks: Networks, row_counts: dict[int, int], clock: Array) -> None:
        policy_count, capacity = self._successors.shape
        successors = self._successors + capacity * np.arange(policy_count)[:, None]
        hidden = self._hidden.reshape(2, policy_count * capacity, -1)
        recurrence, jobs = Recurrence(hidden, successors.ravel()), self._list_jobs(row_counts)
        arrays = self._rows, self._outputs, clock
        stage = gru.create_predict_stage(cast(Perceptrons, networks), jobs, arrays, recurrence)
        Program([stage], np.zeros(1, bool), 1).run()

    def _shuffle_windows(self, index: int, step_count: int) -> None:
        policy, steps = self._policies[index], np.empty(step_count, np.int64)
        befores, afters = self._steps[index, :, :step_count]
        _list_paths(self._successors[index], np.sort(befores[~np.isin(befores, afters)]), steps)
        window_count, length = step_count // policy["sequence_length"], policy["sequence_length"]
        windows = steps[: window_count * length].reshape(-1, length)
        for epoch, order in enumerate(self._orders[index, : policy["epochs"]]):
            draws = derive(
                policy["key"][None], policy["n_rollouts"], epoch, np.arange(window_count)
            )
            order[:step_count] = np.append(windows[draws.argsort()], steps[windows.size :])
