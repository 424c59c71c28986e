"""Random choices of edges: neighbour sampling, with and without weights, and the steps of random walks."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ops_ascend.backends.ascend.kernels.sampling import next_nodes, uniform_samples, weighted_samples
from ops_ascend.backends.ascend.launch import launch
from ops_ascend.backends.ascend.sizes import programs_for
from ops_ascend.backends.interception import interceptable
from ops_ascend.backends.shapes import best_variant
from ops_ascend.graph.adjacency import Adjacency

SAMPLE_LANES = (64, 512, 4096)  # a sampling kernel is compiled to hold up to this many samples of one node
WALKERS_PER_TILE = 64  # whose new nodes are stored together


@interceptable
def sample(adjacency: Adjacency, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    """Sample edges of each node, uniformly and without replacement.

    Raises ValueError if a node must draw over 4,096 samples from among more edges.

    Args:
        adjacency: the graph in CSR form, with each node's neighbours in its row.
        nodes: (n,) int64 nodes to sample for.
        offsets: (n + 1,) int64. Node k gets `offsets[k + 1] - offsets[k]` samples, which is the lower of its degree and
            a fan-out that all nodes share.
        total: `offsets[-1]`, which the caller already has on the host.
        key: the random seed, hashed to 64 bits by `counter.key_of`.

    Returns:
        (total,) int64 indices into `adjacency.columns`, with those of node k from `offsets[k]` on.
    """
    return _launch_sampling(uniform_samples, adjacency, nodes, offsets, total, key)


@interceptable
def sample_weighted(adjacency: Adjacency, ends: Tensor, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    """Sample each node's edges without replacement, each in proportion to its weight among those not yet drawn.

    Raises ValueError if a node must draw over 4,096 samples from among more edges.

    Args:
        adjacency: the graph in CSR form, with each node's neighbours in its row.
        ends: (num_edges,) int32, in CSR order: the running sum of the integer edge weights within each row, below 2^24.
        nodes: (n,) int64 nodes to sample for.
        offsets: (n + 1,) int64. Node k gets `offsets[k + 1] - offsets[k]` samples, which is the lower of its degree and
            a fan-out that all nodes share.
        total: `offsets[-1]`, which the caller already has on the host.
        key: the random seed, hashed to 64 bits by `counter.key_of`.

    Returns:
        (total,) int64 indices into `adjacency.columns`, with those of node k from `offsets[k]` on.
    """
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


@interceptable
def walk_step(adjacency: Adjacency, here: Tensor, step: int, key: int) -> Tensor:
    """Move each random walker from its node to a neighbour that is chosen uniformly.

    Args:
        adjacency: the graph in CSR form, with each node's neighbours in its row. It has at least one edge.
        here: (num_walkers,) int64 current nodes, with -1 for a walker that has stopped.
        step: how many steps the walk has taken so far, so that each step draws other random numbers.
        key: the random seed, hashed to 64 bits by `counter.key_of`.

    Returns:
        (num_walkers,) int64 nodes, with -1 for a walker that is at a dead end or had already stopped.
    """
    num_walkers = len(here)
    variant = best_variant(here.device, "sampling")
    programs = programs_for(here.device, variant, num_walkers)
    out = adjacency.columns.new_empty(num_walkers)
    args = (adjacency.indptr, adjacency.columns, here, out, num_walkers, step, key)
    launch(next_nodes, variant, programs, *args, TILE=WALKERS_PER_TILE if variant.tiled else 1)
    return out.long()
