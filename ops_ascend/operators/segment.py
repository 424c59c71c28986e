"""Reduce consecutive rows."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ops_ascend.checks import as_features, as_lengths, check_choice
from ops_ascend.graph.graph import Graph, index_dtype
from ops_ascend.graph.indexing import offsets_of
from ops_ascend.operators.spmm import REDUCERS, gspmm, zero_empty_rows
from ops_ascend.operators.transforms import uncompiled
from ops_ascend.runtime.transfer import upload


@uncompiled
def segment_reduce(seglen: Any, value: Tensor, reducer: str = "sum") -> Tensor:
    """out[s] = "sum", "mean", "max" or "min" of the next seglen[s] rows of `value`, as `dgl.ops.segment_reduce`.

    An empty segment gives 0. `seglen` may stay on the CPU, where checking it does not stall an accelerator.
    """
    check_choice("reducer", reducer, REDUCERS)
    seglen, total = as_lengths("seglen", seglen)
    value = as_features("value", value, total, "element that seglen counts", None)
    offsets = upload(offsets_of(seglen.to(index_dtype(total, len(seglen)))), value.device)
    # Each row is an edge into its segment. "copy_rhs" never reads the sources, so one number stands for them all.
    g = Graph._from_offsets(offsets, offsets.new_zeros(1).expand(total), 1)
    out = gspmm(g, "copy_rhs", reducer, None, value)
    return zero_empty_rows(g, out) if reducer in ("max", "min") else out
