"""Turn a node table's columns into features. scikit-learn fits each on the training nodes.

What it learns is kept as a plain `Fitted` dict, which a run stores as JSON and applies to other tables by name.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from gnn_ascend.data.building.graphs.feature_limits import clip_features, fit_limits
from gnn_ascend.data.building.graphs.kinds import NO_NUMBER, NO_VALUE, TRUTH, parts_of
from gnn_ascend.data.building.graphs.vectors import vectors
from gnn_ascend.data.nodes import is_wide_and_sparse
from gnn_ascend.data.schema import ColumnSchema
from gnn_ascend.data.tables import Table, TextFormat
from gnn_ascend.data.tables.cells import distinct, read_numbers, refuse_any
from gnn_ascend.data.tables.columns import plain
from gnn_ascend.data.tables.rows import BadCell
from gnn_ascend.data.tables.times import read_times
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

Fitted = dict[str, Any]
MAX_TERMS = 2**16  # of a column; the most frequent are kept
RARE_FROM = 200  # training nodes, from which a term that only one has is dropped
CYCLES = (7 * 86400, 365.2425 * 86400)
TERMS: dict[str, Callable[[str], list[str]]] = {
    "category": lambda cell: [cell] if cell else [],
    "list": parts_of,
    "text": lambda cell: re.findall(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]{2,}", cell.casefold()),
}


def _values(
    kind: str, column: pa.ChunkedArray, form: TextFormat, schema: ColumnSchema, fitted: Fitted | None = None
) -> tuple[np.ndarray, ColumnSchema]:
    """Return a column as (rows, a few) float64, with NaN for what is missing, and how its cells are written.

    Args:
        schema: what an earlier table has decided of that.
        fitted: what training learned of the column.
    """
    if kind == "vector":
        return vectors(column, NO_NUMBER, len(fitted["mean"]) if fitted else None), schema
    if kind in ("number", "count"):
        values, decimal = read_numbers(column, form.decimal, NO_NUMBER, schema.decimal)
        if kind == "count":
            values = np.sign(values) * np.log1p(np.abs(values))
        return values[:, None], replace(schema, decimal=decimal)
    cells, codes = distinct(column)
    is_filled = ~np.asarray(pc.is_in(cells, pa.array(NO_NUMBER)))
    if kind == "boolean":
        values = np.array([TRUTH.get(cell.lower(), np.nan) for cell in cells.to_pylist()])
        refuse_any(np.isnan(values) & is_filled, cells, codes, "{} is neither true nor false")
        return values[codes, None], schema
    seconds = np.full(len(codes), np.nan)
    rows = np.flatnonzero(is_filled[codes])
    try:
        seconds[rows], times = read_times(column.take(rows), form, schema.times)
    except BadCell as error:
        raise BadCell(rows[error.args[0]], error.args[1]) from None
    cycles = [wave(2 * np.pi * seconds / period) for period in CYCLES for wave in (np.sin, np.cos)]
    return np.stack([seconds, *cycles], 1), replace(schema, times=times)


def _cells(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """Whole numbers lose the `.0` that pandas gives them in a column with gaps."""
    cells, codes = distinct(column)
    cells = pc.replace_substring_regex(cells, r"^(-?\d+)\.0$", r"\1")
    return ["" if cell in NO_VALUE else cell for cell in cells.to_pylist()], codes


def fit_column(
    name: str, kind: str, column: pa.ChunkedArray, train: np.ndarray, form: TextFormat, schema: ColumnSchema
) -> Fitted | None:
    """Fit a column's transform on the rows `train`. Returns None if the column tells no training nodes apart."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.preprocessing import StandardScaler

    if kind not in TERMS:
        values, schema = _values(kind, column, form, schema)
        values = values[train]
        if (gaps := np.isnan(values[:, 0])).all():
            return None
        limits = fit_limits(values)
        scaler = StandardScaler().fit(values.clip(*limits))
        return {
            "name": name,
            "kind": kind,
            "mean": scaler.mean_.tolist(),
            "scale": scaler.scale_.tolist(),
            "gaps": bool(gaps.any()),
            "limits": limits,
            "schema": asdict(schema),
        }
    cells, codes = _cells(column)
    rare = 1 + (len(train) >= RARE_FROM)
    vectorizer = TfidfVectorizer(analyzer=TERMS[kind], min_df=rare, max_features=MAX_TERMS, binary=True)
    try:
        vectorizer.fit(cells[code] for code in codes[train].tolist())
    except ValueError:  # no term is left
        return None
    if len(set(codes[train].tolist())) == 1:
        return None
    terms, idf = vectorizer.get_feature_names_out().tolist(), vectorizer.idf_.tolist()
    return {
        "name": name,
        "kind": kind,
        "terms": terms,
        "idf": idf,
        "gaps": any(not cells[x] for x in set(codes[train].tolist())),
    }


