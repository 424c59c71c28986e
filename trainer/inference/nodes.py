"""Classes of nodes."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.tables import Column, Table
from gnn_ascend.models.base import (
    NodeModel,
)
from trainer.inference.predictor import CHUNK, Predictor
from trainer.reporting.progress import log
from trainer.tasks.nodes.evaluator import NodeEvaluator


class NodePredictor(Predictor[NodeModel, Nodes]):
    reads = (Column("node", setting="columns.node"),)
    writes = pa.schema({"node": pa.string(), "label": pa.string(), "probability": pa.float32()})
    evaluator: NodeEvaluator

    def predict(self, table: Table | None, k: int, batch_size: int | None) -> Iterator[pa.Table]:
        data = self.data
        names, nodes = np.array(data.node_ids, object), np.arange(len(data.node_ids))
        if table is not None:
            asked = table.columns["node"]
            names, nodes = np.array(asked.names, object)[asked.codes], asked.codes_among(data.node_ids)
            if nodes.min() < 0:
                first = names[nodes.argmin()]
                log.warning(f"{(nodes < 0).sum():,} unknown nodes, such as {first!r}, get the majority class")
        classes, probabilities = self.evaluator.classify(nodes.clip(0))
        labels = np.array(data.classes, object)[np.where(nodes < 0, self.evaluator.majority(), classes)]
        probabilities[nodes < 0] = math.nan
        for part in (slice(start, start + CHUNK) for start in range(0, len(nodes), CHUNK)):
            yield self._table(names[part], labels[part], probabilities[part])
