"""Reading a graph from an edge-list file: a source, a target and an optional weight on each line."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.base.limits import require_memory
from rlmg_envs.core.graphs import Graph

_MEMORY_PER_FILE_BYTE = 30
_SAMPLE_LINE_COUNT = 200
_MAX_TITLE_ROWS = 10
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_OTHER_FORMATS = re.compile(r"\.(gexf|gml|graphml|gz|json|net|ods|xlsx?|zip)", re.IGNORECASE)
_COMMENT = re.compile(r'^[ \t]*"?(?:#|%|//|```|sep=).*|[ \t]#[ \t].*', re.MULTILINE)
_NETWORKX_ATTRIBUTES = re.compile(r"(.)\{(?:.*'weight': (?:np\.\w+\()?([^,})]+))?.*\}$", re.M)
_DECIMAL_COMMA_ROW = re.compile(r"[^\s,]+\s+[^\s,]+\s+-?\d+(,\d+)?")
_THOUSANDS_SEPARATOR = re.compile(r"[ '](?=\d{3}\b)|,(?=\d{3}\b.*\.)|\.(?=\d{3}\b.*,)")
_SOURCE_NAME = re.compile(r"(source|src|from|origin|ego)(node)?(id|name)?|(node|vertex|id)[1a]")
_TARGET_NAME = re.compile(
    r"(target|dst|dest|to|destination|alter)(node)?(id|name)?|(node|vertex|id)[2b]"
)
_NOT_WEIGHT_NAME = re.compile(r"|(edge)?id|index|key|label|type|date|year|time|timestamp")
_ADD_HEADER = "add a header line that names the columns source, target and any weight"


def read_edge_list(path: Path, directed: bool) -> Graph:
    """Return the graph in the file at ``path``. Unless ``directed``, each edge goes both ways.

    Raises:
        ConfigError: if the file is unreadable or ambiguous, with the line and the remedy.
    """
    try:
        status = path.stat()
        return _read_graph(path.resolve(), directed, (status.st_mtime_ns, status.st_size))
    except (OSError, ConfigError, pd.errors.ParserError, csv.Error) as error:
        raise ConfigError(f"network={str(path)!r}: {str(error).strip()}") from None


@lru_cache(2)  # A sweep builds its game again for each trial.
def _read_graph(path: Path, directed: bool, file_version: tuple[int, int]) -> Graph:
    if _OTHER_FORMATS.fullmatch(path.suffix):
        raise ConfigError("this is not a text edge list; save it as CSV, or give a networkx graph")
    require_memory(_MEMORY_PER_FILE_BYTE * file_version[1], "reading it", "use a smaller graph")
    table = _read_table(path)
    edges = _select_edges(table)
    if len(incomplete := edges.index[(edges == "").any(axis=1)]):
        missing = (edges.loc[incomplete[0]] == "").idxmax()
        raise ConfigError(
            f"line {incomplete[0]} has no {missing}; complete it, or start it with # if it is no edge"
        )
    indices, labels = _index_nodes(edges[["source", "target"]].to_numpy().ravel())
    sources, targets = indices.reshape(-1, 2).T
    weights = None
    if "weight" in edges:
        weights = _parse_weights(edges["weight"])
        is_first = _find_distinct_edges(edges.index, sources, targets, weights, directed)
        sources, targets, weights = sources[is_first], targets[is_first], weights[is_first]
    graph = Graph.from_edges(len(labels), sources, targets, weights, directed)
    return graph if labels == tuple(range(len(labels))) else replace(graph, labels=labels)


def _read_table(path: Path) -> pd.DataFrame:
    """Return the non-empty rows as stripped text, indexed by line number."""
    decoded = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS).best()
    if decoded is None:
        raise ConfigError("this is not text in a known encoding; save it as UTF-8")
    text = re.sub(r"\r\n?", "\n", str(decoded).replace("\ufeff", "").replace("\xa0", " "))
    if "{" in text:
        text = _NETWORKX_ATTRIBUTES.sub(r"\1\2", text)
    uncommented = _COMMENT.sub("", text)
    lines = list(filter(None, map(str.strip, uncommented.split("\n"))))
    if not lines:
        raise ConfigError("the file has no edges; give a source and a target on each line")
    separator = _find_separator(lines[-_SAMPLE_LINE_COUNT:])
    head = lines[:_SAMPLE_LINE_COUNT]
    if separator == " ":
        uncommented, head = uncommented.replace("\t", " "), [x.replace("\t", " ") for x in head]
    table = pd.read_csv(
        io.StringIO(uncommented),
        sep=separator,
        names=range(max(line.count(separator) for line in head) + 2),
        index_col=False,
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    ).map(str.strip)
    table.index += 1
    is_filled = table != ""
    table = table.loc[is_filled.any(axis=1), is_filled.any(axis=0)]
    comment_starts = {line.split(separator)[0].strip('" ') for line in _COMMENT.findall(text)}
    for label in comment_starts - {"#", "%", "//"}:
        if table.isin([label]).any(axis=None):
            raise ConfigError(
                f"{label!r} is a node, and also starts a line that reads as a comment; rename it"
            )
    return table


def _find_separator(lines: list[str]) -> str:
    """Return the first common separator that divides most of ``lines``."""
    if all(_DECIMAL_COMMA_ROW.fullmatch(line) for line in lines[1:] or lines):
        return " "
    for separator in "\t;|, ":
        rows = csv.reader((re.sub('"[^"]*"', "x", line) for line in lines), delimiter=separator)
        if 2 * sum(len(row) > 1 for row in rows) > len(lines):
            return separator
    raise ConfigError(
        f"{lines[-1]!r:.60} is not an edge; separate source and target by a comma, semicolon, tab or space"
    )


def _select_edges(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows below any header, with the columns source, target and any weight."""
    table = _drop_title(table)
    line = _find_header(table)
    edges, names = table, dict.fromkeys(table.columns, "weight")
    if line is not None:
        edges = table[(table.index > line) & (table != table.loc[line]).any(axis=1)]
        names = dict(table.loc[line].map(_normalize_name))
    columns = [column for column in table if (edges[column] != "").any()]
    if len(columns) < 2:
        raise ConfigError("the file has no edges; give a source and a target on each line")
    ends = [
        next((column for column in columns if pattern.fullmatch(names[column])), None)
        for pattern in (_SOURCE_NAME, _TARGET_NAME)
    ]
    if None in ends:
        if line is not None and ends.count(None) == 1 and len(columns) == 2:
            raise ConfigError(f"it has no {'source' if ends[0] is None else 'target'} column")
        columns = [column for column in columns if names[column] or line is None] or columns
        if not 2 <= len(columns) <= 3:
            raise ConfigError(f"it has {len(columns)} columns; {_ADD_HEADER}")
        ends = columns[:2]
    others = [column for column in columns if column not in ends]
    weights = [column for column in others if names[column].startswith("weight")]
    others = [column for column in others if not _NOT_WEIGHT_NAME.fullmatch(names[column])]
    if (
        not weights
        and len(others) == 1
        and _is_number(edges[others[0]].head(_SAMPLE_LINE_COUNT)).any()
    ):
        weights = others
    selected = [*ends, *weights[:1]]
    return edges[selected].set_axis(["source", "target", "weight"][: len(selected)], axis=1)


