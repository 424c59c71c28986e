"""Wide, sparse features. A product with them is an SpMM from their columns to their rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ops_ascend.checks import as_ids_below
from ops_ascend.graph.graph import Graph, index_dtype
from ops_ascend.operators.sampling import sample_positions
from ops_ascend.operators.spmm import gspmm
from ops_ascend.runtime.transfer import upload


@dataclass(frozen=True)
class SparseRows:
    g: Graph  # an edge from a column to a row for each entry, row after row
    values: Tensor  # (entries,)

    @classmethod
    def from_scipy(cls, matrix: Any, copy: bool = True) -> SparseRows:
        """`copy` is as in `Graph.from_offsets`."""
        rows = matrix.tocsr()
        g = Graph.from_offsets(rows.indptr, rows.indices, rows.shape[1], copy=copy)
        return cls(g, torch.from_numpy(rows.data.astype(np.float32, copy=copy)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.g.num_dst, self.g.num_src

    @property
    def device(self) -> torch.device:
        return self.g.device

    def __len__(self) -> int:
        return self.g.num_dst

    def to(self, device: torch.device) -> SparseRows:
        return SparseRows(g := self.g.to(device), upload(self.values, g.device))

    def take(self, rows: Any) -> SparseRows:
        positions, offsets, _ = sample_positions(self.g, as_ids_below("rows", rows, len(self), self.device), -1, 0)
        columns, index = self.g._end("src").index_select(0, positions), index_dtype(len(positions), *self.shape)
        g = Graph._from_offsets(offsets.to(index), columns.to(index), self.g.num_src)
        return SparseRows(g, self.values.index_select(0, positions))

    def __matmul__(self, matrix: Tensor) -> Tensor:
        return gspmm(self.g, "mul", "sum", matrix, self.values.unsqueeze(1))

    def to_dense(self) -> Tensor:
        columns, rows = self.g.edges()
        cells = self.values.new_zeros(self.shape[0] * self.shape[1])
        return cells.index_add_(0, rows * self.shape[1] + columns, self.values).view(self.shape)
