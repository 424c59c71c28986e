"""How rows are shared among programs: equal runs of rows plus non-zeros, cut even in the middle of a row.

This is the merge-based split of Merrill and Garland (SC 2016). It is computed on the device, with no wait.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ops_ascend.backends.ascend.launch import programs_for
from ops_ascend.graph.adjacency import Adjacency


class Plan(NamedTuple):
    """Program p works from cut p to cut p + 1. Each tensor has one entry per cut."""

    rows: Tensor  # the row that the cut lies in
    positions: Tensor  # the position that it lies before
    stops: Tensor  # at a row's first cut, 1 + the last program with a piece of that row; -1 at its other cuts

    @property
    def programs(self) -> int:
        return len(self.rows) - 1


def plan_for(adjacency: Adjacency) -> Plan:
    """For an adjacency with at least one row."""

    def build() -> Plan:
        indptr, work = adjacency.indptr.long(), adjacency.num_edges + adjacency.num_rows
        programs = programs_for(indptr.device, work)
        cuts = torch.arange(programs + 1, device=indptr.device)
        targets = (cuts * -(-work // programs)).clamp(max=work)
        costs = indptr + torch.arange(len(indptr), device=indptr.device)
        rows = (torch.searchsorted(costs, targets, right=True) - 1).clamp(max=adjacency.num_rows - 1)
        positions = torch.minimum(targets - rows, indptr.index_select(0, rows + 1))
        stops = torch.searchsorted(rows, rows, right=True).clamp(max=programs)
        stops = stops.masked_fill(torch.searchsorted(rows, rows) != cuts, -1)
        return Plan(*(x.to(adjacency.indptr.dtype) for x in (rows, positions, stops)))

    return adjacency.derived("triton plan", build)
