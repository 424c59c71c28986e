"""Turn a node table's columns into features: standardise numbers, and encode categories and text by TF-IDF.

scikit-learn fits each column on the training nodes. What it learns is kept as a plain `FittedColumn` dict, which a run
stores as JSON and applies to the column of the same name in other tables.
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

from gnn_ascend.data.building.graphs.column_kinds import BOOLEAN_VALUES, NO_NUMBER, NO_VALUE, split_list_cell
from gnn_ascend.data.building.graphs.feature_limits import clip_features, fit_limits
from gnn_ascend.data.building.graphs.vectors import read_vectors
from gnn_ascend.data.nodes import is_wide_and_sparse
from gnn_ascend.data.schema import ColumnSchema
from gnn_ascend.data.tables import Table, TextFormat
from gnn_ascend.data.tables.cells import distinct_cells, read_numbers, refuse_marked_cells
from gnn_ascend.data.tables.columns import normalize_heading
from gnn_ascend.data.tables.rows import BadCell
from gnn_ascend.data.tables.times import read_times
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

# One column's fitted transform. It has the column's "name" and "kind", and "gaps": whether a training cell was missing.
# A numeric column adds its "mean", "scale", "limits" and "schema". A column of terms adds the "terms" and their "idf".
FittedColumn = dict[str, Any]

MAX_TERMS = 2**16  # of a column; the most frequent are kept
MIN_NODES_TO_DROP_RARE_TERMS = 200  # from this many training nodes on, a term that only one node has is dropped
SECONDS_PER_DAY = 86400
DATE_CYCLES = (7 * SECONDS_PER_DAY, 365.2425 * SECONDS_PER_DAY)  # a week and a year

# One Chinese or Japanese character, since those scripts have no spaces; or else two or more letters or digits.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]{2,}")


def _split_category(cell: str) -> list[str]:
    return [cell] if cell else []


def _split_words(cell: str) -> list[str]:
    return _WORD.findall(cell.casefold())


# The kinds of column whose cells are split into terms, each with its splitter. All other kinds are numeric.
TOKENISERS: dict[str, Callable[[str], list[str]]] = {
    "category": _split_category,
    "list": split_list_cell,
    "text": _split_words,
}


def fit_column(
    name: str, kind: str, column: pa.ChunkedArray, train: np.ndarray, text_format: TextFormat, schema: ColumnSchema
) -> FittedColumn | None:
    """Fit the transform that turns one column of a node table into features.

    Args:
        name: the column's heading.
        kind: what the column holds, such as "number" or "category".
        column: the column's cells, one for each node.
        train: the indices of the rows to fit on.
        text_format: the settings for reading cells, such as the decimal mark and the format of dates.
        schema: how an earlier table wrote this column's numbers or dates. It is empty if there was none.

    Returns:
        The transform as a JSON-ready dict with the "name" and the "kind". It has the TF-IDF "terms" and "idf" for
        categories, lists and text, and otherwise the "mean", "scale" and clipping "limits". None if the training rows
        have no value, no term that is kept, or all the same text.
    """
    if kind in TOKENISERS:
        return _fit_terms(name, kind, column, train)
    return _fit_numeric(name, kind, column, train, text_format, schema)


def transform_columns(table: Table, columns: list[FittedColumn], text_format: TextFormat) -> Any:
    """Apply fitted transforms to the columns of a node table, and return the features side by side.

    Args:
        columns: for each feature column, the dict that `fit_column` fitted on the training nodes: its "name", and how
            to standardise it or encode it by TF-IDF.
        text_format: the settings for reading cells, such as the decimal mark and the format of dates.

    Returns:
        (nodes, width) float32 features: a CSR array if they have over 256 columns and are under 10% filled, and
        otherwise dense. None if `columns` is empty.
    """
    require_columns(table, columns)
    if not columns:
        return None
    blocks = []
    for fitted in columns:
        column = table.other_columns[find_heading(table, fitted["name"]) or ""]
        with table.locating_bad_cells(f"column {fitted['name']!r}"):
            if fitted["kind"] in TOKENISERS:
                blocks.append(_transform_terms(fitted, column))
            else:
                blocks.append(_transform_numeric(fitted, column, text_format))

    shape = (len(table.lines), sum(map(feature_width, columns)))
    num_stored = sum(block.size for block in blocks)  # a sparse block's size counts only its stored values
    if is_wide_and_sparse(shape, num_stored):
        return scipy.sparse.hstack([scipy.sparse.csr_array(block) for block in blocks], format="csr")
    return np.hstack([block.toarray() if scipy.sparse.issparse(block) else block for block in blocks])


def feature_width(fitted: FittedColumn) -> int:
    """Return the number of features that a fitted column becomes, including the one that may mark missing cells."""
    return len(fitted.get("terms") or fitted["mean"]) + int(fitted["gaps"])


def find_heading(table: Table, name: str) -> str | None:
    """Return the heading of the table's feature column `name`, ignoring letter case and punctuation, or else None."""
    if name in table.other_columns:
        return name
    wanted = normalize_heading(name)
    if not wanted:  # names that are only punctuation would all match each other
        return None
    for heading in table.other_columns:
        if normalize_heading(heading) == wanted:
            return heading
    return None


