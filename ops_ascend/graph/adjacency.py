"""One direction of a graph in compressed rows: the form that kernels read."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from ops_ascend.graph.indexing import lasting, offsets_of, owners, stable_order
from ops_ascend.runtime.transfer import upload

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Adjacency:
    """Row r owns the positions `indptr[r]:indptr[r + 1]`, in order of edge id."""

    indptr: Tensor  # (rows + 1,)
    columns: Tensor  # (edges,) the node at the other end
    edge_ids: Tensor | None  # (edges,), or None where each position is its own edge id
    longest: int | None = None  # no row has more edges; known off the CPU where that needed no wait
    short_lived: bool = False  # it serves one step, as a sampled block does, so a plan would not pay
    host_indptr: Tensor | None = None  # where it came from the host
    _derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def from_pairs(cls, rows: Tensor, columns: Tensor, num_rows: int, short_lived: bool = False) -> Adjacency:
        """Compress pairs of valid ids. On an accelerator nothing waits for the host."""
        indptr = offsets_of(rows.new_zeros(num_rows).index_add_(0, rows, torch.ones_like(rows)))
        if rows.device.type == "cpu" and bool((rows[1:] >= rows[:-1]).all()):
            return cls(indptr, columns, None, short_lived=short_lived)
        order = stable_order(rows, num_rows)
        return cls(indptr, columns.index_select(0, order), order.to(rows.dtype), short_lived=short_lived)

    @property
    def num_rows(self) -> int:
        return self.indptr.shape[0] - 1

    @property
    def num_edges(self) -> int:
        return self.columns.shape[0]

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """Build once, and keep, something that depends on the structure alone, such as a work plan."""
        if key not in self._derived:
            with lasting():
                self._derived.setdefault(key, build())
        value: T = self._derived[key]
        return value

    def degrees(self) -> Tensor:
        return self.derived("degrees", lambda: self.indptr[1:] - self.indptr[:-1])

    def counts(self, dtype: torch.dtype) -> Tensor:
        """The degrees as floats, with 1 for an empty row."""
        return self.derived(("counts", dtype), lambda: self.degrees().clamp(min=1).to(dtype))

    def rows(self) -> Tensor:
        """The row of each position."""
        return owners(self.indptr, self.num_edges)

    def edge_ids_at(self, positions: Tensor) -> Tensor:
        return positions if self.edge_ids is None else self.edge_ids.index_select(0, positions).to(positions.dtype)

    def by_position(self) -> Adjacency:
        """The same rows and work plans, for edge data that is in this adjacency's own order."""
        return replace(self, edge_ids=None)

    def to(self, device: torch.device) -> Adjacency:
        edge_ids = None if self.edge_ids is None else upload(self.edge_ids, device)
        host_indptr = self.indptr if self.indptr.device.type == "cpu" else self.host_indptr
        longest = int(self.degrees().max()) if host_indptr is self.indptr and self.num_rows else self.longest
        on_device = upload(self.indptr, device), upload(self.columns, device), edge_ids
        return Adjacency(*on_device, longest, self.short_lived, host_indptr)

    def indptr_on_host(self) -> Tensor:
        """For a graph that was built on an accelerator, this waits for it."""
        return self.indptr.cpu() if self.host_indptr is None else self.host_indptr


@dataclass(frozen=True)
class Normalised:
    """The matrix with 1 / sqrt(degree of the row * degree of the column) at each position of `adjacency`."""

    adjacency: Adjacency
    transpose: Adjacency

    def scales(self, dtype: torch.dtype) -> tuple[Tensor, ...]:
        """The factors of the rows, and those of the columns."""
        sides = self.adjacency, self.transpose
        return self.adjacency.derived(("scales", dtype), lambda: tuple(side.counts(dtype).rsqrt() for side in sides))

    def weights(self, dtype: torch.dtype) -> Tensor:
        """The entries, by position."""

        def build() -> Tensor:
            here, there = self.scales(dtype)
            return here.index_select(0, self.adjacency.rows()) * there.index_select(0, self.adjacency.columns)

        return self.adjacency.derived(("weights", dtype), build)

    def transposed(self) -> Normalised:
        return Normalised(self.transpose, self.adjacency)
