"""The table of edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gnn_ascend.data.labels import Labels, unite
from gnn_ascend.data.nodes import tidy_edges
from gnn_ascend.data.pairs import contains, from_keys, pair_keys
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat, read_table
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

ENDS = ("src", "dst")
SIDES = ("left", "right")


class Edges(NamedTuple):
    ids: list[str]
    pairs: np.ndarray  # as from `tidy_edges`
    weights: np.ndarray | None
    table: Table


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
    count, weights = len(ends), table.columns.get("weight")
    if weights is None or not count:
        distinct = tidy_edges(ends, False)
        pairs = tidy_edges(distinct, True) if symmetric else distinct
    else:
        ends, weights = _positive(table, ends, weights)
        count, (distinct, weights) = len(ends), _summed(ends, weights)
        lacking = ~contains(distinct[:, ::-1], distinct) & symmetric
        pairs, weights = _summed(
            np.concatenate([distinct, distinct[lacking, ::-1]]), np.append(weights, weights[lacking])
        )
    log.info(
        f"{count:,} edges read, {count - len(distinct):,} merged as repeats, "
        f"{len(pairs) - len(distinct):,} reverse edges added"
    )
    return Edges(ids, pairs, weights, table)


def _positive(table: Table, ends: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if weights.min() < 0 or not weights.any():
        row = int((weights < 0).argmax())
        raise InputError(
            f"{table.where(row)}: the column {table.names['weight']!r} must be above 0, found {weights[row]:g}"
        )
    if zeros := (weights == 0).sum():
        log.warning(f"{zeros:,} edges have the weight 0, and are left out")
    return ends[weights > 0], weights[weights > 0]


def _summed(ends: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    keys, places = np.unique(pair_keys(ends[:, ::-1]), return_inverse=True)
    return np.ascontiguousarray(from_keys(keys)[:, ::-1]), np.bincount(places, weights)
