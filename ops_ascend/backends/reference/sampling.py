"""Sampling, renumbering and walks."""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.backends.counter import draw
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.graph.indexing import owners


def sample(adjacency: Adjacency, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    """Floyd's algorithm: pick k is a draw from 0..top, with top = degree - count + k, or top if that is taken."""
    places, counts = owners(offsets, total), offsets.diff()
    picks = torch.arange(total, device=nodes.device) - offsets[places]
    degrees = adjacency.degrees()[nodes].long()
    crowded = (degrees > counts).nonzero().squeeze(1)
    fanout = int(counts[crowded].max()) if len(crowded) else 0
    cells = offsets[crowded].unsqueeze(1) + torch.arange(fanout, device=nodes.device)
    for k in range(fanout):
        top = degrees[crowded] - fanout + k
        pick = draw(key, crowded, torch.full_like(crowded, k), top + 1)
        picks[cells[:, k]] = torch.where((picks[cells[:, :k]] == pick.unsqueeze(1)).any(1), top, pick)
    return adjacency.indptr[nodes[places]] + picks


def reindex(nodes: Tensor, neighbors: Tensor, table: Tensor | None) -> tuple[Tensor, Tensor]:
    ids, found = nodes.cpu().tolist(), neighbors.cpu().tolist()
    numbers = {node: number for number, node in reversed(list(enumerate(ids)))}
    for node in found:
        if node not in numbers:
            numbers[node] = len(ids)
            ids.append(node)
    src = torch.tensor([numbers[node] for node in found], dtype=torch.int64)
    return src.to(nodes.device), torch.tensor(ids, dtype=torch.int64).to(nodes.device)
