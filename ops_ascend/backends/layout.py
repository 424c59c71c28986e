"""The one layout of operands that kernels know: (rows, heads or 1, width or 1)."""

from __future__ import annotations

from torch import Tensor


def result_layout(*operands: Tensor | None) -> tuple[int, int]:
    """Heads and width of a result, from operands in the kernels' layout."""
    given = [x for x in operands if x is not None]
    return max(x.shape[1] for x in given), max(x.shape[2] for x in given)


def present(*operands: Tensor | None) -> Tensor:
    """The first operand that is given. It stands for the type and device of all."""
    return next(x for x in operands if x is not None)


def strides(x: Tensor | None) -> tuple[int, int]:
    """Elements from row to row and from head to head of a contiguous operand; 0 where heads share values."""
    if x is None:
        return 0, 0
    return x.shape[1] * x.shape[2], x.shape[2] if x.shape[1] > 1 else 0
