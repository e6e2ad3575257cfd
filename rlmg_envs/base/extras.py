"""One clear line when an optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtraError(ImportError):
    """Part of rlmg that a plain install leaves out."""


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wrap the imports that belong to one of the project's extras."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}; in the rlmg directory, run: pip install '.[{extra}]'"
        ) from None
