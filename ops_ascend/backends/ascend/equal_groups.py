"""The in-batch softmax loss in few torch operators, since an accelerator waits for the host to enqueue each one.

A batch's groups may differ in size, and each size would need its own chain of batched products. So the groups are
made equal: a short one is filled up with *padding* slots. A padding slot's user sees only that slot's item, and no
other user sees that item. The loss and the gradients of the real pairs are therefore unchanged.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from ops_ascend.graph.caching import cacheable_tensors
from ops_ascend.runtime.transfer import upload

# Four tensors of this many floats are held at a time. With more, the device's work outweighs the host's anyway.
MAX_LOGITS = 2**24
HIDDEN_LOGIT = -1e4  # its exponential is 0, and it is finite even in float16


class _Layout(NamedTuple):
    """The constants for a batch of n pairs that lies in `groups` groups of `size` slots."""

    pair_of_slot: Tensor | None  # (groups * size,). A padding slot repeats pair 0. None if there is no padding
    slot_of_pair: Tensor | None  # (n,), or None likewise
    is_pair: Tensor  # (groups * size,) 1.0 for a pair's slot, and 0.0 for padding
    hidden: Tensor  # (groups, size, size) 0 where a user sees an item, and else HIDDEN_LOGIT
    own_terms: Tensor  # (size, size) -1 / temperature on the diagonal: the loss's slope in a pair's own cosine


# An epoch has batches of two sizes, and a run may have a second fit.
@functools.lru_cache(maxsize=4)
def _layout(sizes: tuple[int, ...], temperature: float, device: torch.device, dtype: torch.dtype) -> _Layout:
    with cacheable_tensors():
        size = max(sizes)
        is_pair = torch.arange(size) < torch.tensor(sizes).unsqueeze(1)
        is_own_item = torch.eye(size, dtype=torch.bool)
        is_seen = torch.where(is_pair.unsqueeze(2), is_pair.unsqueeze(1) & ~is_own_item, is_own_item)

        pair_of_slot = None
        slot_of_pair = None
        if min(sizes) < size:
            slots = is_pair.view(-1).nonzero().squeeze(1)
            pairs = slots.new_zeros(is_pair.numel()).index_copy_(0, slots, torch.arange(len(slots)))
            pair_of_slot = upload(pairs, device)
            slot_of_pair = upload(slots, device)
        return _Layout(
            pair_of_slot,
            slot_of_pair,
            is_pair=upload(is_pair.view(-1).to(dtype), device),
            hidden=upload(torch.where(is_seen, 0.0, HIDDEN_LOGIT).to(dtype), device),
            own_terms=upload(is_own_item.to(dtype) / -temperature, device),
        )


def fits(sizes: list[int]) -> bool:
    """Return whether a batch with groups of these sizes has few enough logits to hold them all at once."""
    return 0 < len(sizes) * max(sizes, default=0) ** 2 <= MAX_LOGITS


def sampled_softmax(
    users: Tensor, items: Tensor, logit_scale: Tensor, temperature: float, sizes: list[int]
) -> tuple[Tensor, Tensor]:
    """Compute a softmax loss on cosines with in-batch negatives, and its gradient, with all groups in one product.

    `Backend.sampled_softmax` defines the loss.

    Args:
        users, items: (n, dim) the vectors of n pairs.
        logit_scale: (n,) a factor on each pair's negative logits.
        temperature: what all logits are divided by.
        sizes: the sizes of consecutive groups of pairs, which add up to n.

    Returns:
        The sum of the pairs' losses, and the (2, n, dim) gradients for `users` and `items`.
    """
    layout = _layout(tuple(sizes), temperature, users.device, users.dtype)
    groups, size, _ = layout.hidden.shape
    dim = users.shape[1]
    vectors = torch.stack([users, items])
    if layout.pair_of_slot is not None:
        vectors = vectors.index_select(1, layout.pair_of_slot)
        logit_scale = logit_scale.index_select(0, layout.pair_of_slot)
    units = vectors.view(2, groups, size, dim)
    norms = torch.linalg.vector_norm(units, dim=3, keepdim=True).clamp_(min=1e-12)  # the floor of `F.normalize`
    unit_users, unit_items = units.div_(norms)
    logit_scale = logit_scale.reshape(groups, size, 1)

    cosines = torch.bmm(unit_users, unit_items.mT, out=torch.empty_like(layout.hidden))
    logits = torch.addcmul(layout.hidden, cosines, logit_scale, value=1 / temperature)
    losses = logits.logsumexp(2).sub_(cosines.diagonal(0, 1, 2), alpha=1 / temperature)
    loss = torch.dot(losses.view(-1), layout.is_pair)

    # The loss's slope in each cosine. The gradient of a cosine for one unit vector is the other one.
    slopes = torch.addcmul(layout.own_terms, logits.softmax(2), logit_scale, value=1 / temperature, out=cosines)
    grads = torch.empty_like(units)
    torch.bmm(slopes, unit_items, out=grads[0])
    torch.bmm(slopes.mT, unit_users, out=grads[1])

    # Back through the normalisation: drop the component along each unit vector, and divide by the norm.
    along_units = (grads * units).sum(3, keepdim=True)
    grads = grads.addcmul_(units, along_units, value=-1).div_(norms).view(2, groups * size, dim)
    if layout.slot_of_pair is not None:
        grads = grads.index_select(1, layout.slot_of_pair)
    return loss, grads
