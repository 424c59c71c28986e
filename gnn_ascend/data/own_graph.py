"""`dataset=graph`: a user's own edge table, node table and features."""

from __future__ import annotations

import logging
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import scipy.sparse

from gnn_ascend.data.labels import Labels, shared_types
from gnn_ascend.data.nodes import Nodes, require_finite_rows, row_normalised, tidy_edges
from gnn_ascend.data.source import Request, hashes
from gnn_ascend.data.splits import stratified
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat, read_table
from gnn_ascend.errors import InputError, require_file, require_share

log = logging.getLogger(__name__)
PARTS = {"train": 0, "training": 0, "valid": 1, "val": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2, "": -1}


@dataclass
class OwnGraph(TextFormat):
    edges: str | None = None
    nodes: str | None = None
    features: str | None = None
    src: int | str | None = None
    dst: int | str | None = None
    node: int | str | None = None
    label: int | str | None = None
    split: int | str | None = None
    train: float = 0.6
    valid: float = 0.2
    symmetric: bool = True
    normalise: bool = False
    ignore: list[str] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)

    def load(self, request: Request) -> Nodes:
        request.require("graph", "classification")
        edges, nodes, given = (request.table(key, getattr(self, key)) for key in ("edges", "nodes", "features"))
        if edges is None or nodes is None:
            raise InputError("set dataset.edges and dataset.nodes to your tables")
        require_share({"dataset.train": self.train, "dataset.valid": self.valid})
        if self.train + self.valid >= 1:
            raise InputError(f"dataset.train={self.train} and dataset.valid={self.valid} leave no share for testing")
        wanted = [Column("node", given=self.node), Column("label", "text", self.label)]
        wanted.append(Column("split", "text", self.split, required=False))
        table = read_table(nodes, wanted, self, numbers_except=None if given else self.ignore)
        ids = _node_ids(table)
        classes = [name for name in table.columns["label"].names if name and name not in self.unlabelled]
        labels = table.columns["label"].codes_among(classes).astype(np.int64)
        if not classes:
            raise InputError(f"{table.path} has no labelled node: its column {table.names['label']!r} is empty")
        _describe_classes(classes, labels)
        parts = (
            _parts(table, labels)
            if "split" in table.columns
            else stratified(labels, self.train, self.valid, request.random())
        )
        for name, part in (("training", parts[0]), ("test", parts[2]))[: 1 if request.whole else 2]:
            if not len(part):
                raise InputError(f"{table.path}: the split leaves no labelled {name} node")

        numeric = [role for role in table.columns if role[0] == "#"]
        features = None
        if given is not None:
            features = _read_features(given if isinstance(given, InMemory) else require_file(given), ids)
        elif numeric:
            features = np.stack([table.columns[role] for role in numeric], 1)
            # Columns have units of their own, and the largest would drown the rest.
            mean, spread = features[parts[0]].mean(0), features[parts[0]].std(0)
            features = ((features - mean) / np.where(spread > 0, spread, 1)).astype(np.float32)
            names = ", ".join(table.names[role] for role in numeric[:20])
            log.info(f"{len(numeric):,} features, standardised, from the columns {names}")
        if self.normalise and features is not None:
            features = row_normalised(features)
        sources, types = hashes(edges, nodes, given), shared_types(node=[table.columns["node"]])
        return Nodes(ids, classes, self._read_edges(edges, nodes, ids), features, labels, *parts, sources, types)

    def _read_edges(self, path: str | InMemory, nodes: object, ids: list[str]) -> np.ndarray:
        table = read_table(path, [Column("src", given=self.src), Column("dst", given=self.dst)], self, by_order=True)
        ends = np.stack([table.columns[role].codes_among(ids) for role in ("src", "dst")], 1)
        if ends.min() < 0:
            row, side = np.argwhere(ends < 0)[0]
            name = table.columns[("src", "dst")[side]].name_of(row)
            raise InputError(f"{table.where(row)}: the node {name!r} is not in {nodes}")
        distinct = tidy_edges(ends, False)
        edges = tidy_edges(distinct, True) if self.symmetric else distinct
        log.info(
            f"{len(ends):,} edges read, {len(ends) - len(distinct):,} merged as repeats, "
            f"{len(edges) - len(distinct):,} reverse edges added"
        )
        return edges


def _node_ids(table: Table) -> list[str]:
    """In the table's order, which is that of the features."""
    nodes: Labels = table.columns["node"]
    if len(nodes.names) < len(nodes.codes):
        first, again = np.flatnonzero(nodes.codes == np.bincount(nodes.codes).argmax())[:2]
        raise InputError(
            f"{table.where(again)}: the node {nodes.name_of(again)!r} is listed twice, "
            f"first on {table.unit} {table.lines[first]}"
        )
    return [nodes.names[code] for code in nodes.codes.tolist()]


def _describe_classes(classes: list[str], labels: np.ndarray) -> None:
    counts = np.bincount(labels + 1)
    listed = ", ".join(f"{name!r} {count:,}" for name, count in zip(classes[:20], counts[1:], strict=False))
    log.info(f"Nodes by class: {listed}{', ...' * (len(classes) > 20)}; unlabelled {counts[0]:,}")
    if marks := [name for name in classes if name.lower() in ("na", "n/a", "nan", "null", "none", "-1", "?")]:
        log.warning(f'{marks[0]!r} is taken as a class; if it means no label, set dataset.unlabelled="[{marks[0]!r}]"')
    if len(classes) == 1:
        log.warning("there is only one class, so every prediction is right")


def _parts(table: Table, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    column: Labels = table.columns["split"]
    places = np.array([PARTS.get(name.lower(), -2) for name in column.names])[column.codes]
    if places.min() == -2:
        row = int(places.argmin())
        raise InputError(
            f"{table.where(row)}: the split must be train, valid, test or empty, found {column.name_of(row)!r}"
        )
    train, valid, test = (np.flatnonzero((places == place) & (labels >= 0)) for place in range(3))
    return train, valid, test


def _stored_features(path: Path | InMemory) -> Any:
    if isinstance(path, Path):
        return scipy.sparse.load_npz(path) if path.suffix.lower() == ".npz" else np.load(path, mmap_mode="c")
    if scipy.sparse.issparse(path.content):
        return path.content.tocsr()
    if hasattr(path.content, "columns"):
        return np.column_stack([column.to_numpy() for column in path.arrow().columns])
    return np.asarray(path.content)


def _read_features(path: Path | InMemory, ids: list[str]) -> np.ndarray:
    """A float32 .npy file stays memory-mapped."""
    try:
        stored = _stored_features(path)
        if hasattr(stored, "check_format"):  # SciPy trusts the indices of a compressed matrix
            stored.check_format()
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} must be an array from numpy.save (.npy) or scipy.sparse.save_npz (.npz)") from None
    if len(stored.shape) != 2 or stored.shape[0] != len(ids) or not stored.shape[1] or stored.dtype.kind not in "biuf":
        raise InputError(
            f"{path} must hold numbers in {len(ids):,} rows, one per row of the node table; "
            f"it has the shape {stored.shape} and the type {stored.dtype}"
        )
    size = 4 * stored.shape[0] * stored.shape[1]
    if (scipy.sparse.issparse(stored) or stored.dtype != np.float32) and size > psutil.virtual_memory().available:
        raise InputError(
            f"{path} needs {size / 1e9:.1f} GB as dense float32; save it as such a .npy file, which is mapped"
        )
    with np.errstate(over="ignore"):
        features = stored.astype(np.float32, copy=False)
    features = features.toarray() if scipy.sparse.issparse(features) else features
    require_finite_rows(str(path), features, ids)
    return features
