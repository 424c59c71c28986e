"""LightGCN on several ranks, each with a range of the users and of the items: which rows, and their way to a file."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.errors import InputError
from trainer.parallel.sharing import Sharing
from trainer.parallel.world import World

SENT_VALUES = 2**21  # to the first rank at a time


def user_bounds(train: np.ndarray, num_users: int, ranks: int) -> list[int]:
    """Of ranges with about equal numbers of the sorted pairs, and at least one user."""
    if num_users < ranks:
        raise InputError(f"train.shard=rows cannot share {num_users} users among {ranks} ranks")
    bounds = [0]
    for rank in range(1, ranks):
        even = int(train[len(train) * rank // ranks, 0])
        bounds.append(min(max(even, bounds[-1] + 1), num_users - ranks + rank))
    return [*bounds, num_users]


class RowShards(Sharing):
    """A rank's table has its users, then its items. Those are padded to one length, so all exchanges are equal."""

    splits_loss = True

    def __init__(self, data: Interactions, world: World) -> None:
        super().__init__(world)
        self.num_users, self.num_items, self.padded = data.num_users, data.num_items, -(-data.num_items // world.size)
        bounds, items = user_bounds(data.train, data.num_users, world.size), range(data.num_items)
        self.all_users = [range(*bounds[rank : rank + 2]) for rank in range(world.size)]
        self.all_items = [items[rank * self.padded :][: self.padded] for rank in range(world.size)]
        self.users, self.items = self.all_users[world.rank], self.all_items[world.rank]

    def places(self) -> Iterator[tuple[slice, slice]]:
        """Where its users, then its items, are in its own table and in the whole one."""
        users, items, first = self.users, self.items, self.num_users + self.items.start
        yield slice(0, len(users)), slice(users.start, users.stop)
        yield slice(len(users), len(users) + len(items)), slice(first, first + len(items))

    def sides(self, table: Tensor) -> tuple[Tensor, Tensor]:
        return table[: len(self.users)], table[len(self.users) :]

    def part(self, tensor: Tensor, name: str) -> Tensor:
        if tensor.dim() != 2:  # the optimiser's count of steps
            return tensor
        table = tensor.new_zeros(len(self.users) + self.padded, tensor.shape[1])
        for here, there in self.places():
            table[here] = tensor[there]
        return table

    def whole(self, tensor: Tensor, name: str) -> Tensor:
        raise NotImplementedError("no rank holds a whole table; take its blocks")

    def blocks(self, users: Tensor | None, items: Tensor | None) -> Iterator[Tensor]:
        """The whole table of those sides, a little at a time on the first rank's host. All ranks must run it out."""
        world = self.world
        for table, owned in ((users, self.all_users), (items, self.all_items)):
            for rank in () if table is None else range(world.size) if world.leads else [world.rank]:
                assert table is not None
                step = max(1, SENT_VALUES // table.shape[1])
                for start in range(0, len(owned[rank]), step):
                    count = min(step, len(owned[rank]) - start)
                    block = table[start : start + count] if rank == world.rank else torch.empty(count, table.shape[1])
                    yield world.to_first(block.detach().cpu().contiguous(), rank)
