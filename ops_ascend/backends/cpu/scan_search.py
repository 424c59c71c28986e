"""Exact top-k inner product search straight on the items' rows, for queries that are too few to repay an index.

The two kernels differ in what a SIMD vector holds: consecutive features of one item, or one item's scores for a group
of queries. Both add a score's products in the order of the features, so it has the same bits as in `search.py`.

In both, threads take shards of the items, and each shard has a heap for each query (`score_heap.py`). Both set
`is_refused[0]` if a vector or a bias is not finite, other than a bias of -inf, or if a score may overflow.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import ceil_div, floor_power_of_two
from ops_ascend.backends.cpu.score_heap import EMPTY_KEY, best_of_heaps, offer_scores, sortable, threshold_bits
from ops_ascend.backends.cpu.vector import at, full, is_present, load, put, store, unpack
from ops_ascend.backends.cpu.vector_math import any_above, apply, multiply_add, reduce_lanes, where, zero_first
from ops_ascend.backends.top_k import ItemLists

MAX_SINGLE_QUERIES = 5  # for more, scoring a whole group at once is faster, even if some of its lanes are idle
MAX_QUERIES = 256  # for more, laying the items out in panels saves more than it costs
GROUP_QUERIES = 16  # the lanes of the SIMD vector that holds one item's scores
TILE_ITEMS = 6  # items whose scores for a group are in registers together; `_group_kernel` spells them out
BLOCK_FLOATS = 2**12  # of items, which stay in the L1 cache while all queries pass over them
SHARD_WORK = 2**18  # the multiply-adds that are worth a thread of their own
MAX_LANES = 16
LARGEST_SCORE = 1e30  # beyond this bound on the scores, the rounding of the two orders cannot be compared
TINY_SQUARE = 1e-30  # is added to a squared norm, to cover the squares that underflow
# The slots of a heap's scratch space: a score on its way into the heap, and the k-th best score so far.
SCORE = 0
THRESHOLD = 1
SCRATCH_FLOATS = 16  # which fill a cache line, so that threads share none


def _single_kernel(signature: str, dim: int) -> Body:
    """Build the kernel that takes one of the (num_queries, dim) queries at a time.

    A SIMD dot product, which adds in another order, first tells which items could reach the query's heap. Only those
    are scored in the order of their features.
    """
    lanes = min(MAX_LANES, floor_power_of_two(dim))
    last_tile = dim - lanes  # it overlaps the tile before, unless the tiles divide the width
    overlap = -dim % lanes
    block_items = max(1, BLOCK_FLOATS // dim)
    relative_rounding = (dim + 8) * 2.0**-22  # both sums have about `dim` roundings, each of at most 2^-24

    def body(packed: int, start: int, stop: int) -> None:
        (
            queries, num_queries, items, bias, num_items, num_shards,
            exclude_offsets, exclude_items, scratch, scratch_bits, heaps, k, is_refused,
        ) = unpack(packed, signature)  # fmt: skip

        def products(lhs: Any, lhs_row: int, rhs: Any, rhs_row: int) -> Any:
            """Return a vector whose elements add up to the dot product of two rows."""
            last_values = zero_first(overlap, load(lhs, lhs_row * dim + last_tile, lanes))
            total = last_values * load(rhs, rhs_row * dim + last_tile, lanes)
            for feature in range(0, last_tile, lanes):
                total = total + load(lhs, lhs_row * dim + feature, lanes) * load(rhs, rhs_row * dim + feature, lanes)
            return total

        for shard in range(start, stop):
            shard_end = num_items * (shard + 1) // num_shards
            for block_start in range(num_items * shard // num_shards, shard_end, block_items):
                block = range(block_start, min(block_start + block_items, shard_end))
                # The norm of the whole block bounds each item's, and shows any NaN or infinity.
                squares = full(items, 0.0, lanes)
                bias_sizes = full(items, 0.0, 1)
                for item in block:
                    squares = squares + products(items, item, items, item)
                    if is_present(bias):
                        size = apply("fabs", load(bias, item, 1))
                        bias_sizes = bias_sizes + where(load(bias, item, 1), "==", -np.inf, 0.0, size)
                block_norm = apply("sqrt", reduce_lanes("sum", squares) + TINY_SQUARE)

                for query in range(num_queries):
                    query_squares = reduce_lanes("sum", products(queries, query, queries, query))
                    largest = block_norm * apply("sqrt", query_squares + TINY_SQUARE) + bias_sizes
                    if not any_above(full(items, LARGEST_SCORE, 1), largest):
                        put(is_refused, 0, 1)
                        return
                    margin = largest * relative_rounding
                    heap = shard * num_queries + query
                    slots = heap * SCRATCH_FLOATS
                    bar = load(scratch, slots + THRESHOLD, 1) - margin
                    for item in block:
                        score = load(bias, item, 1)
                        if any_above(reduce_lanes("sum", products(queries, query, items, item)) + score, bar):
                            for feature in range(dim):
                                query_value = load(queries, query * dim + feature, 1)
                                score = multiply_add(load(items, item * dim + feature, 1), query_value, score)
                            store(scratch, slots + SCORE, score + 0.0)  # which turns -0 into 0, so that their keys tie
                            offer_scores(
                                scratch_bits, slots + SCORE, item, 1, heap, exclude_offsets, exclude_items, heaps, k
                            )
                            put(scratch_bits, slots + THRESHOLD, threshold_bits(heaps, heap, k))
                            bar = load(scratch, slots + THRESHOLD, 1) - margin

    return body


def _group_kernel(signature: str, dim: int) -> Body:
    """Build the kernel that takes a group of queries at a time, from (groups, dim, GROUP_QUERIES) `queries`.

    The scores of six items for a whole group stay in registers. `scratch` is (shards, groups, 2, GROUP_QUERIES): room
    for one item's scores, and then each query's k-th best score so far.
    """
    feature_lanes = min(MAX_LANES, floor_power_of_two(dim))
    block_items = max(1, BLOCK_FLOATS // dim // TILE_ITEMS) * TILE_ITEMS

    def body(packed: int, start: int, stop: int) -> None:
        (
            queries, num_queries, items, bias, num_items, num_shards,
            exclude_offsets, exclude_items, scratch, scratch_bits, heaps, k, is_refused,
        ) = unpack(packed, signature)  # fmt: skip
        num_groups = (num_queries + GROUP_QUERIES - 1) // GROUP_QUERIES

        def bound_on_norm(values: Any, first: int, end: int) -> Any:
            """Return the norm of `values[first:end]` or a little more, since the last two loads may overlap."""
            squares = full(values, TINY_SQUARE, feature_lanes)
            for offset in range(first, end, feature_lanes):
                tile = load(values, min(offset, end - feature_lanes), feature_lanes)
                squares = squares + tile * tile
            return apply("sqrt", reduce_lanes("sum", squares))

        def update_heaps(scores: Any, item: int, block_end: int, shard: int, group: int) -> None:
            offset = (shard * num_groups + group) * 2 * GROUP_QUERIES
            if item < block_end and any_above(scores, load(scratch, offset + GROUP_QUERIES, GROUP_QUERIES)):
                store(scratch, offset, scores + 0.0)  # which turns -0 into 0, so that their keys tie
                first_heap = shard * num_queries + group * GROUP_QUERIES
                size = min(GROUP_QUERIES, num_queries - group * GROUP_QUERIES)
                _offer_to_group(scratch_bits, offset, item, first_heap, size, exclude_offsets, exclude_items, heaps, k)

        query_norm = bound_on_norm(queries, 0, num_groups * dim * GROUP_QUERIES)
        for shard in range(start, stop):
            shard_end = num_items * (shard + 1) // num_shards
            for block_start in range(num_items * shard // num_shards, shard_end, block_items):
                block_end = min(block_start + block_items, shard_end)
                largest = query_norm * bound_on_norm(items, block_start * dim, block_end * dim)
                if is_present(bias):
                    for item in range(block_start, block_end):
                        size = apply("fabs", load(bias, item, 1))
                        largest = largest + where(load(bias, item, 1), "==", -np.inf, 0.0, size)
                if not any_above(full(items, LARGEST_SCORE, 1), largest):
                    put(is_refused, 0, 1)
                    return

                for group in range(num_groups):
                    for item in range(block_start, block_end, TILE_ITEMS):
                        # Past the block's end, the last item is scored again and not offered.
                        item_1 = min(item + 1, block_end - 1)
                        item_2 = min(item + 2, block_end - 1)
                        item_3 = min(item + 3, block_end - 1)
                        item_4 = min(item + 4, block_end - 1)
                        item_5 = min(item + 5, block_end - 1)
                        zeros = full(items, 0.0, GROUP_QUERIES)
                        scores_0 = zeros + load(bias, item, 1)
                        scores_1 = zeros + load(bias, item_1, 1)
                        scores_2 = zeros + load(bias, item_2, 1)
                        scores_3 = zeros + load(bias, item_3, 1)
                        scores_4 = zeros + load(bias, item_4, 1)
                        scores_5 = zeros + load(bias, item_5, 1)
                        for feature in range(dim):
                            query_values = load(queries, (group * dim + feature) * GROUP_QUERIES, GROUP_QUERIES)
                            scores_0 = scores_0 + query_values * load(items, item * dim + feature, 1)
                            scores_1 = scores_1 + query_values * load(items, item_1 * dim + feature, 1)
                            scores_2 = scores_2 + query_values * load(items, item_2 * dim + feature, 1)
                            scores_3 = scores_3 + query_values * load(items, item_3 * dim + feature, 1)
                            scores_4 = scores_4 + query_values * load(items, item_4 * dim + feature, 1)
                            scores_5 = scores_5 + query_values * load(items, item_5 * dim + feature, 1)
                        update_heaps(scores_0, item, block_end, shard, group)
                        update_heaps(scores_1, item + 1, block_end, shard, group)
                        update_heaps(scores_2, item + 2, block_end, shard, group)
                        update_heaps(scores_3, item + 3, block_end, shard, group)
                        update_heaps(scores_4, item + 4, block_end, shard, group)
                        update_heaps(scores_5, item + 5, block_end, shard, group)

    return body


@register_jitable
def _offer_to_group(
    scratch_bits: Any, offset: int, item: int, first_heap: int, group_size: int,
    exclude_offsets: Any, exclude_items: Any, heaps: Any, k: int,
) -> None:  # fmt: skip
    """Offer an item's scores, which start at `scratch_bits[offset]`, to a group's heaps, and raise their thresholds."""
    for lane in range(group_size):
        threshold_offset = offset + GROUP_QUERIES + lane
        if sortable(at(scratch_bits, offset + lane)) > sortable(at(scratch_bits, threshold_offset)):
            heap = first_heap + lane
            offer_scores(scratch_bits, offset + lane, item, 1, heap, exclude_offsets, exclude_items, heaps, k)
            put(scratch_bits, threshold_offset, threshold_bits(heaps, heap, k))


def _in_groups(queries: Tensor, num_shards: int) -> tuple[Tensor, np.ndarray]:
    """Return the `queries` and the `scratch` that `_group_kernel` takes, given (num_queries, dim) queries."""
    num_queries, dim = queries.shape
    num_groups = ceil_div(num_queries, GROUP_QUERIES)
    padded = np.zeros((num_groups * GROUP_QUERIES, dim), np.float32)
    padded[:num_queries] = queries.numpy()
    groups = padded.reshape(num_groups, GROUP_QUERIES, dim).transpose(0, 2, 1).copy()
    scratch = np.full((num_shards, num_groups, 2, GROUP_QUERIES), -np.inf, np.float32)
    last_group_size = num_queries - (num_groups - 1) * GROUP_QUERIES
    scratch[:, -1, 1, last_group_size:] = np.inf  # no score passes the threshold of an idle lane
    return torch.from_numpy(groups), scratch


def search_once(
    queries: Tensor, items: Tensor, bias: Tensor | None, k: int, exclude: ItemLists
) -> tuple[Tensor, Tensor] | None:
    """Find for each query the k items with the highest `query · item + bias`, without building an index.

    Args:
        queries, items: (n, dim) and (num_items, dim) contiguous float32 vectors, which need not be finite.
        bias: (num_items,) contiguous float32, or None.
        k: from 1 to the number of items.
        exclude: for each query, the items that it must not get.

    Returns:
        float32 scores and int64 items, both (n, k) and best first. None if there are over `MAX_QUERIES` (256)
        queries or no features, or if a value is huge or not finite.
    """
    num_queries, dim = queries.shape
    if num_queries > MAX_QUERIES or not dim:
        return None
    num_shards = max(1, min(torch.get_num_threads(), num_queries * items.numel() // SHARD_WORK))
    heaps = np.full((num_shards, num_queries, k), EMPTY_KEY)
    if num_queries <= MAX_SINGLE_QUERIES:
        kernel = _single_kernel
        scratch = np.full((num_shards, num_queries, SCRATCH_FLOATS), -np.inf, np.float32)
    else:
        kernel = _group_kernel
        queries, scratch = _in_groups(queries, num_shards)
    offsets, excluded = exclude
    if num_shards > 1:  # each shard's heaps get a copy of the lists
        offsets = np.concatenate([offsets[:1], *(offsets[1:] + shard * len(excluded) for shard in range(num_shards))])
        excluded = np.concatenate([excluded] * num_shards)
    is_refused = np.zeros(1, np.int64)
    launch(
        kernel, (dim,), np.arange(num_shards + 1),
        queries, num_queries, items, bias, len(items), num_shards,
        *map(torch.from_numpy, (offsets, excluded, scratch, scratch.view(np.int32), heaps)), k,
        torch.from_numpy(is_refused),
    )  # fmt: skip
    if is_refused[0]:
        return None
    scores, best_items = best_of_heaps(heaps.transpose(1, 0, 2).reshape(num_queries, -1), k)
    return torch.from_numpy(scores), torch.from_numpy(best_items)
