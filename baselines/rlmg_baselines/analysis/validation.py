"""The array type and argument checks of this package. Importing rlmg_envs for them would load Numba."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def validate_integer(name: str, value: object, minimum: int = 1) -> int:
    """Return the argument ``name`` as an int, or raise if ``value`` is not one of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name}={value!r}: give an integer of at least {minimum}")
    return int(value)
