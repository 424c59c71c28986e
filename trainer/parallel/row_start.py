"""The initial weights of a row-sharded table. They equal one rank's, up to rounding and the signs of columns."""

from __future__ import annotations

import torch
from torch import Tensor

from trainer.parallel.rows import RowShards
from trainer.parallel.world import World

# torch draws normal numbers sixteen at a time, so blocks of a multiple of 16 rows continue one random stream.
DRAW_BLOCK_ROWS = 2**13
QR_BLOCK_ROWS = 2**12  # so that a block stays in the CPU's cache


def draw_normal_shard(shards: RowShards, dim: int, std: float) -> Tensor:
    """Return this rank's rows of a (nodes, dim) table of normal random numbers, without holding the whole table.

    Every rank draws the whole random stream block by block, so the values do not depend on the number of ranks.
    """
    table = torch.zeros(sum(shards.lengths), dim)
    num_nodes = shards.num_nodes
    start = 0
    while start < num_nodes:
        stop = start + DRAW_BLOCK_ROWS
        if num_nodes - stop < DRAW_BLOCK_ROWS:  # torch draws a very small tensor in another way, so leave none over
            stop = num_nodes
        block = torch.empty(stop - start, dim).normal_(std=std)
        for local_rows, whole_rows in shards.section_slices():
            first = max(start, whole_rows.start)
            last = min(stop, whole_rows.stop)
            if first < last:
                section = table[local_rows]
                section[first - whole_rows.start : last - whole_rows.start] = block[first - start : last - start]
        start = stop
    return table


def _factor_in_place(block: Tensor) -> Tensor:
    """Overwrite the block's first columns with the Q of its QR decomposition, and return R."""
    q, r = torch.linalg.qr(block)
    block[:, : len(r)] = q
    return r


def orthonormalise(table: Tensor, world: World) -> None:
    """Orthonormalise the columns of a row-sharded matrix in place. `table` is this rank's (rows, dim) part, on the CPU.

    This is a tall-skinny QR (Demmel et al., 2012): a QR of each block of rows, then of each rank's stacked R factors,
    then of all ranks' stacked R factors. The result is the product of the three Q factors. All ranks must call this.
    """
    blocks = table.split(max(QR_BLOCK_ROWS, 16 * table.shape[1]))
    block_rs = [_factor_in_place(block) for block in blocks]
    rank_q, rank_r = torch.linalg.qr(torch.cat(block_rs))

    # Only rank 0 computes the last factor, since hosts might round it differently.
    rank_rs = [torch.from_numpy(r) for r in world.all_gather(rank_r.numpy())]
    global_q = torch.linalg.qr(torch.cat(rank_rs)).Q if world.is_main else torch.empty(0)
    global_q = torch.from_numpy(world.broadcast(global_q.numpy()))

    rank_rotation = global_q.split([len(r) for r in rank_rs])[world.rank]
    block_rotations = (rank_q @ rank_rotation).split([len(r) for r in block_rs])
    for block, rotation in zip(blocks, block_rotations, strict=True):
        block.copy_(block[:, : len(rotation)] @ rotation)
