"""HERec's fusion of a node's meta-path embeddings into one vector."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from gnn_ascend.models.core.model import Model
from gnn_ascend.models.layers.metapath_embedder import Embedder

FUSIONS = ("simple", "personal", "nonlinear", "none")
_WALK_KEYS = ("dim", "walks", "walk_length", "window", "negatives", "walk_epochs", "walk_lr")


class Fusion(nn.Module):
    """Of the users' embeddings e_p, or of the items'.

    With t_p = M_p e_p + b_p, the fusions are: "simple", the mean of t_p; "personal", Σ w_p t_p with weights of
    each node's own; "nonlinear", σ(Σ w_p σ(t_p)). Only the meta-paths that reach a node take part.
    """

    embeddings: Tensor

    def __init__(self, nodes: int, paths: int, dim: int, fused_dim: int, fusion: str, centred: bool) -> None:
        super().__init__()
        self.fusion, self.centred = fusion, centred
        self.register_buffer("embeddings", torch.zeros(nodes, paths, dim))
        self.transform = nn.Parameter(0.1 * torch.randn(paths, dim, fused_dim))
        self.offset = nn.Parameter(torch.zeros(paths, fused_dim))
        # w is a part that all nodes share plus one of their own.
        self.shared_weights = nn.Parameter(torch.full((paths,), 1 / max(paths, 1)))
        self.weights = nn.Parameter(torch.zeros(nodes, paths))

    def set_embedding(self, path: int, embedding: Tensor) -> None:
        """Centred and scaled to a mean squared norm of 1, so that one penalty suits every meta-path."""
        reached = embedding.ne(0).any(1, keepdim=True)
        count = reached.sum().clamp(min=1)
        embedding = (embedding - embedding.sum(0) / count) * reached
        self.embeddings[:, path] = embedding / (embedding.square().sum() / count).sqrt().clamp(min=1e-12)

    def fused(self, nodes: Tensor) -> Tensor:
        """(n, fused_dim)."""
        if not self.embeddings.shape[1]:
            return self.offset.new_zeros(len(nodes), self.offset.shape[1])
        e = self.embeddings.index_select(0, nodes)  # (n, paths, dim)
        reached = e.any(2)
        terms = torch.bmm(e.transpose(0, 1), self.transform).transpose(0, 1) + self.offset
        if self.fusion == "simple":
            return (terms * reached.unsqueeze(2)).sum(1) / reached.sum(1, keepdim=True).clamp(min=1)
        weights = ((self.shared_weights + self.weights.index_select(0, nodes)) * reached).unsqueeze(2)
        if self.fusion == "personal":
            return (weights * terms).sum(1)
        return self._squash((weights * self._squash(terms)).sum(1)) * reached.any(1, keepdim=True)

    def _squash(self, x: Tensor) -> Tensor:
        """σ; beside biases, moved and scaled to pass through 0 with slope 1, so that it does not act as one more."""
        return 4 * x.sigmoid() - 2 if self.centred else x.sigmoid()

    def path_weights(self) -> Tensor:
        """Each meta-path's mean weight over the nodes."""
        return self.shared_weights + self.weights.mean(0)


class MetapathModel(Model):
    """A model with a `Fusion` on each side, which the trainer fills before the first epoch."""

    operators = ("random_walk", "skip_gram", "gspmm mul sum", "pdist p=2")
    uses = ("metapaths", "relations")
    embedder: Embedder
    starts: list[str]  # of the meta-paths that it embeds
    user: Fusion
    item: Fusion

    def slot(self, path: int) -> tuple[Fusion, int]:
        """The side that a meta-path describes, and its number there."""
        kind = self.starts[path]
        return self.user if kind == "user" else self.item, self.starts[:path].count(kind)

    def idle(self) -> dict[str, str]:
        keys = () if self.starts else (*_WALK_KEYS, "fused_dim", "alpha", "beta", "l2_fusion", "l2_pairing")
        return dict.fromkeys(keys, "with model.fusion=none" if self.user.fusion == "none" else "without meta-paths")

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        own = ("bias", "factors", "pairing", "weights")
        names = [name.partition(".") for name, _ in self.named_parameters()]
        return {f"{side}.{name}": (side,) * (name in own) for side, _, name in names if side in ("user", "item")}
