"""A rank's rows of the first weights that one rank would have, up to rounding and the signs of columns."""

from __future__ import annotations

import torch
from torch import Tensor

from trainer.parallel.rows import RowShards
from trainer.parallel.world import World

DRAWN_ROWS = 2**13  # torch draws normal numbers in sixteens, so such blocks continue one stream
QR_ROWS = 2**12  # of a block that stays in the cache


def drawn(shards: RowShards, dim: int, std: float) -> Tensor:
    """Its part of a table of normal numbers."""
    table, nodes, start = torch.zeros(sum(shards.lengths), dim), shards.num_nodes, 0
    while start < nodes:
        stop = nodes if nodes - start < 2 * DRAWN_ROWS else start + DRAWN_ROWS
        block = torch.empty(stop - start, dim).normal_(std=std)
        for here, there in shards.places():
            if (first := max(start, there.start)) < (last := min(stop, there.stop)):
                table[here][first - there.start : last - there.start] = block[first - start : last - start]
        start = stop
    return table


def orthonormalise(table: Tensor, world: World) -> None:
    """The Q of all ranks' rows, in place: a QR of each block, then of their Rs (Demmel et al., TSQR, 2012)."""

    def factored(block: Tensor) -> Tensor:
        q, r = torch.linalg.qr(block)
        block[:, : len(r)] = q
        return r

    blocks = table.split(max(QR_ROWS, 16 * table.shape[1]))
    own = [factored(block) for block in blocks]
    q, r = torch.linalg.qr(torch.cat(own))
    everyone = world.gather(r.numpy())
    last = torch.linalg.qr(torch.cat(list(map(torch.from_numpy, everyone)))).Q if world.is_main else torch.empty(0)
    turn = torch.from_numpy(world.decide(last.numpy())).split(list(map(len, everyone)))[world.rank]
    for block, part in zip(blocks, (q @ turn).split(list(map(len, own))), strict=True):
        block.copy_(block[:, : len(part)] @ part)
