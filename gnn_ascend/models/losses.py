"""Losses for learning to rank from implicit feedback. Each returns the sum over its samples."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable


def bpr(users: Tensor, items: Tensor, negatives: Tensor) -> Tensor:
    """Sum of softplus(u·negative - u·item) over (n, dim) vectors (Rendle et al., BPR, UAI 2009)."""
    return F.softplus((users * (negatives - items)).sum(1)).sum()


def group_sizes(samples: int, group: int) -> list[int]:
    """The fewest near-equal groups of at most `group` samples, except that none has only one."""
    count = max(1, min(-(-samples // group), samples // 2))
    return [samples // count + (k < samples % count) for k in range(count)]


def sampled_softmax(users: Tensor, items: Tensor, temperature: float, sizes: list[int], sharpness: Tensor) -> Tensor:
    """Sum over k of log Σ_{j≠k} exp(sharpness_k cos(u_k, i_j) / τ) - cos(u_k, i_k) / τ.

    j runs over k's group, so the other pairs' items are the negatives (Wu et al., arXiv:2201.02327).

    Args:
        users, items: (n, dim) vectors of n pairs.
        temperature: τ.
        sizes: the sizes of consecutive groups, each at least 2.
        sharpness: (n,) factors.
    """
    users, items = F.normalize(users, dim=1), F.normalize(items, dim=1)
    negative = _OthersLogSumExp.apply(users * (sharpness / temperature).unsqueeze(1), items, sizes)
    return negative - (users * items).sum() / temperature


class _OthersLogSumExp(torch.autograd.Function):
    """Σ_k log Σ_{j≠k} exp(a_k·b_j) within groups.

    The gradients are computed in the forward pass, while a group's matrix is still in the cache.
    Logits are bounded cosines, so no maximum is subtracted.
    """

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, sizes: list[int]) -> Tensor:
        d_a, d_b, sums = torch.empty_like(a), torch.empty_like(b), a.new_empty(len(a), 1)
        scratch = a.new_empty(max(sizes, default=0) ** 2)
        for a_k, b_k, d_a_k, d_b_k, sums_k in zip(*(x.split(sizes) for x in (a, b, d_a, d_b, sums)), strict=True):
            n = len(a_k)
            weights = torch.mm(a_k * math.log2(math.e), b_k.T, out=scratch[: n * n].view(n, n)).exp2_()
            weights.diagonal().zero_()
            torch.sum(weights, 1, keepdim=True, out=sums_k)
            torch.mm(weights, b_k, out=d_a_k)
            torch.mm(weights.T, a_k / sums_k, out=d_b_k)
        ctx.save_for_backward(d_a.div_(sums), d_b)
        return sums.log().sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        d_a, d_b = ctx.saved_tensors
        return d_a * grad, d_b * grad, None
