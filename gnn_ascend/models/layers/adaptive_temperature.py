"""A softmax temperature for each user that follows their loss (after Chen et al., Adap-τ, WWW 2023)."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from gnn_ascend.models.layers.propagation import Propagation

NEWTON_STEPS = 10


def user_logit_scales(unit_vectors: Tensor, item_counts: Tensor, propagation: Propagation, strength: float) -> Tensor:
    """Return a factor on each user's negative logits, (num_users,). A user who is fitted badly gets a smaller one.

    The factor is exp(-W(strength * gap)), for Lambert's W. A user's gap is their mean cosine with the negatives less
    that with their own items, centred over all users.

    Args:
        unit_vectors: a result of `propagation.visible`, with rows of length 1.
        item_counts: (num_items,) how often each item is drawn as a negative, up to a common factor.
    """
    num_users = len(propagation.users)
    users = unit_vectors[:num_users]
    items = unit_vectors[num_users : num_users + len(item_counts)]
    mean_negative = item_counts @ items / item_counts.sum()
    differences = propagation.mean_of_items(unit_vectors).neg_().add_(mean_negative)
    gaps = propagation.of_all_users(differences.mul_(users).sum(1))
    return torch.exp(-lambert_w(strength * (gaps - gaps.mean())))


def lambert_w(x: Tensor) -> Tensor:
    """Return the w >= -1 with w e^w = x, by Newton's method. x is first raised to just above -1/e, where w ends."""
    x = x.clamp(min=1e-4 - 1 / math.e)
    w = torch.log1p(x)
    for _ in range(NEWTON_STEPS):
        w = w - (w - x * torch.exp(-w)) / (1 + w)
    return w
