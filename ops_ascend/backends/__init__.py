"""The back-end protocol, and the choice of a back end for a call."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol, cast

import torch
from torch import Tensor

from ops_ascend.adjacency import Adjacency
from ops_ascend.checks import check_choice

_BY_DEVICE = {"cpu": "cpu"}
_requested: ContextVar[str] = ContextVar("ops_ascend backend", default="auto")


class Backend(Protocol):
    """What a package of kernels provides. Arguments are checked and contiguous; gradients are not its job.

    Operands are (rows, heads or 1, width or 1). Half types accumulate in float32.
    """

    def spmm(self, adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None) -> Tensor:
        """For each row, the sum of op(nodes[column], edges[edge id])."""

    def sddmm(
        self, op: str, lhs: Tensor | None, lhs_ids: Tensor | None, rhs: Tensor | None, rhs_ids: Tensor | None, n: int
    ) -> Tensor:
        """op(lhs[lhs_ids[e]], rhs[rhs_ids[e]]) for each e below n. Ids of None stand for e itself."""

    def propagate(
        self,
        adjacency: Adjacency,
        weights: Tensor,
        x: Tensor,
        layers: int,
        in_rows: Tensor | None,
        out_rows: Tensor | None,
    ) -> Tensor:
        """Rows `out_rows` of the mean of h, Ah, ..., A^layers h, with layers >= 1.

        h is the 2-D x, or else zeros with x added into `in_rows`. A has `weights` in the adjacency's order.
        """


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Within the block, this thread's calls use "reference", or "auto": the back end of the tensors' device.

    A backward pass uses the back end of its forward pass, wherever it runs.
    """
    check_choice("backend", name, ("auto", "reference"))
    token = _requested.set(name)
    try:
        yield
    finally:
        _requested.reset(token)


def backend_name(device: torch.device | str) -> str:
    """The back end that a call with tensors on `device` uses now."""
    if _requested.get() != "auto":
        return _requested.get()
    kind = torch.device(device).type
    if kind not in _BY_DEVICE:
        raise ValueError(f"there are no kernels for the device {kind}; ask for ops_ascend.use_backend('reference')")
    return _BY_DEVICE[kind]


def backend_for(tensor: Tensor) -> Backend:
    return cast(Backend, importlib.import_module(f"{__name__}.{backend_name(tensor.device)}"))
