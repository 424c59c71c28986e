"""ChebyCF (Kim, Sung, Han and Lee, SIGIR 2025): a graph filter over a user's history. It trains nothing."""

from __future__ import annotations

import math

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
# The default rank is one for every NODES_PER_RANK users or items, whichever are fewer, up to MAX_DEFAULT_RANK.
NODES_PER_RANK = 58
MAX_DEFAULT_RANK = 512


def plateau_coefficients(order: int, flatness: float) -> list[float]:
    """Return the `order` + 1 Chebyshev coefficients of ChebyCF's low-pass filter, lowest degree first.

    The filter is the plateau function h(x) = 1/2 - sign(x) |x|^flatness / 2, on -1 <= x <= 1.

    Args:
        order: the degree of the polynomial that approximates h.
        flatness: the exponent in h. A higher one keeps h nearer to 1/2 around x = 0.
    """
    # As in the authors' code, h is sampled at the extrema of T_order, and fitted as if at the roots of T_order+1.
    extrema = np.cos(np.arange(order, -1, -1) * np.pi / order).round(12)  # rounded, so that the middle one is 0
    values = (1 - np.sign(extrema) * np.abs(extrema) ** flatness) / 2
    roots = np.polynomial.chebyshev.chebpts1(order + 1)
    return np.polynomial.chebyshev.chebfit(roots, values, order).tolist()


class ChebyCF(HistoryModel):
    """ChebyCF (Kim et al., SIGIR 2025), which ranks items by passing a user's history through a graph filter.

        scores = r D^-beta (h(I - 2P) + alpha VVᵀ) D^beta

    r is the history as a (num_items,) row, and D the diagonal matrix of item degrees. P = NᵀN is the item-item Gram
    matrix of the normalised interactions N, and V holds N's leading right singular vectors. h is a Chebyshev polynomial
    that keeps low frequencies. The model has no epochs and no user vectors.

    Args:
        order: the degree of the polynomial h, from 1 to 1000. Each degree costs two SpMMs for a batch of users.
        flatness: how level h is over the middle frequencies; above 0.
        rank: the number of singular vectors in V, from 0. None takes one for every 58 users or items, whichever are
            fewer, up to 512. A rank above that of the interaction matrix is lowered, with a warning.
        alpha: the weight of the projection on V, from 0.
        beta: how strongly scores favour popular items, and discount the popular items of a history; from -2 to 2.
    """

    operators = ("aggregate", "gspmm mul sum")
    vectors: Tensor  # V, (num_items, rank)
    degrees: Tensor  # (num_items,), at least 1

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
        max_rank = min(num_users, num_items)
        if rank is None:
            rank = min(MAX_DEFAULT_RANK, math.ceil(max_rank / NODES_PER_RANK))
        self.rank = rank
        self.alpha = alpha
        self.beta = beta
        self.coefficients = plateau_coefficients(order, flatness)
        self.gram = ItemGram(num_users, num_items, users, items)
        self.edges_per_step = 2 * order * len(users)

        num_vectors = min(rank, max_rank) if alpha else 0
        self.register_buffer("vectors", torch.zeros(num_items, num_vectors))
        self.register_buffer("degrees", self.gram.to_items.in_degrees().float().clamp(min=1), persistent=False)

    def idle(self) -> dict[str, str]:
        """Map each setting that has no effect to the reason. `rank` and `alpha` each need the other to be above 0."""
        if not self.alpha:
            return {"rank": "with model.alpha=0"}
        if not self.rank:
            return {"alpha": "with model.rank=0"}
        return {}

    @torch.no_grad()
    def fit(self) -> None:
        """Compute the leading singular vectors of the normalised interaction matrix, and store them in `vectors`."""
        num_wanted = self.vectors.shape[1]
        if not num_wanted:
            return
        singular_vectors = self.gram.leading_eigenvectors(num_wanted, self.vectors.device)
        num_found = singular_vectors.shape[1]
        self.vectors[:, :num_found] = singular_vectors
        if num_found < self.rank:
            log.warning(f"model.rank={self.rank} is lowered to {num_found}, the rank of the training matrix")

    def history_scores(self, histories: ops.Graph) -> Tensor:
        """Filter a batch of histories, and return the (users, num_items) scores.

        Args:
            histories: a graph with an edge from each item to each user in the batch who has it. It may be `Weighted`.
        """
        items, users = histories.edges()
        num_users = histories.num_dst
        weights = weights_of(histories)
        popularity = self.degrees.pow(self.beta).unsqueeze(1)  # D^beta

        # The work is done on the transpose, (num_items, users), since an SpMM takes a row for each node.
        signals = popularity.new_zeros(self.num_items * num_users)
        if weights is None:
            assign(signals, items * num_users + users, 1.0)
        else:
            signals.index_put_((items * num_users + users,), weights)
        signals = signals.view(-1, num_users).div_(popularity)
        scores = self._apply_polynomial(signals)

        if self.vectors.shape[1]:
            # The histories are sparse, so their product with V is an SpMM over their edges.
            divisors = popularity.index_select(0, items)
            if weights is not None:
                divisors = divisors / weights.unsqueeze(1)
            projections = ops.gspmm(histories, "div", "sum", self.vectors, divisors)  # (users, rank)
            scores.addmm_(self.vectors, projections.T, alpha=self.alpha)
        return scores.mul_(popularity).T

    def _apply_polynomial(self, x: Tensor) -> Tensor:
        """Return h(I - 2P) x for (num_items, users) columns x, by Clenshaw's recurrence.

        With L = I - 2P and the coefficients c, it computes b_k = c_k x + 2L b_k+1 - b_k+2 from the highest degree down.
        The last step, which gives the result, has L in place of 2L.
        """
        *lower_coefficients, highest_coefficient = self.coefficients
        previous = None
        current = x * highest_coefficient
        for degree in reversed(range(len(lower_coefficients))):
            factor = 2 if degree else 1
            following = self.gram(current).mul_(-2 * factor).add_(current, alpha=factor)
            following.add_(x, alpha=lower_coefficients[degree])
            if previous is not None:
                following.sub_(previous)
            previous = current
            current = following
        return current
