"""The compiled backend: ReLU perceptrons on the CPU, shared out over threads."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rlmg_agents.networks import mlp
from rlmg_agents.networks.backend import PARTS, Job, NetworkSpec
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.limits import require_memory
from rlmg_envs.compiled.jit import aligned_zeros
from rlmg_envs.compiled.lanes import padded
from rlmg_envs.compiled.stages import Phase, Split, Stage
from rlmg_envs.compiled.threads import MAX_THREADS, ScratchPool

_PRODUCTS_PER_MICROSECOND = 80_000


def initial_weights(widths: Sequence[int], random: np.random.Generator) -> dict[str, Array]:
    """An MLP's state dict, uniform within 1 / sqrt(inputs) as in torch."""
    weights = {}
    for depth, (n_in, n_out) in enumerate(pairwise(widths)):
        for name, shape in ("weight", (n_out, n_in)), ("bias", (n_out,)):
            values = random.uniform(-1, 1, shape) / np.sqrt(n_in)
            weights[f"{2 * depth}.{name}"] = values.astype(np.float32)
    return weights


def _list_layers(spec: NetworkSpec) -> list[tuple[int, int]]:
    """Return the inputs and outputs of each layer. A GRU is two layers, as `gru` describes."""
    layers = list(pairwise(spec.config.widths(math.prod(spec.shape), spec.n_outputs)))
    if width := spec.config.recurrent_width:
        layers[:1] = [(layers[0][0], 3 * width), (width, 3 * width)]
    return layers


def _starts(lengths: list[int]) -> Array:
    return np.cumsum([0, *lengths[:-1]])


def _lengths(layers: list[tuple[int, int]]) -> list[int]:
    return [(n_in + 1) * padded(n_out) for n_in, n_out in layers]


def _count_gradients(layers: list[tuple[int, int]]) -> list[int]:
    return [max(n_in + 1, padded(n_in)) * padded(n_out) for n_in, n_out in layers]


class Perceptrons:
    """`Networks` for the kernels of `mlp`, which may take up to ``n_rows`` rows at once."""

    def __init__(self, specs: Sequence[NetworkSpec], targets: bool, n_rows: int) -> None:
        shapes = list(map(_list_layers, specs))
        self._has_gru = [bool(spec.config.recurrent_width) for spec in specs]
        layers = [layer for shape in shapes for layer in shape]
        lengths, gradients = _lengths(layers), [_count_gradients(shape) for shape in shapes]
        self.gradient_size = max(map(sum, gradients))
        self._buffer = padded(max(mlp.BLOCK, n_rows)) * padded(max(map(max, layers)))
        self._depth = max(map(len, shapes)) + 1
        self._transposed = max(sum(padded(a) * padded(b) for a, b in shape[1:]) for shape in shapes)
        buffers = (self._depth + 2) * self._buffer + self._transposed + self.gradient_size
        require_memory(
            24 * sum(lengths) + 4 * MAX_THREADS * buffers,
            f"{len(shapes):,} networks with {sum(lengths):,} parameters",
            "use narrower layers, a smaller batch or fewer agents",
        )
        self.store = mlp.Store(
            numbers=aligned_zeros((len(PARTS) - (not targets), sum(lengths)), np.float32),
            layers=np.column_stack(
                [_starts(lengths), layers, np.hstack([*map(_starts, gradients)])]
            ),
            spans=np.array(list(pairwise(np.cumsum([0, *map(len, shapes)])))),
        )
        self._first_shapes = shapes
        products = [sum((n_in + 1) * n_out for n_in, n_out in shape) for shape in shapes]
        self.microseconds = np.array(products) / _PRODUCTS_PER_MICROSECOND
        """``[network]``: roughly, to take one row forward."""
        self.workspaces = ScratchPool(self.make_workspace)

    def make_workspace(self) -> mlp.Workspace:
        shapes = self._buffer, self._buffer, (self._depth, self._buffer), self._transposed
        return mlp.Workspace._make(aligned_zeros(shape, np.float32) for shape in shapes)

    def create_predict_stage(
        self,
        jobs: Sequence[Job],
        inputs: Array,
        outputs: Array,
        clock: Array,
        task_size: int = mlp.BLOCK,
    ) -> Stage:
        tasks, start, microseconds = [], 0, 0.0
        for network, rows, column in jobs:
            stop = start + len(rows)
            bounds = [*range(start, stop, task_size), stop]
            tasks += [(network, column, *span) for span in pairwise(bounds)]
            start, microseconds = stop, microseconds + len(rows) * self.microseconds.item(network)
        rows = np.concatenate([rows for _, rows, _ in jobs])
        arrays = (array.reshape(-1, array.shape[-1]) for array in (inputs, outputs))
        state = mlp.PredictState(self.store, self.workspaces, np.array(tasks), rows, *arrays)
        split = Split.PARTS if len(tasks) > 1 else Split.NONE
        return Stage(mlp.predict, Phase.ACT, state, split, microseconds)

    def arrays(self, network: int) -> dict[str, Array]:
        return {name: view.copy() for name, view in self._views(network).items()}

    def restore(self, network: int, arrays: dict[str, Array], n_updates: int) -> None:
        views = self._views(network)
        for name, values in arrays.items():
            views[name][...] = values

    def reshape(self, network: int, widths: Sequence[int]) -> None:
        """Make a network blank, with other hidden layers: none wider, and no more, than at first."""
        store, capacity, shape = self.store, self._first_shapes[network], list(pairwise(widths))
        fits = all(layer[1] <= limit[1] for layer, limit in zip(shape[:-1], capacity, strict=False))
        lengths, first = _lengths(shape), store.spans[network, 0]
        if not fits or len(shape) > len(capacity) or sum(lengths) > sum(_lengths(capacity)):
            raise ValueError(f"layers of {shape} exceed the capacity {capacity}")
        start, store.spans[network, 1] = store.layers[first, 0], first + len(shape)
        starts = start + _starts(lengths), _starts(_count_gradients(shape))
        store.layers[first : first + len(shape)] = np.column_stack([starts[0], shape, starts[1]])
        store.numbers[:, start : start + sum(lengths)] = 0

    def _views(self, network: int) -> dict[str, Array]:
        store, views = self.store, {}
        layers = store.layers[slice(*store.spans[network])]
        names = ["gru.{}_ih", "gru.{}_hh"] * self._has_gru[network]
        names += [f"{2 * depth}.{{}}" for depth in range(len(layers) - len(names))]
        for part, numbers in zip(PARTS, store.numbers, strict=False):
            for name, (start, n_in, n_out, _) in zip(names, layers, strict=True):
                layer = numbers[start:][: (n_in + 1) * padded(n_out)].reshape(n_in + 1, -1)
                views[f"{part}/{name.format('weight')}"] = layer[:-1, :n_out].T
                views[f"{part}/{name.format('bias')}"] = layer[-1, :n_out]
        return views
