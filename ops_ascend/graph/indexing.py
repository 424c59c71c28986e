"""Index arithmetic on ids that are known to be valid.

On an NPU these functions never wait for the device, and they avoid torch operators that run on its AI CPU: the slow
general-purpose cores that take, among others, integer sorts and sums of int64.
"""

from __future__ import annotations

import torch
from torch import Tensor

FLOAT32_EXACT_LIMIT = 2**24  # float32 holds every integer up to this one exactly


def offsets_of(counts: Tensor, max_total: int | None = None) -> Tensor:
    """Turn the lengths of consecutive segments into their offsets: [2, 0, 3] gives [0, 2, 2, 5].

    Args:
        counts: (n,) integer lengths.
        max_total: An upper bound on their sum, if one is known. If it fits in int32, an NPU sums in int32, which
            stays off its AI CPU.

    Returns:
        (n + 1,) offsets, always in the dtype of `counts`.
    """
    sum_dtype = counts.dtype
    if counts.device.type == "npu" and max_total is not None and max_total < 2**31:
        sum_dtype = torch.int32
    zero = counts.new_zeros(1, dtype=sum_dtype)
    return torch.cat([zero, counts.to(sum_dtype).cumsum(0, dtype=sum_dtype)]).to(counts.dtype)


def owners(offsets: Tensor, total: int) -> Tensor:
    """Return the index of the segment that holds each position: the offsets [0, 2, 2, 5] give [0, 0, 2, 2, 2].

    Args:
        offsets: (n + 1,) offsets of consecutive segments, as from `offsets_of`.
        total: The last offset. The caller gives it because reading it would wait for an accelerator.

    Returns:
        (total,) segment indices, in the dtype of `offsets`.
    """
    if offsets.device.type == "cpu":
        return torch.repeat_interleave(offsets.diff(), output_size=total)
    # A position's segment is the number of segments that end at or before it. `searchsorted` would find that on the
    # AI CPU, so count the ends at each position and take the running sum, in int32 if possible.
    ends = offsets[1:]
    sum_dtype = torch.int32 if len(ends) < 2**31 else torch.int64
    ends_at_position = ends.new_zeros(total + 1, dtype=sum_dtype)
    ends_at_position.index_add_(0, ends, torch.ones_like(ends, dtype=sum_dtype))
    return ends_at_position[:total].cumsum(0, dtype=sum_dtype).to(ends.dtype)


def assign(vector: Tensor, places: Tensor, value: float) -> Tensor:
    """Set `vector[places] = value` in place, for a 1-D `vector` and int64 indices `places`, and return `vector`."""
    if vector.device.type != "npu":
        return vector.index_fill_(0, places, value)
    # On an NPU `index_fill_` rewrites the whole vector, and each core scans all of `places`.
    return vector.index_put_((places,), vector.new_full((), value))


def stable_order(ids: Tensor, limit: int) -> Tensor:
    """Return the int64 indices that sort the 1-D `ids` in ascending order, keeping equal ids in their order.

    All ids must be below `limit`. If it is at most 2^24, an NPU sorts them as float32, which is exact and faster.
    """
    if ids.device.type == "npu" and limit <= FLOAT32_EXACT_LIMIT:
        ids = ids.float()  # integers would be sorted on the AI CPU
    return torch.sort(ids, stable=True).indices
