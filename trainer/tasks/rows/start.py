"""A rank's rows of the first weights that one rank would have, up to rounding and the signs of columns."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ops_ascend.runtime import devices
from trainer.parallel.world import World
from trainer.tasks.rows.model import LightGCNRows

DRAWN_ROWS = 2**13  # torch draws normal numbers in sixteens, so such blocks continue one stream
QR_ROWS = 2**12  # of a block that stays in the cache


def _drawn(model: LightGCNRows, seed: int) -> Tensor:
    shards, table = model.shards, torch.zeros(model.embedding.shape)
    nodes, start = shards.num_users + shards.num_items, 0
    devices.seed(model.world.device, seed)
    while start < nodes:
        stop = nodes if nodes - start < 2 * DRAWN_ROWS else start + DRAWN_ROWS
        block = torch.empty(stop - start, table.shape[1]).normal_(std=model.recipe.init_std)
        for here, there in shards.places():
            if (first := max(start, there.start)) < (last := min(stop, there.stop)):
                table[here][first - there.start : last - there.start] = block[first - start : last - start]
        start = stop
    return table


def _orthonormalise(table: Tensor, world: World) -> None:
    """The Q of all ranks' rows, in place: a QR of each block, then of their Rs (Demmel et al., TSQR, 2012)."""

    def factored(block: Tensor) -> Tensor:
        q, r = torch.linalg.qr(block)
        block[:, : len(r)] = q
        return r

    blocks = table.split(max(QR_ROWS, 16 * table.shape[1]))
    own = [factored(block) for block in blocks]
    q, r = torch.linalg.qr(torch.cat(own))
    everyone = world.gather(r.numpy())
    last = torch.linalg.qr(torch.cat(list(map(torch.from_numpy, everyone)))).Q if world.leads else torch.empty(0)
    turn = torch.from_numpy(world.decide(last.numpy())).split(list(map(len, everyone)))[world.rank]
    for block, part in zip(blocks, (q @ turn).split(list(map(len, own))), strict=True):
        block.copy_(block[:, : len(part)] @ part)


def first_weights(model: LightGCNRows, seed: int) -> Tensor:
    """On the host."""
    shards, recipe, table = model.shards, model.recipe, _drawn(model, seed)
    nodes = shards.num_users + shards.num_items
    if not recipe.smoothing or nodes <= table.shape[1]:
        return table
    for _ in range(recipe.smoothing):
        placed = table.to(model.world.device)
        model.graph.propagate(shards.sides(placed), 1, True, False, shards.sides(placed))
        table = placed.cpu()
        _orthonormalise(table[: len(shards.users) + len(shards.items)], model.world)
    return table.mul_(recipe.init_std * math.sqrt(nodes))
