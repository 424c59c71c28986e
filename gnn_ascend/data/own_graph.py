"""`dataset=graph`: a user's own edge table, node table and features."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gnn_ascend.data.building.graphs.edges import ENDS, read_edges
from gnn_ascend.data.building.graphs.node_features import Source
from gnn_ascend.data.building.graphs.node_table import given_places, node_ids
from gnn_ascend.data.building.graphs.other_kinds import OtherKinds, kinds_in
from gnn_ascend.data.building.graphs.targets import Target, are_names, read_target
from gnn_ascend.data.building.graphs.typed import PLAIN
from gnn_ascend.data.building.relation_files import relation_files
from gnn_ascend.data.labels import Labels, in_order, shared_types
from gnn_ascend.data.links import LinkShares
from gnn_ascend.data.nodes import TARGETS, Nodes
from gnn_ascend.data.source import Request, cacheable, hashes
from gnn_ascend.data.splits import stratified
from gnn_ascend.data.tables import Column, InMemory, Table, read_table
from gnn_ascend.errors import InputError, require_choice, require_share
from gnn_ascend.log import log, printed


@cacheable
@dataclass
class OwnGraph(LinkShares, OtherKinds):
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
    unlabelled: list[str] | None = None
    _: KW_ONLY
    target: str = "auto"
    weight: int | str | None = None
    edge_type: int | str | None = None

    def load(self, request: Request) -> Nodes:
        request.require("graph", "classification")
        edges, nodes, given = (request.table(key, getattr(self, key)) for key in ("edges", "nodes", "features"))
        files, typed = relation_files(self.relations, request), "types" in (request.uses or ())
        if files and not typed:
            raise InputError("this model takes one kind of node; dataset.relations needs model=rgcn")
        if (edges is None and not files) or (nodes is None and (given is not None or not request.links)):
            raise InputError(
                "set dataset.edges and dataset.nodes to your tables; model.objective=links needs only edges"
            )
        require_share({"dataset.train": self.train, "dataset.valid": self.valid})
        require_choice("dataset.target", self.target, ("auto", *TARGETS))
        if self.train + self.valid >= 1:
            raise InputError(f"dataset.train={self.train} and dataset.valid={self.valid} leave no share for testing")
        table = None if nodes is None else self._node_table(nodes, request, files)
        recipe: dict[str, Any] = {"names": dict(table.names) if table else {}, "columns": None}
        data = self._structure(edges, nodes, table, typed, request, recipe)

        target = Target("class", [], data.labels)
        if table:
            kind = request.recipe.get("target", "auto") if self.target == "auto" else self.target
            if "label" in table.columns and request.links and self.label is None:
                self._drop_unusable_labels(table, kind)
            target = read_target(table, kind, self.unlabelled, self.decimal)
            data.target, data.classes, data.labels, data.values = target
            if "label" in table.columns:
                data.train, data.valid, data.test = self._parts(table, target, request)
            train = np.concatenate([data.train, *(data.valid, data.test) * request.whole])
            train = np.arange(len(data.labels)) if request.links else train
            reader = self._about(table) if files else self
            data.features = reader._features(table, given, target, train, request.recipe, recipe, request.scratch)
        data.sources = hashes(edges, nodes, given)
        if files:
            data = self._with_other_kinds(data, table, files, request)
        self._note_unused(request, data, table)
        return data

    def files(self, request: Request) -> list[str | None]:
        related = [x if isinstance(x, str) else x.path for x in self.relations.values()]
        return [
            self.edges,
            self.nodes,
            self.features,
            *related,
            *self.node_tables.values(),
            *self.node_features.values(),
        ]

    def _node_table(self, nodes: str | InMemory, request: Request, relations: Collection[str]) -> Table:
        headings = request.recipe.get("headings") or request.recipe.get("names", {})
        kinds = [self.node_type] if self.node_type else kinds_in(relations)
        node = Column("node", given=self.node, aliases=tuple(kinds), preferred=headings.get("node", self.node_type))
        label = Column("label", "text", self.label, required=not request.links, preferred=headings.get("label"))
        wanted = [node, label]
        return read_table(nodes, [*wanted, Column("split", "text", self.split, required=False)], self, others=True)

    def _structure(
        self,
        edges: Source | None,
        nodes: Source | None,
        table: Table | None,
        typed: bool,
        request: Request,
        recipe: dict[str, Any],
    ) -> Nodes:
        """The nodes and the edges of the kind to predict, with no label and no feature yet."""
        ids, none = None if table is None else node_ids(table), np.empty(0, np.int32)
        data = Nodes(ids or [], [], none.reshape(0, 2), None, none, none, none, none, edge_types=none, recipe=recipe)
        spelled = [table.columns["node"]] if table else []
        if edges is not None:
            headings = request.recipe.get("headings") or request.recipe.get("names", {})
            columns = [Column(role, given=getattr(self, role), preferred=headings.get(role)) for role in ENDS]
            columns += [Column("weight", "number", self.weight)] * (self.weight is not None)
            columns += [Column("edge_type", given=self.edge_type)] * (typed and self.edge_type is not None)
            found = read_edges(edges, columns, self, ids, nodes, self.symmetric)
            data.node_ids, data.edges, data.edge_types = found.ids, found.pairs, found.types
            recipe["names"] = found.table.names | recipe["names"]
            spelled = spelled or [found.table.columns[role] for role in ENDS]
            if found.weights is not None:
                recipe["weight"] = request.recipe.get("weight") or float(found.weights.mean())
                data.weights = (found.weights / recipe["weight"]).clip(min=1e-30)
            if found.types is not None:
                data.relations = in_order(names := found.table.columns["edge_type"].names)
                data.edge_types = Labels(names, found.types).codes_among(data.relations)
            elif typed and relation_files(self.relations, request):
                data.relations, data.edge_types = [PLAIN], np.zeros(len(data.edges), np.int32)
        data.labels, data.id_types = np.full(len(data.node_ids), -1), shared_types(node=spelled) if spelled else {}
        return data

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
            request.note_unused(["train", "valid"], "beside the split that the node table gives")
            parts = tuple(np.flatnonzero((places == place) & (target.labels >= 0)) for place in range(3))
        for name, part in (("training", parts[0]), ("test", parts[2]))[: 1 if request.whole else 2]:
            if not len(part) and not request.links:
                names = ". Its labels look like names; set dataset.label, or model.objective=links"
                hint = names * are_names(table.columns["label"])
                raise InputError(f"{table.path}: the split leaves no labelled {name} node{hint}")
        return parts

    def _note_unused(self, request: Request, data: Nodes, table: Table | None) -> None:
        def is_given(key: str) -> bool:
            return key in request.tables or getattr(self, key) is not None

        has_relations = bool(relation_files(self.relations, request))
        if "types" not in (request.uses or ()):
            request.note_unused(["edge_type"], "on this model; rgcn takes types")
        if not is_given("edges"):
            request.note_unused(["src", "dst", "weight", "edge_type"], "without dataset.edges")
        if table is None or "label" not in table.columns:
            request.note_unused(["label", "split", "train", "valid", "unlabelled", "target"], "without labels")
        recipes = [data.recipe, *data.recipe.get("kinds", {}).values()]
        if not any(column["kind"] == "date" for recipe in recipes for column in recipe.get("columns") or ()):
            request.note_unused(["time_format", "time_unit"], "without a column of dates")
        if has_relations:
            return  # the settings below may be for the tables of other node types

        request.note_unused(["node_type", "node_tables", "node_features"], "without dataset.relations")
        if is_given("features"):
            request.note_unused(["ignore", "columns"], "beside dataset.features")
        else:
            request.note_unused(["standardise"], "without dataset.features")
        if table is None:
            request.note_unused(["ignore", "columns", "node"], "without dataset.nodes")
        if data.features is None:
            request.note_unused(["normalise"], "without features")
