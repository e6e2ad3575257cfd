"""Sending work to processes that cannot import the classes and functions that it uses."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import cloudpickle

from rlmg_envs.base.config import ConfigError

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class PortableCall(Generic[_Result]):
    """Calls ``function``. Any pickler sends its code by value where it cannot be imported.

    That covers notebooks, scripts and closures. An executor with threads copies nothing.
    """

    function: Callable[[], _Result]

    def __call__(self) -> _Result:
        return self.function()

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return partial, (_call_pickled, cloudpickle.dumps(self.function))
        except (pickle.PicklingError, TypeError) as error:
            raise ConfigError(
                f"the job cannot be sent to another process ({error}); move the code that uses "
                "that object to an importable module, or leave out executor="
            ) from error


def _call_pickled(payload: bytes) -> Any:
    """Unpickle inside the job, where a missing module fails the job and not the whole pool."""
    return pickle.loads(payload)()
