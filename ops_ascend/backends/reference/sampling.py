"""Uniform neighbour sampling, and the local ids of the sampled nodes."""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.backends.counter import draw
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.graph.indexing import owners


def sample(adjacency: Adjacency, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    """Sample edges of each of `nodes`, uniformly and without replacement, by Floyd's algorithm.

    Sample k of a node is a draw from 0 to `top = degree - fanout + k`, inclusive. If an earlier sample has that value,
    it is `top` instead, which no earlier sample can be. All nodes draw their k-th sample together.

    Args:
        adjacency: the graph in CSR form, with a row of edges for each node.
        nodes: (n,) int64 rows to sample from.
        offsets: (n + 1,) int64. `nodes[k]` gets `offsets[k + 1] - offsets[k]` samples, which is the lower of its
            degree and a fan-out that all nodes share.
        total: `offsets[-1]`, the number of samples in all.
        key: the 64-bit random seed, from `counter.key_of`.

    Returns:
        (total,) int64 indices into `adjacency.columns`. The samples of `nodes[k]` start at `offsets[k]`.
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
    """Give a sampled block's nodes local ids 0, 1, ...: first `nodes`, then new `neighbors` as they first appear.

    Args:
        nodes: (n,) int64 global ids of the nodes whose neighbours were sampled.
        neighbors: (m,) int64 global ids of the sampled neighbours, which may repeat.
        table: scratch space for other back ends. It is ignored here, where a dict on the host does the work.

    Returns:
        The local id of each entry of `neighbors`, and the global id of each local id, both int64.
    """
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
