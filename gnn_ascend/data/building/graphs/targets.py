"""The column to predict: a class, several labels, or a number."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gnn_ascend.data.building.graphs.kinds import FEW, NO_NUMBER, are_lists, parts_of
from gnn_ascend.data.building.graphs.vectors import are_vectors
from gnn_ascend.data.labels import Labels, in_order
from gnn_ascend.data.tables import Table
from gnn_ascend.data.tables.cells import is_number, numbers
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

NO_LABEL = ("na", "n/a", "nan", "null", "none", "unknown", "unlabelled", "unlabeled", "?", "-1")
MARKS = {"0": 0, "0.": 0, "0.0": 0, "false": 0, "1": 1, "1.": 1, "1.0": 1, "true": 1}  # in a vector of labels
MAX_CELLS = 2**31  # nodes times labels


class Target(NamedTuple):
    """As the fields of `Nodes`."""

    kind: str
    classes: list[str]
    labels: np.ndarray
    values: np.ndarray | None = None


def _whole(name: str) -> str:
    return re.sub(r"^(-?\d+)\.0+$", r"\1", name)


def _kind_of(table: Table, names: list[str], counts: np.ndarray) -> str:
    if are_lists(names):
        return "labels"
    known = [name for name in names if name not in NO_NUMBER]
    if 2 * sum(map(is_number, known)) <= len(known):
        return "class"
    whole = [int(name) for name in known if re.fullmatch(r"-?\d{1,18}", name)]
    if len(whole) == len(known):
        coded = min(whole) in (-1, 0, 1) and max(whole) - min(whole) < 1.05 * len(whole) and np.median(counts) >= 3
        if len(whole) <= FEW or coded:
            return "class"
    elif not all(map(is_number, known)) and len(known) <= FEW:
        return "class"
    if len(known) > FEW and (len(whole) < len(known) or np.median(counts) < 3):
        return "number"
    raise InputError(
        f"{table.path}: the {len(names):,} values of {table.names['label']!r}, such as {names[-1]!r}, could be classes "
        "or quantities; set dataset.target=class or number"
    )


def _label_vectors(table: Table, cells: list[str]) -> np.ndarray | None:
    """Return the cells as (cells, labels) of 0 and 1 if each is such a vector, or None if they hold something else.

    Lists of numbers can also be sets of tags, but those differ in length, or hold no number twice.
    """
    vectors = [re.split(r"[\s,;|]+", cell.strip("[](){} ").lower()) for cell in cells]
    entries = {entry for vector in vectors for entry in vector}
    lengths = set(map(len, vectors))
    if lengths == {1} or not all(entry in MARKS or entry in NO_LABEL or is_number(entry) for entry in entries):
        return None
    has_repeats = any(len(set(vector)) < len(vector) for vector in vectors)
    where = f"{table.path}: the column {table.names['label']!r}"
    if entries <= set(MARKS):
        if len(lengths) == 1:
            return np.array([[MARKS[entry] for entry in vector] for vector in vectors], np.uint8)
        if has_repeats:
            raise InputError(
                f"{where} has vectors of {min(lengths):,} and of {max(lengths):,} labels; give all as many"
            )
    elif len(lengths) == 1 and are_lists(cells) and are_vectors(cells[:200]):
        other = min(entries - set(MARKS))
        raise InputError(f"{where} has vectors with {other!r} in them, but a vector of labels may hold only 0 and 1")
    return None


def _target_of_vectors(table: Table, marks: np.ndarray, codes: np.ndarray, trained: list[str] | None) -> Target:
    """Return a multi-label target whose labels are named by their positions. `codes` has each node's row, or -1."""
    classes = [str(position) for position in range(marks.shape[1])]
    if trained is not None and trained != classes:
        raise InputError(
            f"{table.path} has vectors of {len(classes):,} labels, but the run was trained on {len(trained):,} labels, "
            f"such as {trained[-1]!r}"
        )
    log.info(f"The target is a vector of {len(classes):,} labels; unlabelled {np.count_nonzero(codes < 0):,}")
    with_unlabelled = np.vstack([marks, np.zeros_like(marks[:1])])
    return Target("labels", classes, codes.clip(max=0), with_unlabelled[codes])


