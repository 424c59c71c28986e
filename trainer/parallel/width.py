"""LightGCN on several ranks, each with some of the columns.

Propagation treats each column alone, so it needs no communication. For the loss, ranks swap the batch's rows
so that each has all the columns of some of the samples.
"""

from __future__ import annotations

import inspect
import math
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gnn_ascend.errors import InputError
from gnn_ascend.models.lightgcn import LightGCN
from trainer.parallel.sharing import Sharing
from trainer.parallel.world import World


def obstacle(model: LightGCN) -> str | None:
    """Why its columns cannot be shared out: `WidthShards` stands in for LightGCN's own methods, on its one table."""
    methods = {name for name, x in vars(LightGCN).items() if inspect.isfunction(x)} - {"__init__", "initialise", "idle"}
    for name in sorted(methods):
        if inspect.getattr_static(model, name) is not vars(LightGCN)[name]:
            return f"it overrides {name}()"
    added = [name for name, _ in model.named_parameters() if name != "embedding"]
    return f"it adds the weights {added[0]}" if added else None


class WidthShards(Sharing):
    splits_loss = True

    def __init__(self, model: LightGCN, world: World) -> None:
        super().__init__(world)
        self.model, self.dim = model, model.embedding.shape[1]
        if self.dim < world.size:
            raise InputError(f"model.dim={self.dim} cannot be shared among {world.size} ranks")
        self.widths = [len(range(self.dim)[world.share(self.dim, rank)]) for rank in range(world.size)]
        model.embedding = nn.Parameter(self.part(model.embedding.data))
        # Outside the loss the model asks for all rows, and then it gets all columns too.
        model.register_forward_hook(lambda _, __, columns: self.whole(columns))

    def part(self, tensor: Tensor, name: str = "embedding") -> Tensor:
        if name != "embedding" or tensor.dim() != 2:  # the optimiser keeps its count of steps under that name too
            return tensor
        return tensor[:, self.world.share(self.dim)].clone(memory_format=torch.contiguous_format)

    def whole(self, tensor: Tensor, name: str = "embedding") -> Tensor:
        if name != "embedding" or tensor.dim() != 2:
            return tensor
        parts = [tensor.new_empty(len(tensor), width) for width in self.widths]
        parts[self.world.rank] = tensor.detach().contiguous()
        for rank, part in enumerate(parts):
            dist.broadcast(part, rank)
        return torch.cat(parts, 1)

    def loss(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Tensor:
        """This rank's share of the batch's mean loss. Ranks take whole groups, so the shares add up to one rank's."""
        model, world = self.model, self.world
        rows, groups = model.rows(users, items, negatives), model.groups(len(users))
        shares = [groups[world.share(len(groups), rank)] for rank in range(world.size)]
        counts = [sum(share) for share in shares]
        start, count, roles = sum(counts[: world.rank]), counts[world.rank], rows.shape[1]
        shapes = [(count, roles, width) for width in self.widths]
        sent, received = [n * roles * self.widths[world.rank] for n in counts], list(map(math.prod, shapes))
        columns, penalty = model.lookup(rows)
        pieces = _Swap.apply(world, columns.reshape(-1), sent, received).split(received)
        vectors = torch.cat([piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)], 2)
        objective = (
            model.objective(vectors, users[start : start + count], shares[world.rank]) if count else vectors.sum()
        )
        return (objective + penalty) / len(users)


class _Swap(torch.autograd.Function):
    """An all-to-all exchange. Its gradient is the exchange back."""

    @staticmethod
    def forward(ctx: Any, world: World, values: Tensor, sent: list[int], received: list[int]) -> Tensor:
        ctx.world, ctx.sizes = world, (received, sent)
        return world.swap(values, sent, received)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None, None]:
        return None, _Swap.apply(ctx.world, grad, *ctx.sizes), None, None
