"""HERec's fusion of a node's meta-path embeddings into one vector, and the base of the models that use it."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from gnn_ascend.models.core.model import Model
from gnn_ascend.models.layers.metapath_embedder import Embedder

FUSIONS = ("simple", "personal", "nonlinear", "none")
# The settings that have no effect without meta-paths.
_METAPATH_SETTINGS = (
    "dim", "walks", "walk_length", "window", "negatives", "walk_epochs", "walk_lr",
    "fused_dim", "alpha", "beta", "l2_fusion", "l2_pairing",
)  # fmt: skip
# The parameters of a model's `user` or `item` module that have a row for each node.
_PER_NODE_PARAMETERS = ("bias", "factors", "pairing", "weights")


class Fusion(nn.Module):
    """Fuses each node's fixed embeddings, one for each meta-path, into one learned vector. Nodes are users or items.

    The embedding e_p of meta-path p is first mapped to t_p = M_p e_p + b_p. Only the meta-paths that reach a node take
    part, and a node that none reaches gets zeros.

    Args:
        num_nodes: the number of users, or of items.
        num_paths: the number of meta-paths that start from that node type.
        dim: the width of an embedding e_p.
        fused_dim: the width of the fused vector.
        fusion: "simple" is the mean of the t_p. "personal" is Σ w_p t_p, with weights w for each node.
            "nonlinear" is σ(Σ w_p σ(t_p)).
        centred: whether σ is 4 sigmoid - 2 in place of the paper's sigmoid. That passes through 0 with slope 1, so it
            does not act as one more bias in a model that has biases.
    """

    embeddings: Tensor  # (num_nodes, num_paths, dim); zeros where a meta-path does not reach a node

    def __init__(self, num_nodes: int, num_paths: int, dim: int, fused_dim: int, fusion: str, centred: bool) -> None:
        super().__init__()
        self.fusion = fusion
        self.centred = centred
        self.register_buffer("embeddings", torch.zeros(num_nodes, num_paths, dim))
        self.transform = nn.Parameter(0.1 * torch.randn(num_paths, dim, fused_dim))  # M
        self.offset = nn.Parameter(torch.zeros(num_paths, fused_dim))  # b
        # w is the sum of a part that all nodes share and a part for each node.
        self.shared_weights = nn.Parameter(torch.full((num_paths,), 1 / max(num_paths, 1)))
        self.weights = nn.Parameter(torch.zeros(num_nodes, num_paths))

    def set_embedding(self, path: int, embedding: Tensor) -> None:
        """Store the skip-gram embedding of one meta-path, centred and scaled to a mean squared norm of 1.

        The scaling lets one penalty suit every meta-path.

        Args:
            path: the meta-path's index among those that this module fuses.
            embedding: (num_nodes, dim). A node that no walk reached is all zeros, and stays so.
        """
        is_reached = embedding.ne(0).any(1, keepdim=True)
        num_reached = is_reached.sum().clamp(min=1)
        centred = (embedding - embedding.sum(0) / num_reached) * is_reached
        root_mean_square = (centred.square().sum() / num_reached).sqrt()
        self.embeddings[:, path] = centred / root_mean_square.clamp(min=1e-12)

    def fused(self, nodes: Tensor) -> Tensor:
        """Merge each node's meta-path embeddings into one vector, and return (n, fused_dim) for the (n,) `nodes`.

        Without meta-paths the vectors are zeros.
        """
        num_paths, fused_dim = self.offset.shape
        if not num_paths:
            return self.offset.new_zeros(len(nodes), fused_dim)
        embeddings = self.embeddings.index_select(0, nodes)  # (n, num_paths, dim)
        is_reached = embeddings.any(2)
        terms = torch.bmm(embeddings.transpose(0, 1), self.transform).transpose(0, 1) + self.offset
        if self.fusion == "simple":
            return (terms * is_reached.unsqueeze(2)).sum(1) / is_reached.sum(1, keepdim=True).clamp(min=1)
        weights = ((self.shared_weights + self.weights.index_select(0, nodes)) * is_reached).unsqueeze(2)
        if self.fusion == "personal":
            return (weights * terms).sum(1)
        return self._sigmoid((weights * self._sigmoid(terms)).sum(1)) * is_reached.any(1, keepdim=True)

    def _sigmoid(self, x: Tensor) -> Tensor:
        if self.centred:
            return 4 * x.sigmoid() - 2
        return x.sigmoid()

    def path_weights(self) -> Tensor:
        """Return each meta-path's fusion weight, averaged over the nodes, (num_paths,)."""
        return self.shared_weights + self.weights.mean(0)


class MetapathModel(Model):
    """The base of models that use meta-path embeddings, which the trainer computes before the first epoch.

    Attributes:
        embedder: the settings of the random walks and of skip-gram.
        starts: for each meta-path to embed, the node type that it starts from: "user" or "item".
        user: holds and fuses the embeddings of the meta-paths that start from users.
        item: does the same for items.
    """

    operators = ("random_walk", "skip_gram", "gspmm mul sum", "pdist p=2")
    uses = ("metapaths", "relations")
    embedder: Embedder
    starts: list[str]
    user: Fusion
    item: Fusion

    def fusion_of_path(self, path: int) -> tuple[Fusion, int]:
        """Find the module that holds a meta-path's embedding: `self.user` or `self.item`, by where the path starts.

        Args:
            path: the meta-path's index among all of the model's meta-paths.

        Returns:
            That module, and the meta-path's index among the module's own meta-paths.
        """
        node_type = self.starts[path]
        fusion = self.user if node_type == "user" else self.item
        return fusion, self.starts[:path].count(node_type)

    def idle(self) -> dict[str, str]:
        """Map each setting that has no effect to the reason: those of walks and fusion, if no meta-path is used."""
        if self.starts:
            return {}
        reason = "with model.fusion=none" if self.user.fusion == "none" else "without meta-paths"
        return dict.fromkeys(_METAPATH_SETTINGS, reason)

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        """Say which parameters of the modules `user` and `item` have a row for each user or item.

        Returns:
            A dict from a parameter's name to the types of id along its first axis, in order, such as ("user", "item");
            () means that its rows are no ids. A warm refit (training on new data from old weights) matches rows by
            these ids.
        """
        axes: dict[str, tuple[str, ...]] = {}
        for full_name in dict(self.named_parameters()):
            module, _, name = full_name.partition(".")
            if module in ("user", "item"):
                axes[f"{module}.{name}"] = (module,) if name in _PER_NODE_PARAMETERS else ()
        return axes
