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
from ops_ascend.operators.autograd import materialize
from ops_ascend.operators.transforms import exclude_from_compile


@exclude_from_compile
@follows_autocast("float32")
def topk_inner_product(
    queries: Tensor, items: Tensor, k: int, bias: Tensor | None = None, exclude: Graph | None = None
) -> tuple[Tensor, Tensor]:
    """Find each query's k highest-scoring items, exactly and in bounded memory.

        score[q, i] = queries[q] · items[i] + bias[i]

    Ties go to the item with the lower index. A query's result does not depend on the other queries.

    Args:
        queries: (num_queries, dim) finite vectors.
        items: (num_items, dim) finite vectors.
        k: How many items to return for each query.
        bias: (num_items,) a term for each item, which may be -inf. None stands for zeros.
        exclude: A graph with `num_items` sources and `num_queries` destinations. An edge i -> q keeps item i out of
            query q's result.

    Returns:
        The float32 scores, which have no gradient, and the int64 item indices. Each is
        (num_queries, min(k, num_items)), best first. Where a query runs out of items they are -inf and -1.

    Raises:
        ValueError: If a vector is not finite, `bias` holds NaN or +inf, or the shapes do not agree.
    """
    items = _as_vectors("items", items)
    queries = _as_vectors("queries", queries)
    _check_queries(queries, items.shape[1], items.device)
    bias = _as_bias(bias, items)
    k = min(as_count("k", k), len(items))
    if exclude is None:
        excluded = _no_items(len(queries))
    else:
        check_graph(exclude)
        if (exclude.num_src, exclude.num_dst) != (len(items), len(queries)):
            raise ValueError(f"exclude must have {len(items)} sources, the items, and {len(queries)} destinations")
        excluded = _excluded_items(exclude)

    if k and len(queries):  # a few queries do not repay an index, nor a pass that only checks the values
        best = backend_for(items.device).search_once(
            materialize(queries), materialize(items), materialize(bias), k, excluded
        )
        if best is not None:
            return best
    index = TopKIndex(items, bias)
    _require_finite("queries", queries)
    return index.search(queries, k, excluded)


def _no_items(num_queries: int) -> ItemLists:
    return ItemLists(np.zeros(num_queries + 1, np.int64), np.empty(0, np.int64))


def _excluded_items(exclude: Graph) -> ItemLists:
    """Convert a graph from items to queries into each query's items, in rising order."""
    by_query = exclude.to("cpu")._adjacency("dst")
    unsorted = ItemLists(by_query.indptr.long().numpy(), by_query.columns.long().numpy())
    order = np.lexsort((unsorted.items, unsorted.rows()))  # by query, then by item
    return ItemLists(unsorted.offsets, unsorted.items[order])


def _as_vectors(name: str, x: Tensor) -> Tensor:
    """Check that `x` is a 2-D tensor of floats, and return it detached and in float32."""
    if not isinstance(x, Tensor) or x.dim() != 2 or not x.is_floating_point():
        raise TypeError(f"{name} must be a two-dimensional tensor of floats")
    return x.detach().float()


def _require_finite(name: str, x: Tensor) -> None:
    if not bool(x.sum().isfinite()):  # any NaN or infinity shows in the sum
        raise ValueError(f"{name} must be finite")


def _as_bias(bias: Tensor | None, items: Tensor) -> Tensor | None:
    """Check that `bias` is None or has a float for each of the items, and return it detached and in float32."""
    if bias is None:
        return None
    bias = as_features("bias", bias, len(items), "item", items.device)
    if bias.dim() != 1:
        raise ValueError("bias must be one-dimensional")
    return bias.detach().float()


def _check_queries(queries: Tensor, dim: int, device: torch.device) -> None:
    check_device("queries", queries, device)
    if queries.shape[1:] != (dim,):
        raise ValueError(f"queries must have the items' width, {dim}; got {tuple(queries.shape)}")


class TopKIndex:
    """An index of item vectors, whose `search` finds the exact k items with the largest `query · item + bias`.

    The vectors are checked and laid out once, for all searches. It keeps the back end that is in use when it is built.
    Threads may share it.

    Args:
        items: (num_items, dim) finite vectors.
        bias: (num_items,) a term that is added to each item's score, and may be -inf. None stands for zeros.
    """

    def __init__(self, items: Tensor, bias: Tensor | None = None) -> None:
        items = _as_vectors("items", items)
        _require_finite("items", items)
        self.num_items, self.dim = items.shape
        self.device = items.device
        bias = _as_bias(bias, items)
        if bias is None:
            bias = items.new_zeros(self.num_items)
        if not bool((bias < torch.inf).all()):
            raise ValueError("bias must have no NaN and no +inf")
        self._search = backend_for(self.device).search(items, bias)

    def search(
        self,
        queries: Tensor,
        k: int,
        exclude: ItemLists | None = None,
        among: np.ndarray | None = None,
        batch_size: int = MOST_QUERIES,
    ) -> tuple[Tensor, Tensor]:
        """Find each query's k items with the largest `query · item + bias`, without waiting for an accelerator.

        Args:
            queries: (num_queries, dim) float32 vectors. The caller must know that they are finite.
            k: How many items to return for each query.
            exclude: For each query, the items that it must not get.
            among: The indices of the only items that may be returned. None allows all.
            batch_size: The most queries whose scores are held at a time.

        Returns:
            The float32 scores and the int64 item indices, each (num_queries, min(k, num_items)), best first. Where a
            query runs out of items they are -inf and -1.
        """
        _check_queries(queries, self.dim, self.device)
        num_queries = queries.shape[0]
        k = min(as_count("k", k), self.num_items)
        if k == 0 or num_queries == 0:
            return queries.new_empty(num_queries, k), queries.new_empty(num_queries, k, dtype=torch.int64)
        if exclude is None:
            exclude = _no_items(num_queries)
        return self._search.best(queries, k, exclude, among, batch_size)
