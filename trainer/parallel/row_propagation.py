"""LightGCN's propagation where each rank has a range of the users, with their edges, and a range of the items.

LightGCN weights an edge by 1 / sqrt(the product of its ends' degrees). For the scaled vectors h / sqrt(degree), one hop
is simply the mean over the neighbours. So edges need no weights, and a pair takes 4 bytes in each direction.

In a hop, the items' vectors are gathered on every rank, and the ranks' partial sums for the items are reduced.
A user's vector leaves its rank only along a relation, such as a friendship.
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
from gnn_ascend.models.layers.propagation import HopSettings, Propagation
from ops_ascend import devices
from ops_ascend.runtime.host_memory import empty_like, trim
from ops_ascend.runtime.transfer import host_copy, upload, with_host_copy
from trainer.parallel.row_start import draw_normal_shard, orthonormalise
from trainer.parallel.rows import RowShards
from trainer.parallel.world import AllToAll
from trainer.storage.cache import MIN_CACHED_EDGES, cached_arrays, content_key, lookup_arrays

CACHE_VERSION = 2  # raise it when the arrays that this module caches change
USERS, ITEMS, OTHERS = range(3)  # the sections of the embedding table


def _adjacency_arrays(pairs: np.ndarray, users: range, num_items: int) -> disk.Columns:
    """Return each user's items and each item's users, as CSR offsets and ids, from the sorted pairs of `users`."""
    index_type: Any = np.int32 if len(pairs) < 2**31 - 2**16 else np.int64
    items = np.empty(len(pairs), index_type)
    user_offsets = row_offsets(pairs, users, index_type)
    copied = 0
    for block in disk.blocks(pairs):  # the pairs may be mapped from a file, and should not all stay in memory
        items[copied : copied + len(block)] = block[:, 1]
        copied += len(block)
    by_item = scipy.sparse.csr_array((np.ones(len(items), bool), items, user_offsets), (len(users), num_items)).tocsc()
    return {"user_offsets": user_offsets, "items": items, "item_offsets": by_item.indptr, "users": by_item.indices}


def _relations_without_training_pairs(network: NetworkEdges) -> np.ndarray:
    """Return the (edges, 2) relations, without those that repeat a training pair, which is already an edge."""
    num_users = network.num_users
    relations = network.relations.numpy()
    for block in disk.blocks(network.pairs.numpy()):
        from_user = np.flatnonzero((relations[:, 0] < num_users) & (relations[:, 1] >= num_users))
        is_training_pair = contains(block, relations[from_user] - [0, num_users])
        relations = np.delete(relations, from_user[is_training_pair], 0)
    return relations


def _pad_rows(x: Tensor, count: int) -> Tensor:
    """Return the matrix with `count` more rows of zeros."""
    return F.pad(x, (0, 0, 0, count))


class _FetchPlan:
    """A plan to fetch the rows of some nodes from their owners, each distinct row once. All ranks make theirs together.

    Attributes:
        receive_counts: the number of rows that this rank gets from each rank.
        send_counts: the number of rows that this rank sends to each rank.
        rows_to_send: the local rows that the ranks want from this rank, in rank order.
        positions: each requested node's position among the rows that arrive.
    """

    def __init__(self, shards: RowShards, nodes: np.ndarray) -> None:
        world = shards.world
        self.world = world
        # A key packs the owner and the local row, so sorted keys are grouped by owner.
        keys, positions = np.unique(pack(*shards.locate(nodes)), return_inverse=True)
        self.positions = torch.from_numpy(positions)
        self.receive_counts = np.bincount(first_of(keys), minlength=world.size).tolist()
        self.send_counts = world.exchange_counts(self.receive_counts)
        requested_rows = world.all_to_all(torch.from_numpy(second_of(keys)), self.receive_counts, self.send_counts)
        self.rows_to_send = upload(requested_rows, world.device)

    def exchange(self, values: Tensor) -> Tensor:
        """Send the `values` of `rows_to_send` to the ranks that want them, and return the rows that arrive here."""
        arrived: Tensor = AllToAll.apply(self.world, values, self.send_counts, self.receive_counts)
        return arrived


class ByRows(Propagation):
    """LightGCN's propagation on a row-sharded table. A rank holds only its own users' training pairs.

    Every method communicates, so all ranks must call it. The argument `e` is always this rank's local table, laid out
    as `RowShards` says. The visible nodes are this rank's users, all items, then this rank's other nodes.

    Attributes:
        to_users: the edges from all items, padded as the ranks' shards are, to this rank's users.
        to_items: the same edges reversed.
        relations: the edges from the rows that are fetched for relations to this rank's rows; None without relations.
    """

    saves_memory = True

    def __init__(self, shards: RowShards, data: Interactions) -> None:
        world = shards.world
        self.shards = shards
        self.world = world
        self.users = shards.users
        self.num_items = data.num_items
        self.num_edges = 2 * len(data.train)
        self.splits_table = world.size > 1
        self.relations: ops.Graph | None = None

        pairs = data.of_users(self.users).train
        padded_items = shards.lengths[ITEMS] * world.size
        self._cache_key: Any = None  # identifies the graph, if it is large enough to cache what follows from it
        if len(data.train) >= MIN_CACHED_EDGES:
            all_shards = world.all_gather((content_key(pairs), self.users))
            self._cache_key = (CACHE_VERSION, all_shards, data.num_items, world.rank)
            arrays = cached_arrays(self._cache_key, lambda: _adjacency_arrays(pairs, self.users, padded_items))
        else:
            arrays = _adjacency_arrays(pairs, self.users, padded_items)
        user_offsets = arrays["user_offsets"]
        item_offsets = arrays["item_offsets"]
        self.to_users = ops.Graph.from_offsets(user_offsets, arrays["items"], padded_items, world.device, copy=False)
        self.to_items = ops.Graph.from_offsets(item_offsets, arrays["users"], len(self.users), world.device, copy=False)

        user_degrees = torch.from_numpy(np.diff(user_offsets)).float()
        item_degrees = world.all_reduce(torch.from_numpy(np.diff(item_offsets).astype(np.int64))).float()
        self.item_counts = item_degrees[: data.num_items]
        local_item_degrees = item_degrees.chunk(world.size)[world.rank]
        self._set_degrees(upload(torch.cat([user_degrees, local_item_degrees]), world.device))
        disk.release(*arrays.values())

    def _set_degrees(self, degrees: Tensor) -> None:
        """Store the local rows' degrees, and 1 / sqrt(degree) as a (rows, 1) tensor for each section."""
        self._degrees = degrees
        self._scales = degrees.unsqueeze(1).clamp(min=1).rsqrt().split(self.shards.lengths)

    def new_table(self, dim: int, std: float) -> Tensor:
        """Return this rank's rows of normal random embeddings for the users and items, on the host."""
        return draw_normal_shard(self.shards, dim, std)

    def add_relations(self, network: NetworkEdges, e: Tensor, std: float) -> Tensor:
        """Add side relations to the graph. Return the local table `e` with random rows for this rank's other nodes.

        Every host holds all relations for a moment. A device gets only the edges that end at its nodes.
        """
        shards = self.shards
        first_other = shards.num_nodes
        pairs = _relations_without_training_pairs(network)
        shards.add_section(network.others)
        num_local_others = shards.lengths[OTHERS]

        src, dst = np.concatenate([pairs, pairs[:, ::-1]]).T
        owners, dst_rows = shards.locate(dst)
        ends_here = owners == self.world.rank
        plan = _FetchPlan(shards, src[ends_here])
        self._relation_plan = plan
        local_dst = torch.from_numpy(dst_rows[ends_here])
        graph = ops.Graph(plan.positions, local_dst, sum(plan.receive_counts), sum(shards.lengths))
        self.relations = graph.to(self.world.device)
        self._set_degrees(F.pad(self._degrees, (0, num_local_others)) + self.relations.in_degrees())
        self.num_edges += len(src)
        if self._cache_key:
            self._cache_key = (self._cache_key, content_key(pairs))

        # Every rank draws all the other nodes' rows, so that the values do not depend on the number of ranks.
        local_rows, whole_rows = shards.section_slices()[OTHERS]
        e = _pad_rows(e, num_local_others)
        all_others = torch.randn(network.others, e.shape[1]) * std
        e[local_rows] = all_others[whole_rows.start - first_other : whole_rows.stop - first_other]
        return e

    def iterate_subspace(self, e: Tensor, rounds: int) -> Tensor:
        """Propagate and orthonormalise the local table `e` that many times (subspace iteration), in place on the host.

        This takes many passes over the graph, so a large graph's result is cached. Returns `e`.
        """
        world = self.world
        arithmetic = (devices.describe(world.device), ops.backend_name(world.device), torch.get_num_threads())
        key = None
        cached: Any = None
        if self._cache_key:
            key = (self._cache_key, world.all_gather(content_key(e.numpy())), rounds, arithmetic)
            cached = lookup_arrays(key)
        if all(world.all_gather(bool(cached))):  # computing needs every rank, so either all use the cache or none does
            e.copy_(torch.from_numpy(cached["weights"]))
        else:
            last_local_rows, _ = self.shards.section_slices()[-1]
            for _ in range(rounds):
                on_device = e.to(world.device)
                e.copy_(self.propagated(on_device, HopSettings(1), out=on_device))
                orthonormalise(e[: last_local_rows.stop], world)  # without the padding at the end
            if key:
                cached_arrays(key, lambda: {"weights": e.numpy()})
        disk.release()
        trim()
        return e

    def _sums_over_relations(self, table: Tensor) -> Tensor:
        """Return, for each local row, the sum of its related nodes' rows in the sharded `table`."""
        assert self.relations is not None
        plan = self._relation_plan
        arrived = plan.exchange(table.index_select(0, plan.rows_to_send))
        return ops.gspmm(self.relations, "copy_lhs", "sum", arrived)

    def _neighbour_means(self, sections: list[Tensor], half: bool) -> list[Tensor]:
        """Return each local node's mean over its neighbours, by section. `half` sends and reads bfloat16.

        The users and the items are popped from `sections`, so that their memory is freed early.
        """
        relation_sums = None
        if self.relations is not None:
            relation_sums = self._sums_over_relations(torch.cat(sections)).split(self.shards.lengths)
        dtype = torch.bfloat16 if half else torch.float32
        users = sections.pop(0).to(dtype)
        items = sections.pop(0).to(dtype)

        # Each collective overlaps one of the two sparse products.
        wait_for_all_items = self.world.start_gathering(items)
        wait_for_item_sums = self.world.start_summing(ops.gspmm(self.to_items, "copy_lhs", "sum", users))
        del users
        if relation_sums is None:
            user_means = ops.gspmm(self.to_users, "copy_lhs", "mean", wait_for_all_items()).float()
            return [user_means, wait_for_item_sums().float().mul_(self._scales[ITEMS].square())]
        user_sums = ops.gspmm(self.to_users, "copy_lhs", "sum", wait_for_all_items()).float()
        user_sums.add_(relation_sums[USERS])
        item_sums = wait_for_item_sums().float().add_(relation_sums[ITEMS])
        sums = (user_sums, item_sums, relation_sums[OTHERS])
        return [section.mul_(scale.square()) for section, scale in zip(sums, self._scales, strict=True)]

    @torch.no_grad()
    def propagated(self, x: Tensor, hops: HopSettings, out: Tensor | None = None) -> Tensor:
        """Return this rank's rows of LightGCN's mean over layers, from its local table `x`, with no gradient.

        The result equals `ops.propagate` on the whole graph. It is written to `out` if given, which may be `x` itself.
        """
        inputs = x.split(self.shards.lengths)
        scales = self._scales
        totals = [torch.mul(rows, scale, out=empty_like(rows)) for rows, scale in zip(inputs, scales, strict=True)]
        # Horner's rule, x + A(x + A(x + ...)), sums the layers with no table for a running total.
        for layer in range(hops.layers):
            totals = self._neighbour_means(totals, hops.half)
            if hops.include_input or layer < hops.layers - 1:
                totals = [
                    total.addcmul_(rows, scale) for total, rows, scale in zip(totals, inputs, scales, strict=True)
                ]
        if out is None:
            out = empty_like(x)
        num_terms = max(1, hops.layers + hops.include_input)
        for total, scale, result in zip(totals, scales, out.split(self.shards.lengths), strict=True):
            torch.div(total, scale * num_terms, out=result)
        return out

    def _with_all_items(self, local: Tensor) -> Tensor:
        """Turn values for the local rows into values for the visible nodes, by gathering all ranks' items."""
        if self.world.size == 1:
            return local
        users, items, *others = local.split(self.shards.lengths)
        wait_for_all_items = self.world.start_gathering(items)
        return torch.cat([users, wait_for_all_items()[: self.num_items], *others])

    def visible(self, e: Tensor, hops: HopSettings) -> Tensor:
        """Return the propagated vectors of this rank's users, all items, and this rank's other nodes.

        Raises InputError if a gradient is needed on several ranks, where only `lookup` gives one.
        """
        if not (torch.is_grad_enabled() and e.requires_grad):
            return self._with_all_items(self.propagated(e, hops))
        if self.splits_table:
            raise InputError('with train.shard=rows a loss must use `lookup`; or set shards = ("width",) in the class')
        return self.lookup(e, torch.arange(len(e), device=e.device), hops, False)[0]

    def hop(self, e: Tensor) -> Tensor:
        """Return this rank's rows of the normalised adjacency matrix times the sharded table `e`, with no gradient."""
        return self.propagated(e, HopSettings(1, include_input=False))

    def local_part(self, whole: Tensor) -> Tensor:
        """Return a copy of this rank's rows of a (nodes, dim) tensor, laid out as its local embedding table."""
        return self.shards.part(whole)

    def nodes_of(self, columns: list[Tensor], offsets: list[int]) -> Tensor:
        """Add its offset to each column of indices, and stack the columns into (samples, columns) node ids.

        If the columns have copies on the host, the result gets one too, so that `lookup` need not wait for the device.
        """
        nodes = super().nodes_of(columns, offsets)
        host_columns = [copy for copy in map(host_copy, columns) if copy is not None]
        if len(host_columns) < len(columns):
            return nodes
        return with_host_copy(nodes, super().nodes_of(host_columns, offsets))

    def lookup(self, e: Tensor, nodes: Tensor, hops: HopSettings, with_inputs: bool) -> tuple[Tensor, Tensor | None]:
        """Return the propagated vectors of `nodes`, and with `with_inputs` their raw embeddings, or else None.

        `nodes` are rows of the whole table, which are fetched from their owners. Each result is (nodes.numel(), dim),
        and has a gradient for the local table `e`.
        """
        if self.world.size == 1:
            values = _PropagateRows.apply(e, self, hops, nodes.reshape(-1), with_inputs)
        else:
            host_nodes = host_copy(nodes)
            if host_nodes is None:
                host_nodes = nodes.cpu()  # waits for the device
            plan = _FetchPlan(self.shards, host_nodes.numpy().ravel())
            values = plan.exchange(_PropagateRows.apply(e, self, hops, plan.rows_to_send, with_inputs))
            values = values.index_select(0, upload(plan.positions, e.device))
        if with_inputs:
            return values.chunk(2, 1)
        return values, None

    def degrees(self, device: torch.device) -> Tensor:
        """Return the float degrees of this rank's users, all items, and this rank's other nodes, on its own device."""
        return self._with_all_items(self._degrees)

    def _pad_items(self, items: Tensor) -> Tensor:
        """Pad the rows of all items to the total length of the ranks' item shards."""
        return _pad_rows(items, self.to_users.num_src - len(items))

    def mean_of_items(self, h: Tensor) -> Tensor:
        """Return each local user's mean over their training items' rows of `h`, which is (visible nodes, dim)."""
        items = h[len(self.users) :][: self.num_items]
        return ops.gspmm(self.to_users, "copy_lhs", "mean", self._pad_items(items))

    def sum_of_relations(self, h: Tensor) -> tuple[Tensor, Tensor] | None:
        """Return, for each of this rank's users, the sum of their related nodes' rows of `h`, and those nodes' number.

        `h` is (visible nodes, dim). Returns None if the data has no relations.
        """
        if self.relations is None:
            return None
        num_users = len(self.users)
        users, items, others = h.split([num_users, self.num_items, self.shards.lengths[OTHERS]])
        local_items = self._pad_items(items).split(self.shards.lengths[ITEMS])[self.world.rank]
        sums = self._sums_over_relations(torch.cat([users, local_items, others]))
        return sums[:num_users], self.relations.in_degrees()[:num_users].float()

    def all_gather_users(self, values: Tensor) -> Tensor:
        """Gather a 1-D tensor with a value for each of this rank's users into one with a value for every user."""
        ranks = self.world.size
        users_per_rank = [len(users) for users in self.shards.owned[USERS]]
        return self.world.all_to_all(values.repeat(ranks), [len(values)] * ranks, users_per_rank)


class _PropagateRows(torch.autograd.Function):
    """Some local rows of `ByRows.propagated`, with a gradient."""

    @staticmethod
    def forward(ctx: Any, e: Tensor, propagation: ByRows, hops: HopSettings, rows: Tensor, with_inputs: bool) -> Tensor:
        """Return the propagated vectors of the local `rows`. `with_inputs` appends their rows of `e` as columns."""
        ctx.arguments = (e.detach(), propagation, hops, rows)
        propagated = propagation.propagated(e, hops).index_select(0, rows)
        if with_inputs:
            return torch.cat([propagated, e.index_select(0, rows)], 1)
        return propagated

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the local table's gradient. Propagation is symmetric, so the backward pass is the same propagation."""
        e, propagation, hops, rows = ctx.arguments
        grad_propagated, *grad_inputs = grad.split(e.shape[1], 1)
        grad_e = empty_like(e).zero_().index_add_(0, rows, grad_propagated.contiguous())
        propagation.propagated(grad_e, hops, out=grad_e)
        if grad_inputs:
            grad_e.index_add_(0, rows, grad_inputs[0].contiguous())
        return grad_e, None, None, None, None