def _applied(fitted: Fitted, column: pa.ChunkedArray, form: TextFormat) -> Any:
    """A missing number is the mean. A column in which training had gaps gets one more feature, which marks them."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.preprocessing import normalize

    if fitted["kind"] not in TERMS:
        schema = ColumnSchema.from_json(fitted.get("schema", {}))
        values, _ = _values(fitted["kind"], column, form, schema, fitted)
        values = clip_features(values, fitted.get("limits"), f"column {fitted['name']!r}")
        values = (values - fitted["mean"]) / fitted["scale"]
        gaps = np.isnan(values[:, :1])
        if gaps.any() and not fitted["gaps"]:
            log.info(f"column {fitted['name']!r}: {gaps.sum():,} empty cells get the mean")
        return np.hstack([np.nan_to_num(values), *[gaps] * fitted["gaps"]]).astype(np.float32)
    cells, codes = _cells(column)
    vectorizer = CountVectorizer(
        analyzer=TERMS[fitted["kind"]], vocabulary=fitted["terms"], binary=True, dtype=np.float32
    )
    found = scipy.sparse.csr_array(vectorizer.transform(cells))
    gaps = np.diff(found.indptr) == 0
    if (unseen := (gaps & np.array(list(map(bool, cells))))[codes]).any():
        log.info(
            f"column {fitted['name']!r}: {unseen.sum():,} cells, such as {cells[codes[unseen.argmax()]][:40]!r}, "
            "hold nothing that training saw often enough, and count as missing"
        )
    found.data *= np.array(fitted["idf"], np.float32)[found.indices]
    marks = [scipy.sparse.csr_array(gaps[:, None], dtype=np.float32)] * fitted["gaps"]
    return scipy.sparse.csr_array(scipy.sparse.hstack([normalize(found), *marks]))[codes]


def width_of(fitted: Fitted) -> int:
    return len(fitted.get("terms") or fitted["mean"]) + fitted["gaps"]


def named(table: Table, name: str) -> str | None:
    """The table's own spelling of that column."""
    return name if name in table.others else next((x for x in table.others if plain(x) == plain(name) != ""), None)


def require_columns(table: Table, columns: Sequence[Fitted]) -> None:
    """Refuse a table that lacks one of the columns that a run took features from."""
    lacking = [column["name"] for column in columns if named(table, column["name"]) is None]
    if lacking:
        raise InputError(
            f"{table.path} lacks the column {', '.join(map(repr, lacking))}, which the run takes features from; "
            f"it has {', '.join(map(repr, [*table.names.values(), *table.others][:40]))}"
        )


def features_of(table: Table, columns: list[Fitted], form: TextFormat) -> Any:
    """Return the (nodes, width) features: dense, unless they are wide and sparse. None if there are no columns."""
    require_columns(table, columns)
    parts = []
    for fitted in columns:
        with table.naming(f"column {fitted['name']!r}"):
            parts.append(_applied(fitted, table.others[named(table, fitted["name"]) or ""], form))
    if not parts:
        return None
    if is_wide_and_sparse((len(table.lines), sum(map(width_of, columns))), sum(x.size for x in parts)):
        return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, parts)), format="csr")
    return np.hstack([x.toarray() if scipy.sparse.issparse(x) else x for x in parts])
