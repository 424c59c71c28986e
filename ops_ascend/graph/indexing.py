"""Index arithmetic on ids that are known to be valid, from operators that are native and never wait on an NPU."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

EXACT_FLOATS = 2**24


def offsets_of(counts: Tensor, most: int | None = None) -> Tensor:
    """0, then the running sums. An NPU sums int64 on its slow AI CPU, so it gets int32 if the `most` in all fits."""
    kind = torch.int32 if counts.device.type == "npu" and most is not None and most < 2**31 else counts.dtype
    return torch.cat([counts.new_zeros(1, dtype=kind), counts.to(kind).cumsum(0, dtype=kind)]).to(counts.dtype)


def owners(offsets: Tensor, total: int) -> Tensor:
    """For each position below `total`, the range between two `offsets` that holds it."""
    if offsets.device.type == "cpu":
        return torch.repeat_interleave(offsets.diff(), output_size=total)
    ends = offsets[1:]  # `searchsorted` would run on an NPU's slow AI CPU
    kind = torch.int32 if len(ends) < 2**31 else torch.int64  # and so would sums of int64
    starts = ends.new_zeros(total + 1, dtype=kind).index_add_(0, ends, torch.ones_like(ends, dtype=kind))
    return starts[:total].cumsum(0, dtype=kind).to(ends.dtype)


def assign(vector: Tensor, places: Tensor, value: float) -> Tensor:
    """vector[places] = value, and the vector. On an NPU `index_fill_` rewrites it all, and each core scans `places`."""
    if vector.device.type != "npu":
        return vector.index_fill_(0, places, value)
    return vector.index_put_((places,), vector.new_full((), value))


def stable_order(ids: Tensor, limit: int) -> Tensor:
    """A stable argsort of ids below `limit`. An NPU sorts integers slowly, so it gets floats where they are exact."""
    keys = ids.float() if ids.device.type == "npu" and limit <= EXACT_FLOATS else ids
    return torch.sort(keys, stable=True).indices


@contextmanager
def lasting() -> Iterator[None]:
    """For tensors that a graph keeps. They must outlive an inference mode or a transform of `torch.func`."""
    with torch._C._DisableFuncTorch(), torch.inference_mode(False):
        yield


def bare(ids: Tensor) -> Tensor:
    """Without the wrappers that `torch.func` puts on a tensor, which hide its memory."""
    return torch.func.debug_unwrap(ids)
