"""Initial embeddings that already reflect the graph, which saves most of LightGCN's epochs."""

from __future__ import annotations

import math

from torch import Tensor

from gnn_ascend.models.layers.propagation import Propagation


def spectral_start(table: Tensor, propagation: Propagation, rounds: int, std: float, num_nodes: int) -> None:
    """Turn a table of random embeddings toward the graph's leading eigenvectors, in place.

    Args:
        table: this rank's shard of the (num_nodes, dim) embeddings.
        propagation: holds the graph, and multiplies the table by its normalised adjacency.
        rounds: the number of rounds of subspace iteration.
        std: the root mean square that the table's entries get.
        num_nodes: the number of nodes in the whole graph, over all ranks.
    """
    table.copy_(propagation.iterate_subspace(table.data, rounds))
    table.mul_(
        std * math.sqrt(num_nodes)
    )  # the entries of a unit column have a root mean square of 1 / sqrt(num_nodes)
