"""What SpMM and SDDMM share: a binary operator on gathered operands, for a bounded number of edges at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ops_ascend.checks import computed_type

CHUNK_ELEMENTS = 2**22  # the most elements of messages that are held at a time
BINARY_OPS: dict[str, Callable[[Any, Any], Tensor]] = {
    "copy_lhs": lambda lhs, rhs: lhs,
    "copy_rhs": lambda lhs, rhs: rhs,
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "dot": lambda lhs, rhs: (lhs * rhs).sum(2, keepdim=True),
}


def edge_chunks(num_edges: int, elements_per_edge: int) -> Iterator[slice]:
    """Yield consecutive slices that cover `range(num_edges)`, so that a caller holds one slice's messages at a time.

    An edge's message has `elements_per_edge` elements. A slice has as many edges as fit in `CHUNK_ELEMENTS` (2^22)
    elements, and at least one.
    """
    edges_per_chunk = max(1, CHUNK_ELEMENTS // max(1, elements_per_edge))
    for start in range(0, num_edges, edges_per_chunk):
        yield slice(start, min(start + edges_per_chunk, num_edges))


def gather_operand(operand: Tensor | None, ids: Tensor | None, chunk: slice) -> Tensor | None:
    """Gather the feature rows that a chunk of edges reads: `operand[ids[chunk]]`, or `operand[chunk]` without ids.

    Args:
        operand: (nodes or edges, heads, width) features, or None.
        ids: (num_edges,) the row of `operand` that each edge reads. None if edge k reads row k.
        chunk: the range of edges.

    Returns:
        (edges in the chunk, heads, width), in float64 for a float64 operand and else float32. None if `operand` is.
    """
    if operand is None:
        return None
    values = operand[chunk] if ids is None else operand.index_select(0, ids[chunk])
    return values.to(computed_type(operand))
