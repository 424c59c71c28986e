"""LightGCN on several ranks, each with some of the columns.

Propagation treats each column alone, so it needs no communication. For the loss, ranks swap the batch's rows
so that each has all the columns of its own samples.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gnn_ascend.errors import InputError
from gnn_ascend.models.layers.propagation import Hops, Propagation, WholeGraph
from trainer.parallel.sharing import Sharing
from trainer.parallel.world import Swap, World


class WidthShards(Sharing):
    splits_loss = splits_table = True

    def __init__(self, dim: int, world: World) -> None:
        super().__init__(world)
        if dim < world.size:
            raise InputError(f"model.dim={dim} cannot be shared among {world.size} ranks")
        self.dim, self.widths = dim, [len(range(dim)[world.share(dim, rank)]) for rank in range(world.size)]

    def part(self, whole: Tensor) -> Tensor:
        return whole[:, self.world.share(self.dim)].clone(memory_format=torch.contiguous_format)

    def whole(self, part: Tensor) -> Tensor:
        parts = [part.new_empty(len(part), width) for width in self.widths]
        parts[self.world.rank] = part.detach().contiguous()
        for rank, columns in enumerate(parts):
            dist.broadcast(columns, rank)
        return torch.cat(parts, 1)


class ByWidth(WholeGraph):
    splits_table = True

    def __init__(self, whole: Propagation, shards: WidthShards) -> None:
        vars(self).update(vars(whole), shards=shards)
        self.shards: WidthShards

    def visible(self, e: Tensor, hops: Hops) -> Tensor:
        columns: Tensor = _AllColumns.apply(super().visible(e, hops), self.shards)
        return columns

    def local_part(self, whole: Tensor) -> Tensor:
        return self.shards.part(whole)

    def lookup(self, e: Tensor, nodes: Tensor, hops: Hops, with_inputs: bool) -> tuple[Tensor, Tensor | None]:
        world, widths, count = self.shards.world, self.shards.widths, nodes.numel()
        counts = world.swap_counts([count] * world.size)
        h, inputs = super().lookup(
            e, world.swap(nodes.reshape(-1).repeat(world.size), [count] * world.size, counts), hops, with_inputs
        )
        values, kinds = (h, 1) if inputs is None else (torch.stack([h, inputs], 1), 2)
        sent, received = [n * kinds * e.shape[1] for n in counts], [count * kinds * width for width in widths]
        pieces = Swap.apply(world, values.reshape(-1), sent, received).split(received)
        rows = torch.cat([x.view(count, kinds, width) for x, width in zip(pieces, widths, strict=True)], 2)
        return (rows.squeeze(1), None) if inputs is None else rows.unbind(1)  # type: ignore[return-value]


class _AllColumns(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, shards: WidthShards) -> Tensor:
        ctx.shards = shards
        return shards.whole(part)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.shards.part(ctx.shards.world.sum(grad.clone(memory_format=torch.contiguous_format))), None
