"""LightGCN's propagation where each rank has a range of the users, with their edges, and a range of the items.

With g = h / sqrt(degree), a hop is the mean of the neighbours' g. So edges need no weights, and a pair takes 4 bytes
in each direction. A user's vector leaves its rank in a hop only along a relation.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.data import disk
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.pairs import contains, first_of, pack, row_offsets, second_of
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import NetworkEdges
from gnn_ascend.models.layers.propagation import Hops, Propagation
from ops_ascend import devices
from ops_ascend.runtime.host_memory import empty_like, trim
from ops_ascend.runtime.transfer import host_copy, upload, with_host_copy
from trainer.parallel.row_start import drawn, orthonormalise
from trainer.parallel.rows import RowShards
from trainer.parallel.world import Swap
from trainer.storage.cache import WORTH_KEEPING, cached_arrays, content_key, found_arrays

LAYOUT = 2  # of what this module keeps in the cache


def _both_directions(pairs: np.ndarray, users: range, num_items: int) -> disk.Columns:
    """Of those users' sorted pairs: each one's items, and each item's users, as offsets and ids."""
    index: Any = np.int32 if len(pairs) < 2**31 - 2**16 else np.int64
    items, offsets, done = np.empty(len(pairs), index), row_offsets(pairs, users, index), 0
    for block in disk.blocks(pairs):
        items[done : done + len(block)], done = block[:, 1], done + len(block)
    by_item = scipy.sparse.csr_array((np.ones(len(items), bool), items, offsets), (len(users), num_items)).tocsc()
    return {"user_offsets": offsets, "items": items, "item_offsets": by_item.indptr, "users": by_item.indices}


class _Request:
    """Rows of the whole table that this rank needs, each fetched once. All ranks make theirs together."""

    def __init__(self, shards: RowShards, nodes: np.ndarray) -> None:
        self.world = world = shards.world
        keys, places = np.unique(pack(*shards.locate(nodes)), return_inverse=True)
        self.wanted = np.bincount(first_of(keys), minlength=world.size).tolist()
        self.owed = world.swap_counts(self.wanted)
        self.rows = upload(world.swap(torch.from_numpy(second_of(keys)), self.wanted, self.owed), world.device)
        self.places = torch.from_numpy(places)  # of each node, among the rows that arrive

    def fetch(self, rows: Tensor) -> Tensor:
        """Send the values of this rank's `rows`, and return those that arrive."""
        arrived: Tensor = Swap.apply(self.world, rows, self.owed, self.wanted)
        return arrived


