"""One direction of a graph in compressed sparse rows (CSR), which is the form that kernels read."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from ops_ascend.graph.caching import cacheable_tensors
from ops_ascend.graph.indexing import offsets_of, owners, stable_order
from ops_ascend.runtime.transfer import upload

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Adjacency:
    """A graph's edges in compressed sparse rows, grouped by the node at one of their ends.

    A *row* is a node at that end, and a *column* is a node at the other. A *position* is an index into `columns`.
    Row r has the positions `indptr[r]:indptr[r + 1]`, in order of edge id.

    Attributes:
        indptr: (num_rows + 1,) the position at which each row starts, and then `num_edges`.
        columns: (num_edges,) the column at each position.
        edge_ids: (num_edges,) the edge id at each position. None if every position equals its edge id.
        longest: An upper bound on the edges of a row. None if it is unknown: it is set only where finding it needed
            no wait for an accelerator.
        short_lived: Whether it serves one training step only, as a sampled block does, so that a work plan would cost
            more than it saves.
        host_indptr: A copy of `indptr` on the CPU, if the adjacency was moved from there.
    """

    indptr: Tensor
    columns: Tensor
    edge_ids: Tensor | None
    longest: int | None = None
    short_lived: bool = False
    host_indptr: Tensor | None = None
    _derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def from_pairs(cls, rows: Tensor, columns: Tensor, num_rows: int, short_lived: bool = False) -> Adjacency:
        """Build the CSR form of the edges (rows[k], columns[k]), with edge ids k. It never waits for an accelerator.

        Args:
            rows: (num_edges,) the node by which each edge is grouped. The ids must be below `num_rows`, which is not
                checked.
            columns: (num_edges,) the node at each edge's other end.
            num_rows: The number of nodes to group by, with those that have no edge.
            short_lived: Whether the graph serves one training step only, as a sampled block does. Back ends then
                skip the planning of work that pays off only over repeated use.
        """
        degrees = rows.new_zeros(num_rows).index_add_(0, rows, torch.ones_like(rows))
        indptr = offsets_of(degrees)
        # Edges that are sorted already need no edge ids. Only a CPU can test for that without a wait.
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
        """Return the value that this adjacency has cached under `key`, calling `build()` to make it the first time.

        Args:
            key: Any hashable name for the value, such as "degrees" or `("counts", dtype)`.
            build: Computes the value, which must depend only on the graph's structure and on `key`.
        """
        if key not in self._derived:
            with cacheable_tensors():
                # If two threads build at once, `setdefault` gives both the same value.
                self._derived.setdefault(key, build())
        value: T = self._derived[key]
        return value

    def degrees(self) -> Tensor:
        """Return the number of edges in each row, (num_rows,). The tensor is cached, so do not change it."""
        return self.derived("degrees", lambda: self.indptr[1:] - self.indptr[:-1])

    def counts(self, dtype: torch.dtype) -> Tensor:
        """Return the divisors of a mean over each row, (num_rows,): the degrees in `dtype`, with 1 for an empty row."""
        return self.derived(("counts", dtype), lambda: self.degrees().clamp(min=1).to(dtype))

    def rows(self) -> Tensor:
        """Compute the row of each position, (num_edges,)."""
        return owners(self.indptr, self.num_edges)

    def edge_ids_at(self, positions: Tensor) -> Tensor:
        """Translate `positions`, which are indices into this CSR form's `columns`, to the ids of those edges.

        An edge's id is its index in the edge list that the graph was built from. The result has the shape and dtype of
        `positions`.
        """
        if self.edge_ids is None:
            return positions
        return self.edge_ids.index_select(0, positions).to(positions.dtype)

    def by_position(self) -> Adjacency:
        """Return a view without edge ids, for edge data that is in the order of `columns`. The cache is shared."""
        return replace(self, edge_ids=None)

    def to(self, device: torch.device) -> Adjacency:
        """Return a copy of this adjacency on `device`, without its cached values.

        A copy from the CPU also records the largest degree as `longest` and the CPU's row offsets as `host_indptr`, so
        that reading them later needs no wait for the device.
        """
        edge_ids = None if self.edge_ids is None else upload(self.edge_ids, device)
        host_indptr = self.host_indptr
        longest = self.longest
        if self.indptr.device.type == "cpu":
            host_indptr = self.indptr
            if self.num_rows > 0:
                longest = int(self.degrees().max())
        indptr = upload(self.indptr, device)
        columns = upload(self.columns, device)
        return Adjacency(indptr, columns, edge_ids, longest, self.short_lived, host_indptr)

    def indptr_on_host(self) -> Tensor:
        """Return `indptr` on the CPU. If the adjacency was built on an accelerator, this waits for that device."""
        return self.indptr.cpu() if self.host_indptr is None else self.host_indptr


@dataclass(frozen=True)
class Normalised:
    """A symmetrically normalised adjacency matrix: each edge has the value 1 / sqrt(row degree * column degree).

    Attributes:
        adjacency: The edges, grouped by the matrix's rows.
        transpose: The same edges, grouped by its columns.
    """

    adjacency: Adjacency
    transpose: Adjacency

    def scales(self, dtype: torch.dtype) -> tuple[Tensor, ...]:
        """Return 1 / sqrt(degree) of the rows, (num_rows,), and of the columns, (num_columns,). Degree 0 gives 1."""

        def build() -> tuple[Tensor, Tensor]:
            return self.adjacency.counts(dtype).rsqrt(), self.transpose.counts(dtype).rsqrt()

        return self.adjacency.derived(("scales", dtype), build)

    def weights(self, dtype: torch.dtype) -> Tensor:
        """Return each edge's value in the matrix, 1 / sqrt(row degree * column degree), as (num_edges,) in `dtype`.

        The values are in the order of `adjacency.columns`, not of edge ids. The tensor is cached, so do not change it.
        """

        def build() -> Tensor:
            row_scales, column_scales = self.scales(dtype)
            row_factors = row_scales.index_select(0, self.adjacency.rows())
            column_factors = column_scales.index_select(0, self.adjacency.columns)
            return row_factors * column_factors

        return self.adjacency.derived(("weights", dtype), build)

    def transposed(self) -> Normalised:
        return Normalised(self.transpose, self.adjacency)
