"""The layout and the image of a graph, with a colour for each node."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import pygame
from scipy import sparse

from rlmg_envs.base.arrays import Array
from rlmg_envs.rendering.canvas import FAINT, INK, PAPER, pixels
from rlmg_envs.rendering.frames import IMAGE_SIZE, scale_image

_PIVOT_COUNT, _MAX_DRAWN_EDGES, _MAX_DRAWN_NODES = 30, 6000, 40_000
_MAX_STRESS_NODES, _STRESS_ITERATIONS = 500, 60
_MARGIN, _MIN_OUTLINED_CELL_SIZE = 14, 20
_MAX_SPARSE_EDGES, _SPARSE_EDGE_COLOUR = 1000, (150, 150, 150)  # More would hide the nodes.


def compute_layout(
    node_count: int,
    sources: Array,
    targets: Array,
    family: str | None,
    labels: Sequence[Hashable] | None,
) -> Array:
    """Return ``[node, (row, column)]``: integer cells for a grid, or else points in the unit square.

    A grid is the lattice ``family``, a graph whose ``labels`` are cells, or one without edges.
    """
    if labels and all(
        type(label) is tuple and [*map(type, label)] == [int, int] for label in labels
    ):
        cells = np.array(labels) - np.min(np.array(labels), axis=0)
        if np.prod(cells.max(axis=0) + 1.0) <= 2 * node_count:
            return np.asarray(cells)
    if family == "lattice" or not len(sources):
        return np.column_stack(np.divmod(np.arange(node_count), math.isqrt(node_count - 1) + 1))
    if family in ("ring", "small_world"):
        angles = np.arange(node_count) * 2 * np.pi / node_count
        points = np.column_stack([np.sin(angles), np.cos(angles)])
    else:
        adjacency = sparse.csr_array((np.ones(len(sources)), (sources, targets)), (node_count,) * 2)
        points = _embed_distances(adjacency)
    return np.asarray((points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-9))


def _embed_distances(adjacency: sparse.csr_array) -> Array:
    """Pivot MDS (Brandes and Pich), in linear time. A small graph is refined by stress majorization."""
    node_count, rng = adjacency.shape[0], np.random.default_rng(0)
    is_small = node_count <= _MAX_STRESS_NODES
    pivots = np.arange(node_count) if is_small else rng.choice(node_count, _PIVOT_COUNT, False)
    hops = sparse.csgraph.shortest_path(adjacency, "D", False, unweighted=True, indices=pivots).T
    hops = np.minimum(hops, hops[np.isfinite(hops)].max() + 1)
    squares = (hops + rng.normal(0, 0.15, hops.shape)) ** 2  # The noise separates twin nodes.
    squares -= squares.mean(axis=0)
    axes, lengths, _ = np.linalg.svd(squares - squares.mean(axis=1, keepdims=True), False)
    if not is_small:
        return np.asarray(axes[:, :2] * lengths[:2])
    points = (axes[:, :2] * np.sqrt(lengths[:2] / 2)) @ [1, 1j]
    weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
    for _ in range(_STRESS_ITERATIONS):
        proposals = points + hops * np.sign(points[:, None] - points)
        points = (points + (weights * proposals).sum(axis=1) / weights.sum(axis=1)) / 2
    return np.column_stack([points.real, points.imag])


def draw_graph(
    positions: Array, sources: Array, targets: Array, colours: Array, focus: int | None
) -> Array:
    """Return an RGB image of nodes at ``positions`` with ``colours``, and a ring around ``focus``."""
    node_count = len(positions)
    if positions.dtype.kind == "i":
        cells = np.full((*positions.max(axis=0) + 1, 3), PAPER, np.uint8)
        cells[*positions.T] = colours
        image = scale_image(cells)
        cell_size = len(image) / len(cells)
        if cell_size >= _MIN_OUTLINED_CELL_SIZE:
            image[:: int(cell_size)] = image[:, :: int(cell_size)] = PAPER
        if focus is None:
            return image
        canvas = pygame.surfarray.make_surface(image.swapaxes(0, 1))
        points, radius = (positions[:, ::-1] + 0.5) * cell_size, cell_size / 3
    else:
        canvas = pygame.Surface((IMAGE_SIZE, IMAGE_SIZE))
        canvas.fill(PAPER)
        extent = IMAGE_SIZE - 2 * _MARGIN
        points = positions[:, ::-1] * extent + _MARGIN
        radius = float(np.clip(0.2 * extent / node_count**0.5, 1.5, 9))
        if len(sources) <= _MAX_DRAWN_EDGES:
            edge_colour = _SPARSE_EDGE_COLOUR if len(sources) <= _MAX_SPARSE_EDGES else FAINT
            for ends in zip(points[sources].tolist(), points[targets].tolist(), strict=True):
                pygame.draw.line(canvas, edge_colour, *ends)
        nodes = np.linspace(0, node_count - 1, min(node_count, _MAX_DRAWN_NODES)).astype(int)
        for colour, point in zip(colours[nodes].tolist(), points[nodes].tolist(), strict=True):
            pygame.draw.circle(canvas, colour, point, radius)
    if focus is not None:
        pygame.draw.circle(canvas, INK, points[focus].tolist(), radius + 4, 2)
    return pixels(canvas)
