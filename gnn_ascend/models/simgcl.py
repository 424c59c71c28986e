"""SimGCL (Yu et al., SIGIR 2022): LightGCN with a contrastive loss between two noisy propagations."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_ascend.errors import require_at_least, require_positive
from gnn_ascend.models.base import Losses
from gnn_ascend.models.layers.propagation import HopSettings
from gnn_ascend.models.lightgcn import LightGCN
from gnn_ascend.models.losses import bpr


class SimGCL(LightGCN):
    """LightGCN trained on BPR plus InfoNCE. The two views of a node each add their own random noise after every hop.

    The mean over layers leaves the embeddings themselves out. Recommendations use no noise.

    Args:
        dim: the width of the user and item embeddings.
        layers: the number of propagation hops, at least 1.
        noise: the length ε of the random vector that each view adds to each node after each hop.
        contrast: the weight λ of the contrastive loss beside the BPR loss. The paper tunes it for each dataset.
        temperature: the τ by which the contrastive loss divides the cosines between the two views.
        l2: the weight of the L2 penalty, which is half the squared norms of the batch's embeddings.
    """

    shards = ("width",)  # the noise is drawn for all nodes at once

    def __init__(
        self,
        num_users: int,
        num_items: int,
        users: Tensor,
        items: Tensor,
        dim: int = 64,
        layers: int = 3,
        noise: float = 0.1,
        contrast: float = 0.05,
        temperature: float = 0.2,
        l2: float = 1e-4,
    ) -> None:
        require_positive({"model.layers": layers})
        require_at_least(0, {"model.noise": noise, "model.contrast": contrast})
        super().__init__(num_users, num_items, users, items, dim, layers, loss="bpr", temperature=temperature, l2=l2)
        self.noise = noise
        self.contrast = contrast
        self.edges_per_step *= 3  # the plain propagation and the two views

    def initialise(self) -> None:
        """Draw the user table and the item table by Xavier's uniform rule, as the paper does."""
        for table in self.users_and_items(self.local_embedding.detach()):
            nn.init.xavier_uniform_(table)

    def groups(self, samples: int) -> list[int]:
        """Return one group, since every node of a batch is a negative for all others."""
        return [samples]

    def loss(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Losses:
        """Return the batch's mean losses by name: "bpr", with the L2 penalty, and "contrastive", weighted by λ.

        Args:
            users, items: (batch,) the indices of observed user-item pairs.
            negatives: (batch,) a negative item for each pair.
        """
        nodes = self.rows(users, items, negatives)
        vectors, penalty = self.lookup(nodes)
        ranking = (bpr(*vectors.unbind(1)) + penalty) / len(users)

        first_users, first_items = self._noisy_view(nodes[:, :2], vectors[:, :2]).unbind(1)
        second_users, second_items = self._noisy_view(nodes[:, :2], vectors[:, :2]).unbind(1)
        user_loss = self._info_nce(first_users, second_users, users, self.num_users)
        item_loss = self._info_nce(first_items, second_items, items, self.num_items)
        return {"bpr": ranking, "contrastive": self.contrast * (user_loss + item_loss)}

    def _noisy_view(self, nodes: Tensor, vectors: Tensor) -> Tensor:
        """Return the `nodes`' vectors with noise in every hop, given their plain `vectors`, (*nodes.shape, dim).

        The noise has no gradient, and propagation is linear. So a view has the plain vectors' gradient, and only the
        plain propagation needs a backward pass.
        """
        with torch.no_grad():
            layer = self.local_embedding.detach()
            total = torch.zeros_like(layer)
            for _ in range(self.layers):
                layer = self.propagation.hop(layer)
                directions = F.normalize(torch.rand(self.num_nodes, self.dim, device=layer.device), dim=1)
                layer = layer + self.noise * layer.sign() * self.propagation.local_part(directions)
                total += layer
            noisy, _ = self.propagation.lookup(total / self.layers, nodes, HopSettings(0), False)
            offsets = noisy.view_as(vectors) - vectors
        return vectors + offsets

    def _info_nce(self, first: Tensor, second: Tensor, ids: Tensor, num_ids: int) -> Tensor:
        """Return the mean InfoNCE loss over the distinct `ids`, whose two views are (batch, dim) each.

        Finding the distinct ids would make the host wait for an accelerator. There the repeats stay in, and an id that
        the batch has n times counts 1/n each time. That gives the same loss.
        """
        if ids.device.type == "cpu":
            _, first_positions = np.unique(ids.numpy(), return_index=True)
            kept = torch.from_numpy(first_positions)
            first, second, ids = first[kept], second[kept], ids[kept]
        repeats = first.new_zeros(num_ids).index_add_(0, ids, first.new_ones(len(ids))).index_select(0, ids)
        first = F.normalize(first, dim=1) / self.temperature
        second = F.normalize(second, dim=1)
        # The bias divides each term of the softmax's sum by its repeats. The positive's own logit must not have it.
        bias = -repeats.log()
        logits = torch.addmm(bias, first, second.T)
        losses = F.cross_entropy(logits, torch.arange(len(ids), device=ids.device), reduction="none") + bias
        return (losses / repeats).sum() / repeats.reciprocal().sum()

    def idle(self) -> dict[str, str]:
        """Map the contrastive loss's settings to the reason why they have no effect, if that loss is turned off."""
        return {} if self.contrast else dict.fromkeys(("noise", "temperature"), "with model.contrast=0")
