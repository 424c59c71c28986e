"""HERec's first two stages: walks along a meta-path, then skip-gram on the nodes of its starting type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.errors import require_at_least, require_at_most, require_positive

STEPS = 2**23  # held at a time, before the other types are dropped


@dataclass(frozen=True)
class Embedder:
    """Every setting that shapes an embedding."""

    dim: int
    walks: int  # from each node
    length: int  # in nodes of the starting type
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
        """(walks * nodes, length) int32. `graphs[k]` leads from `types[k]` to `types[k + 1]`."""
        returns = [k for k in range(len(graphs)) if types[k] == types[0]]
        kept = [n // len(returns) * len(graphs) + returns[n % len(returns)] for n in range(self.length)]
        device = graphs[0].device
        starts = torch.arange(graphs[0].num_src, device=device).repeat(self.walks)
        columns = torch.tensor(kept, device=device)
        parts = enumerate(starts.split(max(1, STEPS // kept[-1])))
        return torch.cat(
            [ops.random_walk(graphs, x, kept[-1], seed << 32 | n).index_select(1, columns).int() for n, x in parts]
        )

    def embed(self, walks: Tensor, num_nodes: int, seed: int) -> Tensor:
        """(num_nodes, dim). A node that the meta-path never reaches gets zeros."""
        return ops.skip_gram(walks, num_nodes, self.dim, self.window, self.negatives, self.epochs, self.lr, seed)
