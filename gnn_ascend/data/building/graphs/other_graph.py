"""A graph that training never saw, read as the run's own was. Nothing is fitted again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gnn_ascend.data.building.graphs.edges import ENDS, read_edges
from gnn_ascend.data.building.graphs.feature_file import apply_recipe, read_features, require_width
from gnn_ascend.data.building.graphs.node_table import given_places, node_ids
from gnn_ascend.data.building.graphs.targets import Target, read_target
from gnn_ascend.data.building.graphs.transform import features_of
from gnn_ascend.data.labels import Labels, shared_types
from gnn_ascend.data.nodes import Nodes, row_normalised
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat, read_table
from gnn_ascend.errors import InputError
from gnn_ascend.log import log


def _source(name: str, given: Any) -> Any:
    return given if given is None or isinstance(given, str | Path) else InMemory(name, given)


@dataclass(frozen=True)
class OtherGraph:
    trained: Nodes
    settings: Mapping[str, Any]  # the run's, under `dataset`
    given: Mapping[str, str | int]  # columns, by role
    form: TextFormat
    ordered: bool  # whether the model depends on the order of neighbours

    def read(self, nodes: Any, edges: Any, features: Any, labelled: bool) -> Nodes:
        """With `labelled`, its test nodes are those of its own split, or else all that have a label."""
        nodes, edges, features = map(_source, ("nodes", "edges", "features"), (nodes, edges, features))
        self._require_enough(nodes, edges, features)
        wanted = [self._column("node"), self._column("label", "text", labelled and bool(self.trained.outputs))]
        table = read_table(nodes, [*wanted, self._column("split", "text", False)], self.form, others=True)
        columns = [*map(self._column, ENDS), *[self._column("weight", "number")] * ("weight" in self.trained.recipe)]
        columns += [self._column("edge_type")] * (self.trained.edge_types is not None)
        symmetric = self.settings.get("symmetric", True)
        if edges is None:
            log.warning("no edges are given, so each node is judged by its own features alone")
            edges = InMemory("edges", {column.role: [] for column in columns})
            columns = [replace(column, given=place) for place, column in enumerate(columns)]
        ids, pairs, weights, listed, types = read_edges(
            edges, columns, self.form, node_ids(table), nodes, symmetric, True
        )
        target, places = Target(self.trained.target, self.trained.classes, np.full(len(ids), -1)), None
        if labelled and "label" in table.columns:
            unlabelled = (given := self.settings.get("unlabelled")) and list(map(str, given))
            target = read_target(table, target.kind, unlabelled, self.form.decimal, target.classes)
            if new := target.classes[len(self.trained.classes) :]:
                log.warning(f"{len(new):,} labels, such as {new[0]!r}, were not in training, and count as missed")
            places = given_places(table)
        places = np.full(len(ids), 2) if places is None else places
        train, valid, test = (np.flatnonzero((places == place) & (target.labels >= 0)) for place in range(3))
        if weights is not None:
            weights = (weights / self.trained.recipe["weight"]).clip(min=1e-30).astype(np.float32)
        sources = {str(x): "" for x in (nodes, edges, features) if isinstance(x, str | Path)}
        order = self._as_in_training(ids, pairs)
        return Nodes(
            ids, target.classes, pairs[order], self._features(table, ids, features), target.labels, train, valid, test,
            sources, shared_types(node=[table.columns["node"]]), target=target.kind, values=target.values,
            weights=None if weights is None else weights[order], relations=self.trained.relations,
            edge_types=None if types is None else self._known_types(listed, types)[order],
        )  # fmt: skip

    def _known_types(self, table: Table, types: np.ndarray) -> np.ndarray:
        column = Labels(table.columns["edge_type"].names, types)
        if (known := column.codes_among(self.trained.relations)).min(initial=0) < 0:
            raise InputError(f"{table.path}: training saw no edge of the type {column.name_of(int(known.argmin()))!r}")
        return known

    def _as_in_training(self, ids: list[str], pairs: np.ndarray) -> np.ndarray | slice:
        """An order of the edges in which no node's neighbours follow the rows of the table, as an LSTM would notice."""
        if not self.ordered:
            return slice(None)
        known = {name: number for number, name in enumerate(self.trained.node_ids)}
        ranks = np.argsort(sorted(range(len(ids)), key=lambda k: (known.get(ids[k], len(known)), ids[k])))
        return np.lexsort((ranks[pairs[:, 0]], pairs[:, 1]))

    def _require_enough(self, nodes: Any, edges: Any, features: Any) -> None:
        trained, own = self.trained, "edges" in self.settings
        if trained.edge_types is not None and (trained.other_ids or "edge_type" not in trained.recipe.get("names", ())):
            raise InputError(
                "this run was trained on relations, so it cannot be applied to another graph; refit on that"
            )
        if trained.features is None:
            raise InputError(
                "this run learned an embedding for each of its nodes, since they had no features, so it cannot be "
                "applied to another graph. Train with features, or refit on that graph"
            )
        if nodes is None:
            raise InputError("another graph needs nodes, with their features")
        if own and trained.recipe.get("only_numbers") and self.settings.get("features") is None:
            raise InputError("this run is too old to have stored how its columns became features; train it again")
        if trained.recipe.get("columns") and features is not None:
            raise InputError("this run takes its features from the node table's columns, so features cannot be given")
        if not trained.recipe.get("columns") and features is None:
            raise InputError(f"this run took {trained.features.shape[1]:,} features from an array; give features too")

    def _column(self, role: str, kind: str = "id", required: bool = True) -> Column:
        name, place = self.trained.recipe.get("names", {}).get(role), self.settings.get(role)
        headless = isinstance(place, int) and name == f"column {place}"
        given = self.given.get(role, place if headless and required else None)
        return Column(
            role,
            kind,
            given,
            f"columns.{role}",
            required,
            preferred=name or (place if isinstance(place, str) else None),
        )

    def _features(self, table: Table, ids: list[str], file: Any) -> Any:
        if file is None:
            features = features_of(table, self.trained.recipe["columns"], self.form)
        else:
            require_width(file, features := read_features(file, ids)[0], self.trained.features.shape[1])
            features = apply_recipe(features, self.trained.recipe, file)
        return row_normalised(features) if self.settings.get("normalise") else features
