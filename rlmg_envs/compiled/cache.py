"""Numba's cache of machine code, made safe against stale code, damage, parallel writers and full disks."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.runtime import rtsys

from rlmg_envs.base.code import is_ours

_MARKS = [b"@kernel", b"@StageKernel", b"@inline", b"@subroutine", b"@intrinsic"]
_MARKS += [b"implements(", b"@specialises"]


@cache
def _get_directory() -> str:
    """Return a directory named by a hash of all kernel source. Numba checks only the caller's file."""
    digest = hashlib.sha256(f"{numba.config.BOUNDSCHECK}".encode())
    for spec in filter(None, map(find_spec, ("rlmg_envs", "rlmg_agents"))):
        for path in sorted(Path(str(spec.origin)).parent.rglob("*.py")):
            source = path.read_bytes()
            is_support = path.name == "types.py" or path.parent.name == "compiled"
            if is_support or any(mark in source for mark in _MARKS):
                digest.update(source)
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("rlmg")
    return str(Path(root, digest.hexdigest()[:16]))


def _has_foreign_class(value_type: Any) -> bool:
    """Whether a type selects compiled code that no digest in its name identifies."""
    cls = getattr(value_type, "instance_class", None)
    member_types = getattr(value_type, "types", ())
    return (cls and not is_ours(cls)) or any(map(_has_foreign_class, member_types))


class _EntryFiles(IndexDataCacheFile):  # type: ignore[misc]
    """One file for each key. With Numba's index of numbered files, two processes can mix up entries."""

    def get_name(self, key: Any) -> str:
        digest = hashlib.sha256(repr((key, self._source_stamp, self._version)).encode())
        return f"{Path(self._index_name).stem}.{digest.hexdigest()[:32]}.nbc"

    def load(self, key: Any) -> Any:
        return self._load_data(self.get_name(key))

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self.get_name(key), data)


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _EntryFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # A missing or damaged file can raise anything.
            rtsys.initialize(context)  # Numba's own method loads all that compiling needs.
            return self._load_overload(signature, context)

    def has_overload(self, signature: Any, context: Any) -> bool:
        """Whether there is a file of machine code for ``signature``."""
        key = self._index_key(signature, context.codegen())
        return Path(self.cache_path, self._cache_file.get_name(key)).exists()

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(tuple(getattr(signature, "args", signature)), codegen)

    def save_overload(self, signature: Any, result: Any) -> None:
        if not any(map(_has_foreign_class, result.signature.args)):
            with suppress(OSError):
                super().save_overload(signature, result)


class _NullCache(NullCache):  # type: ignore[misc]
    def has_overload(self, signature: Any, context: Any) -> bool:
        return False


def cache_for(function: Callable[..., Any]) -> Any:
    """Return the cache of ``function``. If no directory is writable, each process compiles."""
    if not is_ours(function):
        return _NullCache()
    user_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _get_directory()
    try:
        return _Cache(function)
    except RuntimeError:
        return _NullCache()
    finally:
        numba.config.CACHE_DIR = user_directory
