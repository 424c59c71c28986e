"""Random choices of edges: neighbour sampling, with and without weights, and the steps of random walks."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ops_ascend.backends.ascend.kernels.sampling import next_nodes, uniform_samples, weighted_samples
from ops_ascend.backends.ascend.launch import launch, programs_for
from ops_ascend.backends.shapes import best_variant
from ops_ascend.graph.adjacency import Adjacency

SAMPLE_LANES = (64, 512, 4096)  # a sampling kernel is compiled to hold up to this many samples of one node
WALKERS_PER_TILE = 64  # whose new nodes are stored together


def sample(adjacency: Adjacency, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    """Return (total,) positions, sampled uniformly from each node's row; see `Backend.sample`."""
    return _launch_sampling(uniform_samples, adjacency, nodes, offsets, total, key)


def sample_weighted(adjacency: Adjacency, ends: Tensor, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    """Return (total,) positions, sampled by weight from each node's row; see `Backend.sample_weighted`."""
    longest = adjacency.longest if adjacency.longest else adjacency.num_edges
    bisection_steps = longest.bit_length()
    return _launch_sampling(weighted_samples, adjacency, nodes, offsets, total, key, ends, bisection_steps)


def _launch_sampling(
    kernel: Any, adjacency: Adjacency, nodes: Tensor, offsets: Tensor, total: int, key: int, *weight_arguments: Any
) -> Tensor:
    """Run either sampling kernel, and return its int64 positions. Finding the fan-out waits for the device."""
    if not total:
        return nodes.new_empty(0)
    # A node that keeps all its edges holds no samples in the kernel, so it may have any number.
    counts = offsets.diff()
    must_draw = counts < adjacency.degrees().index_select(0, nodes)
    fanout = int((counts * must_draw).max())
    if fanout > SAMPLE_LANES[-1]:
        raise ValueError(
            f"fanout must be -1 or at most {SAMPLE_LANES[-1]} on {nodes.device}; sample on the CPU for more"
        )
    lanes = next(lanes for lanes in SAMPLE_LANES if lanes >= fanout)

    variant = best_variant(nodes.device, "sampling")
    programs = min(len(nodes), programs_for(nodes.device, variant, total))
    # The kernel works in the graph's index type, since vector work in int64 becomes scalar loops.
    out = adjacency.indptr.new_empty(total)
    args = (adjacency.indptr, nodes, offsets, out, len(nodes), key, *weight_arguments)
    launch(kernel, variant, programs, *args, LANES=lanes, TILED=variant.tiled)
    return out.long()


def walk_step(adjacency: Adjacency, here: Tensor, step: int, key: int) -> Tensor:
    """Move each walker from its node in `here` to a random neighbour, or to -1; see `Backend.walk_step`."""
    num_walkers = len(here)
    variant = best_variant(here.device, "sampling")
    programs = programs_for(here.device, variant, num_walkers)
    out = adjacency.columns.new_empty(num_walkers)
    args = (adjacency.indptr, adjacency.columns, here, out, num_walkers, step, key)
    launch(next_nodes, variant, programs, *args, TILE=WALKERS_PER_TILE if variant.tiled else 1)
    return out.long()
