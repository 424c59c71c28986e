"""R-GCN (Schlichtkrull et al., ESWC 2018): a GCN for heterogeneous graphs, with a weight matrix for each edge type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.errors import require_at_least, require_fraction
from gnn_ascend.models.base import NodeModel, NodeTypes
from gnn_ascend.models.layers.dropout import dropout
from gnn_ascend.models.layers.inputs import Typed, apply_linear, destination_rows


class RelGraphConv(nn.Module):
    """A relational graph convolution (Schlichtkrull et al., ESWC 2018), with a weight matrix for each edge type.

        out[v] = x[v] W_loop + Σ weight[e] x[u] W_type(e) + b over the edges e: u -> v

    It equals DGL's `RelGraphConv` with the edges' weights as `norm`.

    Args:
        inputs: the width of the input features.
        outputs: the width of the output features.
        relations: the number of edge types.
        bases: the number of shared matrices of which each type's matrix is a learned mixture. None gives each type
            a matrix of its own.
    """

    def __init__(self, inputs: int, outputs: int, relations: int, bases: int | None = None) -> None:
        super().__init__()
        self.relations = relations
        num_matrices = bases or relations
        self.weight = nn.Parameter(torch.empty(num_matrices, inputs, outputs).uniform_(-1, 1) / inputs**0.5)
        self.coeff = nn.Parameter(nn.init.xavier_uniform_(torch.empty(relations, bases))) if bases else None
        self.loop_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.h_bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, g: Typed, x: Tensor) -> Tensor:
        """Return the destination nodes' new features, (num_dst, outputs), from (num_src, inputs) source features.

        Args:
            g: a graph with a weight and a type on each edge.
        """
        if g.typed_edges is None:
            g.typed_edges = ops.TypedEdges(g.plain, g.types, self.relations)
        type_matrices = self.weight if self.coeff is None else torch.tensordot(self.coeff, self.weight, 1)
        self_term = torch.addmm(self.h_bias, destination_rows(g, x), self.loop_weight)
        return self_term + ops.relational_aggregate(g.typed_edges, x, type_matrices, g.weights)


class RGCN(NodeModel):
    """A relational GCN (Schlichtkrull et al., ESWC 2018), which maps a heterogeneous graph's nodes to (nodes, outputs).

    Each layer takes the mean of a node's neighbours for each edge type r, and gives each mean its own matrix:

        h'[v] = h[v] W_loop + Σ_r mean(h[u] over v's neighbours u by r) W_r + b

    Each node type has its own projection of its features to the width `dim`. A node of a type without features has a
    learned vector instead. The other settings are those of `NodeModel`.

    Args:
        bases: the number of matrices that the edge types share, from 1. Each type's matrix is a learned mixture of
            them. None gives each type a matrix of its own.
        vector_dropout: the share of the learned node vectors that a training step zeroes whole, from 0 to below 1.
            It applies to featureless node types other than the one to predict.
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
        """Return the operators that the model never calls: those of neighbour sampling, unless `fanouts` is set.

        Args:
            settings: the model's settings, which are the keys under `model` in the config.

        Returns:
            Names from the class's `operators`, the list of graph operators that are checked before a first run on an
            accelerator.
        """
        if settings.get("fanouts"):
            return set()
        return {"sample_neighbors", "reindex"}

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
        # The base class is told of features even if there are none, so that it makes no embedding of its own.
        super().__init__(num_nodes, num_features or dim, num_classes, dim, layers, dropout, input_dropout, **shared)
        require_at_least(1, {"model.bases": bases})
        require_fraction({"model.vector_dropout": vector_dropout})
        self.num_nodes = num_nodes
        self.bases = bases
        self.vector_dropout = vector_dropout

        # `inputs` does the input dropout and the projection, so the first layer gets `dim` columns and drops none.
        # Each node type has its own feature columns, so one linear layer holds a projection for each type.
        self.entry = nn.Linear(num_features, dim) if num_features else None
        self.input_dropout = self.dropouts[0]
        self.dropouts[0] = 0.0
        self.widths[0] = dim

        types = self.model_data.node_types
        if types is None:  # a homogeneous graph
            types = NodeTypes(relations=1, others=0, featureless=0, has_features=num_features > 0)
        self.num_other_nodes = types.others
        self.embedding = _learned_vectors(0 if types.has_features else num_nodes, dim)
        self.other_embedding = _learned_vectors(types.featureless, dim)
        self.stack(lambda inputs, outputs, _: RelGraphConv(inputs, outputs, types.relations, bases), entry=False)

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        """Say which parameters have a row for each node. Only the learned vectors of featureless nodes do.

        Returns:
            A dict from each parameter's name to ("node",) for the type to predict, ("other",) for other node types, or
            () if its rows are no nodes. A warm refit (training on new data from old weights) matches rows by these ids.
        """
        tables = {"embedding.weight": ("node",), "other_embedding.weight": ("other",)}
        return {name: tables.get(name, ()) for name, _ in self.named_parameters()}

    def idle(self) -> dict[str, str]:
        """Map each setting that has no effect to the reason, such as `input_dropout` on a graph without features."""
        unused = dict(super().idle())
        if self.entry is None:
            unused["input_dropout"] = "without features"
        if self.other_embedding is None:
            unused["vector_dropout"] = "where no other kind of node lacks features"
        return unused

    def edge_weights(self, edges: np.ndarray, weights: np.ndarray | None, types: np.ndarray | None) -> np.ndarray:
        """Return (edges,) weights that add up to 1 over each node's incoming edges of each type.

        They turn a layer's sums into means. Sampling uses them too, so it draws about as many neighbours of one edge
        type as of another.

        Args:
            edges: (edges, 2) the sources and destinations of the whole graph.
            weights: the data's own weights, if it has any.
            types: (edges,) each edge's type.
        """
        assert types is not None
        # A group is the edges of one type into one node. Its key packs both numbers into an int64.
        groups = np.unique((types.astype(np.int64) << 32) | edges[:, 1], return_inverse=True)[1]
        group_totals = np.bincount(groups, weights)
        if weights is None:
            return 1 / group_totals[groups]
        return weights / group_totals[groups]

    def inputs(self, features: Any, nodes: Tensor) -> Tensor:
        """Return the first layer's (n, dim) input: the nodes' projected `features` plus any learned vectors.

        Args:
            features: (n, num_features) dense or sparse features, or None if no node type has any.
            nodes: (n,) the ids of those nodes, of any type.
        """
        terms = []
        if self.entry is not None:
            if self.training:
                features = dropout(features, self.input_dropout)
            terms.append(apply_linear(self.entry, features))
        if self.embedding is not None:
            terms.append(_vectors_or_zeros(self.embedding, nodes, 0.0))
        if self.other_embedding is not None:
            first_featureless = self.num_nodes + self.num_other_nodes - self.other_embedding.num_embeddings
            dropped_share = self.vector_dropout if self.training else 0.0
            terms.append(_vectors_or_zeros(self.other_embedding, nodes - first_featureless, dropped_share))
        return sum(terms[1:], terms[0])


def _learned_vectors(num_nodes: int, dim: int) -> nn.Embedding | None:
    """Return a trainable table of small random vectors, or None for no nodes."""
    if not num_nodes:
        return None
    return nn.Embedding.from_pretrained(0.1 * torch.randn(num_nodes, dim), freeze=False)


def _vectors_or_zeros(table: nn.Embedding, rows: Tensor, dropped_share: float) -> Tensor:
    """Return `table[rows]`, with zeros for rows outside the table, and with dropout on whole vectors."""
    clamped_rows = rows.clamp(0, table.num_embeddings - 1)
    is_in_table = (clamped_rows == rows).float().unsqueeze(1)
    return table.weight.index_select(0, clamped_rows) * dropout(is_in_table, dropped_share)
