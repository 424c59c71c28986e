"""Losses for learning to rank from implicit feedback. Each returns the sum over its samples."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from ops_ascend.backends import backend_for

PART_VALUES = 2**21  # of the vectors whose loss `in_parts` works out at a time on a CPU


def bpr(users: Tensor, items: Tensor, negatives: Tensor) -> Tensor:
    """Sum of softplus(u·negative - u·item) over (n, dim) vectors (Rendle et al., BPR, UAI 2009)."""
    return F.softplus((users * (negatives - items)).sum(1)).sum()


def link_loss(vectors: Tensor, pairs: Tensor, temperature: float) -> Tensor:
    """Sum of -log σ(cos(u, v) / τ) - Σ_n log σ(-cos(u, n) / τ) (Hamilton et al., 2017).

    `pairs` is (2 + negatives, edges): the rows of u, of v, and of each n.
    """
    picked = F.normalize(vectors, dim=1).index_select(0, pairs.view(-1)).view(*pairs.shape, vectors.shape[1])
    logits = (picked[1:] * picked[0]).sum(2) / temperature
    return F.softplus(-logits[0]).sum() + F.softplus(logits[1:]).sum()


def group_sizes(samples: int, group: int) -> list[int]:
    """The fewest near-equal groups of at most `group` samples, except that none has only one."""
    count = max(1, min(-(-samples // group), samples // 2))
    return [samples // count + (k < samples % count) for k in range(count)]


def suited_temperature(num_users: int, num_items: int, pairs: int) -> float:
    """Adap-τ's estimate, with a fixed gap of 0.9 between positive and mean cosines. Sparser data gets a lower one."""
    return 0.9 / math.log(max(num_users * num_items / (2 * pairs), 10))


def sampled_softmax(users: Tensor, items: Tensor, temperature: float, sizes: list[int], logit_scale: Tensor) -> Tensor:
    """Sum over k of log Σ_{j≠k} exp(logit_scale_k cos(u_k, i_j) / τ) - cos(u_k, i_k) / τ.

    j runs over k's group, so the other pairs' items are the negatives (Wu et al., arXiv:2201.02327).

    Args:
        users, items: (n, dim) vectors of n pairs.
        temperature: τ.
        sizes: the sizes of consecutive groups, each at least 2.
        logit_scale: (n,) factors.
    """
    if not logit_scale.requires_grad:
        return _CosineSoftmax.apply(users, items, temperature, sizes, logit_scale)
    users, items = F.normalize(users, dim=1), F.normalize(items, dim=1)
    groups = zip((users * (logit_scale / temperature).unsqueeze(1)).split(sizes), items.split(sizes), strict=True)
    others = [(a @ b.T).exp() * (1 - torch.eye(len(a)).to(a.device)) for a, b in groups]
    return torch.cat([x.sum(1) for x in others]).log().sum() - (users * items).sum() / temperature


class _CosineSoftmax(torch.autograd.Function):
    """The back end works out the whole gradient in the forward pass."""

    @staticmethod
    def forward(
        ctx: Any, users: Tensor, items: Tensor, temperature: float, sizes: list[int], logit_scale: Tensor
    ) -> Tensor:
        backend = backend_for(users.device)
        loss, grads = backend.cosine_softmax(users, items, logit_scale / temperature, 1 / temperature, sizes)
        ctx.save_for_backward(grads)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(ctx.saved_tensors[0] * grad), None, None, None


def in_parts(loss: Callable[[Tensor, slice, list[int]], Tensor], vectors: Tensor, sizes: list[int]) -> Tensor:
    """The sum of `loss(vectors[part], part, its groups' sizes)`, a few groups at a time to bound the memory."""
    total: Tensor = _InParts.apply(vectors, loss, sizes)
    return total


class _InParts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, loss: Callable[..., Tensor], sizes: list[int]) -> Tensor:
        total, ctx.gradient, start = vectors.new_zeros(()), torch.empty_like(vectors), 0
        step = max(1, PART_VALUES // (sizes[0] * vectors[0].numel())) * (1 if vectors.device.type == "cpu" else 16)
        for groups in (sizes[first : first + step] for first in range(0, len(sizes), step)):
            part = slice(start, start := start + sum(groups))
            with torch.enable_grad():
                value = loss(rows := vectors[part].detach().requires_grad_(), part, groups)
            ctx.gradient[part] = torch.autograd.grad(value, rows)[0]
            total += value.detach()
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return vars(ctx).pop("gradient").mul_(grad), None, None
