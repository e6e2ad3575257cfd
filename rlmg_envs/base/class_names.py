"""The names of classes in files. In memory a name keeps a reference to its class."""

import os
import sys
from pathlib import Path
from typing import Any, Self

RLMG_PACKAGES = "rlmg_envs", "rlmg_agents", "rlmg_baselines"


class ClassReference(str):
    """A name that holds the class ``target``, so that no lookup is needed until it is written."""

    target: type
    _process_id: int

    def __new__(cls, name: str, target: type, process_id: int | None = None) -> Self:
        reference = super().__new__(cls, name)
        reference.target, reference._process_id = target, process_id or os.getpid()
        return reference

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker returns only the name. Its copy of a script's class cannot be pickled by name,
        # and cloudpickle would overwrite the methods of the original with those of the copy.
        if self._process_id != os.getpid():
            return str, (str(self),)
        return ClassReference, (str(self), self.target, self._process_id)


def is_ours(definition: Any) -> bool:
    """Return whether the class or function ``definition`` is part of rlmg."""
    return definition.__module__.partition(".")[0] in RLMG_PACKAGES


def stored_name(cls: type) -> str:
    """Return ``Class`` for an rlmg class, and a `ClassReference` ``module:Class`` for any other."""
    if is_ours(cls):
        return cls.__name__
    # A config records its name when it is defined, as a worker has another __main__.
    if recorded_name := vars(cls).get("__stored_name__"):
        return recorded_name  # type: ignore[no-any-return]
    module = cls.__module__
    if module in ("__main__", "__mp_main__"):  # Use the name that imports the script.
        module = Path(getattr(sys.modules.get(module), "__file__", "__main__")).stem
    return ClassReference(f"{module}:{cls.__name__}", cls)
