"""ChebyCF (Kim, Sung, Han and Lee, SIGIR 2025): a graph filter over a user's history. It trains nothing."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.errors import InputError, require_at_least, require_positive
from gnn_ascend.log import log
from gnn_ascend.models.base import HistoryModel
from gnn_ascend.models.layers.inputs import weights_of
from gnn_ascend.models.layers.item_gram import ItemGram
from ops_ascend.graph.indexing import assign

MAX_ORDER = 1000
MAX_AUTO_RANK = 512
NODES_PER_RANK = 58  # of the smaller side


def plateau(order: int, flatness: float) -> list[float]:
    """The Chebyshev coefficients of 1/2 - sign(x) |x|^flatness / 2.

    As in the authors' code, it is sampled at the extrema of T_order and fitted as if at the roots of the next.
    """
    x = np.cos(np.arange(order, -1, -1) * np.pi / order).round(12)
    values, roots = (1 - np.sign(x) * np.abs(x) ** flatness) / 2, np.polynomial.chebyshev.chebpts1(order + 1)
    return np.polynomial.chebyshev.chebfit(roots, values, order).tolist()


class ChebyCF(HistoryModel):
    """A history r scores r D^-beta (h(I - 2P) + alpha VVᵀ) D^beta. D holds the items' degrees; see `ItemGram` for P.

    Args:
        order: of the polynomial h. Each costs two SpMMs.
        flatness: how level h is over the middle frequencies.
        rank: the singular vectors in V. None suits it to the size of the data.
        alpha: their weight.
        beta: how strongly scores lean toward popular items, and away from the popular items of a history.
    """

    operators = ("aggregate", "gspmm mul sum")
    vectors: Tensor
    degrees: Tensor

    def __init__(
        self,
        num_users: int,
        num_items: int,
        users: Tensor,
        items: Tensor,
        order: int = 8,
        flatness: float = 1.5,
        rank: int | None = None,
        alpha: float = 0.2,
        beta: float = 0.4,
    ) -> None:
        super().__init__(num_users, num_items)
        require_positive({"model.order": order, "model.flatness": flatness})
        require_at_least(0, {"model.rank": rank, "model.alpha": alpha})
        if order > MAX_ORDER or not -2 <= beta <= 2:
            raise InputError(
                f"model.order must be at most {MAX_ORDER}, and model.beta from -2 to 2; got {order} and {beta}"
            )
        smaller = min(num_users, num_items)
        self.rank = min(MAX_AUTO_RANK, -(-smaller // NODES_PER_RANK)) if rank is None else rank
        self.coefficients, self.alpha, self.beta = plateau(order, flatness), alpha, beta
        self.gram, self.edges_per_step = ItemGram(num_users, num_items, users, items), 2 * order * len(users)
        self.register_buffer("vectors", torch.zeros(num_items, min(self.rank, smaller) if alpha else 0))
        self.register_buffer("degrees", self.gram.to_items.in_degrees().float().clamp(min=1), persistent=False)

    def idle(self) -> dict[str, str]:
        if not self.alpha:
            return {"rank": "with model.alpha=0"}
        return {} if self.rank else {"alpha": "with model.rank=0"}

    @torch.no_grad()
    def fit(self) -> None:
        if self.vectors.shape[1]:
            found = self.gram.leading(self.vectors.shape[1], self.vectors.device)
            self.vectors[:, : found.shape[1]] = found
            if found.shape[1] < self.rank:
                log.warning(f"model.rank={self.rank} is lowered to {found.shape[1]}, the rank of the training matrix")

    def history_scores(self, histories: ops.Graph) -> Tensor:
        """By Clenshaw's recurrence, with a column for each history."""
        lean = self.degrees.pow(self.beta).unsqueeze(1)
        (items, users), count = histories.edges(), histories.num_dst
        x, weights, leans = lean.new_zeros(self.num_items * count), weights_of(histories), lean.index_select(0, items)
        if weights is None:
            assign(x, items * count + users, 1.0)
        else:
            x, leans = x.index_put_((items * count + users,), weights), leans / weights.unsqueeze(1)
        x = x.view(-1, count).div_(lean)
        *lower, highest = self.coefficients
        before, b = None, x * highest
        for k, coefficient in reversed(list(enumerate(lower))):
            twice = 2 if k else 1
            step = self.gram(b).mul_(-2 * twice).add_(b, alpha=twice).add_(x, alpha=coefficient)
            before, b = b, step if before is None else step.sub_(before)
        if self.vectors.shape[1]:
            projected = ops.gspmm(histories, "div", "sum", self.vectors, leans)
            b.addmm_(self.vectors, projected.T, alpha=self.alpha)
        return b.mul_(lean).T
