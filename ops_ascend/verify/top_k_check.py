"""The check of one batch of top-k search on an accelerator against the CPU."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ops_ascend import devices
from ops_ascend.backends.top_k import ItemLists, queries_per_batch
from ops_ascend.operators.top_k import TopKIndex
from ops_ascend.parity import TOLERANCE
from ops_ascend.verify.agreement import difference

MAX_ITEM_VALUES = 2**26  # of a larger catalogue, only the first items take part


def top_k_difference(queries: Tensor, items: Tensor, k: int) -> str | None:
    """Find the best items for one batch of queries on their device, and describe any difference from the CPU's.

    Two items whose scores differ only by rounding may change places, so the scores are compared, and not the items.

    Args:
        queries: (num_queries, dim) finite vectors, of which the first batch is taken.
        items: (num_items, dim) finite vectors on the same device, at least two.
        k: how many items to find for each query.
    """
    items = items[: MAX_ITEM_VALUES // items.shape[1]].detach().float()
    queries = queries[: queries_per_batch(len(items))].detach().float()
    k = min(k, len(items) - 1)
    host_queries = queries.cpu()
    host_items = items.cpu()
    all_scores = host_queries @ host_items.T

    # Each query's best item is excluded, as a user's earlier items are.
    best_items = all_scores.argmax(1, keepdim=True)
    all_scores.scatter_(1, best_items, -torch.inf)
    excluded = ItemLists(np.arange(len(queries) + 1), best_items.view(-1).numpy())
    scores, found = (result.cpu() for result in TopKIndex(items).search(queries, k, excluded))
    if found.min() < 0 or found.max() >= len(items) or (found.sort(1).values.diff(dim=1) == 0).any():
        return "a query gets an item twice, or one that does not exist"

    precision = torch.float32 if devices.multiplies_in_float32(items.device) else torch.float16
    largest_scores = host_queries.norm(dim=1, keepdim=True) * host_items.norm(dim=1).max()
    allowed = TOLERANCE[precision] * largest_scores + torch.finfo(precision).smallest_normal
    scores_of_found = all_scores.gather(1, found)
    return difference(scores, all_scores.topk(k).values, allowed) or difference(scores, scores_of_found, allowed)
