"""Losses for learning to rank from implicit feedback. Each returns the sum over its samples, not the mean."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from ops_ascend.backends import backend_for

PART_VALUES = 2**21  # how many floats of a batch's vectors `sum_loss_in_parts` handles at a time on a CPU
ACCELERATOR_PART_FACTOR = 16  # an accelerator takes larger parts, since each operator costs it a launch

# Takes a part's vectors, the part's slice of the batch, and the sizes of its groups. Returns the part's summed loss.
PartLoss = Callable[[Tensor, slice, list[int]], Tensor]


def bpr(users: Tensor, items: Tensor, negatives: Tensor) -> Tensor:
    """Return the Bayesian personalised ranking loss, summed over a batch (Rendle et al., UAI 2009).

        loss = Σ softplus(user·negative - user·item)

    Args:
        users: (batch, dim) user vectors.
        items: (batch, dim) vectors of items that those users interacted with.
        negatives: (batch, dim) vectors of items that should rank lower.
    """
    return F.softplus((users * (negatives - items)).sum(1)).sum()


def link_loss(vectors: Tensor, pairs: Tensor, temperature: float) -> Tensor:
    """Return GraphSAGE's unsupervised loss on cosines, summed over a batch of edges (Hamilton et al., NeurIPS 2017).

        loss of an edge (u, v) = -log σ(cos(u, v) / τ) - Σ log σ(-cos(u, n) / τ) over its negative nodes n

    Args:
        vectors: (nodes, dim) node vectors.
        pairs: (2 + negatives, edges) indices into `vectors`. Row 0 holds u, row 1 holds v, and the others hold the n.
        temperature: τ.
    """
    dim = vectors.shape[1]
    unit_vectors = F.normalize(vectors, dim=1).index_select(0, pairs.view(-1)).view(*pairs.shape, dim)
    logits = (unit_vectors[1:] * unit_vectors[0]).sum(2) / temperature
    positive_loss = F.softplus(-logits[0]).sum()
    negative_loss = F.softplus(logits[1:]).sum()
    return positive_loss + negative_loss


def group_sizes(samples: int, group: int) -> list[int]:
    """Split a batch of `samples` into the fewest near-equal groups of at most `group`, and return their sizes.

    A lone sample would have no in-batch negative, so a group exceeds `group` rather than leave a group of one.

    Args:
        samples: the number of samples in the batch.
        group: the largest size of a group, whose samples serve as each other's negatives.
    """
    num_groups = max(1, min(math.ceil(samples / group), samples // 2))
    size, num_larger = divmod(samples, num_groups)
    return [size + 1] * num_larger + [size] * (num_groups - num_larger)


def default_temperature(num_users: int, num_items: int, num_pairs: int) -> float:
    """Return a softmax temperature for data with `num_pairs` training pairs. Sparser data gets a lower one.

    This is the estimate of Adap-τ (Chen et al., WWW 2023): 0.9 / log(num_users * num_items / (2 * num_pairs)), with the
    logarithm's argument at least 10.
    """
    cosine_gap = 0.9  # between a positive pair and the average pair; fixed here, where the paper measures it
    sparsity = max(num_users * num_items / (2 * num_pairs), 10)  # the floor keeps the logarithm away from 0
    return cosine_gap / math.log(sparsity)


def sampled_softmax(users: Tensor, items: Tensor, temperature: float, sizes: list[int], logit_scale: Tensor) -> Tensor:
    """Return the softmax loss on cosines with in-batch negatives, summed over a batch (Wu et al., arXiv:2201.02327).

        loss of pair k = log Σ_j exp(logit_scale_k cos(user_k, item_j) / τ) - cos(user_k, item_k) / τ

    j runs over the other pairs in k's group, whose items serve as k's negatives.

    Args:
        users: (batch, dim) the user vector of each pair.
        items: (batch, dim) the item vector of each pair.
        temperature: τ.
        sizes: the sizes of the batch's consecutive groups, each at least 2.
        logit_scale: (batch,) a factor on each pair's negative logits.
    """
    if not logit_scale.requires_grad:
        return _FusedCosineSoftmax.apply(users, items, temperature, sizes, logit_scale)

    # The fused kernel gives no gradient for `logit_scale`, so a learned one takes plain torch operators.
    users = F.normalize(users, dim=1)
    items = F.normalize(items, dim=1)
    scaled_users = users * (logit_scale / temperature).unsqueeze(1)
    negative_sums = []
    for group_users, group_items in zip(scaled_users.split(sizes), items.split(sizes), strict=True):
        exponentials = (group_users @ group_items.T).exp()
        off_diagonal = 1 - torch.eye(len(group_users)).to(users.device)
        negative_sums.append((exponentials * off_diagonal).sum(1))
    return torch.cat(negative_sums).log().sum() - (users * items).sum() / temperature


class _FusedCosineSoftmax(torch.autograd.Function):
    """`sampled_softmax` as one back-end call, which computes the gradient during the forward pass."""

    @staticmethod
    def forward(
        ctx: Any, users: Tensor, items: Tensor, temperature: float, sizes: list[int], logit_scale: Tensor
    ) -> Tensor:
        """Return the summed loss, and save its (2, batch, dim) gradient for the users and the items."""
        backend = backend_for(users.device)
        loss, gradients = backend.sampled_softmax(users, items, logit_scale, temperature, sizes)
        ctx.save_for_backward(gradients)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the saved gradients of the users and the items, scaled by the loss's gradient `grad`."""
        (gradients,) = ctx.saved_tensors
        user_gradient, item_gradient = gradients * grad
        return user_gradient, item_gradient, None, None, None


def sum_loss_in_parts(loss: PartLoss, vectors: Tensor, sizes: list[int]) -> Tensor:
    """Return a batch's summed loss, computed and differentiated one slice (part) at a time to bound the memory.

    Args:
        loss: is called as `loss(vectors[part], part, sizes of the part's groups)` for each slice `part` of the batch.
            Only its first argument gets a gradient.
        vectors: (batch, ...) the samples' vectors.
        sizes: the sizes of the batch's consecutive groups, the sets of samples that serve as each other's negatives. A
            part consists of whole groups.
    """
    total: Tensor = _LossInParts.apply(vectors, loss, sizes)
    return total


class _LossInParts(torch.autograd.Function):
    """Differentiates each part of a loss at once, so that only one part's intermediate results are alive."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, loss: PartLoss, sizes: list[int]) -> Tensor:
        """Return the sum of the parts' losses, and keep its gradient for `vectors` in `ctx.gradient`."""
        values_per_group = sizes[0] * vectors[0].numel()
        groups_per_part = max(1, PART_VALUES // values_per_group)
        if vectors.device.type != "cpu":
            groups_per_part *= ACCELERATOR_PART_FACTOR

        total = vectors.new_zeros(())
        ctx.gradient = torch.empty_like(vectors)
        start = 0
        for first_group in range(0, len(sizes), groups_per_part):
            part_sizes = sizes[first_group : first_group + groups_per_part]
            part = slice(start, start + sum(part_sizes))
            with torch.enable_grad():
                part_vectors = vectors[part].detach().requires_grad_()
                part_loss = loss(part_vectors, part, part_sizes)
            ctx.gradient[part] = torch.autograd.grad(part_loss, part_vectors)[0]
            total += part_loss.detach()
            start = part.stop
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        """Return the kept gradient of `vectors`, scaled in place by the loss's gradient `grad`."""
        gradient = ctx.gradient
        del ctx.gradient  # so that it is freed once it is used, and not only with the loss
        return gradient.mul_(grad), None, None
