"""The heap in which a search kernel keeps a query's k best items.

A score and its item are one int64 *key*. Its upper half is the float32 score as a sortable integer, and its lower half
is `MAX_ITEM - item`. So a larger key has a higher score or, in a tie, a lower item. A query's heap is k consecutive
keys of the tensor `heaps`, with the smallest first.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import register_jitable

from ops_ascend.backends.cpu.vector import at, put

LOWER_HALF = 2**32 - 1  # the mask of a key's lower 32 bits
MAX_ITEM = 2**32 - 1


@register_jitable
def sortable(bits: Any) -> Any:
    """Turn a float32's bits, as a signed integer, into an integer that sorts as the float does. It is its own inverse.

    A negative float's magnitude grows as the float falls, so all its bits but the sign are flipped.
    """
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


SORTABLE_MINUS_INF = sortable(int(np.float32(-np.inf).view(np.int32)))
EMPTY_KEY = (SORTABLE_MINUS_INF << 32) | LOWER_HALF  # fills a new heap. No item with a score of -inf beats it


@register_jitable
def _replace_smallest(heaps: Any, heap_start: int, k: int, key: int) -> None:
    """Put `key` in the place of a heap's smallest key, and sift it down."""
    parent = 0
    while 2 * parent + 1 < k:
        child = 2 * parent + 1
        if child + 1 < k and at(heaps, heap_start + child + 1) < at(heaps, heap_start + child):
            child += 1
        if at(heaps, heap_start + child) >= key:
            break
        put(heaps, heap_start + parent, at(heaps, heap_start + child))
        parent = child
    put(heaps, heap_start + parent, key)


@register_jitable
def offer_scores(
    score_bits: Any, offset: int, first_item: int, count: int,
    query: int, exclude_offsets: Any, exclude_items: Any, heaps: Any, k: int,
) -> None:  # fmt: skip
    """Update a query's k best items with `count` consecutive items, skipping those that are excluded for the query.

    Args:
        score_bits, offset: float32 scores viewed as int32, and the index of the first item's score in them.
        first_item, count: the id of the first item, and the number of items.
        query: the index of the query, which selects its heap and its excluded items.
        exclude_offsets, exclude_items: the excluded items in CSR form. Those of query q, in ascending order, are
            `exclude_items[exclude_offsets[q]:exclude_offsets[q + 1]]`.
        heaps: (num_queries, k) int64, changed in place. Each row is a min-heap of a query's best items so far. An
            entry has the score in its upper 32 bits and `MAX_ITEM - item` in its lower 32 bits.
        k: the number of items that a query keeps.
    """
    for lane in range(count):
        key = (sortable(at(score_bits, offset + lane)) << 32) | (MAX_ITEM - first_item - lane)
        if key > at(heaps, query * k):
            # Only an item that gets this far is looked up in the query's sorted exclusions, by bisection.
            item = first_item + lane
            low = at(exclude_offsets, query)
            high = at(exclude_offsets, query + 1)
            while low < high:
                middle = (low + high) // 2
                if at(exclude_items, middle) < item:
                    low = middle + 1
                else:
                    high = middle
            if low == at(exclude_offsets, query + 1) or at(exclude_items, low) != item:
                _replace_smallest(heaps, query * k, k, key)


@register_jitable
def threshold_bits(heaps: Any, heap: int, k: int) -> Any:
    """Return the float32 bits of the k-th best score in the heap number `heap`, which is -inf until that is full."""
    return sortable(max(at(heaps, heap * k) >> 32, SORTABLE_MINUS_INF))


def best_of_heaps(keys: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Decode the heaps that a top-k search filled into each query's k best scores and items.

    Args:
        keys: (num_queries, k or more) int64 heap entries, which are sorted in place. Each packs a score and an item
            so that a larger entry is a better item.
        k: how many items to return for each query.

    Returns:
        float32 scores and int64 items, both (num_queries, k) and best first. An unfilled entry gives -inf and -1.
    """
    keys.sort(1)
    best_keys = keys[:, : -k - 1 : -1]  # the last k, backwards
    scores = sortable(best_keys >> 32).astype(np.int32).view(np.float32)
    items = np.where(best_keys == EMPTY_KEY, -1, MAX_ITEM - (best_keys & LOWER_HALF))
    return scores, items
