"""Scores of links, and the links that a node may be missing."""

from __future__ import annotations

from typing import Any

import numpy as np

from gnn_ascend.data.building.graphs.edges import ENDS
from gnn_ascend.data.links import Links, LinkShares
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.pairs import distinct_pairs
from gnn_ascend.data.tables import Column
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from trainer.parallel.world import World
from trainer.problems.histories import ItemsByUser, union
from trainer.problems.links.evaluator import LinkEvaluator
from trainer.problems.predictor import Chunks, File, parts
from trainer.problems.shared.graphs.inputs import GraphInputs
from trainer.problems.shared.graphs.predictor import GraphPredictor
from trainer.serving.inputs import ListOptions, Reader

TYPE_HEADINGS = ("type", "etype", "relation", "rel", "relationtype", "linktype", "kind", "predicate")


class LinkPredictor(GraphPredictor[Links]):
    def _evaluator_on(self, data: Nodes, labelled: bool) -> LinkEvaluator:
        """A `labelled` graph has the run's share of its links held out for a test."""
        shares = LinkShares(valid_links=0, test_links=self.config.dataset.get("test_links", LinkShares.test_links))
        links = (shares if labelled else LinkShares()).hold_out(data, np.random.default_rng(0), not labelled)
        return LinkEvaluator(
            GraphInputs(self.model, links, self.evaluator.world, self.config.train.on_device, links.visible())
        )

    def predict(self, reader: Reader, input: File, pairs: File, options: ListOptions, ranks: World | None) -> Chunks:
        if given := options.given():
            self.refuse(given[0])
        if (input is None) == (pairs is None):
            raise InputError(
                "this run scores links, so input must list pairs; `python -m trainer.similar` suggests some"
            )
        return self.score(reader, input or pairs)

    def _not_suggested(self, asked: np.ndarray) -> np.ndarray:
        """Nor those that a node is linked to in training."""

        def neighbours() -> ItemsByUser:
            return ItemsByUser(
                [distinct_pairs(self.data.train, self.data.train[:, ::-1])], range(len(self.data.node_ids))
            )

        return union(super()._not_suggested(asked), self.once("neighbours", neighbours).keys(asked))

    def _require_plain_pairs(self, reader: Reader, pairs: Any) -> None:
        """Refuse a question that one cosine cannot answer: about a direction, a type of edge, or another node type."""
        if not self.config.dataset.get("symmetric", True):
            raise InputError(
                "a link's score is the same in both directions, so this run with dataset.symmetric=false cannot score "
                "its pairs. Train with dataset.symmetric=true to score links of either direction"
            )
        if self.data.edge_types is None:
            return
        headings = reader.headings(pairs, "pairs")
        trained_heading = self.data.recipe.get("names", {}).get("edge_type")
        type_column = Column("edge_type", aliases=TYPE_HEADINGS, preferred=trained_heading)
        positions = type_column.matches(headings)
        if len(self.data.relations) > 1 and (positions or "edge_type" in reader.given):
            heading = headings[positions[0]] if positions else reader.given["edge_type"]
            raise InputError(
                f"a link's score is the same for every type of edge, so the column {heading!r} cannot be answered. "
                "Leave it out to score links of any type, or train a run on the edges of one type"
            )
        for node_type in self.data.other_ids:
            if len(headings) == 2 and any(map(Column(node_type).is_mentioned_in, headings)):
                raise InputError(f"this run scores links among nodes of dataset.node_type, and none with a {node_type}")

    def score(self, reader: Reader, pairs: Any, history: Any = None) -> Chunks:
        if history is not None:
            self.refuse("history")
        self._require_plain_pairs(reader, pairs)
        ids, vectors = self.ids["node"], self.vectors()["node"]
        asked = reader.table(pairs, "pairs", ENDS, ids.index)
        src, dst = (ids.find(asked[end]) for end in ("src", "dst"))
        if (unknown := (src < 0) | (dst < 0)).any():
            first = int(unknown.argmax())
            log.warning(
                f"{unknown.sum():,} pairs, such as {asked['src'][first]!r} with {asked['dst'][first]!r}, "
                "have an unknown node; they get no score"
            )
        shown = {end: ids.typed(asked[end]) for end in ("src", "dst")}
        for part in parts(len(src), 4):
            scores = np.einsum("nd,nd->n", vectors[src[part]], vectors[dst[part]])
            yield {end: x[part] for end, x in shown.items()} | {
                "score": np.where(unknown[part], np.float32("nan"), scores)
            }

    def _split_ids(self) -> dict[str, np.ndarray]:
        return dict.fromkeys(ENDS, self.ids["node"].values)
