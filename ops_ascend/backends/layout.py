"""The one layout in which back ends get node and edge features.

An operand is a contiguous (nodes or edges, heads, width) tensor, or None if the operator does not read it. Where
`heads` or `width` is 1, it broadcasts against the other operand.
"""

from __future__ import annotations

from torch import Tensor


def result_layout(*operands: Tensor | None) -> tuple[int, int]:
    """Return the (heads, width) that some (rows, heads or 1, width or 1) tensors broadcast to. A None is ignored."""
    tensors = [x for x in operands if x is not None]
    heads = width = 1
    for x in tensors:
        if x.shape[1] != 1:
            heads = x.shape[1]
        if x.shape[2] != 1:
            width = x.shape[2]
    return heads, width


def present(*operands: Tensor | None) -> Tensor:
    """Return the first operand that is not None. Callers take the result's dtype and device from it."""
    return next(x for x in operands if x is not None)


def strides(x: Tensor | None) -> tuple[int, int]:
    """Return the (row stride, head stride), in elements, of a contiguous (rows, heads, width) x, or (0, 0) for None.

    With a single head the head stride is 0, so that a kernel reads the same values for every head of the result.
    """
    if x is None:
        return 0, 0
    _, heads, width = x.shape
    head_stride = width if heads > 1 else 0
    return heads * width, head_stride
