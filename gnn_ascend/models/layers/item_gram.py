"""The item-item Gram matrix of a normalised interaction matrix: products with it, and its leading eigenvectors."""

from __future__ import annotations

import math

import torch
from torch import Tensor

import ops_ascend as ops
from ops_ascend.runtime.transfer import upload

TOLERANCE = 1e-4  # the iteration ends when no wanted eigenvalue moves by this much in a round; the largest is 1
MAX_ROUNDS = 40
MAX_DEGREE = 12  # of a round's Chebyshev polynomial
MAX_GROWTH = 2000  # how much a round may amplify the first eigenvector against the last, which float32 must survive
NULL_SHARE = 1e-6  # a direction with less than this share of a Gram matrix's largest eigenvalue is rounding noise


class ItemGram:
    """The (num_items, num_items) matrix P = NᵀN as a linear operator. P is never built: a product is two SpMMs.

    N = D_users^-1/2 R D_items^-1/2 is the normalised interaction matrix. R has a 1 at each (users[i], items[i]), and
    the D are diagonal matrices of degrees. P's eigenvalues lie between 0 and 1.
    """

    def __init__(self, num_users: int, num_items: int, users: Tensor, items: Tensor) -> None:
        self.to_users = ops.Graph.from_edges(items, users, num_items, num_users)  # aggregation over it is N
        self.to_items = ops.Graph.from_edges(users, items, num_users, num_items)  # and over this one, Nᵀ

    def __call__(self, x: Tensor) -> Tensor:
        """Return Px, for (num_items, n) columns x."""
        return ops.aggregate(self.to_items.to(x.device), ops.aggregate(self.to_users.to(x.device), x))

    def leading_eigenvectors(self, rank: int, device: torch.device) -> Tensor:
        """Return the Gram matrix's `rank` leading eigenvectors, as (num_items, rank) orthonormal columns on `device`.

        They are the first right singular vectors of the normalised interaction matrix. There are fewer columns if that
        matrix has a lower rank. The method is subspace iteration, with a Chebyshev polynomial in place of each power
        (Zhou et al., J. Comput. Phys. 2006).
        """
        num_users = self.to_users.num_dst
        num_items = self.to_users.num_src
        max_rank = min(num_users, num_items)
        block_size = min(max_rank, rank + max(8, rank // 4))  # spare columns make the wanted ones converge faster
        if block_size == num_users:
            start = torch.eye(num_users)
        else:
            start = torch.randn(num_users, block_size)
        eigenvalues, basis = self._rayleigh_ritz(ops.aggregate(self.to_items.to(device), upload(start, device)))

        spans_all_rows = block_size == max_rank or len(eigenvalues) < block_size  # of N, so the result is exact
        if spans_all_rows:
            return basis[:, :rank]
        for _ in range(MAX_ROUNDS):
            previous = eigenvalues[:rank]
            eigenvalues, basis = self._rayleigh_ritz(self._chebyshev_filter(basis, float(eigenvalues[-1])))
            if len(eigenvalues) <= rank or float((eigenvalues[:rank] - previous).abs().max()) < TOLERANCE:
                break
        return basis[:, :rank]

    def _chebyshev_filter(self, x: Tensor, cutoff: float) -> Tensor:
        """Return T(2P / cutoff - 1) x, for a Chebyshev polynomial T.

        T stays within ±1 on the eigenvalues below `cutoff`, and grows faster above it than any other such polynomial.
        """
        cutoff = min(cutoff, 0.99)  # at 1, nothing would grow
        # T_n(y) = cosh(n acosh y) for y >= 1, and P's largest eigenvalue maps to y = 2 / cutoff - 1.
        degree = min(MAX_DEGREE, int(math.acosh(MAX_GROWTH) / math.acosh(2 / cutoff - 1)))
        previous = x
        current = self(x).mul_(2 / cutoff).sub_(x)
        for _ in range(degree - 1):  # T_n+1(y) = 2y T_n(y) - T_n-1(y)
            following = self(current).mul_(4 / cutoff).sub_(current, alpha=2).sub_(previous)
            previous = current
            current = following
        return current

    def _rayleigh_ritz(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return P's eigenvalues within the span of x's columns, largest first, and their orthonormal eigenvectors.

        Directions in which x's columns are linearly dependent are dropped. The small (n, n) problems are solved in
        float64 on the host.
        """
        on_users = ops.aggregate(self.to_users.to(x.device), x)  # Nx
        gram = (x.T @ x).cpu().double()
        projected = (on_users.T @ on_users).cpu().double()  # xᵀPx

        # Find `whiten`, for which x @ whiten is orthonormal. The filter leaves columns of very different lengths, so
        # they are scaled to length 1 first.
        scale = gram.diagonal().clamp(min=1e-30).rsqrt()
        variances, axes = torch.linalg.eigh(gram * scale * scale.unsqueeze(1))
        is_independent = variances > NULL_SHARE * variances[-1]
        whiten = (scale.unsqueeze(1) * axes * variances.abs().rsqrt())[:, is_independent]

        eigenvalues, rotation = torch.linalg.eigh(whiten.T @ projected @ whiten)  # in ascending order
        to_eigenvectors = upload((whiten @ rotation.flip(1)).float(), x.device)
        return eigenvalues.flip(0), x @ to_eigenvectors
