"""A gated recurrent unit (GRU) in front of a perceptron, in compiled code. As in torch::

    reset = sigmoid(input_reset + hidden_reset)
    update = sigmoid(input_update + hidden_update)
    candidate = tanh(input_candidate + reset * hidden_candidate)
    next hidden = (1 - update) * candidate + update * hidden

The ``input_`` terms are the outputs of a network's first `mlp` layer, and the ``hidden_`` terms those
of its second, each in that order. The remaining layers are the *head*, which reads the next hidden state.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from rlmg_agents.networks import mlp
from rlmg_agents.networks.backend import Job
from rlmg_agents.networks.mlp import BLOCK, copy_row, whole_lanes
from rlmg_agents.networks.perceptrons import Perceptrons
from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import as_int, inline, subroutine
from rlmg_envs.compiled.lanes import LANES, Lanes, fused, larger, smaller
from rlmg_envs.compiled.matmul import BIASED, multiply_dense
from rlmg_envs.compiled.memory import get, load, load_first, put, store, store_first
from rlmg_envs.compiled.stages import Stage, StageKernel

HEAD = 2
"""The index of the head's first layer."""


def _expand_tanh(depth: int) -> list[tuple[float, ...]]:
    """Return ``tanh(x) / x`` as a ratio of polynomials in ``x**2``, by Lambert's continued fraction."""
    numerator, denominator = Polynomial([1]), Polynomial([2 * depth - 1])
    for term in range(2 * depth - 3, 0, -2):
        numerator, denominator = denominator, term * denominator + Polynomial([0, 1]) * numerator
    return [tuple(part.coef[::-1] / denominator.coef[0]) for part in (numerator, denominator)]


_NUMERATOR, _DENOMINATOR = _expand_tanh(11)
_SATURATION = 7.0


@inline
def _tanh(values: Lanes) -> Lanes:
    """For float32 values, to 2e-6."""
    values = smaller(_SATURATION, larger(-_SATURATION, values))
    square = values * values
    numerator = fused(square, _NUMERATOR[0], _NUMERATOR[1])
    denominator = fused(square, _DENOMINATOR[0], _DENOMINATOR[1])
    for index in range(2, len(_NUMERATOR)):
        numerator = fused(numerator, square, _NUMERATOR[index])
        denominator = fused(denominator, square, _DENOMINATOR[index])
    return values * numerator / denominator


@inline
def _compute_gate(gates: Array, hidden_terms: Array, start: int, count: int) -> Lanes:
    total = load_first(gates, start, count) + load_first(hidden_terms, start, count)
    gate = fused(_tanh(total * 0.5), 0.5, 0.5)
    store_first(gates, start, count, gate)
    return gate


@subroutine
def advance(
    net: Any, row_count: int, gates: Array, hidden_terms: Array, hidden: Array, out: Array
) -> None:
    """Write the next ``hidden`` state to ``out``, and replace the input terms in ``gates`` by the gates.

    ``net`` is the network's weights and layers.
    """
    weights, unit_count = net[0][net[1][1, 0] :], net[1][1, 1]
    width, gate_width = whole_lanes(unit_count), whole_lanes(3 * unit_count)
    shape = row_count, unit_count, gate_width
    multiply_dense(hidden, width, as_int(1), weights, hidden_terms, shape, as_int(BIASED))
    for row in range(row_count):
        for unit in range(0, unit_count, LANES):
            start, count = row * gate_width + unit, unit_count - unit
            reset = _compute_gate(gates, hidden_terms, start, count)
            update = _compute_gate(gates, hidden_terms, start + unit_count, count)
            start += 2 * unit_count
            hidden_term = load_first(hidden_terms, start, count)
            candidate = _tanh(fused(reset, hidden_term, load_first(gates, start, count)))
            store_first(gates, start, count, candidate)
            offset = row * width + unit
            store(out, offset, fused(update, load(hidden, offset) - candidate, candidate))


@inline
def backpropagate_gates(
    unit_count: int,
    row_count: int,
    gates: Array,
    hidden_terms: Array,
    hidden: Array,
    gradient: Array,
) -> None:
    """The reverse of `advance`'s gates, for a ``gradient`` in the next hidden state.

    ``gates`` and ``hidden_terms`` become the gradients in the input terms and the hidden terms, and
    ``gradient`` the part of the gradient in ``hidden`` that bypasses those.
    """
    width, gate_width = whole_lanes(unit_count), whole_lanes(3 * unit_count)
    for row in range(row_count):
        for unit in range(0, unit_count, LANES):
            start, count, offset = row * gate_width + unit, unit_count - unit, row * width + unit
            middle, last = start + unit_count, start + 2 * unit_count
            reset, update = load_first(gates, start, count), load_first(gates, middle, count)
            candidate, total = load_first(gates, last, count), load(gradient, offset)
            blended = total * (1.0 - update)
            by_candidate = blended * (1.0 - candidate * candidate)
            by_update = blended * update * (load(hidden, offset) - candidate)
            by_reset = by_candidate * reset * (1.0 - reset) * load_first(hidden_terms, last, count)
            store_first(gates, start, count, by_reset)
            store_first(gates, middle, count, by_update)
            store_first(gates, last, count, by_candidate)
            store_first(hidden_terms, start, count, by_reset)
            store_first(hidden_terms, middle, count, by_update)
            store_first(hidden_terms, last, count, by_candidate * reset)
            store(gradient, offset, total * update)