def _words_for_none(table: Table, kind: str, trained: list[str] | None) -> list[str]:
    """Labels such as NA and -1, where the others show that they are no classes. Otherwise the user must say."""
    names = [name for name in table.columns["label"].names if name]
    words = [name for name in names if _whole(name).lower() in NO_LABEL and name not in (trained or ())]
    others = [_whole(name) for name in names if name not in words]
    if not (words and others):
        return []
    numbered = all(map(is_number, others))
    coded = "0" in others and all(map(str.isdecimal, others)) and len(others) > 1 and kind != "number"
    if numbered and not (coded and (kind != "auto" or max(map(int, others)) < 1.05 * len(others))):
        words = [word for word in words if not is_number(word)]  # -1 is then a value like the others
    if words and not (numbered or trained is not None):
        raise InputError(
            f"{table.path}: the label {words[0]!r} could be a class, or mean that a node has none. "
            f'Set dataset.unlabelled="{words}" for none, or dataset.unlabelled="[]" for a class'
        )
    if words:
        log.warning(f'the labels {words} are taken for none; if they are classes, set dataset.unlabelled="[]"')
    return words


def are_names(column: Labels) -> bool:
    """Whether a column of labels holds a name for each node, as Gephi's does, and no classes."""
    names = [name for name in column.names if name]
    texts = names and not are_lists(names) and 2 * sum(map(is_number, names)) <= len(names)
    return bool(texts and len(names) > max(2, 0.9 * np.count_nonzero(column.codes != column.find(""))))


def read_target(
    table: Table, kind: str, unlabelled: Collection[str] | None, decimal: str | None, trained: list[str] | None = None
) -> Target:
    """`kind` may be "auto". The classes start with those that a run was `trained` on."""
    if "label" not in table.columns:
        return Target("class", [], np.full(len(table.lines), -1))
    column: Labels = table.columns["label"]
    if unlabelled is None:
        unlabelled = _words_for_none(table, kind, trained)
    names = [name for name in column.names if name and _whole(name) not in map(_whole, unlabelled)]
    if not names:
        raise InputError(f"{table.path} has no labelled node: its column {table.names['label']!r} is empty")
    codes = column.codes_among(names).astype(np.int64)
    counts = np.bincount(codes + 1, minlength=len(names) + 1)
    marks = _label_vectors(table, names) if kind in ("auto", "labels") else None
    if marks is not None:
        return _target_of_vectors(table, marks, codes, trained)
    kind = _kind_of(table, names, counts[1:]) if kind == "auto" else kind
    if kind == "number":
        with table.naming(f"column {table.names['label']!r}"):
            cells = pa.chunked_array([pa.array([*names, ""]).take(codes % (len(names) + 1))])
            values = numbers(cells, decimal, NO_NUMBER)
        if np.isnan(values).all():
            raise InputError(f"{table.path} has no labelled node: its column {table.names['label']!r} has no number")
        log.info(f"The target is a number, from {np.nanmin(values):g} to {np.nanmax(values):g}")
        return Target(kind, [], np.where(np.isnan(values), -1, 0), np.nan_to_num(values)[:, None])
    cells = [parts_of(name) if kind == "labels" else [name] for name in names]
    # A run may know `True` as `true`, or `1` as `1.0`, from another kind of file.
    spelled = {_whole(name).casefold(): name for name in trained or ()}
    cells = [[x if x in (trained or ()) else spelled.get(_whole(x).casefold(), x) for x in parts] for parts in cells]
    classes = [*(trained or ()), *in_order({x for parts in cells for x in parts}.difference(trained or ()))]
    index = {name: number for number, name in enumerate(classes)}
    warn_of_twins(classes)
    if kind == "class":
        if trained is None:
            _describe_classes(classes, counts)
        return Target(kind, classes, np.array([*(index[parts[0]] for parts in cells), -1])[codes])
    if not 0 < len(codes) * len(classes) <= MAX_CELLS:
        raise InputError(
            f"{table.path}: {len(classes):,} labels times {len(codes):,} nodes must be from 1 to {MAX_CELLS:,}"
        )
    marks = np.zeros((len(names) + 1, len(classes)), np.uint8)
    for row, parts in zip(marks, cells, strict=False):
        row[[index[x] for x in parts]] = 1
    log.info(f"The target is {len(classes):,} labels, several to a node; unlabelled {counts[0]:,}")
    return Target(kind, classes, codes.clip(max=0), marks[codes])


def warn_of_twins(classes: list[str], what: str = "labels") -> None:
    first: dict[str, str] = {}
    for name in classes:
        if (twin := first.setdefault(unicodedata.normalize("NFKC", _whole(name)).casefold(), name)) != name:
            log.warning(f"the {what} {twin!r} and {name!r} are kept apart; if they are one, spell them alike")
            return


def _describe_classes(classes: list[str], counts: np.ndarray) -> None:
    listed = ", ".join(f"{name!r} {count:,}" for name, count in zip(classes[:20], counts[1:], strict=False))
    log.info(f"Nodes by class: {listed}{', ...' * (len(classes) > 20)}; unlabelled {counts[0]:,}")
    if len(classes) == 1:
        log.warning("there is only one class, so every prediction is right")