class ByRows(Propagation):
    saves_memory = True

    def __init__(self, shards: RowShards, data: Interactions) -> None:
        self.shards, self.world, self.users, self.num_items = shards, shards.world, shards.users, data.num_items
        world, pairs, padded = self.world, data.of_users(shards.users).train, shards.lengths[1] * shards.world.size
        self._key: Any = None  # of the graph, if it is large enough to cache what follows from it
        if len(data.train) >= WORTH_KEEPING:
            self._key = LAYOUT, world.gather((content_key(pairs), self.users)), data.num_items, world.rank

        def build() -> disk.Columns:
            return _both_directions(pairs, self.users, padded)

        arrays, device = cached_arrays(self._key, build) if self._key else build(), world.device
        self.to_users = ops.Graph.from_offsets(arrays["user_offsets"], arrays["items"], padded, device, False)
        self.to_items = ops.Graph.from_offsets(arrays["item_offsets"], arrays["users"], len(self.users), device, False)
        counts = world.sum(torch.from_numpy(np.diff(arrays["item_offsets"]).astype(np.int64))).float()
        self.item_counts, self.num_edges, self.splits_table = (
            counts[: data.num_items],
            2 * len(data.train),
            world.size > 1,
        )
        of_users = torch.from_numpy(np.diff(arrays["user_offsets"])).float()
        self._set_degrees(upload(torch.cat([of_users, counts.chunk(world.size)[world.rank]]), device))
        self.relations: ops.Graph | None = None  # from the rows that `_related` fetches to this rank's
        disk.release(*arrays.values())

    def _set_degrees(self, degrees: Tensor) -> None:
        self._degrees = degrees
        self._scales = degrees.unsqueeze(1).clamp(min=1).rsqrt().split(self.shards.lengths)

    def new_table(self, dim: int, std: float) -> Tensor:
        return drawn(self.shards, dim, std)

    def add_relations(self, network: NetworkEdges, e: Tensor, std: float) -> Tensor:
        """Every host holds all relations for a moment. A device gets only those that end at its nodes."""
        shards, pairs, items = self.shards, network.relations.numpy(), range(network.num_users, self.shards.num_nodes)
        for block in disk.blocks(network.pairs.numpy()):  # a relation may repeat a training pair
            doubtful = np.flatnonzero((pairs[:, 0] < items.start) & (pairs[:, 1] >= items.start))
            pairs = np.delete(pairs, doubtful[contains(block, pairs[doubtful] - [0, items.start])], 0)
        shards.add_kind(network.others)
        src, dst = np.concatenate([pairs, pairs[:, ::-1]]).T
        owners, rows = shards.locate(dst)
        self._related = request = _Request(shards, src[own := owners == self.world.rank])
        ends = request.places, torch.from_numpy(rows[own])
        self.relations = ops.Graph(*ends, sum(request.wanted), sum(shards.lengths)).to(self.world.device)
        self._set_degrees(F.pad(self._degrees, (0, shards.lengths[2])) + self.relations.in_degrees())
        self._key, self.num_edges = self._key and (self._key, content_key(pairs)), self.num_edges + len(src)
        *_, (here, there) = shards.places()
        e = F.pad(e, (0, 0, 0, shards.lengths[2]))
        e[here] = (torch.randn(network.others, e.shape[1]) * std)[there.start - items.stop : there.stop - items.stop]
        return e

    def smoothed(self, e: Tensor, rounds: int) -> Tensor:
        """In place. It costs many passes over the graph, so its result is cached. All ranks compute it, or none."""
        world, real_rows = self.world, list(self.shards.places())[-1][0].stop
        rounding = devices.describe(world.device), ops.backend_name(world.device), torch.get_num_threads()
        key = self._key and (self._key, world.gather(content_key(e.numpy())), rounds, rounding)
        kept: Any = key and found_arrays(key)
        if all(world.gather(bool(kept))):
            e.copy_(torch.from_numpy(kept["weights"]))
        else:
            for _ in range(rounds):
                e.copy_(self.propagated(placed := e.to(world.device), Hops(1), placed))
                orthonormalise(e[:real_rows], world)
            if key:
                cached_arrays(key, lambda: {"weights": e.numpy()})
        disk.release()
        trim()
        return e

    def _related_sums(self, table: Tensor) -> Tensor:
        assert self.relations is not None
        arrived = self._related.fetch(table.index_select(0, self._related.rows))
        return ops.gspmm(self.relations, "copy_lhs", "sum", arrived)

    def _hop(self, g: list[Tensor], half: bool) -> list[Tensor]:
        """Each exchange runs beside one of the two sums. It empties `g`, which frees those tables early."""
        related = None if self.relations is None else self._related_sums(torch.cat(g)).split(self.shards.lengths)
        users, items = (g.pop(0).to(torch.bfloat16 if half else torch.float32) for _ in range(2))
        gathered = self.world.start_gathering(items)
        summed = self.world.start_summing(ops.gspmm(self.to_items, "copy_lhs", "sum", users))
        del users
        users = ops.gspmm(self.to_users, "copy_lhs", "mean" if related is None else "sum", gathered()).float()
        if related is None:
            return [users, summed().float().mul_(self._scales[1].square())]
        sums = users.add_(related[0]), summed().float().add_(related[1]), related[2]
        return [x.mul_(scale.square()) for x, scale in zip(sums, self._scales, strict=True)]

    @torch.no_grad()
    def propagated(self, x: Tensor, hops: Hops, out: Tensor | None = None) -> Tensor:
        """As `ops.propagate`, for this rank's rows and with no gradient. `out` may be x."""
        kinds, scales = x.split(self.shards.lengths), self._scales
        g = [torch.mul(kind, scale, out=empty_like(kind)) for kind, scale in zip(kinds, scales, strict=True)]
        for layer in range(hops.layers):
            g = self._hop(g, hops.half)
            if hops.include_input or layer < hops.layers - 1:
                g = [total.addcmul_(kind, scale) for total, kind, scale in zip(g, kinds, scales, strict=True)]
        out = empty_like(x) if out is None else out
        for total, scale, result in zip(g, scales, out.split(self.shards.lengths), strict=True):
            torch.div(total, scale * max(1, hops.layers + hops.include_input), out=result)
        return out

    def _with_all_items(self, own: Tensor) -> Tensor:
        if self.world.size == 1:
            return own
        users, items, *others = own.split(self.shards.lengths)
        return torch.cat([users, self.world.start_gathering(items)()[: self.num_items], *others])

    def visible(self, e: Tensor, hops: Hops) -> Tensor:
        if not (torch.is_grad_enabled() and e.requires_grad):
            return self._with_all_items(self.propagated(e, hops))
        if self.splits_table:
            raise InputError('with train.shard=rows a loss must use `lookup`; or set shards = ("width",) in the class')
        return self.lookup(e, torch.arange(len(e), device=e.device), hops, False)[0]

    def hop(self, e: Tensor) -> Tensor:
        return self.propagated(e, Hops(1, include_input=False))

    def local_part(self, whole: Tensor) -> Tensor:
        return self.shards.part(whole)

    def nodes_of(self, columns: list[Tensor], offsets: list[int]) -> Tensor:
        nodes, copies = super().nodes_of(columns, offsets), [y for x in columns if (y := host_copy(x)) is not None]
        return with_host_copy(nodes, super().nodes_of(copies, offsets)) if len(copies) == len(columns) else nodes

    def lookup(self, e: Tensor, nodes: Tensor, hops: Hops, with_inputs: bool) -> tuple[Tensor, Tensor | None]:
        if self.world.size == 1:
            values = _Propagated.apply(e, self, hops, nodes.reshape(-1), with_inputs)
        else:
            on_host = host_copy(nodes)  # without one, this waits for the device
            request = _Request(self.shards, (nodes.cpu() if on_host is None else on_host).numpy().ravel())
            values = request.fetch(_Propagated.apply(e, self, hops, request.rows, with_inputs))
            values = values.index_select(0, upload(request.places, e.device))
        return values.chunk(2, 1) if with_inputs else (values, None)

    def degrees(self, device: torch.device) -> Tensor:
        return self._with_all_items(self._degrees)

    def mean_of_items(self, h: Tensor) -> Tensor:
        items = h[len(self.users) :][: self.num_items]
        return ops.gspmm(self.to_users, "copy_lhs", "mean", F.pad(items, (0, 0, 0, self.to_users.num_src - len(items))))

    def sum_of_relations(self, h: Tensor) -> tuple[Tensor, Tensor] | None:
        if self.relations is None:
            return None
        count, padded = len(self.users), self.shards.lengths[1]
        users, items, others = h.split([count, self.num_items, self.shards.lengths[2]])
        items = F.pad(items, (0, 0, 0, self.to_users.num_src - len(items))).split(padded)[self.world.rank]
        return self._related_sums(torch.cat([users, items, others]))[:count], self.relations.in_degrees()[
            :count
        ].float()

    def of_all_users(self, values: Tensor) -> Tensor:
        ranks = self.world.size
        return self.world.swap(values.repeat(ranks), [len(values)] * ranks, list(map(len, self.shards.owned[0])))


class _Propagated(torch.autograd.Function):
    """Some rows of the propagated table, and if asked those of the table beside them. The map is its own transpose."""

    @staticmethod
    def forward(ctx: Any, e: Tensor, graph: ByRows, hops: Hops, rows: Tensor, with_inputs: bool) -> Tensor:
        ctx.arguments = e.detach(), graph, hops, rows
        h = graph.propagated(e, hops).index_select(0, rows)
        return torch.cat([h, e.index_select(0, rows)], 1) if with_inputs else h

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        e, graph, hops, rows = ctx.arguments
        of_h, *of_inputs = grad.split(e.shape[1], 1)
        table = empty_like(e).zero_().index_add_(0, rows, of_h.contiguous())
        graph.propagated(table, hops, table)
        return table.index_add_(0, rows, of_inputs[0].contiguous()) if of_inputs else table, None, None, None, None
