"""A rank's users with their edges, and LightGCN's propagation over all ranks' together.

With g = h / sqrt(degree), a hop is the mean of the neighbours' g. So edges need no weights, and a pair takes 4 bytes
in each direction. Users' vectors never leave their rank in a hop.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.data import disk
from ops_ascend.runtime.host_memory import empty_like
from ops_ascend.runtime.transfer import upload
from trainer.parallel.rows import RowShards

Sides = tuple[Tensor, Tensor]  # this rank's users, and its items


def both_directions(pairs: np.ndarray, users: range, num_items: int) -> disk.Columns:
    """Of those users' sorted pairs: each one's items, and each item's users, as offsets and ids."""
    index: Any = np.int32 if len(pairs) < 2**31 - 2**16 else np.int64
    items, counts, done = np.empty(len(pairs), index), np.zeros(len(users) + 1, index), 0
    for block in disk.blocks(pairs):
        items[done : done + len(block)], done = block[:, 1], done + len(block)
        found = np.bincount(block[:, 0] - block[0, 0])
        counts[1 + block[0, 0] - users.start :][: len(found)] += found.astype(index)
    offsets = counts.cumsum(dtype=index)
    by_item = scipy.sparse.csr_array((np.ones(len(items), bool), items, offsets), (len(users), num_items)).tocsc()
    return {"user_offsets": offsets, "items": items, "item_offsets": by_item.indptr, "users": by_item.indices}


class RowGraph:
    def __init__(self, shards: RowShards, arrays: disk.Columns) -> None:
        """`arrays` are `both_directions`, over all ranks' padded items."""
        self.world = world = shards.world
        device, everyone = world.device, shards.padded * world.size
        self.to_users = ops.Graph.from_offsets(arrays["user_offsets"], arrays["items"], everyone, device, False)
        self.to_items = ops.Graph.from_offsets(
            arrays["item_offsets"], arrays["users"], len(shards.users), device, False
        )
        self.user_counts = np.diff(arrays["user_offsets"]).astype(np.int64)
        self.item_counts = world.sum(torch.from_numpy(np.diff(arrays["item_offsets"]).astype(np.int64))).numpy()
        own = self.user_counts, np.split(self.item_counts, world.size)[world.rank]
        self.degrees = [upload(torch.from_numpy(x).float().unsqueeze(1), device) for x in own]
        self.scales = [x.clamp(min=1).rsqrt() for x in self.degrees]
        self._inverse = self.scales[1].square()
        disk.release(*arrays.values())

    def _hop(self, g: list[Tensor], half: bool) -> list[Tensor]:
        """Each exchange runs beside one of the two sums. It empties `g`, which frees those tables early."""
        items, users = (g.pop().to(torch.bfloat16 if half else torch.float32) for _ in range(2))
        gathered = self.world.start_gathering(items)
        summed = self.world.start_summing(ops.gspmm(self.to_items, "copy_lhs", "sum", users))
        del users
        users = ops.gspmm(self.to_users, "copy_lhs", "mean", gathered())
        return [users.float(), summed().float().mul_(self._inverse)]

    def propagate(self, x: Sides, layers: int, include_input: bool, half: bool, out: Sides | None = None) -> Sides:
        """As `ops.propagate`, with no gradient: the map is symmetric, so it is its own. `out` may be x."""
        g = [torch.mul(side, scale, out=empty_like(side)) for side, scale in zip(x, self.scales, strict=True)]
        for layer in range(layers):
            g = self._hop(g, half)
            if include_input or layer < layers - 1:
                g = [total.addcmul_(side, scale) for total, side, scale in zip(g, x, self.scales, strict=True)]
        terms = max(1, layers + include_input)
        users, items = (torch.div(a, b * terms, out=c) for a, b, c in zip(g, self.scales, out or g, strict=True))
        return users, items
