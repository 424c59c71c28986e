"""One direction of a graph in compressed rows: the form that kernels read."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Adjacency:
    """Row r owns the positions `indptr[r]:indptr[r + 1]`, in order of edge id."""

    indptr: Tensor  # (rows + 1,)
    columns: Tensor  # (edges,) the node at the other end
    edge_ids: Tensor | None  # (edges,), or None where each position is its own edge id
    _derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def from_pairs(cls, rows: Tensor, columns: Tensor, num_rows: int) -> Adjacency:
        """Compress pairs of valid ids."""
        edge_ids = None
        if not bool((rows[1:] >= rows[:-1]).all()):
            rows, order = torch.sort(rows, stable=True)
            columns, edge_ids = columns.index_select(0, order), order.to(rows.dtype)
        firsts = torch.arange(num_rows + 1, dtype=rows.dtype, device=rows.device)
        return cls(torch.searchsorted(rows, firsts).to(rows.dtype), columns, edge_ids)

    @property
    def num_rows(self) -> int:
        return self.indptr.shape[0] - 1

    @property
    def num_edges(self) -> int:
        return self.columns.shape[0]

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """Build once, and keep, something that depends on the structure alone, such as a work plan."""
        if key not in self._derived:
            # What is first built under inference mode must still serve a later backward pass.
            with torch.inference_mode(False):
                self._derived.setdefault(key, build())
        value: T = self._derived[key]
        return value

    def degrees(self) -> Tensor:
        return self.derived("degrees", lambda: self.indptr[1:] - self.indptr[:-1])

    def rows(self) -> Tensor:
        """The row of each position."""
        positions = torch.arange(self.num_edges, dtype=self.indptr.dtype, device=self.indptr.device)
        return torch.searchsorted(self.indptr, positions, right=True) - 1

    def to(self, device: torch.device) -> Adjacency:
        edge_ids = None if self.edge_ids is None else self.edge_ids.to(device)
        return Adjacency(self.indptr.to(device), self.columns.to(device), edge_ids)