def require_columns(table: Table, columns: Sequence[FittedColumn]) -> None:
    """Raise InputError if a node table lacks one of the columns that a run took features from.

    Args:
        columns: a dict for each feature column of the trained run, with its heading under "name". Letter case and
            punctuation are ignored.
    """
    missing = [column["name"] for column in columns if find_heading(table, column["name"]) is None]
    if missing:
        headings = [*table.names.values(), *table.other_columns]
        raise InputError(
            f"{table.path} lacks the column {', '.join(map(repr, missing))}, which the run takes features from; "
            f"it has {', '.join(map(repr, headings[:40]))}"
        )


def _fit_numeric(
    name: str, kind: str, column: pa.ChunkedArray, train: np.ndarray, text_format: TextFormat, schema: ColumnSchema
) -> FittedColumn | None:
    """Fit the clipping and the standardisation of a column of numbers, counts, booleans, dates or vectors."""
    from sklearn.preprocessing import StandardScaler

    values, schema = _read_numeric(kind, column, text_format, schema)
    values = values[train]
    is_missing = np.isnan(values[:, 0])
    if is_missing.all():
        return None
    limits = fit_limits(values)
    scaler = StandardScaler().fit(values.clip(*limits))
    return {
        "name": name,
        "kind": kind,
        "mean": scaler.mean_.tolist(),
        "scale": scaler.scale_.tolist(),
        "gaps": bool(is_missing.any()),
        "limits": limits,
        "schema": asdict(schema),
    }


def _transform_numeric(fitted: FittedColumn, column: pa.ChunkedArray, text_format: TextFormat) -> np.ndarray:
    """Return a numeric column clipped and standardised, as (rows, width) float32. A missing value becomes the mean.

    If training had missing cells, one more feature marks them.
    """
    schema = ColumnSchema.from_json(fitted.get("schema", {}))
    values, _ = _read_numeric(fitted["kind"], column, text_format, schema, vector_width=len(fitted["mean"]))
    values = clip_features(values, fitted.get("limits"), f"column {fitted['name']!r}")
    values = (values - fitted["mean"]) / fitted["scale"]
    is_missing = np.isnan(values[:, :1])
    values = np.nan_to_num(values)  # 0 is the mean, once standardised
    if fitted["gaps"]:
        values = np.hstack([values, is_missing])
    elif is_missing.any():
        log.info(f"column {fitted['name']!r}: {is_missing.sum():,} empty cells get the mean")
    return values.astype(np.float32)


def _read_numeric(
    kind: str, column: pa.ChunkedArray, text_format: TextFormat, schema: ColumnSchema, vector_width: int | None = None
) -> tuple[np.ndarray, ColumnSchema]:
    """Return a numeric column as (rows, width) float64 with NaN for missing cells, and how its cells are written.

    Args:
        schema: what an earlier table has decided about how the cells are written.
        vector_width: the length that the vectors of a "vector" column must have, if training has fixed it.
    """
    if kind == "vector":
        return read_vectors(column, NO_NUMBER, vector_width), schema
    if kind in ("number", "count"):
        values, decimal = read_numbers(column, text_format.decimal, NO_NUMBER, schema.decimal)
        if kind == "count":  # the sign is for a later table, which may have negative values
            values = np.sign(values) * np.log1p(np.abs(values))
        return values[:, None], replace(schema, decimal=decimal)

    cells, codes = distinct_cells(column)
    is_filled = ~np.asarray(pc.is_in(cells, pa.array(NO_NUMBER)))
    if kind == "boolean":
        values = np.array([BOOLEAN_VALUES.get(cell.lower(), np.nan) for cell in cells.to_pylist()])
        refuse_marked_cells(np.isnan(values) & is_filled, cells, codes, "{} is neither true nor false")
        return values[codes, None], schema
    return _read_dates(column, np.flatnonzero(is_filled[codes]), text_format, schema)


