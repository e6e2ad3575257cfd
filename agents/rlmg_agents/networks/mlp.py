"""Forward pass, backward pass and Adam for ReLU perceptrons of any shapes, in compiled code.

A layer is stored as ``[inputs + 1, padded(outputs)]``, the last row being its bias. Padding is
zero and stays zero. All layers of all networks lie end to end in the rows of `Store.numbers`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.executor import Span
from rlmg_envs.compiled.jit import as_int, inline, subroutine
from rlmg_envs.compiled.lanes import LANES, absolute, convert, lane_numbers, sqrt, where
from rlmg_envs.compiled.matmul import ADDED, BIASED, BIASED_RELU, PLAIN, multiply
from rlmg_envs.compiled.memory import (
    COLUMNS,
    get,
    load,
    load_first,
    prefetch,
    put,
    store,
    transpose,
)
from rlmg_envs.compiled.stages import StageKernel

WEIGHTS, MEAN, VARIANCE, TARGET = range(4)
BETA1, BETA2, ADAM_EPSILON = 0.9, 0.999, 1e-8
_FEW_OUTPUTS = 4
BLOCK = 64
"""Rows that go through a network together, few enough to stay in the nearest cache."""


class Store(NamedTuple):
    numbers: Array
    """``[part, ...]``: weights, Adam's two moments, and any target weights."""
    layers: Array
    """``[layer, 4]``: where it starts, its inputs, its outputs, and where its gradient starts.

    A gradient has a gap after each layer, as a product writes whole lanes of rows.
    """
    spans: Array
    """``[network, 2]``: the start and end of each network's rows of ``layers``."""


class Workspace(NamedTuple):
    """One thread's buffers. They are flat, and hold rows that are padded to whole lanes."""

    inputs: Array
    outputs: Array
    activations: Array
    """``[layer, ...]``. The last two are spare."""
    turned: Array
    """A network's layers, transposed."""


@inline
def whole_lanes(count: int) -> int:
    return (count + LANES - 1) & -LANES


@inline
def layers_of(nets: Store, network: int) -> slice:
    return slice(nets.spans[network, 0], nets.spans[network, 1])


@inline
def extent(layer: Array) -> int:
    """How many numbers a layer takes up."""
    return as_int((layer[1] + 1) * whole_lanes(layer[2]))


@inline
def copy_row(source: Array, start: int, count: int, target: Array, row: int) -> None:
    first = row * whole_lanes(count)
    for done in range(0, count, LANES):
        store(target, first + done, load_first(source, start + done, count - done))


@inline
def fetch(source: Array, start: int, count: int) -> None:
    for offset in range(0, count + LANES - 1, LANES):
        prefetch(source, start + min(offset, count - 1))


@subroutine
def forward(
    weights: Array, layers: Array, inputs: Array, n_rows: int, activations: Array, outputs: Array
) -> None:
    source = inputs
    for depth in range(len(layers)):
        start, n_in, n_out = layers[depth, 0], layers[depth, 1], layers[depth, 2]
        is_last = depth == len(layers) - 1
        out = outputs if is_last else activations[depth]
        shape, ending = (n_rows, n_in, whole_lanes(n_out)), BIASED if is_last else BIASED_RELU
        multiply(source, whole_lanes(n_in), as_int(1), weights[start:], out, shape, ending)
        source = out


@subroutine
def turn(weights: Array, layers: Array, transposed: Array) -> None:
    """Transpose all layers but the first, for `backward`."""
    for depth in range(len(layers) - 1, 0, -1):
        start, n_in, n_out = layers[depth, 0], layers[depth, 1], layers[depth, 2]
        wide_in, wide_out = whole_lanes(n_in), whole_lanes(n_out)
        for row in range(0, n_in, LANES):
            # Rows past the last repeat the bias; the ReLU drops them, as their inputs are 0.
            rows = lane_numbers() + row
            starts = start + where(rows < n_in, rows, n_in) * wide_out
            for column in range(0, n_out, COLUMNS):
                transpose(weights, starts + column, transposed, column * wide_in + row, wide_in)
        transposed = transposed[wide_in * wide_out :]


@inline
def _compute_weight_gradients(
    layer: Array, inputs: Array, errors: Array, n_rows: int, scratch: Any, adds: int
) -> None:
    (gradients, spare), n_in, n_out, one = scratch, layer[1], layer[2], as_int(1)
    wide_in, wide_out = whole_lanes(n_in), whole_lanes(n_out)
    if n_out > _FEW_OUTPUTS:
        ending = ADDED if adds else PLAIN
        multiply(inputs, one, wide_in, errors, gradients, (n_in, n_rows, wide_out), ending)
        return
    # A few outputs would leave most lanes idle, so the product is taken the other way round.
    multiply(errors, one, wide_out, inputs, spare, (n_out, n_rows, wide_in), as_int(PLAIN))
    for row in range(n_in):
        total = load(gradients, row * LANES) if adds else convert(0, np.float32)
        for output in range(n_out):
            total += where(
                lane_numbers() == output, get(spare, output * wide_in + row), np.float32(0)
            )
        store(gradients, row * LANES, total)


