"""Random choices of edges: neighbour sampling, with and without weights, and the steps of random walks.

Each choice is a chain of dependent single loads, so it is the scalar unit's work. The tiled variants differ from the
plain ones only in collecting results in the Unified Buffer, to store them with one DMA and not one each.
"""

import triton
import triton.language as tl

from .scalars import at, program_range
from .tiles import lanes_below


@triton.jit
def _mix(z: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Advance SplitMix64's state by `count`, and mix it. `backends/counter.py` explains the constants and masks."""
    z = z + tl.cast(count, tl.int64) * -7046029254386353131
    z = (z ^ ((z >> 30) & 0x3FFFFFFFF)) * -4658895280553007687
    z = (z ^ ((z >> 27) & 0x1FFFFFFFFF)) * -7723592293110705685
    return z ^ ((z >> 31) & 0x1FFFFFFFF)


@triton.jit
def _draw(key: tl.tensor, item: tl.tensor, step: tl.tensor, limit: tl.tensor) -> tl.tensor:
    """Return the same integer in [0, limit) as `ops_ascend.backends.counter.draw`, for int64 scalars."""
    return (_mix(_mix(key, item), step) & 0x7FFFFFFFFFFFFFFF) % limit


@triton.jit
def _store_all_positions(
    out: tl.tensor, out_start: tl.tensor, begin: tl.tensor, count: tl.tensor, LANES: tl.constexpr, TILED: tl.constexpr
) -> None:
    """Store `begin`, `begin + 1`, ... for a node that keeps all its `count` edges, which may be more than LANES."""
    lane = tl.arange(0, LANES)
    if TILED:
        for k in range(0, count, LANES):
            positions = (begin + k).to(out.dtype.element_ty) + lane
            tl.store(out + out_start + k + lane, positions, mask=lanes_below(count - k, LANES))
    else:
        for k in range(count):
            tl.store(out + out_start + k, (begin + k).to(out.dtype.element_ty))


@triton.jit(do_not_specialize=["num_nodes", "key"])
def uniform_samples(
    indptr: tl.tensor, nodes: tl.tensor, offsets: tl.tensor, out: tl.tensor, num_nodes: tl.int64, key: tl.int64,
    LANES: tl.constexpr, TILED: tl.constexpr,
) -> None:  # fmt: skip
    """Sample each node's edges uniformly without replacement, and write their CSR indices to `out`.

    It uses Floyd's algorithm, as `reference.sampling.sample` does. Programs take equal ranges of nodes, and a node's
    samples stay in the Unified Buffer (the core's local memory).

    Args:
        indptr: the graph's CSR row offsets.
        nodes: (num_nodes,) the nodes to sample for.
        offsets: (num_nodes + 1,). Node k's samples go to `out[offsets[k]:offsets[k + 1]]`.
        key: the 64-bit random seed.
        LANES: the length of the vector that holds one node's samples, at least the fan-out.
        TILED: whether a node's samples are stored together, and not one by one.
    """
    start, stop = program_range(num_nodes)
    lane = tl.arange(0, LANES)
    for index in range(start, stop):
        begin = at(indptr, at(nodes, index))
        out_start = at(offsets, index)
        degree = at(indptr, at(nodes, index) + 1) - begin
        count = at(offsets, index + 1) - out_start
        if count == degree:
            _store_all_positions(out, out_start, begin, count, LANES, TILED)
        else:
            samples = tl.full((LANES,), -1, indptr.dtype.element_ty)  # counted from the start of the row
            for k in range(count):
                top = degree - count + k
                sample = _draw(key, index, k, top + 1)
                is_taken = tl.max(tl.where(samples == sample.to(samples.dtype), 1.0, 0.0), 0)
                if is_taken > 0:
                    sample = top
                samples = tl.where(lane == tl.cast(k, tl.int32), sample.to(samples.dtype), samples)
                if not TILED:
                    tl.store(out + out_start + k, (begin + sample).to(out.dtype.element_ty))
            if TILED:
                tl.store(out + out_start + lane, samples + begin.to(samples.dtype), mask=lanes_below(count, LANES))


@triton.jit(do_not_specialize=["num_nodes", "bisection_steps", "key"])
def weighted_samples(
    indptr: tl.tensor, nodes: tl.tensor, offsets: tl.tensor, out: tl.tensor, num_nodes: tl.int64, key: tl.int64,
    ends: tl.tensor, bisection_steps: tl.int64, LANES: tl.constexpr, TILED: tl.constexpr,
) -> None:  # fmt: skip
    """Sample each node's edges by weight without replacement, and write their CSR indices to `out`.

    `backends/weighted_sampling.py` explains the method. Programs take equal ranges of nodes. A node's samples stay in
    the Unified Buffer (the core's local memory), and so do the intervals of weight that they remove from later draws.
    The intervals are floats, which the vector unit compares, and which are exact below 2^24.

    Args:
        indptr: the graph's CSR row offsets.
        nodes: (num_nodes,) the nodes to sample for.
        offsets: (num_nodes + 1,). Node k's samples go to `out[offsets[k]:offsets[k + 1]]`.
        key: the 64-bit random seed.
        LANES: the length of the vector that holds one node's samples, at least the fan-out.
        TILED: whether a node's samples are stored together, and not one by one.
        ends: (num_edges,) int32, in CSR order: the running sum of the integer edge weights within each row, below 2^24.
        bisection_steps: at least the bit length of the highest degree.
    """
    start, stop = program_range(num_nodes)
    lane = tl.arange(0, LANES)
    for index in range(start, stop):
        begin = at(indptr, at(nodes, index))
        out_start = at(offsets, index)
        degree = at(indptr, at(nodes, index) + 1) - begin
        count = at(offsets, index + 1) - out_start
        if count == degree:
            _store_all_positions(out, out_start, begin, count, LANES, TILED)
        else:
            positions = tl.full((LANES,), -1, indptr.dtype.element_ty)
            cut_points = tl.full((LANES,), 0, tl.float32)
            cut_lengths = tl.full((LANES,), 0, tl.float32)
            weight_left = at(ends, begin + degree - 1)
            for k in range(count):
                point = _draw(key, index, k, weight_left)
                cut_before = cut_points <= point.to(tl.float32)
                shift = tl.sum(tl.where(cut_before, cut_lengths, 0.0), 0).to(tl.int64)

                # Bisect for the edge that owns the shifted point. Further steps change nothing once it is found.
                low = begin
                high = begin + degree - 1
                interval_start = degree * 0
                for _ in range(bisection_steps):
                    middle = (low + high) >> 1
                    middle_end = at(ends, middle)
                    if middle_end > point + shift:
                        high = middle
                    else:
                        low = middle + 1
                        interval_start = middle_end

                # Cut its interval out, which moves the later cuts down, and record it in lane k.
                length = at(ends, low) - interval_start
                is_lane_k = lane == tl.cast(k, tl.int32)
                cut_points = tl.where(cut_before, cut_points, cut_points - length.to(tl.float32))
                cut_points = tl.where(is_lane_k, (interval_start - shift).to(tl.float32), cut_points)
                cut_lengths = tl.where(is_lane_k, length.to(tl.float32), cut_lengths)
                positions = tl.where(is_lane_k, low.to(positions.dtype), positions)
                weight_left -= length
                if not TILED:
                    tl.store(out + out_start + k, low.to(out.dtype.element_ty))
            if TILED:
                tl.store(out + out_start + lane, positions, mask=lanes_below(count, LANES))


@triton.jit
def _next_node(
    indptr: tl.tensor, columns: tl.tensor, node: tl.tensor, walker: tl.tensor, step: tl.tensor, key: tl.tensor
) -> tl.tensor:
    """Return a random neighbour of `node`, or -1 if it has none or is -1 itself."""
    if node >= 0:
        begin = at(indptr, node)
        degree = at(indptr, node + 1) - begin
        node = degree * 0 - 1  # -1, as an int64
        if degree > 0:
            node = at(columns, begin + _draw(key, walker, step, degree))
    return node


@triton.jit(do_not_specialize=["num_walkers", "step", "key"])
def next_nodes(
    indptr: tl.tensor, columns: tl.tensor, current_nodes: tl.tensor, out: tl.tensor, num_walkers: tl.int64,
    step: tl.int64, key: tl.int64, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Move each random walker to a uniformly chosen neighbour, and write its new node to `out`.

    Programs take equal ranges of walkers. The results of TILE walkers collect in the Unified Buffer
    (the core's local memory), and are stored together.

    Args:
        indptr, columns: the graph in CSR form.
        current_nodes, out: (num_walkers,). A walker that is at -1 or has no neighbour gets -1.
        step: how many steps the walk has taken so far, so that each step draws other random numbers.
        key: the 64-bit random seed.
    """
    start, stop = program_range(num_walkers)
    lane = tl.arange(0, TILE)
    for first in range(start, stop, TILE):
        if TILE == 1:
            target = out + first
            node = _next_node(indptr, columns, at(current_nodes, first), first, step, key)
            tl.store(target, node.to(out.dtype.element_ty))
        else:
            nodes = tl.full((TILE,), -1, out.dtype.element_ty)
            for walker in range(first, tl.minimum(first + TILE, stop)):
                node = _next_node(indptr, columns, at(current_nodes, walker), walker, step, key)
                nodes = tl.where(lane == tl.cast(walker - first, tl.int32), node.to(nodes.dtype), nodes)
            tl.store(out + first + lane, nodes, mask=lanes_below(stop - first, TILE))
