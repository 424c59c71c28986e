"""Compute a user's vector from a history of items, without training (fold-in)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from torch import Tensor

from gnn_ascend.models.core.histories import Histories


def as_host_array(tensor: Tensor) -> np.ndarray:
    """Return a tensor as a float32 NumPy array. A float32 tensor on the CPU shares its memory with the result."""
    return tensor.detach().float().cpu().numpy()


class Folding(NamedTuple):
    """A model's formula for a user's vector from the items of their history, without training (fold-in).

        vector = own + (Σ items[i] over the history's items i) / (their number)^power

    Attributes:
        items: (num_items, dim) what each item adds to the sum.
        power: 1 gives the mean of the items, and 0.5 the normalisation of a GCN.
        normalised: whether the vector is then scaled to length 1.
        own: (num_users, dim) the term that is a trained user's own. It is 0 for a new user.
        others: (num_users, dim) sums and (num_users,) counts of a trained user's neighbours that are no history items,
            such as friends. They are added to the sum and to the number.
    """

    items: Tensor
    power: float = 1.0
    normalised: bool = False
    own: Tensor | None = None
    others: tuple[Tensor, Tensor] | None = None


class FoldIn:
    """Computes user vectors by the formula of a `Folding`, in NumPy on the host.

    `first_user` is the index of the user who has the first row of the folding's tables.
    """

    def __init__(self, folding: Folding, first_user: int) -> None:
        self.first_user = first_user
        self.power = folding.power
        self.normalised = folding.normalised
        self.item_terms = as_host_array(folding.items)
        self.own_terms = None if folding.own is None else as_host_array(folding.own)
        self.others = None if folding.others is None else tuple(map(as_host_array, folding.others))

    def vectors(self, histories: Histories, is_chosen: np.ndarray, use_weights: bool = True) -> np.ndarray:
        """Return the (chosen users, dim) vectors of the batch's users for whom the mask `is_chosen` is true.

        Each chosen user must have an item. With `use_weights`, an item counts by its weight in the history.
        """
        return self._vectors_and_scales(histories, is_chosen, use_weights)[0]

    def item_parts(self, histories: Histories, use_weights: bool) -> np.ndarray:
        """Return what each of one user's distinct items adds to that user's vector, as (items, dim)."""
        _, scales = self._vectors_and_scales(histories, np.ones(1, bool), use_weights)
        parts = self.item_terms[histories.lists.items] * scales
        if use_weights and histories.weights is not None:
            parts *= histories.weights[:, None]
        return parts

    def _vectors_and_scales(
        self, histories: Histories, is_chosen: np.ndarray, use_weights: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of `vectors`, and the (chosen users, 1) factors by which each user's items' terms count."""
        offsets, items = histories.lists
        counts = np.diff(offsets)
        is_chosen_pair = is_chosen.repeat(counts)
        counts = counts[is_chosen]
        terms = self.item_terms[items[is_chosen_pair]]
        if use_weights and histories.weights is not None:
            terms *= histories.weights[is_chosen_pair, None]
        vectors = np.add.reduceat(terms, counts.cumsum() - counts, dtype=np.float64)

        users = histories.users[is_chosen]
        is_known = users >= 0  # a new user reads the last row of a table, which this mask turns to 0
        users = np.where(is_known, users - self.first_user, -1)
        if self.others is not None:
            other_sums, other_counts = self.others
            vectors = vectors + other_sums[users] * is_known[:, None]
            counts = counts + other_counts[users] * is_known
        divisors = counts[:, None] ** self.power
        vectors /= divisors
        if self.own_terms is not None:
            vectors += self.own_terms[users] * is_known[:, None]
        if self.normalised:
            lengths = np.sqrt(np.square(vectors).sum(1, keepdims=True))
            lengths = np.maximum(lengths, 1e-12)  # the floor of `F.normalize`
            vectors /= lengths
            divisors = divisors * lengths
        return vectors.astype(np.float32), 1 / divisors
