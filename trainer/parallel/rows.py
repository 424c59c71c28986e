"""Row-wise sharding of LightGCN (`train.shard=rows`): which nodes each rank owns, and how their table is saved."""

from __future__ import annotations

import itertools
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
from trainer.storage.tensor_stream import StreamedTensor, map_tensors, save_streamed

VALUES_PER_MESSAGE = 2**21  # sent to rank 0 at a time while a table is saved: 8 MB


def user_bounds(train: np.ndarray, num_users: int, ranks: int) -> list[int]:
    """Split the users into one range for each rank, with about equal numbers of pairs and at least one user in each.

    Args:
        train: (pairs, 2) user-item pairs, sorted by user.

    Returns:
        `ranks + 1` bounds. Rank r owns the users from `bounds[r]` up to `bounds[r + 1]`.
    """
    if num_users < ranks:
        raise InputError(f"train.shard=rows cannot share {num_users} users among {ranks} ranks")
    bounds = [0]
    for rank in range(1, ranks):
        balanced = int(train[len(train) * rank // ranks, 0])
        lowest = bounds[-1] + 1  # leaves a user for the rank before
        highest = num_users - ranks + rank  # and for this rank and each later one
        bounds.append(min(max(balanced, lowest), highest))
    return [*bounds, num_users]


def _ranges_between(bounds: list[int]) -> list[range]:
    return [range(start, stop) for start, stop in itertools.pairwise(bounds)]


class RowShards(Sharing):
    """Shards the embedding table row-wise: each rank owns a range of the users, of the items, and of any other nodes.

    The whole table has these three sections in that order, and so does each rank's local table. The local sections
    of items and of other nodes are padded to one length on all ranks, so that collectives have equal sizes.

    Attributes:
        owned: `owned[section][rank]` is the range of the whole table's rows that the rank owns in that section.
        users: the users that this rank owns.
        lengths: the number of rows in each section of this rank's local table, with padding.
    """

    splits_loss = True
    splits_table = True

    def __init__(self, data: Interactions, world: World) -> None:
        super().__init__(world)
        user_ranges = _ranges_between(user_bounds(data.train, data.num_users, world.size))
        self.owned = [user_ranges]
        self.users = user_ranges[world.rank]
        self.lengths = [len(self.users)]
        self.add_section(data.num_items)

    @property
    def num_nodes(self) -> int:
        """The number of rows in the whole embedding table, over all ranks."""
        return self.owned[-1][-1].stop

    def add_section(self, count: int) -> None:
        """Append `count` nodes to the whole table, and give each rank an equal, padded range of them."""
        start = self.num_nodes
        rows_per_rank = max(1, -(-count // self.world.size))  # rounded up
        bounds = [start + min(rank * rows_per_rank, count) for rank in range(self.world.size + 1)]
        self.owned.append(_ranges_between(bounds))
        self.lengths.append(rows_per_rank)

    def section_slices(self) -> list[tuple[slice, slice]]:
        """Return, for users, items and any other nodes, this rank's rows in its local table and in the whole table."""
        slices = []
        local_start = 0
        for ranges, length in zip(self.owned, self.lengths, strict=True):
            nodes = ranges[self.world.rank]
            slices.append((slice(local_start, local_start + len(nodes)), slice(nodes.start, nodes.stop)))
            local_start += length
        return slices

    def locate(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rank that owns each of the `nodes` (rows of the whole table), and the node's local row there."""
        ranks = self.world.size
        # The whole table is a sequence of ranges: each section in turn, and within a section each rank's range.
        stops = np.array([node_range.stop for ranges in self.owned for node_range in ranges])
        starts = np.append(0, stops[:-1])
        # In its owner's local table, a range follows that owner's earlier sections. Only the users' lengths differ.
        earlier_lengths = [[0] * ranks, [len(users) for users in self.owned[0]]]
        earlier_lengths += [[length] * ranks for length in self.lengths[1:-1]]
        local_starts = np.cumsum(earlier_lengths, 0).ravel()
        range_index = stops.searchsorted(nodes, "right")
        return range_index % ranks, nodes + (local_starts - starts)[range_index]

    def part(self, whole: Tensor) -> Tensor:
        """Return a copy of this rank's rows of a (nodes, dim) tensor, laid out as its local table, padded by zeros."""
        if len(whole) != self.num_nodes:
            raise InputError(
                f"the stored table has {len(whole):,} rows, but the run's data has {self.num_nodes:,} nodes"
            )
        table = whole.new_zeros(sum(self.lengths), whole.shape[1])
        for local_rows, whole_rows in self.section_slices():
            table[local_rows] = whole[whole_rows]
        disk.release()  # `whole` may be mapped from a file, whose pages need not stay in memory
        return table

    def _blocks_to_main(self, section: Tensor, ranges: list[range]) -> Iterator[Tensor]:
        """On rank 0, yield every rank's rows of a section in order. Elsewhere, each step sends a block to rank 0."""
        world = self.world
        block_rows = max(1, VALUES_PER_MESSAGE // section[0].numel())
        senders = range(world.size) if world.is_main else [world.rank]
        for rank in senders:
            num_rows = len(ranges[rank])
            for start in range(0, num_rows, block_rows):
                count = min(block_rows, num_rows - start)
                if rank == world.rank:
                    block = section[start : start + count]
                else:
                    block = torch.empty(count, *section.shape[1:])
                yield world.to_first(block.detach().cpu().float().contiguous(), rank)

    def streamed(self, sections: Sequence[tuple[Tensor, list[range]]]) -> StreamedTensor:
        """Describe a row-sharded tensor as a stream of blocks for `save_streamed`, so that no rank holds it whole.

        Args:
            sections: for each section, this rank's rows, and every rank's range of rows in the whole tensor.
        """
        num_rows = sum(len(node_range) for _, ranges in sections for node_range in ranges)
        row_shape = sections[0][0].shape[1:]
        blocks = (block for rows, ranges in sections for block in self._blocks_to_main(rows, ranges))
        return StreamedTensor((num_rows, *row_shape), blocks)

    def save_streamed(self, path: Path, tables: dict[str, StreamedTensor], note: Any) -> None:
        """Write streamed tensors and the JSON `note` to a file. All ranks must call this; rank 0 writes."""
        if self.world.is_main:
            save_streamed(path, tables, note)
            return
        for _, table in sorted(tables.items()):  # the order in which rank 0 writes them
            for _block in table.blocks:
                pass  # producing a block sends it

    def save(self, path: Path, tensors: dict[str, Tensor], note: Any = None) -> None:
        """Write the tensors and the JSON `note` to a file, joining shards block by block. All ranks must call this."""
        streams = {}
        for key, tensor in tensors.items():
            if is_table(key, tensor):
                streams[key] = self.streamed(list(zip(tensor.split(self.lengths), self.owned, strict=True)))
            else:
                streams[key] = StreamedTensor.of(tensor)
        self.save_streamed(path, streams, note)

    def read(self, path: Path) -> tuple[dict[str, Tensor], Any]:
        """Return a file's tensors, memory-mapped so that a rank reads only its own rows, and the file's JSON note."""
        return map_tensors(path)
