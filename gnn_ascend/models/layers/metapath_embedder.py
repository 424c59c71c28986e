"""HERec's first two stages: random walks along a meta-path, then skip-gram on the nodes of its starting type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.errors import require_at_least, require_at_most, require_positive

STEPS_PER_CHUNK = 2**23  # bounds the memory of walks that still hold the nodes of all types


@dataclass(frozen=True)
class Embedder:
    """Computes node embeddings for a meta-path, by random walks and skip-gram.

    Its fields are all the settings that shape an embedding, so they are part of the key of a cached one.

    Attributes:
        dim: the width of an embedding.
        walks: the number of walks from each node.
        length: the length of a walk, counting only the nodes of the starting type.
        window: how many nodes on each side of a node in a walk are its context.
        negatives: the number of negative samples for each node in a walk.
        epochs: the number of skip-gram's passes over the walks.
        lr: skip-gram's first learning rate, which falls linearly to 0.
    """

    dim: int
    walks: int
    length: int
    window: int
    negatives: int
    epochs: int
    lr: float

    def __post_init__(self) -> None:
        require_at_most(
            1000, {"model.window": self.window, "model.negatives": self.negatives, "model.walk_epochs": self.epochs}
        )
        require_positive({"model.dim": self.dim, "model.walks": self.walks, "model.window": self.window})
        require_positive(
            {"model.negatives": self.negatives, "model.walk_epochs": self.epochs, "model.walk_lr": self.lr}
        )
        require_at_least(2, {"model.walk_length": self.length})

    def walk(self, graphs: Sequence[ops.Graph], types: Sequence[str], seed: int) -> Tensor:
        """Walk at random along a meta-path from every node of its starting type, and keep only the nodes of that type.

        Args:
            graphs: a graph for each step of the meta-path. `graphs[k]` leads from `types[k]` to `types[k + 1]`.
            types: the meta-path's node types, such as ["item", "genre", "item"].

        Returns:
            (walks * nodes, length) int32 node indices. After a dead end, a walk holds -1.
        """
        # A walk goes round the meta-path many times, and may meet the starting type several times in a lap.
        visits = [step for step in range(len(graphs)) if types[step] == types[0]]
        kept_steps = []
        for position in range(self.length):
            lap, visit = divmod(position, len(visits))
            kept_steps.append(lap * len(graphs) + visits[visit])
        num_steps = kept_steps[-1]

        device = graphs[0].device
        starts = torch.arange(graphs[0].num_src, device=device).repeat(self.walks)
        kept_columns = torch.tensor(kept_steps, device=device)
        chunks = []
        for number, chunk_starts in enumerate(starts.split(max(1, STEPS_PER_CHUNK // num_steps))):
            chunk_seed = (seed << 32) | number  # distinct for every seed and chunk
            chunks.append(
                ops.random_walk(graphs, chunk_starts, num_steps, chunk_seed).index_select(1, kept_columns).int()
            )
        return torch.cat(chunks)

    def embed(self, walks: Tensor, num_nodes: int, seed: int) -> Tensor:
        """Train skip-gram on random walks, and return (num_nodes, dim) embeddings. A node in no walk gets zeros.

        Args:
            walks: (walks, length) node indices, with -1 after a dead end.
        """
        return ops.skip_gram(walks, num_nodes, self.dim, self.window, self.negatives, self.epochs, self.lr, seed)
