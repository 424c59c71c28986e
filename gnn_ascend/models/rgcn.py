"""R-GCN (Schlichtkrull et al., ESWC 2018): a matrix for each type of edge, on nodes of several kinds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.errors import require_at_least, require_share
from gnn_ascend.models.base import NodeModel, NodeTypes
from gnn_ascend.models.layers.dropout import dropout
from gnn_ascend.models.layers.inputs import Typed, destinations, projected


class RelGraphConv(nn.Module):
    """out[v] = x[v] W_loop + Σ weight[e] x[u] W_type(e) + b over e: u -> v, as DGL's layer with its `norm`.

    With `bases`, each type's matrix is a learned mixture of that many.
    """

    def __init__(self, inputs: int, outputs: int, relations: int, bases: int | None = None) -> None:
        super().__init__()
        self.relations = relations
        self.weight = nn.Parameter(torch.empty(bases or relations, inputs, outputs).uniform_(-1, 1) / inputs**0.5)
        self.coeff = nn.Parameter(nn.init.xavier_uniform_(torch.empty(relations, bases))) if bases else None
        self.loop_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.h_bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, g: Typed, x: Tensor) -> Tensor:
        g.arranged = g.arranged or ops.TypedEdges(g.plain, g.types, self.relations)
        weight = self.weight if self.coeff is None else torch.tensordot(self.coeff, self.weight, 1)
        own = torch.addmm(self.h_bias, destinations(g, x), self.loop_weight)
        return own + ops.relational_aggregate(g.arranged, x, weight, g.weights)


class RGCN(NodeModel):
    """A node takes the mean of its neighbours by each type of edge.

    Each kind of node has a projection of its own for its features. A node of a kind with none has a learned vector.

    Args:
        bases: how many matrices the types share. None gives each its own.
        vector_dropout: the share of the other kinds' learned vectors that a step leaves out whole.
    """

    operators = ("relational_aggregate", "gspmm copy_lhs sum", "SparseRows", "sample_neighbors", "reindex")
    uses: tuple[str, ...] = (
        "any target",
        "types",
        "blocks",
        "edge weights",
        "sparse features",
        "prefers sparse features",
    )
    residual_layers = 3

    @classmethod
    def unused_operators(cls, settings: Mapping[str, Any]) -> set[str]:
        return set() if settings.get("fanouts") else {"sample_neighbors", "reindex"}

    def __init__(
        self,
        num_nodes: int,
        num_features: int,
        num_classes: int,
        dim: int = 64,
        layers: int = 2,
        dropout: float = 0.5,
        input_dropout: float | None = None,
        bases: int | None = None,
        vector_dropout: float = 0.5,
        **shared: Any,
    ) -> None:
        super().__init__(num_nodes, num_features or dim, num_classes, dim, layers, dropout, input_dropout, **shared)
        require_at_least(1, {"model.bases": bases})
        require_share({"model.vector_dropout": vector_dropout})
        self.num_nodes, self.bases, self.vector_dropout = num_nodes, bases, vector_dropout
        self.entry = nn.Linear(num_features, dim) if num_features else None
        self.input_dropout, self.dropouts[0], self.widths[0] = self.dropouts[0], 0.0, dim

        def learned_vectors(rows: int) -> nn.Embedding | None:
            return nn.Embedding.from_pretrained(0.1 * torch.randn(rows, dim), freeze=False) if rows else None

        types = self.model_data.node_types or NodeTypes(1, 0, 0, num_features > 0)
        self.embedding = learned_vectors(0 if types.has_features else num_nodes)
        self.other_embedding = learned_vectors(types.featureless)
        self.others = types.others
        self.stack(lambda inputs, outputs, _: RelGraphConv(inputs, outputs, types.relations, bases), entry=False)

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        tables = {"embedding.weight": ("node",), "other_embedding.weight": ("other",)}
        return {name: tables.get(name, ()) for name, _ in self.named_parameters()}

    def idle(self) -> dict[str, str]:
        idle = {} if self.entry else {"input_dropout": "without features"}
        return (
            super().idle()
            | idle
            | ({} if self.other_embedding else {"vector_dropout": "where no other kind of node lacks features"})
        )

    def edge_weights(self, edges: np.ndarray, weights: np.ndarray | None, types: np.ndarray | None) -> np.ndarray:
        """Each node's add up to 1 for each type. So a sample has about as many neighbours of one type as of another."""
        assert types is not None
        groups = np.unique(types.astype(np.int64) << 32 | edges[:, 1], return_inverse=True)[1]
        return (1 if weights is None else weights) / np.bincount(groups, weights)[groups]

    def inputs(self, features: Any, nodes: Tensor) -> Tensor:
        parts = []
        if self.entry is not None:
            parts.append(projected(self.entry, dropout(features, self.input_dropout) if self.training else features))
        if self.embedding is not None:
            parts.append(_rows_within(self.embedding, nodes, 0.0))
        if (table := self.other_embedding) is not None:
            first = self.num_nodes + self.others - table.num_embeddings
            parts.append(_rows_within(table, nodes - first, self.vector_dropout * self.training))
        return sum(parts[1:], parts[0])


def _rows_within(table: nn.Embedding, rows: Tensor, dropped: float) -> Tensor:
    """Zeros for rows that the table does not have."""
    within = rows.clamp(0, table.num_embeddings - 1)
    return table.weight.index_select(0, within) * dropout((within == rows).float().unsqueeze(1), dropped)
