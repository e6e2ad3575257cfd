"""The values of a sweep's axes and points, and their labels in its table."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from rlmg_agents.runs.settings import format_settings, identify_settings, walk_settings
from rlmg_envs.base.config import Config

_MAX_LABEL_LENGTH = 200


def cross_points(
    points: Sequence[Mapping[str, Any]], grid: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield the options of each of ``points`` with each combination of the values in ``grid``."""
    for point, *values in product(points or [{}], *grid.values()):
        yield {**point, **dict(zip(grid, values, strict=True))}


def label_points(
    points: Sequence[Mapping[str, Any]], grid: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield `cross_points` of ``points`` and ``grid``, with a label in place of each value."""
    names = points[0] if points else ()
    columns = [_label_column([point[name] for point in points]) for name in names]
    rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    return cross_points(rows, {name: label_axis(axis) for name, axis in grid.items()})


def list_array_options(settings: Any) -> set[str]:
    """Return the names of the options that hold arrays, in all the configs within ``settings``."""
    parts = (part for _, part, _ in walk_settings(settings))
    return {name for part in parts if isinstance(part, Config) for name in part.__array_options__}


def list_axis(values: Any, keeps_arrays: bool) -> list[Any]:
    """Return ``values`` as a list. Unless ``keeps_arrays``, it applies `convert_to_python`."""
    if not keeps_arrays:
        values = convert_to_python(values)
    if not isinstance(values, Iterable) or isinstance(values, str | Config | Mapping):
        return [values]
    return [value if keeps_arrays else convert_to_python(value) for value in values]


def convert_to_python(value: Any) -> Any:
    """Return ``value`` with lists and Python numbers in place of tuples and NumPy types."""
    if isinstance(value, list | tuple):
        return [convert_to_python(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def label_axis(values: list[Any]) -> list[Any]:
    """Return a distinct label for each of ``values``. Equal texts gain their index: ``Graph[2]``."""
    labels = [_label_value(value) for value in values]
    counts = Counter(labels)
    return [
        f"{label[:_MAX_LABEL_LENGTH]}[{index}]"
        if isinstance(label, str) and (counts[label] > 1 or len(label) > _MAX_LABEL_LENGTH)
        else label
        for index, label in enumerate(labels)
    ]


def _label_column(values: list[Any]) -> list[Any]:
    """Like `label_axis`, but a value that is repeated keeps its label."""
    keys = list(map(identify_settings, values))
    distinct = dict(zip(keys, values, strict=True))
    labels = dict(zip(distinct, label_axis(list(distinct.values())), strict=True))
    return [labels[key] for key in keys]


def _label_value(value: Any) -> str | float:
    """Return a number or a string, which pandas can group and read back from CSV."""
    if value is None:
        return "none"  # pandas reads "None" as NaN.
    if isinstance(value, int | float | str):
        return value
    return format_settings(value).removesuffix("()")
