"""Exact maximum inner product search, in bounded memory."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.choice import backend_for
from ops_ascend.backends.top_k import MOST_QUERIES, ItemLists
from ops_ascend.checks import as_count, as_features, check_device
from ops_ascend.graph.graph import Graph, check_graph
from ops_ascend.operators.autocast import follows_autocast
from ops_ascend.operators.transforms import uncompiled


@uncompiled
@follows_autocast("float32")
def topk_inner_product(
    queries: Tensor, items: Tensor, k: int, bias: Tensor | None = None, exclude: Graph | None = None
) -> tuple[Tensor, Tensor]:
    """For each query, the k items with the highest query·item + bias, best first. Ties go to the lower item.

    Args:
        queries: (n, dim) finite vectors.
        items: (m, dim) finite vectors.
        bias: (m,).
        exclude: a graph with an edge from an item to each query that may not get it.

    Returns:
        float32 scores, which have no gradient, and int64 items, each (n, min(k, m)). Where a query runs out of items
        they are -inf and -1. A query's result does not depend on the other queries.
    """
    index, queries = TopKIndex(items, bias), _vectors("queries", queries)
    if exclude is None:
        return index.search(queries, k)
    check_graph(exclude)
    if (exclude.num_src, exclude.num_dst) != (len(items), len(queries)):
        raise ValueError(f"exclude must have {len(items)} sources, the items, and {len(queries)} destinations")
    rows = exclude.to("cpu")._adjacency("dst")
    lists = ItemLists(rows.indptr.long().numpy(), rows.columns.long().numpy())
    return index.search(queries, k, lists._replace(items=lists.items[np.lexsort((lists.items, lists.rows()))]))


def _vectors(name: str, x: Tensor) -> Tensor:
    if not isinstance(x, Tensor) or x.dim() != 2 or not x.is_floating_point():
        raise TypeError(f"{name} must be a two-dimensional tensor of floats")
    x = x.detach().float()
    if not bool(x.sum().isfinite()):
        raise ValueError(f"{name} must be finite")
    return x


class TopKIndex:
    """Items that are checked and laid out once for many searches, on the back end in use. Threads may share it."""

    def __init__(self, items: Tensor, bias: Tensor | None = None) -> None:
        items = _vectors("items", items)
        bias = items.new_zeros(len(items)) if bias is None else as_features("bias", bias, len(items), "item", None)
        check_device("bias", bias, items.device)
        if bias.dim() != 1 or not bool((bias < torch.inf).all()):
            raise ValueError("bias must be one-dimensional, with no NaN and no +inf")
        (self.count, self.width), self.device = items.shape, items.device
        self._search = backend_for(items.device).search(items, bias.detach().float())

    def search(
        self,
        queries: Tensor,
        k: int,
        exclude: ItemLists | None = None,
        among: np.ndarray | None = None,
        batch_size: int = MOST_QUERIES,
    ) -> tuple[Tensor, Tensor]:
        """As `topk_inner_product`, for float32 queries that are known to be finite. Nothing waits for an accelerator.

        Args:
            exclude: each query's barred items.
            among: the only items that may be given.
            batch_size: at most that many queries' scores are held at a time.
        """
        check_device("queries", queries, self.device)
        count, k = queries.shape[0], min(as_count("k", k), self.count)
        if queries.shape != (count, self.width):
            raise ValueError(f"queries must have the items' width, {self.width}; got {tuple(queries.shape)}")
        if exclude is None:
            exclude = ItemLists(np.zeros(count + 1, np.int64), np.empty(0, np.int64))
        if not (k and count):
            return queries.new_empty(count, k), queries.new_empty(count, k, dtype=torch.int64)
        return self._search.best(queries, k, exclude, among, batch_size)