def _drop_title(table: pd.DataFrame) -> pd.DataFrame:
    """Drop any lone words above a first edge of numbers. Above names, they could be nodes."""
    head = table.head(_MAX_TITLE_ROWS)
    line = ((head != "").sum(axis=1) > 1).idxmax()
    return table.loc[line:] if _is_number(head.loc[line].iloc[:2]).all() else table


def _find_header(table: pd.DataFrame) -> int | None:
    """Return the line number of the header, or None if the first row is an edge."""
    head = table.head(_MAX_TITLE_ROWS)
    for line, names in head.map(_normalize_name).iterrows():
        if all(any(map(pattern.fullmatch, names)) for pattern in (_SOURCE_NAME, _TARGET_NAME)):
            return int(line)
    line = int(((head != "").sum(axis=1) > 1).idxmax())
    first, rest = table.loc[line], table.loc[line + 1 :]
    is_numeric = rest.head(_SAMPLE_LINE_COUNT).apply(_is_number).all()
    ends = table.columns[:2]
    if rest.empty or rest[ends].isin(first[ends].tolist()).any(axis=None):
        return None  # A header's names are not nodes.
    if not is_numeric.any():
        raise ConfigError(
            f"line {line}, {', '.join(first)!r:.60}, could be a header or an edge; if it is a "
            f"header, name its columns source and target, and otherwise {_ADD_HEADER}"
        )
    is_named = is_numeric & ~_is_number(first) & (first != "")
    return line if is_named.any() and not _is_number(first[ends]).any() else None


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _is_number(cells: pd.Series) -> pd.Series:
    return _parse_numbers(cells).notna()