@subroutine
def backward(layers: Array, workspace: Workspace, n_rows: int, gradient: Array, adds: int) -> None:
    """Carry a gradient in the outputs back through the last `forward`, whose activations it spoils.

    The weights' gradient is written to ``gradient``, or added to it.
    """
    errors, transposed = workspace.outputs, workspace.turned
    totals, output_gradient = workspace.activations[-2], workspace.activations[-1]
    for depth in range(len(layers) - 1, -1, -1):
        n_in, n_out, gradients = layers[depth, 1], layers[depth, 2], gradient[layers[depth, 3] :]
        wide_in, wide_out, is_last = whole_lanes(n_in), whole_lanes(n_out), depth == len(layers) - 1
        inputs = workspace.activations[depth - 1] if depth else workspace.inputs
        biases = gradients[n_in * wide_out :]
        for column in range(0, wide_out, LANES):
            total = load(biases, column) if adds else convert(0, np.float32)
            for offset in range(column, n_rows * wide_out, wide_out):
                error = load(errors, offset)
                if not is_last:  # Back through the ReLU, whose outputs make way for its errors.
                    error = where(error <= 0.0, 0.0, load(output_gradient, offset))
                    store(errors, offset, error)
                total += error
            store(totals, column, total)
        _compute_weight_gradients(
            layers[depth], inputs, errors, n_rows, (gradients, output_gradient), adds
        )
        # Only now, as the product may write past its rows.
        for column in range(0, wide_out, LANES):
            store(biases, column, load(totals, column))
        if depth:
            shape = n_rows, n_out, wide_in
            multiply(errors, wide_out, as_int(1), transposed, output_gradient, shape, as_int(PLAIN))
            errors, transposed = inputs, transposed[wide_in * wide_out :]


@subroutine
def adam(numbers: Array, layers: Array, gradient: Array, learning_rate: float, step: int) -> None:
    """Take a network's ``step``-th step, counting from 1."""
    weights, means, variances = numbers[WEIGHTS], numbers[MEAN], numbers[VARIANCE]
    rate = learning_rate / (1 - math.pow(BETA1, float(step)))
    scale = 1 / math.sqrt(1 - math.pow(BETA2, float(step)))
    for depth in range(len(layers)):
        start, offset = layers[depth, 0], layers[depth, 3] - layers[depth, 0]
        for index in range(start, start + extent(layers[depth]), LANES):
            slope = load(gradient, index + offset)
            mean = load(means, index) * BETA1 + slope * (1 - BETA1)
            variance = load(variances, index) * BETA2 + slope * slope * (1 - BETA2)
            # A dead unit's moments would decay into denormal numbers, which are very slow.
            mean = where(absolute(mean) < 1e-20, 0.0, mean)
            variance = where(variance < 1e-30, 0.0, variance)
            store(means, index, mean)
            store(variances, index, variance)
            change = mean * rate / (sqrt(variance) * scale + ADAM_EPSILON)
            store(weights, index, load(weights, index) - change)


class PredictState(NamedTuple):
    networks: Store
    workspaces: Any
    """A pool of `Workspace`."""
    tasks: Array
    """``[task, 4]``: a network, its first column of outputs, and up to `BLOCK` entries of `rows`."""
    rows: Array
    inputs: Array
    outputs: Array


@StageKernel
def predict(state: PredictState, span: Span) -> None:
    networks, workspace, tasks = state.networks, state.workspaces[span.thread], state.tasks
    inputs, outputs, task_count = state.inputs, state.outputs, len(tasks)
    share = -(-task_count // span.part_count)  # Rounded up, so a lone task is the leader's.
    for task in range(span.part * share, min((span.part + 1) * share, task_count)):
        column, start, stop = tasks[task, 1], tasks[task, 2], tasks[task, 3]
        layers, weights = (
            networks.layers[layers_of(networks, tasks[task, 0])],
            networks.numbers[WEIGHTS],
        )
        input_count, output_count = layers[0, 1], layers[-1, 2]
        for index in range(start, stop):
            first = get(state.rows, index) * inputs.shape[1]
            copy_row(inputs, first, input_count, workspace.inputs, index - start)
        for index in range(stop, min(2 * stop - start, len(state.rows))):
            fetch(inputs, get(state.rows, index) * inputs.shape[1], input_count)
        forward(
            weights,
            layers,
            workspace.inputs,
            stop - start,
            workspace.activations,
            workspace.outputs,
        )
        for index in range(start, stop):
            for output in range(output_count):
                value = get(workspace.outputs, (index - start) * whole_lanes(output_count) + output)
                put(outputs, get(state.rows, index) * outputs.shape[1] + column + output, value)
