"""A run directory: one run's settings and finished work, written by one process at a time."""

import hashlib
import json
import shutil
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any, Literal, Self

import filelock

from rlmg_agents.runs.files import (
    FORMAT,
    FileInUseError,
    Record,
    StorageError,
    require_format,
    write_atomically,
)
from rlmg_agents.runs.migrations import upgrade_manifest
from rlmg_agents.runs.settings import from_json, list_differences, to_json
from rlmg_agents.runs.sources import digest_sources, list_changed_sources
from rlmg_envs.base.config import Config, ConfigError

UNFINISHED = "this run is unfinished; finish it first, with its command's --resume"
_MANIFEST = "run.json"
_OUTPUT_SUFFIXES = {".csv", ".gif", ".html", ".pdf", ".png", ".safetensors"}
_FILE_SUFFIXES = _OUTPUT_SUFFIXES | {".json", ".mp4", ".npy", ".npz", ".parquet", ".svg", ".xlsx"}
_OUTPUT_DIRECTORIES = {"champions", "checkpoints", "figures", "runs", "tensorboard"}
_SYSTEM_ERRORS = OSError, BrokenExecutor, CancelledError

Access = Literal["work", "assume unchanged", "redraw", "read"]
_access: ContextVar[Access] = ContextVar("run directory access mode", default="work")


@contextmanager
def use_access_mode(access: Access) -> Iterator[None]:
    """Set how every `RunDirectory` in this block is opened, nested runs included.

    "read" and "redraw" use the stored results even if the sources have changed, and store no new
    ones. "redraw" may write tables and reports; "read" writes nothing.
    """
    token = _access.set(access)
    try:
        yield
    finally:
        _access.reset(token)


def is_stored_only() -> bool:
    """Return whether the access mode is "read" or "redraw"."""
    return _access.get() in ("redraw", "read")


def read_settings(path: Path) -> Any:
    """Return the config that is stored in the run directory ``path``."""
    return _read_manifest(path)[0]


def _read_manifest(path: Path) -> tuple[Any, dict[str, Any], str]:
    """Return a run's settings, its sources, and a digest of both as they were first written."""
    manifest = path / _MANIFEST
    if not manifest.is_file():
        raise StorageError(f"{path} holds no run; give a directory that was written with --out")
    try:
        stored = json.loads(manifest.read_bytes())
        require_format(stored["format"], manifest)
        written = "".join(
            json.dumps(stored[key]) for key in ("settings", "sources") if key in stored
        )
        content = upgrade_manifest(stored)
        settings = from_json(content["settings"])
        identity = stored.get("identity") or hashlib.sha256(written.encode()).hexdigest()[:16]
        return settings, dict(content["sources"]), identity
    except ConfigError as error:
        raise StorageError(f"{manifest} cannot be opened: {error}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise StorageError(
            f"{manifest} is damaged ({error}); restore it, or use a new directory"
        ) from None


def get_checkpoint_path(run_directory: Path, name: str) -> Path:
    """Return the path at which a run stores the result of the job ``name``."""
    return run_directory / "checkpoints" / f"{name}.safetensors"


def validate_directory_name(path: Path) -> None:
    if path.suffix.lower() in _FILE_SUFFIXES and not path.is_dir():
        raise ConfigError(f"{path} has a file suffix, but must be a directory; drop {path.suffix}")


