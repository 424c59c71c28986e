"""Wide, sparse node features, such as a bag of words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ops_ascend.checks import as_ids_below
from ops_ascend.graph.graph import Graph, index_dtype
from ops_ascend.operators.sampling import ALL_NEIGHBORS, sample_positions
from ops_ascend.operators.spmm import gspmm
from ops_ascend.runtime.transfer import upload


@dataclass(frozen=True)
class SparseRows:
    """A sparse (num_rows, num_columns) feature matrix that works on every device. Build one with `from_scipy`.

    `features @ weight` multiplies it by a dense (num_columns, width) matrix, with a gradient. The product is a `gspmm`
    from the columns to the rows.

    Attributes:
        g: A graph with an edge from a column to a row for each stored entry, row after row.
        values: (num_entries,) the stored entries, in the same order.
    """

    g: Graph
    values: Tensor

    @classmethod
    def from_scipy(cls, matrix: Any, copy: bool = True) -> SparseRows:
        """Convert a SciPy sparse matrix, with its values as float32 on the CPU.

        Args:
            matrix: A (num_rows, num_columns) sparse matrix or array.
            copy: If False, the result may use the memory of a CSR `matrix`, which must then never change.
        """
        csr = matrix.tocsr()
        g = Graph.from_offsets(csr.indptr, csr.indices, csr.shape[1], copy=copy)
        return cls(g, torch.from_numpy(csr.data.astype(np.float32, copy=copy)))

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and the number of columns."""
        return self.g.num_dst, self.g.num_src

    @property
    def device(self) -> torch.device:
        return self.g.device

    def __len__(self) -> int:
        return self.g.num_dst

    def to(self, device: torch.device) -> SparseRows:
        """Return this matrix on `device`."""
        g = self.g.to(device)
        return SparseRows(g, upload(self.values, g.device))

    def take(self, rows: Any) -> SparseRows:
        """Select rows of this sparse matrix, like `matrix[rows]`, and return them as a new (n, num_columns) one.

        `rows` has (n,) row indices, as a tensor, an array or a list. They may repeat.
        """
        rows = as_ids_below("rows", rows, len(self), self.device)
        # A row's entries are its in-edges, so sampling all of them finds their positions.
        positions, offsets, _ = sample_positions(self.g, rows, ALL_NEIGHBORS, seed=0)
        columns = self.g._end("src").index_select(0, positions)
        dtype = index_dtype(len(positions), *self.shape)
        g = Graph._from_offsets(offsets.to(dtype), columns.to(dtype), self.g.num_src)
        return SparseRows(g, self.values.index_select(0, positions))

    def __matmul__(self, matrix: Tensor) -> Tensor:
        """Multiply by a dense (num_columns, width) `matrix`, and return the dense (num_rows, width) product."""
        return gspmm(self.g, "mul", "sum", matrix, self.values.unsqueeze(1))

    def to_dense(self) -> Tensor:
        """Return the matrix as a dense (num_rows, num_columns) tensor. Duplicate entries are added."""
        num_rows, num_columns = self.shape
        columns, rows = self.g.edges()
        flat = self.values.new_zeros(num_rows * num_columns)
        flat.index_add_(0, rows * num_columns + columns, self.values)
        return flat.view(num_rows, num_columns)
