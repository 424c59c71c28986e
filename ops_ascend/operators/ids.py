"""Checked operations on arrays of ids."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ops_ascend.checks import as_ids, as_ids_below, check_choice, check_device

_ARITHMETIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.floor_divide,
    "mod": torch.remainder,
}
_COMPARISONS = {"lt": torch.lt, "le": torch.le, "gt": torch.gt, "ge": torch.ge, "eq": torch.eq, "ne": torch.ne}


def select_ids(ids: Any, index: Any) -> Tensor:
    """ids[index]. An index out of range raises; a negative one does not wrap."""
    ids = as_ids("ids", ids)
    return ids.index_select(0, as_ids_below("index", index, len(ids), ids.device))


def cast_ids(ids: Any, bits: int) -> Tensor:
    """The ids in 32 or 64 bits. One that does not fit raises OverflowError."""
    ids = as_ids("ids", ids)
    if bits not in (32, 64):
        raise ValueError(f"bits must be 32 or 64, got {bits!r}")
    out = ids.to(torch.int32 if bits == 32 else torch.int64)
    if out.itemsize < ids.itemsize and not torch.equal(out.long(), ids):
        raise OverflowError(f"ids run from {int(ids.min())} to {int(ids.max())}, which does not fit in 32 bits")
    return out


def id_arithmetic(op: str, lhs: Any, rhs: Any) -> Tensor:
    """Element-wise "add", "sub", "mul", "div", "mod", or a comparison "lt", "le", "gt", "ge", "eq", "ne".

    `rhs` is an array as long as `lhs`, or one integer. Division rounds down, as in NumPy. A result that does
    not fit the operands' type raises OverflowError.
    """
    check_choice("op", op, [*_ARITHMETIC, *_COMPARISONS])
    lhs = as_ids("lhs", lhs)
    rhs = torch.full_like(lhs, int(rhs), dtype=torch.int64) if (one := isinstance(rhs, numbers.Integral)) else rhs
    rhs = as_ids("rhs", rhs)
    check_device("rhs", rhs, lhs.device)
    if lhs.shape != rhs.shape:
        raise ValueError(f"lhs and rhs must have the same length, got {len(lhs)} and {len(rhs)}")
    if op in _COMPARISONS:
        return _COMPARISONS[op](lhs, rhs)
    if op in ("div", "mod") and bool((rhs == 0).any()):
        raise ZeroDivisionError("rhs holds a zero")
    # The lowest int64 over -1 traps the processor, so the divisor 1 and a sign stand in for -1.
    flip = (rhs == -1) & (op in ("div", "mod"))
    out = _ARITHMETIC[op](lhs.long(), torch.where(flip, 1, rhs).long())
    out = torch.where(flip, -out, out)
    # A result that wrapped lies about 2^64 or more from its estimate in floats.
    if op != "mod" and bool(((_ARITHMETIC[op](lhs.float(), rhs.float()) - out.float()).abs() > 2.0**62).any()):
        raise OverflowError(f"{op} of lhs and rhs does not fit in 64 bits")
    return cast_ids(out, 8 * max(lhs.itemsize, 0 if one else rhs.itemsize))
