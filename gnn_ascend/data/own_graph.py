"""`dataset=graph`: a user's own edge table, node table and features."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from gnn_ascend.data.graphs.choice import fit_columns, fit_only_numbers
from gnn_ascend.data.graphs.edges import ENDS, read_edges
from gnn_ascend.data.graphs.feature_file import read_features
from gnn_ascend.data.graphs.links import LinkShares
from gnn_ascend.data.graphs.node_table import given_places, node_ids
from gnn_ascend.data.graphs.targets import Target, are_names, read_target
from gnn_ascend.data.graphs.transform import features_of
from gnn_ascend.data.labels import shared_types
from gnn_ascend.data.nodes import TARGETS, Nodes, row_normalised
from gnn_ascend.data.source import Request, cacheable, hashes
from gnn_ascend.data.splits import stratified
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat, read_table
from gnn_ascend.errors import InputError, no_effect, require_choice, require_share
from gnn_ascend.log import log, printed


@cacheable
@dataclass
class OwnGraph(LinkShares, TextFormat):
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
    unlabelled: list[str] | None = None
    _: KW_ONLY
    target: str = "auto"
    weight: int | str | None = None
    columns: dict[str, str] = field(default_factory=dict)

    def load(self, request: Request) -> Nodes:
        request.require("graph", "classification")
        edges, nodes, given = (request.table(key, getattr(self, key)) for key in ("edges", "nodes", "features"))
        if edges is None or (nodes is None and (given is not None or not request.links)):
            raise InputError(
                "set dataset.edges and dataset.nodes to your tables; model.objective=links needs only edges"
            )
        require_share({"dataset.train": self.train, "dataset.valid": self.valid})
        require_choice("dataset.target", self.target, ("auto", *TARGETS))
        if self.train + self.valid >= 1:
            raise InputError(f"dataset.train={self.train} and dataset.valid={self.valid} leave no share for testing")
        table = None if nodes is None else self._node_table(nodes, request.links)
        columns = [Column(role, given=getattr(self, role)) for role in ENDS]
        columns += [Column("weight", "number", self.weight)] * (self.weight is not None)
        known = None if table is None else node_ids(table)
        ids, pairs, weights, listed = read_edges(edges, columns, self, known, nodes, self.symmetric)
        recipe: dict[str, Any] = {"names": listed.names | (table.names if table else {}), "columns": None}
        typed = [table.columns["node"]] if table else [listed.columns[role] for role in ENDS]
        if weights is not None:
            recipe["weight"] = request.recipe.get("weight") or float(weights.mean())
            weights = (weights / recipe["weight"]).clip(min=1e-30)

        parts: tuple[np.ndarray, ...]
        target, parts, features = Target("class", [], np.full(len(ids), -1)), (np.empty(0, np.int64),) * 3, None
        if table:
            kind = request.recipe.get("target", "auto") if self.target == "auto" else self.target
            if "label" in table.columns and request.links and self.label is None:
                self._drop_unusable_labels(table, kind)
            target = read_target(table, kind, self.unlabelled, self.decimal)
            parts = self._parts(table, target, request) if "label" in table.columns else parts
        if given is not None:
            features = read_features(given, ids)
            if table and table.others:
                log.info(f"dataset.features takes the place of the columns {', '.join(list(table.others)[:10])}")
        elif table:
            kinds = dict.fromkeys(self.ignore, "ignore") | self.columns
            train = np.arange(len(ids)) if request.links else np.concatenate(parts[: 3 if request.whole else 1])
            recipe["columns"] = request.recipe.get("columns") or (
                fit_only_numbers(table, self.ignore, train, self)
                if request.recipe.get("only_numbers")
                else fit_columns(table, kinds, target, train, self)
            )
            features = features_of(table, recipe["columns"], self)
        self._note_idle(table, given is not None, features is not None)
        features = row_normalised(features) if self.normalise and features is not None else features
        sources, types = hashes(edges, nodes, given), shared_types(node=typed)
        return Nodes(
            ids, target.classes, pairs, features, target.labels, parts[0], parts[1], parts[2], sources, types,
            target=target.kind, values=target.values, weights=weights, recipe=recipe,
        )  # fmt: skip

    def files(self, request: Request) -> list[str | None]:
        return [self.edges, self.nodes, self.features]

    def _node_table(self, nodes: str | InMemory, links: bool) -> Table:
        wanted = [Column("node", given=self.node), Column("label", "text", self.label, required=not links)]
        return read_table(nodes, [*wanted, Column("split", "text", self.split, required=False)], self, others=True)

    def _drop_unusable_labels(self, table: Table, kind: str) -> None:
        """Links need none, so a column that is merely called `label` must not stop them."""
        try:
            with printed(False):
                read_target(table, kind, self.unlabelled, self.decimal)
            problem = "it holds names, not classes" if are_names(table.columns["label"]) else None
        except InputError as error:
            problem = str(error)
        if problem:
            log.info(f"The column {table.names.pop('label')!r} is not used: {problem}")
            del table.columns["label"]

    def _parts(self, table: Table, target: Target, request: Request) -> tuple[np.ndarray, ...]:
        if (places := given_places(table)) is None:
            parts: tuple[np.ndarray, ...] = stratified(target.labels, self.train, self.valid, request.random())
        else:
            no_effect(self._changed("train", "valid"), "beside the split that the node table gives")
            parts = tuple(np.flatnonzero((places == place) & (target.labels >= 0)) for place in range(3))
        for name, part in (("training", parts[0]), ("test", parts[2]))[: 1 if request.whole else 2]:
            if not len(part) and not request.links:
                names = ". Its labels look like names; set dataset.label, or model.objective=links"
                hint = names * are_names(table.columns["label"])
                raise InputError(f"{table.path}: the split leaves no labelled {name} node{hint}")
        return parts

    def _changed(self, *names: str) -> list[str]:
        return [f"dataset.{name}" for name in names if getattr(self, name) != getattr(OwnGraph(), name)]

    def _note_idle(self, table: Table | None, file: bool, features: bool) -> None:
        if table is None or "label" not in table.columns:
            no_effect(self._changed("label", "split", "train", "valid", "unlabelled", "target"), "without labels")
        if table is None or file:
            reason = "beside dataset.features" if file else "without dataset.nodes"
            no_effect(self._changed("ignore", "columns", *["node"] * (not file)), reason)
        no_effect([] if features else self._changed("normalise"), "without features")
