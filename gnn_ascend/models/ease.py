"""EASE (Steck, WWW 2019): a linear model of items by items, which is fitted in closed form."""

from __future__ import annotations

from typing import Literal

import numpy as np
import scipy.linalg
import scipy.sparse
import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.errors import InputError, require_positive
from gnn_ascend.models.base import HistoryModel
from gnn_ascend.models.layers.inputs import weights_of

DEFAULT_RIDGE = 500.0
ROWS_PER_BLOCK = 1024  # of the table are computed at a time, so that no second table of items by items is needed


class EASE(HistoryModel):
    """EASE (Steck, WWW 2019), which scores an item by the sum of learned weights from the user's items to it.

        scores = r B,  where B minimises |R - RB|² + ridge |B|², and its diagonal is 0

    r is the history as a (num_items,) row, and R the users-by-items matrix of ones. B is a dense table of items by
    items, so memory grows with the square of the catalogue, and time with its cube. The model has no epochs and no user
    vectors.

    Args:
        ridge: the weight of the L2 penalty on B, above 0. "auto" is chosen on validation, and is 500 without it.

    Raises:
        InputError: if the table does not fit in memory.
    """

    operators = ("gspmm copy_lhs sum", "gspmm mul sum")
    item_weights: Tensor  # B, (num_items, num_items)

    def __init__(
        self, num_users: int, num_items: int, users: Tensor, items: Tensor, ridge: float | Literal["auto"] = "auto"
    ) -> None:
        super().__init__(num_users, num_items)
        self.chooses_ridge = ridge == "auto"
        self.ridge = DEFAULT_RIDGE if ridge == "auto" else ridge
        require_positive({"model.ridge": self.ridge})
        self._pairs = (users.numpy(), items.numpy())
        try:
            self.register_buffer("item_weights", torch.zeros(num_items, num_items))
        except InputError:  # the trainer's check of the free memory, whose advice is for embeddings
            raise InputError(
                f"EASE keeps a table of {num_items:,} by {num_items:,} items, of {4 * num_items**2 / 1e9:,.1f} GB, and "
                "needs room for three of them, which is not free. Use model=lightgcn or model=chebycf, whose memory "
                "grows only with the interactions, or drop rare items with dataset.core"
            ) from None

    def _row_blocks(self) -> list[slice]:
        return [slice(start, start + ROWS_PER_BLOCK) for start in range(0, self.num_items, ROWS_PER_BLOCK)]

    def fit(self) -> None:
        """Compute the table of weights on the host: B = I - P / diag(P), where P is the inverse of RᵀR + ridge I."""
        ones = np.ones(len(self._pairs[0]), np.float32)
        interactions = scipy.sparse.csr_array((ones, self._pairs), (self.num_users, self.num_items))
        by_item = interactions.T.tocsr()
        table = self.item_weights.cpu().numpy()  # on a CPU this is the buffer itself
        for rows in self._row_blocks():
            table[rows] = (by_item[rows] @ interactions).toarray()
        np.fill_diagonal(table, table.diagonal() + self.ridge)

        # The table is symmetric, so its transpose is the same matrix in the order in which LAPACK works in place.
        factor, failure = scipy.linalg.lapack.spotrf(table.T, overwrite_a=True)
        if failure:
            raise InputError(f"model.ridge={self.ridge} is too small for this data in float32; raise it")
        scipy.linalg.lapack.spotri(factor, overwrite_c=True)  # which leaves P in the table's lower triangle
        for rows in self._row_blocks():
            table[rows, rows.stop :] = table[rows.stop :, rows].T
            table[rows, rows] += np.tril(table[rows, rows], -1).T

        table /= -table.diagonal().copy()
        np.fill_diagonal(table, 0)
        self.item_weights.copy_(torch.from_numpy(table))

    def history_scores(self, histories: ops.Graph) -> Tensor:
        """Return (users, num_items) scores: the sum of the table's rows of each user's items.

        Args:
            histories: a graph with an edge from each item to each user in the batch who has it. It may be `Weighted`.
        """
        weights = weights_of(histories)
        if weights is None:
            return ops.gspmm(histories, "copy_lhs", "sum", self.item_weights)
        return ops.gspmm(histories, "mul", "sum", self.item_weights, weights.unsqueeze(1))
