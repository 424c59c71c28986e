"""Exact top-k inner product search for a few queries, straight on the items' rows, where an index would not pay.

A SIMD dot product, which adds in another order than `search.py`, first tells which items could reach a query's heap.
Only those are scored in the order of their features, so a score has the same bits as in `search.py`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import floor_power_of_two
from ops_ascend.backends.cpu.score_heap import EMPTY_KEY, SORTABLE_MINUS_INF, best_of_heaps, offer_scores, sortable
from ops_ascend.backends.cpu.vector import at, full, is_present, load, put, store, unpack
from ops_ascend.backends.cpu.vector_math import any_above, apply, multiply_add, reduce_lanes, where, zero_first
from ops_ascend.backends.top_k import ItemLists

MAX_QUERIES = 32  # for more, laying the items out in panels saves more than it costs
BLOCK_FLOATS = 2**12  # of items, which stay in the L1 cache while all queries pass over them
SHARD_WORK = 2**18  # the multiply-adds that are worth a thread of their own
MAX_LANES = 16
LARGEST_SCORE = 1e30  # beyond this bound on the scores, the rounding of the two orders cannot be compared
TINY_SQUARE = 1e-30  # is added to a squared norm, to cover the squares that underflow
# The slots of a heap's scratch space: a score on its way into the heap, and the k-th best score so far.
SCORE = 0
THRESHOLD = 1
SCRATCH_FLOATS = 16  # which fill a cache line, so that threads share none


def _scan_kernel(signature: str, dim: int) -> Body:
    """Build the kernel. Threads take shards of the items, and each shard has a heap for each query.

    It sets `is_refused[0]` if a vector or a bias is not finite, other than a bias of -inf, or if a score may overflow.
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
                            threshold = max(at(heaps, heap * k) >> 32, SORTABLE_MINUS_INF)
                            put(scratch_bits, slots + THRESHOLD, sortable(threshold))
                            bar = load(scratch, slots + THRESHOLD, 1) - margin

    return body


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
        float32 scores and int64 items, both (n, k) and best first. None if there are over `MAX_QUERIES` (32) queries
        or no features, or if a value is huge or not finite.
    """
    num_queries, dim = queries.shape
    if num_queries > MAX_QUERIES or not dim:
        return None
    num_shards = max(1, min(torch.get_num_threads(), num_queries * items.numel() // SHARD_WORK))
    heaps = np.full((num_shards, num_queries, k), EMPTY_KEY)
    scratch = np.full((num_shards, num_queries, SCRATCH_FLOATS), -np.inf, np.float32)
    offsets, excluded = exclude
    if num_shards > 1:  # each shard's heaps get a copy of the lists
        offsets = np.concatenate([offsets[:1], *(offsets[1:] + shard * len(excluded) for shard in range(num_shards))])
        excluded = np.concatenate([excluded] * num_shards)
    is_refused = np.zeros(1, np.int64)
    launch(
        _scan_kernel, (dim,), np.arange(num_shards + 1),
        queries, num_queries, items, bias, len(items), num_shards,
        *map(torch.from_numpy, (offsets, excluded, scratch, scratch.view(np.int32), heaps)), k,
        torch.from_numpy(is_refused),
    )  # fmt: skip
    if is_refused[0]:
        return None
    scores, best_items = best_of_heaps(heaps.transpose(1, 0, 2).reshape(num_queries, -1), k)
    return torch.from_numpy(scores), torch.from_numpy(best_items)
