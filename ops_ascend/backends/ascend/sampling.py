"""Sampling, renumbering and walks."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.ascend.kernels.sampling import next_nodes, pick_positions, pick_weighted
from ops_ascend.backends.ascend.launch import launch, programs_for
from ops_ascend.backends.shapes import best_variant
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.graph.indexing import assign, stable_order

SLOTS = (64, 512, 4096)  # the picks of one node that a kernel is compiled to hold
WALKERS = 64  # whose steps are stored together


def sample(adjacency: Adjacency, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    return _picks(pick_positions, adjacency, nodes, offsets, total, key)


def sample_weighted(adjacency: Adjacency, ends: Tensor, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    halvings = (adjacency.longest or adjacency.num_edges).bit_length()
    return _picks(pick_weighted, adjacency, nodes, offsets, total, key, ends, halvings)


def _picks(kernel: Any, adjacency: Adjacency, nodes: Tensor, offsets: Tensor, total: int, *rest: Any) -> Tensor:
    if not total:
        return nodes.new_empty(0)
    counts = offsets.diff()
    fanout = int((counts * (counts < adjacency.degrees().index_select(0, nodes))).max())
    if fanout > SLOTS[-1]:
        raise ValueError(f"fanout must be -1 or at most {SLOTS[-1]} on {nodes.device}; sample on the CPU for more")
    slots = next(size for size in SLOTS if size >= fanout)
    shape, out = best_variant(nodes.device, "sampling"), adjacency.indptr.new_empty(total)
    programs = min(len(nodes), programs_for(nodes.device, shape, total))
    args = adjacency.indptr, nodes, offsets, out, len(nodes), *rest
    launch(kernel, shape, programs, *args, SLOTS=slots, TILED=shape.tiled)
    return out.long()


def reindex(nodes: Tensor, neighbors: Tensor, table: Tensor | None) -> tuple[Tensor, Tensor]:
    """torch's native operators suffice. Equal ids get one label, and a stable sort finds where each label is first."""
    ids = torch.cat([nodes, neighbors])
    if not len(neighbors):
        return neighbors.clone(), ids
    places = torch.arange(len(ids), device=ids.device)
    if table is None:
        labels = torch.unique(ids, return_inverse=True)[1]
    else:
        labels = table.index_put_((ids,), places.int()).index_select(0, ids).long()  # whichever write lands
        assign(table, ids, -1)
    order = stable_order(labels, len(ids))
    grouped = labels.index_select(0, order)
    leads = grouped != torch.cat([grouped.new_full((1,), -1), grouped[:-1]])
    # There are fewer than 2^31 ids, and sums of int64 would run on an NPU's slow AI CPU.
    firsts = (
        torch.zeros_like(order, dtype=torch.int32).index_add_(0, grouped, order.int() * leads).index_select(0, labels)
    )
    numbered = (firsts == places) | (places < len(nodes))
    src = (numbered.int().cumsum(0, dtype=torch.int32) - 1).index_select(0, firsts[len(nodes) :])
    return src, ids.masked_select(numbered)


def walk_step(adjacency: Adjacency, here: Tensor, step: int, key: int) -> Tensor:
    shape, there = best_variant(here.device, "sampling"), adjacency.columns.new_empty(len(here))
    args = adjacency.indptr, adjacency.columns, here, there, len(here), step, key
    launch(next_nodes, shape, programs_for(here.device, shape, len(here)), *args, TILE=WALKERS if shape.tiled else 1)
    return there.long()
