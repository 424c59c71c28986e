"""Random choices of edges. Each is a chain of dependent single loads, so it is the scalar unit's work."""

import triton
import triton.language as tl

from .tiles import at, lanes_below, share_of


@triton.jit
def _mix(z: tl.tensor, position: tl.tensor) -> tl.tensor:
    z = z + tl.cast(position, tl.int64) * -7046029254386353131
    z = (z ^ ((z >> 30) & 0x3FFFFFFFF)) * -4658895280553007687
    z = (z ^ ((z >> 27) & 0x1FFFFFFFFF)) * -7723592293110705685
    return z ^ ((z >> 31) & 0x1FFFFFFFF)


@triton.jit
def _draw(key: tl.tensor, item: tl.tensor, step: tl.tensor, limit: tl.tensor) -> tl.tensor:
    """`ops_ascend.backends.counter.draw`, on int64 scalars."""
    return (_mix(_mix(key, item), step) & 0x7FFFFFFFFFFFFFFF) % limit


@triton.jit
def _pick_all(
    out: tl.tensor, first: tl.tensor, begin: tl.tensor, wanted: tl.tensor, SLOTS: tl.constexpr, TILED: tl.constexpr
) -> None:
    slot = tl.arange(0, SLOTS)
    if TILED:
        for k in range(0, wanted, SLOTS):
            whole = (begin + k).to(out.dtype.element_ty) + slot
            tl.store(out + first + k + slot, whole, mask=lanes_below(wanted - k, SLOTS))
    else:
        for k in range(wanted):
            tl.store(out + first + k, (begin + k).to(out.dtype.element_ty))


@triton.jit(do_not_specialize=["count", "key"])
def pick_positions(
    indptr: tl.tensor, nodes: tl.tensor, offsets: tl.tensor, out: tl.tensor, count: tl.int64, key: tl.int64,
    SLOTS: tl.constexpr, TILED: tl.constexpr,
) -> None:  # fmt: skip
    """Programs take equal ranges of nodes. Floyd's algorithm keeps a node's picks in the Unified Buffer.

    TILED stores them with one DMA, not one each.
    """
    start, stop = share_of(count)
    slot = tl.arange(0, SLOTS)
    for place in range(start, stop):
        begin, first = at(indptr, at(nodes, place)), at(offsets, place)
        degree, wanted = at(indptr, at(nodes, place) + 1) - begin, at(offsets, place + 1) - first
        if wanted == degree:
            _pick_all(out, first, begin, wanted, SLOTS, TILED)
        else:
            picks = tl.full((SLOTS,), -1, indptr.dtype.element_ty)
            for k in range(wanted):
                top = degree - wanted + k
                pick = _draw(key, place, k, top + 1)
                taken = tl.max(tl.where(picks == pick.to(picks.dtype), 1.0, 0.0), 0)
                if taken > 0:
                    pick = top
                picks = tl.where(slot == tl.cast(k, tl.int32), pick.to(picks.dtype), picks)
                if not TILED:
                    tl.store(out + first + k, (begin + pick).to(out.dtype.element_ty))
            if TILED:
                tl.store(out + first + slot, picks + begin.to(picks.dtype), mask=lanes_below(wanted, SLOTS))


@triton.jit(do_not_specialize=["count", "halvings", "key"])
def pick_weighted(
    indptr: tl.tensor, nodes: tl.tensor, offsets: tl.tensor, out: tl.tensor, count: tl.int64, key: tl.int64,
    ends: tl.tensor, halvings: tl.int64, SLOTS: tl.constexpr, TILED: tl.constexpr,
) -> None:  # fmt: skip
    """As `pick_positions`, by the method of `Backend.sample_weighted`.

    The taken stretches stay in the Unified Buffer as floats, which hold whole numbers below 2^24 exactly.
    """
    start, stop = share_of(count)
    slot = tl.arange(0, SLOTS)
    for place in range(start, stop):
        begin, first = at(indptr, at(nodes, place)), at(offsets, place)
        degree, wanted = at(indptr, at(nodes, place) + 1) - begin, at(offsets, place + 1) - first
        if wanted == degree:
            _pick_all(out, first, begin, wanted, SLOTS, TILED)
        else:
            picks = tl.full((SLOTS,), -1, indptr.dtype.element_ty)
            marks, sizes = tl.full((SLOTS,), 0, tl.float32), tl.full((SLOTS,), 0, tl.float32)
            left = at(ends, begin + degree - 1)
            for k in range(wanted):
                drawn = _draw(key, place, k, left)
                before = marks <= drawn.to(tl.float32)
                shift = tl.sum(tl.where(before, sizes, 0.0), 0).to(tl.int64)
                low, high, below = begin, begin + degree - 1, degree * 0
                for _ in range(halvings):
                    middle = (low + high) >> 1
                    reached = at(ends, middle)
                    if reached > drawn + shift:
                        high = middle
                    else:
                        low, below = middle + 1, reached
                size, here = at(ends, low) - below, slot == tl.cast(k, tl.int32)
                marks = tl.where(before, marks, marks - size.to(tl.float32))
                marks = tl.where(here, (below - shift).to(tl.float32), marks)
                sizes = tl.where(here, size.to(tl.float32), sizes)
                picks = tl.where(here, low.to(picks.dtype), picks)
                left -= size
                if not TILED:
                    tl.store(out + first + k, low.to(out.dtype.element_ty))
            if TILED:
                tl.store(out + first + slot, picks, mask=lanes_below(wanted, SLOTS))


@triton.jit
def _next_node(
    indptr: tl.tensor, columns: tl.tensor, node: tl.tensor, walker: tl.tensor, step: tl.tensor, key: tl.tensor
) -> tl.tensor:
    if node >= 0:
        begin = at(indptr, node)
        degree = at(indptr, node + 1) - begin
        node = degree * 0 - 1
        if degree > 0:
            node = at(columns, begin + _draw(key, walker, step, degree))
    return node


@triton.jit(do_not_specialize=["count", "step", "key"])
def next_nodes(
    indptr: tl.tensor, columns: tl.tensor, here: tl.tensor, out: tl.tensor, count: tl.int64, step: tl.int64,
    key: tl.int64, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Programs take equal ranges of walkers, and move each one step. TILE results leave in one DMA."""
    start, stop = share_of(count)
    slot = tl.arange(0, TILE)
    for first in range(start, stop, TILE):
        if TILE == 1:
            tl.store(
                out + first, _next_node(indptr, columns, at(here, first), first, step, key).to(out.dtype.element_ty)
            )
        else:
            nodes = tl.full((TILE,), -1, out.dtype.element_ty)
            for walker in range(first, tl.minimum(first + TILE, stop)):
                node = _next_node(indptr, columns, at(here, walker), walker, step, key)
                nodes = tl.where(slot == tl.cast(walker - first, tl.int32), node.to(nodes.dtype), nodes)
            tl.store(out + first + slot, nodes, mask=lanes_below(stop - first, TILE))
