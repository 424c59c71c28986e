"""A softmax temperature for each user that follows their loss (after Chen et al., Adap-τ, WWW 2023)."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from gnn_ascend.models.layers.propagation import Propagation

NEWTON_STEPS = 10  # a fixed number, since a test for convergence would wait for the device


def user_logit_scales(unit_vectors: Tensor, item_counts: Tensor, propagation: Propagation, strength: float) -> Tensor:
    """Return a factor on each user's negative logits in the softmax loss, (num_users,).

    A user whom the model fits badly gets a smaller factor, which acts as a higher temperature.

    The factor is exp(-W(strength * gap)), for Lambert's W. A user's gap is their mean cosine with the negatives less
    that with their own items, centred over all users.

    Args:
        unit_vectors: (nodes, dim) propagated vectors of this rank's users, then of all items, then of this rank's other
            nodes. Each has length 1.
        item_counts: (num_items,) how often each item is drawn as a negative, up to a common factor.
        propagation: holds the graph of users and items, and gathers the results of all ranks.
        strength: how strongly the factors follow the gaps. 0 makes them all 1.
    """
    num_users = len(propagation.users)
    users = unit_vectors[:num_users]
    items = unit_vectors[num_users : num_users + len(item_counts)]
    mean_negative = item_counts @ items / item_counts.sum()
    # user·(mean negative - mean own item) is the gap. It is computed in place, since the tensor is (users, dim).
    differences = propagation.mean_of_items(unit_vectors).neg_().add_(mean_negative)
    gaps = propagation.all_gather_users(differences.mul_(users).sum(1))
    return torch.exp(-lambert_w(strength * (gaps - gaps.mean())))


def lambert_w(x: Tensor) -> Tensor:
    """Return Lambert's W of each entry of x: the w >= -1 for which w e^w = x, found by Newton's method.

    W is undefined below -1/e, so smaller entries are first raised to just above that.
    """
    x = x.clamp(min=1e-4 - 1 / math.e)  # at -1/e itself, a step would divide by 1 + w = 0
    w = torch.log1p(x)  # a first guess that is never below W(x)
    for _ in range(NEWTON_STEPS):
        w = w - (w - x * torch.exp(-w)) / (1 + w)
    return w
