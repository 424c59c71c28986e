"""The back-end protocol, and the choice of a back end for a call."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple, Protocol, cast

import torch
from torch import Tensor

from ops_ascend.checks import check_choice
from ops_ascend.graph.adjacency import Adjacency, Normalised
from ops_ascend.graph.graph import Graph

CHOICES = ("auto", "reference", "dgl")
_BY_DEVICE = {"cpu": "cpu", "npu": "ascend", "cuda": "ascend"}
_requested: ContextVar[str] = ContextVar("ops_ascend backend", default="auto")


class Hops(NamedTuple):
    layers: int  # at least 1
    include_input: bool  # whether the input is among the terms of the mean
    gathered: torch.dtype  # of the rows that a hop reads


class Backend(Protocol):
    """What a package of kernels provides. Arguments are checked and contiguous; gradients are not its job.

    Message operands are (rows, heads or 1, width or 1). Half types accumulate in float32.
    """

    def spmm(self, adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, mean: bool) -> Tensor:
        """For each row, the sum or the mean of op(nodes[column], edges[edge id])."""

    def spmm_extreme(
        self, adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str
    ) -> tuple[Tensor, Tensor]:
        """Their "max" or "min", and who first reached it: the column for "copy_lhs", else the edge id; or -1."""

    def scatter(self, values: Tensor, rows: Tensor, num_rows: int) -> Tensor:
        """Zeros, with each values[n, c] added at [rows[n, c], c]. A row of -1 is skipped."""

    def sddmm(self, g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> Tensor:
        """op(lhs, rhs) for each edge. An operand lies at "src", "dst" or "edge"."""

    def edge_softmax(self, g: Graph, side: str, logits: Tensor) -> Tensor:
        """The softmax over the edges that share their `side` end."""

    def aggregate(self, matrix: Normalised, x: Tensor) -> Tensor:
        """Ax, for a 2-D x."""

    def aggregate_log_softmax(self, matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
        """The log-softmax of each row of Ax + bias."""

    def propagate(
        self,
        matrix: Normalised,
        x: Tensor,
        hops: Hops,
        in_rows: Tensor | None,
        out_rows: Tensor | None,
    ) -> Tensor:
        """Rows `out_rows` of the mean of h, Ah, ..., A^layers h.

        h is the 2-D x, or else zeros with x added into `in_rows`.
        """

    def pdist(self, x: Tensor, p: float) -> Tensor:
        """The distances of two or more rows, in the type that x is computed in."""

    def pdist_backward(self, x: Tensor, p: float, distances: Tensor, grad: Tensor) -> Tensor:
        """Their gradient with respect to x, for p > 0."""

    def sample(self, adjacency: Adjacency, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
        """`total` int64 positions: those between two offsets are distinct and lie in that node's row."""

    def reindex(self, nodes: Tensor, neighbors: Tensor, table: Tensor | None) -> tuple[Tensor, Tensor]:
        """The number of each neighbour, and the int64 id of each number."""

    def walk(self, adjacencies: Sequence[Adjacency], starts: Tensor, length: int, key: int) -> Tensor:
        """(starts, length + 1) nodes. Step k takes `adjacencies[k % len(adjacencies)]`."""


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Within the block, this thread's calls use "reference", "dgl", or "auto": the back end of the tensors' device.

    A backward pass uses the back end of its forward pass, wherever it runs.
    """
    check_choice("backend", name, CHOICES)
    token = _requested.set(name)
    try:
        yield
    finally:
        _requested.reset(token)


def backend_name(device: torch.device | str) -> str:
    """The back end that a call with tensors on `device` uses now."""
    requested, kind = _requested.get(), str(device).partition(":")[0]
    if requested == "dgl" and kind not in ("cpu", "cuda"):
        raise ValueError(f"stock DGL has no kernels for the device {kind}")
    if requested != "auto":
        return requested
    if kind not in _BY_DEVICE:
        raise ValueError(f"there are no kernels for the device {kind}; ask for ops_ascend.use_backend('reference')")
    return _BY_DEVICE[kind]


@cache
def load(name: str) -> Backend:
    try:
        return cast(Backend, importlib.import_module(f"{__name__}.{name}"))
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"the {name} back end needs {error.name}; install it, or ask for ops_ascend.use_backend('reference')"
        ) from error


def backend_for(device: torch.device) -> Backend:
    return load(backend_name(device))
