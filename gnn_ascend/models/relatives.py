"""What a node's relatives say about it: the items of its genre, its city or its series."""

from __future__ import annotations

import torch
from torch import Tensor

import ops_ascend as ops


def around_items(pairs: Tensor, num_items: int) -> ops.Graph:
    """The related `pairs` that have an item, both ways. Items are the ids from 0 to `num_items`, and keep them."""
    is_item = (pairs >= 0) & (pairs < num_items)
    pairs, is_item = pairs[is_item.any(1)], is_item[is_item.any(1)]
    others, numbers = pairs[~is_item].unique(return_inverse=True)
    pairs[~is_item], nodes = num_items + numbers, num_items + len(others)
    src, dst = torch.cat([pairs, pairs.flip(1)]).T
    return ops.Graph(src, dst, nodes, nodes)


def mean_of_relatives(relations: ops.Graph, values: Tensor, known: Tensor) -> Tensor:
    """For each node, the mean over its relations of their `known` members' values; 0 where there is none.

    A relation to a known node, such as a sequel, has that node as a member too. `known` is (nodes, 1), of 0 and 1.
    """
    members = torch.cat([values * known, known], 1)
    sums = members + ops.gspmm(relations, "copy_lhs", "sum", members)
    sums = ops.gspmm(relations, "copy_lhs", "sum", sums / sums[:, -1:].clamp(min=1))
    return sums[:, :-1] / sums[:, -1:].clamp(min=1)
