"""How kernels are told of their operands."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ops_ascend.backends.layout import result_layout, strides

LEAST_SPAN = 8  # floats in a block of the Unified Buffer, over which a scalar is spread at once
WHOLE_RUN = 2**30


def is_wide(x: Tensor | None) -> bool:
    """Whether an operand has a vector per head, and not a scalar."""
    return x is not None and x.shape[2] > 1


def with_slack(x: Tensor, width: int, lanes: int) -> Tensor:
    """Its memory, longer by what a fetch of whole lanes reads past a row. Huawei's compiler drops a gather's mask."""
    return F.pad(x.view(-1), (0, -width % lanes)) if width % lanes else x


class Runs(NamedTuple):
    """A result's row as a tiled kernel sees it: `runs` of `width` columns, with a scalar for each `span`."""

    runs: int
    width: int
    span: int | None  # None where an operand has at most one scalar for a run

    @classmethod
    def of(cls, *operands: Tensor | None, by_head: bool = False) -> Runs:
        """All heads are one run, and so one fetch, unless they share a vector or their scalars cannot be spread."""
        heads, width = result_layout(*operands)
        given = [x for x in operands if x is not None]
        scalars = width > 1 and any(x.shape[1] > 1 and not is_wide(x) for x in given)
        spreads = width >= LEAST_SPAN and not width & (width - 1)
        if by_head or (scalars and not spreads) or any(x.shape[1] < heads and is_wide(x) for x in given):
            return cls(heads, width, None)
        return cls(1, heads * width, width if scalars else None)

    def kind(self, x: Tensor | None) -> str:
        """ "row" has a value for each column, "one" has one for them all, and "heads" has one for each span or run."""
        if x is None or x.shape[1:] == (1, 1):
            return "one"
        return "row" if is_wide(x) or (self.runs, self.span) == (1, None) else "heads"

    def constants(self, device: torch.device) -> dict[str, int]:
        """A GPU's thread loads 16 bytes at once where its compiler knows that runs start at multiples of ALIGN."""
        align = math.gcd(self.width, 8) if device.type == "cuda" and self.width % 4 == 0 else 1
        return {"ALIGN": align, "SPAN": self.span or WHOLE_RUN}

    def operand(self, x: Tensor | None, lanes: int, gathered: bool = True) -> tuple[Tensor | None, int, int]:
        """Its memory and its strides. A table that is `gathered` past its end is copied into a longer one."""
        if x is None:
            return None, 0, 0
        return with_slack(x, self.width, lanes) if gathered and self.kind(x) == "row" else x, *strides(x)
