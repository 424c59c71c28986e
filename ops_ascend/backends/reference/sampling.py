"""Uniform neighbour sampling, and the local ids of the sampled nodes."""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.backends.counter import draw
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.graph.indexing import owners


def sample(adjacency: Adjacency, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    """Sample edges of each node without replacement, by Floyd's algorithm; see `Backend.sample`.

    Sample k of a node is a draw from 0 to `top = degree - fanout + k`, inclusive. If an earlier sample has that value,
    it is `top` instead, which no earlier sample can be. All nodes draw their k-th sample together.
    """
    # Samples are counted from the start of their row. 0, 1, ... is the result for a node that keeps all its edges.
    owner = owners(offsets, total)
    samples = torch.arange(total, device=nodes.device) - offsets[owner]

    counts = offsets.diff()
    degrees = adjacency.degrees()[nodes].long()
    drawing = (degrees > counts).nonzero().squeeze(1)  # indices into `nodes`
    fanout = int(counts[drawing].max()) if len(drawing) else 0
    out_indices = offsets[drawing].unsqueeze(1) + torch.arange(fanout, device=nodes.device)
    for k in range(fanout):
        top = degrees[drawing] - fanout + k
        candidates = draw(key, drawing, torch.full_like(drawing, k), top + 1)
        is_taken = (samples[out_indices[:, :k]] == candidates.unsqueeze(1)).any(1)
        samples[out_indices[:, k]] = torch.where(is_taken, top, candidates)
    return adjacency.indptr[nodes[owner]] + samples


def reindex(nodes: Tensor, neighbors: Tensor, table: Tensor | None) -> tuple[Tensor, Tensor]:
    """Assign local ids with a dict on the host, and ignore `table`; see `Backend.reindex`."""
    global_ids = nodes.cpu().tolist()
    neighbor_ids = neighbors.cpu().tolist()
    local_id_of: dict[int, int] = {}
    for local_id, node in enumerate(global_ids):
        local_id_of.setdefault(node, local_id)  # a repeated node is known by its first local id
    for node in neighbor_ids:
        if node not in local_id_of:
            local_id_of[node] = len(global_ids)
            global_ids.append(node)
    local_ids = torch.tensor([local_id_of[node] for node in neighbor_ids], dtype=torch.int64)
    return local_ids.to(nodes.device), torch.tensor(global_ids, dtype=torch.int64).to(nodes.device)
