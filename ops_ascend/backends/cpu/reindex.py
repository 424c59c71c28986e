"""The local ids of a sampled block's nodes, in order of first appearance."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.counter import GOLDEN_GAMMA
from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import PREFETCH_AHEAD
from ops_ascend.backends.cpu.vector import at, prefetch, put, unpack
from ops_ascend.runtime.host_memory import empty


def _reindex_kernel(signature: str, hashed: bool) -> Body:
    """Build the kernel of `reindex`. One thread runs over the nodes and then the neighbours, since order matters.

    `table` maps a global id to its local id. It is a hash table with linear probing if `hashed`, and else the caller's
    table, which has a slot for every global id.
    """

    def body(packed: int, start: int, stop: int) -> None:
        nodes, num_nodes, neighbors, table, slot_mask, local_ids, global_ids, out_count = unpack(packed, signature)
        count = 0
        for k in range(start, stop):
            node = at(nodes, k) if k < num_nodes else at(neighbors, k - num_nodes)
            if hashed:
                slot = ((node * GOLDEN_GAMMA) >> 32) & slot_mask  # Fibonacci hashing
                while at(table, slot) >= 0 and at(global_ids, at(table, slot)) != node:
                    slot = (slot + 1) & slot_mask
            else:
                if num_nodes <= k + PREFETCH_AHEAD < stop:
                    prefetch(table, at(neighbors, k + PREFETCH_AHEAD - num_nodes), 1)
                slot = node

            # An entry counts only if `global_ids` agrees, so stale entries in the caller's table cannot mislead.
            local_id = at(table, slot)
            is_new = not (0 <= local_id < count and at(global_ids, local_id) == node)
            if is_new:
                local_id = count
                put(table, slot, local_id)
            if is_new or k < num_nodes:  # each of `nodes` gets a local id, even a repeated one
                put(global_ids, count, node)
                count += 1
            if k >= num_nodes:
                put(local_ids, k - num_nodes, local_id)
        put(out_count, 0, count)
        if not hashed:
            for local_id in range(count):
                put(table, at(global_ids, local_id), -1)

    return body


def reindex(nodes: Tensor, neighbors: Tensor, table: Tensor | None) -> tuple[Tensor, Tensor]:
    """Give a sampled block's nodes local ids 0, 1, ...: first `nodes`, then new `neighbors` as they first appear.

    Args:
        nodes: (n,) int64 global ids of the nodes whose neighbours were sampled.
        neighbors: (m,) int64 global ids of the sampled neighbours, which may repeat.
        table: int32 scratch space with an entry for every global id, which holds -1 before and after. With None, a
            hash table is built for this call.

    Returns:
        The int32 local id of each entry of `neighbors`, and the int64 global id of each local id.
    """
    total = len(nodes) + len(neighbors)
    hashed = table is None
    if table is None:
        num_slots = 2 << total.bit_length()  # a power of two, so that a mask wraps around; it stays under half full
        table = torch.full((num_slots,), -1, dtype=torch.int32, device="cpu")
    local_ids = empty(neighbors.shape, torch.int32)
    global_ids = empty((total,), torch.int64)
    count = empty((1,), torch.int64)
    args = (nodes, len(nodes), neighbors, table, len(table) - 1, local_ids, global_ids, count)
    launch(_reindex_kernel, (hashed,), np.array([0, total]), *args)
    return local_ids, global_ids[: int(count)]
