"""How kernels are told of their operands."""

from __future__ import annotations

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from ops_ascend.backends.layout import result_layout, strides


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
    span: int

    @classmethod
    def of(cls, *operands: Tensor | None, by_head: bool = False) -> Runs:
        """All heads are one run, and so one fetch, unless they share an operand's vector."""
        heads, width = result_layout(*operands)
        if by_head or any(x is not None and x.shape[1] < heads and is_wide(x) for x in operands):
            return cls(heads, width, width)
        return cls(1, heads * width, width)

    def kind(self, x: Tensor | None) -> str:
        """ "row" has a value for each column, "one" has one for them all, and "heads" has one for each span."""
        if x is None or x.shape[1:] == (1, 1):
            return "one"
        return "row" if is_wide(x) or (self.runs, self.span) == (1, 1) else "heads"

    def operand(self, ids: Tensor | None, x: Tensor | None, lanes: int, has_slack: bool = False) -> tuple:
        """Its ids, its memory and its strides. A table that is gathered past its end is copied into a longer one."""
        if x is None:
            return None, None, 0, 0
        gathered = ids is not None and self.kind(x) == "row" and not has_slack
        return ids, with_slack(x, self.width, lanes) if gathered else x, *strides(x)
