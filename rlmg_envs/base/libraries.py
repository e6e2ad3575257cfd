"""Release identifiers of libraries, which a digest uses instead of following their code.

Library internals hold caches and locks that differ between processes. An identifier is the same
wherever the library is installed.
"""

import hashlib
import json
import sys
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path

from rlmg_envs.base.class_names import RLMG_PACKAGES

# Identified by __version__, as hashing their files would delay the start of every process.
_DEPENDENCIES = {
    "gymnasium",
    "matplotlib",
    "numba",
    "numpy",
    "pandas",
    "pettingzoo",
    "pydantic",
    "scipy",
    "stable_baselines3",
    "torch",
}


def is_platform_package(package: str) -> bool:
    """Return whether the top-level ``package`` is rlmg, a dependency or the standard library."""
    return package in RLMG_PACKAGES or package in _DEPENDENCIES or _is_standard_library(package)


@cache
def get_release(package: str) -> str | None:
    """Return the release identifier of the top-level ``package``, or None if it has no release."""
    if package in _DEPENDENCIES and find_spec(package):
        return f"{package} {import_module(package).__version__}"
    if is_platform_package(package):
        return package
    locations = _find_locations(package)
    installed = distributions(path=[str(location.parent) for location in locations])
    if locations and any(_is_release_of(item, locations[0].name) for item in installed):
        return f"{package} {hash_sources([package])}"
    return None


def hash_sources(packages: Iterable[str]) -> str:
    """Return a hash of the Python source files and extension modules of top-level ``packages``."""
    checksum = hashlib.sha256()
    for location in (location for package in packages for location in _find_locations(package)):
        paths = [location, *location.rglob("*")]
        for name in sorted(path.relative_to(location.parent).as_posix() for path in paths):
            if name.endswith((".py", *EXTENSION_SUFFIXES)):
                content = (location.parent / name).read_bytes()
                checksum.update(name.encode() + content.replace(b"\r\n", b"\n"))
    return checksum.hexdigest()[:16]


def _is_standard_library(package: str) -> bool:
    """A user's module can shadow a standard one, as ``statistics.py`` beside a script does."""
    if package not in sys.stdlib_module_names:
        return False
    sources = [path for path in _find_locations(package) if path.suffix in ("", ".py")]
    return all(path.parent == _find_locations("json")[0].parent for path in sources)


@cache
def _find_locations(package: str) -> list[Path]:
    """Return the directories of a package, or the file of a module, without importing it."""
    try:
        spec = find_spec(package)
    except ValueError:  # A module with no spec, such as a script or a notebook.
        return []
    if spec is None:
        return []
    files = [spec.origin] if spec.origin and spec.has_location else []
    return [Path(name) for name in spec.submodule_search_locations or files]


def _is_release_of(distribution: Distribution, entry: str) -> bool:
    """Return whether ``distribution`` installed ``entry``, and not from a source directory."""
    record = "\n" + (distribution.read_text("RECORD") or "")
    if f"\n{entry}/" not in record and f"\n{entry}," not in record:
        return False
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    # Conda's releases name the source directory of their build machine.
    return "dir_info" not in origin or "conda" in (distribution.read_text("INSTALLER") or "")
