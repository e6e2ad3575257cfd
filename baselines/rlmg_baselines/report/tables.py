"""Selecting rows of a sweep's table, and formatting results."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from rlmg_baselines import analysis


def select_rows(table: pd.DataFrame, **values: Any) -> pd.DataFrame:
    """Return the rows of ``table`` whose columns have these ``values``."""
    for name, value in values.items():
        is_number = isinstance(value, (int, float))
        table = table[np.isclose(table[name], value, atol=0) if is_number else table[name] == value]
    return table


def estimate_mean(table: pd.DataFrame, column: str, **values: Any) -> analysis.Estimate:
    return analysis.mean(select_rows(table, **values)[column])


def format_list(values: Iterable[Any], form: Callable[[Any], str] = str) -> str:
    return ", ".join(map(form, values))
