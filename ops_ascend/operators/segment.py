"""The reduction of consecutive rows, as in pooling the nodes of each graph in a batch."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ops_ascend.checks import as_features, as_lengths, check_choice
from ops_ascend.graph.graph import Graph, index_dtype
from ops_ascend.graph.indexing import offsets_of
from ops_ascend.operators.spmm import REDUCERS, gspmm, zero_empty_rows
from ops_ascend.operators.transforms import exclude_from_compile
from ops_ascend.runtime.transfer import upload


@exclude_from_compile
def segment_reduce(seglen: Any, value: Tensor, reducer: str = "sum") -> Tensor:
    """Cut `value` into segments of consecutive rows and reduce each, as `dgl.ops.segment_reduce` does.

        out[s] = reducer of value[start : start + seglen[s]], where start = sum(seglen[:s])

    Args:
        seglen: (num_segments,) the number of rows in each segment, as a tensor, an array or a list. It may stay on the
            CPU, where checking it does not stall an accelerator.
        value: (sum(seglen), ...) floats.
        reducer: "sum", "mean", "max" or "min".

    Returns:
        (num_segments, ...) the reduced rows. An empty segment gives 0.

    Raises:
        ValueError: If a length is negative, or the lengths do not add up to the rows of `value`.
    """
    check_choice("reducer", reducer, REDUCERS)
    seglen, num_rows = as_lengths("seglen", seglen)
    value = as_features("value", value, num_rows, "element that seglen counts", None)
    seglen = seglen.to(index_dtype(num_rows, len(seglen)))
    offsets = upload(offsets_of(seglen), value.device)
    # Each row is an edge into its segment. "copy_rhs" never reads the sources, so one number stands for them all.
    sources = offsets.new_zeros(1).expand(num_rows)
    g = Graph._from_offsets(offsets, sources, num_src=1)
    out = gspmm(g, "copy_rhs", reducer, None, value)
    if reducer in ("max", "min"):
        return zero_empty_rows(g, out)
    return out
