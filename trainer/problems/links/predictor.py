"""Serve a link prediction run: score pairs of nodes, and suggest the links that a node may be missing."""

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
from trainer.problems.predictor import Chunks, File, chunk_slices
from trainer.problems.shared.graphs.inputs import GraphInputs
from trainer.problems.shared.graphs.predictor import GraphPredictor
from trainer.serving.inputs import Reader, RecommendOptions

EDGE_TYPE_HEADINGS = ("type", "etype", "relation", "rel", "relationtype", "linktype", "kind", "predicate")


class LinkPredictor(GraphPredictor[Links]):
    """Scores pairs of nodes by the cosine of their vectors. Its `similar` suggests links that training lacked."""

    def _evaluator_on(self, data: Nodes, labelled: bool) -> LinkEvaluator:
        """Return an evaluator on another graph. If `labelled`, the run's share of links is held out for a test."""
        if labelled:
            test_share = self.config.dataset.get("test_links", LinkShares.test_links)
            shares = LinkShares(valid_links=0, test_links=test_share)
        else:
            shares = LinkShares()
        links = shares.hold_out(data, np.random.default_rng(0), whole=not labelled)
        inputs = GraphInputs(
            self.model, links, self.evaluator.world, self.config.train.on_device, links.message_edge_mask()
        )
        return LinkEvaluator(inputs)

    def predict(
        self, reader: Reader, input: File, pairs: File, options: RecommendOptions, ranks: World | None
    ) -> Chunks:
        """Answer `python -m trainer.predict`: score each pair of nodes in a file by the cosine of their vectors.

        Args:
            reader: reads the caller's tables and files, with the caller's column names and text format.
            input, pairs: the file of pairs. Exactly one of the two must be given.
            options: the options of recommendations. Setting any but `k` raises InputError.
            ranks: not used.

        Returns:
            Chunks of rows, each a dict of the columns src, dst and score.
        """
        list_options = options.names_set()
        if list_options:
            self.refuse(list_options[0])
        if (input is None) == (pairs is None):
            raise InputError(
                "this run scores links, so input must list pairs; `python -m trainer.similar` suggests some"
            )
        return self.score(reader, input or pairs)

    def _index_neighbours(self) -> ItemsByUser:
        """Return an index from each node to the nodes that it is linked to in training."""
        both_directions = distinct_pairs(self.data.train, self.data.train[:, ::-1])
        return ItemsByUser([both_directions], range(len(self.data.node_ids)))

    def _excluded_neighbours(self, queries: np.ndarray) -> np.ndarray:
        """Exclude each query itself, and the nodes that it is already linked to in training."""
        linked = self.cached("neighbours", self._index_neighbours).keys(queries)
        return union(super()._excluded_neighbours(queries), linked)

    def _require_plain_pairs(self, reader: Reader, pairs: Any) -> None:
        """Refuse a question that one cosine cannot answer: about a direction, an edge type, or another node type."""
        if not self.config.dataset.get("symmetric", True):
            raise InputError(
                "a link's score is the same in both directions, so this run with dataset.symmetric=false cannot score "
                "its pairs. Train with dataset.symmetric=true to score links of either direction"
            )
        if self.data.edge_types is None:
            return
        headings = reader.headings(pairs, "pairs")
        trained_heading = self.data.recipe.get("names", {}).get("edge_type")
        type_column = Column("edge_type", aliases=EDGE_TYPE_HEADINGS, preferred=trained_heading)
        positions = type_column.matching_positions(headings)
        if len(self.data.relations) > 1 and (positions or "edge_type" in reader.named_columns):
            heading = headings[positions[0]] if positions else reader.named_columns["edge_type"]
            raise InputError(
                f"a link's score is the same for every type of edge, so the column {heading!r} cannot be answered. "
                "Leave it out to score links of any type, or train a run on the edges of one type"
            )
        for node_type in self.data.other_ids:
            if len(headings) == 2 and any(map(Column(node_type).is_mentioned_in, headings)):
                raise InputError(f"this run scores links among nodes of dataset.node_type, and none with a {node_type}")

    def score(self, reader: Reader, pairs: Any, history: Any = None) -> Chunks:
        """Yield the cosine of each pair of nodes, as chunks of a table with the columns src, dst and score.

        A pair with an unknown node gets NaN. `history` is only for recommenders, and must be None.

        Args:
            reader: reads the caller's tables and files, with the caller's column names and text format.
            pairs: a table, or its file, with the ids of two nodes in each row.
        """
        if history is not None:
            self.refuse("history")
        self._require_plain_pairs(reader, pairs)
        ids = self.ids["node"]
        vectors = self.vectors()["node"]
        names = reader.read_id_columns(pairs, "pairs", ENDS, ids.index)
        src = ids.find(names["src"])
        dst = ids.find(names["dst"])
        is_unknown = (src < 0) | (dst < 0)
        if is_unknown.any():
            first = int(is_unknown.argmax())
            log.warning(
                f"{is_unknown.sum():,} pairs, such as {names['src'][first]!r} with {names['dst'][first]!r}, "
                "have an unknown node; they get no score"
            )
        src_ids = ids.typed(names["src"])
        dst_ids = ids.typed(names["dst"])
        for part in chunk_slices(len(src), 4):  # smaller chunks than usual, since each row gathers two vectors
            scores = np.einsum("nd,nd->n", vectors[src[part]], vectors[dst[part]])
            scores = np.where(is_unknown[part], np.float32("nan"), scores)
            yield {"src": src_ids[part], "dst": dst_ids[part], "score": scores}

    def _split_ids(self) -> dict[str, np.ndarray]:
        return dict.fromkeys(ENDS, self.ids["node"].values)
