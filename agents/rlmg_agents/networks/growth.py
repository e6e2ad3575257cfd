"""Fitting a parent's network into its child's. Arrays are named ``part/name``, as in `backend`."""

import numpy as np

from rlmg_envs.base.arrays import Array

_COPIES = "weights", "target"


def fitting_layers(parent: dict[str, Array], child: dict[str, Array]) -> dict[str, Array]:
    """For any network: each of the parent's layers whose arrays all have the child's shapes."""
    layers = {name: name.partition("/")[2].rpartition(".")[0] for name in parent}
    misfits = {layers[n] for n, a in parent.items() if a.shape != child.get(n, a).shape}
    return {n: a for n, a in parent.items() if n in child and layers[n] not in misfits}


def can_grow(parent: dict[str, Array], child: dict[str, Array], prefix: str) -> bool:
    """Return whether two compiled networks have the same inputs, and both or neither a GRU."""

    def describe_inputs(arrays: dict[str, Array]) -> tuple[bool, int]:
        has_gru = f"weights/{prefix}gru.weight_ih" in arrays
        first = "gru.weight_ih" if has_gru else "0.weight"
        return has_gru, arrays[f"weights/{prefix}{first}"].shape[1]

    return describe_inputs(parent) == describe_inputs(child)


def _grow_gru(parent: dict[str, Array], child: dict[str, Array], name: str) -> Array:
    """Return the child's array ``name``, with the parent's first units in each of the three gates."""
    source, result = (
        arrays[name].reshape(3, len(arrays[name]) // 3, -1).copy() for arrays in (parent, child)
    )
    kept = source[:, : result.shape[1], : result.shape[2]]
    result[:, : kept.shape[1]] = 0
    result[:, : kept.shape[1], : kept.shape[2]] = kept
    return result.reshape(child[name].shape)


def grown(parent: dict[str, Array], child: dict[str, Array], prefix: str) -> dict[str, Array]:
    """For a compiled network: the child's arrays, made to compute what the parent's do.

    A new unit keeps its fresh inputs and starts with no effect. A new layer starts as the identity,
    which ReLU leaves alone. That is exact unless the child is narrower, when the last units go, or
    shallower, when its output layer is fresh.
    """
    old, new = (_depth(arrays, prefix) for arrays in (parent, child))
    result = {name: _grow_gru(parent, child, name) for name in child if f"/{prefix}gru." in name}
    input_count = _layer(child, "weights", prefix, 0)[0].shape[1]
    for part in {name.partition("/")[0] for name in child}:
        sources = [_layer(parent, part, prefix, depth) for depth in range(old)]
        output = sources.pop()
        if new < old or old == 1 < new:  # Inputs may be negative, so no identity can follow them.
            sources = sources[: new - 1]
        else:
            width = output[0].shape[1]
            sources += [(np.eye(width) * (part in _COPIES), np.zeros(width))] * (new - old)
            sources.append(output)
        n_kept = input_count
        for depth, (weight, bias) in enumerate(sources):
            own_weight, own_bias = (each.copy() for each in _layer(child, part, prefix, depth))
            kept = weight[: len(own_weight), :n_kept]
            n_kept, n_inputs = kept.shape
            own_weight[:n_kept], own_bias[:n_kept] = 0, bias[:n_kept]
            own_weight[:n_kept, :n_inputs] = kept
            result[f"{part}/{prefix}{2 * depth}.weight"] = own_weight
            result[f"{part}/{prefix}{2 * depth}.bias"] = own_bias
    return result


def _depth(arrays: dict[str, Array], prefix: str) -> int:
    return sum(name.startswith(f"weights/{prefix}") and name.endswith(".bias") for name in arrays)


def _layer(arrays: dict[str, Array], part: str, prefix: str, depth: int) -> tuple[Array, Array]:
    name = f"{part}/{prefix}{2 * depth}"
    return arrays[f"{name}.weight"], arrays[f"{name}.bias"]
