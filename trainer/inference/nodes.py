"""Labels or values of nodes, and scores of links."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np
import torch

import ops_ascend as ops
from gnn_ascend.data.interactions import SPLITS, distinct_pairs
from gnn_ascend.data.links import Links, LinkShares
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.models.base import NodeModel
from trainer.inference.histories import ItemsByUser, united
from trainer.inference.predictor import Chunks, Predictor, parts
from trainer.inference.questions import Asked
from trainer.reporting.progress import warn
from trainer.tasks.nodes.evaluator import NodeEvaluator
from trainer.tasks.nodes.link_evaluator import LinkEvaluator
from trainer.tasks.nodes.on_graph import GraphEvaluator, N


class GraphPredictor(Predictor[NodeModel, N]):
    alike = "node"
    evaluator: GraphEvaluator[N]

    def _names(self) -> dict[str, list[str]]:
        return {"node": self.data.node_ids}

    @abstractmethod
    def on(self, data: Nodes, shares: LinkShares | None) -> GraphPredictor:
        """The same model on another graph. With `shares`, those of its links are held out."""


class NodePredictor(GraphPredictor[Nodes]):
    evaluator: NodeEvaluator

    def on(self, data: Nodes, shares: LinkShares | None) -> NodePredictor:
        old = self.evaluator
        evaluator = NodeEvaluator(self.model, data, old.world, old.on_device_setting, old.target)
        return NodePredictor(evaluator, self.backend, self.batch_size)

    def classify(self, names: list[str] | None) -> Chunks:
        ids, target = self.ids["node"], self.evaluator.target
        nodes = np.arange(len(ids.names)) if names is None else ids.find(names)
        shown, known = ids.values if names is None else ids.typed(names), nodes >= 0
        decoded = np.tile(target.trivial(), (len(nodes), 1))
        if known.any():
            with ops.use_backend(self.backend), torch.no_grad():
                decoded[known] = self.evaluator.predictions(nodes[known])
        if names and not known.all():
            first = names[int(known.argmin())]
            warn(f"{(~known).sum():,} unknown nodes, such as {first!r}, get the {target.baseline_name}")
        for part in parts(len(nodes)):
            rows, columns = target.answers(decoded[part], known[part])
            yield {"node": shown[part][rows], **columns}


class LinkPredictor(GraphPredictor[Links]):
    def on(self, data: Nodes, shares: LinkShares | None) -> LinkPredictor:
        old, links = self.evaluator, (shares or LinkShares()).hold_out(data, np.random.default_rng(0), shares is None)
        evaluator = LinkEvaluator(self.model, links, old.world, old.on_device_setting)
        return LinkPredictor(evaluator, self.backend, self.batch_size)

    def _not_suggested(self, asked: np.ndarray) -> np.ndarray:
        """Nor those that a node is linked to in training."""

        def neighbours() -> ItemsByUser:
            return ItemsByUser([distinct_pairs(self.data.train, self.data.train[:, ::-1])], len(self.data.node_ids))

        return united(super()._not_suggested(asked), self.once("neighbours", neighbours).keys(asked))

    def score(self, asked: Asked) -> Chunks:
        ids, vectors = self.ids["node"], self.vectors()["node"]
        src, dst = (ids.find(asked[end]) for end in ("src", "dst"))
        if (unknown := (src < 0) | (dst < 0)).any():
            first = int(unknown.argmax())
            warn(
                f"{unknown.sum():,} pairs, such as {asked['src'][first]!r} with {asked['dst'][first]!r}, "
                "have an unknown node; they get no score"
            )
        shown = {end: ids.typed(asked[end]) for end in ("src", "dst")}
        for part in parts(len(src), 4):
            scores = np.einsum("nd,nd->n", vectors[src[part]], vectors[dst[part]])
            yield {end: x[part] for end, x in shown.items()} | {
                "score": np.where(unknown[part], np.float32("nan"), scores)
            }

    def splits(self) -> Chunks:
        values = self.ids["node"].values
        for name in SPLITS:
            for part in parts(len(pairs := getattr(self.data, name))):
                src, dst = values[pairs[part].T]
                yield {"src": src, "dst": dst, "split": np.full(len(src), name, object)}
