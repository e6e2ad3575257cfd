"""Atomic file writes, and checksummed records that hold only arrays and JSON, never code."""

import errno
import hashlib
import json
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from rlmg_agents.runs.tensor_format import decode_safetensors, encode_safetensors, iterate_chunks
from rlmg_envs.base.arrays import Array

FORMAT = 3
"""The version of everything that rlmg stores. See docs/run-format.md."""
PARTIAL = ".partial"
_RETRY_DELAYS = 0.02, 0.1, 0.4
"""Seconds. On Windows, virus scanners and indexers hold a new file open for a moment."""


class StorageError(OSError):
    """A file or run directory that cannot be read or written as asked."""


class FileInUseError(StorageError):
    """A file that cannot be replaced, as on Windows while another program has it open."""


def write_atomically(path: Path, content: str | bytes | Iterable[bytes]) -> None:
    """Replace ``path`` atomically, so that a crash or a full disk leaves the old file."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    content = content.encode() if isinstance(content, str) else content
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        is_replaced = _try_replace(partial, path)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "free some space" if is_full else "check the path and its permissions"
        raise StorageError(
            f"could not write {path}: {error.strerror}. Earlier results are intact; {remedy}, "
            "and run again"
        ) from None
    finally:
        if partial.exists():
            partial.unlink()
    if not is_replaced:
        raise FileInUseError(
            f"could not replace {path}, which is open in another program or read-only; close it, "
            "and run again"
        )


def _try_replace(source: Path, target: Path) -> bool:
    """Rename ``source`` to ``target``. Return False if permission is denied on every attempt."""
    for delay in (*_RETRY_DELAYS, 0):
        try:
            source.replace(target)
        except PermissionError:
            time.sleep(delay)
        else:
            return True
    return False


def require_format(version: object, path: Path) -> None:
    if version not in range(1, FORMAT + 1):
        raise StorageError(
            f"{path} has format {version!r}, and this rlmg reads up to {FORMAT}; upgrade it"
        )


@dataclass
class Record:
    """Some JSON facts and some named arrays, stored as one safetensors file."""

    facts: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)

    def write(self, path: Path) -> None:
        arrays = {name: np.asarray(array) for name, array in self.arrays.items()}
        header = {
            "format": FORMAT,
            "facts": self.facts,
            "sha256": _compute_digest(self.facts, arrays),
        }
        write_atomically(path, encode_safetensors(arrays, {"rlmg": json.dumps(header)}))

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise StorageError(f"{path} is not a file; check the path")
        try:
            with path.open("rb") as file:
                arrays, metadata = decode_safetensors(file, path.stat().st_size)
            header = json.loads(metadata["rlmg"])
            require_format(header["format"], path)
            if header["sha256"] == _compute_digest(header["facts"], arrays):
                return cls(header["facts"], arrays)
        except (KeyError, TypeError, ValueError, RecursionError):
            pass
        raise StorageError(
            f"{path} is damaged, or was not written by rlmg; restore it, or delete it to have "
            "its work done again"
        )

    def part(self, prefix: str) -> dict[str, Array]:
        """Return the arrays named ``prefix/...``, without the prefix."""
        start = f"{prefix}/"
        return {name[len(start) :]: a for name, a in self.arrays.items() if name.startswith(start)}

    def add(self, prefix: str, arrays: dict[str, Array]) -> None:
        """Add ``arrays`` under the names ``prefix/...``; the inverse of `part`."""
        self.arrays |= {f"{prefix}/{name}": array for name, array in arrays.items()}


def _compute_digest(facts: dict[str, Any], arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(facts).encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        for chunk in iterate_chunks(arrays[name]):
            digest.update(chunk)
    return digest.hexdigest()
