"""A reduction as both of its shapes take it."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from ops_ascend.graph.adjacency import Normalised


class Messages(NamedTuple):
    """op(nodes[column], edges[edge id]) at each position."""

    op: str
    nodes: Tensor | None
    edges: Tensor | None = None
    matrix: Normalised | None = None  # its entries stand for `edges`, in whichever order a shape reads them
    has_slack: bool = False  # whether the memory of `nodes` goes on for a tile's width past its end


class Finish(NamedTuple):
    """What is done to a row's result, and where it goes; see `kernels.rows._store_whole`."""

    reduce: str
    out: Tensor
    winners: Tensor | None = None
    addend: Tensor | None = None
    terms: int = 1
