"""Compute one value per edge."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.layout import result_layout
from ops_ascend.checks import computed_type
from ops_ascend.graph.graph import Graph

CHUNK = 2**22  # elements held at a time
OPS: dict[str, Callable[[Any, Any], Tensor]] = {
    "copy_lhs": lambda a, b: a,
    "copy_rhs": lambda a, b: b,
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "dot": lambda a, b: (a * b).sum(2, keepdim=True),
}


def chunks(count: int, elements_each: int) -> Iterator[slice]:
    step = max(1, CHUNK // max(1, elements_each))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def take(x: Tensor | None, ids: Tensor | None, part: slice) -> Tensor | None:
    if x is None:
        return None
    return (x[part] if ids is None else x.index_select(0, ids[part])).to(computed_type(x))


def sddmm(g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> Tensor:
    heads, width = result_layout(lhs, rhs)
    out = lhs.new_empty(g.num_edges, heads, 1 if op == "dot" else width)
    for part in chunks(g.num_edges, heads * width):
        out[part] = OPS[op](take(lhs, g._ids_at(lhs_at), part), take(rhs, g._ids_at(rhs_at), part))
    return out
