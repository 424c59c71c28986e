"""The in-batch softmax loss and its gradient, in torch operators: the default of `Backend.cosine_softmax`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

# The most logits that are held at a time, unless a single group has more.
BATCHED_LOGITS = 2**26  # on an accelerator, where fewer and larger operators save the host time
CACHED_LOGITS = 2**19  # on a CPU, where they should stay in the cache


def cosine_softmax(
    users: Tensor, items: Tensor, scales: Tensor, pull: float, sizes: list[int]
) -> tuple[Tensor, Tensor]:
    """Compute a softmax loss on cosines with in-batch negatives, and its gradient.

    Pair k is `users[k]` and `items[k]`. Its negatives are the items j ≠ k of its group, and its loss is

        log Σ_j exp(scales[k] * cos(users[k], items[j])) - pull * cos(users[k], items[k])

    Args:
        users, items: (n, dim) vectors.
        scales: (n,) inverse temperatures. They must be too small to overflow `exp`: no maximum is subtracted.
        pull: the weight of a pair's own cosine.
        sizes: the sizes of consecutive groups of pairs, which add up to n. Neighbouring groups of equal size share one
            batched product, because an accelerator waits for the host to enqueue each operator.

    Returns:
        The sum of the pairs' losses, and the (2, n, dim) gradients for `users` and `items`.
    """
    units = torch.stack([users, items])
    norms = torch.linalg.vector_norm(units, dim=2, keepdim=True).clamp_(min=1e-12)  # the floor of `F.normalize`
    unit_users, unit_items = units.div_(norms)
    scales = scales.unsqueeze(1)
    scaled_users = unit_users * scales

    # The term log Σ exp: each pair's sum, and the gradients for `scaled_users` and `unit_items`.
    grads = torch.empty_like(units)
    user_grads, item_grads = grads
    exp_sums = units.new_empty(len(users), 1)
    max_logits = CACHED_LOGITS if units.device.type == "cpu" else BATCHED_LOGITS
    for pairs, group_size in _chunks_of_equal_groups(sizes, max_logits):
        by_group = (-1, group_size, users.shape[1])
        chunk_users = scaled_users[pairs].view(by_group)
        chunk_items = unit_items[pairs].view(by_group)
        softmax = torch.bmm(chunk_users, chunk_items.mT).exp_()
        softmax.diagonal(0, 1, 2).zero_()  # a pair's own item is not among its negatives
        softmax.div_(torch.sum(softmax, 2, keepdim=True, out=exp_sums[pairs].view(-1, group_size, 1)))
        torch.bmm(softmax, chunk_items, out=user_grads[pairs].view(by_group))
        torch.bmm(softmax.mT, chunk_users, out=item_grads[pairs].view(by_group))
    user_grads.mul_(scales)

    # The term -pull * cosine: the gradient of a cosine for one unit vector is the other one.
    grads.sub_(units.flip(0), alpha=pull)
    cosines = (unit_users * unit_items).sum(1, keepdim=True)

    # Back through the normalisation: drop the component along each unit vector, and divide by the norm.
    along_units = (grads * units).sum(2, keepdim=True)
    grads.addcmul_(units, along_units, value=-1).div_(norms)
    return exp_sums.log_().sub_(cosines, alpha=pull).sum(), grads


def _chunks_of_equal_groups(sizes: list[int], max_logits: int) -> Iterator[tuple[slice, int]]:
    """Yield (range of pairs, group size) for consecutive groups of one size, with at most `max_logits` or one group."""
    start = 0
    for group_size, equal_sizes in itertools.groupby(sizes):
        stop = start + group_size * len(list(equal_sizes))
        pairs_per_chunk = group_size * max(1, max_logits // group_size**2)
        for first in range(start, stop, pairs_per_chunk):
            yield slice(first, min(first + pairs_per_chunk, stop)), group_size
        start = stop
