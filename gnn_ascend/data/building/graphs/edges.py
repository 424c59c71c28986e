"""The table of edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gnn_ascend.data.building.graphs.targets import warn_of_twins
from gnn_ascend.data.extremes import clip_and_count, usual_weights
from gnn_ascend.data.labels import Labels, unite
from gnn_ascend.data.nodes import tidy_edges
from gnn_ascend.data.pairs import contains, from_keys, pair_keys
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat, read_table
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

ENDS = ("src", "dst")
SIDES = ("left", "right")
MAX_TYPES = 4096


class Edges(NamedTuple):
    ids: list[str]
    pairs: np.ndarray  # as from `tidy_edges`
    weights: np.ndarray | None
    table: Table
    types: np.ndarray | None = None  # with a column "edge_type": indices into its names. Pairs are then type after type


def read_edges(
    path: str | InMemory,
    columns: Sequence[Column],
    form: TextFormat,
    ids: list[str] | None,
    nodes: object,
    symmetric: bool,
    may_be_empty: bool = False,
) -> Edges:
    """`ids` are those of the table `nodes`. Without one, the nodes are those that edges name."""
    table = read_table(path, columns, form, by_order=True, ids=frozenset(ids or ()), may_be_empty=may_be_empty)
    sides = [table.columns[role] for role in ENDS]
    if table.two_sided:
        sides = [Labels([f"{at}:{name}" for name in x.names], x.codes) for at, x in zip(SIDES, sides, strict=True)]
        table.columns |= dict(zip(ENDS, sides, strict=True))
        if ids is not None and set(sides[0].names).isdisjoint(ids):
            raise InputError(f"{path} is bipartite, so the nodes in {nodes} must be called left:ID and right:ID")
        log.info(f"{path} is bipartite, so its nodes are called left:ID and right:ID")
    if ids is None:
        ids = unite(sides)[0]
    ends = np.stack([side.codes_among(ids) for side in sides], 1)
    if ends.min(initial=0) < 0:
        row, side = np.argwhere(ends < 0)[0]
        raise InputError(f"{table.where(row)}: the node {sides[side].name_of(row)!r} is not in {nodes}")
    weights = table.columns.get("weight") if len(ends) else None
    rows = np.arange(len(ends)) if weights is None else _positive(table, weights)
    if weights is not None:
        weights = clip_and_count(weights, usual_weights(weights[rows]), "weights of edges")
    groups: Sequence[np.ndarray | slice] = [slice(None) if weights is None else rows]
    if (types := table.columns.get("edge_type")) is not None and len(ends):
        if len(types.names) > MAX_TYPES:
            raise InputError(
                f"{path}: {table.names['edge_type']!r} has {len(types.names):,} types; the limit is {MAX_TYPES:,}"
            )
        warn_of_twins(types.names, "types of edge")
        counts = np.bincount(types.codes[rows], minlength=len(types.names))
        groups = np.split(rows[types.codes[rows].argsort(kind="stable")], counts.cumsum()[:-1])
    kept, parts, sums = zip(
        *(_merged(ends[x], None if weights is None else weights[x], symmetric) for x in groups), strict=True
    )
    pairs = np.concatenate(parts) if len(parts) > 1 else parts[0]
    log.info(
        f"{len(rows):,} edges read, {len(rows) - sum(kept):,} merged as repeats, "
        f"{len(pairs) - sum(kept):,} reverse edges added"
    )
    codes = None if types is None else np.arange(len(parts), dtype=np.int32).repeat(list(map(len, parts)))
    return Edges(ids, pairs, None if weights is None else np.concatenate(sums), table, codes)


def _merged(ends: np.ndarray, weights: np.ndarray | None, symmetric: bool) -> tuple[int, np.ndarray, Any]:
    """How many are distinct; and those, perhaps with their reverses, and their weights."""
    if weights is None:
        distinct = tidy_edges(ends, False)
        return len(distinct), tidy_edges(distinct, True) if symmetric else distinct, None
    distinct, weights = _summed(ends, weights)
    lacking = ~contains(distinct[:, ::-1], distinct) & symmetric
    both = np.concatenate([distinct, distinct[lacking, ::-1]])
    return len(distinct), *_summed(both, np.append(weights, weights[lacking]))


def _positive(table: Table, weights: np.ndarray) -> np.ndarray:
    """The rows whose weight is above 0."""
    if weights.min() < 0 or not weights.any():
        row = int((weights < 0).argmax())
        raise InputError(
            f"{table.where(row)}: the column {table.names['weight']!r} must be above 0, found {weights[row]:g}"
        )
    if zeros := (weights == 0).sum():
        log.warning(f"{zeros:,} edges have the weight 0, and are left out")
    return np.flatnonzero(weights)


def _summed(ends: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    keys, places = np.unique(pair_keys(ends[:, ::-1]), return_inverse=True)
    return np.ascontiguousarray(from_keys(keys)[:, ::-1]), np.bincount(places, weights)
