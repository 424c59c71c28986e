"""N = D_u^-1/2 R D_i^-1/2, for the users-by-items matrix R of ones: products with P = NᵀN, and its eigenvectors."""

from __future__ import annotations

import math

import torch
from torch import Tensor

import ops_ascend as ops
from ops_ascend.runtime.transfer import upload

CONVERGED = 1e-4  # the change of any wanted eigenvalue in a round; the largest is 1
ROUNDS = 40  # at most
GROWTH = 2000  # of the first eigenvector against the last in a round, which float32 must survive
NULL = 1e-6  # the share of a Gram matrix's largest eigenvalue below which a direction is rounding


class ItemGram:
    """P is never built: a product with it is two SpMMs."""

    def __init__(self, num_users: int, num_items: int, users: Tensor, items: Tensor) -> None:
        self.to_users = ops.Graph.from_edges(items, users, num_items, num_users)
        self.to_items = ops.Graph.from_edges(users, items, num_users, num_items)

    def __call__(self, x: Tensor) -> Tensor:
        """Px, for (items, n)."""
        return ops.aggregate(self.to_items.to(x.device), ops.aggregate(self.to_users.to(x.device), x))

    def leading(self, rank: int, device: torch.device) -> Tensor:
        """(items, at most rank): N's first right singular vectors, fewer only where N has no more.

        Subspace iteration, with a Chebyshev polynomial in place of each power (Zhou et al., J. Comput. Phys. 2006).
        """
        most = min(self.to_users.num_src, self.to_users.num_dst)
        block = min(most, rank + max(8, rank // 4))
        start = torch.eye(most) if block == self.to_items.num_src else torch.randn(self.to_items.num_src, block)
        values, basis = self._ritz(ops.aggregate(self.to_items.to(device), upload(start, device)))
        for _ in range(ROUNDS if len(values) == block < most else 0):  # otherwise it spans all of N's rows already
            before, (values, basis) = values[:rank], self._ritz(self._damped(basis, float(values[-1])))
            if len(values) <= rank or float((values[:rank] - before).abs().max()) < CONVERGED:
                break
        return basis[:, :rank]

    def _damped(self, x: Tensor, cut: float) -> Tensor:
        """T(2P / cut - 1) x, which stays within ±1 on the eigenvalues below `cut` and grows fastest above."""
        cut = min(cut, 0.99)
        before, x = x, self(x).mul_(2 / cut).sub_(x)
        for _ in range(min(12, int(math.acosh(GROWTH) / math.acosh(2 / cut - 1))) - 1):
            before, x = x, self(x).mul_(4 / cut).sub_(x, alpha=2).sub_(before)
        return x

    def _ritz(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """P's eigenvalues within the span of x, falling, and orthonormal vectors. The host does the small part."""
        image = ops.aggregate(self.to_users.to(x.device), x)
        gram, energy = ((y.T @ y).cpu().double() for y in (x, image))
        scale = gram.diagonal().clamp(min=1e-30).rsqrt()
        sizes, axes = torch.linalg.eigh(gram * scale * scale.unsqueeze(1))
        whiten = (scale.unsqueeze(1) * axes * sizes.abs().rsqrt())[:, sizes > NULL * sizes[-1]]
        values, turn = torch.linalg.eigh(whiten.T @ energy @ whiten)
        return values.flip(0), x @ upload((whiten @ turn.flip(1)).float(), x.device)
