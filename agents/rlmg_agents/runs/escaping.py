"""Escaping user-defined names, such as those of species, for file systems and spreadsheets."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_PORTABLE_STEM = re.compile(r"\w([\w .-]{0,48}\w)?")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)
_FORMULA_PREFIXES = "=", "+", "-", "@", "\t", "\r"


def make_file_stems(names: Collection[str]) -> dict[str, str]:
    """Map each of ``names`` to a distinct file stem that is valid on every platform.

    A portable name is its own stem. Any other keeps its word characters and gains a hash.
    """
    case_counts = Counter(name.casefold() for name in names)
    stems = {}
    for name in names:
        is_portable = _PORTABLE_STEM.fullmatch(name) and not _WINDOWS_DEVICE.match(name)
        if is_portable and case_counts[name.casefold()] == 1:
            stems[name] = name
        else:
            name_hash = hashlib.sha256(ascii(name).encode()).hexdigest()[:8]
            stems[name] = "_".join([*re.findall(r"\w+", name[:32]), name_hash])
    return stems


def format_csv(table: pd.DataFrame) -> str:
    """Return ``table`` as CSV, without its index.

    Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    """
    escaped = table.copy(deep=False)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        escaped[name] = table[name].astype(object).apply(_escape_formula)
    header = [_escape_formula(name) for name in table.columns]
    return str(escaped.to_csv(index=False, header=header, lineterminator="\n"))


def _escape_formula(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