class RunDirectory:
    """A context manager that locks ``path`` for a run. Opening it with the same run resumes that.

    A run is its settings, with any code and files that they name, and whatever else it ``uses``:
    functions, classes, objects or paths, each under the name that error messages give it.
    The option ``length_option`` may differ from its stored value; see `set_length`.
    """

    def __init__(
        self,
        path: str | Path,
        settings: Config,
        uses: Mapping[str, Any] | None = None,
        assume_unchanged: bool = False,
        length_option: str | None = None,
    ) -> None:
        self._length_option = length_option
        self.path, self.settings, self._access = Path(path), settings, _access.get()
        self.is_stored_only = is_stored_only()
        self.is_writable = self._access != "read"
        self._assume_unchanged = assume_unchanged or self._access == "assume unchanged"
        self._sources = {} if self.is_stored_only else digest_sources(settings, uses or {})
        self._lock = filelock.FileLock(self.path / ".lock", blocking=False)
        self._versions_read: dict[int, int] = {}
        self._outdated_names: set[str] = set()
        self._superseded = self.path / "checkpoints" / "superseded"
        """Checkpoints of an earlier job version, kept readable until all have been redone."""

    def __enter__(self) -> Self:
        self._validate_contents()  # Before the lock's file is made in another program's directory.
        try:
            if self.is_writable:
                self._lock.acquire()
        except filelock.Timeout:
            raise StorageError(
                f"another process is writing {self.path}; wait for it, or use another directory"
            ) from None
        except OSError as error:
            raise StorageError(
                f"cannot write in {self.path}: {error.strerror}; use another directory"
            ) from None
        try:
            self._is_new = not self._validate_contents()
            if self._is_new:
                self._write_manifest(self.settings, sources=self._sources)
            self._identity = _read_manifest(self.path)[2]
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        is_usage_error = isinstance(error, Exception) and not isinstance(error, _SYSTEM_ERRORS)
        try:
            if self._is_new and is_usage_error and not self._list_outputs():
                (self.path / _MANIFEST).unlink()  # Frees the directory for the corrected run.
            if error is None and not self.is_stored_only and self._superseded.exists():
                # Renamed first, so that an interruption cannot leave only some of them in use.
                obsolete = self._superseded.with_name(".obsolete")
                shutil.rmtree(obsolete, ignore_errors=True)
                shutil.rmtree(self._superseded.rename(obsolete))
        finally:
            self._lock.release()

    @property
    def is_outdated(self) -> bool:
        """Whether it was written by an earlier version of its kind of run."""
        kind = type(self.settings)
        return bool(_read_manifest(self.path)[1].get(kind.__name__, 0) != kind.version)

    def get_initial_length(self, option: str) -> int:
        """Return the value of ``option`` with which the run was started, before any `set_length`."""
        manifest = json.loads((self.path / _MANIFEST).read_bytes())
        return int(manifest.get("initial_length") or getattr(read_settings(self.path), option))

    def set_length(self, option: str, length: int) -> None:
        """Store ``length`` as the value of ``option``, which ``--resume`` then aims for."""
        stored, stored_sources, identity = _read_manifest(self.path)
        if getattr(stored, option) != length:
            entries = {"identity": identity, "initial_length": self.get_initial_length(option)}
            settings = self.settings.model_copy(update={option: length})
            self._write_manifest(settings, sources=stored_sources, **entries)

    def write(self, name: str, content: bytes | str | Record) -> None:
        """Write an output file. If another program holds it open, write ``STEM.new.SUFFIX``."""
        if not self.is_writable:
            return
        path = self.path / name
        alternate_path = path.with_suffix(f".new{path.suffix}")

        def write_to(target: Path) -> None:
            if isinstance(content, Record):
                content.write(target)
            else:
                write_atomically(target, content)

        try:
            write_to(path)
        except FileInUseError:
            write_to(alternate_path)
            message = f"{path} is open in another program, so its update is in {alternate_path}"
            warnings.warn(message, stacklevel=1)
        else:
            with suppress(OSError):
                alternate_path.unlink()

    def save_checkpoint(self, name: str, record: Record, version: int = 0) -> None:
        if self.is_stored_only:
            return
        path = self._get_checkpoint_path(name)
        if name in self._outdated_names and not (self._superseded / path.name).exists():
            write_atomically(self._superseded / path.name, path.read_bytes())
        facts = {"run": self._get_tag(name), "version": version, "facts": record.facts}
        Record(facts, record.arrays).write(path)

    def has_checkpoint(self, name: str) -> bool:
        return self._get_checkpoint_path(name).exists()

    def load_checkpoint(self, name: str, version: int = 0) -> Record | None:
        """Return the record that `save_checkpoint` stored as ``name``, or None.

        A record of another ``version`` gives None, so that its job is redone. When only reading, it
        is returned if all the records of that job version are equally old.
        """
        path = self._get_checkpoint_path(name)
        if self.is_stored_only and (self._superseded / path.name).exists():
            path = self._superseded / path.name
        if not path.exists():
            return None
        stored = Record.read(path)
        if stored.facts.get("run") != self._get_tag(name):
            raise StorageError(
                f"{path} belongs to another run; delete it to have its work done again"
            )
        stored_version = stored.facts.get("version", 0)
        if (
            self.is_stored_only
            and self._versions_read.setdefault(version, stored_version) != stored_version
        ):
            raise StorageError(UNFINISHED)
        if not self.is_stored_only and stored_version != version:
            self._outdated_names.add(name)
            return None
        return Record(stored.facts["facts"], stored.arrays)

    def _write_manifest(self, settings: Config, **entries: Any) -> None:
        manifest: dict[str, Any] = {"format": FORMAT, "rlmg": installed_version("rlmg")}
        manifest |= {"settings": to_json(settings), **entries}
        write_atomically(self.path / _MANIFEST, json.dumps(manifest, indent=2) + "\n")

    def _get_tag(self, name: str) -> str:
        """Return the tag that ties the checkpoint ``name`` to the run's first manifest."""
        return f"{self._identity} {name}"

    def _get_checkpoint_path(self, name: str) -> Path:
        return get_checkpoint_path(self.path, name)

    def _validate_contents(self) -> bool:
        """Return whether the directory holds this run. Raise if it holds other results."""
        if self.is_stored_only:
            return True
        if (self.path / _MANIFEST).exists():
            self._validate_same_run(*_read_manifest(self.path)[:2])
            return True
        validate_directory_name(self.path)
        if outputs := self._list_outputs():
            raise StorageError(f"{self.path} already holds {outputs[0]}; use a new directory")
        return False

    def _list_outputs(self) -> list[str]:
        entries = self.path.glob("*")
        return [
            e.name for e in entries if e.suffix in _OUTPUT_SUFFIXES or e.name in _OUTPUT_DIRECTORIES
        ]

    def _validate_same_run(self, settings: Config, stored_sources: dict[str, Any]) -> None:
        ignored = {self._length_option: None} if self._length_option else {}
        if changed := list_differences(
            to_json(settings) | ignored, to_json(self.settings) | ignored
        ):
            raise StorageError(
                f"{self.path} holds a run with other settings: {'; '.join(changed[:5])}. "
                "Use the same settings to resume it, or another directory"
            )
        if not self._assume_unchanged and (
            changed := list_changed_sources(stored_sources, self._sources)
        ):
            raise StorageError(
                f"{self.path} may hold another experiment: {'; '.join(changed[:5])}. Use another "
                "directory or, if no result can differ, assume_unchanged=True (--assume-unchanged)"
            )