class _PredictState(NamedTuple):
    base: mlp.PredictState
    hidden: Array
    successors: Array


@inline
def _predict_block(state: _PredictState, thread: int, task: int, rows: Array) -> None:
    base, network, row_count = state.base, state.base.tasks[task, 0], len(rows)
    workspace, weights = base.workspaces[thread], base.networks.numbers[mlp.WEIGHTS]
    layers = base.networks.layers[mlp.layers_of(base.networks, network)]
    inputs, activations, outputs = workspace.inputs, workspace.activations, workspace.outputs
    gates, hidden_terms, previous = activations[-1], activations[-2], activations[-3]
    hidden, unit_count = state.hidden[network % len(state.hidden)], layers[1, 1]
    for index, row in enumerate(rows):
        copy_row(base.inputs, row * base.inputs.shape[1], layers[0, 1], inputs, index)
        copy_row(hidden, row * hidden.shape[1], unit_count, previous, index)
    mlp.forward(weights, layers[:1], inputs, row_count, activations, gates)
    advance((weights, layers), row_count, gates, hidden_terms, previous, inputs)
    mlp.forward(weights, layers[HEAD:], inputs, row_count, activations, outputs)
    for index, row in enumerate(rows):
        successor = hidden[get(state.successors, row)]
        copy_row(inputs, index * whole_lanes(unit_count), unit_count, successor, as_int(0))
        for output in range(layers[-1, 2]):
            value = get(outputs, index * whole_lanes(layers[-1, 2]) + output)
            put(base.outputs, row * base.outputs.shape[1] + base.tasks[task, 1] + output, value)


@StageKernel
def _predict(state: _PredictState, span: Span) -> None:
    tasks, rows = state.base.tasks, state.base.rows
    share = -(-len(tasks) // span.part_count)
    for task in range(span.part * share, min((span.part + 1) * share, len(tasks))):
        start = stop = tasks[task, 2]
        while start < tasks[task, 3]:
            # A block ends before the first row whose hidden state it computes.
            limit = get(state.successors, get(rows, start))
            while stop < min(start + BLOCK, tasks[task, 3]) and get(rows, stop) < limit:
                limit, stop = min(limit, get(state.successors, get(rows, stop))), stop + 1
            _predict_block(state, span.thread, task, rows[start:stop])
            start = stop


class Recurrence(NamedTuple):
    """The hidden states that go with some rows of inputs."""

    hidden: Array
    """``[role, row, padded unit]``: the state before each row. A network's role is its index, wrapped."""
    successors: Array
    """``[row]``: the later row of `hidden` that takes the state after it."""


def create_predict_stage(
    networks: Perceptrons,
    jobs: Sequence[Job],
    arrays: tuple[Array, Array, Array],
    recurrence: Recurrence,
) -> Stage:
    """`Networks.create_predict_stage` for GRUs. ``arrays`` are its inputs, outputs and clock.

    Each job's rows must ascend.
    """
    is_chained = any(recurrence.successors[rows].min() <= rows[-1] for _, rows, _ in jobs)
    task_size = len(recurrence.successors) if is_chained else BLOCK
    stage = networks.create_predict_stage(jobs, *arrays, task_size)
    base = mlp.PredictState._make(stage.state or ())
    return replace(stage, function=_predict, state=_PredictState(base, *recurrence))


def create_initial_weights(
    input_count: int, unit_count: int, random: np.random.Generator
) -> dict[str, Array]:
    """Return a GRU's state dict, with He's scale for the inputs and unit gain for the hidden state."""
    weights = {}
    for suffix, count, gain in ("ih", input_count, 6), ("hh", unit_count, 3):
        values = random.uniform(-1, 1, (3 * unit_count, count)) * np.sqrt(gain / count)
        weights[f"gru.weight_{suffix}"] = values.astype(np.float32)
        weights[f"gru.bias_{suffix}"] = np.zeros(3 * unit_count, np.float32)
    return weights