def _parse_numbers(cells: pd.Series) -> pd.Series:
    """Return ``cells`` as numbers with a decimal point or comma, and NaN for any others."""
    numbers = pd.to_numeric(cells, errors="coerce")
    rest = cells[numbers.isna()].str.normalize("NFKC").str.replace("\u2212", "-")
    rest = rest.str.replace(_THOUSANDS_SEPARATOR, "", regex=True).str.replace(",", ".")
    return numbers.fillna(pd.to_numeric(rest, errors="coerce"))


def _index_nodes(ends: Array) -> tuple[Array, tuple[Hashable, ...]]:
    """Return the node index of each of ``ends``, and the nodes' labels.

    Integer labels are sorted. Any others are in order of appearance.
    """
    indices, spellings = pd.factorize(ends)
    # Unicode has several encodings of one name, such as with composed or combining accents.
    groups, names = pd.factorize(
        np.array([unicodedata.normalize("NFKC", x) for x in spellings], object)
    )
    indices = groups[indices]
    numbers = pd.to_numeric(names, errors="coerce")
    is_exact = numbers.dtype.kind in "iu" or np.all((numbers % 1 == 0) & (abs(numbers) < 2**53))
    if not is_exact or any(name[0] == "0" and name[1:2].isdigit() for name in names):
        first_names: dict[str, str] = {}
        for name in names:
            if (twin := first_names.setdefault(name.casefold(), name)) != name:
                warnings.warn(f"{twin!r} and {name!r} are read as two nodes", stacklevel=1)
                break
        return indices, tuple(spellings[np.unique(groups, return_index=True)[1]])
    labels, ranks = np.unique(numbers, return_inverse=True)
    return ranks[indices], tuple(map(int, labels.tolist()))


def _parse_weights(cells: pd.Series) -> Array:
    has_comma = cells.str.contains(",", regex=False)
    if has_comma.any() and cells[has_comma].str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all():
        line = has_comma.idxmax()
        raise ConfigError(
            f"line {line} has the weight {cells[line]!r}, whose comma could mark decimals or "
            "thousands; write weights with a decimal point and no thousands separator"
        )
    numbers = _parse_numbers(cells)
    if len(invalid := cells[~np.isfinite(numbers)]):
        raise ConfigError(
            f"line {invalid.index[0]} has the weight {invalid.iloc[0]!r}; give a finite number, "
            f"or if that column is no weight, {_ADD_HEADER}"
        )
    return np.asarray(numbers, np.float64)


def _find_distinct_edges(
    lines: pd.Index, sources: Array, targets: Array, weights: Array, directed: bool
) -> Array:
    """Return a mask of each edge's first occurrence. A repeat must have the same weight."""
    ends = np.array([sources, targets])
    first, second = ends if directed else np.sort(ends, axis=0)
    codes = first * (ends.max() + 1) + second
    _, originals, groups = np.unique(codes, return_index=True, return_inverse=True)
    if len(conflicts := np.flatnonzero(weights != weights[originals[groups]])):
        repeat, original = conflicts[0], originals[groups[conflicts[0]]]
        is_reversed = sources[repeat] != sources[original]
        raise ConfigError(
            f"lines {lines[original]} and {lines[repeat]} give one edge the weights "
            f"{weights[original]:g} and {weights[repeat]:g}; keep one"
            + ", or give directed=True"
            * bool(is_reversed)
        )
    return np.asarray(originals[groups] == np.arange(len(codes)))
