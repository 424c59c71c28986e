"""Operations on vectors and tiles that are already in the Unified Buffer: types, masks and padding."""

import triton
import triton.language as tl


@triton.jit
def widened(values: tl.tensor) -> tl.tensor:
    """Convert values to the type that sums are kept in: float64 for float64, and else float32."""
    if values.dtype == tl.float64:
        result = values
    else:
        result = values.to(tl.float32)
    return result


@triton.jit
def filled(like: tl.tensor, value: tl.constexpr, LANES: tl.constexpr) -> tl.tensor:
    """Return a (LANES,) vector of `value`: float64 if the pointer `like` points to float64, and else float32."""
    if like.dtype.element_ty == tl.float64:
        result = tl.full((LANES,), value, tl.float64)
    else:
        result = tl.full((LANES,), value, tl.float32)
    return result


@triton.jit
def combine(lhs: tl.tensor, rhs: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    """Return `lhs OP rhs` element by element, where OP is "add", "sub", "div" or "mul".

    "dot" multiplies too, and leaves the sum to the caller.
    """
    if OP == "add":
        result = lhs + rhs
    elif OP == "sub":
        result = lhs - rhs
    elif OP == "div":
        result = lhs / rhs
    else:
        result = lhs * rhs
    return result


@triton.jit
def as_column(values: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    """Reshape (TILE,) values to (TILE, 1), so that they broadcast against a (TILE, LANES) block.

    If LANES is 1, such a block is (TILE,), and the values are returned as they are.
    """
    if LANES == 1:
        result = values
    else:
        result = values[:, None]
    return result


@triton.jit
def lanes_below(count: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    """Return the mask of the first `count` lanes. It becomes a DMA's length, and is the only mask a store may have."""
    return tl.arange(0, LANES) < tl.minimum(count, LANES).to(tl.int32)


@triton.jit
def _float_lane_indices(LANES: tl.constexpr) -> tl.tensor:
    """Return 0, 1, ... as floats. The vector unit compares floats, whereas integers would take a scalar loop."""
    return tl.arange(0, LANES).to(tl.float32)


@triton.jit
def lanes_between(start: tl.tensor, stop: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    """Return a (LANES,) boolean vector that is true at each index i with `start <= i < stop`.

    It is for `tl.where`, and not a mask for a load or a store.
    """
    low = tl.maximum(start, 0).to(tl.int32)
    high = tl.minimum(stop, LANES).to(tl.int32)
    return (_float_lane_indices(LANES) >= low.to(tl.float32)) & (_float_lane_indices(LANES) < high.to(tl.float32))


@triton.jit
def padded(vector: tl.tensor, count: tl.tensor, value: tl.constexpr, LANES: tl.constexpr) -> tl.tensor:
    """Return the (LANES,) vector with its elements from index `count` on replaced by `value`."""
    is_kept = _float_lane_indices(LANES) < tl.minimum(count, LANES).to(tl.int32).to(tl.float32)
    return tl.where(is_kept, vector, value)


@triton.jit
def one_if_positive(integers: tl.tensor) -> tl.tensor:
    """Return 1 for each positive integer and 0 for the others. It clamps, since comparing would take a scalar loop."""
    return tl.minimum(tl.maximum(integers, 0), 1)


@triton.jit
def kept(values: tl.tensor, keep: tl.tensor, REDUCE: tl.constexpr) -> tl.tensor:
    """Return `values` where `keep` is 1, and where it is 0 the identity: -inf for "max", inf for "min", and else 0.

    A float times 0 would keep a NaN, and `tl.where` takes five passes to spread a condition for each row over a block.
    So the floats' bits are multiplied as integers.

    Args:
        values: float32 or float64.
        keep: integers, 0 or 1, that broadcast against `values`.
        REDUCE: the name of the reduction that the result goes into.
    """
    # An infinity has all its exponent bits set and no fraction bits. These are those patterns as signed integers.
    if values.dtype == tl.float64:
        bits = values.to(tl.int64, bitcast=True)
        minus_inf_bits = -(2**52)
        plus_inf_bits = 2**63 - 2**52
    else:
        bits = values.to(tl.int32, bitcast=True)
        minus_inf_bits = -(2**23)
        plus_inf_bits = 2**31 - 2**23
    factor = keep.to(bits.dtype)
    bits *= factor
    if REDUCE == "max":
        bits += (1 - factor) * minus_inf_bits
    if REDUCE == "min":
        bits += (1 - factor) * plus_inf_bits
    return bits.to(values.dtype, bitcast=True)
