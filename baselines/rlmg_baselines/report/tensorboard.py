"""A training's history as TensorBoard's scalars."""

from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from rlmg_agents.training.figures import curves_of
from rlmg_envs.base.extras import needs


def require_tensorboard() -> Any:
    with needs("tensorboard"):
        return import_module("tensorboard.summary")


def to_tensorboard(history: pd.DataFrame, log_directory: str | Path) -> None:
    """Append ``history``, the result of a ``history()``, to the log in ``log_directory``.

    Each curve is named ``MEASURE/SPECIES``, and its step is the tick.
    """
    writer = require_tensorboard().Writer(str(log_directory))
    for (measure, group_name), values in curves_of(history).items():
        for tick, value in values.items():
            writer.add_scalar(f"{measure}/{group_name}", value, tick)
    writer.close()
