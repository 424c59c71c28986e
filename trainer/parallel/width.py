"""Column-wise sharding of LightGCN (`train.shard=width`): each rank holds some columns of every node's embedding.

Propagation treats each column alone, so it needs no communication. For the loss, ranks exchange the batch's vectors,
so that each rank has all the columns of its own samples.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gnn_ascend.errors import InputError
from gnn_ascend.models.layers.propagation import HopSettings, Propagation, WholeGraph
from trainer.parallel.sharing import Sharing
from trainer.parallel.world import AllToAll, World


class ColumnShards(Sharing):
    """Shards an embedding table of `dim` columns column-wise, as evenly as possible among the ranks.

    Attributes:
        widths: each rank's number of columns.
    """

    splits_loss = True
    splits_table = True

    def __init__(self, dim: int, world: World) -> None:
        super().__init__(world)
        if dim < world.size:
            raise InputError(f"model.dim={dim} cannot be shared among {world.size} ranks")
        self.dim = dim
        column_ranges = [world.even_slice(dim, rank) for rank in range(world.size)]
        self.widths = [columns.stop - columns.start for columns in column_ranges]

    def part(self, whole: Tensor) -> Tensor:
        """Return a contiguous copy of this rank's columns of a (nodes, dim) tensor."""
        return whole[:, self.world.even_slice(self.dim)].clone(memory_format=torch.contiguous_format)

    def whole(self, part: Tensor) -> Tensor:
        """Gather all ranks' columns into a (nodes, dim) tensor, with no gradient. All ranks must call this."""
        parts = [part.new_empty(len(part), width) for width in self.widths]
        parts[self.world.rank] = part.detach().contiguous()
        for rank, columns in enumerate(parts):  # an all-gather would need equal widths
            dist.broadcast(columns, rank)
        return torch.cat(parts, 1)


class ByWidth(WholeGraph):
    """LightGCN's propagation where each rank has the whole graph, but only some columns of the embedding table.

    Args:
        whole: the model's unsharded propagation, whose graph is taken over.
        shards: says which columns each rank has.
    """

    splits_table = True

    def __init__(self, whole: Propagation, shards: ColumnShards) -> None:
        vars(self).update(vars(whole))
        self.shards = shards

    def visible(self, e: Tensor, hops: HopSettings) -> Tensor:
        """Propagate this rank's columns `e`, and gather all ranks' results into a (nodes, dim) tensor."""
        vectors: Tensor = _GatherColumns.apply(super().visible(e, hops), self.shards)
        return vectors

    def local_part(self, whole: Tensor) -> Tensor:
        """Return a copy of this rank's columns of a (nodes, dim) tensor."""
        return self.shards.part(whole)

    def lookup(self, e: Tensor, nodes: Tensor, hops: HopSettings, with_inputs: bool) -> tuple[Tensor, Tensor | None]:
        """Return the propagated vectors of `nodes`, and with `with_inputs` their raw embeddings, or else None.

        Each result is (nodes.numel(), dim), with all ranks' columns, and has a gradient for this rank's columns `e`.
        All ranks must call this, each with its own `nodes`.
        """
        world = self.shards.world
        widths = self.shards.widths
        count = nodes.numel()

        # Every rank learns every rank's nodes, and computes its own columns for all of them.
        counts = world.exchange_counts([count] * world.size)
        all_nodes = world.all_to_all(nodes.reshape(-1).repeat(world.size), [count] * world.size, counts)
        propagated, inputs = super().lookup(e, all_nodes, hops, with_inputs)
        if inputs is None:
            values = propagated
            vectors_per_node = 1
        else:
            values = torch.stack([propagated, inputs], 1)
            vectors_per_node = 2

        # The columns go back to the rank that asked. They travel flat, since the ranks' widths may differ.
        send_sizes = [rank_count * vectors_per_node * e.shape[1] for rank_count in counts]
        receive_sizes = [count * vectors_per_node * width for width in widths]
        pieces = AllToAll.apply(world, values.reshape(-1), send_sizes, receive_sizes).split(receive_sizes)
        blocks = [piece.view(count, vectors_per_node, width) for piece, width in zip(pieces, widths, strict=True)]
        vectors = torch.cat(blocks, 2)
        if inputs is None:
            return vectors.squeeze(1), None
        propagated, inputs = vectors.unbind(1)
        return propagated, inputs


class _GatherColumns(torch.autograd.Function):
    """`ColumnShards.whole` with a gradient."""

    @staticmethod
    def forward(ctx: Any, part: Tensor, shards: ColumnShards) -> Tensor:
        """Gather all ranks' columns into a (nodes, dim) tensor."""
        ctx.shards = shards
        return shards.whole(part)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        """Sum the (nodes, dim) gradient over the ranks, and return this rank's columns of the sum."""
        total = ctx.shards.world.all_reduce(grad.clone(memory_format=torch.contiguous_format))
        return ctx.shards.part(total), None