def _read_dates(
    column: pa.ChunkedArray, filled_rows: np.ndarray, text_format: TextFormat, schema: ColumnSchema
) -> tuple[np.ndarray, ColumnSchema]:
    """Return dates as (rows, 5): seconds, and the sine and cosine of the week's and of the year's phase."""
    seconds = np.full(len(column), np.nan)
    try:
        seconds[filled_rows], time_schema = read_times(column.take(filled_rows), text_format, schema.times)
    except BadCell as error:
        position, problem = error.args
        raise BadCell(filled_rows[position], problem) from None
    features = [seconds]
    for period in DATE_CYCLES:
        phase = 2 * np.pi * seconds / period
        features += [np.sin(phase), np.cos(phase)]
    return np.stack(features, 1), replace(schema, times=time_schema)


def _fit_terms(name: str, kind: str, column: pa.ChunkedArray, train: np.ndarray) -> FittedColumn | None:
    """Fit the vocabulary and the inverse document frequencies of a column of categories, lists or text."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    cells, codes = _distinct_text(column)
    min_nodes_per_term = 2 if len(train) >= MIN_NODES_TO_DROP_RARE_TERMS else 1
    vectorizer = TfidfVectorizer(
        analyzer=TOKENISERS[kind], min_df=min_nodes_per_term, max_features=MAX_TERMS, binary=True
    )
    try:
        vectorizer.fit(cells[code] for code in codes[train].tolist())
    except ValueError:  # no term is left
        return None
    training_codes = set(codes[train].tolist())
    if len(training_codes) == 1:  # a constant tells no nodes apart
        return None
    return {
        "name": name,
        "kind": kind,
        "terms": vectorizer.get_feature_names_out().tolist(),
        "idf": vectorizer.idf_.tolist(),
        "gaps": any(not cells[code] for code in training_codes),
    }


def _transform_terms(fitted: FittedColumn, column: pa.ChunkedArray) -> scipy.sparse.csr_array:
    """Return a column's TF-IDF vectors, (rows, width), each of length 1. A cell with no known term counts as missing.

    If training had missing cells, one more feature marks them.
    """
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.preprocessing import normalize

    cells, codes = _distinct_text(column)  # each distinct cell is encoded once
    vectorizer = CountVectorizer(
        analyzer=TOKENISERS[fitted["kind"]], vocabulary=fitted["terms"], binary=True, dtype=np.float32
    )
    vectors = scipy.sparse.csr_array(vectorizer.transform(cells))
    has_no_term = np.diff(vectors.indptr) == 0
    has_text = np.array([bool(cell) for cell in cells])
    row_is_unknown = (has_no_term & has_text)[codes]
    if row_is_unknown.any():
        example = cells[codes[row_is_unknown.argmax()]]
        log.info(
            f"column {fitted['name']!r}: {row_is_unknown.sum():,} cells, such as {example[:40]!r}, "
            "hold nothing that training saw often enough, and count as missing"
        )
    vectors.data *= np.array(fitted["idf"], np.float32)[vectors.indices]
    blocks = [normalize(vectors)]
    if fitted["gaps"]:
        blocks.append(scipy.sparse.csr_array(has_no_term[:, None], dtype=np.float32))
    return scipy.sparse.csr_array(scipy.sparse.hstack(blocks))[codes]


def _distinct_text(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """Return a column's distinct cells as text, with "" for missing values, and each row's index among them."""
    cells, codes = distinct_cells(column)
    # Whole numbers lose the `.0` that pandas gives them in a column with missing values.
    cells = pc.replace_substring_regex(cells, r"^(-?\d+)\.0$", r"\1")
    return ["" if cell in NO_VALUE else cell for cell in cells.to_pylist()], codes
