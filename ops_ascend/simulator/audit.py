"""Counts of the torch operators that run on the simulated NPU, and of those that would be costly on a real one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ops_ascend.simulator.native_operators import TORCH_NPU_VERSIONS, runs_on_npu

# The host must see the result of these operators, or its size, before it can go on.
_WAITING_OPERATORS = {
    "_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "repeat_interleave",
    "_unique2", "unique_dim", "unique_consecutive",
}  # fmt: skip
# These run on the NPU, but the order of their float additions changes from run to run.
_UNORDERED_OPERATORS = {"index_add", "scatter_add", "embedding_dense_backward"}
_active_audits: list[Audit] = []


@dataclass
class Audit:
    """Counts of the work that a block of code gave the simulated NPU. `with watch(Audit()) as audit:` fills one in.

    Attributes:
        operators: The calls of each aten operator, by a name such as "add.Tensor".
        waits: How often the host would wait for the device, by reason.
        enqueued: The calls that give the device work, which views and allocations do not.
        launches: The launches of Triton kernels.
        on_ai_cpu: The calls that would run on the AI CPU, the NPU's slow general-purpose cores, by operator.
        wasteful: The calls of `index_fill_`, which on an NPU rewrites its whole tensor and may wait.
        unordered: The calls whose float sums would differ from run to run, by operator.
    """

    operators: Counter[str] = field(default_factory=Counter)
    waits: Counter[str] = field(default_factory=Counter)
    enqueued: int = 0
    launches: int = 0
    on_ai_cpu: Counter[str] = field(default_factory=Counter)
    wasteful: Counter[str] = field(default_factory=Counter)
    unordered: Counter[str] = field(default_factory=Counter)

    def fallbacks(self) -> dict[str, list[str]]:
        """Return the recorded torch operators that a real NPU would leave to the CPU.

        Each key is an operator, such as "scatter_reduce.two". Its value lists the versions of torch_npu that have no
        NPU kernel for it.
        """
        fallbacks = {}
        for name in sorted(self.operators):
            versions = [version for version in TORCH_NPU_VERSIONS if not runs_on_npu(name, version)]
            if versions:
                fallbacks[name] = versions
        return fallbacks


@contextmanager
def watch(audit: Audit) -> Iterator[Audit]:
    """Count the torch operators, kernel launches and waits that a `with` block causes on the simulated NPU.

    Use it as `with watch(Audit()) as audit:`. It adds to the counts that `audit` has, and gives that same object.
    """
    _active_audits.append(audit)
    try:
        yield audit
    finally:
        _active_audits.pop()


@contextmanager
def unwatched() -> Iterator[None]:
    """Keep the work of a `with` block out of the audits of all open `watch` blocks."""
    suspended = _active_audits.copy()
    _active_audits.clear()
    try:
        yield
    finally:
        _active_audits[:] = suspended


def record_operator(func: Any, args: tuple, kwargs: dict[str, Any]) -> None:
    """Count one call of a torch operator on the simulated NPU, in the `Audit` of every open `watch` block.

    `func` is the aten operator. Its `args` and `kwargs` decide whether the call also counts as one that is slow on a
    real NPU, makes the host wait, or sums in a changing order.
    """
    full_name = func.name().removeprefix("aten::")  # such as "add_.Tensor"
    name = full_name.partition(".")[0]  # "add_"
    base_name = name.rstrip("_")  # "add"
    for audit in _active_audits:
        audit.operators[full_name] += 1
        if _gives_device_work(func, base_name):
            audit.enqueued += 1
        if _runs_on_ai_cpu(base_name, args, kwargs):
            audit.on_ai_cpu[base_name] += 1
        if base_name == "index_fill":
            audit.wasteful[base_name] += 1
        if _sums_in_changing_order(base_name, args):
            audit.unordered[base_name] += 1
        reason = _reason_to_wait(name, args, kwargs)
        if reason is not None:
            audit.waits[reason] += 1


def record_launch() -> None:
    """Count one launch of a Triton kernel in every audit that is watching."""
    for audit in _active_audits:
        audit.launches += 1


def _gives_device_work(func: Any, base_name: str) -> bool:
    is_view = func.is_view or base_name in ("_unsafe_view", "squeeze", "unsqueeze")
    is_allocation = "empty" in base_name
    return not is_view and not is_allocation


def _runs_on_ai_cpu(base_name: str, args: tuple, kwargs: dict[str, Any]) -> bool:
    if base_name in ("sort", "argsort"):
        return not args[0].is_floating_point()
    if base_name == "cumsum":
        default_dtype = args[0].dtype if args[0].is_floating_point() else torch.int64  # as torch sums integers
        return bool(kwargs.get("dtype", default_dtype) == torch.int64)
    if base_name == "index_add":
        return bool(args[0].dtype == torch.int64)
    return base_name == "searchsorted"


def _sums_in_changing_order(base_name: str, args: tuple) -> bool:
    if not args or not isinstance(args[0], Tensor) or not args[0].is_floating_point():
        return False
    if base_name == "index_put":  # its arguments: tensor, indices, values, accumulate
        return len(args) > 3 and bool(args[3])
    return base_name in _UNORDERED_OPERATORS


def _reason_to_wait(name: str, args: tuple, kwargs: dict[str, Any]) -> str | None:
    """Return why this call would make the host wait for the device, or None if it would not."""
    if name == "_local_scalar_dense":
        return "item"
    if name in _WAITING_OPERATORS:
        return name
    if name == "_to_copy" and str(kwargs.get("device")) == "cpu":
        return "copy to the host"
    if name == "copy_":
        target, source = args[:2]
        non_blocking = len(args) > 2 and args[2]
        if target.device.type == "cpu":
            return "copy to the host"
        if isinstance(source, Tensor) and source.device.type == "cpu" and source.dim() > 0 and not non_blocking:
            return "blocking copy to the device"
    if name in ("index", "index_put", "index_put_"):
        indices = args[1]
        if any(index is not None and index.dtype == torch.bool for index in indices):
            return "indexing by a mask"
    return None
