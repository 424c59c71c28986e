"""Losses for learning to rank from implicit feedback. Each returns the sum over its samples."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from ops_ascend.backends import backend_for

PART_VALUES = 2**21  # of the vectors whose loss `in_parts` works out at a time on a CPU
BATCHED_LOGITS = 2**26  # held at a time on an accelerator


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
    if users.device.type != "cpu" and not logit_scale.requires_grad:
        return _BatchedSoftmax.apply(users, items, temperature, sizes, logit_scale)
    users, items = F.normalize(users, dim=1), F.normalize(items, dim=1)
    negative = _OthersLogSumExp.apply(users * (logit_scale / temperature).unsqueeze(1), items, sizes)
    return negative - (users * items).sum() / temperature


class _OthersLogSumExp(torch.autograd.Function):
    """Σ_k log Σ_{j≠k} exp(a_k·b_j) within groups.

    Logits are bounded cosines, so no maximum is subtracted. The forward pass computes the gradients too.
    """

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, sizes: list[int]) -> Tensor:
        sums, *gradients = backend_for(a.device).in_batch_softmax(a, b, sizes)
        ctx.save_for_backward(*gradients)
        return sums.log().sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        d_a, d_b = ctx.saved_tensors
        return d_a * grad, d_b * grad, None


class _BatchedSoftmax(torch.autograd.Function):
    """`sampled_softmax` in a third of the operators, for a device that waits for the host to enqueue each.

    Groups of one size are one batched product, and the whole gradient is worked out in the forward pass.
    """

    @staticmethod
    def forward(
        ctx: Any, users: Tensor, items: Tensor, temperature: float, sizes: list[int], logit_scale: Tensor
    ) -> Tensor:
        unit = torch.stack([users, items])
        norms = torch.linalg.vector_norm(unit, dim=2, keepdim=True).clamp_(min=1e-12)
        (u, b), scale = unit.div_(norms), (logit_scale / temperature).unsqueeze(1)
        a, grads, sums = u * scale, torch.empty_like(unit), unit.new_empty(len(u), 1)
        start = 0
        for n, run in itertools.groupby(sizes):
            stop, step = start + n * len(list(run)), n * max(1, BATCHED_LOGITS // n**2)
            for part in (slice(first, min(first + step, stop)) for first in range(start, stop, step)):
                a_k, b_k, d_a, d_b, sums_k = (x[part].view(-1, n, x.shape[1]) for x in (a, b, *grads, sums))
                weights = torch.bmm(a_k, b_k.mT).exp_()
                weights.diagonal(0, 1, 2).zero_()
                weights.div_(torch.sum(weights, 2, keepdim=True, out=sums_k))
                torch.bmm(weights, b_k, out=d_a)
                torch.bmm(weights.mT, a_k, out=d_b)
            start = stop
        grads[0].mul_(scale)
        grads.sub_(unit.flip(0), alpha=1 / temperature)
        cosines = (u * b).sum(1, keepdim=True)
        # Through the normalisation: only what is across a unit vector changes it.
        ctx.save_for_backward(grads.addcmul_(unit, (grads * unit).sum(2, keepdim=True), value=-1).div_(norms))
        return sums.log_().sub_(cosines, alpha=1 / temperature).sum()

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
