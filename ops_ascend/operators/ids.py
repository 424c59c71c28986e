"""Operations on arrays of ids that raise an error where torch would wrap around."""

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
    """Return `ids[index]`, after checking every index.

    Args:
        ids: (n,) int32 or int64 values, as a tensor, an array or a list.
        index: (m,) indices into `ids`.

    Returns:
        (m,) values, with the dtype of `ids`.

    Raises:
        ValueError: If an index is outside [0, n). A negative one does not count from the end.
    """
    ids = as_ids("ids", ids)
    index = as_ids_below("index", index, len(ids), ids.device)
    return ids.index_select(0, index)


def cast_ids(ids: Any, bits: int) -> Tensor:
    """Convert ids to int32 or int64, after checking that they fit.

    Args:
        ids: (n,) int32 or int64 values, as a tensor, an array or a list.
        bits: 32 or 64.

    Returns:
        (n,) the same values. A tensor that has that dtype already is not copied.

    Raises:
        OverflowError: If an id does not fit in 32 bits.
    """
    ids = as_ids("ids", ids)
    if bits not in (32, 64):
        raise ValueError(f"bits must be 32 or 64, got {bits!r}")
    out = ids.to(torch.int32 if bits == 32 else torch.int64)
    if out.itemsize < ids.itemsize and not torch.equal(out.long(), ids):
        raise OverflowError(f"ids run from {int(ids.min())} to {int(ids.max())}, which does not fit in 32 bits")
    return out


def id_arithmetic(op: str, lhs: Any, rhs: Any) -> Tensor:
    """Apply an arithmetic operation or a comparison to ids, element by element, and check for overflow.

    Args:
        op: "add", "sub", "mul", "div" or "mod"; or a comparison, "lt", "le", "gt", "ge", "eq" or "ne". Division rounds
            down, as in NumPy.
        lhs: (n,) int32 or int64 values, as a tensor, an array or a list.
        rhs: (n,) values likewise, or one integer for all of `lhs`.

    Returns:
        (n,) booleans for a comparison. Otherwise (n,) integers in the wider of the two dtypes, or in that of `lhs` if
        `rhs` is one integer.

    Raises:
        OverflowError: If a result does not fit in that dtype.
        ZeroDivisionError: If "div" or "mod" meets a zero in `rhs`.
    """
    check_choice("op", op, [*_ARITHMETIC, *_COMPARISONS])
    lhs = as_ids("lhs", lhs)
    if isinstance(rhs, numbers.Integral):
        rhs = torch.full_like(lhs, int(rhs), dtype=torch.int64)
        result_bits = 8 * lhs.itemsize
    else:
        rhs = as_ids("rhs", rhs)
        result_bits = 8 * max(lhs.itemsize, rhs.itemsize)
    check_device("rhs", rhs, lhs.device)
    if lhs.shape != rhs.shape:
        raise ValueError(f"lhs and rhs must have the same length, got {len(lhs)} and {len(rhs)}")
    if op in _COMPARISONS:
        return _COMPARISONS[op](lhs, rhs)

    operation = _ARITHMETIC[op]
    if op in ("div", "mod"):
        if bool((rhs == 0).any()):
            raise ZeroDivisionError("rhs holds a zero")
        # Dividing the lowest int64 by -1 traps the processor. So divide by 1 there, and change the sign afterwards.
        is_minus_one = rhs == -1
        out = operation(lhs.long(), torch.where(is_minus_one, 1, rhs).long())
        out = torch.where(is_minus_one, -out, out)
    else:
        out = operation(lhs.long(), rhs.long())
    if op != "mod":  # a remainder always fits
        # A result that wrapped lies about 2^64 or more from its estimate in floats.
        estimate = operation(lhs.float(), rhs.float())
        if bool(((estimate - out.float()).abs() > 2.0**62).any()):
            raise OverflowError(f"{op} of lhs and rhs does not fit in 64 bits")
    return cast_ids(out, result_bits)
