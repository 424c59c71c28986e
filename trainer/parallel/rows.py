"""LightGCN on several ranks, each with a range of the users and of the items: which rows, and their way to a file."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data import disk
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.errors import InputError
from trainer.parallel.sharing import Sharing, is_table
from trainer.parallel.world import World
from trainer.storage.tensor_stream import Streamed, map_tensors, save_streamed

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
    """A rank's table has its users, its items, and with relations its share of the other nodes.

    The items and the others are padded to one length on all ranks, so that exchanges of them are equal.
    """

    splits_loss = splits_table = True

    def __init__(self, data: Interactions, world: World) -> None:
        super().__init__(world)
        bounds = user_bounds(data.train, data.num_users, world.size)
        self.owned = [[range(*ends) for ends in itertools.pairwise(bounds)]]  # kind -> rank -> rows of the whole table
        self.users = self.owned[0][world.rank]
        self.lengths = [len(self.users)]  # of each kind in this rank's table
        self.add_kind(data.num_items)

    @property
    def num_nodes(self) -> int:
        return self.owned[-1][-1].stop

    def add_kind(self, count: int) -> None:
        """Share out that many more rows of the whole table."""
        start, size = self.num_nodes, max(1, -(-count // self.world.size))
        bounds = [start + min(rank * size, count) for rank in range(self.world.size + 1)]
        self.owned.append([range(*ends) for ends in itertools.pairwise(bounds)])
        self.lengths.append(size)

    def places(self) -> Iterator[tuple[slice, slice]]:
        """Where its nodes of each kind are in its own table and in the whole one."""
        for start, ranges in zip(itertools.accumulate([0, *self.lengths]), self.owned, strict=False):
            own = ranges[self.world.rank]
            yield slice(start, start + len(own)), slice(own.start, own.stop)

    def locate(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rank that owns each row of the whole table, and its row there."""
        ranks, stops = self.world.size, np.array([x.stop for ranges in self.owned for x in ranges])
        before = np.cumsum([[0] * ranks, list(map(len, self.owned[0])), *([n] * ranks for n in self.lengths[1:-1])], 0)
        found = stops.searchsorted(nodes, "right")
        return found % ranks, nodes + (before.ravel() - np.append(0, stops[:-1]))[found]

    def part(self, whole: Tensor) -> Tensor:
        if len(whole) != self.num_nodes:
            raise InputError(
                f"the stored table has {len(whole):,} rows, but the run's data has {self.num_nodes:,} nodes"
            )
        table = whole.new_zeros(sum(self.lengths), whole.shape[1])
        for here, there in self.places():
            table[here] = whole[there]
        disk.release()
        return table

    def _blocks(self, table: Tensor, owned: list[range]) -> Iterator[Tensor]:
        world, step = self.world, max(1, SENT_VALUES // table[0].numel())
        for rank in range(world.size) if world.is_main else [world.rank]:
            for start in range(0, len(owned[rank]), step):
                count = min(step, len(owned[rank]) - start)
                block = table[start : start + count] if rank == world.rank else torch.empty(count, *table.shape[1:])
                yield world.to_first(block.detach().cpu().float().contiguous(), rank)

    def streamed(self, kinds: Sequence[tuple[Tensor, list[range]]]) -> Streamed:
        """A whole table, from this rank's rows of each kind with every rank's range. No rank ever holds it."""
        shape = sum(len(x) for _, owned in kinds for x in owned), *kinds[0][0].shape[1:]
        return Streamed(shape, (block for kind in kinds for block in self._blocks(*kind)))

    def save_streamed(self, path: Path, tables: dict[str, Streamed], note: Any) -> None:
        """All ranks call it, and the first one writes."""
        if self.world.is_main:
            save_streamed(path, tables, note)
        else:
            deque((block for _, table in sorted(tables.items()) for block in table.blocks), 0)

    def save(self, path: Path, tensors: dict[str, Tensor], note: Any = None) -> None:
        def table(x: Tensor) -> Streamed:
            return self.streamed(list(zip(x.split(self.lengths), self.owned, strict=True)))

        self.save_streamed(
            path, {key: (table if is_table(key, x) else Streamed.of)(x) for key, x in tensors.items()}, note
        )

    def read(self, path: Path) -> tuple[dict[str, Tensor], Any]:
        return map_tensors(path)
