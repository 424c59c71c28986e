"""The local ids of a sampled block's nodes. This needs no kernel: torch operators that are native on an NPU suffice."""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.graph.indexing import assign, stable_order


def reindex(nodes: Tensor, neighbors: Tensor, table: Tensor | None) -> tuple[Tensor, Tensor]:
    """Give local ids 0, 1, ... to `nodes`, and then to the other `neighbors` in order of first appearance.

    Args:
        nodes, neighbors: one-dimensional int64 global ids: a batch's nodes, and their sampled neighbours.
        table: int32 scratch space with an entry for every global id, or None. It holds -1 before and after.

    Returns:
        The local id of each neighbour, and the int64 global id of each local id.
    """
    ids = torch.cat([nodes, neighbors])
    if not len(neighbors):
        return neighbors.clone(), ids
    indices = torch.arange(len(ids), device=ids.device)

    # Give equal ids the same label, below len(ids).
    if table is None:
        _, labels = torch.unique(ids, return_inverse=True)
    else:
        # Of several writes to one entry any may land, and its index then serves as the label.
        table.index_put_((ids,), indices.int())
        labels = table.index_select(0, ids).long()
        assign(table, ids, -1)

    # After a stable sort by label, each label's first occurrence leads its group. Adding only the leaders' indices
    # finds them without waiting for the host. There are fewer than 2^31 ids, and sums of int64 would run on an NPU's
    # slow AI CPU, so all sums here are int32.
    order = stable_order(labels, len(ids))
    sorted_labels = labels.index_select(0, order)
    previous_labels = torch.cat([sorted_labels.new_full((1,), -1), sorted_labels[:-1]])
    leads_group = sorted_labels != previous_labels
    first_index_of_label = torch.zeros_like(order, dtype=torch.int32)
    first_index_of_label.index_add_(0, sorted_labels, order.int() * leads_group)
    first_indices = first_index_of_label.index_select(0, labels)

    gets_local_id = (first_indices == indices) | (indices < len(nodes))
    local_id_at_index = gets_local_id.int().cumsum(0, dtype=torch.int32) - 1
    neighbor_local_ids = local_id_at_index.index_select(0, first_indices[len(nodes) :])
    return neighbor_local_ids, ids.masked_select(gets_local_id)
