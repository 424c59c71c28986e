"""The choice of a back end for a call."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch

from ops_ascend.backends.base import Backend
from ops_ascend.checks import check_choice

CHOICES = ("auto", "reference", "dgl")
_BY_DEVICE = {"cpu": "cpu", "npu": "ascend", "cuda": "ascend"}
_requested: ContextVar[str] = ContextVar("ops_ascend backend", default="auto")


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
        backend: Backend = importlib.import_module(f"{__package__}.{name}").BACKEND
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"the {name} back end needs {error.name}; install it, or ask for ops_ascend.use_backend('reference')"
        ) from error
    return backend


def backend_for(device: torch.device) -> Backend:
    return load(backend_name(device))
