"""DGL's broadcasting, reduced to the one layout that kernels know: (rows, heads or 1, width or 1)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor


def feature_shape(lhs: Tensor, rhs: Tensor) -> tuple[int, ...]:
    """The shape of one row of the result: shapes are aligned on the right, after axis 0."""
    if lhs.dtype != rhs.dtype:
        raise TypeError(f"lhs and rhs must have the same type, got {lhs.dtype} and {rhs.dtype}")
    pairs = list(itertools.zip_longest(lhs.shape[:0:-1], rhs.shape[:0:-1], fillvalue=1))[::-1]
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise ValueError(f"lhs {tuple(lhs.shape)} and rhs {tuple(rhs.shape)} do not broadcast after their first axis")
    return tuple(b if a == 1 else a for a, b in pairs)


def flat(x: Tensor) -> Tensor:
    """An operand with no partner, in the kernels' layout."""
    return x.reshape(x.shape[0], 1, math.prod(x.shape[1:]))


def broadcast(apply: Callable[[Tensor, Tensor], Tensor], lhs: Tensor, rhs: Tensor, dot: bool = False) -> Tensor:
    """Call `apply` on the operands in the kernels' layout, and give its result the broadcast shape.

    Neighbouring axes that broadcast alike merge into one. Two such runs are heads and width. Where there
    are more, the first axis is looped over, so that no operand is ever expanded. With `dot`, the last axis
    is the width, and `apply` sums it.
    """
    shape = feature_shape(lhs, rhs)
    given = f"lhs {tuple(lhs.shape)} and rhs {tuple(rhs.shape)}"
    lhs, rhs = (x.reshape(x.shape[0], *(1,) * (len(shape) + 1 - x.dim()), *x.shape[1:]) for x in (lhs, rhs))
    axes = list(zip(lhs.shape[1:], rhs.shape[1:], strict=True))
    summed = [[axes.pop()]] if dot and axes else []
    if summed and lhs.shape[-1] != rhs.shape[-1]:
        raise ValueError(f"for dot, {given} must have the same last axis")
    result = (*shape[:-1], 1) if summed else shape
    alike = itertools.groupby((pair for pair in axes if pair != (1, 1)), key=lambda pair: (pair[0] == 1, pair[1] == 1))
    runs = [list(run) for _, run in alike] + summed
    if 0 in shape:
        out = apply(flat(lhs)[:, :, :0], flat(rhs)[:, :, :0])
        out = out.expand(-1, -1, math.prod(result)) if dot else out
    elif len(runs) > 2:
        lhs, rhs = (x.expand(-1, shape[0], *x.shape[2:]) for x in (lhs, rhs))
        out = torch.stack([broadcast(apply, a, b, dot) for a, b in zip(lhs.unbind(1), rhs.unbind(1), strict=True)], 1)
    else:
        runs = [[], [], *runs][-2:]
        lhs, rhs = (
            x.reshape(x.shape[0], *(math.prod(pair[side] for pair in run) for run in runs))
            for side, x in enumerate((lhs, rhs))
        )
        out = apply(lhs, rhs)
    return out.reshape(out.shape[0], *result)
