"""DGL's broadcasting rules, reduced to the one layout that kernels know: (rows, heads or 1, width or 1).

Axis 0 of an operand counts nodes or edges, and does not broadcast. The axes after it are its *feature shape*.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor


def as_single_head(x: Tensor) -> Tensor:
    """Reshape (rows, ...) to (rows, 1, width), the kernels' layout for an operand that needs no broadcasting."""
    return x.reshape(x.shape[0], 1, math.prod(x.shape[1:]))


def without_base(result: Tensor) -> Tensor:
    """Return an operator's result, which is a view of a kernel's output, as a contiguous tensor that is no view.

    torch refuses some changes in place to a view, such as `detach_()`. Autograd no longer notices a change to the
    kernel's output, so do not pass a result that was saved for the backward pass.
    """
    return torch.ops.aten._unsafe_view.default(result.contiguous(), result.shape)


def call_broadcasting(
    function: Callable[[Tensor, Tensor], Tensor], lhs: Tensor, rhs: Tensor, dot: bool = False
) -> Tensor:
    """Apply `function`, which takes only (rows, heads, width) operands, to two tensors that broadcast after axis 0.

    Neighbouring axes that broadcast in the same way merge into one. If at most two axes remain, they are the heads and
    the width. If more remain, the first feature axis is looped over, so that no operand is copied to a larger size.

    Args:
        function: Takes two operands of shape (rows, heads or 1, width or 1), and returns (out_rows, heads, width).
        lhs: (rows, ...) the left operand.
        rhs: (rows, ...) the right operand, of the same dtype. Its number of rows may differ.
        dot: Whether `function` sums over the width. The last axis then is the width, and has size 1 in the result.

    Returns:
        (out_rows, ...) the result. Its axes after the first are those of `lhs` and `rhs`, broadcast from the right.
    """
    lhs_shape, rhs_shape = lhs.shape, rhs.shape
    feature_shape = _broadcast_feature_shape(lhs, rhs)
    lhs = _pad_feature_axes(lhs, len(feature_shape))
    rhs = _pad_feature_axes(rhs, len(feature_shape))
    axes = list(zip(lhs.shape[1:], rhs.shape[1:], strict=True))  # each feature axis's size in lhs and in rhs
    if dot and axes:
        if lhs.shape[-1] != rhs.shape[-1]:
            raise ValueError(f"for dot, lhs {tuple(lhs_shape)} and rhs {tuple(rhs_shape)} must have the same last axis")
        merged_axes = [*_merge_axes(axes[:-1]), axes[-1]]  # the summed axis must stay apart
        out_shape = (*feature_shape[:-1], 1)
    else:
        merged_axes = _merge_axes(axes)
        out_shape = feature_shape

    if 0 in feature_shape:
        # There is nothing to compute. The call still gives the number of rows, and connects the result to autograd.
        out = function(as_single_head(lhs)[:, :, :0], as_single_head(rhs)[:, :, :0])
        if dot:
            out = out.expand(-1, -1, math.prod(out_shape))
    elif len(merged_axes) > 2:
        lhs = lhs.expand(-1, feature_shape[0], *lhs.shape[2:])
        rhs = rhs.expand(-1, feature_shape[0], *rhs.shape[2:])
        slices = zip(lhs.unbind(1), rhs.unbind(1), strict=True)
        out = torch.stack([call_broadcasting(function, left, right, dot) for left, right in slices], dim=1)
    else:
        missing_axes = [(1, 1)] * (2 - len(merged_axes))
        (lhs_heads, rhs_heads), (lhs_width, rhs_width) = missing_axes + merged_axes
        lhs = lhs.reshape(lhs.shape[0], lhs_heads, lhs_width)
        rhs = rhs.reshape(rhs.shape[0], rhs_heads, rhs_width)
        out = function(lhs, rhs)
    return out.reshape(out.shape[0], *out_shape)


def _broadcast_feature_shape(lhs: Tensor, rhs: Tensor) -> tuple[int, ...]:
    """Return the shape to which the two feature shapes broadcast, aligned on the right. Raise if they do not."""
    if lhs.dtype != rhs.dtype:
        raise TypeError(f"lhs and rhs must have the same type, got {lhs.dtype} and {rhs.dtype}")
    sizes_from_right = []
    for lhs_size, rhs_size in itertools.zip_longest(reversed(lhs.shape[1:]), reversed(rhs.shape[1:]), fillvalue=1):
        if lhs_size != rhs_size and lhs_size != 1 and rhs_size != 1:
            raise ValueError(
                f"lhs {tuple(lhs.shape)} and rhs {tuple(rhs.shape)} do not broadcast after their first axis"
            )
        sizes_from_right.append(rhs_size if lhs_size == 1 else lhs_size)
    return tuple(reversed(sizes_from_right))


def _pad_feature_axes(x: Tensor, num_axes: int) -> Tensor:
    """Insert axes of size 1 after axis 0, until `x` has `num_axes` feature axes."""
    padding = (1,) * (num_axes + 1 - x.dim())
    return x.reshape(x.shape[0], *padding, *x.shape[1:])


def _merge_axes(axes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Merge neighbouring axes in which the same operand, or neither, has size 1. Drop those in which both have.

    An axis is its size in lhs and in rhs. So [(2, 2), (3, 3), (1, 1), (4, 1)] becomes [(6, 6), (4, 1)].
    """
    merged: list[tuple[int, int]] = []
    previous_pattern = None
    for lhs_size, rhs_size in axes:
        if lhs_size == 1 and rhs_size == 1:
            continue
        pattern = (lhs_size == 1, rhs_size == 1)
        if pattern == previous_pattern:
            lhs_so_far, rhs_so_far = merged[-1]
            merged[-1] = (lhs_so_far * lhs_size, rhs_so_far * rhs_size)
        else:
            merged.append((lhs_size, rhs_size))
        previous_pattern = pattern
    return merged
